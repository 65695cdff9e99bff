//! The `a2a-router` command. Every routing decision in it is made by the filter's own core.

mod check;
mod deploy;
mod document;
mod render;
mod report;
mod router_file;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Routes A2A requests by URL, credential and tenant, inside Envoy
#[derive(Parser)]
#[command(name = "a2a-router", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Args),
    #[command(subcommand)]
    Render(render::Target),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Check(args) => check::run(&args),
        Command::Render(target) => render::run(&target),
    };
    result.map_or_else(|failure| failure.exit(), |()| ExitCode::SUCCESS)
}
