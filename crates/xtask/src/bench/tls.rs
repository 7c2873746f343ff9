//! A gateway's acks for trucks that show a certificate over TLS 1.3, beside Mosquitto with the same certificates.

use anyhow::{Context, Result};
use longhaul_tests::Process;

use super::load::Trucks;
use super::meter::Meter;
use super::mosquitto::{self, Broker};
use super::peers::Peer;
use super::report::{Figure, LONGHAUL};
use super::rows::Row;
use super::{Bench, backlog};

pub(super) fn run(bench: &Bench) -> Result<()> {
    let trucks = Trucks::new(bench.shape(100, 16, 1_000_000));
    let figure = Figure::more(Row::Tls, format!("Acks a second over TLS, {}", trucks.shape));
    for _ in 0..bench.rounds() {
        let cluster = bench.cluster(&["eu:1"]);
        let tls = cluster.tls("gateway-ca.pem", Some("device".as_ref())).context("no TLS config")?.into();
        let measure = |server: &str, process: &Process, address: &str| {
            let (meter, took) = (Meter::start([process]), trucks.publish_over_tls(address, &tls)?);
            bench.record(&figure, server, meter.rate(trucks.shape.messages(), took));
            anyhow::Ok(())
        };
        if let Some(program) = bench.peer(Peer::Mosquitto) {
            let Broker { process, address } = Broker::forgetful_over_tls(&cluster, program)?;
            measure(mosquitto::NAME, &process, &address)?;
        }
        let link = backlog::link(&cluster);
        let gateway = backlog::start_gateway(&cluster, &link, &[]);
        measure(LONGHAUL, &gateway, &cluster.file.gateways[0].mqtts)?;
        let _node = cluster.start_node(&[]);
        backlog::drain(&cluster, &link)?;
        backlog::check_arrival(&cluster, trucks.shape)?;
    }
    Ok(())
}
