
crmhttp://10.0.0.1:9000rJSONRPCz!
http://10.0.0.1:9000	HTTP+JSON