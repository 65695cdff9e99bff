//! Plays Envoy's part: feeds an exchange, carries out its actions, and notes what got through.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};

use crate::config::KeyDigest;
use crate::credentials::{Claims, Verifier};
use crate::exchange::{Action, Event, Exchange, Host};
use crate::headers::{self, Headers};
use crate::refusal::Reply;
use crate::routing::Router;

#[derive(Clone, Debug, Default)]
pub struct Request {
    headers: Vec<(String, String)>,
    pub chunks: Vec<Vec<u8>>,
    verified: Option<Value>,
    /// Ends the stream with an empty chunk, as HTTP/1.1's chunked encoding does.
    pub ends_apart: bool,
    pub has_trailers: bool,
    pub is_http2: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// What the backend, or the card fetch, was sent.
    pub headers: Option<BTreeMap<String, String>>,
    /// The bytes that went on at each body event.
    pub sent: Vec<Vec<u8>>,
    pub reply: Option<Reply>,
    pub events: Vec<Event>,
}

struct Envoy<'a> {
    request: &'a Request,
    events: RefCell<Vec<Event>>,
}

pub fn router(file: Value) -> Rc<Router> {
    Rc::new(Router::from_plugin_configuration(file.to_string().as_bytes()).unwrap())
}

pub fn digest(key: &str) -> String {
    KeyDigest::of(key.as_bytes()).to_string()
}

pub fn get(path: &str) -> Request {
    Request::new("GET", path)
}

pub fn post(path: &str, body: &str) -> Request {
    Request {
        chunks: vec![body.into()],
        ..Request::new("POST", path)
    }
}

pub fn rpc(path: &str, method: &str, tenant: Option<&str>) -> Request {
    post(
        path,
        &json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": {"tenant": tenant}})
            .to_string(),
    )
}

/// Each row's outcome starts with its expected words; see `Outcome::summary`.
#[track_caller]
pub fn expect(router: &Rc<Router>, rows: &[(Request, &str)]) {
    for (request, expected) in rows {
        let summary = request.send(router).summary();
        assert!(
            format!("{summary} ").starts_with(&format!("{expected} ")),
            "expected {expected}, got {summary}, for {request:?}"
        );
    }
}

impl Request {
    pub fn new(method: &str, path: &str) -> Self {
        Self::default()
            .with(":method", method)
            .with(":path", path)
            .with(":authority", "gw.test")
            .with("a2a-version", "1.0")
    }

    /// Sets a header, or removes it if the value is empty.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|(known, _)| known != name);
        if value.is_empty() {
            self
        } else {
            self.also(name, value)
        }
    }

    pub fn also(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn key(self, key: &str) -> Self {
        self.with(headers::API_KEY, key)
    }

    pub fn claims(self, claims: Value) -> Self {
        Self {
            verified: Some(claims),
            ..self.with("authorization", "Bearer a.b.c")
        }
    }

    pub fn legacy(self) -> Self {
        self.with("a2a-version", "")
    }

    pub fn send(&self, router: &Rc<Router>) -> Outcome {
        let host = Envoy {
            request: self,
            events: RefCell::default(),
        };
        let mut exchange = Exchange::new(Rc::clone(router));
        let pairs: Vec<_> = self
            .headers
            .iter()
            .map(|(name, value)| (name.as_bytes(), value.as_bytes()))
            .collect();
        let mut chunks: Vec<&[u8]> = self.chunks.iter().map(Vec::as_slice).collect();
        chunks.extend(self.ends_apart.then_some(&[][..]));
        let (mut outcome, mut held) = (Outcome::default(), Vec::new());
        for step in 0..=chunks.len() + usize::from(self.has_trailers) {
            let end = step == chunks.len() && !self.has_trailers;
            let chunk = step.checked_sub(1).and_then(|at| chunks.get(at).copied());
            let action = match (step, chunk) {
                (0, _) => exchange.on_request_headers(Headers(&pairs), end, &host),
                (_, Some(chunk)) => exchange.on_request_body(
                    &chunk[..chunk.len().min(exchange.wanted_bytes())],
                    end,
                    &host,
                ),
                (_, None) => exchange.on_request_trailers(&host),
            };
            let mut sent = Vec::new();
            match action {
                Action::Hold => held.extend(chunk.unwrap_or_default()),
                Action::Keep => {}
                Action::Restore(bytes) => held.extend(bytes),
                Action::Pass { headers, swap } => {
                    if headers {
                        assert!(outcome.headers.replace(self.edited(&exchange)).is_none());
                    }
                    sent = [
                        std::mem::take(&mut held),
                        swap.unwrap_or(chunk.unwrap_or_default().into()),
                    ]
                    .concat();
                }
                Action::FetchCard => outcome.headers = Some(self.edited(&exchange)),
                Action::Reply(reply) => {
                    outcome.reply = Some(reply);
                    break;
                }
            }
            outcome.sent.extend((step > 0).then_some(sent));
        }
        Outcome {
            events: host.events.take(),
            ..outcome
        }
    }

    fn edited(&self, exchange: &Exchange) -> BTreeMap<String, String> {
        let mut headers: BTreeMap<_, _> = self.headers.iter().cloned().collect();
        for (name, value) in exchange.header_edits() {
            match value {
                Some(value) => headers.insert(name.into(), value.into()),
                None => headers.remove(name),
            };
        }
        headers
    }
}

impl Outcome {
    /// A refusal's reason, `outside`, or the cluster, upstream path, tenant and operation.
    pub fn summary(&self) -> String {
        if let Some(reply) = &self.reply {
            let reason = reply
                .headers
                .iter()
                .find(|(name, _)| name == headers::REFUSAL);
            return reason.map_or("reply".into(), |(_, reason)| {
                String::from_utf8_lossy(reason).into()
            });
        }
        let headers = self.headers.as_ref().expect("the request hangs");
        if !headers.contains_key(headers::CLUSTER) {
            return "outside".into();
        }
        let parts = [
            headers::CLUSTER,
            ":path",
            headers::TENANT,
            headers::OPERATION,
        ];
        parts
            .map(|name| headers.get(name).map_or("-", String::as_str))
            .join(" ")
    }

    pub fn reply_json(&self) -> Value {
        serde_json::from_slice(&self.reply.as_ref().unwrap().body).unwrap()
    }
}

impl Verifier for Envoy<'_> {
    fn verified_claims(&self, _: &str) -> Option<Claims> {
        Claims::from_json(self.request.verified.as_ref()?.to_string().as_bytes())
    }
}

impl Host for Envoy<'_> {
    fn has_unannounced_trailers(&self) -> bool {
        self.request.is_http2
    }

    fn report(&self, event: Event) {
        self.events.borrow_mut().push(event);
    }
}
