//! The official Rust SDK against the built module in a real Envoy.

mod differential;
mod discovery;
