//! `key`: an API key for a client, and its digest for the router file.

use std::io;

use a2a_router::config::KeyDigest;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use crate::report::{self, Failure};

/// Make an API key, and the digest that goes in the router file
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  a2a-router key
  printf %s \"$EXISTING_KEY\" | a2a-router key --stdin")]
pub struct Args {
    /// Print only the digest of a key that you already have, read from standard input
    #[arg(long)]
    stdin: bool,

    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let key = if args.stdin { read_key()? } else { make_key()? };
    let digest = KeyDigest::of(key.as_bytes()).to_string();
    report::print(&match (args.stdin, args.json) {
        (true, true) => format!("{}\n", json!({"digest": digest})),
        (true, false) => format!("{digest}\n"),
        (false, true) => format!("{}\n", json!({"key": key, "digest": digest})),
        (false, false) => format!("key:    {key}\ndigest: {digest}\n"),
    })?;
    if !args.stdin && !args.json {
        report::to_stderr(
            "Give the key to the client, and list the digest under `api_keys`. The key is not kept.\n",
        );
    }
    Ok(())
}

fn make_key() -> Result<String, Failure> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| Failure::new(format!("cannot get random bytes: {error}"), ""))?;
    Ok(format!("a2a_{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)))
}

/// HTTP drops the white space around a header's value, so it is no part of a key.
fn read_key() -> Result<String, Failure> {
    let text = io::read_to_string(io::stdin())
        .map_err(|error| Failure::new(format!("cannot read the key: {error}"), ""))?;
    let key = text.trim_start_matches('\u{feff}').trim_ascii();
    if key.is_empty() || key.contains(char::is_control) {
        return Err(Failure::new(
            "standard input is not one key",
            "give one key, on one line",
        ));
    }
    Ok(key.into())
}
