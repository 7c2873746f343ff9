//! Plants bugs in a copy of the ring, one at a time, to show that the simulator catches each.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const SEEDS: &str = "1000";

/// Each bug's name, its file, the sound code and what takes its place.
const BUGS: [[&str; 4]; 3] = [
    [
        "an ack before the sync",
        "crates/ring/src/replica.rs",
        "self.replica.commits.submit(&self.tasks, (write, now, room.expect(\"it is never closed\"))).await",
        "{ drop(self.replica.commits.submit(&self.tasks, (write, now, room.unwrap()))); Ok(()) }",
    ],
    [
        "a quorum that is one short",
        "crates/ring/src/layout/mod.rs",
        "ReplicaCount {\n            configured,",
        "ReplicaCount {\n            configured: if level == Consistency::All { configured } else { configured.saturating_sub(2) },",
    ],
    [
        "a skipped handover",
        "crates/ring/src/handover.rs",
        "let steps = self.steps(charter);",
        "let steps = &self.steps(charter)[..0];",
    ],
];

pub(crate) fn run() -> Result<()> {
    let (copy, root) = (crate::target_dir()?.join("planted"), crate::root());
    fs::create_dir_all(&copy)?;
    let sources =
        ["Cargo.toml", "Cargo.lock", "crates", "firmware", "gateway", "tests"].map(|name| root.join(name));
    crate::output_of(Command::new("cp").arg("-R").args(sources).arg(&copy))?;
    for [name, file, sound, planted] in BUGS {
        let source = fs::read_to_string(root.join(file))?;
        ensure!(source.matches(sound).count() == 1, "{file} has changed: plant {name} anew");
        fs::write(copy.join(file), source.replace(sound, planted))?;
        // In a shared target directory, cargo would take a planted build for the sound one.
        let mut simulate = crate::cargo();
        simulate.current_dir(&copy).env("CARGO_TARGET_DIR", copy.join("target")).args([
            "run",
            "--quiet",
            "--package",
            "longhaul-simulator",
            "--",
        ]);
        let output = simulate.args(["--count", SEEDS, "--failures", "1"]).output()?;
        fs::write(copy.join(file), source)?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let caught = printed.lines().find(|line| line.starts_with("seed "));
        let caught = caught.with_context(|| {
            format!("{name} was not caught: {printed}{}", String::from_utf8_lossy(&output.stderr))
        })?;
        println!("{name}: caught by {}", caught.split(": Version").next().unwrap_or(caught));
    }
    Ok(())
}
