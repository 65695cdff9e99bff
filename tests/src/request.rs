//! A request as data, so that tables can hold it and send it more than once.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{Binding, grpc};

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// The address that it is sent to, unless set.
    pub host: Option<String>,
    pub headers: HeaderMap,
    /// No chunks means no body: the headers end the request.
    pub chunks: Vec<Bytes>,
    /// The wait before each chunk. Without one, Envoy may read several chunks as one.
    pub pause: Duration,
    /// Whether a request with a body states its `Content-Length`.
    pub sized: bool,
    pub trailers: HeaderMap,
}

impl Request {
    pub fn new(method: &str, path: &str) -> Self {
        Self {
            method: method.into(),
            path: path.into(),
            host: None,
            headers: HeaderMap::new(),
            chunks: Vec::new(),
            pause: Duration::ZERO,
            sized: true,
            trailers: HeaderMap::new(),
        }
    }

    pub fn get(path: &str) -> Self {
        Self::new("GET", path)
    }

    /// A POST of `application/json`, which need not be valid.
    pub fn post(path: &str, body: impl Into<Vec<u8>>) -> Self {
        let request = Self::new("POST", path).body(body);
        request.header("content-type", "application/json")
    }

    /// A JSON-RPC call whose `id` is 1.
    pub fn jsonrpc(path: &str, method: &str, params: Value) -> Self {
        let method = json!(method);
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":{method},"params":{params}}}"#);
        Self::post(path, body)
    }

    /// A call of an A2A 1.0 gRPC method. Set `path` for any other.
    pub fn grpc(method: &str, message: impl AsRef<[u8]>) -> Self {
        Self::new("POST", &format!("/lf.a2a.v1.A2AService/{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(grpc::frame(message))
            .without_length()
    }

    /// A SendMessage as the official clients write it. gRPC has no use for `mount`.
    pub fn message(binding: Binding, mount: &str, tenant: Option<&str>) -> Self {
        Self::message_saying(binding, mount, tenant, "hello")
    }

    /// Like [`Self::message`], with a text of your own after the tenant.
    pub fn message_saying(binding: Binding, mount: &str, tenant: Option<&str>, text: &str) -> Self {
        // Written by hand, as serde_json would sort the tenant last and is slow on huge texts.
        let params = || {
            let tenant = tenant.map_or(String::new(), |name| {
                format!(r#""tenant":{},"#, json!(name))
            });
            let message = r#""messageId":"m1","role":"ROLE_USER""#;
            format!(r#"{{{tenant}"message":{{{message},"parts":[{{"text":"{text}"}}]}}}}"#)
        };
        let request = match binding {
            Binding::JsonRpc => {
                let envelope = r#""jsonrpc":"2.0","id":1,"method":"SendMessage""#;
                Self::post(mount, format!(r#"{{{envelope},"params":{}}}"#, params()))
            }
            Binding::Rest => {
                let escaped = tenant.map(|name| utf8_percent_encode(name, NON_ALPHANUMERIC));
                let prefix = escaped.map_or(String::new(), |name| format!("/{name}"));
                Self::post(&format!("{mount}{prefix}/message:send"), params())
            }
            Binding::Grpc => {
                let tenant = tenant.map_or(Vec::new(), |name| grpc::field(1, name));
                let role_user = vec![4 << 3, 1];
                let part = grpc::field(5, grpc::field(1, text));
                let message = [grpc::field(1, "m1"), role_user, part].concat();
                Self::grpc("SendMessage", [tenant, grpc::field(2, message)].concat())
            }
        };
        request.header("a2a-version", "1.0")
    }

    pub fn path(mut self, path: &str) -> Self {
        self.path = path.into();
        self
    }

    pub fn host(mut self, host: &str) -> Self {
        self.host = Some(host.into());
        self
    }

    /// Adds a header, beside any of the same name.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        append(&mut self.headers, name, value.as_ref());
        self
    }

    pub fn without_header(mut self, name: &str) -> Self {
        self.headers.remove(name);
        self
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    /// Adds a trailer, which HTTP/1.1 announces in a `Trailer` header and sends without a length.
    pub fn trailer(mut self, name: &str, value: &str) -> Self {
        append(&mut self.trailers, name, value.as_bytes());
        self
    }

    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.chunks = vec![body.into().into()];
        self
    }

    /// Leaves out `Content-Length`, so that HTTP/1.1 uses chunked encoding.
    pub fn without_length(mut self) -> Self {
        self.sized = false;
        self
    }

    pub fn with_length(mut self) -> Self {
        self.sized = true;
        self
    }

    pub fn in_chunks_of(mut self, size: usize) -> Self {
        let body = self.whole_body();
        let chunks = body.chunks(size).map(|chunk| body.slice_ref(chunk));
        self.chunks = chunks.collect();
        self
    }

    pub fn split_at(mut self, offset: usize) -> Self {
        let body = self.whole_body();
        self.chunks = vec![body.slice(..offset), body.slice(offset..)];
        self
    }

    pub fn pausing(mut self, pause: Duration) -> Self {
        self.pause = pause;
        self
    }

    pub fn whole_body(&self) -> Bytes {
        self.chunks.concat().into()
    }

    pub fn is_grpc(&self) -> bool {
        let content_type = self.headers.get("content-type");
        content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
    }
}

fn append(headers: &mut HeaderMap, name: &str, value: &[u8]) {
    let name = HeaderName::try_from(name).unwrap();
    headers.append(name, HeaderValue::from_bytes(value).unwrap());
}

/// Short enough to label a failing row.
impl fmt::Debug for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.as_deref().unwrap_or_default();
        let (body, count) = (self.whole_body(), self.chunks.len());
        let start = body.slice(..body.len().min(300));
        write!(
            out,
            "{} {host}{} {:?} ",
            self.method, self.path, self.headers
        )?;
        write!(out, "{start:?} ({} bytes in {count} chunks", body.len())?;
        write!(
            out,
            ", sized: {}, trailers: {:?})",
            self.sized, self.trailers
        )
    }
}
