//! One gateway on which each official client has to find its agents from base URLs alone.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::tools::tool;
use crate::{Agents, Binding, Gateway, Jwt, Setup, sha256, token};

const API_KEY: &str = "key-for-search";

pub struct Site {
    pub gateway: Gateway,
    agents: Agents,
}

/// What a user knows before the first request, and who should answer.
pub struct Visit {
    pub base_url: String,
    pub bearer: Option<String>,
    pub api_key: Option<&'static str>,
    pub agent: &'static str,
    pub tenant: &'static str,
}

impl Site {
    pub async fn start() -> Self {
        let router_file = format!(
            "
agents:
  - {{name: billing, path: /billing, grpc_cluster: billing-grpc, allow: everyone}}
  - {{name: support, path: /a2a, grpc_cluster: support-grpc, allow: everyone, tenants: [support]}}
  - {{name: research, path: /a2a, grpc_cluster: research-grpc, allow: everyone,
      match: {{claims: {{aud: research}}}}}}
  - {{name: search, path: /a2a, grpc_cluster: search-grpc, allow: everyone,
      match: {{api_keys: ['sha256:{}']}}}}
  - {{name: plain, path: /a2a, grpc_cluster: plain-grpc, allow: everyone,
      tenants: [solo], upstream: {{tenant: ignored}}}}
  - name: crm
    path: /crm
    grpc_cluster: crm-grpc
    tenants: [acme, café]
    upstream: {{jsonrpc_path: /rpc}}
    allow: {{claims: {{org: $tenant}}}}
",
            sha256(API_KEY)
        );
        let names = [
            "billing", "research", "search", "support", "plain", "crm=/rpc",
        ];
        let agents = Agents::start(&names).await;
        let setup = Setup {
            jwt: Jwt::Verify,
            upstreams: agents.upstreams.clone(),
            ..Setup::new(&router_file)
        };
        let gateway = setup.start().await;
        Self { gateway, agents }
    }

    pub fn visits(&self) -> Vec<Visit> {
        #[rustfmt::skip]
        let rows = [
            ("/billing/", None, None, "billing", ""),
            ("/a2a/research/", Some(json!({"aud": "research"})), None, "research", ""),
            ("/a2a/search/", None, Some(API_KEY), "search", ""),
            ("/a2a/support/", None, None, "support", "support"),
            ("/a2a/solo/", None, None, "plain", "solo"),
            ("/crm/acme/", Some(json!({"org": "acme"})), None, "crm", "acme"),
            ("/crm/caf%C3%A9/", Some(json!({"org": "café"})), None, "crm", "café"),
        ];
        let visit = |(path, claims, api_key, agent, tenant): (_, Option<Value>, _, _, _)| Visit {
            base_url: format!("http://{}{path}", self.gateway.envoy.address),
            bearer: claims.map(token::valid),
            api_key,
            agent,
            tenant,
        };
        rows.map(visit).into()
    }

    #[track_caller]
    pub fn assert_no_private_address(&self, cards: &Value) {
        let cards = cards.to_string();
        assert!(cards.contains(&self.gateway.envoy.address.to_string()));
        for address in self.agents.upstreams.values() {
            assert!(!cards.contains(&address.to_string()), "{address}: {cards}");
        }
    }
}

impl Visit {
    /// What a 1.0 client should note at each step.
    pub fn transcript(&self, binding: Binding) -> Value {
        // An agent that knows nothing of tenants has no paths for them.
        let is_dropped = self.agent == "plain" && binding == Binding::Rest;
        let tenant = if is_dropped { "" } else { self.tenant };
        let answer = format!("agent={} tenant={tenant}", self.agent);
        json!({
            "send": answer,
            "stream": answer,
            "get": answer,
            "list": answer,
            "cancel": "canceled",
            "extended card": ["introduce", "wait"],
            "send by the extended card": answer,
        })
    }

    /// The visit as the Python drivers take it.
    pub fn to_json(&self, binding: Binding) -> Value {
        json!({
            "base_url": self.base_url,
            "binding": binding.name(),
            "bearer": self.bearer,
            "apiKey": self.api_key,
        })
    }
}

/// The folder that makes Python import the official SDK for A2A 0.3.
pub fn old_python_sdk() -> PathBuf {
    tool("sdk-0.3")
}
