//! What an operator is told: on the board, in metrics, and by the cluster.

use super::*;

/// What it prints, and whether it passes.
fn doctor(cluster: &Cluster, set: &[&str]) -> (String, bool) {
    let output = cluster.gateway_command(0, set).arg("doctor").output().unwrap();
    (String::from_utf8(output.stdout).unwrap(), output.status.success())
}

#[track_caller]
fn assert_fails((text, passes): (String, bool), parts: &[&str]) {
    assert!(!passes, "{text}");
    assert_mentions(text.lines().filter(|line| line.starts_with("FAIL")).collect::<String>(), parts);
}

#[test]
fn the_doctor_names_each_fault_and_its_remedy() {
    let programs = cluster().programs;
    // The temporary directory may be in memory, which is a fault.
    let (cluster, stranger) = (Cluster::in_dir(&programs, env!("CARGO_TARGET_TMPDIR").as_ref()), cluster());
    assert_fails(doctor(&cluster, &[]), &["uplink", "that the node runs"]);
    let _node = cluster.start_node(&[]);
    assert_fails(doctor(&cluster, &["spool.max_bytes=1"]), &["config", "`spool.max_bytes`"]);
    assert_fails(doctor(&cluster, &["keyspace=other"]), &["certificates", "grants the keyspace"]);
    assert_fails(
        doctor(&cluster, &[&format!("uplink.ca={}", stranger.file.ca.display())]),
        &["are this cluster's"],
    );
    assert_fails(
        doctor(&cluster, &[&format!("data_dir={}", cluster.path("ca.pem/data").display())]),
        &["disk", "no directory"],
    );
    assert!(!cluster.file.gateways[0].data.exists());

    let _gateway = cluster.start_gateway(&[]);
    let (text, passes) = doctor(&cluster, &["spool.max_bytes=1PiB"]);
    assert!(passes, "{text}");
    assert_mentions(
        text,
        &["lower `spool.max_bytes`", "agrees with the cluster's", "renews itself", "it runs"],
    );
}

#[test]
fn l5_one_record_in_1000_is_kept_aside_with_its_reason_and_an_outage_sets_nothing_aside() {
    let (cluster, now) = (cluster(), now_seconds());
    let link = Proxy::to(&cluster.file.nodes[0].mqtt);
    let _gateway = cluster.start_gateway(&[&link.as_uplink(), "defaults.ttl=30d"]);
    let message = |n| {
        ("sensors/d".into(), json!({"ts": if n == 500 { 9 } else { now - 1000 + n }, "n": n}).to_string())
    };
    cluster.device(V311).publish_all((0..1000).map(message), 100);
    eventually("it has tried", || cluster.gateway.get("/v1/status")["uplink_error"].is_string());
    assert_mentions(
        cluster.gateway_cli(&["status"]).unwrap(),
        &["disconnected", "pending 1000", "rejected 0", "PROBLEM      no uplink"],
    );

    let _node = cluster.start_node(&[]);
    assert_eq!(cluster.gateway.drained()["rejected"], 1);
    assert_eq!(
        cluster.node.values("/v1/readings?device=d"),
        Value::from_iter((0..1000).filter(|&n| n != 500))
    );
    assert_mentions(cluster.gateway_cli(&["status"]).unwrap(), &["rejected, and kept: 1"]);
    assert_mentions(cluster.gateway_cli(&["rejected", "list"]).unwrap(), &["dated before 2000"]);

    // It is sent again only when an operator says so.
    let received = || cluster.node.metrics()["longhaul_node_received_readings_total"];
    let before = received();
    link.cut();
    cluster.device(V5).publish("sensors/d/m", "1", &[("ack", "cluster")]);
    assert_eq!(received(), before + 1.0);
    assert_mentions(cluster.gateway_cli(&["rejected", "retry"]).unwrap(), &["sent again: 1"]);
    assert_eq!((cluster.gateway.drained()["rejected"].take(), received()), (json!(1), before + 2.0));
    cluster.gateway_cli(&["rejected", "discard"]).unwrap();
    assert!(!cluster.gateway_cli(&["status"]).unwrap().contains("PROBLEM"));
}

#[test]
fn any_node_shows_a_gateway_s_health_and_that_it_has_fallen_silent() {
    let cluster = Cluster::with_datacenters(&cluster().programs, &["eu:2"]);
    let (_nodes, gateway, far) = (cluster.start_nodes(&[]), cluster.start_gateway(&[]), cluster.node_at(1));
    cluster.device(V5).publish("sensors/d", r#"[{"a": 1, "b": 2}, {"c": 3, "_consistency": "THREE"}]"#, &[]);
    let of = |name: &str| format!("longhaul_gateway_{name}{{gateway=\"gateway-1\"}}");
    let forwarded = r#"longhaul_gateway_readings{gateway="gateway-1",state="forwarded"}"#;
    for api in [&cluster.gateway, &far] {
        eventually("the figures are there", || {
            let metrics = api.metrics();
            [forwarded, &of("connected"), &of("accepted_readings_total"), &of("problems")]
                .map(|name| metrics.get(name).copied())
                == [2.0, 1.0, 3.0, 1.0].map(Some)
        });
    }
    assert_eq!(far.metrics()[r#"longhaul_node_up{node="eu-1",dc="eu"}"#], 1.0);
    assert_mentions(
        cluster.cli(&["gateway", "list"]).unwrap(),
        &["connected", "gateway-1: held for a retry at THREE"],
    );

    gateway.kill();
    eventually("it stands out", || far.metrics()[&of("connected")] == 0.0);
    assert_eq!(far.get("/v1/gateways")["gateways"][0]["readings"]["pending"], 1);
    assert_mentions(cluster.cli(&["status"]).unwrap(), &["gateway-1: silent since"]);

    cluster.cli(&["keyspace", "create", "other"]).unwrap();
    let outsider =
        Api::new(&cluster.node.url, &cluster.cli(&["token", "create", "t", "--keyspace", "other"]).unwrap());
    assert!(
        outsider.get("/v1/gateways")["gateways"] == json!([]) && !outsider.metrics().contains_key(forwarded)
    );
    assert_eq!(outsider.call("DELETE", "/v1/gateways/gateway-1", "").0, 403);
}
