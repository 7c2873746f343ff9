//! Devices' credentials and grants, changed under a running gateway.

use std::fs;
use std::io::Write;

use super::*;

const NOT_AUTHORIZED: u8 = 0x87;

fn with_password(cluster: &Cluster, version: Version, name: &str, password: &str) -> std::io::Result<Device> {
    Device::log_in(
        &cluster.file.gateways[0].mqtts,
        cluster.tls("gateway-ca.pem", None),
        version,
        ("", true),
        Some((name, password.trim())),
    )
}

fn with_certificate(cluster: &Cluster, stem: &str) -> std::io::Result<Device> {
    Device::try_connect(
        &cluster.file.gateways[0].mqtts,
        cluster.tls("gateway-ca.pem", Some(stem.as_ref())),
        V5,
        "",
        true,
    )
}

fn device(cluster: &Cluster, args: &[&str]) -> String {
    cluster.gateway_cli(&[&["device"], args].concat()).unwrap()
}

#[test]
fn a_device_publishes_only_as_itself_and_what_it_is_granted() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[]);
    let password = device(&cluster, &["add", "truck 7", "--publish-as", "trailer-*", "--publish-as", "cab"]);
    assert!(
        [("truck 7", "wrong"), ("truck 7", ""), ("nobody", &password)]
            .iter()
            .all(|(name, password)| with_password(&cluster, V5, name, password).is_err())
    );
    let mut truck = with_password(&cluster, V5, "truck 7", &password).unwrap();
    let codes = ["truck 7", "trailer-1", "cab", "cabin", "truck 70"]
        .map(|name| truck.publish(&format!("sensors/{name}/n"), "1", &[]));
    assert_eq!(codes, [0, 0, 0, NOT_AUTHORIZED, NOT_AUTHORIZED]);
    assert_eq!(
        truck.publish(&format!("{}other", longhaul_core::frame::FRAME_TOPIC), "x", &[]),
        NOT_AUTHORIZED
    );

    // MQTT 3.1.1 has no negative ack, and a plain one would say that the reading is safe.
    let mut old = with_password(&cluster, V311, "truck 7", &password).unwrap();
    let pipelined = [(0, "other"), (1, "other"), (1, "cab")]
        .map(|(qos, name)| publish_packet(V311, qos, 1, &format!("sensors/{name}/n"), b"1", &[]));
    old.send(&pipelined.concat()).unwrap();
    old.expect_close();
    assert_eq!(cluster.gateway.ledger()["accepted"], 3);
    assert_mentions(cluster.gateway_cli(&["unreadable"]).unwrap(), &["may not publish as \"other\""]);
}

#[test]
fn removing_or_replacing_credentials_closes_that_device_s_connections_alone() {
    let cluster = cluster();
    let (gateway, dir) = (cluster.start_gateway(&[]), |name| cluster.path(name).display().to_string());
    let (password, other) = (device(&cluster, &["add", "a"]), device(&cluster, &["add", "other"]));
    device(&cluster, &["add", "b.1", "--certificate", &dir("first")]);
    assert_mentions(cluster.gateway_cli(&["device", "add", "a"]).unwrap_err(), &["--replace"]);
    let [mut a, mut b, mut bystander] = [
        with_password(&cluster, V5, "a", &password),
        with_certificate(&cluster, "first/b.1"),
        with_password(&cluster, V5, "other", &other),
    ]
    .map(Result::unwrap);
    assert_eq!(
        [b.publish("sensors/b.1/n", "1", &[]), b.publish("sensors/a/n", "1", &[])],
        [0, NOT_AUTHORIZED]
    );

    device(&cluster, &["remove", "a"]);
    device(&cluster, &["add", "b.1", "--certificate", &dir("second"), "--replace"]);
    a.expect_close();
    b.expect_close();
    assert!(
        with_password(&cluster, V5, "a", &password).is_err()
            && with_certificate(&cluster, "first/b.1").is_err()
    );
    assert_eq!(with_certificate(&cluster, "second/b.1").unwrap().publish("sensors/b.1/n", "2", &[]), 0);
    assert_eq!(bystander.publish("sensors/other/n", "1", &[]), 0);
    assert_mentions(device(&cluster, &["list"]), &["removed", "any certificate", "password"]);

    // A file that is broken changes nothing.
    fs::write(cluster.path("gateway-1/devices.toml"), "\nhand = 'my secret'\n").unwrap();
    assert!(
        with_password(&cluster, V5, "other", &other).is_ok()
            && with_certificate(&cluster, "first/b.1").is_err()
    );
    let status = cluster.gateway_cli(&["status"]).unwrap();
    assert_mentions(&status, &["devices.toml", "line 2"]);
    assert!(!(status + &gateway.log()).contains("my secret"));
    // Nor does one that is gone let a removed certificate back in.
    fs::remove_file(cluster.path("gateway-1/devices.toml")).unwrap();
    assert!(with_certificate(&cluster, "first/b.1").is_err());
    gateway.kill();
    let _gateway = cluster.start_gateway(&[]);
    assert!(with_certificate(&cluster, "first/b.1").is_err());
}

#[test]
fn a_chosen_password_works_and_one_device_cannot_take_another_s_session() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&["mqtt.allow_anonymous=false"]);
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all("pässword one\r\n".as_bytes()).unwrap();
    run(cluster.gateway_command(0, &[]).args(["device", "add", "a", "--password-stdin"]).stdin(reader))
        .unwrap();
    let (address, other) = (&cluster.file.gateways[0].mqtt, device(&cluster, &["add", "b"]));
    let connect = |login| Device::log_in(address, None, V5, ("same id", false), login);
    for _ in 0..2 {
        assert!(connect(None).is_err() && connect(Some(("a", "pässword two"))).is_err());
        assert!(connect(Some(("a", "pässword one"))).is_ok());
    }
    let mut a = connect(Some(("a", "pässword one"))).unwrap();
    assert!(a.session_present && !connect(Some(("b", other.trim()))).unwrap().session_present);
    assert_eq!(a.publish("sensors/a/n", "1", &[]), 0);
}

#[test]
fn a_listener_takes_a_new_certificate_and_a_new_ca_with_no_restart() {
    let (cluster, stranger) = (cluster(), cluster());
    let _gateway = cluster.start_gateway(&[]);
    let connects = |of: &Cluster| {
        Device::try_connect(
            &cluster.file.gateways[0].mqtts,
            of.tls("gateway-ca.pem", Some("device".as_ref())),
            V5,
            "",
            true,
        )
        .is_ok()
    };
    let copy = |name: &str| fs::copy(stranger.path(name), cluster.path(name)).unwrap();
    copy("gateway-1/mqtts.pem");
    assert_eq!([connects(&cluster), connects(&stranger)], [true, false]);
    copy("gateway-1/mqtts.key");
    copy("device-ca.pem");
    assert_eq!([connects(&cluster), connects(&stranger)], [false, true]);
}
