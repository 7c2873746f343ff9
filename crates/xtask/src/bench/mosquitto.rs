//! Mosquitto as a careful operator would set it up. It does not sync before it acknowledges.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use longhaul_tests::{Cluster, Device, Process, Proxy, Version};

use super::load::Trucks;
use super::meter::{Measurement, Meter};

pub(super) const NAME: &str = "Mosquitto";
const FORGETFUL: &str = "max_inflight_messages 1000";

pub(super) struct Broker {
    pub(super) process: Process,
    pub(super) address: String,
}

/// For store and forward: a persistent broker with a bridge to a second one, whose subscriber counts the messages.
pub(super) struct Bridged {
    pub(super) edge: Broker,
    pub(super) center: Broker,
    /// It begins down.
    pub(super) link: Proxy,
}

impl Broker {
    /// One that keeps nothing on disk. `scratch` lends its directory and its ports.
    pub(super) fn forgetful(scratch: &Cluster, program: &Path) -> Result<Self> {
        Self::start(scratch, program, "edge", 90, FORGETFUL)
    }

    /// With the first gateway's certificate, and like it asking each device for one.
    pub(super) fn forgetful_over_tls(scratch: &Cluster, program: &Path) -> Result<Self> {
        let [ca, cert, key] = ["device-ca.pem", "gateway-1/mqtts.pem", "gateway-1/mqtts.key"]
            .map(|name| scratch.path(name).display().to_string());
        let tls = format!("cafile {ca}\ncertfile {cert}\nkeyfile {key}\nrequire_certificate true");
        Self::start(scratch, program, "edge", 90, &format!("{FORGETFUL}\n{tls}"))
    }

    fn start(scratch: &Cluster, program: &Path, name: &str, port_offset: u16, more: &str) -> Result<Self> {
        let address = format!("127.0.0.1:{}", scratch.base_port + port_offset);
        Ok(Self { process: start(scratch, program, name, &address, more)?, address })
    }
}

impl Bridged {
    pub(super) fn start(scratch: &Cluster, program: &Path) -> Result<Self> {
        let center = Broker::start(scratch, program, "center", 91, "")?;
        let link = Proxy::to(&center.address);
        link.set_down(true);
        let bridge = format!(
            "persistence true\npersistence_location {}\nmax_inflight_messages 0\n\
             connection uplink\naddress {}\ntopic sensors/# out 1\ncleansession false\nnotifications false\nrestart_timeout 1\n",
            scratch.path("").display(),
            link.address
        );
        Ok(Self { edge: Broker::start(scratch, program, "edge", 90, &bridge)?, center, link })
    }

    /// Subscribes at the center. What it returns waits for so many messages.
    pub(super) fn counter(&self) -> Result<impl FnOnce(usize) -> Result<()>> {
        let mut subscriber = Device::connect(&self.center.address, Version::V311, "counter", true);
        ensure!(subscriber.subscribe("sensors/#", 0) == 0, "the subscription failed");
        Ok(move |messages| {
            for _ in 0..messages {
                ensure!(subscriber.receive()?.0 >> 4 == 3, "not a PUBLISH");
            }
            Ok(())
        })
    }
}

/// Acks a second from a broker that keeps nothing.
pub(super) fn acknowledge(scratch: &Cluster, program: &Path, trucks: &Trucks) -> Result<Measurement> {
    let Broker { process, address } = Broker::forgetful(scratch, program)?;
    Ok(Meter::start([&process]).rate(trucks.shape.messages(), trucks.publish(&address)?))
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
