//! `deploy.issuers`, as a filter for agents' requests or as a RequestAuthentication for all.

use std::path::Path;

use a2a_router::config::DEFAULT_JWT_METADATA_KEY;
use serde_json::{Value as Json, json};

use super::gateway::Gateway;
use super::patch;
use crate::deploy::{Issuer, Jwks};
use crate::render::envoy::{SYSTEM_CA_FILE, clusters, jwt};
use crate::router_file::RouterFile;

/// Not Istio's key, so that a token which the gateway accepts for another site does not count.
const OWN_METADATA_KEY: &str = "a2a_router_payload";

/// Tells the router where the claims of `deploy.issuers` will be.
pub fn point_router(file: &RouterFile, request_authentication: bool, config: &mut Json) {
    if !file.deploy.issuers.is_empty() {
        config["jwt_metadata_key"] = match request_authentication {
            true => DEFAULT_JWT_METADATA_KEY.into(),
            false => OWN_METADATA_KEY.into(),
        };
    }
}

pub fn filter(name: &str, file: &RouterFile) -> Json {
    let mut filter = jwt::filter(file);
    let providers = filter["providers"].as_object_mut();
    for provider in providers.into_iter().flat_map(|all| all.values_mut()) {
        provider["payload_in_metadata"] = OWN_METADATA_KEY.into();
        if let Some(cluster) = provider.pointer_mut("/remote_jwks/http_uri/cluster") {
            make_own(name, cluster);
        }
    }
    filter
}

pub fn key_server_patches(name: &str, file: &RouterFile) -> Vec<Json> {
    let add = |mut cluster: Json| {
        make_own(name, &mut cluster["name"]);
        patch("CLUSTER", json!({}), "ADD", cluster)
    };
    let servers = clusters::key_servers(&file.deploy, Path::new(SYSTEM_CA_FILE));
    servers.map(add).collect()
}

pub fn request_authentication(gateway: &Gateway, file: &RouterFile) -> Json {
    let rules: Json = file.deploy.issuers.iter().map(jwt_rule).collect();
    let spec = json!({"jwtRules": rules});
    gateway.policy("security.istio.io/v1", "RequestAuthentication", spec)
}

/// Two router files on a gateway may have the same issuer.
fn make_own(name: &str, cluster: &mut Json) {
    *cluster = format!("{name}.{}", cluster.as_str().unwrap_or_default()).into();
}

fn jwt_rule(issuer: &Issuer) -> Json {
    let mut rule = json!({
        "issuer": issuer.issuer,
        // By default a token in the query counts too, and the backend would not see that one.
        "fromHeaders": [{"name": "Authorization", "prefix": "Bearer "}],
        "forwardOriginalToken": true,
    });
    if !issuer.audiences.is_empty() {
        rule["audiences"] = json!(issuer.audiences);
    }
    match &issuer.jwks {
        Jwks::Remote { url, .. } => rule["jwksUri"] = url.as_str().into(),
        Jwks::Local { json, .. } => rule["jwks"] = json.as_str().into(),
    }
    rule
}
