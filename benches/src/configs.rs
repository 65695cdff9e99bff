//! Each contender's Envoy config. They differ only in the filter that routes, and its routes.

use std::path::Path;

use a2a_router_tests::{Backends, Jwt, OTHER_CLUSTER, Setup, Upstreams};
use serde_json::{Value, json};

use crate::cases::{Case, Peer, TENANT};

/// As in the example config. The peer needs it too, because it holds whole bodies.
const BUFFER_BYTES: usize = 16 << 20;

const MANAGER: &str = "/static_resources/listeners/0/filter_chains/0/filters/0/typed_config";

pub struct Configs {
    upstreams: Upstreams,
    /// The harness would record requests on any cluster that is not among `upstreams`.
    no_recorders: Backends,
}

impl Configs {
    pub async fn new(upstreams: Upstreams) -> Self {
        let no_recorders = Backends::start([""; 0], None).await;
        Self {
            upstreams,
            no_recorders,
        }
    }

    pub fn bare(&self, case: &Case) -> Value {
        let routes = json!([route(json!({"prefix": "/"}), case.cluster)]);
        self.bootstrap(&self.setup(case, false), Vec::new(), Some(routes))
    }

    /// The least that json_to_metadata can do for the job: one field, and one route that matches.
    pub fn peer(&self, case: &Case, peer: Peer) -> Value {
        let rule = json!({
            "selectors": [{"key": "params"}, {"key": "tenant"}],
            "on_present": {"metadata_namespace": "a2a", "key": "tenant", "type": "STRING"},
        });
        let rules = json!({"request_rules": {"rules": [rule]}});
        let mut filters = Vec::from_iter((peer == Peer::BehindDecompressor).then(decompressor));
        filters.push(Setup::http_filter(
            "json_to_metadata",
            "JsonToMetadata",
            rules,
        ));
        let tenant = json!({
            "filter": "a2a",
            "path": [{"key": "tenant"}],
            "value": {"string_match": {"exact": TENANT}},
        });
        let routes = json!([
            route(
                json!({"prefix": "/", "dynamic_metadata": [tenant]}),
                case.cluster
            ),
            route(json!({"prefix": "/"}), OTHER_CLUSTER),
        ]);
        self.bootstrap(&self.setup(case, false), filters, Some(routes))
    }

    /// The router or the floor. `text` takes the place of the router file.
    pub fn wasm(&self, case: &Case, module: &Path, text: Option<&str>) -> Value {
        let source = case.router_file["claims_from"].as_str();
        let setup = self.setup(case, source.is_none_or(|source| source == "jwt_authn"));
        let mut filter = setup.router_filter();
        let plugin = &mut filter["typed_config"]["config"];
        plugin["vm_config"]["code"]["local"]["filename"] = json!(module);
        if let Some(text) = text {
            plugin["configuration"]["value"] = text.into();
        }
        self.bootstrap(&setup, vec![filter], None)
    }

    /// Copying a token's payload into metadata is a cost of whoever needs it there.
    fn setup(&self, case: &Case, needs_payload: bool) -> Setup {
        // With the cache on, checking signatures does not drown what is being measured.
        let mut provider = json!({"jwt_cache_config": {}});
        if !needs_payload {
            provider["payload_in_metadata"] = "".into();
        }
        Setup {
            jwt: if case.has_jwt { Jwt::Verify } else { Jwt::Off },
            extra_jwt_provider: provider,
            buffer_limit: Some(BUFFER_BYTES),
            upstreams: self.upstreams.clone(),
            ..Setup::from_value(case.router_file.clone())
        }
    }

    /// Puts `filters` where the harness has the router, just before Envoy's own last filter.
    fn bootstrap(&self, setup: &Setup, filters: Vec<Value>, routes: Option<Value>) -> Value {
        let mut bootstrap = setup.bootstrap(&self.no_recorders);
        // A periodic flush would be charged to whichever round it fell in.
        bootstrap["stats_flush_on_admin"] = true.into();
        let manager = bootstrap.pointer_mut(MANAGER).unwrap();
        let chain = manager["http_filters"].as_array_mut().unwrap();
        chain.splice(chain.len() - 2..chain.len() - 1, filters);
        if let Some(routes) = routes {
            manager["route_config"]["virtual_hosts"][0]["routes"] = routes;
        }
        bootstrap
    }
}

fn route(condition: Value, cluster: &str) -> Value {
    json!({"match": condition, "route": {"cluster": cluster, "timeout": "0s"}})
}

fn decompressor() -> Value {
    let gzip = "type.googleapis.com/envoy.extensions.compression.gzip.decompressor.v3.Gzip";
    let off = json!({"enabled": {"default_value": false, "runtime_key": "inflate_responses"}});
    let config = json!({
        "decompressor_library": {"name": "gzip", "typed_config": {"@type": gzip, "chunk_size": 65536}},
        "request_direction_config": {"advertise_accept_encoding": false},
        "response_direction_config": {"common_config": off},
    });
    Setup::http_filter("decompressor", "Decompressor", config)
}
