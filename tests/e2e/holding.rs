//! Holding a request needs Envoy's `allow_on_headers_stop_iteration`, which the module cannot read.

use std::time::Duration;

use a2a_router_tests::Binding::{Grpc, JsonRpc, Rest};
use a2a_router_tests::{Binding, Http, Request, Setup};

use crate::views::error_shape;

const ROUTER: &str = "
agents:
  - {name: acme, path: /a2a, tenants: [acme], grpc_cluster: acme-grpc}
  - {name: open, path: /open, hosts: [open.example], grpc_cluster: open-grpc}";

/// Longer than the router takes to give up on a host that cannot hold.
const SLOW: Duration = Duration::from_secs(12);

fn without_the_setting() -> Setup {
    Setup {
        hold_headers: false,
        ..Setup::new(ROUTER)
    }
}

#[tokio::test]
async fn open_mounts_work_without_the_setting() {
    let gateway = without_the_setting().start().await;
    let in_pieces = |binding| {
        Request::message(binding, "/open", None)
            .in_chunks_of(20)
            .without_length()
    };
    let rows = [
        (Request::message(JsonRpc, "/open", None), "open"),
        (in_pieces(JsonRpc), "open"),
        (in_pieces(Rest), "open"),
        (in_pieces(Grpc), "open-grpc"),
        (Request::get("/open/tasks"), "open"),
        (Request::get("/open/.well-known/agent-card.json"), "open"),
        (Request::post("/elsewhere", "{}"), "other"),
    ];
    gateway
        .expect(rows.map(|(request, cluster)| (request.host("open.example"), cluster)))
        .await;
}

#[tokio::test]
async fn an_inspected_mount_answers_with_an_error_and_the_log_names_the_setting() {
    let gateway = without_the_setting().start().await;
    let requests = Binding::ALL.map(|binding| Request::message(binding, "/a2a", Some("acme")));
    let shapes = [
        "MISCONFIGURED JSON-RPC 500",
        "MISCONFIGURED Status 500",
        "MISCONFIGURED gRPC 13",
    ];
    gateway
        .expect_with(error_shape, requests.into_iter().zip(shapes))
        .await;
    gateway
        .envoy
        .wait_for_log("allow_on_headers_stop_iteration")
        .await;
    let forwarded = gateway.envoy.stats(".upstream_rq_total").await;
    assert_eq!(forwarded.values().sum::<u64>(), 0, "{forwarded:?}");
}

/// These are the first requests, so the module has not yet seen that this host can hold.
#[tokio::test]
async fn a_slow_client_is_not_taken_for_a_missing_setting() {
    let gateway = Setup::new(ROUTER).start().await;
    let mut calls = Vec::new();
    for (binding, cluster) in [(JsonRpc, "acme"), (Rest, "acme"), (Grpc, "acme-grpc")] {
        let request = Request::message(binding, "/a2a", Some("acme")).pausing(SLOW);
        for &http in Http::carrying(&request) {
            let mut connection = gateway.envoy.connect(http).await;
            calls.push((connection.start(&request).await, cluster, connection));
        }
    }
    for (call, cluster, _connection) in calls {
        let reply = call.reply().await.unwrap();
        assert_eq!(reply.outcome(), cluster, "{reply:?}");
    }
    assert!(
        !gateway
            .envoy
            .log()
            .contains("allow_on_headers_stop_iteration")
    );
}
