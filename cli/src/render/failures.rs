//! Envoy's own failures, in the shape of the request's binding.
//!
//! The router's replies carry no response flag, so nothing here touches them.

use a2a_router::headers;
use a2a_router::protocol::Binding;
use a2a_router::refusal::Reason;
use serde_json::{Value as Json, json};

/// A path with one of the HTTP+JSON binding's verbs. Any other POST is JSON-RPC.
const REST_POST_PATH: &str =
    r"[^?]*(:(send|stream|cancel|subscribe)|/pushNotificationConfigs)/?(\?.*)?";

const JSONRPC_INTERNAL_ERROR: i32 = -32603;

struct EnvoyFailure {
    name: &'static str,
    response_flags: &'static [&'static str],
    http_status: u16,
    rpc_status: &'static str,
    message: &'static str,
}

const FAILURES: [EnvoyFailure; 3] = [
    EnvoyFailure {
        name: "RATE_LIMITED",
        response_flags: &["RL"],
        http_status: 429,
        rpc_status: "RESOURCE_EXHAUSTED",
        message: "too many requests to this agent; wait, then try again",
    },
    EnvoyFailure {
        name: "TIMED_OUT",
        response_flags: &["SI", "UT", "UMSDR"],
        http_status: 504,
        rpc_status: "DEADLINE_EXCEEDED",
        message: "the call timed out; the agent may still be working on it",
    },
    EnvoyFailure {
        name: "AGENT_UNAVAILABLE",
        response_flags: &["UH", "UF", "UC", "UR", "UO", "UPE", "LR", "NC", "URX"],
        http_status: 503,
        rpc_status: "UNAVAILABLE",
        message: "the agent cannot be reached; try again later",
    },
];

/// `local_reply_config` mappers that touch only requests that the router gave to an agent.
pub fn mappers() -> Vec<Json> {
    let header = |matcher: Json| json!({"header_filter": {"header": matcher}});
    let routed = header(json!({"name": headers::AGENT, "present_match": true}));
    let rest_path = json!({"safe_regex": {"regex": REST_POST_PATH}});
    // The first mapper that fits is used.
    let bindings = [
        (Binding::Grpc, vec![is_grpc()]),
        (
            Binding::JsonRpc,
            vec![
                header(json!({"name": ":method", "string_match": {"exact": "POST"}})),
                header(json!({"name": ":path", "string_match": rest_path, "invert_match": true})),
            ],
        ),
        (Binding::Rest, vec![]),
    ];
    let mut mappers = Vec::new();
    for failure in &FAILURES {
        for (binding, conditions) in &bindings {
            let mut filters = vec![flagged(failure.response_flags), routed.clone()];
            filters.extend_from_slice(conditions);
            let (name, body) = (failure.name, failure.body(*binding));
            mappers.push(mapper(filters, failure.http_status, name, &body));
        }
    }
    mappers
}

/// Mappers for a listener that serves nothing but agents, where no route means no agent.
pub fn no_route_mappers() -> [Json; 2] {
    let reason = Reason::UnknownPath;
    let refusal = reason.because("no agent is served at this host and path; check the URL");
    let rest = refusal.reply(Binding::Rest, None);
    let (status, body) = (rest.status, String::from_utf8_lossy(&rest.body));
    let no_route = flagged(&["NR"]);
    [
        mapper(
            vec![no_route.clone(), is_grpc()],
            status,
            reason.name(),
            &refusal.message,
        ),
        mapper(vec![no_route], status, reason.name(), &body),
    ]
}

impl EnvoyFailure {
    fn body(&self, binding: Binding) -> String {
        let message = self.message;
        let details = json!([{
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "domain": "a2a-protocol.org",
            "reason": "INTERNAL_ERROR",
            "metadata": {"refusal": self.name},
        }]);
        match binding {
            // Envoy moves it to grpc-message, and picks the code by the HTTP status.
            Binding::Grpc => message.into(),
            Binding::JsonRpc => {
                let error =
                    json!({"code": JSONRPC_INTERNAL_ERROR, "message": message, "data": details});
                json!({"jsonrpc": "2.0", "id": null, "error": error}).to_string()
            }
            Binding::Rest => {
                let (code, status) = (self.http_status, self.rpc_status);
                let error =
                    json!({"code": code, "status": status, "message": message, "details": details});
                json!({"error": error}).to_string()
            }
        }
    }
}

fn mapper(mut filters: Vec<Json>, status: u16, name: &str, body: &str) -> Json {
    let filter = match filters.len() {
        1 => filters.remove(0),
        _ => json!({"and_filter": {"filters": filters}}),
    };
    json!({
        "filter": filter,
        "status_code": status,
        "headers_to_add": [{"header": {"key": headers::REFUSAL, "value": name}}],
        "body_format_override": {
            "content_type": "application/json",
            "text_format_source": {"inline_string": body.replace('%', "%%")},
        },
    })
}

fn flagged(flags: &[&str]) -> Json {
    json!({"response_flag_filter": {"flags": flags}})
}

fn is_grpc() -> Json {
    let header = json!({"name": "content-type", "string_match": {"prefix": "application/grpc"}});
    json!({"header_filter": {"header": header}})
}
