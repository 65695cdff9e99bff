//! `render istio`: its output, and that output at work in a real Envoy.

mod gateway;
mod manifests;
mod traffic;

use std::fs;
use std::process::Command;

use a2a_router_tests::yaml;
use serde_json::Value as Json;

const IMAGE: &str = "oci://registry.example.com/a2a-router:0.1.0";

struct Rendered {
    succeeded: bool,
    output: String,
    errors: String,
}

fn render(router_file: &str, arguments: &[&str]) -> Rendered {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("router.yaml"), router_file).unwrap();
    let result = Command::new(env!("CARGO_BIN_EXE_a2a-router"))
        .current_dir(&folder)
        .args(["render", "istio", "router.yaml"])
        .args(arguments)
        .output()
        .unwrap();
    Rendered {
        succeeded: result.status.success(),
        output: String::from_utf8(result.stdout).unwrap(),
        errors: String::from_utf8(result.stderr).unwrap(),
    }
}

impl Rendered {
    #[track_caller]
    fn manifests(&self) -> Vec<Json> {
        assert!(self.succeeded, "{}", self.errors);
        documents(&self.output)
    }
}

fn documents(text: &str) -> Vec<Json> {
    text.split("\n---\n").map(yaml).collect()
}

#[track_caller]
fn list(json: &Json) -> &[Json] {
    json.as_array().expect("a list")
}
