//! The router as an Envoy filter.

use serde_json::{Value as Json, json};

use super::typed;

pub const NAME: &str = "a2a_router";

/// Enough for a tenant that comes after a large file part.
const GENEROUS_BUFFER_BYTES: u64 = 16 << 20;

/// Envoy must take in the chunk that passes the router's limit, or its own bare 413 comes first.
const HEADROOM_BYTES: u64 = 1 << 20;

/// The Wasm filter's config. `code` is an `AsyncDataSource`.
pub fn wasm(config: &Json, code: Json) -> Json {
    let plugin = json!({
        "name": NAME,
        "allow_on_headers_stop_iteration": true,
        // Failing open would let a client name its own cluster.
        "failure_policy": "FAIL_RELOAD",
        "vm_config": {"runtime": "envoy.wasm.runtime.v8", "code": code},
        "configuration": {
            "@type": "type.googleapis.com/google.protobuf.StringValue",
            "value": one_agent_per_line(config),
        },
    });
    typed("filters.http.wasm.v3.Wasm", json!({"config": plugin}))
}

/// Raises `max_buffered_bytes` unless the file sets it, and gives the buffer that Envoy then needs.
pub fn raise_buffer(config: &mut Json, max_buffered_bytes: usize) -> u64 {
    if config.get("max_buffered_bytes").is_some() {
        return max_buffered_bytes as u64 + HEADROOM_BYTES;
    }
    config["max_buffered_bytes"] = GENEROUS_BUFFER_BYTES.into();
    GENEROUS_BUFFER_BYTES + HEADROOM_BYTES
}

/// JSON in which an edit to one agent changes one line.
fn one_agent_per_line(config: &Json) -> String {
    let member = |(key, value): (&String, &Json)| {
        let value = match value.as_array() {
            Some(agents) => {
                let agents: Vec<_> = agents.iter().map(Json::to_string).collect();
                format!("[\n    {}\n  ]", agents.join(",\n    "))
            }
            None => value.to_string(),
        };
        format!("  {}: {value}", json!(key))
    };
    let members: Vec<_> = config
        .as_object()
        .into_iter()
        .flatten()
        .map(member)
        .collect();
    format!("{{\n{}\n}}\n", members.join(",\n"))
}
