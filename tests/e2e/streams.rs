//! Responses are never held.

use std::sync::Arc;
use std::time::Duration;

use a2a_router_tests::{Body, BodySender, Handler, Http, Request, Stream, grpc};
use serde_json::json;
use tokio::sync::mpsc;

use crate::example;

/// Past the 15 s at which Envoy's default route time-out would cut a stream.
const SILENCE: Duration = Duration::from_secs(16);

struct OpenStream {
    request: Request,
    backend: BodySender,
    client: Stream,
}

#[tokio::test]
async fn events_arrive_one_by_one_and_outlive_15_seconds_under_the_example_config() {
    let (opened, mut backends) = mpsc::unbounded_channel();
    let handler: Handler = Arc::new(move |received| {
        let (sender, body) = Body::channel();
        opened.send(sender).unwrap();
        let is_grpc = received.cluster.ends_with("-grpc");
        let content_type = if is_grpc {
            "application/grpc"
        } else {
            "text/event-stream"
        };
        hyper::Response::builder()
            .header("content-type", content_type)
            .body(body)
            .unwrap()
    });
    let gateway = example::start(handler).await;
    let requests = [
        Request::jsonrpc("/billing", "SendStreamingMessage", json!({})),
        Request::post("/billing/message:stream", "{}"),
        Request::jsonrpc("/a2a", "SendStreamingMessage", json!({"tenant": "support"})),
        Request::jsonrpc("/a2a", "SubscribeToTask", json!({"tenant": "support"})),
        Request::post("/a2a/support/message:stream", "{}"),
        Request::get("/a2a/support/tasks/t1:subscribe"),
        Request::grpc("SendStreamingMessage", grpc::field(1, "support")),
        Request::grpc("SubscribeToTask", grpc::field(1, "support")),
    ];

    let (mut streams, mut connections) = (Vec::new(), Vec::new());
    for request in requests {
        for &http in Http::carrying(&request) {
            let mut connection = gateway.envoy.connect(http).await;
            // The headers reach the client before there is any event.
            let client = connection.start(&request).await.stream().await.unwrap();
            let Ok(backend) = backends.try_recv() else {
                panic!("{request:?} got {:?}", client.head);
            };
            let request = request.clone();
            streams.push(OpenStream {
                request,
                backend,
                client,
            });
            connections.push(connection);
        }
    }
    for (number, wait) in [Duration::ZERO, Duration::ZERO, SILENCE]
        .into_iter()
        .enumerate()
    {
        tokio::time::sleep(wait).await;
        for stream in &mut streams {
            stream.relay_event(number).await;
        }
    }
    for stream in streams {
        stream.finish().await;
    }
}

impl OpenStream {
    /// The backend says no more until the client has this event, so holding it would hang.
    async fn relay_event(&mut self, number: usize) {
        let event = match self.request.is_grpc() {
            true => grpc::frame(grpc::field(1, number.to_string())),
            false => format!("data: {{\"event\":{number}}}\n\n").into_bytes(),
        };
        self.backend.send(event.clone()).await;
        let mut arrived = Vec::new();
        while arrived.len() < event.len() {
            arrived.extend(
                self.client
                    .chunk()
                    .await
                    .unwrap()
                    .expect("the stream ended"),
            );
        }
        assert_eq!(arrived, event, "{:?}", self.request);
    }

    async fn finish(self) {
        let status = self.request.is_grpc().then_some("0");
        match status {
            Some(_) => self.backend.send_trailers(grpc::ok_trailers()).await,
            None => drop(self.backend),
        }
        let rest = self.client.rest().await.unwrap();
        assert_eq!(
            (rest.text(), rest.header("grpc-status")),
            ("", status),
            "{:?}",
            self.request
        );
    }
}
