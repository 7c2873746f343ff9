//! `longhaul init` for real hosts, with loopback addresses standing in for them.

use std::process::Command;

use super::*;

fn init(programs: &Programs, dir: &Path, args: &str) -> Result<String, String> {
    run(Command::new(&programs.longhaul).arg("init").arg(dir).args(args.split(' ')))
}

#[test]
fn bundles_run_apart_over_https_with_no_root_key_and_no_shared_token() {
    let (scratch, (port, _claim)) = (cluster(), claim_ports());
    let (programs, site) = (&scratch.programs, scratch.path("site"));
    let machines = "--node eu/a=127.0.0.2,EU-1.example.com --node us=127.0.0.3 --node eu/b=127.0.0.4 --gateway us/barn=127.0.0.5";
    let steps = init(programs, &site, &format!("{machines} --base-port {port}")).unwrap();
    assert_mentions(steps, &["127.0.0.4: sudo install -o longhaul -m 600 eu-2/*", "offline"]);

    let secrets = contents_of(&site.join("offline"));
    assert_eq!(secrets.len(), 4);
    let admin_token = longhaul::ClusterFile::read(&site).unwrap().admin_token;
    let mut running = Vec::new();
    for name in ["eu-1", "eu-2", "us-1", "barn"] {
        let home = scratch.path(&format!("host-{name}"));
        fs::rename(site.join(name), &home).unwrap();
        for (path, bytes) in contents_of(&home) {
            assert!(!secrets.values().any(|secret| *secret == bytes), "{path:?}");
            assert!(!String::from_utf8(bytes).unwrap().contains(&admin_token));
        }
        let mut command = Command::new(if name == "barn" { &programs.gateway } else { &programs.longhaul });
        command.args(if name == "barn" {
            &["--config", "gateway.toml"][..]
        } else {
            &["node", "--config", "node.toml"]
        });
        running.push(Process::spawn(
            command.args(["--set", "data_dir=data"]).current_dir(&home),
            &home.join("log"),
        ));
    }
    assert!(!scratch.path("host-barn/node-ca.key").exists());

    let cli =
        |args: &str| run(Command::new(&programs.longhaul).args(args.split(' ')).arg("--cluster").arg(&site));
    eventually("the gateway has reached a node", || {
        cli("gateway list").is_ok_and(|list| list.contains("connected"))
    });
    assert_mentions(cli("gateway list --json").unwrap(), &["us-1"]);
    let ring: Value = serde_json::from_str(&cli("ring --json").unwrap()).unwrap();
    assert_eq!(
        Value::from_iter((0..3).map(|index| ring["nodes"][index]["rack"].clone())),
        json!(["a", "b", "default"])
    );
    assert!(!Api::new(&format!("http://127.0.0.2:{port}"), "").is_healthy());

    let gateway = |token: &str| {
        Api::new(&format!("http://127.0.0.1:{}", port + 60), token).call("GET", "/v1/status", "").0
    };
    assert_eq!(gateway(&admin_token), 401);
    assert_eq!(gateway(&fs::read_to_string(site.join("offline/barn/token")).unwrap()), 200);
    let mut add = Command::new(&programs.gateway);
    let password =
        run(add.args(["device", "add", "boiler", "--config"]).arg(scratch.path("host-barn/gateway.toml")))
            .unwrap();
    let (address, tls) =
        (format!("127.0.0.5:{}", port + 62), || scratch.tls("host-barn/gateway-ca.pem", None));
    assert!(Device::log_in(&address, tls(), V5, ("", true), None).is_err());
    let mut device =
        Device::log_in(&address, tls(), V5, ("", true), Some(("boiler", password.trim()))).unwrap();
    assert_eq!(device.publish("sensors/boiler/t", "61.5", &[("ack", "cluster"), ("consistency", "ALL")]), 0);
    assert_mentions(cli("latest boiler").unwrap(), &["61.5"]);
}

#[test]
fn hosts_that_cannot_work_are_named_and_nothing_is_written() {
    let scratch = cluster();
    let site = scratch.path("site");
    for (args, cause) in [
        ("--node 10.0.0.1", "DC=HOST"),
        ("--node eu=10.0.0.1:7400", "no scheme or port"),
        ("--node eu=https://db1", "no scheme or port"),
        ("--node eu=0.0.0.0", "can be dialled"),
        ("--node EU=db1", "lower-case"),
        ("--node eu=db1 --node us=DB1", "db1 twice"),
        ("--node eu=db1 --node eu=localhost", "cannot reach each other"),
        ("--node eu=db1 --gateway eu-1=pi", "eu-1 is taken"),
        ("--node eu=db1 --gateway us/barn=pi", "no --node is in the datacenter us"),
        ("--node eu=db1 --dc eu:3", "cannot be used with"),
        ("--gateway barn=pi", "--node"),
    ] {
        assert_mentions(init(&scratch.programs, &site, args).unwrap_err(), &[cause]);
        assert!(!site.exists());
    }
    init(&scratch.programs, &site, "--node eu=[2001:DB8::1] --gateway barn=pi.local").unwrap();
    let text = |path: &str| fs::read_to_string(site.join(path)).unwrap();
    assert_mentions(text("eu-1/node.toml"), &["[::]:7400", "[2001:db8::1]:7402", "/var/lib/longhaul"]);
    assert_mentions(text("barn/gateway.toml"), &["0.0.0.0:8883", "[2001:db8::1]:7401"]);
}
