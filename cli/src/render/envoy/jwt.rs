//! Envoy's jwt_authn filter, which verifies tokens. The router decides who needs one.

use a2a_router::config::Config;
use serde_json::{Value as Json, json};

use crate::deploy::{Issuer, Jwks};
use crate::render::typed;
use crate::router_file::RouterFile;

pub const NAME: &str = "envoy.filters.http.jwt_authn";

pub fn filter(file: &RouterFile) -> Json {
    let issuers = &file.deploy.issuers;
    let named = |issuer: &Issuer| (issuer.issuer.clone(), provider(issuer, &file.router.config));
    let config = json!({
        "providers": issuers.iter().map(named).collect::<Json>(),
        // A token that fails leaves no payload. Where one is needed, the router then answers in
        // the request's binding, which this filter cannot do.
        "rules": [{"match": {"prefix": "/"}, "requires": {"allow_missing_or_failed": {}}}],
    });
    typed("filters.http.jwt_authn.v3.JwtAuthentication", config)
}

pub fn cluster(issuer: &Issuer) -> String {
    format!("a2a_router|jwks|{}", issuer.issuer)
}

/// Where the reason for a rejection goes. The router must never take it for a payload.
pub fn failure_key(config: &Config) -> &'static str {
    match config.jwt_metadata_key.as_str() {
        "failure" => "token_failure",
        _ => "failure",
    }
}

fn provider(issuer: &Issuer, config: &Config) -> Json {
    let mut provider = json!({
        "issuer": issuer.issuer,
        // By default a token in the query counts too, and the backend would not see that one.
        "from_headers": [{"name": "authorization", "value_prefix": "Bearer "}],
        "forward": true,
        "payload_in_metadata": config.jwt_metadata_key,
        "failed_status_in_metadata": failure_key(config),
        "jwt_cache_config": {},
    });
    if !issuer.audiences.is_empty() {
        provider["audiences"] = json!(issuer.audiences);
    }
    match &issuer.jwks {
        Jwks::Local { json, .. } => provider["local_jwks"] = json!({"inline_string": json}),
        Jwks::Remote { url, .. } => {
            provider["remote_jwks"] = json!({
                "http_uri": {"uri": url, "cluster": cluster(issuer), "timeout": "5s"},
                "async_fetch": {"fast_listener": true},
            });
        }
    }
    provider
}
