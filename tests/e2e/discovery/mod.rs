//! The official Python clients, each given nothing but a base URL and its credential.

use std::sync::Arc;

use a2a_router_tests::discovery::{Site, old_python_sdk};
use a2a_router_tests::{
    Agents, Binding, Body, Envoy, Response, Setup, python, repository, run_python,
};
use serde_json::{Value, json};

#[tokio::test]
async fn the_python_client_finds_each_agent_on_each_binding() {
    let site = Site::start().await;
    let visits = site.visits();
    let rows = visits.iter().flat_map(|it| Binding::ALL.map(|on| (it, on)));
    let input = rows.clone().map(|(visit, on)| visit.to_json(on)).collect();
    let tours = run_python("tests/e2e/discovery/client.py", &input).await;
    for (row, (visit, binding)) in rows.enumerate() {
        let label = format!("{} {binding:?}", visit.base_url);
        assert_eq!(
            tours[row]["transcript"],
            visit.transcript(binding),
            "{label}"
        );
        site.assert_no_private_address(&tours[row]["cards"]);
    }
}

#[tokio::test]
async fn the_client_for_a2a_0_3_finds_its_agents() {
    let site = Site::start().await;
    let visits = site.visits();
    // Over gRPC this client can send neither a credential nor a tenant.
    let over_http = [Binding::JsonRpc, Binding::Rest];
    let mut rows = vec![(&visits[0], Binding::Grpc)];
    for visit in visits.iter().filter(|visit| visit.agent != "crm") {
        rows.extend(over_http.map(|binding| (visit, binding)));
    }
    let input: Value = rows.iter().map(|(visit, on)| visit.to_json(*on)).collect();
    let input = json!({"sdk": old_python_sdk(), "visits": input});
    let tours = run_python("tests/e2e/discovery/old_client.py", &input).await;
    for (row, (visit, binding)) in rows.into_iter().enumerate() {
        let (mut tour, label) = (
            tours[row].clone(),
            format!("{} {binding:?}", visit.base_url),
        );
        site.assert_no_private_address(&tour["cards"].take());
        let answer = format!("agent={} tenant=", visit.agent);
        let expected = json!({
            "answers": [answer, answer, answer],
            "cancel": "canceled",
            "extended card": ["introduce", "wait"],
            "cards": null,
        });
        assert_eq!(tour, expected, "{label}");
    }
}

#[tokio::test]
async fn an_agent_built_before_tenants_existed_can_be_given_one() {
    let mut server = python("tests/e2e/discovery/old_agent.py");
    let agents = Agents::from_command(server.env("PYTHONPATH", old_python_sdk())).await;
    let router_file =
        "agents: [{name: old, path: /a2a, tenants: [solo], upstream: {tenant: ignored}}]";
    let setup = Setup {
        upstreams: agents.upstreams.clone(),
        ..Setup::new(router_file)
    };
    let gateway = setup.start().await;
    let url = format!("http://{}/a2a/solo", gateway.envoy.address);
    assert_eq!(
        run_python(
            "tests/e2e/discovery/first_call.py",
            &json!({"base_url": url})
        )
        .await,
        json!({"answer": "hello from 0.3", "urls": [url]})
    );
}

#[tokio::test]
async fn a_client_that_came_over_tls_stays_on_tls() {
    let folder = tempfile::tempdir().unwrap();
    let certificate = folder.path().join("certificate.pem");
    let key = repository().join("envoy/demo/insecure-demo-key.pem");
    let pem = run_python("tests/e2e/discovery/certificate.py", &json!(key)).await;
    std::fs::write(&certificate, pem.as_str().unwrap()).unwrap();

    let agents = Agents::start(&["a"]).await;
    let setup = Setup {
        upstreams: agents.upstreams.clone(),
        ..Setup::new("agents: [{name: a, path: /a}]")
    };
    let mut config = setup.bootstrap(&setup.start_backends().await);
    config["static_resources"]["listeners"][0]["filter_chains"][0]["transport_socket"] = json!({
        "name": "tls",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
            "common_tls_context": {"tls_certificates": [
                {"certificate_chain": {"filename": certificate}, "private_key": {"filename": key}},
            ]},
        },
    });
    let envoy = Envoy::start(config, 1).await;
    let url = format!("https://{}/a", envoy.address);
    let input = json!({"base_url": url, "trust": certificate});
    assert_eq!(
        run_python("tests/e2e/discovery/first_call.py", &input).await,
        json!({"answer": "agent=a tenant=", "urls": [url]})
    );
}

#[tokio::test]
async fn a_card_signed_for_its_public_url_still_verifies() {
    const SCRIPT: &str = "tests/e2e/discovery/signing.py";
    let interface = |url, binding| json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0", "tenant": "acme"});
    let card = json!({"name": "Café", "supportedInterfaces": [
        interface("https://agents.example/crm", "JSONRPC"),
        interface("agents.example:443", "GRPC"),
    ]});
    let signed = run_python(SCRIPT, &json!({"sign": card})).await.to_string();
    let router_file = "
public_url: https://agents.example
agents: [{name: crm, path: /crm, grpc_cluster: crm-grpc, tenants: [acme, globex]}]";
    let setup = Setup {
        handler: Some(Arc::new(move |_| {
            Response::new(Body::whole(signed.clone(), None))
        })),
        ..Setup::new(router_file)
    };
    let gateway = setup.start().await;
    let base_urls = ["acme", "globex", "globex"]
        .map(|tenant| format!("http://{}/crm/{tenant}/", gateway.envoy.address));
    assert_eq!(
        run_python(SCRIPT, &json!({"verify": base_urls})).await,
        json!(["verified", "NoSignatureError", "NoSignatureError"])
    );
    assert_eq!(gateway.envoy.wait_for_log("signature").await.len(), 1);
    let counted = gateway.envoy.stats("signature").await;
    assert_eq!(counted.values().sum::<u64>(), 2, "{counted:?}");
}
