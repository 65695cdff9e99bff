//! What comes back: all at once, or as it arrives.

use std::fmt;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::Incoming;
use serde_json::Value;

use crate::backend::CLUSTER_HEADER;
use crate::{Ending, Received, patiently};

/// A complete response.
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
    /// What [`crate::Backends`] knows the request by.
    pub request_id: u64,
    /// What a backend had got by the time of the reply. Only [`crate::Gateway`] fills it in.
    pub received: Option<Received>,
}

impl Reply {
    /// One word for a table: the refusal's reason, or else the cluster of the recording backend
    /// that answered, or else the status, as in `HTTP 404`.
    pub fn outcome(&self) -> String {
        // A rewritten card keeps few of the backend's headers.
        let whole = self
            .received
            .as_ref()
            .filter(|it| it.ending == Ending::Whole && self.status == 200);
        let cluster = self
            .header(CLUSTER_HEADER)
            .or(whole.map(|it| it.cluster.as_str()));
        let named = self.refusal().or(cluster);
        named.map_or(format!("HTTP {}", self.status), str::to_owned)
    }

    pub fn refusal(&self) -> Option<&str> {
        self.header("x-a2a-refusal")
    }

    /// A header or a trailer: gRPC puts its status in either.
    pub fn header(&self, name: &str) -> Option<&str> {
        let value = self.headers.get(name).or(self.trailers.get(name))?;
        Some(str::from_utf8(value.as_bytes()).unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    #[track_caller]
    pub fn received(&self) -> &Received {
        let Some(received) = &self.received else {
            panic!("no backend got the request: {self:?}");
        };
        received
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.body.slice(..self.body.len().min(1000));
        let (status, headers, trailers) = (self.status, &self.headers, &self.trailers);
        write!(out, "{status} {headers:?} {start:?} {trailers:?}")
    }
}

/// A response whose headers have arrived.
pub struct Stream {
    /// The status and headers, and the trailers once they come.
    pub head: Reply,
    body: Incoming,
}

impl Stream {
    pub(crate) fn new(response: hyper::Response<Incoming>, request_id: u64) -> Self {
        let (parts, body) = response.into_parts();
        let head = Reply {
            status: parts.status.as_u16(),
            headers: parts.headers,
            body: Bytes::new(),
            trailers: HeaderMap::new(),
            request_id,
            received: None,
        };
        Self { head, body }
    }

    /// The next piece of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> hyper::Result<Option<Bytes>> {
        while let Some(frame) = patiently("more of the response", self.body.frame()).await {
            match frame?.into_data() {
                Ok(data) if data.is_empty() => {}
                Ok(data) => return Ok(Some(data)),
                Err(frame) => self.head.trailers = frame.into_trailers().unwrap(),
            }
        }
        Ok(None)
    }

    /// Reads to the end. The reply's body is what [`Self::chunk`] has not returned yet.
    pub async fn rest(mut self) -> hyper::Result<Reply> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            body.extend_from_slice(&chunk);
        }
        self.head.body = body.into();
        Ok(self.head)
    }
}
