//! The built module in a real Envoy. Run `make test-e2e`, or `make test-e2e ONLY=tenants`.

mod harness;
