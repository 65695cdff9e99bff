//! Counters and log lines. Every name comes from the router file, so traffic cannot add any.

use std::cell::{Cell, RefCell};

use foldhash::HashMap;
use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;

use super::abi;
use crate::config::ClaimsFrom;
use crate::exchange::Event;
use crate::protocol::encode_segment;
use crate::routing::{AgentId, Router};

/// Access logs read it as `%FILTER_STATE(wasm.a2a_refusal:PLAIN)%`.
const REFUSAL_PROPERTY: &str = "a2a_refusal";

#[derive(Default)]
pub(super) struct Telemetry {
    /// Defined on first use: ten thousand agents would otherwise start with 140,000 counters.
    counters: RefCell<HashMap<Event, u32>>,
    has_warned_of_token: Cell<bool>,
}

impl Telemetry {
    pub fn report(&self, router: &Router, event: Event) {
        match event {
            Event::Routed(agent, call) => {
                self.count(event, || format!("requests.agent.{}.operation.{}", label(router, agent), call.name()));
            }
            Event::Refused(reason) => {
                self.count(event, || format!("refusals.reason.{}", reason.name()));
                abi::set_property(REFUSAL_PROPERTY, reason.name());
            }
            Event::SignaturesDropped(agent) => self.count(event, || {
                log::warn!(
                    "a2a-router: the card of agent {:?} had to be rewritten, so its signatures were dropped. \
                     To keep them, have the agent sign a card that already has its public URLs and tenant",
                    router.agent(agent).name,
                );
                format!("signatures_dropped.agent.{}", label(router, agent))
            }),
            Event::UnverifiedToken => self.warn_of_token(router),
        }
    }

    /// `name` runs only the first time.
    fn count(&self, event: Event, name: impl FnOnce() -> String) {
        let mut counters = self.counters.borrow_mut();
        let define = || {
            hostcalls::define_metric(MetricType::Counter, &format!("a2a_router.{}", name())).ok()
        };
        let counter = counters
            .get(&event)
            .copied()
            .or_else(|| define().inspect(|id| _ = counters.insert(event, *id)));
        if let Some(counter) = counter {
            hostcalls::increment_metric(counter, 1).ok();
        }
    }

    fn warn_of_token(&self, router: &Router) {
        if router.config.claims_from == ClaimsFrom::JwtAuthn
            && !self.has_warned_of_token.replace(true)
        {
            log::warn!(
                "a2a-router: a route depends on claims, but a request's token had not been verified. If valid tokens \
                 are refused too, put envoy.filters.http.jwt_authn before the router with `payload_in_metadata: {}` \
                 (on Istio, add a RequestAuthentication), or set `claims_from`",
                router.config.jwt_metadata_key,
            );
        }
    }
}

/// Dots separate the parts of a counter's name.
fn label(router: &Router, agent: AgentId) -> String {
    encode_segment(&router.agent(agent).name).replace('.', "%2E")
}
