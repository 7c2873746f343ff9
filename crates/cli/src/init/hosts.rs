//! A cluster on real hosts: one bundle for each machine, with no key or token but its own.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use longhaul_console::{Files, LOOPBACK_HOSTS};
use longhaul_gateway::{DEVICES_FILE, GatewayToml};
use longhaul_tls::{Authority, Identity, KeyAndCertificate, Purpose, SecretHash, new_secret};

use super::machine::{GatewayHost, NodeHost};
use super::{Args, DEFAULT_BASE_PORT, NODE_PORTS};
use crate::node_config::{HTTPS_KEYS, NodeConfig};
use crate::{ClusterFile, NodeEntry};

const MAX_NODES: usize = 256;
/// For the secrets that no machine needs.
const OFFLINE: &str = "offline";
/// Where the packages' units let each program write.
const NODE_DATA: &str = "/var/lib/longhaul";
const GATEWAY_DATA: &str = "/var/lib/longhaul-gateway";
/// From the base port: HTTP, and MQTT over TLS unless that has its usual port.
const GATEWAY_PORTS: [u16; 2] = [60, 62];
const MQTTS_PORT: u16 = 8883;

struct Bundles<'a> {
    args: &'a Args,
    dir: PathBuf,
    ca: Authority,
    files: Files,
}

pub(super) fn write_bundles(args: &Args) -> Result<ClusterFile> {
    check(args)?;
    let (dir, admin_token) = (std::path::absolute(&args.dir)?, new_secret());
    let ca = Authority::new("Longhaul cluster CA", longhaul_daemon::now())?;
    let mut bundles = Bundles { args, dir: dir.clone(), ca, files: Files::default() };
    bundles.add_authority("", "ca", bundles.ca.own());
    let (issuer, hash) = (bundles.ca.new_intermediate()?, SecretHash::of(&admin_token));
    let nodes = named(&args.node).map(|(name, node)| bundles.add_node(name, node, &issuer, hash));
    let nodes = nodes.collect::<Result<Vec<_>>>()?;
    for (index, gateway) in args.gateway.iter().enumerate() {
        // Gateways take turns over the nodes, those of their own datacenter first.
        let (mut near, far): (Vec<_>, Vec<_>) =
            nodes.iter().partition(|node| gateway.dc.as_ref().is_none_or(|dc| node.dc == *dc));
        let turn = index % near.len();
        near.rotate_left(turn);
        bundles.add_gateway(
            gateway,
            &Vec::from_iter(near.into_iter().chain(far).map(|node| node.mqtt.as_str())),
        )?;
    }
    // A gateway's API is on its own loopback, so clients hear of gateways from the nodes.
    let cluster = ClusterFile { ca: dir.join("ca.pem"), admin_token, nodes, gateways: Vec::new() };
    bundles.files.add(&dir.join(ClusterFile::NAME), serde_json::to_string_pretty(&cluster)? + "\n");
    bundles.files.write().map(|()| cluster)
}

pub(super) fn next_steps(args: &Args) -> String {
    let nodes = named(&args.node).map(|(name, node)| (name, &node.hosts, "longhaul"));
    let gateways =
        args.gateway.iter().map(|gateway| (gateway.name.clone(), &gateway.hosts, "longhaul-gateway"));
    let steps = nodes.chain(gateways).map(|(name, hosts, package)| {
        let install = format!("sudo install -o {package} -m 600 {name}/* /etc/{package}/");
        format!("  {}: {install} && sudo systemctl start {package}\n", hosts.first())
    });
    format!(
        "Copy each machine's directory to it, and with the package installed there, run:\n\n{}\nNo machine needs {}: keep it somewhere safe.",
        String::from_iter(steps),
        args.dir.join(OFFLINE).display()
    )
}

/// Nodes are numbered within their datacenters.
fn named(nodes: &[NodeHost]) -> impl Iterator<Item = (String, &NodeHost)> {
    nodes.iter().enumerate().map(|(index, node)| {
        (format!("{}-{}", node.dc, nodes[..=index].iter().filter(|other| other.dc == node.dc).count()), node)
    })
}

fn check(Args { node: nodes, gateway: gateways, .. }: &Args) -> Result<()> {
    ensure!(nodes.len() <= MAX_NODES, "--node: the limit is {MAX_NODES} nodes");
    let (mut hosts, mut names) = (BTreeSet::new(), BTreeSet::from([OFFLINE.to_owned()]));
    let on_loopback = |node: &NodeHost| node.hosts.listen_ip().is_loopback();
    for (name, node) in named(nodes) {
        let host = node.hosts.first();
        ensure!(hosts.insert(host), "--node names {host} twice: each node needs a machine of its own");
        ensure!(
            on_loopback(node) == on_loopback(&nodes[0]),
            "--node: {host} and {} cannot reach each other",
            nodes[0].hosts.first()
        );
        super::check_name(&name).map_err(|_| anyhow::anyhow!("--node: the name {name} is too long"))?;
        names.insert(name);
    }
    for GatewayHost { dc, name, .. } in gateways {
        ensure!(names.insert(name.clone()), "--gateway: the name {name} is taken");
        if let Some(dc) = dc {
            ensure!(
                nodes.iter().any(|node| node.dc == *dc),
                "--gateway {dc}/{name}: no --node is in the datacenter {dc}"
            );
        }
    }
    Ok(())
}

impl Bundles<'_> {
    fn add_node(
        &mut self,
        name: String,
        node: &NodeHost,
        issuer: &KeyAndCertificate,
        hash: SecretHash,
    ) -> Result<NodeEntry> {
        let (home, identity, hosts) =
            (self.dir.join(&name), Identity::Node { name: name.clone() }, &node.hosts);
        self.files.add(&home.join("ca.pem"), self.ca.own().certificate);
        self.files.add_pair(
            &home.join("node"),
            self.ca.issue(&Purpose::Member { identity: &identity, hosts: &hosts.all() })?,
        );
        // With it a node renews certificates and admits others, so the root's key can stay behind.
        self.files.add_pair(&home.join("node-ca"), issuer.clone());

        let ports @ [http, mqtt, ring] = NODE_PORTS.map(|offset| self.args.base_port + offset);
        let founders = Vec::from_iter(self.args.node.iter().map(|founder| founder.hosts.address(ring)));
        let mut ring_keys = format!("address = {:?}\nfounders = {founders:?}", hosts.address(ring));
        ring_keys
            .extend(node.rack.as_deref().map(|rack| format!("\nrack = {}", serde_json::Value::from(rack))));
        let listen = ports.map(|port| SocketAddr::new(hosts.listen_ip(), port).to_string());
        let text = NodeConfig {
            name: &name,
            dc: &node.dc,
            hash,
            data_dir: NODE_DATA,
            listen: listen.each_ref().map(String::as_str),
            authorities: "",
            http_keys: HTTPS_KEYS,
            ring_keys: &ring_keys,
        }
        .text();
        let config = home.join("node.toml");
        self.files.add(&config, text);
        let (http, mqtt) = (format!("https://{}", hosts.address(http)), hosts.address(mqtt));
        Ok(NodeEntry { name, dc: node.dc.clone(), config, data: NODE_DATA.into(), http, mqtt })
    }

    fn add_gateway(&mut self, GatewayHost { name, hosts, .. }: &GatewayHost, uplink: &[&str]) -> Result<()> {
        let (home, keyspace, token) = (self.dir.join(name), &self.args.keyspace, new_secret());
        let identity = Identity::Gateway { name: name.clone(), keyspace: keyspace.clone() };
        self.files.add(&home.join("ca.pem"), self.ca.own().certificate);
        self.files.add_pair(
            &home.join("uplink"),
            self.ca.issue(&Purpose::Member { identity: &identity, hosts: &[] })?,
        );
        // Authorities of its own, so that a stolen board is of no use at another site.
        let (gateway_ca, device_ca) = Authority::new_for_gateway(longhaul_daemon::now())?;
        let dialled = [hosts.all(), LOOPBACK_HOSTS.into()].concat();
        self.files
            .add_pair(&home.join("mqtts"), gateway_ca.issue(&Purpose::Listener { name, hosts: &dialled })?);
        self.add_authority(name, "gateway-ca", gateway_ca.own());
        self.add_authority(name, "device-ca", device_ca.own());
        self.files.add(&home.join(DEVICES_FILE), String::new());

        let [http, mqtts] = GATEWAY_PORTS.map(|offset| self.args.base_port + offset);
        let mqtts = if self.args.base_port == DEFAULT_BASE_PORT { MQTTS_PORT } else { mqtts };
        let listen = [(Ipv4Addr::LOCALHOST.into(), http), (hosts.listen_ip(), mqtts)]
            .map(|at| SocketAddr::from(at).to_string());
        let text = GatewayToml {
            name,
            keyspace: keyspace.main(),
            hash: SecretHash::of(&token),
            data_dir: GATEWAY_DATA,
            listen: listen.each_ref().map(String::as_str),
            plain: None,
            authorities: "",
            uplink,
        }
        .text();
        self.files.add(&home.join("gateway.toml"), text);
        self.files.add(&self.dir.join(OFFLINE).join(name).join("token"), token + "\n");
        Ok(())
    }

    /// Only its certificate goes into the bundle.
    fn add_authority(
        &mut self,
        bundle: &str,
        stem: &str,
        KeyAndCertificate { certificate, key }: KeyAndCertificate,
    ) {
        self.files.add(&self.dir.join(bundle).join(stem).with_extension("pem"), certificate);
        self.files.add(&self.dir.join(OFFLINE).join(bundle).join(stem).with_extension("key"), key);
    }
}
