//! A cluster on this machine alone, with anonymous publishing and one token for everything.

use anyhow::{Result, ensure};
use longhaul_console::{Files, LOOPBACK_HOSTS};
use longhaul_gateway::{DEVICES_FILE, GatewayToml};
use longhaul_tls::{Authority, Identity, Purpose, SecretHash, new_secret};

use super::{Args, NODE_PORTS, check_name};
use crate::node_config::NodeConfig;
use crate::{ClusterFile, DcCount, GatewayEntry, NodeEntry};

const PORTS_EACH: u16 = 4;
/// Nodes' ports lie below this offset.
const FIRST_GATEWAY_OFFSET: u16 = 60;

const SHARED_DEVICE: &str = "[device]\ncertificate = \"any\"\npublishes_as = [\"*\"]\n";

pub(crate) fn write_cluster(args: &Args) -> Result<ClusterFile> {
    let (names, dir) = (node_names(&args.dc)?, std::path::absolute(&args.dir)?);
    let (mut files, admin_token) = (Files::default(), new_secret());
    let hash = SecretHash::of(&admin_token);
    let address = |offset: u16| format!("127.0.0.1:{}", args.base_port + offset);

    // Three authorities, so that a device can pass for no gateway, and a gateway's listener for no node.
    let cluster_ca = Authority::new("Longhaul cluster CA", longhaul_daemon::now())?;
    let (gateway_ca, device_ca) = Authority::new_for_gateway(longhaul_daemon::now())?;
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
                data_dir: "data",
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
            data_dir: "data",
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
        check_name(name).map_err(|problem| anyhow::anyhow!("--dc {name}: {problem}"))?;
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
