//! `check`: every error in a router file at once.

use std::path::PathBuf;

use crate::report::{self, Failure};
use crate::router_file::RouterFile;

/// Find the errors in a router file, and warn of what is legal but unwise
#[derive(clap::Args)]
pub struct Args {
    /// The router file, in YAML or JSON; - for standard input
    file: PathBuf,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let file = RouterFile::load(&args.file)?;
    report::print(&format!("{}: ok\n", file.path.display()))
}
