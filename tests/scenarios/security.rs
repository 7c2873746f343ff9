//! Who is refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::*;

#[test]
fn no_token_and_a_wrong_token_are_refused_everywhere() {
    let (cluster, _node, _gateway) = running();
    let node_calls = [
        "GET /v1/readings?device=d",
        "POST /v1/readings",
        "GET /v1/latest",
        "GET /v1/status",
        "POST /v1/compact",
        "GET /v1/keyspaces",
        "POST /v1/keyspaces",
        "PATCH /v1/keyspaces/default",
        "GET /v1/tokens",
        "POST /v1/tokens",
        "DELETE /v1/tokens/x",
        "GET /v1/gateways",
        "POST /v1/gateways",
        "DELETE /v1/gateways/x",
        "GET /metrics",
    ];
    let gateway_calls = [
        "GET /v1/status",
        "GET /v1/latest",
        "GET /v1/unreadable",
        "GET /metrics",
        "GET /v1/rejected",
        "DELETE /v1/rejected",
        "POST /v1/rejected/retry",
    ];
    for (url, calls) in [(&cluster.node.url, &node_calls[..]), (&cluster.gateway.url, &gateway_calls[..])] {
        for token in ["", "lh_wrong"] {
            assert!(Api::new(url, token).is_healthy());
            for (method, path) in calls.iter().filter_map(|call| call.split_once(' ')) {
                assert_eq!(Api::new(url, token).call(method, path, "").0, 401, "{method} {url}{path}");
            }
        }
    }
}

#[test]
fn a_token_is_good_for_its_role_and_keyspace_until_it_is_revoked() {
    let cluster = cluster();
    let node = cluster.start_node(&[]);
    cluster.cli(&["keyspace", "create", "fleet"]).unwrap();
    let secrets = ["read", "write", "admin"]
        .map(|role| cluster.cli(&["token", "create", role, "--role", role, "--keyspace", "fleet"]).unwrap());
    node.kill();
    let node = cluster.start_node(&[]);
    let statuses = |secret: &String| {
        let api = Api::new(&cluster.node.url, secret);
        let read = |keyspace| api.call("GET", &format!("/v1/latest?keyspace={keyspace}"), "").0;
        let write = |keyspace| post(&api, &format!("keyspace={keyspace}"), "d", 1_700_000_000, 1).0;
        [
            read("fleet"),
            write("fleet"),
            read("default"),
            write("default"),
            api.call("GET", "/v1/tokens", "").0,
        ]
    };
    assert_eq!(
        secrets.each_ref().map(statuses),
        [[200, 403, 403, 403, 403], [403, 200, 403, 403, 403], [200, 200, 403, 403, 403]]
    );
    assert_eq!(cluster.node.values("/v1/latest?keyspace=default"), json!([]));

    cluster.cli(&["token", "revoke", "admin"]).unwrap();
    assert_eq!(statuses(&secrets[2]), [401; 5]);
    let listed = cluster.cli(&["token", "list"]).unwrap();
    assert!(listed.contains("write") && !listed.contains("admin"), "{listed}");
    let stored = [cluster.file.nodes[0].data.join("node"), cluster.file.nodes[0].config.clone()]
        .map(|path| fs::read(path).unwrap());
    let visible = format!("{listed}{}{}", node.log(), String::from_utf8_lossy(&stored.concat()));
    assert!(!secrets.iter().chain([&cluster.file.admin_token]).any(|secret| visible.contains(secret.trim())));
}

#[test]
fn only_the_right_certificate_opens_each_tls_port() {
    let ((cluster, _node, _gateway), stranger) = (running(), super::cluster());
    let connects = |address: &str, ca: &str, own: Option<PathBuf>| {
        Device::try_connect(address, cluster.tls(ca, own.as_deref()), V5, "x", true).is_ok()
    };
    let holders = || {
        let own = ["gateway-1/uplink", "device", "eu-1/node"].map(|stem| Some(cluster.path(stem)));
        own.into_iter()
            .chain(["gateway-1/uplink", "device"].map(|stem| Some(stranger.path(stem))))
            .chain([None])
    };
    let (node, gateway) = (&cluster.file.nodes[0].mqtt, &cluster.file.gateways[0].mqtts);
    assert_eq!(
        holders().map(|own| connects(node, "ca.pem", own)).collect::<Vec<_>>(),
        [true, false, false, false, false, false]
    );
    assert_eq!(
        holders().map(|own| connects(gateway, "gateway-ca.pem", own)).collect::<Vec<_>>(),
        [false, true, false, false, false, false]
    );
    assert!([node, gateway].iter().all(|address| Device::try_connect(address, None, V5, "x", true).is_err()));
}

#[test]
fn a_gateway_sends_nothing_to_another_ca_s_node_or_to_a_gateway_s_certificate() {
    let (cluster, stranger) = (cluster(), cluster());
    for stem in [stranger.path("eu-1/node"), cluster.path("gateway-2/uplink")] {
        let set = [format!("mqtt.cert={}.pem", stem.display()), format!("mqtt.key={}.key", stem.display())];
        let (_node, _gateway) = (cluster.start_node(&[&set[0], &set[1]]), cluster.start_gateway(&[]));
        cluster.device(V5).publish("sensors/d/n", "1", &[]);
        eventually("status names the cause", || {
            cluster.gateway.get("/v1/status")["uplink_error"].to_string().contains("certificate")
        });
        assert_eq!(cluster.node.values("/v1/latest?device=d"), json!([]));
    }
}

#[test]
fn a_gateway_cannot_write_to_a_keyspace_that_is_not_its_own_and_keeps_the_reading() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    cluster.cli(&["keyspace", "create", "other"]).unwrap();
    let gateway = cluster.start_gateway(&["keyspace=other"]);
    cluster.device(V5).publish("sensors/d/n", "1", &[]);
    eventually("it is held", || cluster.gateway.get("/v1/status")["held"][0]["readings"] == 1);
    assert_mentions(&cluster.gateway.get("/v1/status")["held"], &["certificate grants the keyspace"]);
    assert_eq!(cluster.node.values("/v1/latest?keyspace=other"), json!([]));
    gateway.kill();

    let authority = longhaul_tls::Authority::new("new", longhaul_daemon::now()).unwrap();
    let identity =
        longhaul_tls::Identity::Gateway { name: "gateway-1".into(), keyspace: "other".parse().unwrap() };
    let granted =
        authority.issue(&longhaul_tls::Purpose::Member { identity: &identity, hosts: &[] }).unwrap();
    for (name, text) in [
        ("gateway-1/uplink.pem", granted.certificate),
        ("gateway-1/uplink.key", granted.key),
        ("new.pem", authority.own().certificate),
    ] {
        fs::write(cluster.path(name), text).unwrap();
    }
    _node.kill();
    let _node = cluster.start_node(&[&format!("mqtt.client_ca={}", cluster.path("new.pem").display())]);
    let _gateway = cluster.start_gateway(&[]);
    cluster.gateway.drained();
    assert_eq!(cluster.node.values("/v1/latest?keyspace=other"), json!([1]));
}

#[test]
fn a_listener_beyond_loopback_needs_tls_and_credentials() {
    // No machine has this address, so nothing would listen even if the check were missing.
    let cluster = cluster();
    let gateway = |set: &[&str]| run(&mut cluster.gateway_command(0, set)).unwrap_err();
    assert_mentions(
        gateway(&["mqtt.listen=192.0.2.1:1883"]),
        &["`mqtt.listen`", "no TLS", "allow_plaintext"],
    );
    assert_mentions(
        gateway(&["mqtt.listen=192.0.2.1:1883", "mqtt.allow_plaintext=true"]),
        &["no credentials", "allow_anonymous"],
    );
    assert_mentions(
        run(&mut cluster.node_command(&["http.listen=192.0.2.1:80"])).unwrap_err(),
        &["`http.listen`", "no TLS"],
    );
}

#[test]
fn https_works_and_secrets_are_private_files() {
    let cluster = cluster();
    for name in [
        "cluster.json",
        "ca.key",
        "device.key",
        "eu-1/node.key",
        "gateway-1/uplink.key",
        "gateway-1/devices.toml",
    ] {
        assert_eq!(fs::metadata(cluster.path(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
    let set = ["cert", "key"].map(|key| {
        format!(
            "http.{key}={}",
            cluster.path("eu-1/node").with_extension(key.replace("cert", "pem")).display()
        )
    });
    let (url, ca) = (cluster.node.url.replace("http:", "https:"), cluster.file.ca.display().to_string());
    let status = |more: &[&str]| {
        cluster.cli(&[&["status", "--url", &url, "--token", &cluster.file.admin_token], more].concat())
    };
    let _node = Process::spawn(&mut cluster.node_command(&[&set[0], &set[1]]), &cluster.path("node.log"))
        .ready_when(|| status(&["--ca", &ca]).is_ok());
    assert_mentions(status(&[]).unwrap_err(), &["certificate"]);
}
