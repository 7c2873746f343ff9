//! `longhaul join`: from a token to a running node.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use longhaul_daemon::ConfigArgs;
use longhaul_node::enrol::JoinToken;
use longhaul_tls::SecretHash;
use tokio_util::sync::CancellationToken;

use crate::init::{BASE_PORTS, DEFAULT_BASE_PORT, NODE_PORTS};
use crate::node_config::{HTTPS_KEYS, NodeConfig};
use longhaul_console::{Files, LOOPBACK_HOSTS, data_dir_setting, own_key};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What `longhaul ring invite` printed
    #[arg(env = "LONGHAUL_JOIN_TOKEN", hide_env_values = true)]
    token: String,
    /// Where the node's config, certificates and data go [default: the node's name]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Where its data goes instead
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Write the config and certificates, and leave starting the node to systemd or to you
    #[arg(long)]
    config_only: bool,
    /// The address of this machine that the other nodes, gateways and clients reach
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    listen: IpAddr,
    /// A name that clients and gateways dial, for the certificate; may be repeated
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// The first of three ports: HTTP, MQTT and the ring
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_BASE_PORT, value_parser = clap::value_parser!(u16).range(BASE_PORTS))]
    base_port: u16,
    /// Copies of a partition go to different racks
    #[arg(long)]
    rack: Option<String>,
    /// Its weight among the nodes of its datacenter [default: 100]
    #[arg(long)]
    capacity: Option<NonZeroU16>,
}

pub(crate) async fn run(args: Args, stop: CancellationToken) -> Result<()> {
    let token = JoinToken::parse(&args.token)?;
    let config = args.dir.clone().unwrap_or_else(|| token.0.name.clone().into()).join("node.toml");
    let is_new = !config.exists();
    if is_new {
        let Some(enrolled) = stop.run_until_cancelled(enrol(&args, &token, &config)).await else {
            return Ok(());
        };
        enrolled?;
    }
    let file = ConfigArgs { config, set: Vec::new() };
    let name: serde_json::Value = file.load()?;
    ensure!(
        name["name"] == token.0.name,
        "{} is the config of {}: name another --dir",
        file.config.display(),
        name["name"]
    );
    if !is_new {
        // A node that was taken out comes back with its old key and config. A member has no use for the token.
        let key = own_key(&file.config.with_file_name("node.key"))?;
        if let Some(Err(cause)) = stop.run_until_cancelled(token.enrol(&key, Vec::new())).await {
            eprintln!("The node starts without the token: {cause}");
        }
    }
    eprintln!("From now on, start this node with: longhaul node --config {}", file.config.display());
    if args.config_only { Ok(()) } else { crate::run_node(&file, stop).await }
}

/// The config is written last, and the key first, so that a run which is cut short can be repeated.
async fn enrol(args: &Args, token: &JoinToken, config: &Path) -> Result<()> {
    ensure!(
        !args.listen.is_unspecified(),
        "--listen {}: name the address that other nodes reach",
        args.listen
    );
    let listen = NODE_PORTS.map(|port| SocketAddr::new(args.listen, args.base_port + port));
    for address in listen {
        std::net::TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address}: choose another --listen or --base-port"))?;
    }
    let (key, mut files) = (own_key(&config.with_file_name("node.key"))?, Files::default());
    let data_dir = data_dir_setting(args.data_dir.as_deref())?;
    let is_loopback = args.listen.is_loopback();
    ensure!(
        !is_loopback || token.is_for_loopback(),
        "the cluster's nodes cannot reach {}: name this machine's address with --listen",
        args.listen
    );
    let own = LOOPBACK_HOSTS
        .into_iter()
        .filter(|_| is_loopback)
        .map(str::to_owned)
        .chain([args.listen.to_string()]);
    let enrolment = token.enrol(&key, own.chain(args.host.iter().cloned()).collect()).await?;

    let (rack, capacity) = enrolment.rack_and_capacity.unzip();
    let mut ring_keys = format!("seeds = {:?}", enrolment.seeds);
    ring_keys
        .extend(args.rack.clone().or(rack).map(|rack| format!("\nrack = {}", serde_json::Value::from(rack))));
    ring_keys.extend(args.capacity.or(capacity).map(|capacity| format!("\ncapacity = {capacity}")));
    let listen = listen.map(|address| address.to_string());
    let text = NodeConfig {
        name: &token.0.name,
        dc: &enrolment.dc,
        hash: SecretHash(enrolment.admin_token_sha256),
        data_dir: &data_dir,
        listen: listen.each_ref().map(String::as_str),
        authorities: "",
        http_keys: if is_loopback { "" } else { HTTPS_KEYS },
        ring_keys: &ring_keys,
    }
    .text();
    files.add(&config.with_file_name("ca.pem"), token.0.ca.clone());
    files.add(&config.with_file_name("node.pem"), enrolment.certificate);
    files.add_pair(&config.with_file_name("node-ca"), enrolment.issuer);
    files.add(config, text);
    files.write()
}
