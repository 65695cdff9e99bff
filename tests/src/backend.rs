//! Backends that read each request to its end, and record what they got.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use ring::digest::{Context, SHA256};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::tools::hex;
use crate::{Body, Upstreams, eventually, grpc};

/// The request header that ties a record to the client's call.
pub(crate) const ID_HEADER: &str = "x-test-id";

/// The response header in which a backend names its cluster.
pub(crate) const CLUSTER_HEADER: &str = "x-test-cluster";

const KEPT_BODY_BYTES: usize = 1 << 20;

/// A server for each cluster, speaking HTTP/1.1 and HTTP/2 without TLS.
pub struct Backends {
    pub addresses: Upstreams,
    journal: Journal,
    _servers: JoinSet<()>,
}

/// Answers a request that arrived whole. To stream, spawn a task that feeds [`Body::channel`].
pub type Handler = Arc<dyn Fn(&Received) -> Response + Send + Sync>;

pub type Response = hyper::Response<Body>;

/// What a backend has got of one request.
#[derive(Clone, Debug)]
pub struct Received {
    pub cluster: String,
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub trailers: HeaderMap,
    /// The number of body bytes so far.
    pub length: usize,
    /// The first MiB of the body, once it has ended.
    pub body: Bytes,
    /// The body's SHA-256 digest in hex, once it has ended.
    pub digest: String,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    NotYet,
    Whole,
    /// The stream was reset or the connection closed.
    Cut,
}

/// The latest attempt of each request, by its id.
type Journal = Arc<Mutex<HashMap<u64, Arc<Mutex<Received>>>>>;

impl Backends {
    /// Starts a server for each cluster. With no handler, they answer in the request's binding.
    pub async fn start(
        clusters: impl IntoIterator<Item = impl Into<String>>,
        handler: Option<Handler>,
    ) -> Self {
        let handler = handler.unwrap_or(Arc::new(Received::answer));
        let journal = Journal::default();
        let (mut addresses, mut servers) = (Upstreams::new(), JoinSet::new());
        for cluster in clusters {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let server = Server {
                cluster: cluster.into(),
                handler: handler.clone(),
                journal: journal.clone(),
            };
            addresses.insert(server.cluster.clone(), listener.local_addr().unwrap());
            servers.spawn(server.accept(listener));
        }
        Self {
            addresses,
            journal,
            _servers: servers,
        }
    }

    pub fn address(&self, cluster: &str) -> SocketAddr {
        self.addresses[cluster]
    }

    /// What has arrived of a request so far. A record is forgotten once it is seen to have ended,
    /// so that long runs stay small.
    pub fn received(&self, request_id: u64) -> Option<Received> {
        let mut journal = self.journal.lock().unwrap();
        let received = journal.get(&request_id)?.lock().unwrap().clone();
        if received.ending != Ending::NotYet {
            journal.remove(&request_id);
        }
        Some(received)
    }

    /// Waits until what has arrived of a request meets `condition`.
    pub async fn wait_for(&self, id: u64, condition: impl Fn(&Received) -> bool) -> Received {
        let probe = async || self.received(id).filter(&condition);
        eventually("the backend to get the request", probe).await
    }
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        Some(str::from_utf8(self.headers.get(name)?.as_bytes()).unwrap())
    }

    /// The default answer. It is an Agent Card, the only response that the router reads, so it
    /// serves for every operation.
    pub fn answer(&self) -> Response {
        let response = hyper::Response::builder();
        let content_type = self.headers.get("content-type").map(HeaderValue::as_bytes);
        if content_type.is_some_and(|value| value.starts_with(b"application/grpc")) {
            let body = Body::whole(grpc::frame(self.grpc_card()), Some(grpc::ok_trailers()));
            let response = response.header("content-type", "application/grpc");
            return response.body(body).unwrap();
        }
        let url = "http://backend.internal/";
        let interfaces = ["JSONRPC", "HTTP+JSON"]
            .map(|name| json!({"url": url, "protocolBinding": name, "protocolVersion": "1.0"}));
        let mut document = json!({"name": self.cluster, "supportedInterfaces": interfaces});
        if String::from_utf8_lossy(&self.body).contains(r#""jsonrpc""#) {
            document = json!({"jsonrpc": "2.0", "id": 1, "result": document});
        }
        let response = response.header("content-type", "application/json");
        let body = Body::whole(document.to_string(), None);
        response.body(body).unwrap()
    }

    fn grpc_card(&self) -> Vec<u8> {
        use grpc::field;
        let (name, url) = (field(1, &self.cluster), "backend.internal:50051");
        if self.path.starts_with("/a2a.v1.") {
            return [name, field(3, url), field(14, "GRPC")].concat();
        }
        let interface = [field(1, url), field(2, "GRPC"), field(4, "1.0")].concat();
        [name, field(3, interface)].concat()
    }
}

#[derive(Clone)]
struct Server {
    cluster: String,
    handler: Handler,
    journal: Journal,
}

impl Server {
    async fn accept(self, listener: TcpListener) {
        loop {
            let (socket, _) = listener.accept().await.unwrap();
            socket.set_nodelay(true).unwrap();
            let server = self.clone();
            // A task of its own, since hyper drops the future of a request that is cut.
            let service = service_fn(move |request| {
                let task = tokio::spawn(server.clone().serve(request));
                async { Ok::<_, Infallible>(task.await.unwrap()) }
            });
            tokio::spawn(async move {
                let mut builder = auto::Builder::new(TokioExecutor::new());
                builder.http2().max_concurrent_streams(None);
                _ = builder
                    .serve_connection(TokioIo::new(socket), service)
                    .await;
            });
        }
    }

    async fn serve(self, request: hyper::Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let id = head.headers.get(ID_HEADER);
        let id = id.map(|id| id.to_str().unwrap().parse().unwrap());
        let record = Arc::new(Mutex::new(Received {
            cluster: self.cluster.clone(),
            method: head.method.to_string(),
            path: head.uri.path_and_query().unwrap().to_string(),
            headers: head.headers,
            trailers: HeaderMap::new(),
            length: 0,
            body: Bytes::new(),
            digest: String::new(),
            ending: Ending::NotYet,
        }));
        if let Some(id) = id {
            self.journal.lock().unwrap().insert(id, record.clone());
        }
        let received = read(body, &record).await;
        if received.ending == Ending::Cut {
            return Response::new(Body::empty());
        }
        let mut response = (self.handler)(&received);
        let cluster = self.cluster.try_into().unwrap();
        response.headers_mut().insert(CLUSTER_HEADER, cluster);
        response
    }
}

async fn read(mut body: Incoming, record: &Mutex<Received>) -> Received {
    let (mut digest, mut kept) = (Context::new(&SHA256), Vec::new());
    let ending = loop {
        match body.frame().await {
            None => break Ending::Whole,
            Some(Err(_)) => break Ending::Cut,
            Some(Ok(frame)) => match frame.into_data() {
                Ok(data) => {
                    digest.update(&data);
                    kept.extend_from_slice(&data[..data.len().min(KEPT_BODY_BYTES - kept.len())]);
                    record.lock().unwrap().length += data.len();
                }
                Err(frame) => record.lock().unwrap().trailers = frame.into_trailers().unwrap(),
            },
        }
    };
    let mut received = record.lock().unwrap();
    (received.body, received.digest) = (kept.into(), hex(digest.finish()));
    received.ending = ending;
    received.clone()
}
