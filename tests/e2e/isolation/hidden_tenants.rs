//! Where a mount has `allow` rules, no reply tells a caller which tenants exist.

use a2a_router_tests::{Binding, Http, Operation, Reply, Request, token};
use serde_json::json;

use super::with_credentials;

/// Each tenant is guarded in another way, and none lets in any of the callers below.
const ROUTER: &str = "
agents:
  - {name: by-claim, path: /crm, grpc_cluster: a, tenants: [acme], allow: {claims: {org: $tenant}}}
  - {name: by-key, path: /crm, grpc_cluster: b, tenants: [globex], allow: {api_keys: [<globex-key>]}}
  - {name: picked, path: /crm, grpc_cluster: c, tenants: [initech], match: {claims: {tier: gold}}, allow: {claims: {org: $tenant}}}
  - {name: keyed, path: /crm, grpc_cluster: d, tenants: [hooli], match: {api_keys: [<hooli-key>]}, allow: {claims: {org: $tenant}}}
  - {name: own, path: /crm, grpc_cluster: e, tenants: [own], allow: [{claims: {org: $tenant}}, {api_keys: [<own-key>]}]}
  - {name: elsewhere, path: /elsewhere, allow: {api_keys: [<elsewhere-key>]}}";

#[tokio::test]
async fn an_unknown_tenant_gets_the_same_bytes_as_a_forbidden_one() {
    let gateway = with_credentials(ROUTER).start().await;
    let bearer = |token: String| ("authorization", format!("Bearer {token}"));
    let key = |key: &str| ("x-api-key", key.to_owned());
    let own = || json!({"org": "own"});
    let callers = [
        (vec![], "UNAUTHENTICATED"),
        (vec![bearer(token::forged(own()))], "UNAUTHENTICATED"),
        (vec![bearer(token::expired(own()))], "UNAUTHENTICATED"),
        (vec![bearer("not-a-token".into())], "UNAUTHENTICATED"),
        (vec![key("old-key")], "UNAUTHENTICATED"),
        (vec![bearer(token::valid(own()))], "FORBIDDEN"),
        (
            vec![bearer(token::valid(json!({"tier": "gold"})))],
            "FORBIDDEN",
        ),
        (vec![key("own-key")], "FORBIDDEN"),
        (vec![key("hooli-key")], "FORBIDDEN"),
        (vec![key("elsewhere-key")], "FORBIDDEN"),
        (
            vec![key("old-key"), bearer(token::valid(own()))],
            "FORBIDDEN",
        ),
        (
            vec![key("own-key"), bearer(token::forged(own()))],
            "FORBIDDEN",
        ),
    ];
    for (headers, reason) in callers {
        let sign = |request: Request| {
            (headers.iter()).fold(request, |request, (name, value)| {
                request.header(name, value)
            })
        };
        let mut expected = Vec::new();
        for request in probes("nobody").into_iter().map(sign) {
            let reply = gateway.send_over(Http::V2, &request).await;
            let is_refused_outright = ["AMBIGUOUS_REQUEST", "MALFORMED_REQUEST"]
                .map(Some)
                .contains(&reply.refusal());
            assert!(
                is_refused_outright || reply.refusal() == Some(reason),
                "{request:?} {reply:?}"
            );
            expected.push(everything(&reply));
        }
        for tenant in ["acme", "globex", "initech", "hooli"] {
            for (request, expected) in probes(tenant).into_iter().map(sign).zip(&expected) {
                let reply = gateway.send_over(Http::V2, &request).await;
                assert_eq!(&everything(&reply), expected, "{request:?}");
            }
        }
    }
    let counters = gateway.envoy.stats("a2a_router.refusals").await;
    for reason in ["UNKNOWN_TENANT", "FORBIDDEN", "UNAUTHENTICATED"] {
        let is_counted = counters.keys().any(|name| name.ends_with(reason));
        assert!(is_counted, "the operator must see {reason}: {counters:?}");
    }
}

/// Ways to ask about a tenant. Some have a second fault, which must not be found in another order.
fn probes(tenant: &str) -> Vec<Request> {
    let names = ["SendMessage", "GetExtendedAgentCard"];
    let mut requests = names
        .map(|name| Operation::named(name).requests("/crm", tenant))
        .concat();
    let message = Request::message(Binding::JsonRpc, "/crm", Some(tenant));
    let mut trailing_data = message.whole_body().to_vec();
    trailing_data.push(b'!');
    let nested = json!({"tenant": tenant, "configuration": {"taskPushNotificationConfig": {"tenant": "own"}}});
    let card = format!("/crm/{tenant}/.well-known/agent-card.json");
    requests.extend([
        message.clone().body(trailing_data),
        message.path("/crm/own"),
        Request::jsonrpc("/crm", "SendMessage", nested),
        Request::jsonrpc(&format!("/crm/{tenant}"), "ListTasks", json!({})),
        Request::get(&format!("/crm/tasks?tenant={tenant}")),
        Request::get(&format!("/crm/{tenant}/tasks/t1%3Asubscribe")),
        Request::get(&card),
        Request::get(&card).header("if-none-match", "*"),
        Request::get(&card).host("odd~host"),
        Request::new("HEAD", &card),
        Request::get(&format!("/crm/{tenant}/.well-known/agent.json")),
        Request::get(&format!("/crm/picked/{tenant}/.well-known/agent-card.json")),
        Request::get(&format!("/crm/keyed/{tenant}/.well-known/agent-card.json")),
    ]);
    requests
}

/// The whole reply, with its headers in order, but for the date.
fn everything(reply: &Reply) -> String {
    let headers: Vec<_> = reply
        .headers
        .iter()
        .filter(|(name, _)| *name != "date")
        .collect();
    format!(
        "{} {headers:?} {:?} {:?}",
        reply.status, reply.body, reply.trailers
    )
}
