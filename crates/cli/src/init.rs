//! `longhaul init`: all the files of a loopback cluster.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use longhaul_console::{Files, LOOPBACK_HOSTS, say};
use longhaul_core::{KeyspaceName, Keyspaces};
use longhaul_gateway::{DEVICES_FILE, GatewayToml};
use longhaul_tls::{Authority, Identity, Purpose, SecretHash, new_secret};

use crate::node_config::NodeConfig;
use crate::{ClusterFile, DcCount, GatewayEntry, NodeEntry};

pub(crate) const DEFAULT_BASE_PORT: u16 = 7400;
pub(crate) const BASE_PORTS: std::ops::RangeInclusive<i64> = 1..=65436;
const PORTS_EACH: u16 = 4;
/// From a node's first port: HTTP, MQTT and the ring.
pub(crate) const NODE_PORTS: [u16; 3] = [0, 1, 2];
/// Nodes' ports lie below this offset.
const FIRST_GATEWAY_OFFSET: u16 = 60;

const SHARED_DEVICE: &str = "[device]\ncertificate = \"any\"\npublishes_as = [\"*\"]\n";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the files go. Nothing is overwritten
    pub(crate) dir: PathBuf,
    /// A datacenter and its number of nodes; may be repeated
    #[arg(long, value_name = "NAME:COUNT", default_value = "eu:1")]
    pub(crate) dc: Vec<DcCount>,
    /// The number of gateways
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(0..=10))]
    pub(crate) gateways: u16,
    /// The first of 100 ports
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_BASE_PORT, value_parser = clap::value_parser!(u16).range(BASE_PORTS))]
    pub(crate) base_port: u16,
    /// The keyspace that the gateways' certificates grant, or several with commas between
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub(crate) keyspace: Keyspaces,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let cluster = write_cluster(args)?;
    say(format!("Wrote {}. Start these:\n", args.dir.join(ClusterFile::NAME).display()))?;
    cluster
        .nodes
        .iter()
        .try_for_each(|node| say(format!("  longhaul node --config {}", node.config.display())))?;
    cluster
        .gateways
        .iter()
        .try_for_each(|gateway| say(format!("  longhaul-gateway --config {}", gateway.config.display())))?;
    if cluster.nodes.len() > 1 {
        say("\nThe cluster forms once all its nodes have started.")?;
    }
    Ok(())
}

pub(crate) fn write_cluster(args: &Args) -> Result<ClusterFile> {
    let (names, dir) = (node_names(&args.dc)?, std::path::absolute(&args.dir)?);
    let (mut files, admin_token) = (Files::default(), new_secret());
    let hash = SecretHash::of(&admin_token);
    let address = |offset: u16| format!("127.0.0.1:{}", args.base_port + offset);

    // Three authorities, so that a device can pass for no gateway, and a gateway's listener for no node.
    let (cluster_ca, gateway_ca, device_ca) = (
        Authority::new("Longhaul cluster CA", longhaul_daemon::now())?,
        Authority::new("Longhaul gateway CA", longhaul_daemon::now())?,
        Authority::new("Longhaul device CA", longhaul_daemon::now())?,
    );
    files.add_pair(&dir.join("ca"), cluster_ca.own());
    files.add_pair(&dir.join("gateway-ca"), gateway_ca.own());
    files.add_pair(&dir.join("device-ca"), device_ca.own());
    files.add_pair(&dir.join("device"), device_ca.issue(&Purpose::Device { name: "device" })?);
    files.add_pair(&dir.join("node-ca"), cluster_ca.new_intermediate()?);

    let (mut nodes, addresses) =
        (Vec::new(), |index: u16| NODE_PORTS.map(|port| address(PORTS_EACH * index + port)));
    let founders = Vec::from_iter((0..names.len() as u16).map(|index| addresses(index)[2].clone()));
    for ((name, dc), index) in names.iter().cloned().zip(0..) {
        let [http, mqtt, ring] = addresses(index);
        let (home, identity) = (dir.join(&name), Identity::Node { name: name.clone() });
        files.add_pair(
            &home.join("node"),
            cluster_ca.issue(&Purpose::Member { identity: &identity, hosts: &LOOPBACK_HOSTS })?,
        );
        let (config, ring_keys) = (home.join("node.toml"), format!("founders = {founders:?}"));
        let listen = [&http, &mqtt, &ring].map(String::as_str);
        files.add(
            &config,
            NodeConfig {
                name: &name,
                dc: &dc,
                hash,
                listen,
                authorities: "../",
                http_keys: "",
                ring_keys: &ring_keys,
            }
            .text(),
        );
        nodes.push(NodeEntry {
            name,
            dc,
            config,
            data: home.join("data"),
            http: format!("http://{http}"),
            mqtt,
        });
    }

    let mut gateways = Vec::new();
    for index in 0..args.gateways {
        let name = format!("gateway-{}", index + 1);
        let [http, mqtt, mqtts] =
            [0, 1, 2].map(|port| address(FIRST_GATEWAY_OFFSET + PORTS_EACH * index + port));
        let (home, identity) =
            (dir.join(&name), Identity::Gateway { name: name.clone(), keyspace: args.keyspace.clone() });
        files.add_pair(
            &home.join("uplink"),
            cluster_ca.issue(&Purpose::Member { identity: &identity, hosts: &[] })?,
        );
        files.add_pair(
            &home.join("mqtts"),
            gateway_ca.issue(&Purpose::Listener { name: &name, hosts: &LOOPBACK_HOSTS })?,
        );
        let config = home.join("gateway.toml");
        let (keyspace, uplink) = (args.keyspace.main(), uplink_of(index.into(), &args.dc, &nodes));
        let (listen, authorities) = ([&http, &mqtts].map(String::as_str), "../");
        let text = GatewayToml {
            name: &name,
            keyspace,
            hash,
            listen,
            plain: Some(&mqtt),
            authorities,
            uplink: &uplink,
        }
        .text();
        files.add(&config, text);
        files.add(&home.join(DEVICES_FILE), SHARED_DEVICE.into());
        gateways.push(GatewayEntry {
            name,
            config,
            data: home.join("data"),
            http: format!("http://{http}"),
            mqtt,
            mqtts,
        });
    }
    let cluster = ClusterFile { ca: dir.join("ca.pem"), admin_token, nodes, gateways };
    files.add(&dir.join(ClusterFile::NAME), serde_json::to_string_pretty(&cluster)? + "\n");
    files.write().map(|()| cluster)
}

/// Each node's name and datacenter.
fn node_names(datacenters: &[DcCount]) -> Result<Vec<(String, String)>> {
    DcCount::require_distinct("--dc", datacenters)?;
    let mut names = Vec::new();
    for DcCount { name, count } in datacenters {
        ensure!(
            KeyspaceName::check(name).is_ok(),
            "--dc {name}: use lower-case letters, digits, `_` and `-`, starting with a letter"
        );
        ensure!(name != "gateway", "--dc gateway: nodes would have gateways' names, so choose another");
        names.extend((1..=*count).map(|number| (format!("{name}-{number}"), name.clone())));
    }
    let most = FIRST_GATEWAY_OFFSET / PORTS_EACH;
    ensure!(names.len() <= usize::from(most), "--dc: there are ports for {most} nodes at most");
    Ok(names)
}

/// Gateways take turns over the datacenters, and over the nodes of each. The rest are fallbacks, near ones first.
fn uplink_of<'a>(gateway: usize, datacenters: &[DcCount], nodes: &'a [NodeEntry]) -> Vec<&'a str> {
    let home = &datacenters[gateway % datacenters.len()];
    let (mut near, far): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.dc == home.name);
    near.rotate_left(gateway / datacenters.len() % usize::from(home.count));
    near.into_iter().chain(far).map(|node| node.mqtt.as_str()).collect()
}
