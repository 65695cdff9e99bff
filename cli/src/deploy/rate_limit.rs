//! `deploy.rate_limits`: how often each tenant may call each agent.

use a2a_router::config::{Field, Value};

use super::{item_fields, texts};

pub const RATE_LIMIT_KEYS: &[&str] = &["requests", "per", "burst", "agents", "tenants"];

/// In seconds.
pub const PERIODS: [(&str, u32); 4] = [
    ("second", 1),
    ("minute", 60),
    ("hour", 3600),
    ("day", 86400),
];

#[derive(Debug)]
pub struct RateLimit {
    pub line: u32,
    pub requests: u64,
    pub period_seconds: u32,
    /// The most that may come at once.
    pub burst: u64,
    /// Empty for every agent.
    pub agents: Vec<String>,
    /// Empty for every tenant.
    pub tenants: Vec<String>,
}

impl RateLimit {
    /// The pairs of agent and tenant that it names, where `None` stands for each.
    pub fn targets(&self) -> impl Iterator<Item = (Option<&str>, Option<&str>)> {
        fn or_each(names: &[String]) -> impl Iterator<Item = Option<&str>> {
            let each = names.is_empty().then_some(None);
            names.iter().map(|name| Some(name.as_str())).chain(each)
        }
        or_each(&self.agents)
            .flat_map(|agent| or_each(&self.tenants).map(move |tenant| (agent, tenant)))
    }

    pub(super) fn read_all(list: &Field) -> Vec<Self> {
        list.items().filter_map(|item| Self::read(&item)).collect()
    }

    fn read(field: &Field) -> Option<Self> {
        let example = "{requests: 100, per: minute, tenants: [acme]}";
        let fields = item_fields(field, RATE_LIMIT_KEYS, example)?;
        let count = |field: &Field| field.integer(1, u32::MAX.into());
        let requests = fields
            .require("requests", "100")
            .and_then(|field| count(&field));
        let period = fields.require("per", "minute");
        let period = period.and_then(|period| period.choice(&PERIODS));
        let burst = fields.read("burst", count);
        let agents = fields.read("agents", texts).unwrap_or_default();
        let tenants = fields.read("tenants", |list| match &list.node.value {
            Value::Text(word) if word == "any" => None,
            _ if list
                .items()
                .any(|item| item.node.value.as_text() == Some("*")) =>
            {
                list.fail(
                    "takes no wildcard",
                    "leave `tenants` out to limit each tenant",
                )
            }
            _ => texts(list),
        });
        Some(Self {
            line: field.node.line,
            requests: requests?,
            period_seconds: period?,
            burst: burst.or(requests)?,
            agents,
            tenants: tenants.unwrap_or_default(),
        })
    }
}
