//! The other tests trust the backends to notice a request that was cut short.

use a2a_router_tests::{Backends, Binding, Connection, Ending, Http, Request};

#[tokio::test]
async fn a_backend_tells_a_cut_body_from_a_whole_one() {
    let backends = Backends::start(["only"], None).await;
    let request = Request::message(Binding::JsonRpc, "/", None).without_length();
    for http in Http::BOTH {
        for expected in [Ending::Whole, Ending::Cut] {
            let mut connection = Connection::open(backends.address("only"), http).await;
            let (body, call) = connection.start_by_hand(&request).await;
            body.send(request.whole_body()).await;
            backends.wait_for(call.request_id, |it| it.length > 0).await;
            match expected {
                Ending::Cut => body.abort().await,
                _ => drop(body),
            }
            let ended = backends.wait_for(call.request_id, |it| it.ending != Ending::NotYet);
            assert_eq!(ended.await.ending, expected, "{http:?}");
        }
    }
}
