//! Whole data directories and a backup, as each format version wrote them. `tests/golden/N` is never changed.

use super::*;

/// One for each version of a data directory.
const VERSIONS: [&str; 1] = ["1"];
const THEN: i64 = 1_700_000_000;

fn golden(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("golden").join(version)
}

fn write_all(files: BTreeMap<PathBuf, Vec<u8>>, dir: &Path) {
    for (path, bytes) in files {
        fs::create_dir_all(dir.join(&path).parent().unwrap()).unwrap();
        fs::write(dir.join(path), bytes).unwrap();
    }
}

/// A cluster that has not started, with that version's data.
fn cluster_of(version: &str) -> Cluster {
    let cluster = cluster();
    write_all(contents_of(&golden(version).join("node")), &cluster.file.nodes[0].data);
    write_all(contents_of(&golden(version).join("gateway")), &cluster.file.gateways[0].data);
    cluster
}

/// Long enough to be packed, and of every type.
fn values() -> Vec<Value> {
    let numbers = (0..400).map(|n| if n % 2 == 0 { json!(n * n) } else { json!(f64::from(n) / 7.0) });
    numbers.chain([json!(20.5), json!(true), json!("Büro"), json!(i64::MIN)]).collect()
}

fn check_node(cluster: &Cluster) {
    let api = &cluster.node;
    assert_eq!(api.values("/v1/readings?device=flushed"), json!(values()[10..]));
    assert_eq!(api.values("/v1/readings?device=logged"), json!([1]));
    assert_eq!(api.values("/v1/latest?prefix=&keyspace=long"), json!([2]));
    assert_mentions(cluster.cli(&["keyspace", "list"]).unwrap(), &["long", "18250d"]);
    assert_mentions(cluster.cli(&["token", "list"]).unwrap(), &["reader"]);
    assert_mentions(cluster.cli(&["gateway", "list"]).unwrap(), &["stolen", "revoked"]);
}

#[test]
fn u2_what_each_version_stored_opens_whole() {
    for version in VERSIONS {
        let cluster = cluster_of(version);
        let _running = (cluster.start_node(&[]), cluster.start_gateway(&[]));
        check_node(&cluster);
        assert!(!cluster.cli(&["verify"]).unwrap().contains("mended"));
        assert_eq!(cluster.gateway.drained()["forwarded"], 3000);
        assert_eq!(cluster.node.values("/v1/readings?device=d&limit=100000"), Value::from_iter(0..3000));
        let mut device = Device::connect(&cluster.file.gateways[0].mqtt, V311, "sleeper", false);
        assert_mentions(device.delivery(), &["set/mode", "eco"]);
        let mut device = cluster.device(V311);
        device.subscribe("set/#", 0);
        assert_mentions(device.delivery(), &["set/mode", "eco"]);

        let (restored, _node) = ring_of(1);
        restored.cli(&["restore", golden(version).join("backup").to_str().unwrap()]).unwrap();
        check_node(&restored);
    }
}

#[test]
fn u3_a_later_format_is_refused_and_nothing_is_changed() {
    let sealed = [(0, "format"), (0, "node"), (0, "raft"), (0, "store/manifest"), (1, "format")];
    for (server, name) in sealed {
        let cluster = cluster_of(VERSIONS[VERSIONS.len() - 1]);
        let data = [&cluster.file.nodes[0].data, &cluster.file.gateways[0].data][server];
        let mut bytes = fs::read(data.join(name)).unwrap();
        bytes[4] += 1;
        let (content, sum) = bytes.split_last_chunk_mut::<4>().unwrap();
        let mut crc = flate2::Crc::new();
        crc.update(content);
        *sum = crc.sum().to_le_bytes();
        fs::write(data.join(name), bytes).unwrap();

        let before = contents_of(data);
        let refusal =
            run(&mut [cluster.node_command(&[]), cluster.gateway_command(0, &[])][server]).unwrap_err();
        assert_mentions(refusal, &[name, "a later release wrote this"]);
        assert!(contents_of(data) == before, "{name}");
    }
}

/// `cargo test --workspace write_the_newest_golden -- --ignored`, once for each new version.
#[test]
#[ignore = "it writes into the repository"]
fn write_the_newest_golden_files() {
    let (cluster, dir) = (cluster(), golden(VERSIONS[VERSIONS.len() - 1]));
    assert!(!dir.exists(), "that version has its files");
    let (node, cli) =
        (cluster.start_node(&[]), |args: &str| cluster.cli(&Vec::from_iter(args.split(' '))).unwrap());
    cli("keyspace create long --ttl 50y");
    cli("token create reader");
    cli("gateway revoke stolen --unknown");
    post_all(&cluster.node, (0..).zip(values()).map(|(n, value)| json!(["flushed", "v", THEN + n, value])));
    post(&cluster.node, "keyspace=long", "d", THEN, 2);
    cli("compact");
    cli(&format!("delete flushed --to {}", THEN + 10));
    post(&cluster.node, "", "logged", THEN, 1);
    cli("backup backup");
    node.kill();

    let gateway = cluster.start_gateway(&["spool.max_bytes=256KiB"]);
    Device::connect(&cluster.file.gateways[0].mqtt, V311, "sleeper", false).subscribe("set/#", 1);
    cluster.device(V311).retain("set/mode", "eco");
    cluster.device(V311).publish_all(numbered(0..2900), 256);
    let spool = cluster.file.gateways[0].data.join("spool");
    eventually("the backlog is compacted", || {
        spool.join("backlog").read_dir().is_ok_and(|mut files| files.next().is_some())
    });
    cluster.device(V311).publish_all(numbered(2900..3000), 256);
    gateway.kill();

    write_all(contents_of(&cluster.file.nodes[0].data), &dir.join("node"));
    write_all(contents_of(&cluster.path("backup")), &dir.join("backup"));
    let mut files = contents_of(&cluster.file.gateways[0].data);
    // It is derived from the spool, and rebuilt if it does not open.
    files.retain(|path, _| !path.starts_with("state"));
    write_all(files, &dir.join("gateway"));
}
