//! The uplink's bytes while trucks report once a second and nothing waits: a gateway beside Mosquitto's bridge.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use longhaul_tests::{Cluster, Process, Proxy};

use super::load::Shape;
use super::meter::{Measurement, Meter};
use super::mosquitto::{self, Bridged};
use super::paced::{Paced, joined};
use super::peers::Peer;
use super::report::{Figure, LONGHAUL, percentile};
use super::rows::Row;
use super::{Bench, backlog};

/// For the handshake, which a link that stays up pays only once.
const HANDSHAKE: Duration = Duration::from_millis(500);

pub(super) fn run(bench: &Bench) -> Result<()> {
    let seconds = bench.args.seconds.unwrap_or(bench.scaled(20));
    let shape = Shape { devices: bench.args.devices.unwrap_or(100), in_flight: 1, messages_each: seconds };
    let title = format!("Uplink bytes a message, {} trucks at 1 Hz", shape.devices);
    let bytes = Figure::less(Row::Live, title).times_better(6.0);
    let delay = Figure::less(Row::Live, "Longest ms from publish to queryable").at_most(1000.0);
    for _ in 0..bench.rounds() {
        let peer = bench.peer(Peer::Mosquitto).map(|program| (bench.cluster(&["eu:1"]), program));
        // Side by side, since the load is too light for one to slow the other.
        let (ours, theirs) = thread::scope(|scope| {
            let theirs =
                peer.as_ref().map(|(scratch, program)| scope.spawn(|| mosquitto(scratch, program, shape)));
            (longhaul(&bench.cluster(&["eu:1"]), shape), theirs.map(joined))
        });
        let (ours, longest_ms) = ours?;
        bench.record(&bytes, LONGHAUL, ours);
        theirs.transpose()?.inspect(|&theirs| bench.record(&bytes, mosquitto::NAME, theirs));
        bench.record(&delay, LONGHAUL, longest_ms);
    }
    Ok(())
}

/// Returns the longest delay too, since waiting longer saves bytes.
fn longhaul(cluster: &Cluster, shape: Shape) -> Result<(Measurement, f64)> {
    let (_node, link) = (cluster.start_node(&[]), backlog::link(cluster));
    let (gateway, mut delays) = (backlog::start_gateway(cluster, &link, &[]), Vec::new());
    let bytes = bytes_each(&gateway, &link, shape, |paced| {
        thread::scope(|scope| {
            let probes = scope.spawn(|| paced.probe(std::slice::from_ref(&cluster.node)));
            paced.publish(&[&cluster.file.gateways[0].mqtt], shape.devices).map(|()| delays = joined(probes))
        })?;
        backlog::wait_until_drained(&cluster.gateway)
    })?;
    backlog::check_arrival(cluster, shape)?;
    Ok((bytes, percentile(&mut delays, 100)))
}

fn mosquitto(scratch: &Cluster, program: &Path, shape: Shape) -> Result<Measurement> {
    let bridged = Bridged::start(scratch, program)?;
    let receive = bridged.counter()?;
    bytes_each(&bridged.edge.process, &bridged.link, shape, |paced| {
        paced.publish(&[&bridged.edge.address], shape.devices)?;
        receive(paced.acknowledged())
    })
}

/// `deliver` publishes, and returns once everything has crossed the link.
fn bytes_each(
    broker: &Process,
    link: &Proxy,
    shape: Shape,
    deliver: impl FnOnce(&Paced) -> Result<()>,
) -> Result<Measurement> {
    backlog::connect(link)?;
    thread::sleep(HANDSHAKE);
    let (before, meter, messages) = (link.sent_bytes(), Meter::start([broker]), shape.messages());
    let paced = Paced::new(shape.devices, shape.messages_each);
    deliver(&paced)?;
    ensure!(
        paced.acknowledged() == messages,
        "only {} of {messages} messages were taken",
        paced.acknowledged()
    );
    Ok(Measurement {
        value: (link.sent_bytes() - before) as f64 / messages as f64,
        cost: Some(meter.cost(messages)),
    })
}
