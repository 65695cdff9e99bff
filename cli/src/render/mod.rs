//! `render`: a router file as the configuration of a host.

pub mod envoy;

use crate::report::Failure;

/// Print a complete configuration for Envoy or Istio
#[derive(clap::Subcommand)]
pub enum Target {
    Envoy(envoy::Args),
}

pub fn run(target: &Target) -> Result<(), Failure> {
    match target {
        Target::Envoy(args) => envoy::run(args),
    }
}
