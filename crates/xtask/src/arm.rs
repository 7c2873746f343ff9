//! The gateways that are shipped for ARM boards, under QEMU, with a node of this machine.

use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use longhaul_tests::Programs;

use crate::dist::{self, Arch, Program};
use crate::real_data;

/// Each with its emulator, on the oldest Raspberry Pi's processor of that kind, and Debian's C library for it.
const BOARDS: [(Arch, &str); 2] = [
    (Arch::Aarch64, "qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu"),
    (Arch::Armv7, "qemu-arm -cpu cortex-a7 -L /usr/arm-linux-gnueabihf"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Build with no optimization, which takes a third of the time, and send only the two smallest sets
    #[arg(long)]
    quick: bool,
    /// Only build the gateways
    #[arg(long)]
    no_run: bool,
}

pub(crate) fn run(programs: &Programs, Args { quick, no_run }: &Args) -> Result<()> {
    let (dir, mut files) = (tempfile::tempdir()?, real_data::files()?);
    if *quick {
        files.sort_by_key(|path| path.metadata().map(|file| file.len()).ok());
        files.truncate(2);
    }
    if files.is_empty() {
        println!("arm: LONGHAUL_DATA is not set, so the readings are made up");
        files.push(dir.path().join("made-up.csv"));
        let row = |n: i64| {
            Ok(format!(
                "{},d-{},{n},{}\n",
                jiff::Timestamp::from_second(1_700_000_000 + n)?,
                n % 7,
                n as f64 / 7.0
            ))
        };
        std::fs::write(
            &files[0],
            "time,device,n,x\n".to_owned() + &(0..20_000).map(row).collect::<Result<String>>()?,
        )?;
    }
    for (arch, emulator) in BOARDS {
        let binary = if *quick {
            dist::cross_compile(Program::Gateway, arch, "unoptimized")?
        } else {
            dist::build(Program::Gateway, arch)?
        };
        if *no_run {
            continue;
        }
        let name = arch.names()[0];
        println!("arm: {name}");
        // With `exec`, a kill reaches the emulator itself.
        let gateway = dir.path().join(name);
        std::os::unix::fs::symlink(binary, gateway.with_extension("elf"))?;
        std::fs::write(&gateway, format!("#!/bin/sh\nexec {emulator} \"$0.elf\" \"$@\"\n"))?;
        std::fs::set_permissions(&gateway, std::fs::Permissions::from_mode(0o755))?;
        real_data::run_on(&Programs { gateway, ..programs.clone() }, &[], &files).context(name)?;
    }
    Ok(())
}
