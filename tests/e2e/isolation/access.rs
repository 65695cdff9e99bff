//! `allow`, on every binding and in both protocol versions.

use a2a_router_tests::{Binding, Jwt, Operation, Reply, Request, Setup, token};
use serde_json::{Value, json};

use super::{agent, messages, with_credentials};

/// `upstream.tenant: header` lets A2A 0.3 calls through with a tenant.
const ROUTER: &str = "
agents:
  - name: crm
    path: /crm
    tenants: [acme, globex]
    grpc_cluster: crm-grpc
    upstream: {tenant: header}
    allow:
      - claims: {org: $tenant}
      - {claims: {scope: 'crm:$tenant:read'}, operations: [GetTask, ListTasks]}
      - {api_keys: [<acme-key>], tenants: [acme]}
      - {api_keys: [<audit-key>], claims: {role: auditor}, operations: [ListTasks]}
  - name: staff
    path: /crm
    tenants: none
    grpc_cluster: staff-grpc
    allow:
      - claims: {role: staff}
      - {api_keys: [<staff-key>], operations: [GetTask, CancelTask]}";

const EVERY: &[&str] = &["*"];

/// A token, a key, the refusal, and the operations allowed for `acme`, `globex` and no tenant.
type Caller = (
    Option<String>,
    &'static str,
    &'static str,
    [&'static [&'static str]; 3],
);

#[tokio::test]
async fn each_caller_gets_exactly_what_the_rules_allow() {
    let valid = |claims| Some(token::valid(claims));
    let owner = || json!({"org": "acme", "role": "staff"});
    #[rustfmt::skip]
    let callers: [Caller; 14] = [
        (valid(json!({"org": "acme"})),                    "",          "FORBIDDEN",       [EVERY, &[], &[]]),
        (valid(json!({"org": ["acme", "globex"]})),        "",          "FORBIDDEN",       [EVERY, EVERY, &[]]),
        (valid(json!({"scope": "mail crm:globex:read"})),  "",          "FORBIDDEN",       [&[], &["GetTask", "ListTasks"], &[]]),
        (valid(json!({"role": "staff"})),                  "",          "FORBIDDEN",       [&[], &[], EVERY]),
        (valid(json!({"role": "auditor"})),                "",          "FORBIDDEN",       [&[], &[], &[]]),
        (valid(json!({"role": "auditor"})),                "audit-key", "FORBIDDEN",       [&["ListTasks"], &["ListTasks"], &[]]),
        (None,                                             "audit-key", "FORBIDDEN",       [&[], &[], &[]]),
        (None,                                             "acme-key",  "FORBIDDEN",       [EVERY, &[], &[]]),
        (None,                                             "staff-key", "FORBIDDEN",       [&[], &[], &["GetTask", "CancelTask"]]),
        (Some(token::forged(json!({"role": "auditor"}))),  "audit-key", "FORBIDDEN",       [&[], &[], &[]]),
        (Some(token::forged(owner())),                     "",          "UNAUTHENTICATED", [&[], &[], &[]]),
        (Some(token::expired(owner())),                    "",          "UNAUTHENTICATED", [&[], &[], &[]]),
        (None,                                             "old-key",   "UNAUTHENTICATED", [&[], &[], &[]]),
        (None,                                             "",          "UNAUTHENTICATED", [&[], &[], &[]]),
    ];
    let mut rows = Vec::new();
    for (token, key, refusal, allowed) in callers {
        let tenants = [("acme", "crm"), ("globex", "crm"), ("", "staff")];
        for ((tenant, agent), allowed) in tenants.into_iter().zip(allowed) {
            for operation in Operation::ALL {
                let is_allowed = allowed == EVERY || allowed.contains(&operation.name);
                for mut request in operation.requests("/crm", tenant) {
                    request = token
                        .iter()
                        .fold(request, |request, token| request.bearer(token));
                    if !key.is_empty() {
                        request = request.header("x-api-key", key);
                    }
                    rows.push((request, if is_allowed { agent } else { refusal }));
                }
            }
        }
    }
    with_credentials(ROUTER)
        .start()
        .await
        .expect_with(agent, rows)
        .await;
}

#[tokio::test]
async fn no_other_place_in_a_request_lends_a_caller_a_tenant_or_an_operation() {
    let gateway = with_credentials(ROUTER).start().await;
    let [get, cancel] = ["GetTask", "CancelTask"].map(Operation::named);
    let reader = token::valid(json!({"scope": "crm:acme:read"}));
    let jsonrpc = |path, method, tenant| Request::jsonrpc(path, method, get.params(tenant));
    #[rustfmt::skip]
    let rows = [
        (jsonrpc("/crm", "GetTask", "acme"), "crm"),
        (jsonrpc("/crm/acme", "GetTask", "globex"), "AMBIGUOUS_REQUEST"),
        (jsonrpc("/crm?tenant=acme", "GetTask", "globex"), "AMBIGUOUS_REQUEST"),
        (jsonrpc("/crm", "GetTask", "globex").header("x-a2a-tenant", "acme"), "FORBIDDEN"),
        (get.rest("/crm", "t1", "globex"), "FORBIDDEN"),
        (get.rest("/crm/acme", "t1", "globex"), "AMBIGUOUS_REQUEST"),
        (Request::get("/crm/tasks/t1?tenant=globex"), "FORBIDDEN"),
        (Request::get("/crm/acme/tasks/t1?tenant=globex"), "AMBIGUOUS_REQUEST"),
        (Request::get("/crm/acme/../globex/tasks/t1"), "AMBIGUOUS_REQUEST"),
        (Request::get("/crm/%67lobex/tasks/t1"), "FORBIDDEN"),
        (Request::get("/crm/acme/tasks/t1:subscribe"), "FORBIDDEN"),
        (Request::get("/crm/acme/tasks/t1%3Asubscribe"), "AMBIGUOUS_REQUEST"),
        (Request::get("/crm/acme/tasks/t1%2FpushNotificationConfigs"), "AMBIGUOUS_REQUEST"),
        (cancel.rest("/crm/acme", "t1", "").header("x-a2a-operation", "GetTask"), "FORBIDDEN"),
        (jsonrpc("/crm", "tasks/cancel", "acme"), "FORBIDDEN"),
        (jsonrpc("/crm", "an/extension", "acme"), "FORBIDDEN"),
        (jsonrpc("/crm", "gettask", "acme"), "AMBIGUOUS_REQUEST"),
    ];
    let rows = rows.map(|(request, expected)| (request.bearer(&reader), expected));
    gateway.expect_with(agent, rows).await;
}

#[tokio::test]
async fn a_refused_caller_falls_through_to_no_other_agent() {
    let router = "
agents:
  - {name: gold, path: /crm, tenants: [acme], grpc_cluster: gold-grpc, match: {claims: {tier: gold}}, allow: {claims: {org: $tenant}}}
  - {name: basic, path: /crm, tenants: [acme], grpc_cluster: basic-grpc, allow: {claims: {tier: [gold, basic]}}}
  - {name: trial, path: /crm, tenants: any, grpc_cluster: trial-grpc, allow: everyone}";
    let table = [
        ("acme", json!({"tier": "gold", "org": "acme"}), "gold"),
        (
            "acme",
            json!({"tier": "gold", "org": "globex"}),
            "FORBIDDEN",
        ),
        ("acme", json!({"tier": "basic"}), "basic"),
        ("acme", json!({"tier": "free"}), "FORBIDDEN"),
        ("globex", json!({"tier": "free"}), "trial"),
    ];
    let rows = table.into_iter().flat_map(|(tenant, claims, expected)| {
        let token = token::valid(claims);
        messages(tenant).map(|request| (request.bearer(&token), expected))
    });
    with_credentials(router)
        .start()
        .await
        .expect_with(agent, rows)
        .await;
}

#[tokio::test]
async fn allow_guards_every_path_of_an_open_mount() {
    let router =
        "agents: [{name: crm, path: /crm, grpc_cluster: crm-grpc, allow: {claims: {org: acme}}}]";
    let setup = Setup {
        hold_headers: false,
        ..with_credentials(router)
    };
    let mut requests = Operation::named("SendMessage").requests("/crm", "");
    requests.extend(["/crm/admin", "/crm/extendedAgentCard"].map(Request::get));
    let [own, other] = ["acme", "globex"].map(|org| token::valid(json!({"org": org})));
    let rows = requests.into_iter().flat_map(|request| {
        [
            (request.clone().bearer(&own), "crm"),
            (request.clone().bearer(&other), "FORBIDDEN"),
            (request, "UNAUTHENTICATED"),
        ]
    });
    setup.start().await.expect_with(agent, rows).await;
}

/// With `trusted_header` the router decodes the header itself, so it must never find a token
/// where jwt_authn found none, or another one.
#[tokio::test]
async fn only_a_token_that_envoy_verified_grants_access() {
    let claims = |issuer: &str| json!({"org": "acme", "iss": issuer});
    let (valid, forged) = (
        token::valid(claims(token::ISSUER)),
        token::forged(claims(token::ISSUER)),
    );
    let other = token::valid(json!({"org": "globex"}));
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", forged.split('.').nth(1).unwrap());
    let call = || Request::message(Binding::JsonRpc, "/crm", Some("acme"));
    let header = |value: String| call().header("authorization", value);
    let attempts = [
        call(),
        call().bearer(&forged),
        call().bearer(&unsigned),
        call().bearer(&token::expired(claims(token::ISSUER))),
        call().bearer(&token::forged(claims("https://another.example"))),
        call().bearer(&token::valid(claims("https://another.example"))),
        call().bearer(&other).bearer(&forged),
        call().bearer(&forged).bearer(&other),
        call()
            .bearer(&forged)
            .path(&format!("/crm?access_token={other}")),
        header(format!("bearer {forged}")),
        header(format!("Bearer\t{forged}")),
        header(format!("Bearer {other} {forged}")),
        header(format!("Bearer {other}.{forged}")),
        header(format!("Bearer {forged} Bearer {other}")),
        header(format!("Bearer {other},Bearer {forged}")),
    ];
    for source in ["jwt_authn", "trusted_header"] {
        let mut setup = Setup {
            jwt: Jwt::Verify,
            ..with_credentials(ROUTER)
        };
        setup.router["claims_from"] = Value::from(source);
        let rows = attempts.iter().map(|request| (request.clone(), "stopped"));
        let passage = |reply: &Reply| match reply.received {
            Some(_) => "forwarded".to_owned(),
            None => "stopped".to_owned(),
        };
        let rows = rows.chain([(call().bearer(&valid), "forwarded")]);
        setup.start().await.expect_with(passage, rows).await;
    }
}
