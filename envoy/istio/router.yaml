# The router file behind manifests.yaml, which is the output of:
#
#   a2a-router render istio router.yaml --gateway ingress/public --port 443 \
#     --module oci://registry.example.com/a2a-router:0.1.0
agents:
  - name: billing # by URL
    hosts: [agents.example.com]
    path: /billing
  - name: research # by a claim in the bearer token
    hosts: [agents.example.com]
    path: /a2a
    match: {claims: {aud: research}}
  - name: support # by tenant, on gRPC too
    hosts: [agents.example.com]
    path: /a2a
    tenants: [support]
    grpc_cluster: support-grpc
  - name: crm # each customer may use its own tenant
    hosts: [agents.example.com]
    path: /crm
    tenants: [acme, globex]
    cluster: outbound|8080|eu|crm.agents.svc.cluster.local # Istio's own name, here with a subset
    allow: {claims: {org: $tenant}}

deploy:
  clusters:
    billing: http://billing.agents.svc.cluster.local:8080
    research: http://research.agents.svc.cluster.local:8080
    support: http://support.agents.svc.cluster.local:8080
    support-grpc: http://support.agents.svc.cluster.local:50051
  issuers:
    - issuer: https://issuer.example
      jwks: https://issuer.example/jwks.json
      audiences: [research, crm]
