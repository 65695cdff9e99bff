//! A light client, which checks every answer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use a2a_router_tests::{Http, Request, patiently};
use bytes::Bytes;
use http_body_util::combinators::MapFrame;
use http_body_util::{BodyExt, Full};
use hyper::body::Frame;
use hyper::client::conn::{http1, http2};
use hyper::http::response;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::backend::{CLUSTER_HEADER, LENGTH_HEADER};
use crate::bodies::PRIVATE_HOST;

const CONNECTIONS: usize = 8;
const HOST: &str = "agents.example.com";

/// A body that hides its size, so that hyper adds no Content-Length to gRPC.
type Body = MapFrame<Full<Bytes>, fn(Frame<Bytes>) -> Frame<Bytes>>;

/// Open connections to one Envoy, and the requests to send in turn.
pub struct Load {
    senders: Vec<Sender>,
    script: Arc<Script>,
}

/// What must come of each request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// This cluster read the body as it was sent.
    Served(&'static str),
    /// This cluster read a longer body.
    Inflated(&'static str),
    /// This cluster's card came back without its private address.
    Card(&'static str),
    Refused(&'static str),
}

struct Script {
    requests: Vec<hyper::Request<Bytes>>,
    outcome: Outcome,
    sent: AtomicUsize,
}

enum Sender {
    V1(http1::SendRequest<Body>),
    V2(http2::SendRequest<Body>),
}

impl Load {
    pub async fn open(to: SocketAddr, http: Http, requests: &[Request], outcome: Outcome) -> Self {
        let mut senders = Vec::new();
        for _ in 0..CONNECTIONS {
            senders.push(Sender::open(to, http).await);
        }
        let script = Arc::new(Script {
            requests: requests.iter().map(|it| prepare(it, http)).collect(),
            outcome,
            sent: AtomicUsize::new(0),
        });
        Self { senders, script }
    }

    /// Keeps every connection busy for a while, and returns the number of requests.
    pub async fn saturate(&mut self, duration: Duration) -> usize {
        let (end, before) = (Instant::now() + duration, self.script.sent.load(Relaxed));
        let mut tasks = JoinSet::new();
        for mut sender in self.senders.drain(..) {
            let script = Arc::clone(&self.script);
            tasks.spawn(async move {
                script.send_next(&mut sender).await;
                while Instant::now() < end {
                    script.send_next(&mut sender).await;
                }
                sender
            });
        }
        self.senders = patiently("answers", tasks.join_all()).await;
        self.script.sent.load(Relaxed) - before
    }

    pub async fn send_one(&mut self) {
        patiently("an answer", self.script.send_next(&mut self.senders[0])).await;
    }

    pub fn has_sent_each(&self) -> bool {
        self.script.sent.load(Relaxed) >= self.script.requests.len()
    }
}

impl Script {
    async fn send_next(&self, sender: &mut Sender) {
        let request = &self.requests[self.sent.fetch_add(1, Relaxed) % self.requests.len()];
        let outgoing = (request.clone()).map(|bytes| Full::new(bytes).map_frame((|it| it) as _));
        let (head, body) = sender.send(outgoing).await.unwrap();
        assert!(
            self.outcome.holds(request.body().len(), &head, &body),
            "expected {:?} for {}, but got {head:?} {body:?}",
            self.outcome,
            request.uri(),
        );
    }
}

impl Outcome {
    fn holds(self, sent: usize, head: &response::Parts, body: &[u8]) -> bool {
        let header = |name| head.headers.get(name)?.to_str().ok();
        let read_by = |cluster| {
            let is_right = head.status == 200 && header(CLUSTER_HEADER) == Some(cluster);
            header(LENGTH_HEADER).filter(|_| is_right)?.parse().ok()
        };
        match self {
            Self::Served(cluster) => read_by(cluster) == Some(sent),
            Self::Inflated(cluster) => read_by(cluster) > Some(sent),
            Self::Card(cluster) => str::from_utf8(body).is_ok_and(|card| {
                card.contains(&format!("The {cluster} agent")) && !card.contains(PRIVATE_HOST)
            }),
            Self::Refused(reason) => header("x-a2a-refusal") == Some(reason),
        }
    }
}

impl Sender {
    async fn open(address: SocketAddr, http: Http) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let io = TokioIo::new(socket);
        if http == Http::V1 {
            let (sender, driver) = http1::handshake(io).await.unwrap();
            tokio::spawn(driver);
            return Self::V1(sender);
        }
        let (sender, driver) = http2::handshake(TokioExecutor::new(), io).await.unwrap();
        tokio::spawn(driver);
        Self::V2(sender)
    }

    async fn send(
        &mut self,
        request: hyper::Request<Body>,
    ) -> hyper::Result<(response::Parts, Bytes)> {
        let response = match self {
            Self::V1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Self::V2(sender) => sender.send_request(request).await?,
        };
        let (head, body) = response.into_parts();
        Ok((head, body.collect().await?.to_bytes()))
    }
}

fn prepare(request: &Request, http: Http) -> hyper::Request<Bytes> {
    let mut head = hyper::Request::builder().method(request.method.as_str());
    *head.headers_mut().unwrap() = request.headers.clone();
    head = match http {
        Http::V1 => head.uri(&request.path).header("host", HOST),
        Http::V2 => head.uri(format!("http://{HOST}{}", request.path)),
    };
    let body = request.whole_body();
    if request.sized && !body.is_empty() {
        head = head.header("content-length", body.len());
    }
    head.body(body).unwrap()
}
