//! One-line views of a reply, for the tables of several topics.

use a2a_router_tests::Reply;

/// The cluster and the path that it was asked for.
pub fn destination(reply: &Reply) -> String {
    match &reply.received {
        Some(received) => format!("{} {}", reply.outcome(), received.path),
        None => reply.outcome(),
    }
}

/// The cluster, and every `x-a2a-*` header that it got, sorted and without that prefix.
pub fn decision(reply: &Reply) -> String {
    let headers = reply.received.iter().flat_map(|received| &received.headers);
    let mut words: Vec<_> = headers
        .filter_map(|(name, value)| {
            let name = name.as_str().strip_prefix("x-a2a-")?;
            Some(format!("{name}={}", value.to_str().unwrap()))
        })
        .collect();
    words.sort();
    words.insert(0, format!("{}:", reply.outcome()));
    words.join(" ")
}

/// The reason, and the codes by which a client of the binding knows the error.
pub fn error_shape(reply: &Reply) -> String {
    let (reason, status) = (reply.outcome(), reply.status);
    let said = |message: Option<&str>| match message {
        Some(text) if !text.is_empty() => "",
        _ => ", with no message",
    };
    match reply.header("content-type") {
        Some("application/grpc") if status == 200 && reply.body.is_empty() => {
            let code = reply.header("grpc-status").unwrap_or("-");
            format!("{reason} gRPC {code}{}", said(reply.header("grpc-message")))
        }
        Some("application/json") => {
            let body = reply.json();
            let (code, message) = (
                &body["error"]["code"],
                said(body["error"]["message"].as_str()),
            );
            match body["jsonrpc"].as_str() {
                // Past HTTP 200 the code is the router's own choice.
                Some("2.0") if code.is_i64() && status != 200 => {
                    format!("{reason} JSON-RPC {status}{message}")
                }
                Some("2.0") => format!("{reason} JSON-RPC {status} {code}{message}"),
                None if *code == status && body["error"]["status"].is_string() => {
                    format!("{reason} Status {status}{message}")
                }
                _ => format!("{reason} {status} in no binding's shape"),
            }
        }
        other => format!("{reason} {status} as {other:?}"),
    }
}
