//! The official Python SDK: the demo's agents, and scripts that drive its client.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::LazyLock;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::tools::tool;
use crate::{Upstreams, patiently, repository};

/// A process that serves agents. It is killed on drop.
pub struct Agents {
    /// The clusters `NAME` and `NAME-grpc` of each agent, for [`crate::Setup::upstreams`].
    pub upstreams: Upstreams,
    _process: Child,
}

impl Agents {
    /// Starts the demo's agent under each name. `crm=/rpc` moves its JSON-RPC endpoint from `/`.
    pub async fn start(names: &[&str]) -> Self {
        Self::from_command(python("envoy/demo/agents.py").args(names)).await
    }

    /// Starts a program whose first line of output is a JSON object of clusters and their ports.
    pub async fn from_command(command: &mut Command) -> Self {
        let command = command.stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().unwrap();
        let mut output = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let line = patiently("the agents to start", output.next_line()).await;
        let ports: std::collections::BTreeMap<String, u16> =
            serde_json::from_str(&line.unwrap().expect("the agents exited")).unwrap();
        let on_loopback = |(name, port)| (name, SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        Self {
            upstreams: ports.into_iter().map(on_loopback).collect(),
            _process: process,
        }
    }
}

/// A command that runs a script, named from the repository's root. It can import the demo's modules.
pub fn python(script: &str) -> Command {
    static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| tool("python"));
    let mut command = Command::new(&*PYTHON);
    command
        .arg(script)
        .current_dir(repository())
        .env("PYTHONPATH", repository().join("envoy/demo"))
        .env("no_proxy", "*")
        .kill_on_drop(true);
    command
}

/// Runs a script with `input` as its one argument, and parses what it prints as JSON.
pub async fn run_python(script: &str, input: &Value) -> Value {
    let mut command = python(script);
    let output = patiently(script, command.arg(input.to_string()).output())
        .await
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script} failed:\n{errors}");
    serde_json::from_slice(&output.stdout).unwrap()
}
