//! Many mixed requests: none is misrouted, the VM never fails, and memory stays flat.

use std::sync::Arc;
use std::time::Duration;

use crate::client::Load;
use crate::{mebibytes, traffic};

/// The tenths of the run that count as warm-up.
const WARM_UP: usize = 2;

/// At full size, this catches a leak of 11 bytes a request.
const ALLOWED_GROWTH: u64 = 8 << 20;

pub async fn run(requests: usize) {
    let gateway = Arc::new(traffic::setup().start().await);
    let mut load = Load::start(&gateway, requests);
    let mut memory = vec![gateway.envoy.memory()];
    for tenth in 1..=10 {
        while load.progress() < requests * tenth / 10 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        memory.push(gateway.envoy.memory());
        println!(
            "{:>9} requests, {} MiB",
            load.progress(),
            mebibytes(memory[tenth])
        );
    }
    load.finish().await;
    gateway.envoy.assert_no_vm_failure();
    // From the lowest point so far, since resident memory also falls, which would hide a leak.
    let rise = |tenth: usize| memory[tenth] - memory[WARM_UP..=tenth].iter().min().unwrap();
    let growth = (WARM_UP..memory.len()).map(rise).max().unwrap();
    println!("memory grew by {} MiB after warm-up", mebibytes(growth));
    assert!(growth < ALLOWED_GROWTH, "memory is not flat");
}
