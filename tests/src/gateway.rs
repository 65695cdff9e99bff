//! An Envoy with the router, and the backends behind it.

use crate::{Backends, Ending, Envoy, Http, Reply, Request, sha256};

pub struct Gateway {
    pub envoy: Envoy,
    pub backends: Backends,
}

impl Gateway {
    /// Sends a request on a new connection: HTTP/2 for gRPC, and HTTP/1.1 otherwise.
    pub async fn send(&self, request: &Request) -> Reply {
        self.send_over(Http::carrying(request)[0], request).await
    }

    /// Also fails if a backend got a whole request whose body is not the one that was sent.
    pub async fn send_over(&self, http: Http, request: &Request) -> Reply {
        let mut reply = self.envoy.connect(http).await.send(request).await;
        reply.received = self.backends.received(reply.request_id);
        if let Some(received) = reply
            .received
            .as_ref()
            .filter(|it| it.ending == Ending::Whole)
        {
            let body = request.whole_body();
            assert_eq!(
                (received.length, &received.digest),
                (body.len(), &sha256(&body)),
                "the body changed on its way: {http:?} {request:?}"
            );
        }
        reply
    }

    /// Sends each row over each HTTP version that can carry it, and fails with all the rows whose
    /// [`Reply::outcome`] is not the expected one.
    pub async fn expect<'a>(&self, rows: impl IntoIterator<Item = (Request, &'a str)>) {
        self.expect_with(Reply::outcome, rows).await;
    }

    /// Like [`Self::expect`], for any other view of the reply.
    pub async fn expect_with(
        &self,
        view: impl Fn(&Reply) -> String,
        rows: impl IntoIterator<Item = (Request, impl AsRef<str>)>,
    ) {
        let mut wrong = Vec::new();
        for (request, expected) in rows {
            for &http in Http::carrying(&request) {
                let reply = self.send_over(http, &request).await;
                let (expected, seen) = (expected.as_ref(), view(&reply));
                if seen != expected {
                    wrong.push(format!(
                        "expected {expected}\n     got {seen}\n    sent {http:?} {request:?}\n   reply {reply:?}"
                    ));
                }
            }
        }
        assert!(
            wrong.is_empty(),
            "{} wrong:\n\n{}",
            wrong.len(),
            wrong.join("\n\n")
        );
    }
}
