//! What caches are told about each kind of card.

use a2a_router_tests::{Gateway, Jwt, token};

use super::*;

async fn gateway() -> Gateway {
    let router_file = "
agents:
  - {name: open, path: /open}
  - {name: crm, path: /crm, tenants: [acme, globex]}
  - {name: vault, path: /vault, tenants: [acme], allow: {claims: {org: $tenant}}}";
    let setup = answered_by(router_file, |request| {
        let mut response = request.answer();
        for (name, value) in [
            ("cache-control", "public, max-age=60, s-maxage=600"),
            ("cdn-cache-control", "max-age=600"),
            ("vary", "A2A-Version"),
            ("etag", "\"backends\""),
            ("last-modified", "Fri, 01 Jan 2021 00:00:00 GMT"),
        ] {
            response.headers_mut().insert(name, value.parse().unwrap());
        }
        response
    });
    let jwt = Jwt::Verify;
    Setup { jwt, ..setup }.start().await
}

#[tokio::test]
async fn only_public_cards_are_publicly_cacheable() {
    const PUBLIC: &str = "public, max-age=60, s-maxage=600";
    const PRIVATE: &str = "private, max-age=60";
    let caching = |reply: &Reply| {
        assert!(reply.header("vary").unwrap().starts_with("A2A-Version"));
        assert_ne!(reply.header("etag"), Some("\"backends\""));
        assert_eq!(reply.header("cdn-cache-control"), None, "{reply:?}");
        reply.header("cache-control").unwrap().to_owned()
    };
    let acme = token::valid(json!({"org": "acme"}));
    let extended = |path, params| Request::jsonrpc(path, "GetExtendedAgentCard", params);
    let rows = [
        (card("/open"), PUBLIC),
        (card("/crm/acme"), PUBLIC),
        (card("/vault/acme").bearer(&acme), PRIVATE),
        (Request::get("/open/extendedAgentCard"), PRIVATE),
        (Request::get("/crm/acme/extendedAgentCard"), PRIVATE),
        (extended("/open", json!({})), PRIVATE),
        (extended("/crm", json!({"tenant": "acme"})), PRIVATE),
    ];
    gateway().await.expect_with(caching, rows).await;
}

#[tokio::test]
async fn only_the_same_rewritten_card_is_not_modified() {
    let gateway = gateway().await;
    let etag = async |request| {
        let reply = gateway.send(&request).await;
        reply.header("etag").unwrap().to_owned()
    };
    let acme = etag(card("/crm/acme")).await;
    let private = etag(card("/vault/acme").bearer(&token::valid(json!({"org": "acme"})))).await;
    let unless = |base, etag: &str| card(base).header("if-none-match", etag);
    let since = card("/crm/acme").header("if-modified-since", "Sat, 01 Jan 2022 00:00:00 GMT");
    let rows = [
        (unless("/crm/acme", &acme), "304"),
        (unless("/crm/acme", &format!("\"other\", W/{acme}")), "304"),
        (unless("/crm/globex", &acme), "200"),
        (unless("/crm/acme", &acme).host("other.example"), "200"),
        (unless("/crm/acme", "\"backends\""), "200"),
        (since, "200"),
        (unless("/vault/acme", &private), "401"),
    ];
    let status = |reply: &Reply| reply.status.to_string();
    gateway.expect_with(status, rows).await;

    let reply = gateway.send(&unless("/crm/acme", &acme)).await;
    assert_eq!(reply.header("etag"), Some(acme.as_str()));
    assert_eq!(reply.header("vary"), Some("A2A-Version"));
    assert!(
        reply
            .header("cache-control")
            .unwrap()
            .contains("max-age=60")
    );
}
