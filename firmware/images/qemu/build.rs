//! The emulated chip is far larger than the budget, so the linker is told of no more than that.

use std::{env, fs, io};

fn main() -> io::Result<()> {
    let (flash, ram) = if env::var_os("CARGO_FEATURE_TLS").is_some() { (192, 64) } else { (48, 12) };
    let out = env::var("OUT_DIR").map_err(io::Error::other)?;
    println!("cargo::rustc-link-search={out}");
    println!("cargo::rerun-if-changed=build.rs");
    let memory = format!(
        "MEMORY {{\n  FLASH : ORIGIN = 0, LENGTH = {flash}K\n  RAM : ORIGIN = 0x20000000, LENGTH = {ram}K\n}}\n"
    );
    fs::write(format!("{out}/memory.x"), memory)
}
