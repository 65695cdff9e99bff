//! Envoy's local rate limiter, with a bucket for each agent and tenant.
//!
//! It comes after the router, so a caller that was refused spends nothing of a tenant's quota.

use std::collections::HashMap;

use a2a_router::config::{Agent, Tenants};
use a2a_router::headers;
use a2a_router::protocol::encode_segment;
use serde_json::{Value as Json, json};

use crate::deploy::RateLimit;
use crate::render::typed;
use crate::router_file::RouterFile;

/// For each limit that names no tenant. Past it, the bucket that was idle longest is forgotten.
const MAX_BUCKETS: u32 = 100_000;

/// The limits by agent and tenant, where `None` stands for all.
type Index<'a> = HashMap<Option<&'a str>, Scope<'a>>;

#[derive(Default)]
struct Scope<'a> {
    default: Option<&'a RateLimit>,
    tenants: HashMap<&'a str, &'a RateLimit>,
}

pub fn filter(file: &RouterFile) -> Json {
    let always = |key| json!({"runtime_key": key, "default_value": {"numerator": 100}});
    let action = |key, name| json!({"request_headers": {"header_name": name, "descriptor_key": key, "skip_if_absent": true}});
    let config = json!({
        "stat_prefix": "a2a",
        "filter_enabled": always("a2a_router.rate_limits.enabled"),
        "filter_enforced": always("a2a_router.rate_limits.enforced"),
        "rate_limited_as_resource_exhausted": true,
        "enable_x_ratelimit_headers": "DRAFT_VERSION_03",
        "max_dynamic_descriptors": MAX_BUCKETS,
        "rate_limits": [{"actions": [action("agent", headers::AGENT), action("tenant", headers::TENANT)]}],
        "descriptors": descriptors(&file.router.config.agents, &file.deploy.rate_limits),
    });
    typed("filters.http.local_ratelimit.v3.LocalRateLimit", config)
}

/// Envoy prefers an exact descriptor to a wildcard, but tries wildcards in no order, so no two
/// of those may overlap.
fn descriptors(agents: &[Agent], limits: &[RateLimit]) -> Vec<Json> {
    let index = index(limits);
    let unlimited = Scope::default();
    let general = index.get(&None).unwrap_or(&unlimited);
    let has_one_default = index
        .iter()
        .all(|(agent, scope)| agent.is_none() || scope.default.is_none());
    let mut descriptors = Vec::new();
    if let Some(limit) = general.default.filter(|_| has_one_default) {
        descriptors.extend([descriptor(&[None], limit), descriptor(&[None, None], limit)]);
    }
    for agent in agents {
        let name = Some(agent.name.as_str());
        let own = index.get(&name).unwrap_or(&unlimited);
        let mut tenants: Vec<&str> = match &agent.tenants {
            Tenants::Any => own
                .tenants
                .keys()
                .chain(general.tenants.keys())
                .copied()
                .collect(),
            other => other.listed().iter().map(|tenant| &*tenant.name).collect(),
        };
        tenants.sort_unstable();
        tenants.dedup();
        descriptors.extend(tenants.into_iter().filter_map(|tenant| {
            let limit = own.tenants.get(tenant).or(general.tenants.get(tenant))?;
            Some(descriptor(&[name, Some(tenant)], limit))
        }));
        if let Some(limit) = own.default.or(general.default).filter(|_| !has_one_default) {
            descriptors.push(match agent.tenants.names_some() {
                true => descriptor(&[name, None], limit),
                false => descriptor(&[name], limit),
            });
        }
    }
    descriptors
}

fn index(limits: &[RateLimit]) -> Index<'_> {
    let mut index = Index::new();
    for limit in limits {
        for (agent, tenant) in limit.targets() {
            let scope = index.entry(agent).or_default();
            match tenant {
                Some(tenant) => _ = scope.tenants.insert(tenant, limit),
                None => scope.default = Some(limit),
            }
        }
    }
    index
}

/// `values` are the agent and perhaps the tenant. One that is `None` gets a bucket for each.
fn descriptor(values: &[Option<&str>], limit: &RateLimit) -> Json {
    let entry = |(key, value): (&str, &Option<&str>)| match value {
        Some(value) => json!({"key": key, "value": encode_segment(value)}),
        None => json!({"key": key}),
    };
    let entries: Json = ["agent", "tenant"]
        .into_iter()
        .zip(values)
        .map(entry)
        .collect();
    json!({
        "entries": entries,
        "token_bucket": {
            "max_tokens": limit.burst,
            "tokens_per_fill": limit.requests,
            "fill_interval": format!("{}s", limit.period_seconds),
        },
    })
}
