//! `cargo xtask dist`: tarballs and Debian packages.

mod notices;
mod package;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{output_of, python_with, target_dir};
pub(crate) use package::deb;

/// Zig compiles the C parts for any target, and links against a glibc of our choice.
const TOOLS: [&str; 2] = ["cargo-zigbuild==0.25.1", "ziglang==0.15.2"];
/// Debian 10's.
const GLIBC: &str = "2.28";
/// A gateway compresses at one quick level, and zstd's code for the slow ones is large.
const UNUSED_STRATEGIES: [&str; 6] = ["GREEDY", "LAZY", "LAZY2", "BTLAZY2", "BTOPT", "BTULTRA"];
const MAX_GATEWAY_BYTES: u64 = 8_000_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
    Armv7,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Program {
    Longhaul,
    #[value(name = "longhaul-gateway")]
    Gateway,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this architecture; may be repeated
    #[arg(long, value_enum, default_values = ["x86_64", "aarch64", "armv7"])]
    arch: Vec<Arch>,
    /// Only this program; may be repeated
    #[arg(long, value_enum, default_values = ["longhaul-gateway", "longhaul"])]
    program: Vec<Program>,
}

impl Arch {
    /// Its name in tarballs, to Debian and to Rust.
    pub(crate) fn names(self) -> [&'static str; 3] {
        match self {
            Self::X86_64 => ["x86_64", "amd64", "x86_64-unknown-linux-gnu"],
            Self::Aarch64 => ["aarch64", "arm64", "aarch64-unknown-linux-gnu"],
            Self::Armv7 => ["armv7", "armhf", "armv7-unknown-linux-gnueabihf"],
        }
    }
}

impl Program {
    /// Also that of its package, unit and user.
    fn name(self) -> &'static str {
        match self {
            Self::Longhaul => "longhaul",
            Self::Gateway => "longhaul-gateway",
        }
    }
}

pub(crate) fn run(Args { arch, program }: &Args) -> Result<()> {
    let out = target_dir()?.join("dist");
    std::fs::create_dir_all(&out)?;
    for (&program, &arch) in program.iter().flat_map(|program| arch.iter().map(move |arch| (program, arch))) {
        // A node's memory would not fit in 32 bits.
        if (program, arch) != (Program::Longhaul, Arch::Armv7) {
            let (binary, notices) = (build(program, arch)?, notices::of(program, arch)?);
            package::tarball(program, arch, &binary, &notices, &out)?;
            deb(program, arch, &binary, &notices, "xz", &out)?;
            println!("dist: {} for {}: {} bytes", program.name(), arch.names()[0], binary.metadata()?.len());
        }
    }
    write_sums(&out)?;
    println!("dist: the packages are in {}", out.display());
    Ok(())
}

/// Returns the program as it is shipped.
pub(crate) fn build(program: Program, arch: Arch) -> Result<PathBuf> {
    let binary = cross_compile(program, arch, if program == Program::Gateway { "board" } else { "release" })?;
    let (bytes, name) = (binary.metadata()?.len(), arch.names()[0]);
    ensure!(
        program != Program::Gateway || bytes < MAX_GATEWAY_BYTES,
        "the gateway for {name} takes {bytes} bytes, and the limit is {MAX_GATEWAY_BYTES}"
    );
    Ok(binary)
}

pub(crate) fn cross_compile(program: Program, arch: Arch, profile: &str) -> Result<PathBuf> {
    let ([_, _, target], dir) = (arch.names(), target_dir()?.join("cross"));
    let sysroot = output_of(Command::new("rustc").args(["--print", "sysroot"]))?;
    if !Path::new(sysroot.trim()).join("lib/rustlib").join(target).exists() {
        output_of(Command::new("rustup").args(["target", "add", target])).or_else(|_| {
            output_of(crate::outside_this_package(crate::root().join(".ci/build-target")).arg(target))
        })?;
    }
    let python = PathBuf::from(python_with(&TOOLS)?.get_program());
    let mut build = crate::outside_this_package(python.with_file_name("cargo-zigbuild"));
    build.args(["zigbuild", "--quiet", "--locked", "--profile", profile, "--package", program.name()]);
    build
        .args(["--target", &format!("{target}.{GLIBC}"), "--target-dir"])
        .arg(&dir)
        .current_dir(crate::root());
    build.env("CARGO_ZIGBUILD_PYTHON_PATH", python).env("CARGO_PROFILE_RELEASE_STRIP", "true");
    if program == Program::Gateway {
        build.env(
            "CFLAGS",
            UNUSED_STRATEGIES.map(|name| format!("-DZSTD_EXCLUDE_{name}_BLOCK_COMPRESSOR")).join(" "),
        );
    }
    ensure!(build.status().context("cannot run cargo-zigbuild")?.success(), "the build for {target} failed");
    Ok(dir.join(target).join(profile).join(program.name()))
}

fn write_sums(out: &Path) -> Result<()> {
    const SUMS: &str = "SHA256SUMS";
    let mut names = out.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| name != SUMS);
    names.sort();
    ensure!(!names.is_empty(), "there is no node for armv7");
    Ok(std::fs::write(out.join(SUMS), output_of(Command::new("sha256sum").args(names).current_dir(out))?)?)
}
