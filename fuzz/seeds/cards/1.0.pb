
crm$
http://10.0.0.1:9000JSONRPC"1.0jc2ln