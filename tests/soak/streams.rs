//! Many open streams and large uploads at once.

use std::sync::Arc;
use std::time::Duration;

use a2a_router_tests::{
    Binding, Body, BodySender, Call, Connection, Gateway, Handler, Http, Operation, Received,
    Request, Setup, Stream, grpc,
};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::client::check;
use crate::mebibytes;
use crate::traffic::{self, Case};

/// Envoy buffers up to 1 MiB each way for a request. The router must add little to that.
const ALLOWED_PER_UPLOAD: u64 = 4 << 20;

pub async fn run(streams: usize, uploads: usize, upload_bytes: usize) {
    let (clock, handler) = event_source();
    let setup = Setup {
        handler: Some(handler),
        ..traffic::setup()
    };
    let gateway = Arc::new(setup.start().await);
    let idle = gateway.envoy.memory();

    let mut open = Vec::new();
    for number in 0..streams {
        open.push(OpenStream::start(&gateway, number).await);
    }
    relay_event(&clock, &mut open).await;
    let with_streams = gateway.envoy.memory();

    // Every upload has begun to reach its backend before any goes on.
    let text = "x".repeat(upload_bytes);
    let cases = Binding::ALL.map(|binding| {
        let request = Request::message_saying(binding, "/help", Some("support"), &text);
        Arc::new(Case::routed(
            request.host("help").in_chunks_of(64 << 10),
            "support",
            "support",
        ))
    });
    let mut begun = Vec::new();
    for number in 0..uploads {
        begun.push(Upload::begin(&gateway, cases[number % 3].clone(), number).await);
    }
    let mut running: JoinSet<_> = begun
        .into_iter()
        .map(|upload| upload.finish(gateway.clone()))
        .collect();
    let mut peak = with_streams;
    while !running.is_empty() {
        relay_event(&clock, &mut open).await;
        for _ in 0..20 {
            peak = peak.max(gateway.envoy.memory());
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        while let Some(ended) = running.try_join_next() {
            ended.unwrap();
        }
    }
    relay_event(&clock, &mut open).await;

    let events = *clock.borrow();
    drop(clock);
    for OpenStream { stream, .. } in open {
        assert!(stream.rest().await.unwrap().body.is_empty());
    }
    gateway.envoy.assert_no_vm_failure();
    println!(
        "{streams} streams got {events} events each; {uploads} uploads of {} MiB arrived intact",
        upload_bytes >> 20
    );
    let [idle_mib, streams_mib, peak_mib] = [idle, with_streams, peak].map(mebibytes);
    println!(
        "memory: {idle_mib} MiB idle, {streams_mib} MiB with the streams, {peak_mib} MiB at the peak of the uploads"
    );
    assert!(
        peak - with_streams <= ALLOWED_PER_UPLOAD * uploads as u64,
        "uploads are being held"
    );
}

/// Backends that give each subscriber an event at every tick of the clock, until it is dropped.
fn event_source() -> (watch::Sender<usize>, Handler) {
    let (clock, ticks) = watch::channel(0);
    let handler = move |received: &Received| {
        if received.header("x-a2a-operation") != Some("SubscribeToTask") {
            return received.answer();
        }
        let id = received.header("x-test-id").unwrap().parse().unwrap();
        let is_grpc = received.cluster.ends_with("-grpc");
        let (mut ticks, (sender, body)) = (ticks.clone(), Body::channel());
        tokio::spawn(async move {
            while ticks.changed().await.is_ok() {
                let tick = *ticks.borrow();
                sender.send(event(id, tick, is_grpc)).await;
            }
            if is_grpc {
                sender.send_trailers(grpc::ok_trailers()).await;
            }
        });
        let content_type = if is_grpc {
            "application/grpc"
        } else {
            "text/event-stream"
        };
        let response = hyper::Response::builder().header("content-type", content_type);
        response.body(body).unwrap()
    };
    (clock, Arc::new(handler))
}

/// It names its request, so that an event on the wrong stream would show.
fn event(request_id: u64, tick: usize, is_grpc: bool) -> Vec<u8> {
    let text = format!("data: [{request_id},{tick}]\n\n");
    if is_grpc {
        grpc::frame(grpc::field(1, text))
    } else {
        text.into()
    }
}

async fn relay_event(clock: &watch::Sender<usize>, streams: &mut [OpenStream]) {
    clock.send_modify(|tick| *tick += 1);
    let tick = *clock.borrow();
    for OpenStream {
        stream, is_grpc, ..
    } in streams
    {
        let expected = event(stream.head.request_id, tick, *is_grpc);
        let mut arrived = Vec::new();
        while arrived.len() < expected.len() {
            arrived.extend(stream.chunk().await.unwrap().expect("a stream ended early"));
        }
        assert_eq!(arrived, expected);
    }
}

/// Takes the HTTP versions in turn.
async fn connect(gateway: &Gateway, request: &Request, number: usize) -> Connection {
    let versions = Http::carrying(request);
    gateway
        .envoy
        .connect(versions[number % versions.len()])
        .await
}

struct OpenStream {
    stream: Stream,
    is_grpc: bool,
    _connection: Connection,
}

impl OpenStream {
    async fn start(gateway: &Gateway, number: usize) -> Self {
        let (agent, tenant) = [("support", "support"), ("general", "")][number / 6 % 2];
        let request =
            Operation::named("SubscribeToTask").request(Binding::ALL[number % 3], "/help", tenant);
        let case = Case::routed(request.host("help"), agent, tenant);
        let mut connection = connect(gateway, &case.request, number).await;
        let stream = connection
            .start(&case.request)
            .await
            .stream()
            .await
            .unwrap();
        check(gateway, &case, &stream.head);
        Self {
            stream,
            is_grpc: case.request.is_grpc(),
            _connection: connection,
        }
    }
}

/// A request whose first chunk has reached its backend.
pub struct Upload {
    case: Arc<Case>,
    sender: BodySender,
    call: Call,
    _connection: Connection,
}

impl Upload {
    pub async fn begin(gateway: &Gateway, case: Arc<Case>, number: usize) -> Self {
        let mut connection = connect(gateway, &case.request, number).await;
        let (sender, call) = connection.start_by_hand(&case.request).await;
        sender.send(case.request.chunks[0].clone()).await;
        gateway
            .backends
            .wait_for(call.request_id, |it| it.length > 0)
            .await;
        Self {
            case,
            sender,
            call,
            _connection: connection,
        }
    }

    pub async fn finish(self, gateway: Arc<Gateway>) {
        for chunk in &self.case.request.chunks[1..] {
            self.sender.send(chunk.clone()).await;
        }
        drop(self.sender);
        check(&gateway, &self.case, &self.call.reply().await.unwrap());
    }
}
