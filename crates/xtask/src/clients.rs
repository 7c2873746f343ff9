//! The README's commands against `longhaul dev`, and Mosquitto's client against a gateway.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Cluster, Process, Programs, eventually};
use serde_json::Value;

use crate::output_of;

pub(crate) fn run(programs: &Programs) -> Result<()> {
    readme(programs)?;
    mosquitto_pub(programs)
}

/// The page's first block of code in `language` that holds `word`.
pub(crate) fn fenced<'a>(page: &'a str, language: &str, word: &str) -> Result<&'a str> {
    let mut blocks = page.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    blocks.find(|block| block.contains(word)).with_context(|| format!("the page has no block with {word}"))
}

pub(crate) fn start_dev(programs: &Programs, dir: &Path) -> Process {
    let dev =
        Process::spawn(Command::new(&programs.longhaul).arg("dev").current_dir(dir), &dir.join("dev.log"));
    eventually("dev shows readings", || dev.log().contains("rpm="));
    dev
}

fn readme(programs: &Programs) -> Result<()> {
    let readme = std::fs::read_to_string(crate::root().join("README.md"))?;
    let (commands, shown) = (fenced(&readme, "sh", "mosquitto_pub")?, fenced(&readme, "json", "readings")?);
    let dir = tempfile::tempdir()?;
    let _dev = start_dev(programs, dir.path());

    // `cargo run --release --` stands for the program that is built already.
    let script = format!("cargo() {{ shift 3; \"$0\" \"$@\"; }}\n{commands}");
    let output = output_of(
        Command::new("bash")
            .args(["-euo", "pipefail", "-c", &script])
            .arg(&programs.longhaul)
            .current_dir(&dir),
    )?;
    ensure!(output.contains(shown), "the README shows\n{shown}but its commands print\n{output}");
    println!("clients: the README's commands print what it shows");
    Ok(())
}

fn mosquitto_pub(programs: &Programs) -> Result<()> {
    let cluster = Cluster::new(programs);
    let (_node, _gateway) = (cluster.start_node(&[]), cluster.start_gateway(&[]));
    let publish = |address: &str, args: &str| {
        let (host, port) = address.split_once(':').context("no port")?;
        output_of(
            Command::new("mosquitto_pub")
                .args(["-h", host, "-p", port])
                .args(args.split_whitespace())
                .current_dir(cluster.path("")),
        )
    };
    let (plain, secure) = (&cluster.file.gateways[0].mqtt, &cluster.file.gateways[0].mqtts);
    let mut sent = 0;
    for (address, tls) in
        [(plain, ""), (secure, "--cafile gateway-ca.pem --cert device.pem --key device.key")]
    {
        for version in ["mqttv311", "mqttv5"] {
            for qos in 0..3 {
                publish(address, &format!("{tls} -V {version} -q {qos} -t sensors/d/n -m {sent}"))?;
                sent += 1;
                eventually("the gateway has it", || cluster.gateway.ledger()["accepted"] == sent);
            }
        }
    }
    ensure!(
        publish(secure, "--cafile gateway-ca.pem -q 1 -t sensors/d/n -m 99").is_err(),
        "a client with no certificate got in"
    );
    let password = cluster.gateway_cli(&["device", "add", "p"]).map_err(anyhow::Error::msg)?;
    let as_p = |password: &str, topic| {
        publish(secure, &format!("--cafile gateway-ca.pem -u p -P {password} -q 1 -t {topic} -m 99"))
    };
    as_p(&password, "sensors/p/n")?;
    ensure!(
        as_p("wrong", "sensors/p/n").is_err() && as_p(&password, "sensors/d/n").is_err(),
        "a password opened too much"
    );
    let options = "-D publish user-property ack cluster -D publish user-property consistency all -D publish user-property ttl 1d";
    publish(plain, &format!("-V mqttv5 -q 1 -r {options} -t sensors/d/n -m {sent}"))?;
    cluster.gateway.drained();
    let stored = cluster.node.values("/v1/readings?device=d");
    ensure!(stored == Value::from_iter(0..=sent), "the node has {stored}");
    println!(
        "clients: mosquitto_pub published with both versions, each QoS, with and without TLS, and a password"
    );
    Ok(())
}
