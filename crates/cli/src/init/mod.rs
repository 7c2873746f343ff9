//! `longhaul init`: all the files of a new cluster.

mod hosts;
mod loopback;
mod machine;

use std::path::PathBuf;

use anyhow::Result;
use longhaul_console::say;
use longhaul_core::{KeyspaceName, Keyspaces};

use crate::{ClusterFile, DcCount};
pub(crate) use loopback::write_cluster;
use machine::{GatewayHost, NodeHost};

pub(crate) const DEFAULT_BASE_PORT: u16 = 7400;
pub(crate) const BASE_PORTS: std::ops::RangeInclusive<i64> = 1..=65436;
/// From a node's first port: HTTP, MQTT and the ring.
pub(crate) const NODE_PORTS: [u16; 3] = [0, 1, 2];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the files go. Nothing is overwritten
    pub(crate) dir: PathBuf,
    /// A datacenter and its number of nodes, on loopback; may be repeated
    #[arg(long, value_name = "NAME:COUNT", default_value = "eu:1")]
    pub(crate) dc: Vec<DcCount>,
    /// The number of gateways on loopback
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(0..=10))]
    pub(crate) gateways: u16,
    /// A node on a real host, as in eu/rack-a=10.0.0.1,db1.example.com. The others dial the first name, and the
    /// certificate has all; may be repeated
    #[arg(long, value_name = "DC[/RACK]=HOST[,HOST…]", conflicts_with_all = ["dc", "gateways"])]
    pub(crate) node: Vec<NodeHost>,
    /// A gateway on a real host, with the names that its devices dial, as in eu/barn=192.168.1.10; may be repeated
    #[arg(long, value_name = "[DC/]NAME=HOST[,HOST…]", requires = "node")]
    pub(crate) gateway: Vec<GatewayHost>,
    /// The first of 100 ports
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_BASE_PORT, value_parser = clap::value_parser!(u16).range(BASE_PORTS))]
    pub(crate) base_port: u16,
    /// The keyspace that the gateways' certificates grant, or several with commas between
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub(crate) keyspace: Keyspaces,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (cluster, steps) = if args.node.is_empty() {
        let cluster = write_cluster(args)?;
        let nodes =
            cluster.nodes.iter().map(|node| format!("  longhaul node --config {}\n", node.config.display()));
        let gateways = cluster
            .gateways
            .iter()
            .map(|gateway| format!("  longhaul-gateway --config {}\n", gateway.config.display()));
        let steps = format!("Start these:\n\n{}", String::from_iter(nodes.chain(gateways)));
        (cluster, steps)
    } else {
        (hosts::write_bundles(args)?, hosts::next_steps(args))
    };
    say(format!("Wrote {}. {}", args.dir.join(ClusterFile::NAME).display(), steps.trim_end()))?;
    if cluster.nodes.len() > 1 {
        say("\nThe cluster forms once all its nodes have started.")?;
    }
    Ok(())
}

fn check_name(name: &str) -> Result<(), &'static str> {
    KeyspaceName::check(name)
        .map_err(|_| "use lower-case letters, digits, `_` and `-`, starting with a letter")
}
