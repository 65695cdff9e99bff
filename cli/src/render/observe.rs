//! Labels for the router's counters, and the fields of the access log.

use a2a_router::headers;
use serde_json::{Value as Json, json};

/// Wasm counters have no labels, so each is a `.label.value` part of the name.
pub fn stats_tags() -> Json {
    let tag = |label| {
        let regex = format!(r"^wasmcustom\.a2a_router\.\w+(?:\.\w+\.[^.]+)*?(\.{label}\.([^.]+))");
        json!({"tag_name": label, "regex": regex})
    };
    ["agent", "operation", "reason"].map(tag).into()
}

/// A `json_format`. It leaves out the query, which can hold an API key.
pub fn access_log_fields() -> Json {
    let header = |name| format!("%REQ({name})%");
    json!({
        "time": "%START_TIME%",
        "request_id": "%REQ(x-request-id)%",
        "client": "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%",
        "method": "%REQ(:method)%",
        "path": "%PATH(NQ:PATH)%",
        "agent": header(headers::AGENT),
        "tenant": header(headers::TENANT),
        "operation": header(headers::OPERATION),
        "refusal": "%FILTER_STATE(wasm.a2a_refusal:PLAIN)%",
        "status": "%RESPONSE_CODE%",
        "flags": "%RESPONSE_FLAGS%",
        "details": "%RESPONSE_CODE_DETAILS%",
        "cluster": "%UPSTREAM_CLUSTER%",
        "upstream": "%UPSTREAM_HOST%",
        "upstream_error": "%UPSTREAM_TRANSPORT_FAILURE_REASON%",
        "duration_ms": "%DURATION%",
        "bytes_in": "%BYTES_RECEIVED%",
        "bytes_out": "%BYTES_SENT%",
    })
}
