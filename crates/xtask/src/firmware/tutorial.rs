//! `docs/firmware.md`, followed to the letter: its crate is made, built and run against `longhaul dev`.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use longhaul_tests::{Programs, eventually};

use crate::clients::{fenced, start_dev};
use crate::output_of;

pub(super) fn run(programs: &Programs) -> Result<()> {
    let (page, dir) = (fs::read_to_string(crate::root().join("docs/firmware.md"))?, tempfile::tempdir()?);
    // The page's crate lies beside a checkout named `longhaul`, where `dev` runs.
    let (checkout, own) = (dir.path().join("longhaul"), dir.path().join("boiler"));
    fs::create_dir(&checkout)?;
    std::os::unix::fs::symlink(crate::root().join("firmware"), checkout.join("firmware"))?;
    std::os::unix::fs::symlink(crate::root().join("crates"), checkout.join("crates"))?;
    fs::copy(crate::root().join("Cargo.toml"), checkout.join("Cargo.toml"))?;
    let _dev = start_dev(programs, &checkout);

    let target = crate::target_dir()?.join("tutorial");
    let mut bash = crate::outside_this_package("bash");
    output_of(bash.args(["-euc", fenced(&page, "sh", "cargo new")?]).current_dir(&dir))?;
    fs::write(own.join("src/main.rs"), fenced(&page, "rust", "fn main")?)?;
    // The versions that the rest of the project is tested with.
    fs::copy(crate::root().join("Cargo.lock"), own.join("Cargo.lock"))?;
    output_of(crate::cargo().args(["build", "--quiet"]).current_dir(&own).env("CARGO_TARGET_DIR", &target))?;

    let boiler = longhaul_tests::Process::spawn(
        Command::new(target.join("debug/boiler")).current_dir(&own),
        &own.join("log"),
    );
    let latest =
        || output_of(Command::new(&programs.longhaul).args(["latest", "boiler"]).current_dir(&checkout));
    eventually("the page's reading is stored", || {
        latest().is_ok_and(|table| table.contains("temperature") && table.contains("61.5"))
    });
    ensure!(boiler.log().contains("Connected"), "the page's program printed {}", boiler.log());
    println!("firmware: the tutorial's program builds, and its reading is stored");
    Ok(())
}
