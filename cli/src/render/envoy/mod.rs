//! `render envoy`: a static Envoy bootstrap.

use std::path::PathBuf;

use crate::document::to_yaml;
use crate::report::{self, Failure};
use crate::router_file::RouterFile;

/// Print an Envoy config
#[derive(clap::Args)]
pub struct Args {
    /// The router file
    file: PathBuf,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    report::print(&to_yaml(&RouterFile::load(&args.file)?.plugin_config()))
}
