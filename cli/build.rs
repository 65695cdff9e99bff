//! Puts the filter at `$OUT_DIR/a2a_router.wasm`, for the command to embed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "wasm32-wasip1";

fn main() {
    println!("cargo::rerun-if-env-changed=A2A_ROUTER_MODULE");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let module = match env::var_os("A2A_ROUTER_MODULE") {
        Some(path) => {
            println!("cargo::rerun-if-changed={}", path.display());
            path.into()
        }
        None => build_module(&out_dir.join("module")),
    };
    if let Err(error) = fs::copy(&module, out_dir.join("a2a_router.wasm")) {
        panic!("cannot read the module {}: {error}", module.display());
    }
}

/// The outer cargo holds the lock on its own target directory, so this one gets another.
fn build_module(target_dir: &Path) -> PathBuf {
    for source in ["../src", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let status = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"))
        .current_dir("..")
        .args(["rustc", "--lib", "--crate-type", "cdylib"])
        .args(["--target", TARGET, "--profile", "module", "--target-dir"])
        .arg(target_dir)
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo runs");
    assert!(
        status.success(),
        "cannot build the module; if Rust lacks its target, run `rustup target add {TARGET}`"
    );
    target_dir.join(TARGET).join("module/a2a_router.wasm")
}
