//! Edits the exports of a compiled module, which the proxy-wasm SDK gives no say in.
//!
//! The SDK exports every callback of the ABI. Envoy calls each one that it finds, on every
//! request, so the unused ones go, and with them their code. A function named `a2a_X` takes the
//! place of the SDK's `proxy_X`.

use walrus::ModuleConfig;

/// The callbacks that the filter has a use for.
const CALLBACKS: [&str; 13] = [
    "memory_allocate",
    "context_create",
    "delete",
    "configure",
    "vm_start",
    "tick",
    "http_call_response",
    "request_headers",
    "request_body",
    "request_trailers",
    "response_headers",
    "response_body",
    "response_trailers",
];

pub fn link(compiled: &[u8]) -> walrus::Result<Vec<u8>> {
    let mut module = ModuleConfig::new()
        .generate_producers_section(false)
        .parse(compiled)?;
    let names: Vec<_> = module
        .exports
        .iter()
        .map(|export| export.name.clone())
        .collect();
    for name in &names {
        let is_unused = name
            .strip_prefix("proxy_on_")
            .is_some_and(|callback| !CALLBACKS.contains(&callback));
        if is_unused
            || name
                .strip_prefix("proxy_")
                .is_some_and(|rest| names.contains(&format!("a2a_{rest}")))
        {
            module.exports.remove(name)?;
        }
    }
    for export in module.exports.iter_mut() {
        if let Some(rest) = export.name.strip_prefix("a2a_") {
            export.name = format!("proxy_{rest}");
        }
    }
    walrus::passes::gc::run(&mut module);
    Ok(module.emit_wasm())
}
