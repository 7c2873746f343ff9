//! A gateway behind a link that counts bytes, the drain of its backlog, and the checks that all arrived.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Api, Cluster, PATIENCE, Process, Proxy};
use serde_json::Value;

use super::load::Shape;

/// Holds the largest backlog that is measured.
pub(super) const LARGE_SPOOL: &str = "spool.max_bytes=16GiB";
/// A whole drain may take under a second, so its ends are watched closely.
const POLL: Duration = Duration::from_millis(4);
const TRUCKS_READ_BACK: usize = 20;

/// To the first node, and down until [`connect`].
pub(crate) fn link(cluster: &Cluster) -> Proxy {
    let link = Proxy::to(&cluster.file.nodes[0].mqtt);
    link.set_down(true);
    link
}

pub(crate) fn start_gateway(cluster: &Cluster, link: &Proxy, set: &[&str]) -> Process {
    cluster.start_gateway(&[&[&link.as_uplink(), LARGE_SPOOL], set].concat())
}

pub(super) fn start_gateway_with_slow_syncs(cluster: &Cluster, link: &Proxy, delay: Duration) -> Process {
    let (calls, gateway) =
        ("fsync,fdatasync,sync_file_range", cluster.gateway_command(0, &[&link.as_uplink(), LARGE_SPOOL]));
    let strace = format!(
        "strace -D -f --seccomp-bpf -o /dev/null -e trace={calls} -e inject={calls}:delay_exit={}ms",
        delay.as_millis()
    );
    let mut command = crate::under(&Vec::from_iter(strace.split(' ')), &gateway);
    Process::spawn(&mut command, &cluster.path("gateway.log")).ready_when(|| cluster.gateway.is_healthy())
}

/// Brings the link up, and returns the last moment at which it had carried nothing new.
pub(crate) fn connect(link: &Proxy) -> Result<Instant> {
    let (before, start) = (link.sent_bytes(), Instant::now());
    let mut quiet_at = start;
    link.set_down(false);
    while link.sent_bytes() == before {
        ensure!(start.elapsed() < PATIENCE, "the uplink does not connect");
        quiet_at = Instant::now();
        sleep(POLL);
    }
    Ok(quiet_at)
}

/// Brings the link up, and returns the time from its first bytes until nothing is pending.
pub(crate) fn drain(cluster: &Cluster, link: &Proxy) -> Result<Duration> {
    let start = connect(link)?;
    wait_until_drained(&cluster.gateway).map(|()| start.elapsed())
}

/// For as long as the backlog shrinks, since a thin link takes longer than any one wait allows.
pub(super) fn wait_until_drained(gateway: &Api) -> Result<()> {
    let (mut least, mut shrank_at) = (usize::MAX, Instant::now());
    while let left @ 1.. = pending(gateway)? {
        if left < least {
            (least, shrank_at) = (left, Instant::now());
        }
        ensure!(shrank_at.elapsed() < PATIENCE, "the drain is stuck: {}", gateway.get("/v1/status"));
        sleep(POLL);
    }
    Ok(())
}

pub(super) fn pending(gateway: &Api) -> Result<usize> {
    Ok(gateway.ledger()["pending"].as_u64().context("the ledger has no pending")? as usize)
}

/// Checks the ledger, counts every reading on the node, and reads some of the trucks back whole.
pub(crate) fn check_arrival(cluster: &Cluster, shape: Shape) -> Result<()> {
    let (ledger, counted) = (cluster.gateway.ledger(), count(&cluster.node, ""));
    ensure!(ledger["forwarded"] == shape.readings(), "the ledger is {ledger}");
    ensure!(counted == shape.readings(), "the node counts {counted} of {} readings", shape.readings());
    for truck in (0..shape.devices).step_by(shape.devices.div_ceil(TRUCKS_READ_BACK)) {
        let stored =
            cluster.node.values(&format!("/v1/readings?device=truck-{truck}&metric=seq&limit=100000"));
        ensure!(stored == Value::from_iter(0..shape.messages_each), "truck-{truck} is not whole");
    }
    Ok(())
}

/// All readings that a node finds. `parameters` each begin with `&`.
pub(super) fn count(node: &Api, parameters: &str) -> usize {
    let counts = node.readings(&format!("/v1/readings?prefix=&step=50y&agg=count{parameters}"));
    counts.iter().filter_map(|count| count["value"].as_u64()).sum::<u64>() as usize
}
