//! Trucks publish while the uplink is down, and then the backlog drains: a gateway beside Mosquitto and NATS.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use longhaul_tests::{Cluster, Version, eventually};
use serde_json::Value;

use super::load::{Shape, Trucks};
use super::meter::{Measurement, Meter, megabytes};
use super::mosquitto::{self, Bridged};
use super::nats::{Nats, Setup};
use super::peers::Peer;
use super::report::{Figure, LONGHAUL, number};
use super::rows::Row;
use super::{Bench, backlog};

const THIN_LINK_ROUND_TRIP_MS: u64 = 100;
const SD_CARD_SYNC: Duration = Duration::from_millis(20);
/// NATS syncs for each message, and would take minutes for them all. It gets one in so many.
const SYNCED_NATS_SHARE: usize = 100;
/// Longer than a gateway waits between checkpoints, after which it frees files.
const SETTLED_AFTER: Duration = Duration::from_secs(6);

/// The default is loopback and the disk as it is.
#[derive(Clone, Copy, Default)]
struct Conditions {
    link_kbits: Option<u64>,
    sync_delay: Option<Duration>,
    /// Whether to wait until the backlog is compacted.
    settles: bool,
}

/// What one server showed. Not all can show everything.
struct Round {
    acks: Measurement,
    waiting_megabytes: Option<f64>,
    disk_bytes_each: Option<f64>,
    drain: Option<Drain>,
}

struct Drain {
    rate: Measurement,
    uplink_bytes_each: f64,
    latest_current_after: Option<Duration>,
}

pub(super) fn many_in_flight(bench: &Bench) -> Result<()> {
    let shape = bench.shape(100, 16, 1_000_000);
    let acks = acks_figure(Row::Acks, shape).times_better(5.0);
    let waiting = number(shape.messages() as f64);
    let memory = Figure::less(Row::Memory, format!("MB with {waiting} messages waiting")).at_most(12.0);
    let spool = Figure::less(Row::Spool, "Disk bytes a waiting message").times_better(20.0);
    let uplink = Figure::less(Row::Uplink, "Uplink bytes a message, backlog").times_better(22.0);
    let drained = Figure::more(Row::Drain, "Messages drained a second").times_better(20.0);
    let settles = bench.wants(Row::Memory) || bench.wants(Row::Spool);
    take_turns(bench, shape, Conditions { settles, ..Conditions::default() }, |server, round| {
        bench.record(&acks, server, round.acks);
        round.waiting_megabytes.into_iter().for_each(|megabytes| bench.record(&memory, server, megabytes));
        round.disk_bytes_each.into_iter().for_each(|bytes| bench.record(&spool, server, bytes));
        if let Some(drain) = round.drain {
            bench.record(&uplink, server, drain.uplink_bytes_each);
            bench.record(&drained, server, drain.rate);
        }
    })
}

pub(super) fn one_in_flight(bench: &Bench) -> Result<()> {
    let shape = bench.shape(1000, 1, 300_000);
    let acks = acks_figure(Row::AcksSingle, shape).times_better(1.2);
    take_turns(bench, shape, Conditions::default(), |server, round| bench.record(&acks, server, round.acks))
}

pub(super) fn slow_sync(bench: &Bench) -> Result<()> {
    let shape = bench.shape(1000, 1, 300_000);
    let acks = acks_figure(Row::SlowSync, shape);
    let conditions = Conditions { sync_delay: Some(SD_CARD_SYNC), ..Conditions::default() };
    take_turns(bench, shape, conditions, |server, round| bench.record(&acks, server, round.acks))
}

pub(super) fn thin_link(bench: &Bench, row: Row, kbits: u64, messages: usize) -> Result<()> {
    let drained = Figure::more(row, format!("Messages drained a second at {kbits} kbit/s"));
    let current = Figure::less(row, "Seconds until all latest values are current");
    let conditions = Conditions { link_kbits: Some(kbits), ..Conditions::default() };
    take_turns(bench, bench.shape(100, 16, messages), conditions, |server, round| {
        let Some(drain) = round.drain else { return };
        bench.record(&drained, server, drain.rate);
        drain.latest_current_after.inspect(|after| bench.record(&current, server, after.as_secs_f64()));
    })
}

pub(super) fn restart(bench: &Bench) -> Result<()> {
    let trucks = Trucks::new(bench.shape(100, 16, 10_000_000));
    let waiting = number(trucks.shape.messages() as f64);
    let figure = Figure::less(Row::Restart, format!("Seconds to the first ack, {waiting} waiting"));
    for _ in 0..bench.rounds() {
        let cluster = bench.cluster(&["eu:1"]);
        let link = backlog::link(&cluster);
        let gateway = backlog::start_gateway(&cluster, &link, &[]);
        trucks.publish(&cluster.file.gateways[0].mqtt)?;
        catch_up(&cluster, trucks.shape)?;
        gateway.kill();
        let (start, _gateway) = (Instant::now(), backlog::start_gateway(&cluster, &link, &[]));
        // It has no readings, which would upset the ledger, and is synced like any other.
        cluster.device(Version::V311).publish("sensors/restart", "{", &[]);
        bench.record(&figure, LONGHAUL, start.elapsed().as_secs_f64());
        let _node = cluster.start_node(&[]);
        backlog::drain(&cluster, &link)?;
        backlog::check_arrival(&cluster, trucks.shape)?;
    }
    Ok(())
}

fn acks_figure(row: Row, shape: Shape) -> Figure {
    Figure::more(row, format!("Acks a second, {shape}"))
}

fn take_turns(
    bench: &Bench,
    shape: Shape,
    conditions: Conditions,
    record: impl Fn(&str, Round),
) -> Result<()> {
    let (trucks, scratch) = (Trucks::new(shape), || bench.cluster(&["eu:1"]));
    let few = Trucks::new(Shape { messages_each: shape.messages_each.div_ceil(SYNCED_NATS_SHARE), ..shape });
    for _ in 0..bench.rounds() {
        record(LONGHAUL, longhaul(&scratch(), &trucks, conditions)?);
        if let Some(program) = bench.peer(Peer::Mosquitto) {
            record(mosquitto::NAME, mosquitto(&scratch(), program, &trucks, conditions)?);
        }
        let Some(program) = bench.peer(Peer::Nats) else { continue };
        record(Setup::Plain.name(), nats(&scratch(), program, &trucks, Setup::Plain)?);
        if bench.wants(Row::Spool) {
            record(Setup::Compressed.name(), nats(&scratch(), program, &trucks, Setup::Compressed)?);
        }
        // With fewer messages, its memory and its disk are not comparable.
        let synced = nats(&scratch(), program, &few, Setup::Synced)?;
        record(Setup::Synced.name(), Round { waiting_megabytes: None, disk_bytes_each: None, ..synced });
    }
    Ok(())
}

fn longhaul(cluster: &Cluster, trucks: &Trucks, conditions: Conditions) -> Result<Round> {
    let (shape, link, entry) = (trucks.shape, backlog::link(cluster), &cluster.file.gateways[0]);
    conditions.link_kbits.inspect(|&kbits| link.shape(kbits, THIN_LINK_ROUND_TRIP_MS));
    let gateway = match conditions.sync_delay {
        Some(delay) => backlog::start_gateway_with_slow_syncs(cluster, &link, delay),
        None => backlog::start_gateway(cluster, &link, &[]),
    };
    let (meter, took) = (Meter::start([&gateway]), trucks.publish(&entry.mqtt)?);
    catch_up(cluster, shape)?;
    let disk_bytes_each = conditions.settles.then(|| each(settled_bytes(&entry.data), shape));
    let (acks, waiting_megabytes) =
        (meter.rate(shape.messages(), took), Some(megabytes(gateway.peak_memory())));

    let node = cluster.start_node(&[]);
    let (meter, start) = (Meter::start([&gateway, &node]), backlog::connect(&link)?);
    let latest_current_after = conditions.link_kbits.map(|_| {
        let last = Value::from(vec![shape.messages_each - 1; shape.devices]);
        eventually("the latest values are current", || cluster.node.values("/v1/latest?metric=seq") == last);
        start.elapsed()
    });
    backlog::wait_until_drained(&cluster.gateway)?;
    let rate = meter.rate(shape.messages(), start.elapsed());
    let drain = Drain { rate, uplink_bytes_each: each(link.sent_bytes(), shape), latest_current_after };
    backlog::check_arrival(cluster, shape)?;
    Ok(Round { acks, waiting_megabytes, disk_bytes_each, drain: Some(drain) })
}

/// Its backlog is in memory, and reaches the disk only now and then.
fn mosquitto(scratch: &Cluster, program: &Path, trucks: &Trucks, conditions: Conditions) -> Result<Round> {
    let (shape, bridged) = (trucks.shape, Bridged::start(scratch, program)?);
    let Bridged { edge, center, link } = &bridged;
    conditions.link_kbits.inspect(|&kbits| link.shape(kbits, THIN_LINK_ROUND_TRIP_MS));
    let acks = Meter::start([&edge.process]).rate(shape.messages(), trucks.publish(&edge.address)?);
    let waiting_megabytes = Some(megabytes(edge.process.peak_memory()));

    let (receive, meter) = (bridged.counter()?, Meter::start([&edge.process, &center.process]));
    let start = backlog::connect(link)?;
    receive(shape.messages())?;
    let rate = meter.rate(shape.messages(), start.elapsed());
    let drain = Drain { rate, uplink_bytes_each: each(link.sent_bytes(), shape), latest_current_after: None };
    Ok(Round { acks, waiting_megabytes, disk_bytes_each: None, drain: Some(drain) })
}

fn nats(scratch: &Cluster, program: &Path, trucks: &Trucks, setup: Setup) -> Result<Round> {
    let (shape, nats) = (trucks.shape, Nats::start(scratch, program, setup)?);
    let acks = Meter::start([&nats.process]).rate(shape.messages(), trucks.publish(&nats.mqtt)?);
    let (stored, waiting_megabytes) = (nats.stored_messages()?, Some(megabytes(nats.process.peak_memory())));
    ensure!(stored == shape.messages(), "NATS has {stored} of {} messages", shape.messages());
    // Its files are whole once it has stopped.
    nats.process.terminate();
    let disk_bytes_each = Some(each(crate::bytes_under(&nats.data)?, shape));
    Ok(Round { acks, waiting_megabytes, disk_bytes_each, drain: None })
}

/// Asking for latest makes the gateway finish the work that it does behind the acks.
fn catch_up(cluster: &Cluster, shape: Shape) -> Result<()> {
    let known = cluster.gateway.readings("/v1/latest?metric=seq").len();
    ensure!(known == shape.devices, "the gateway knows {known} of {} trucks", shape.devices);
    Ok(())
}

/// A directory's size, once it has stopped changing.
fn settled_bytes(dir: &Path) -> u64 {
    let (mut bytes, mut changed_at) = (0, Instant::now());
    eventually("the spool has settled", || {
        // A file that is removed meanwhile fails the count, and is a change too.
        let found = crate::bytes_under(dir).ok();
        if found != Some(bytes) {
            (bytes, changed_at) = (found.unwrap_or(0), Instant::now());
        }
        changed_at.elapsed() > SETTLED_AFTER
    });
    bytes
}

fn each(bytes: u64, shape: Shape) -> f64 {
    bytes as f64 / shape.messages() as f64
}
