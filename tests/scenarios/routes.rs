//! Routes in a running gateway, `explain`, and taking readings from another broker.

use super::*;

/// A birth that gives `level`, an Int16, the alias 1 and the value 5. And data that sets the alias 1 to -2.
const BIRTH: &[u8] = b"\x12\x0d\x0a\x05level\x10\x01\x20\x02\x50\x05";
const DATA: &[u8] = b"\x12\x06\x10\x01\x50\xfe\xff\x03";

#[test]
fn sparkplug_aliases_survive_a_crash_and_an_unknown_one_asks_for_a_rebirth() {
    let (cluster, presets) = (cluster(), [r#"presets=["sparkplug_b"]"#]);
    let gateway = cluster.start_gateway(&presets);
    let mut node = cluster.device(V5);
    node.subscribe("spBv1.0/g/NCMD/n", 0);
    assert_eq!(cluster.device(V5).publish("spBv1.0/g/NDATA/n", DATA, &[]), 0x99);
    assert_mentions(node.delivery(), &["Node Control/Rebirth"]);
    assert_eq!(node.publish("spBv1.0/g/NBIRTH/n", BIRTH, &[]), 0);
    gateway.kill();

    let (_node, _gateway) = (cluster.start_node(&[]), cluster.start_gateway(&presets));
    cluster.device(V5).publish("spBv1.0/g/NDATA/n", DATA, &[("ack", "cluster")]);
    assert_eq!(cluster.node.values("/v1/readings?device=g/n&metric=level"), json!([5, -2]));
}

#[test]
fn a_route_writes_to_another_keyspace_once_the_gateway_is_granted_it() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    cluster.cli(&["keyspace", "create", "heat"]).unwrap();
    let api = cluster
        .enroll("site", &cluster.cli(&["gateway", "add", "site", "--keyspace", "default,heat"]).unwrap())
        .unwrap();
    let address = format!("127.0.0.1:{}", cluster.base_port + 90);
    let set = [
        format!("--set=mqtt.listen={address}"),
        r#"--set=routes=[{preset = "senml", keyspace = "heat", prefix = "{gateway}/", ack = "cluster"}]"#
            .into(),
    ];
    let mut command = cluster.enrolled_command("site", &set.each_ref().map(String::as_str));
    let _gateway = Process::spawn(&mut command, &cluster.path("site.log")).ready_when(|| api.is_healthy());
    let mut device = Device::connect(&address, V311, "", true);
    device.publish("senml/main", r#"[{"n":"t","v":2},{"n":"t","t":-3600,"v":1}]"#, &[]);
    device.publish("sensors/main", r#"{"t":3,"_ack":"cluster"}"#, &[]);
    assert_eq!(cluster.node.values("/v1/readings?keyspace=heat&device=site/main"), json!([1, 2]));
    assert_eq!(cluster.node.values("/v1/latest?prefix="), json!([3]));
    assert_eq!(api.values("/v1/latest?keyspace=heat&prefix="), json!([2]));
}

#[test]
fn a_device_that_only_its_connection_names_is_never_named_by_its_token() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[r#"presets=["thingsboard"]"#]);
    for client_id in ["genset", "", "abc", "TbDev"] {
        let device =
            Device::log_in(&cluster.file.gateways[0].mqtt, None, V5, (client_id, true), Some(("abc", "")));
        assert_eq!(device.unwrap().publish("v1/devices/me/telemetry", r#"{"rpm":1}"#, &[]), 0);
    }
    assert_eq!(cluster.device(V5).publish("v1/devices/me/telemetry", r#"{"rpm":1}"#, &[]), 0x99);
    let devices =
        cluster.gateway.readings("/v1/latest?prefix=").into_iter().map(|reading| reading["device"].clone());
    assert_eq!(Value::from_iter(devices), json!(["genset", "user-ba7816bf8f01"]));
}

#[test]
fn explain_says_what_would_be_stored_or_why_not() {
    let cluster = cluster();
    let explain = |args: &[&str]| cluster.gateway_cli(&[&["explain"], args].concat()).unwrap();
    assert_mentions(
        explain(&["sensors/d/t", "-18.5"]),
        &["sensors/{device}/{metric...} (built in)", "arrival", "-18.5"],
    );
    assert_mentions(explain(&["sensors/d/t", "nan"]), &["it holds no value"]);
    assert_mentions(explain(&["sensors/d", "{"]), &["not valid JSON"]);
    assert_mentions(explain(&["tele/d/SENSOR", "{}"]), &["no route matches", "preset tasmota"]);
    let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    let (birth, data, preset) = (hex(BIRTH), hex(DATA), r#"--set=presets=["sparkplug_b"]"#);
    let json = explain(&[
        preset,
        "--json",
        "--hex",
        "--after",
        "spBv1.0/g/NBIRTH/n",
        &birth,
        "spBv1.0/g/NDATA/n",
        &data,
    ]);
    assert_mentions(json, &[r#""device":"g/n","metric":"level","time":"arrival","value":-2"#]);
}

#[test]
fn beside_a_broker_nothing_is_acknowledged_before_it_is_synced_and_a_replay_is_no_reading() {
    let (cluster, disk) = (cluster(), longhaul_log::FakeDisk::default());
    let other = &cluster.file.gateways[1];
    let other_api = Api::new(&other.http, &cluster.file.admin_token);
    let _other = Process::spawn(&mut cluster.gateway_command(1, &[]), &cluster.path("other.log"))
        .ready_when(|| other_api.is_healthy());
    let (mut device, address) =
        (Device::connect(&other.mqtt, V5, "", true), format!("source.address={}", other.mqtt));
    let start = |disk, topics| {
        let gateway = InProcess::on(
            &cluster,
            disk,
            std::sync::Arc::new(longhaul_gateway::RealBoard),
            &[&address, topics],
        );
        eventually("it is subscribed", || cluster.gateway.get("/v1/status")["source"] == "connected");
        gateway
    };
    let latest_is = |expected: Value| {
        eventually("the readings come", || cluster.gateway.values("/v1/latest?device=d") == expected)
    };
    device.retain("sensors/d/old", "0");
    let gateway = start(&disk, "source.topics=['#']");
    device.retain("sensors/d/a", "1");
    latest_is(json!([1]));
    disk.inject(0, longhaul_log::Fault::PowerCut);
    device.publish("sensors/d/b", "2", &[]);
    eventually("the write fails", || !cluster.gateway.get("/v1/status")["spool"]["error"].is_null());
    drop(gateway);
    device.publish("sensors/d/c", "3", &[]);

    let disk = disk.reboot(1);
    let _gateway = start(&disk, "source.topics=['sensors/#']");
    latest_is(json!([1, 2, 3]));
    eventually("the old filter is gone", || other_api.get("/v1/status")["broker"]["subscriptions"] == 1);
    assert_eq!(cluster.gateway.ledger()["accepted"], 3);
}
