# The router without an EnvoyFilter. A WasmPlugin cannot hold a request for its body, so this
# serves open mounts only: no `tenants`, and no rule on `operations`.
#
# Give it a gateway of its own, and apply the WasmPlugin before the HTTPRoute. The plugin runs on
# every request to the gateway, and wherever it is absent, the route obeys a client's own header.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: {name: a2a-router, namespace: agents}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: agents}
  url: oci://registry.example.com/a2a-router:0.1.0
  phase: STATS # after Istio's authentication and authorization
  failStrategy: FAIL_RELOAD # never FAIL_OPEN
  pluginConfig:
    agents:
      - name: billing
        hosts: [agents.example.com]
        path: /billing
        cluster: outbound|8080||billing.agents.svc.cluster.local
      - name: research # needs a RequestAuthentication, which verifies the claim
        hosts: [agents.example.com]
        path: /a2a
        match: {claims: {aud: research}}
        cluster: outbound|8080||research.agents.svc.cluster.local
---
# The router has rewritten the path by now, so each rule matches on the cluster header alone.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: a2a-router, namespace: agents}
spec:
  parentRefs: [{name: agents}]
  hostnames: [agents.example.com]
  rules:
    - matches:
        - headers: [{name: x-a2a-cluster, value: "outbound|8080||billing.agents.svc.cluster.local"}]
      backendRefs: [{name: billing, port: 8080}]
    - matches:
        - headers: [{name: x-a2a-cluster, value: "outbound|8080||research.agents.svc.cluster.local"}]
      backendRefs: [{name: research, port: 8080}]
