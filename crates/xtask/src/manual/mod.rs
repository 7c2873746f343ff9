//! The manual's commands, on throw-away hosts that install the programs from packages.

use std::process::Command;

use anyhow::{Result, ensure};
use longhaul_tests::Programs;

use crate::dist::{Arch, Program, deb};

pub(crate) fn run(programs: &Programs) -> Result<()> {
    let (packages, root) = (tempfile::tempdir()?, crate::root().canonicalize()?);
    for (program, binary) in [(Program::Longhaul, &programs.longhaul), (Program::Gateway, &programs.gateway)]
    {
        deb(program, Arch::X86_64, binary, "", "none", packages.path())?;
    }
    let mut suite = Command::new("python3");
    suite.arg(root.join("crates/xtask/src/manual/run.py")).arg(&root);
    ensure!(
        suite.arg(programs.longhaul.with_file_name("")).arg(packages.path()).status()?.success(),
        "the manual is wrong"
    );
    Ok(())
}
