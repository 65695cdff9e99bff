//! `schema`: the router file's JSON Schema.

use crate::report::{self, Failure};

const SCHEMA: &str = include_str!("schema.json");

/// Print the router file's JSON Schema, for editors
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  a2a-router schema > router.schema.json

Then start the router file with this line:
  # yaml-language-server: $schema=router.schema.json")]
pub struct Args {}

pub fn run(_: &Args) -> Result<(), Failure> {
    report::print(SCHEMA)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use a2a_router::config::{self, ClaimsFrom, KeyPlace, TenantDelivery};
    use a2a_router::protocol::Operation;
    use serde_json::Value as Json;

    use crate::deploy;

    #[test]
    fn names_the_keys_and_choices_that_are_read() {
        #[rustfmt::skip]
        let rows: [(&str, &[&str]); 15] = [
            ("/properties",                             &[config::KEYS, &["deploy"]].concat()),
            ("/properties/claims_from/enum",            &ClaimsFrom::NAMES.map(|(name, _)| name)),
            ("/definitions/api_key/properties",         &KeyPlace::ALL.map(KeyPlace::name)),
            ("/definitions/agent/properties",           config::AGENT_KEYS),
            ("/definitions/upstream/properties",        config::UPSTREAM_KEYS),
            ("/definitions/upstream/properties/tenant/enum", &TenantDelivery::NAMES.map(|(name, _)| name)),
            ("/definitions/match/properties",           config::MATCH_KEYS),
            ("/definitions/allow/properties",           config::ALLOW_KEYS),
            ("/definitions/operation/enum",             &Operation::ALL.map(Operation::name)),
            ("/definitions/deploy/properties",          deploy::DEPLOY_KEYS),
            ("/definitions/tls/properties",             deploy::TLS_KEYS),
            ("/definitions/cluster/properties",         deploy::cluster::CLUSTER_KEYS),
            ("/definitions/issuer/properties",          deploy::issuer::ISSUER_KEYS),
            ("/definitions/rate_limit/properties",      deploy::rate_limit::RATE_LIMIT_KEYS),
            ("/definitions/rate_limit/properties/per/enum", &deploy::rate_limit::PERIODS.map(|(name, _)| name)),
        ];
        let schema: Json = serde_json::from_str(super::SCHEMA).unwrap();
        for (pointer, expected) in rows {
            let named: BTreeSet<_> = match schema.pointer(pointer).unwrap() {
                Json::Object(members) => members.keys().map(String::as_str).collect(),
                list => list
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter_map(Json::as_str)
                    .collect(),
            };
            assert_eq!(named, expected.iter().copied().collect(), "{pointer}");
        }
    }
}
