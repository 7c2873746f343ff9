//! What the cluster answers, given late, corrected, misdated and expiring readings.

use super::*;

#[test]
fn s1_latest_goes_by_time_whatever_the_order_and_the_way_in() {
    let (cluster, _node, _gateway) = running();
    let second = Api::new(&cluster.file.gateways[1].http, "");
    let _second = Process::spawn(&mut cluster.gateway_command(1, &[]), &cluster.path("second.log"))
        .ready_when(|| second.is_healthy());
    let publish = |gateway: usize, message: Value| {
        Device::connect(&cluster.file.gateways[gateway].mqtt, V5, "", true).publish(
            "sensors/d",
            message.to_string(),
            &[("ack", "cluster")],
        )
    };
    let now = now_seconds();
    publish(0, json!({"ts": now, "n": 3}));
    assert_eq!(post(&cluster.node, "", "d", now - 2 * DAY, 1).0, 200);
    publish(1, json!({"ts": now - DAY, "n": 2}));
    publish(0, json!({"ts": "2099-01-01T00:00:00Z", "n": 99}));
    for _ in 0..2 {
        assert_eq!(
            [&cluster.node, &cluster.gateway].map(|api| api.values("/v1/latest?device=d")),
            [json!([3]), json!([3])]
        );
        assert_eq!(cluster.node.values("/v1/readings?device=d"), json!([1, 2, 3, 99]));
        cluster.cli(&["compact"]).unwrap();
    }
}

#[test]
fn s2_messages_with_no_time_in_one_millisecond_are_all_kept() {
    let (cluster, _node, _gateway) = running();
    let burst =
        (0..500).flat_map(|n| publish_packet(V311, 0, 0, "sensors/d/n", n.to_string().as_bytes(), &[]));
    let mut device = cluster.device(V311);
    device.send(&burst.collect::<Vec<_>>()).unwrap();
    device.publish("sensors/d", r#"[{"n": 500}, {"n": 501, "_ack": "cluster"}]"#, &[]);
    let untimed = json!({"readings": [{"device": "d", "metric": "n", "value": 502}, {"device": "d", "metric": "n", "value": 503}]});
    assert_eq!(cluster.node.call("POST", "/v1/readings", &untimed.to_string()).0, 200);
    assert_eq!(cluster.node.values("/v1/readings?device=d"), Value::from_iter(0..504));
}

#[test]
fn s3_a_correction_stands_when_the_original_batch_is_resent() {
    let cluster = cluster();
    let (_node, proxy) = (cluster.start_node(&[]), Proxy::to(&cluster.file.nodes[0].mqtt));
    let _gateway = cluster.start_gateway(&[&proxy.as_uplink()]);
    let mut device = cluster.device(V5);
    device.publish("sensors/d", r#"[{"ts": 1700000000, "n": 9, "_ttl": "40y"}, {"ts": 1700000000, "n": 8}, {"ts": 1700000000, "n": 7}]"#, &[]);
    cluster.gateway.drained();

    proxy.swallow_replies();
    device.publish("sensors/d", r#"{"ts": 1700000001, "n": 100}"#, &[]);
    eventually("the original is stored", || cluster.node.values("/v1/latest?device=d") == json!([100]));
    assert_eq!(post(&cluster.node, "", "d", 1_700_000_001, -5).0, 200);
    assert_eq!(cluster.gateway.ledger()["pending"], 1);
    proxy.cut();
    cluster.gateway.drained();
    assert_eq!(cluster.node.values("/v1/readings?device=d"), json!([7, -5]));
    assert_eq!(cluster.node.values("/v1/latest?device=d"), json!([-5]));
}

#[test]
fn s4_ttl_counts_from_the_time_of_the_reading() {
    let (cluster, node, _gateway) = running();
    cluster.cli(&["keyspace", "alter", "default", "--ttl", "30d"]).unwrap();
    let now = now_seconds();
    let message = json!([{"ts": now - 31 * DAY, "n": 31}, {"ts": now - 29 * DAY, "n": 29}, {"ts": now - 30 * DAY + 3, "n": 30}]);
    assert_eq!(cluster.device(V5).publish("sensors/d", message.to_string(), &[("ack", "cluster")]), 0);
    assert!(cluster.gateway.drained()["expired"].as_u64() >= Some(1));
    assert_eq!(
        post(&cluster.node, "", "d", now - 32 * DAY, 32),
        (200, json!({"accepted": 1, "expired": 1, "ahead": 0}))
    );
    eventually("the one at the edge expires", || cluster.node.values("/v1/readings?device=d") == json!([29]));
    node.kill();

    let _node = cluster.start_node(&[]);
    cluster.cli(&["keyspace", "alter", "default", "--ttl", "forever"]).unwrap();
    cluster.cli(&["compact"]).unwrap();
    assert_eq!(cluster.node.values("/v1/readings?device=d"), json!([29]));
}

#[test]
fn s5_a_node_frees_its_disk_by_itself_and_latest_falls_back() {
    let (cluster, now) = (cluster(), now_seconds());
    let _node = cluster.start_node(&["storage.memtable_bytes=64KiB"]);
    assert_eq!(post(&cluster.node, "ttl=10y", "d", now - DAY, 7).0, 200);
    let readings = (0..20_000i64).map(|n| json!({"device": "d", "metric": "n", "time": now * 1_000_000 + n, "value": fastrand::Rng::with_seed(n as u64).i64(..)}));
    assert_eq!(
        cluster
            .node
            .call("POST", "/v1/readings?ttl=3s", &json!({"readings": Value::from_iter(readings)}).to_string())
            .0,
        200
    );
    eventually("the disk is freed", || {
        let storage = &cluster.node.get("/v1/status")["nodes"][0]["storage"];
        storage["segment_readings"] == 1
            && storage["log_bytes"] == 0
            && storage["segment_bytes"].as_u64() < Some(1000)
    });
    assert_eq!(cluster.node.values("/v1/latest?device=d"), json!([7]));
}

#[test]
fn s6_all_of_time_is_paged_in_either_order() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let times = [
        "0000-01-01T00:00:00Z",
        "1969-12-31T23:59:59.999999Z",
        "2027-01-02T09:00:00.25Z",
        "5399-12-31T23:59:59Z",
    ];
    let of = |time| {
        ["a", "b/ü"].map(|metric| json!({"device": "d", "metric": metric, "time": time, "value": 0.1}))
    };
    let mut readings: Vec<_> = times.into_iter().flat_map(of).collect();
    assert_eq!(cluster.node.call("POST", "/v1/readings", &json!({"readings": readings}).to_string()).0, 200);
    assert_eq!(cluster.node.readings("/v1/readings?device=d&limit=3"), readings);
    let everything = "/v1/readings?device=d&from=-1e30&to=9999-12-31T23:59:59Z";
    assert_eq!(cluster.node.readings(everything), readings);
    let middle = format!("/v1/readings?device=d&metric=a&from={}&to={}", times[1], times[3]);
    assert_eq!(cluster.node.readings(&middle), [readings[2].clone(), readings[4].clone()]);
    readings.reverse();
    assert_eq!(cluster.node.readings("/v1/readings?device=d&limit=1&order=desc"), readings);
    assert_eq!(cluster.node.get("/v1/readings?device=nobody"), json!({"readings": [], "next": null}));
}

#[test]
fn s7_a_1_khz_engine_and_an_hourly_thermostat_both_stay_compact() {
    let (cluster, _node, _gateway) = running();
    let message = |device: &str, millis: i64, value: i64| {
        (format!("sensors/{device}"), json!({"ts": 1_700_000_000_000 + millis, "n": value}).to_string())
    };
    let engine = (0..200_000).map(|n| message("engine", n, 1500 + n % 7));
    let thermostat = (0..8760).map(|hour| message("thermostat", (hour - 8760) * 3_600_000, 20 + hour % 3));
    assert_eq!(cluster.device(V311).publish_all(engine.chain(thermostat), 256), 208_760);
    cluster.gateway.drained();
    cluster.cli(&["compact"]).unwrap();
    let storage = cluster.node.get("/v1/status")["nodes"][0]["storage"].take();
    // A year of daily partitions must not become a year of files.
    assert!(
        storage["segments"].as_u64() < Some(20) && storage["segment_bytes"].as_u64() < Some(208_760),
        "{storage}"
    );
    assert_eq!(cluster.node.readings("/v1/readings?device=thermostat").len(), 8760);
    assert_eq!(
        cluster.node.values("/v1/readings?device=engine&from=1700000100000&to=1700000100002"),
        json!([1505, 1506])
    );
}
