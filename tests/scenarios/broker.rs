//! The gateway as the board's broker, where that meets readings, credentials and crashes. MQTT itself is compared
//! with Mosquitto by `cargo xtask broker`.

use std::io::{Read, Write};

use super::*;

/// `mosquitto_passwd` made these. Each password is its user's name and `-pw`.
const PASSWORDS: &str = "\
old:$6$AohFqoP4E9vw5ZS6$3ek5zMAhohO4OBbfoq+iwJVGx5NeFFfYS2tKAl35USr04k8Jfwwaks9QaUVnv/+pbgUkEf1EAyN7/NnNynOG7w==
new:$7$101$WrNk8NgZlAFz0IqZ$i+F0BKAYie5mw0CoKZBJGaav3D/GsrR4VBYGoVIKjCD/vS4AWY/+KCVTb5TxpW/0aV50QQ51I+oVnppehbfS7w==
";

fn lasting(cluster: &Cluster, client_id: &str) -> Device {
    Device::connect(&cluster.file.gateways[0].mqtt, V5, client_id, false)
}

fn log_in(cluster: &Cluster, version: Version, name: &str, password: &str) -> std::io::Result<Device> {
    Device::log_in(&cluster.file.gateways[0].mqtt, None, version, ("c", true), Some((name, password)))
}

fn file(cluster: &Cluster, key: &str, text: &str) -> String {
    std::fs::write(cluster.path(key), text).unwrap();
    format!("broker.{key}={}", cluster.path(key).display())
}

#[test]
fn acknowledged_messages_subscriptions_and_wills_survive_a_power_cut() {
    let (cluster, disk) = (cluster(), longhaul_log::FakeDisk::default());
    let gateway = InProcess::start(&cluster, &disk);
    let _doomed = Device::with_will(&cluster.file.gateways[0].mqtt, "sensors/d/up", "false");
    assert_eq!(lasting(&cluster, "logger").subscribe("sensors/+/n", 1), 1);
    let mut device = cluster.device(V5);
    assert_eq!([device.retain("set/point", "21"), device.publish("sensors/d/n", "1", &[])], [0x10, 0]);
    let disk = disk.reboot(1);
    drop(gateway);

    let _gateway = InProcess::start(&cluster, &disk);
    eventually("the will is a reading", || {
        cluster.gateway.values("/v1/latest?device=d") == json!([1, false])
    });
    let mut logger = lasting(&cluster, "logger");
    assert_eq!((logger.session_present, &*logger.delivery()), (true, "sensors/d/n 1"));
    logger.subscribe("#", 0);
    assert_eq!([logger.delivery(), logger.delivery()], ["sensors/d/up false", "set/point 21"]);
}

#[test]
fn a_full_spool_holds_back_only_readings_that_await_an_ack() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&["spool.max_bytes=64KiB"]);
    let (mut device, mut display) = (cluster.device(V5), lasting(&cluster, "display"));
    let noise = || Value::from_iter((0..200).map(|n| (format!("m{n}"), fastrand::f64()))).to_string();
    (0..60).for_each(|_| _ = device.start_publish(1, "sensors/filler", noise(), &[]));
    eventually("the spool is full for good", || {
        device.stays_silent() && cluster.gateway.get("/v1/status")["spool"]["full"] == true
    });
    display.subscribe("+/d/#", 1);

    let mut mixed = cluster.device(V5);
    mixed.start_publish(1, "sensors/filler", noise(), &[]).unwrap();
    mixed.start_publish(0, "sensors/d/n", "2", &[]).unwrap();
    assert_eq!(display.delivery(), "sensors/d/n 2");
    assert!(mixed.stays_silent());
    assert_eq!(cluster.device(V5).retain("cmnd/d/heat", "on"), 0);
    assert_eq!(display.delivery(), "cmnd/d/heat on");
}

#[test]
fn qos_0_is_delivered_behind_an_ack_that_waits_for_the_cluster() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[]);
    let (mut device, mut subscriber) = (cluster.device(V5), cluster.device(V5));
    subscriber.subscribe("t", 0);
    device.start_publish(1, "sensors/d/n", "1", &[("ack", "cluster")]).unwrap();
    device.send(&publish_packet(V5, 0, 0, "t", b"x", &[]).repeat(10_000)).unwrap();
    assert!((0..10_000).all(|_| subscriber.delivery() == "t x"));
}

#[test]
fn a_subscriber_that_never_reads_has_a_bounded_queue_and_another_misses_nothing() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&["broker.max_queued_bytes=1MiB"]);
    let [mut stuck, mut reader, mut publisher] = [(); 3].map(|()| cluster.device(V311));
    assert_eq!([stuck.subscribe("t", 0), reader.subscribe("t", 1)], [0, 1]);
    for round in 0..400 {
        let payloads = Vec::from_iter((0..10).map(|n| format!("{:<10000}", round * 10 + n)));
        assert_eq!(
            publisher.publish_all(payloads.iter().map(|payload| ("t".into(), payload.clone())), 10),
            10
        );
        assert!(payloads.iter().all(|payload| reader.delivery()[2..] == *payload));
    }
    let broker = &cluster.gateway.get("/v1/status")["broker"];
    assert!(broker["bytes"].as_u64() < Some(3 << 19) && broker["dropped"].as_u64() > Some(1000), "{broker}");
    // It is still heard.
    stuck.start_publish(0, "t", "hello", &[]).unwrap();
    assert_eq!([reader.delivery(), stuck.delivery().trim_end().into()], ["t hello", "t 0"]);
}

#[test]
fn a_payload_that_holds_no_readings_still_reaches_its_subscribers() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[]);
    let (mut device, mut subscriber) = (cluster.device(V5), cluster.device(V5));
    assert_eq!([device.publish("sensors/d", "hello", &[]), device.publish("other", "1", &[])], [0x99, 0x10]);
    subscriber.subscribe("#", 1);
    assert_eq!([device.publish("sensors/d", "hello", &[]), device.publish("other", "1", &[])], [0, 0]);
    assert_eq!([subscriber.delivery(), subscriber.delivery()], ["sensors/d hello", "other 1"]);
    assert_eq!(cluster.gateway.get("/v1/unreadable")["count"], 2);
    assert_eq!(device.publish("$sparkplug/certificates/x", "1", &[]), 0x87);
    device.start_publish(1, "sensors/+", "1", &[]).unwrap();
    device.expect_close();
}

#[test]
fn a_device_reads_and_writes_only_its_own_topics() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[r#"presets=["rtl_433", "tasmota", "telegraf"]"#]);
    let password = cluster
        .gateway_cli(&["device", "add", "pump", "--publish-as", "Acme/*", "--publish-as", "sens*"])
        .unwrap();
    let (mut pump, mut local) = (log_in(&cluster, V5, "pump", password.trim()).unwrap(), cluster.device(V5));
    local.retain("secrets/key", "1");
    let events = |model| ("rtl_433/pi/events", json!({"model": model, "id": 1, "t": 2}).to_string());
    let sent = [
        ("tele/pump/LWT", "up".into()),
        events("Acme"),
        events("Other"),
        ("cmnd/fan/pump", "on".into()),
        ("telegraf/fan/cpu", "cpu,host=pump x=1".into()),
        ("pump/status", "up".into()),
    ];
    assert_eq!(
        sent.map(|(topic, payload)| pump.publish(topic, payload, &[])),
        [0x10, 0, 0x87, 0x87, 0x87, 0x10]
    );
    pump.subscribe("#", 0);
    for topic in ["sensors/fan/pump", "pumpkin/x", "hall/pump/x", "sensors", "cmnd/pump/run"] {
        local.publish(topic, "1", &[]);
    }
    assert_eq!(pump.delivery(), "cmnd/pump/run 1");
}

#[test]
fn mosquittos_files_are_read_as_people_save_them_and_changes_count_at_once() {
    let cluster = cluster();
    let untidy = |text: &str| format!("\u{feff}# Kept by hand.\r\n\r\n{}", text.replace('\n', " \r\n"));
    let acl = "User old\n\ttopic  READ  hall/#\ntopic deny hall/safe\nuser new\ntopic #\n";
    let set = [
        file(&cluster, "password_file", &untidy(&format!("{PASSWORDS}plain:hunter2\n"))),
        file(&cluster, "acl_file", &untidy(acl)),
    ];
    let gateway = cluster.start_gateway(&[&set[0], &set[1]]);
    for (name, password) in [("old", "new-pw"), ("nobody", "x"), ("plain", "hunter2")] {
        assert!(log_in(&cluster, V5, name, password).is_err(), "{name}");
    }
    assert!(Device::try_connect(&cluster.file.gateways[0].mqtt, None, V5, "", true).is_err());
    let [mut old, mut new] = [("old", V311), ("new", V5)]
        .map(|(name, version)| log_in(&cluster, version, name, &format!("{name}-pw")).unwrap());
    old.subscribe("#", 0);
    assert_eq!(
        ["sensors/any/n", "hall/safe", "hall/lamp"].map(|topic| new.publish(topic, "1", &[])),
        [0, 0x10, 0]
    );
    assert_eq!(old.delivery(), "hall/lamp 1");
    // Refused traffic is acknowledged, as Mosquitto does. A refused reading never is.
    old.publish("hall/lamp", "0", &[]);
    old.start_publish(1, "sensors/any/n", "2", &[]).unwrap();
    old.expect_close();

    file(&cluster, "acl_file", "user new\ntopic reed #\n");
    eventually("status names the line", || {
        cluster.gateway.get("/v1/status")["problems"].to_string().contains("line 2: the access")
    });
    assert_eq!(new.publish("sensors/any/n", "3", &[]), 0);
    file(&cluster, "acl_file", "user new\ntopic read #\n");
    new.expect_close();
    assert_eq!(cluster.gateway.ledger()["accepted"], 2);
    assert!(!gateway.log().contains("hunter2"));
}

#[test]
fn a_connect_that_cannot_be_served_is_told_why() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[]);
    // A version that there is not, and a lasting session with no client id.
    for (version, flags, code) in [(6, 2, 1), (4, 0, 2)] {
        let (mut socket, mut answer) =
            (std::net::TcpStream::connect(&cluster.file.gateways[0].mqtt).unwrap(), Vec::new());
        socket.write_all(&[b"\x10\x0c\0\x04MQTT", &[version, flags, 0, 0, 0, 0][..]].concat()).unwrap();
        socket.read_to_end(&mut answer).unwrap();
        assert_eq!(answer, [0x20, 2, 0, code]);
    }
}

#[test]
fn a_bridge_gets_no_echo_and_keeps_the_retain_flag_and_an_expiry_of_0_is_none() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[]);
    let mut bridge = std::net::TcpStream::connect(&cluster.file.gateways[0].mqtt).unwrap();
    let exchange = |bridge: &mut std::net::TcpStream, sent: &[u8], expected: &[u8]| {
        let mut answer = vec![0; expected.len()];
        bridge.write_all(sent).and_then(|()| bridge.read_exact(&mut answer)).unwrap();
        assert_eq!(answer, expected);
    };
    exchange(
        &mut bridge,
        b"\x10\x0d\0\x04MQTT\x84\x02\0\0\0\x01b\x82\x06\0\x01\0\x01t\0",
        b"\x20\x02\0\0\x90\x03\0\x01\0",
    );
    exchange(&mut bridge, b"\x32\x06\0\x01t\0\x02x", b"\x40\x02\0\x02");
    let mut device = Device::connect(&cluster.file.gateways[0].mqtt, V5, "", false);
    device.send(b"\x31\x0a\0\x01t\x05\x02\0\0\0\0y").unwrap();
    exchange(&mut bridge, b"", b"\x31\x04\0\x01ty");
    device.subscribe("t", 0);
    assert_eq!(device.delivery(), "t y");
}
