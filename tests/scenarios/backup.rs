//! Backups of running clusters, and restoring them.

use super::*;

const THEN: i64 = 1_700_000_000;

fn back_up(cluster: &Cluster, name: &str) -> String {
    cluster.cli(&["backup", name]).unwrap();
    cluster.path(name).display().to_string()
}

#[test]
fn b1_a_backup_under_load_from_three_nodes_restores_into_one_and_into_five() {
    let (cluster, nodes) = ring_of(3);
    let gateway = cluster.start_gateway(&["uplink.linger_ms=1000"]);
    eventually("the gateway is connected", || cluster.gateway.get("/v1/status")["uplink"] == "connected");
    let load = Load::start("load", (0..3).map(|index| cluster.node_at(index)).collect(), "QUORUM");
    // More than a page for one device.
    post_all(&cluster.node, (0..60_000).map(|n| json!(["dense", "n", THEN + n, n])));
    load.goes_on();
    // These are acknowledged by the gateway alone.
    assert_eq!(cluster.device(V311).publish_all(numbered(0..500), 64), 500);
    let (before, backup) = (load.so_far(), back_up(&cluster, "backup"));
    assert!(load.finish().count() > before.count());
    drop((nodes, gateway));

    for count in [1, 5] {
        let (restored, _nodes) = ring_of(count);
        assert_mentions(restored.cli(&["restore", &backup]).unwrap(), &["Restored", "of 1 keyspace"]);
        let api = restored.node_at(count - 1);
        assert_eq!(before.missing(&api, "ONE"), 0);
        assert_eq!(api.values("/v1/readings?device=d"), Value::from_iter(0..500));
        assert_eq!(api.values("/v1/readings?device=dense&limit=100000"), Value::from_iter(0..60_000));
        assert_eq!(api.values("/v1/latest?device=d&device=dense"), json!([499, 59_999]));
    }
}

#[test]
fn b2_nothing_deleted_corrected_or_revoked_comes_back_in_a_restored_cluster() {
    let (cluster, _node, _gateway) = running();
    let (api, now) = (&cluster.node, now_seconds());
    cluster.cli(&["keyspace", "create", "short", "--ttl", "30d", "--bucket", "1h"]).unwrap();
    cluster.cli(&["keyspace", "alter", "default", "--consistency", "ONE"]).unwrap();
    let values = [json!(20), json!(20.5), json!(true), json!("Büro \"1\"\n"), json!(i64::MIN)];
    post_all(api, (0..).zip(values).map(|(n, value)| json!(["kinds", "v", THEN + n, value])));
    for device in ["deleted", "corrected", "masked"] {
        post(api, "", device, THEN, 1);
    }
    post(api, "", "ahead", now + DAY, 1);
    post(api, "keyspace=short", "d", now, 1);
    let revoked = cluster.cli(&["token", "create", "revoked"]).unwrap();
    let early = back_up(&cluster, "early");

    cluster.cli(&["delete", "deleted", "--all"]).unwrap();
    post(api, "", "corrected", THEN, 0);
    post(api, "ttl=1h", "masked", THEN, 2);
    cluster.cli(&["token", "revoke", "revoked"]).unwrap();
    cluster.cli(&["gateway", "revoke", "gateway-1", "--unknown"]).unwrap();
    let reader = cluster.cli(&["token", "create", "reader", "--all-keyspaces"]).unwrap();
    cluster.cli(&["compact"]).unwrap();
    let late = back_up(&cluster, "late");

    let (restored, _nodes) = ring_of(2);
    assert_mentions(restored.cli(&["restore", &late]).unwrap(), &["8 readings and 1 delete of 2 keyspaces"]);
    // The earlier backup stands for a gateway that sends old readings again.
    assert_mentions(restored.cli(&["restore", &early]).unwrap(), &["--settings"]);
    let with = |token: &str| Api::new(&restored.file.nodes[1].http, token);
    for path in ["/v1/readings?prefix=", "/v1/latest?prefix=", "/v1/latest?prefix=&keyspace=short"] {
        assert_eq!(with(&reader).readings(path), api.readings(path), "{path}");
    }
    assert_eq!(with(&reader).values("/v1/latest?prefix="), json!([0, i64::MIN]));
    assert_eq!(with(&revoked).call("GET", "/v1/latest?prefix=", "").0, 401);
    assert_eq!(with(&reader).call("GET", "/v1/backup/catalog", "").0, 403);
    assert_mentions(restored.cli(&["gateway", "list"]).unwrap(), &["gateway-1", "revoked"]);
    let keyspaces = restored.node.get("/v1/keyspaces")["keyspaces"].take();
    assert_eq!((&keyspaces[0]["consistency"], &keyspaces[1]["replicas"]), (&json!("ONE"), &json!({"eu": 2})));
    assert_mentions(&keyspaces[1], &["30d", "1h"]);

    restored.cli(&["restore", &early, "--settings"]).unwrap();
    assert_eq!(with(&revoked).call("GET", "/v1/latest?prefix=", "").0, 200);
}

#[test]
fn a_backup_that_cannot_be_whole_is_refused_and_changes_nothing() {
    let (cluster, mut nodes) = ring_of(3);
    post_all(&cluster.node, (0..100).map(|n| json!([format!("d-{n}"), "n", THEN, n])));
    let backup = back_up(&cluster, "backup");
    assert_mentions(cluster.cli(&["backup", "backup"]).unwrap_err(), &["not empty"]);
    nodes[2] = None;
    assert_mentions(cluster.cli(&["backup", "other"]).unwrap_err(), &["eu-3", "--consistency QUORUM"]);
    assert_mentions(cluster.cli(&["backup", "other", "--consistency", "quorum"]).unwrap(), &["100 readings"]);

    let (empty, _node) = ring_of(1);
    for (name, bytes) in contents_of(Path::new(&backup)) {
        let path = Path::new(&backup).join(&name);
        flip_middle_byte(&path);
        assert_mentions(empty.cli(&["restore", &backup]).unwrap_err(), &["does not match SHA256SUMS"]);
        fs::remove_file(&path).unwrap();
        assert_mentions(empty.cli(&["restore", &backup]).unwrap_err(), &[name.to_str().unwrap()]);
        fs::write(path, bytes).unwrap();
    }
    assert_mentions(empty.cli(&["restore", &backup, "--check"]).unwrap(), &["is whole: 100 readings"]);

    let [manifest, sums] = ["manifest.json", "SHA256SUMS"].map(|name| Path::new(&backup).join(name));
    let (sum_of, old) =
        (|text: &str| longhaul_tls::SecretHash::of(text).to_string(), fs::read_to_string(&manifest).unwrap());
    let new = old.replace("\"format\": 1", "\"format\": 2");
    fs::write(&sums, fs::read_to_string(&sums).unwrap().replace(&sum_of(&old), &sum_of(&new))).unwrap();
    fs::write(manifest, new).unwrap();
    assert_mentions(empty.cli(&["restore", &backup]).unwrap_err(), &["a later release", "version 2"]);
    assert_eq!(empty.node.values("/v1/latest?prefix="), json!([]));
}

#[test]
fn a_restore_fits_levels_to_the_cluster_and_keeps_live_readings_among_expired_ones() {
    let (cluster, _nodes) = ring_of(2);
    cluster.cli(&["keyspace", "alter", "default", "--consistency", "TWO"]).unwrap();
    let (in_1998, ends) = (900_000_000, now_seconds() + 5);
    for time in [in_1998 - 1, in_1998 + 1] {
        post(&cluster.node, &format!("ttl={}", ends - time), "d", time, 0);
    }
    post(&cluster.node, "", "d", in_1998, 1);
    let backup = back_up(&cluster, "backup");
    eventually("two have expired", || cluster.node.values("/v1/readings?device=d") == json!([1]));

    let (restored, _node) = ring_of(1);
    let output = restored.cli_command(&["restore", &backup]).output().unwrap();
    assert_mentions(String::from_utf8(output.stderr).unwrap(), &["\"default\"", "now QUORUM"]);
    assert_eq!(restored.node.values("/v1/readings?device=d"), json!([1]));
}
