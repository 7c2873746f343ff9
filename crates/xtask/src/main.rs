//! `cargo xtask`: packages, benchmarks, and the suites that need outside programs, data or root.

mod arm;
mod bench;
mod broker;
mod cassandra;
mod clients;
mod clocks;
mod dist;
mod firmware;
mod manual;
mod partition;
mod payloads;
mod plant;
mod power_cut;
mod queries;
mod real_data;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use longhaul_tests::Programs;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Build tarballs and Debian packages in target/dist. Needs rustup, Python and dpkg-deb
    Dist(dist::Args),
    /// Run the ARM gateways under QEMU, through a kill and into a node. Needs qemu-user and Debian's ARM C libraries
    Arm(arm::Args),
    /// Install the packages on throw-away hosts, and run the manual's commands there. Needs root
    Manual,
    /// Measure Longhaul beside Mosquitto, NATS, VictoriaMetrics and Cassandra, against its targets
    Bench(bench::Args),
    /// Run the README's commands, and drive a gateway with mosquitto_pub
    Clients,
    /// Run the same MQTT scenarios against a gateway and Mosquitto, and a gateway beside Mosquitto. Needs Python
    Broker(broker::Args),
    /// Run a gateway in 1970, through a reboot, and past its certificate's end. Needs faketime and root
    Clocks,
    /// Send the CSV files in $LONGHAUL_DATA through an outage and a crash, and its payloads through the presets
    RealData,
    /// Check aggregates against DuckDB, files in and out, and the API through outside clients. Needs Python
    Queries(queries::Args),
    /// Cut the power of a gateway's and of nodes' file systems under load. Needs root
    PowerCut,
    /// Run two datacenters in network namespaces, far apart and then cut apart. Needs root
    Partition,
    /// Build the Cortex-M images, and run them under QEMU through cut links and resets
    Firmware,
    /// Plant bugs in a copy of the ring, and show that the simulator catches each
    Plant,
    /// Start, test on and measure real Apache Cassandra. Needs Java 17 and Maven
    #[command(subcommand)]
    Cassandra(cassandra::Task),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Dist(args) => dist::run(&args),
        Task::Arm(args) => arm::run(&build()?, &args),
        Task::Manual => manual::run(&build()?),
        Task::Bench(args) if args.needs_optimized_build() => cassandra::run_optimized(),
        Task::Bench(args) => bench::run(&build()?, &args),
        Task::Clients => clients::run(&build()?),
        Task::Broker(args) => broker::run(&build()?, &args),
        Task::Clocks => clocks::run(&build()?),
        Task::RealData => build()
            .and_then(|programs| real_data::run(&programs, &[]).and_then(|()| payloads::run(&programs))),
        Task::Queries(args) => queries::run(&build()?, &[], &args),
        Task::PowerCut => power_cut::run(&build()?),
        Task::Partition => partition::run(&build()?),
        Task::Firmware => firmware::run(&build()?),
        Task::Plant => plant::run(),
        Task::Cassandra(task) => cassandra::run(task),
    }
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn target_dir() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).context("no target directory")?.to_owned())
}

fn cargo() -> Command {
    let mut cargo = outside_this_package(env!("CARGO"));
    cargo.current_dir(root());
    cargo
}

/// `cargo run` describes this package in variables that build scripts watch, which would rebuild them.
fn outside_this_package(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    let describes_xtask =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(describes_xtask) {
        command.env_remove(name);
    }
    command
}

/// Builds the programs as users do, unless `LONGHAUL_PROGRAMS` names a directory that has them.
fn build() -> Result<Programs> {
    let dir = match std::env::var_os("LONGHAUL_PROGRAMS") {
        Some(dir) => std::path::absolute(dir)?,
        None => {
            ensure!(cargo().args(["build", "--release", "--quiet"]).status()?.success(), "the build failed");
            target_dir()?.join("release")
        }
    };
    Ok(Programs { longhaul: dir.join("longhaul"), gateway: dir.join("longhaul-gateway") })
}

/// `command`, run by another program that takes it as its last arguments.
fn under(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer
}

/// Python with some packages, which are installed the first time.
fn python_with(packages: &[&str]) -> Result<Command> {
    let version = include_str!("../../../.python-version").trim();
    let venv = target_dir()?.join(format!(
        "python/{version}-{:016x}",
        BuildHasherDefault::<DefaultHasher>::new().hash_one(packages)
    ));
    if !venv.join("ready").exists() {
        // Only Cassandra's driver needs that very version.
        let exact = format!("python{version}");
        let has_exact =
            Command::new(&exact).arg("--version").output().is_ok_and(|output| output.status.success());
        output_of(Command::new(if has_exact { &exact } else { "python3" }).args(["-m", "venv"]).arg(&venv))?;
        output_of(
            Command::new(venv.join("bin/python")).args(["-m", "pip", "install", "--quiet"]).args(packages),
        )?;
        std::fs::write(venv.join("ready"), "")?;
    }
    Ok(Command::new(venv.join("bin/python")))
}

fn output_of(command: &mut Command) -> Result<String> {
    longhaul_tests::run(command).map_err(anyhow::Error::msg).with_context(|| format!("{command:?} failed"))
}

fn bytes_under(dir: &Path) -> Result<u64> {
    let size = |entry: std::io::Result<std::fs::DirEntry>| {
        let entry = entry?;
        if entry.file_type()?.is_dir() { bytes_under(&entry.path()) } else { Ok(entry.metadata()?.len()) }
    };
    std::fs::read_dir(dir)?.map(size).sum()
}
