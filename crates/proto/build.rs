//! Compiles the interface with protox, so that building needs no protoc.

use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=longhaul.proto");
    let descriptors = protox::compile(["longhaul.proto"], ["."])?;
    std::fs::write(
        PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors"),
        descriptors.encode_to_vec(),
    )?;
    Ok(tonic_prost_build::configure().build_transport(false).compile_fds(descriptors)?)
}
