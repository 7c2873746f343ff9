//! Enrolling gateways, renewing certificates, and revoking.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use longhaul_codec::uplink::{BATCH_TOPIC, Batch};
use longhaul_tls::{Certificate, Token};

use super::*;

const SHORT_LIVED: &str = "ring.issuer.lifetime=4s";

struct Barn<'a> {
    cluster: &'a Cluster,
    api: Api,
    password: String,
}

impl<'a> Barn<'a> {
    fn enroll(cluster: &'a Cluster, token: &str) -> Self {
        let api = cluster.enroll("barn", token).unwrap();
        let password =
            run(&mut cluster.enrolled_command("barn", &["device", "add", "d"])).unwrap().trim().into();
        Self { cluster, api, password }
    }

    fn start(&self) -> Process {
        Process::spawn(&mut self.cluster.enrolled_command("barn", &[]), &self.cluster.path("barn.log"))
            .ready_when(|| self.api.is_healthy())
    }

    fn publish(&self, numbers: std::ops::Range<i64>) {
        let (address, tls) =
            (&self.cluster.file.gateways[1].mqtts, self.cluster.tls("barn/gateway-ca.pem", None));
        let mut device = Device::log_in(address, tls, V311, ("", true), Some(("d", &self.password))).unwrap();
        assert_eq!(device.publish_all(numbered(numbers.clone()), 50), numbers.count());
    }

    fn wait_for_error(&self, part: &str) {
        eventually(part, || self.api.get("/v1/status")["uplink_error"].to_string().contains(part));
    }
}

fn add(cluster: &Cluster) -> String {
    cluster.cli(&["gateway", "add", "barn"]).unwrap()
}

fn wait_past_the_end(cluster: &Cluster, certificate: &str) {
    let last =
        Certificate::from_pem(&fs::read_to_string(cluster.path(certificate)).unwrap()).unwrap().valid.last;
    eventually("the certificate has ended", || longhaul_daemon::now() > last.plus_micros(1_000_000));
}

/// Whether a node gives a receipt to the holder of these files.
fn gets_a_receipt(cluster: &Cluster, stem: &str) -> bool {
    let tls = cluster.tls("ca.pem", Some(stem.as_ref()));
    Device::try_connect(&cluster.file.nodes[0].mqtt, tls, V5, "x", true).is_ok_and(|mut link| {
        link.start_publish(0, BATCH_TOPIC, Batch { id: 0, writes: Vec::new() }.encode(), &[]).unwrap();
        link.receive().is_ok_and(|(kind, _)| kind == 0x30)
    })
}

#[test]
fn a_token_enrols_one_gateway_once_and_is_good_for_nothing_else() {
    let cluster = cluster();
    let node = cluster.start_node(&[]);
    cluster.cli(&["keyspace", "create", "farm"]).unwrap();
    assert_mentions(cluster.cli(&["gateway", "add", "../x"]).unwrap_err(), &["a gateway's name is"]);
    assert_mentions(
        cluster.cli(&["gateway", "add", "barn", "--keyspace", "typo"]).unwrap_err(),
        &["no keyspace"],
    );
    let (replaced, token) =
        (add(&cluster), cluster.cli(&["gateway", "add", "barn", "--keyspace", "farm"]).unwrap());
    let refusal = |token: &str| cluster.enroll("other", token).err().unwrap();
    assert_mentions(refusal(&replaced), &["used, replaced or revoked"]);
    assert_mentions(refusal(&token[..token.len() / 2]), &["no whole token"]);
    let credential = Token::parse(&token, Token::FOR_GATEWAY).unwrap().credential;
    fs::write(cluster.path("token.pem"), credential.certificate)
        .and(fs::write(cluster.path("token.key"), credential.key))
        .unwrap();
    assert_eq!(["token", "gateway-1/uplink"].map(|stem| gets_a_receipt(&cluster, stem)), [false, true]);

    let barn = Barn::enroll(&cluster, &token);
    // A run that was cut short before the config may be repeated.
    fs::remove_file(cluster.path("barn/gateway.toml")).unwrap();
    let barn = Barn { api: cluster.enroll("barn", &token).unwrap(), ..barn };
    assert_mentions(refusal(&token), &["used, replaced or revoked"]);
    assert_mentions(cluster.cli(&["gateway", "add", "barn"]).unwrap_err(), &["revoke it first"]);
    let gateway = barn.start();
    barn.publish(0..10);
    barn.api.drained();
    assert_eq!(cluster.node.values("/v1/readings?keyspace=farm&device=d"), Value::from_iter(0..10));

    // It is closed by default, and has a token of its own.
    assert!(
        Device::try_connect(
            &cluster.file.gateways[1].mqtts,
            cluster.tls("barn/gateway-ca.pem", None),
            V5,
            "",
            true
        )
        .is_err()
    );
    assert_eq!(Api::new(&barn.api.url, &cluster.file.admin_token).call("GET", "/v1/status", "").0, 401);
    for name in ["uplink.key", "device-ca.key", "devices.toml"] {
        assert_eq!(
            fs::metadata(cluster.path("barn").join(name)).unwrap().permissions().mode() & 0o777,
            0o600,
            "{name}"
        );
    }
    let visible =
        node.log() + &gateway.log() + &fs::read_to_string(cluster.path("barn/devices.toml")).unwrap();
    cluster.cli(&["gateway", "revoke", "barn"]).unwrap();
    add(&cluster);
    assert_eq!(cluster.node.get("/v1/gateways")["gateways"][0]["keyspace"], "farm");
    assert!(!visible.contains(token.trim()) && !visible.contains(&barn.password));
}

#[test]
fn c3_a_gateway_that_was_offline_past_its_certificate_s_end_renews_and_drains() {
    let cluster = cluster();
    let node = cluster.start_node(&[SHORT_LIVED]);
    let (barn, ()) = (Barn::enroll(&cluster, &add(&cluster)), node.kill());
    let gateway = barn.start();
    barn.publish(0..100);
    wait_past_the_end(&cluster, "barn/uplink.pem");
    barn.publish(100..200);

    let _node = cluster.start_node(&[SHORT_LIVED]);
    assert!(!gets_a_receipt(&cluster, "barn/uplink"));
    assert_eq!(barn.api.drained()["forwarded"], 200);
    // It goes on renewing while it is connected, and after it has lost its data directory.
    wait_past_the_end(&cluster, "barn/data/uplink.pem");
    barn.publish(200..300);
    barn.api.drained();
    gateway.kill();
    fs::remove_dir_all(cluster.path("barn/data")).unwrap();
    let _gateway = barn.start();
    barn.publish(300..400);
    barn.api.drained();
    assert_eq!(cluster.node.values("/v1/readings?device=d"), Value::from_iter(0..400));
}

#[test]
fn c3_a_revoked_gateway_is_cut_off_and_cannot_renew_and_keeps_its_readings_for_a_new_key() {
    let cluster = cluster();
    let _node = cluster.start_node(&[SHORT_LIVED]);
    let barn = Barn::enroll(&cluster, &add(&cluster));
    let _gateway = barn.start();
    barn.publish(0..10);
    barn.api.drained();
    assert_mentions(cluster.cli(&["gateway", "revoke", "typo"]).unwrap_err(), &["no gateway"]);
    cluster.cli(&["gateway", "revoke", "barn"]).unwrap();
    barn.wait_for_error("revoked");
    barn.publish(10..20);
    wait_past_the_end(&cluster, "barn/uplink.pem");
    let token = add(&cluster);
    assert_mentions(
        run(&mut cluster.enrolled_command("barn", &["doctor"])).unwrap_err(),
        &["1 of the checks failed"],
    );
    assert_eq!(cluster.node.values("/v1/readings?device=d"), Value::from_iter(0..10));

    for kind in ["pem", "key"] {
        fs::copy(cluster.path(&format!("barn/uplink.{kind}")), cluster.path(&format!("old.{kind}"))).unwrap();
    }
    run(&mut cluster.enrolled_command("barn", &["enroll", &token])).unwrap();
    barn.api.drained();
    assert_eq!(cluster.node.values("/v1/readings?device=d"), Value::from_iter(0..20));
    let old = cluster.tls("ca.pem", Some("old".as_ref()));
    assert!(Device::try_connect(&cluster.file.nodes[0].mqtt, old, V5, "x", true).is_err());
}

#[test]
fn revoking_closes_an_idle_connection_and_a_node_that_was_away_learns_of_it() {
    let cluster = Cluster::with_datacenters(&cluster().programs, &["eu:3"]);
    let mut nodes = cluster.start_nodes(&[]);
    eventually("the cluster has formed", || cluster.cli(&["keyspace", "list"]).is_ok());
    let connect = |node: usize| {
        Device::try_connect(
            &cluster.file.nodes[node].mqtt,
            cluster.tls("ca.pem", Some("gateway-1/uplink".as_ref())),
            V5,
            "x",
            true,
        )
    };
    let mut links = [1, 2].map(|node| connect(node).unwrap());
    let away = nodes[2].take().unwrap();
    away.freeze();
    eventually("it is revoked", || {
        cluster
            .cli(&[
                "gateway",
                "revoke",
                "gateway-1",
                "--unknown",
                "--url",
                &cluster.node.url,
                "--token",
                &cluster.file.admin_token,
            ])
            .is_ok()
    });
    links[0].expect_close();
    away.thaw();
    links[1].expect_close();
    assert!((0..3).all(|node| connect(node).is_err()));
}

#[test]
fn nodes_renew_their_own_certificates_also_after_the_end() {
    let cluster = Cluster::with_datacenters(&cluster().programs, &["eu:2"]);
    let root = longhaul_tls::Own::new(cluster.path("ca.pem"), cluster.path("ca.key")).read().unwrap();
    let root = longhaul_tls::Authority::open(root).unwrap().with_lifetime(std::time::Duration::ZERO);
    for path in ["eu-1/node.pem", "eu-2/node.pem"] {
        let own = Certificate::from_pem(&fs::read_to_string(cluster.path(path)).unwrap()).unwrap();
        fs::write(cluster.path(path), root.renew(&own).unwrap()).unwrap();
    }
    wait_past_the_end(&cluster, "eu-2/node.pem");
    let (_nodes, _gateway) = (cluster.start_nodes(&[SHORT_LIVED]), cluster.start_gateway(&[]));
    let write = || {
        assert_eq!(
            cluster.device(V5).publish("sensors/d/n", "1", &[("ack", "cluster"), ("consistency", "ALL")]),
            0
        )
    };
    write();
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert!(gets_a_receipt(&cluster, "gateway-2/uplink"));
    write();
}
