//! What devices may send, and what an ack stands for.

use super::*;

#[test]
fn both_versions_publish_at_every_qos() {
    let (cluster, _node, _gateway) = running();
    for version in [V311, V5] {
        let mut device = cluster.device(version);
        device.start_publish(0, "sensors/a b", r#"{"v": 0}"#, &[]).unwrap();
        assert_eq!(device.publish("sensors/a b/v", "1.0", &[]), 0);
        let id = device.start_publish(2, "sensors/a b", r#"[{"v": "two"}, {"v": true}]"#, &[]).unwrap();
        assert_eq!(device.expect_ack(0x50, id).unwrap(), 0);
        device.release(id);
    }
    assert_eq!(cluster.gateway.drained()["forwarded"], 8);
    assert_eq!(
        cluster.node.values("/v1/readings?device=a+b"),
        json!([0, 1.0, "two", true, 0, 1.0, "two", true])
    );
}

#[test]
fn qos_0_sent_just_before_closing_is_kept() {
    let (cluster, _node, _gateway) = running();
    let packets = numbered(0..20_000)
        .flat_map(|(topic, payload)| publish_packet(V311, 0, 0, &topic, payload.as_bytes(), &[]));
    cluster.device(V311).send(&packets.collect::<Vec<_>>()).unwrap();
    eventually("all are forwarded", || cluster.gateway.ledger()["forwarded"] == 20_000);
}

#[test]
fn a_qos_2_message_is_stored_once_across_a_crash_and_its_id_is_free_after_release() {
    let (cluster, _node, mut gateway) = running();
    let connect = || Device::connect(&cluster.file.gateways[0].mqtt, V5, "meter", false);
    let send = |device: &mut Device, dup: bool| {
        let mut packet = publish_packet(V5, 2, 7, "sensors/meter/pulse", b"1", &[("ack", "cluster")]);
        packet[0] |= u8::from(dup) << 3;
        device.send(&packet).and_then(|()| device.expect_ack(0x50, 7)).unwrap();
    };
    let mut device = connect();
    assert!(!device.session_present);
    send(&mut device, false);
    send(&mut device, true);
    for expected in [1, 2] {
        gateway.kill();
        gateway = cluster.start_gateway(&[]);
        device = connect();
        assert!(device.session_present);
        send(&mut device, true);
        device.release(7);
        assert_eq!(cluster.gateway.drained()["accepted"], expected);
    }
    assert_eq!(cluster.node.values("/v1/readings?device=meter"), json!([1, 1]));
}

#[test]
fn a_second_connection_with_one_client_id_displaces_the_first() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[]);
    let [mut first, mut second] =
        [0, 1].map(|_| Device::connect(&cluster.file.gateways[0].mqtt, V311, "same", true));
    assert!(first.receive().is_err());
    assert_eq!(second.publish("sensors/d/n", "1", &[]), 0);
}

#[test]
fn ack_cluster_waits_for_the_node_and_later_acks_wait_behind_it() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[]);
    let mut device = cluster.device(V5);
    let first = device.start_publish(1, "sensors/d/n", "1", &[("ack", "cluster")]).unwrap();
    let second = device.start_publish(1, "sensors/d/n", "2", &[]).unwrap();
    assert!(device.stays_silent());

    let _node = cluster.start_node(&[]);
    assert_eq!(device.expect_ack(0x40, first).unwrap(), 0);
    assert_eq!(cluster.node.values("/v1/readings?device=d")[0], 1);
    assert_eq!(device.expect_ack(0x40, second).unwrap(), 0);
}

#[test]
fn a_level_that_one_node_cannot_meet_is_kept_and_blocks_no_other() {
    let (cluster, _node, gateway) = running();
    let (status, problem) = post(&cluster.node, "consistency=two", "d", 5, 1);
    assert_eq!((status, &problem["detail"]), (503, &json!("TWO cannot be met: replicas needed 2, alive 1")));

    let (mut device, mut waiting) = (cluster.device(V311), cluster.device(V5));
    waiting.start_publish(1, "sensors/d/n", "2", &[("consistency", "TWO"), ("ack", "cluster")]).unwrap();
    device.publish(
        "sensors/d",
        r#"[{"n": 3, "_consistency": "Two"}, {"n": 4, "_consistency": "all", "_ack": "cluster"}]"#,
        &[],
    );
    assert!(waiting.stays_silent());
    gateway.kill();

    let _gateway = cluster.start_gateway(&[]);
    cluster.device(V5).publish("sensors/d/n", "5", &[("ack", "cluster")]);
    assert_eq!(cluster.node.values("/v1/readings?device=d"), json!([4, 5]));
    assert_eq!(cluster.gateway.ledger()["pending"], 2);
    assert_mentions(
        cluster.cli(&["status"]).unwrap(),
        &["held for a retry at TWO: 2. Cause: TWO cannot be met"],
    );
}

#[test]
fn an_offline_gateway_serves_latest_by_the_time_of_the_reading() {
    let cluster = cluster();
    let gateway = cluster.start_gateway(&[]);
    let mut device = cluster.device(V5);
    device.publish(
        "sensors/a",
        r#"[{"ts": 1700000003, "n": 3, "m": 0.5}, {"ts": "2099-01-01T00:00:00Z", "n": 9}]"#,
        &[],
    );
    device.publish("sensors/a", r#"{"ts": 1700000001, "n": 1, "gone": 1, "_ttl": 60}"#, &[]);
    device.publish("sensors/ab/n", "on", &[]);
    assert_eq!(cluster.gateway.values("/v1/latest?device=a"), json!([0.5, 3]));
    gateway.kill();

    let _gateway = cluster.start_gateway(&[]);
    assert_eq!(cluster.gateway.values("/v1/latest?prefix=a&limit=1"), json!([0.5, 3, "on"]));
    assert_eq!(cluster.gateway.values("/v1/latest?device=ab&device=a&metric=n&limit=1"), json!([3, "on"]));
    assert_eq!(cluster.gateway.get("/v1/status")["uplink"], "disconnected");
}

#[test]
fn a_refused_qos_2_message_leaves_its_id_free_and_its_repeat_is_refused_too() {
    let (cluster, _node, _gateway) = running();
    let send = |payload: &str, properties: &[(&str, &str)]| {
        let mut device = Device::connect(&cluster.file.gateways[0].mqtt, V5, "meter", false);
        device.send(&publish_packet(V5, 2, 1, "sensors/d", payload.as_bytes(), properties)).unwrap();
        let (kind, body) = device.receive().unwrap();
        (kind == 0x50).then(|| body.get(2).copied().unwrap_or(0))
    };
    assert_eq!(send(r#"{"n": 1}"#, &[("ttl", "soon")]), Some(0x83));
    assert_eq!(send(r#"{"n": 1}"#, &[("ack", "cluster")]), Some(0));
    assert_eq!(cluster.node.values("/v1/readings?device=d"), json!([1]));

    let misdated = || send(r#"{"ts": 5, "n": 2, "_ttl": 60}"#, &[("ack", "cluster")]);
    assert_eq!([misdated(), misdated(), misdated()], [Some(0x83), None, Some(0x83)]);
}

#[test]
fn rows_that_wait_for_the_cluster_are_bounded_and_all_get_through() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[]);
    let (mut device, rows) =
        (cluster.device(V5), Value::from_iter((0..30_000).map(|_| json!({"n": 1}))).to_string());
    let ids = [(); 3].map(|()| device.start_publish(1, "sensors/d", &rows, &[("ack", "cluster")]).unwrap());
    eventually("two are taken", || cluster.gateway.ledger()["accepted"] == 60_000);
    assert!(device.stays_silent());
    assert_eq!(cluster.device(V5).publish("sensors/other/n", "1", &[]), 0);
    assert_eq!(cluster.gateway.ledger()["accepted"], 60_001);

    let _node = cluster.start_node(&[]);
    assert_eq!(ids.map(|id| device.expect_ack(0x40, id).unwrap()), [0; 3]);
    assert_eq!(cluster.node.readings("/v1/readings?device=d").len(), 90_000);
}
