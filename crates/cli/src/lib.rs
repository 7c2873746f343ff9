//! The `longhaul` program: a node, a whole system for trying things out, and the clients.

mod backup;
mod client;
mod cluster_file;
mod dc_count;
mod delete;
mod dev;
mod export;
mod gateways;
mod import;
mod init;
mod join;
mod keyspaces;
mod node_config;
mod read;
mod ring;
mod selection;
mod simulate;
mod status;
mod tokens;
mod transfer;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use longhaul_daemon::ConfigArgs;
use longhaul_node::Node;
use tokio_util::sync::CancellationToken;

pub use cluster_file::{ClusterFile, GatewayEntry, NodeEntry};
pub use dc_count::DcCount;
pub use simulate::DeviceFiles;

/// Keeps devices' readings through outages and power cuts, and answers queries on them.
#[derive(Parser)]
#[command(name = "longhaul", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run nodes, a gateway and simulated devices in one process, with no set-up
    Dev(dev::Args),
    /// Write certificates and configs for nodes and gateways, on loopback or on real hosts
    Init(init::Args),
    /// Run simulated thermostats and trucks against a gateway
    Simulate(simulate::Args),
    /// Run a node
    Node(ConfigArgs),
    /// Join a running cluster with a token from `ring invite`, and run as one of its nodes
    Join(join::Args),
    /// Show the newest reading of each series
    Latest(read::LatestArgs),
    /// Show readings over time, or their aggregates
    Query(read::QueryArgs),
    /// Show readings as they are stored
    Watch(read::WatchArgs),
    /// List devices, and when each was last heard
    Devices(read::DevicesArgs),
    /// List metrics, and when each was last heard
    Metrics(read::MetricsArgs),
    /// Store the readings of a CSV or JSON Lines file
    Import(import::Args),
    /// Write readings as CSV, or as Parquet by day
    Export(export::Args),
    /// Delete a device's readings, or a time range of them, for good
    Delete(delete::Args),
    /// Show the state of nodes and gateways
    Status(status::StatusArgs),
    /// Add, list and revoke gateways
    Gateway(gateways::Args),
    /// Show who owns what, and add, replace or take out nodes
    Ring(ring::Args),
    /// Compare all replicas now, and mend what differs
    Repair(client::Args),
    /// Check every node's files, and fetch what is damaged from other replicas
    Verify(verify::Args),
    /// Copy a running cluster's readings, deletes and catalog to a directory
    Backup(backup::save::Args),
    /// Check a backup, and store it in a cluster of any size
    Restore(backup::restore::Args),
    /// Go on without nodes or a datacenter that are lost for good
    Recover(ring::RecoverArgs),
    /// Flush and merge every node's data, and trim its log
    Compact(client::Args),
    /// Create, list and revoke API tokens
    Token(tokens::TokenArgs),
    /// Create, list and alter keyspaces
    Keyspace(keyspaces::KeyspaceArgs),
    /// Print the script that completes this program's commands in a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Dev(args) => serve(|stop| dev::run(args, stop)),
        Command::Simulate(args) => serve(|stop| simulate::run(args, stop)),
        Command::Init(args) => init::run(&args),
        Command::Node(args) => serve(async |stop| run_node(&args, stop).await),
        Command::Join(args) => serve(|stop| join::run(args, stop)),
        Command::Gateway(args) => gateways::run(args),
        Command::Ring(args) => ring::run(args),
        Command::Repair(args) => ring::repair(&args),
        Command::Verify(args) => verify::run(&args),
        Command::Backup(args) => backup::save::run(&args),
        Command::Restore(args) => backup::restore::run(&args),
        Command::Recover(args) => ring::recover(&args),
        Command::Latest(args) => read::latest(&args),
        Command::Query(args) => read::query(&args),
        Command::Watch(args) => read::watch(&args),
        Command::Devices(args) => read::devices(&args),
        Command::Metrics(args) => read::metrics(&args),
        Command::Import(args) => import::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "longhaul", &mut script);
            longhaul_console::put_bytes(&script)
        }
        Command::Delete(args) => delete::run(&args),
        Command::Status(args) => status::run(&args),
        Command::Compact(args) => status::compact(&args),
        Command::Token(args) => tokens::run(args),
        Command::Keyspace(args) => keyspaces::run(args),
    };
    longhaul_daemon::exit_code(longhaul_console::unless_reader_left(result))
}

async fn run_node(args: &ConfigArgs, stop: CancellationToken) -> anyhow::Result<()> {
    let node = open_node(args).await?;
    longhaul_daemon::announce_ready();
    node.run(stop).await;
    Ok(())
}

async fn open_node(args: &ConfigArgs) -> anyhow::Result<Node> {
    Node::open(args.load()?).await.map_err(|error| args.explain(error))
}

fn serve<F: Future<Output = anyhow::Result<()>>>(
    server: impl FnOnce(CancellationToken) -> F,
) -> anyhow::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(64).build()?;
    runtime.block_on(async { server(longhaul_daemon::become_daemon()?).await })
}
