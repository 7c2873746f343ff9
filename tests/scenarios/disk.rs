//! The gateway's disk, full or damaged.

use std::fs;
use std::time::{Duration, Instant};

use longhaul_log::{FakeDisk, Fault};

use super::*;

#[test]
fn g1_no_puback_comes_before_the_sync() {
    let (cluster, disk) = (cluster(), FakeDisk::default());
    let gateway = InProcess::start(&cluster, &disk);
    let mut device = cluster.device(V311);
    assert_eq!(device.publish_all(numbered(0..10), 4), 10);
    // The next write works, and its sync does not.
    disk.inject(1, Fault::PowerCut);
    device.start_publish(1, "sensors/d/n", "99", &[]).unwrap();
    assert!(device.stays_silent());
    drop((device, gateway));

    let (_node, _gateway) = (cluster.start_node(&[]), InProcess::start(&cluster, &disk.reboot(0)));
    cluster.gateway.drained();
    assert_eq!(cluster.node.values("/v1/readings?device=d"), Value::from_iter(0..10));
}

#[test]
fn g3_a_flipped_bit_loses_one_record_and_is_counted() {
    let cluster = cluster();
    let gateway = cluster.start_gateway(&[]);
    assert_eq!(cluster.device(V311).publish_all(numbered(0..5000), 50), 5000);
    gateway.kill();
    let segment = fs::read_dir(cluster.file.gateways[0].data.join("spool/intake"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let mut bytes = fs::read(&segment).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 4;
    fs::write(segment, bytes).unwrap();

    let (_node, _gateway) = (cluster.start_node(&[]), cluster.start_gateway(&[]));
    let damaged = cluster.gateway.drained()["damaged"].as_i64().unwrap();
    assert!((1..=50).contains(&damaged), "{damaged} damaged");
    let stored = cluster.node.values("/v1/readings?device=d");
    let gap = (0..).find(|&n| stored[n as usize] != n).unwrap();
    assert_eq!(stored, Value::from_iter((0..gap).chain(gap + damaged..5000)));
}

#[test]
fn g4_a_full_disk_withholds_acks_until_there_is_room() {
    let (cluster, disk) = (cluster(), FakeDisk::default());
    let gateway = InProcess::start(&cluster, &disk);
    let mut device = cluster.device(V5);
    assert_eq!(device.publish_all(numbered(0..100), 8), 100);
    disk.set_capacity(Some(disk.files().values().sum::<u64>() + 5));
    let ids: Vec<_> = numbered(100..103)
        .map(|(topic, payload)| device.start_publish(1, &topic, payload, &[]).unwrap())
        .collect();
    eventually("status names the cause", || cluster.gateway.get("/v1/status")["spool"]["error"].is_string());
    assert!(device.stays_silent());

    disk.set_capacity(None);
    ids.into_iter().for_each(|id| assert_eq!(device.expect_ack(0x40, id).unwrap(), 0));
    assert_eq!(device.publish_all(numbered(103..200), 8), 97);
    let after_cut = disk.reboot(0);
    drop((device, gateway));

    let (_node, _gateway) = (cluster.start_node(&[]), InProcess::start(&cluster, &after_cut));
    assert_eq!(cluster.gateway.drained()["forwarded"], 200);
    assert_eq!(cluster.node.values("/v1/readings?device=d"), Value::from_iter(0..200));
}

#[test]
fn a_wrecked_local_state_costs_no_reading() {
    let cluster = cluster();
    let gateway = cluster.start_gateway(&[]);
    cluster.device(V311).publish_all(numbered(0..100), 8);
    assert_eq!(cluster.gateway.values("/v1/latest?device=d"), json!([99]));
    assert!(gateway.terminate().success());
    for file in fs::read_dir(cluster.file.gateways[0].data.join("state")).unwrap() {
        let _ = fs::write(file.unwrap().path(), [0x5a; 5000]);
    }
    let (_gateway, _node) = (cluster.start_gateway(&[]), cluster.start_node(&[]));
    assert_eq!(cluster.gateway.drained()["forwarded"], 100);
    assert_eq!(cluster.gateway.values("/v1/latest?device=d"), json!([99]));
}

#[test]
fn g7_the_ledger_balances_through_delivery_expiry_refusal_and_restarts() {
    let (cluster, now) = (cluster(), now_seconds());
    for round in 0..6 {
        let gateway = cluster.start_gateway(&[]);
        let node = (round % 2 == 1).then(|| cluster.start_node(&[]));
        let message = json!([
            {"ts": now + round, "live": 1, "also": 2},
            {"ts": now - DAY + round, "expired": 1, "_ttl": 60},
            {"ts": round, "misdated": 1, "_ttl": "30d"},
            {"ts": now + round, "held": 1, "_consistency": "THREE"},
        ]);
        cluster.device(V5).publish("sensors/d", message.to_string(), &[]);
        if node.is_some() {
            eventually("only the held are left", || cluster.gateway.ledger()["pending"] == round + 1);
        }
        if round % 3 == 0 { assert!(gateway.terminate().success()) } else { gateway.kill() }
    }
    let (_node, _gateway) = (cluster.start_node(&[]), cluster.start_gateway(&[]));
    let exact = json!({"accepted": 30, "forwarded": 12, "pending": 6, "expired": 6, "evicted": 0, "rejected": 6, "damaged": 0});
    eventually("the ledger is exact", || cluster.gateway.ledger() == exact);
    assert_mentions(cluster.gateway.get("/v1/rejected"), &["dated before 2000", r#""devices":["d"]"#]);

    assert_eq!(cluster.gateway.call("POST", "/v1/rejected/retry", ""), (200, json!({"readings": 6})));
    eventually("they are rejected again", || cluster.gateway.ledger() == exact);
    assert_eq!(cluster.gateway.call("DELETE", "/v1/rejected", ""), (200, json!({"readings": 6})));
    assert_eq!(
        (cluster.gateway.ledger(), cluster.gateway.get("/v1/rejected")),
        (exact, json!({"parts": []}))
    );
}

#[test]
fn g2_a_damaged_file_is_set_aside_until_its_room_is_needed() {
    let cluster = cluster();
    let (small, intake) = (["spool.max_bytes=1MiB"], cluster.file.gateways[0].data.join("spool/intake"));
    let gateway = cluster.start_gateway(&small);
    cluster.device(V311).publish_all(numbered(0..4000), 50);
    assert!(gateway.terminate().success());
    let segment = fs::read_dir(&intake).unwrap().next().unwrap().unwrap().path();
    let zeroes = vec![0; segment.metadata().unwrap().len() as usize];
    fs::write(segment, &zeroes).unwrap();

    let (node, _gateway) = (cluster.start_node(&[]), cluster.start_gateway(&small));
    assert_eq!(cluster.gateway.drained()["damaged"], 4000);
    eventually("it is set aside", || fs::read(intake.join("damaged")).is_ok_and(|kept| kept == zeroes));
    node.kill();
    let noise = || Value::from_iter((0..5000).map(|_| json!({"n": fastrand::f64()}))).to_string();
    let mut device = cluster.device(V311);
    (0..14).for_each(|_| assert_eq!(device.publish("sensors/d", noise(), &[]), 0));
    eventually("it is deleted", || !intake.join("damaged").exists());
}

#[test]
fn g5_it_drains_while_another_process_has_filled_the_disk_and_resumes_with_no_restart() {
    let (cluster, disk) = (cluster(), FakeDisk::default());
    let (_gateway, mut device) = (InProcess::start(&cluster, &disk), cluster.device(V311));
    assert_eq!(device.publish_all(numbered(0..20_000), 200), 20_000);
    disk.set_capacity(Some(1));
    let (topic, payload) = numbered(20_000..20_001).next().unwrap();
    let id = device.start_publish(1, &topic, payload, &[]).unwrap();

    let _node = cluster.start_node(&[]);
    assert_eq!(cluster.gateway.drained()["forwarded"], 20_000);
    assert!(device.stays_silent());
    assert_mentions(&cluster.gateway.get("/v1/status")["problems"], &["acks are withheld"]);
    eventually("no hours are left", || cluster.gateway.get("/v1/status")["spool"]["hours_left"] == 0.0);
    disk.set_capacity(None);
    assert_eq!(device.expect_ack(0x40, id).unwrap(), 0);
    cluster.gateway.drained();
    assert_eq!(cluster.node.values("/v1/readings?device=d"), Value::from_iter(0..=20_000));
}

#[test]
fn g5_a_spool_that_fills_its_own_file_system_still_drains_past_a_refusal() {
    let (cluster, disk) = (cluster(), FakeDisk::default());
    disk.set_capacity(Some(200 << 10));
    let (_gateway, mut device) = (InProcess::start(&cluster, &disk), cluster.device(V5));
    device.publish("sensors/d", r#"{"ts": 9, "misdated": 1, "_ttl": "30d"}"#, &[]);
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(device.publish_all(numbered(0..30_000), 20), 30_000));
        eventually("the disk is full", || cluster.gateway.get("/v1/status")["spool"]["error"].is_string());
        let _node = cluster.start_node(&[]);
        eventually("all have arrived", || cluster.gateway.ledger()["forwarded"] == 30_000);
    });
    assert_eq!(cluster.gateway.ledger()["rejected"], 1);
}

#[test]
fn g8_an_idle_gateway_writes_nothing_and_a_busy_one_shares_its_syncs() {
    let (cluster, disk) = (cluster(), FakeDisk::default());
    let (_node, _gateway) = (cluster.start_node(&[]), InProcess::start(&cluster, &disk));
    // A commit is two writes and a sync, and a checkpoint is two of each.
    let changes_for = |work: &dyn Fn()| {
        let before = disk.changes();
        work();
        disk.changes() - before
    };
    let busy =
        changes_for(&|| assert_eq!(cluster.device(V311).publish_all(numbered(0..20_000), 1000), 20_000));
    assert!(busy < 20_000, "{busy} changes");
    cluster.gateway.drained();

    let state = cluster.file.gateways[0].data.join("state/db");
    let is_idle_through_a_heartbeat = || {
        let before = state.metadata().unwrap().modified().unwrap();
        changes_for(&|| std::thread::sleep(Duration::from_secs(11))) == 0
            && state.metadata().unwrap().modified().unwrap() == before
    };
    let start = Instant::now();
    let trickle = changes_for(&|| {
        for n in 0..10 {
            cluster.device(V311).publish_all(numbered(n..n + 1), 1);
            std::thread::sleep(Duration::from_secs(1));
        }
    });
    // A machine that stalls makes lulls of its own.
    assert!(trickle < 10 * 3 + 3 * start.elapsed().as_secs(), "{trickle} changes");
    eventually("it has come to rest", is_idle_through_a_heartbeat);
}

#[test]
fn g9_after_a_wiped_data_directory_new_readings_and_corrections_count() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    for round in 0..2 {
        let gateway = cluster.start_gateway(&[]);
        let same_time = ("sensors/same".into(), json!({"ts": 1_700_000_000, "n": -round}).to_string());
        cluster.device(V311).publish_all(numbered(100 * round..100 * round + 100).chain([same_time]), 10);
        assert_eq!(cluster.gateway.drained()["accepted"], 101);
        gateway.kill();
        fs::remove_dir_all(&cluster.file.gateways[0].data).unwrap();
    }
    assert_eq!(cluster.node.values("/v1/readings?device=d"), Value::from_iter(0..200));
    assert_eq!(cluster.node.values("/v1/readings?device=same"), json!([-1]));
}
