//! The gateway in Mosquitto's place, by the scenarios in this directory, and then beside it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use longhaul_tests::{Cluster, Device, Programs, Version, eventually};
use serde_json::Value;

use crate::bench::mosquitto;

const PAHO: &str = "paho-mqtt==2.2.0";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The peer's program
    #[arg(long, env = "MOSQUITTO", default_value = "mosquitto")]
    mosquitto: PathBuf,
    /// Run only the scenarios with this in their names
    #[arg(default_value = "")]
    only: String,
}

pub(crate) fn run(programs: &Programs, args: &Args) -> Result<()> {
    let cluster = Cluster::new(programs);
    let (gateway, mut suite) = (cluster.gateway_command(0, &[]), crate::python_with(&[PAHO])?);
    suite.arg(crate::root().join("crates/xtask/src/broker/suite.py")).args(["-k", &args.only]);
    suite.arg("--mosquitto").arg(&args.mosquitto).arg("--dir").arg(cluster.path("suite"));
    suite.args(["--port", &(cluster.base_port + 80).to_string(), "--"]);
    ensure!(
        suite.arg(gateway.get_program()).args(gateway.get_args()).status()?.success(),
        "the brokers differ"
    );
    beside(&cluster, args)
}

/// Readings flow through Mosquitto while the gateway is killed twice.
fn beside(cluster: &Cluster, args: &Args) -> Result<()> {
    const READINGS: usize = 30_000;
    let address = format!("127.0.0.1:{}", cluster.base_port + 90);
    let (_node, _broker) =
        (cluster.start_node(&[]), mosquitto::start(cluster, &args.mosquitto, "board", &address, "")?);
    let start = || {
        let gateway = cluster.start_gateway(&[&format!("source.address={address}"), "presets=['esphome']"]);
        eventually("the gateway is subscribed", || {
            cluster.gateway.get("/v1/status")["source"] == "connected"
        });
        gateway
    };
    let mut device = Device::connect(&address, Version::V311, "device", true);
    device.retain("d/sensor/stale/state", "1");
    let mut gateway = start();
    let publisher = std::thread::spawn(move || {
        device.publish_all(
            (0..READINGS).map(|n| ("sensors/d".into(), format!(r#"{{"ts":{},"n":{n}}}"#, 1_700_000_000 + n))),
            16,
        )
    });
    for share in [READINGS / 10, READINGS / 2] {
        eventually("readings come", || cluster.gateway.ledger()["accepted"].as_u64() >= Some(share as u64));
        gateway.kill();
        gateway = start();
    }
    ensure!(
        publisher.join().is_ok_and(|acknowledged| acknowledged == READINGS),
        "Mosquitto refused readings"
    );
    let mut live = Command::new("mosquitto_pub");
    live.args([
        "-h",
        "127.0.0.1",
        "-p",
        &address["127.0.0.1:".len()..],
        "-q",
        "1",
        "-r",
        "-t",
        "d/sensor/n/state",
        "-m",
    ]);
    crate::output_of(live.arg(READINGS.to_string()))?;
    let stored = || cluster.node.values("/v1/readings?device=d&limit=100000");
    eventually("the node has each reading once, and no replay", || {
        stored() == Value::from_iter(0..=READINGS)
    });
    println!("broker: beside Mosquitto, {READINGS} readings came whole through two kills");
    Ok(())
}
