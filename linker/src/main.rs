//! `a2a-router-linker COMPILED LINKED`

use std::error::Error;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<_> = env::args_os().skip(1).collect();
    let [compiled, linked] = paths.as_slice() else {
        return Err("usage: a2a-router-linker COMPILED LINKED".into());
    };
    let module = a2a_router_linker::link(&fs::read(compiled)?)?;
    // An unchanged module keeps its date, so that what embeds it is not built again.
    if !fs::read(linked).is_ok_and(|old| old == module) {
        fs::write(linked, module)?;
    }
    Ok(())
}
