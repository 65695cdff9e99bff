//! The official Python client calls the official Python server through the router.

use a2a_router_tests::Binding::{Grpc, JsonRpc, Rest};
use a2a_router_tests::{Agents, Binding, Gateway, Jwt, Setup, run_python, token};
use serde_json::{Value, json};

use crate::refusals::broken_card;

#[tokio::test]
async fn every_operation_works_on_each_binding() {
    let agents = Agents::start(&["crm=/rpc", "plain"]).await;
    let router = "
agents:
  - {name: crm, path: /a2a, tenants: [acme, café], grpc_cluster: crm-grpc, upstream: {jsonrpc_path: /rpc}}
  - {name: plain, path: /a2a, grpc_cluster: plain-grpc}";
    let gateway = Setup {
        upstreams: agents.upstreams.clone(),
        ..Setup::new(router)
    }
    .start()
    .await;
    let mut rows = Vec::new();
    for (version, tenant, agent) in [
        ("1.0", "acme", "crm"),
        ("1.0", "café", "crm"),
        ("1.0", "", "plain"),
        ("0.3", "", "plain"),
    ] {
        for binding in Binding::ALL {
            for (streaming, events) in [(false, 1), (true, 4)] {
                let options = json!({"action": "every_operation", "version": version, "tenant": tenant, "streaming": streaming});
                let expected = format!("agent={agent} tenant={tenant} events={events} skills=2");
                rows.push((call(&gateway, binding, &options), expected));
            }
        }
    }
    expect(rows).await;
}

#[tokio::test]
async fn each_refusal_becomes_a_sensible_error() {
    let router = "
max_buffered_bytes: 4096
agents:
  - {name: crm, path: /a2a, tenants: [acme], grpc_cluster: crm-grpc}
  - {name: picky, path: /a2a, tenants: [globex], grpc_cluster: picky-grpc, match: {claims: {aud: picky}}}";
    let setup = Setup {
        jwt: Jwt::Verify,
        handler: Some(broken_card()),
        ..Setup::new(router)
    };
    let (gateway, cannot_hold) = (
        setup.start().await,
        Setup {
            hold_headers: false,
            ..setup
        }
        .start()
        .await,
    );
    let stranger = format!("Bearer {}", token::valid(json!({"aud": "else"})));
    // `*` stands for any text.
    let table = [
        (
            &gateway,
            json!({"tenant": "nobody"}),
            "InvalidParamsError: *tenant",
        ),
        (&gateway, json!({}), "InvalidParamsError: *tenant"),
        (
            &gateway,
            json!({"tenant": "acme", "push_tenant": "globex"}),
            "InvalidRequestError: *tenant",
        ),
        (
            &gateway,
            json!({"tenant": "a".repeat(1025)}),
            "InvalidRequestError: *1024 bytes",
        ),
        (
            &gateway,
            json!({"tenant": "globex"}),
            "InvalidRequestError: *bearer token",
        ),
        (
            &gateway,
            json!({"tenant": "globex", "headers": {"authorization": stranger}}),
            "InvalidRequestError: *do not allow",
        ),
        (
            &gateway,
            json!({"size": 3 << 20}),
            "InvalidRequestError: *max_buffered_bytes",
        ),
        (
            &gateway,
            json!({"tenant": "acme", "action": "extended_card"}),
            "InvalidAgentResponseError: *card",
        ),
        (
            &cannot_hold,
            json!({"tenant": "acme"}),
            "InternalError: *allow_on_headers_stop_iteration",
        ),
    ];
    let mut rows = Vec::new();
    for (gateway, mut options, outcome) in table {
        for streaming in [false, true] {
            options["streaming"] = streaming.into();
            rows.extend(Binding::ALL.map(|binding| (call(gateway, binding, &options), outcome)));
        }
    }
    let brotli = json!({"tenant": "acme", "headers": {"content-encoding": "br"}});
    let no_task_id = json!({"tenant": "acme", "action": "config_of_no_task"});
    rows.extend([
        (
            call(&gateway, JsonRpc, &brotli),
            "ContentTypeNotSupportedError: *gzip",
        ),
        (
            call(&gateway, Rest, &brotli),
            "ContentTypeNotSupportedError: *gzip",
        ),
        (
            call(&gateway, Rest, &no_task_id),
            "MethodNotFoundError: *path",
        ),
    ]);
    expect(rows).await;
}

/// A call for python_client.py to make on `/a2a`.
fn call(gateway: &Gateway, binding: Binding, options: &Value) -> Value {
    let address = gateway.envoy.address;
    let url = match binding {
        Grpc => address.to_string(),
        _ => format!("http://{address}/a2a"),
    };
    let mut call =
        json!({"url": url, "binding": binding.name(), "version": "1.0", "streaming": false});
    call.as_object_mut()
        .unwrap()
        .extend(options.as_object().unwrap().clone());
    call
}

async fn expect(rows: Vec<(Value, impl AsRef<str>)>) {
    let calls = rows.iter().map(|(call, _)| call.clone()).collect();
    let outcomes = run_python("tests/e2e/python_client.py", &calls).await;
    let mut wrong = Vec::new();
    for (index, (call, expected)) in rows.iter().enumerate() {
        let (seen, expected) = (outcomes[index].as_str().unwrap(), expected.as_ref());
        let (start, later) = expected.split_once('*').unwrap_or((expected, ""));
        if !seen
            .strip_prefix(start)
            .is_some_and(|rest| rest.to_lowercase().contains(&later.to_lowercase()))
        {
            wrong.push(format!(
                "expected {expected}\n     got {seen}\n    from {:.300}",
                call.to_string()
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}
