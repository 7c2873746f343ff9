//! Mosquitto as a careful operator would set it up for store and forward: persistent, with a bridge.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Cluster, Device, Process, Proxy, Version};

use super::load::{self, Truck};
use super::{Args, Measured};

pub(super) fn version(args: &Args) -> Result<String> {
    let help = Command::new(&args.mosquitto).arg("-h").output();
    let help = help.map_err(|error| {
        anyhow::anyhow!(
            "cannot run {}: {error}. Install Mosquitto, or pass --mosquitto",
            args.mosquitto.display()
        )
    })?;
    Ok(String::from_utf8_lossy(&help.stdout).lines().next().unwrap_or_default().into())
}

/// `scratch` lends its directory and its ports.
pub(super) fn measure(scratch: &Cluster, args: &Args, trucks: &[Arc<Truck>]) -> Result<Measured> {
    let [edge, center] = [90, 91].map(|offset| format!("127.0.0.1:{}", scratch.base_port + offset));
    let link = Proxy::to(&center);
    link.set_down(true);
    link.shape(args.link_kbits, args.link_ms);
    let bridge = format!(
        "persistence true\npersistence_location {}\nmax_inflight_messages 0\n\
         connection uplink\naddress {}\ntopic sensors/# out 1\ncleansession false\nnotifications false\nrestart_timeout 1\n",
        scratch.path("").display(),
        link.address
    );
    let broker = start(scratch, &args.mosquitto, "edge", &edge, &bridge)?;
    let publishing = load::publish(&edge, trucks, args.in_flight)?;
    let memory_bytes = broker.peak_memory();

    let _center = start(scratch, &args.mosquitto, "center", &center, "")?;
    let mut subscriber = Device::connect(&center, Version::V311, "counter", true);
    ensure!(subscriber.subscribe("sensors/#", 0) == 0, "the subscription failed");
    link.set_down(false);
    subscriber.receive()?;
    let start = Instant::now();
    for _ in 1..args.total() {
        ensure!(subscriber.receive()?.0 >> 4 == 3, "not a PUBLISH");
    }
    Ok(Measured { publishing, memory_bytes, draining: start.elapsed(), uplink_bytes: link.sent_bytes() })
}

/// How long a broker that keeps nothing takes to acknowledge the messages.
pub(super) fn acknowledge(scratch: &Cluster, args: &Args, trucks: &[Arc<Truck>]) -> Result<Duration> {
    alone(scratch, args, |address| load::publish(address, trucks, args.in_flight))?
        .context("it needs the peer")
}

/// Runs `measure` on the address of a broker that keeps nothing on disk, unless there is to be no peer.
pub(super) fn alone<T>(
    scratch: &Cluster,
    args: &Args,
    measure: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    let address = format!("127.0.0.1:{}", scratch.base_port + 90);
    let broker = (!args.no_peer)
        .then(|| start(scratch, &args.mosquitto, "edge", &address, "max_inflight_messages 1000"));
    broker.transpose()?.map(|_broker| measure(&address)).transpose()
}

pub(crate) fn start(
    scratch: &Cluster,
    program: &Path,
    name: &str,
    address: &str,
    more: &str,
) -> Result<Process> {
    let (port, config) = (&address["127.0.0.1:".len()..], scratch.path(&format!("{name}.conf")));
    let common =
        "allow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true\nlog_type error\nuser root";
    std::fs::write(&config, format!("listener {port} 127.0.0.1\n{common}\n{more}"))?;
    let process =
        Process::spawn(Command::new(program).arg("-c").arg(config), &scratch.path(&format!("{name}.log")));
    Ok(process.ready_when(|| TcpStream::connect(address).is_ok()))
}
