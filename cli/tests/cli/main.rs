//! Runs the built command.

mod istio;
