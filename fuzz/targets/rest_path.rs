//! The HTTP+JSON path that is sent upstream parses back to the same call.
#![no_main]

use a2a_router::protocol::{RestCall, Version, encode_segment};

libfuzzer_sys::fuzz_target!(|path: &str| {
    // The router cuts the mount off at a slash.
    if !path.starts_with('/') {
        return;
    }
    for method in ["GET", "POST", "DELETE"] {
        for version in Version::ALL {
            if let Ok(Some(call)) = RestCall::parse(method, path, version) {
                check_round_trip(method, call, version);
            }
        }
    }
});

fn check_round_trip(method: &str, call: RestCall, declared: Version) {
    let tenant = call.tenant.as_deref();
    let mut upstream = tenant.map_or_else(String::new, |name| format!("/{}", encode_segment(name)));
    call.write(&mut upstream);
    if call.is_only_reading(&upstream, tenant, declared) {
        let again = RestCall::parse(method, &upstream, declared);
        assert_eq!(again.ok().flatten(), Some(call), "{upstream}");
    }
}
