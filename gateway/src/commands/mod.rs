//! The `longhaul-gateway` command line.

mod device;
mod doctor;
mod enroll;
mod explain;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use longhaul_daemon::ConfigArgs;

use crate::Gateway;

const PACKAGED_CONFIG: &str = "/etc/longhaul-gateway/gateway.toml";

/// Takes readings from devices over MQTT, keeps them on disk, and forwards them to a Longhaul cluster.
///
/// With no command, it runs the gateway.
#[derive(Parser)]
#[command(name = "longhaul-gateway", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// The TOML config file, such as one that `enroll` or `longhaul init` wrote [default for commands:
    /// /etc/longhaul-gateway/gateway.toml]
    #[arg(long, value_name = "FILE", env = "LONGHAUL_GATEWAY_CONFIG", global = true)]
    config: Option<PathBuf>,
    /// Override a key with a TOML value, as in --set 'spool.max_bytes="2GiB"'
    #[arg(long, value_name = "KEY=VALUE", global = true)]
    set: Vec<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Trade a token from `longhaul gateway add` for a certificate, and write a config
    Enroll(enroll::Args),
    /// Add, remove and list the devices that may log in
    #[command(subcommand)]
    Device(device::Command),
    /// Show the running gateway's ledger, spool and problems
    Status(status::Output),
    /// Check the config, disk, clock, certificates and uplink, and name the remedies
    Doctor,
    /// Show which route a message matches, and what would be stored or why nothing would
    Explain(explain::Args),
    /// List, retry or discard what the cluster refused for good
    #[command(subcommand)]
    Rejected(status::Rejected),
    /// List the newest messages that could not be read
    Unreadable(status::Output),
}

/// The `longhaul-gateway` program.
pub fn main() -> ExitCode {
    longhaul_daemon::exit_code(longhaul_console::unless_reader_left(run(Cli::parse())))
}

fn run(Cli { command, config, set }: Cli) -> Result<()> {
    let may_default = !matches!(command, None | Some(Command::Enroll(_)));
    // One that this user may not read is named too, so that the error says so.
    let packaged =
        Some(PathBuf::from(PACKAGED_CONFIG)).filter(|path| may_default && path.try_exists().unwrap_or(true));
    let args = config.or(packaged).map(|config| ConfigArgs { config, set });
    let args = args.ok_or_else(|| anyhow::anyhow!("say which gateway: --config FILE"));
    // One thread serves all sockets, which leaves a small board's other cores to the disk and the uplink.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
    match command {
        None => runtime.block_on(async {
            let stop = longhaul_daemon::become_daemon()?;
            let gateway = Gateway::from_args(&args?)?;
            longhaul_daemon::announce_ready();
            gateway.run(stop).await
        }),
        Some(Command::Enroll(enroll)) => {
            runtime.block_on(enroll::run(enroll, args.ok().map(|args| args.config)))
        }
        Some(Command::Device(command)) => device::run(command, &args?),
        Some(Command::Status(output)) => status::status(&output, &args?),
        Some(Command::Doctor) => runtime.block_on(doctor::run(&args?)),
        Some(Command::Explain(explain)) => explain::run(&explain, args.ok().as_ref()),
        Some(Command::Rejected(command)) => status::rejected(&command, &args?),
        Some(Command::Unreadable(output)) => status::unreadable(&output, &args?),
    }
}
