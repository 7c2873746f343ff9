//! The programs as an operator meets them.

use std::process::Command;

use super::*;

#[test]
fn dev_shows_live_readings_and_keeps_its_data() {
    let ports = cluster();
    let start = |log| {
        let mut dev = Command::new(&ports.programs.longhaul);
        let dev = Process::spawn(
            dev.args(["dev", "--base-port", &ports.base_port.to_string()]).current_dir(ports.path("")),
            &ports.path(log),
        );
        eventually("it shows readings", || {
            ["thermostat-2", "truck-2", "rpm="].iter().all(|word| dev.log().contains(word))
        });
        dev
    };
    let oldest = || {
        run(Command::new(&ports.programs.longhaul)
            .args(["query", "truck-1", "--limit", "5"])
            .current_dir(ports.path("")))
        .unwrap()
    };
    let dev = start("first.log");
    let before = oldest();
    assert_mentions(&before, &["coolant", "speed"]);
    assert!(dev.terminate().success());
    let _dev = start("second.log");
    assert_eq!(oldest(), before);
}

#[test]
fn clients_print_tables_and_json_and_keep_control_characters_off_the_terminal() {
    let (cluster, _node, _gateway) = running();
    let mut device = cluster.device(V5);
    device.publish_all(numbered(0..25_000), 500);
    device.publish("sensors/e", r#"{"ts": 1700000000, "note": "\u001b[2J"}"#, &[("ack", "cluster")]);
    let table = "DEVICE  METRIC  TIME                  VALUE\n\
                 d       n       2023-11-15T05:09:59Z  24999\n\
                 e       note    2023-11-14T22:13:20Z  \\u{1b}[2J\n";
    assert_eq!(cluster.cli(&["latest"]).unwrap(), table);

    let json = |args: &[&str]| {
        serde_json::from_str::<Value>(&cluster.cli(&[args, &["--json"]].concat()).unwrap()).unwrap()
    };
    assert_eq!(json(&["query", "d"])["readings"].as_array().unwrap().len(), 25_000);
    assert_eq!(
        json(&["query", "d", "--order", "desc", "--to", "1700000005", "--limit", "1"])["readings"][0]["value"],
        4
    );
    assert_eq!(json(&["latest", "nobody"]), json!({"readings": [], "next": null}));
    assert_eq!(json(&["status"])["gateways"][0]["readings"]["forwarded"], 25_001);
    let storage = &json(&["compact"])["nodes"][0]["storage"];
    assert_eq!(
        [&storage["log_bytes"], &storage["memtable_bytes"], &storage["segment_readings"]],
        [0, 0, 25_001]
    );
}

#[test]
fn sigterm_stops_cleanly_under_load_and_loses_nothing() {
    let (cluster, node, gateway) = running();
    let mut device = cluster.device(V311);
    let acknowledged = std::thread::scope(|scope| {
        let publisher = scope.spawn(|| device.publish_all(numbered(0..5_000_000), 100));
        eventually("readings flow", || cluster.gateway.ledger()["forwarded"].as_u64() > Some(1000));
        assert!(node.terminate().success() && gateway.terminate().success());
        publisher.join().unwrap()
    });
    let (_node, _gateway) = (cluster.start_node(&[]), cluster.start_gateway(&[]));
    cluster.gateway.drained();
    let stored = cluster.node.values("/v1/readings?device=d&limit=100000");
    assert!(stored.as_array().unwrap()[..acknowledged] == Vec::from_iter(0..acknowledged));
}

#[test]
fn a_second_process_on_one_data_directory_is_refused() {
    let (cluster, _node, _gateway) = running();
    for mut second in [cluster.node_command(&[]), cluster.gateway_command(0, &[])] {
        assert_mentions(run(&mut second).unwrap_err(), &["`data_dir`", "already in use by another process"]);
    }
    assert_eq!(cluster.device(V5).publish("sensors/d/n", "1", &[("ack", "cluster")]), 0);
}

#[test]
fn a_config_error_names_the_file_the_key_and_the_remedy() {
    let cluster = cluster();
    let cases = [
        ("spool.max_byte=1", "`spool.max_byte`", "expected `max_bytes`"),
        ("spool.max_bytes=lots", "`spool.max_bytes`", "such as"),
        ("spool.max_bytes=10", "`spool.max_bytes`", "at least 64.0 KiB"),
        ("uplink.nodes=[\"nowhere\"]", "`uplink.nodes`", "host:port"),
        ("uplink.cert=missing.pem", "`uplink.cert`", "Give a PEM file"),
        ("defaults.consistency=most", "`defaults.consistency`", "LOCAL_QUORUM"),
    ];
    for (setting, key, remedy) in cases {
        assert_mentions(
            run(&mut cluster.gateway_command(0, &[setting])).unwrap_err(),
            &["gateway.toml", key, remedy],
        );
    }
}

#[test]
fn init_never_overwrites_and_sends_gateways_to_their_own_datacenters() {
    let cluster = cluster();
    let init = |dir: &str, args: &[&str]| {
        run(Command::new(&cluster.programs.longhaul).arg("init").arg(cluster.path(dir)).args(args))
            .unwrap_err()
    };
    let key = std::fs::read(cluster.path("ca.key")).unwrap();
    assert_mentions(init("", &[]), &["cluster.json exists already"]);
    assert_eq!(std::fs::read(cluster.path("ca.key")).unwrap(), key);
    assert_mentions(init("twice", &["--dc", "eu:1", "--dc", "eu:2"]), &["eu twice"]);
    assert_mentions(init("many", &["--dc", "eu:16"]), &["15 nodes"]);

    let several = Cluster::with_datacenters(&cluster.programs, &["eu:2", "us:1"]);
    assert_eq!(Vec::from_iter(several.file.nodes.iter().map(|node| &node.name)), ["eu-1", "eu-2", "us-1"]);
    let second_gateway = std::fs::read_to_string(&several.file.gateways[1].config).unwrap();
    assert_mentions(second_gateway, &[&format!("nodes = [\"{}\", ", several.file.nodes[2].mqtt)]);
}

#[test]
fn keyspaces_are_created_listed_and_altered() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let create = |args: &[&str]| cluster.cli(&[&["keyspace", "create", "fleet"], args].concat());
    assert_mentions(create(&["--replicas", "us:1"]).unwrap_err(), &["no datacenter \"us\""]);
    create(&["--replicas", "eu:1", "--bucket", "1h", "--ttl", "30d"]).unwrap();
    assert_mentions(create(&[]).unwrap_err(), &["exists already"]);
    cluster.cli(&["keyspace", "alter", "fleet", "--ttl", "1m", "--consistency", "one"]).unwrap();
    let listed = cluster.cli(&["keyspace", "list"]).unwrap();
    assert_eq!(
        Vec::from_iter(listed.lines().last().unwrap().split_whitespace()),
        ["fleet", "eu:1", "1h", "1m", "ONE"]
    );
    assert_eq!(post(&cluster.node, "keyspace=fleet", "d", now_seconds() - 90, 1).1["expired"], 1);
}
