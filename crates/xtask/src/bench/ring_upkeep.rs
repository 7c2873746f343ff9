//! What three nodes do after the third has missed every write: hints and a start after a kill, and in a ring
//! without hints, repair and then a join.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use longhaul_tests::{Cluster, PATIENCE, Process, eventually};
use serde_json::Value;

use super::meter::Meter;
use super::report::{Figure, LONGHAUL};
use super::rows::Row;
use super::store::Bodies;
use super::{Bench, ingest};

const REPLICAS: usize = 3;
/// The index of the node that misses the writes.
const ABSENT: usize = 2;
const JOINER: &str = "eu-4";
/// Past the ports of the first three.
const JOINER_PORT_OFFSET: u16 = 20;

struct Ring<'a> {
    bench: &'a Bench<'a>,
    /// Before the cluster, so that they end before their directory goes.
    nodes: Vec<Option<Process>>,
    cluster: Cluster,
    settings: &'a [&'a str],
    readings: usize,
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (bodies, _) = ingest::history(bench.shape(100, 1, 2_000_000));
    for _ in 0..bench.rounds() {
        let mut ring = Ring::with_one_behind(bench, &bodies, &[])?;
        ring.replay_hints()?;
        ring.restart();
        ring.check_copies()?;
        drop(ring);

        let mut ring = Ring::with_one_behind(bench, &bodies, &["ring.hints=false"])?;
        ring.repair()?;
        ring.check_copies()?;
        ring.join()?;
    }
    Ok(())
}

impl<'a> Ring<'a> {
    fn with_one_behind(bench: &'a Bench<'a>, bodies: &Bodies, settings: &'a [&'a str]) -> Result<Self> {
        let cluster = bench.cluster(&["eu:3"]);
        let mut nodes = cluster.form(settings);
        nodes[ABSENT] = None;
        bodies.post(&cluster.node, "&consistency=QUORUM")?;
        Ok(Self { bench, nodes, cluster, settings, readings: bodies.readings })
    }

    /// From the node's start, since hints may flow before it answers.
    fn replay_hints(&mut self) -> Result<()> {
        eventually("every reading has its hint", || self.total("/hints") >= self.readings);
        let start = self.start_absent();
        let meter = self.meter();
        eventually("the hints are delivered", || self.total("/hints") == 0);
        self.record_rate("Readings replayed a second, from hints", &meter, start);
        ensure!(self.total("/storage/hints_dropped") == 0, "hints were dropped");
        // It begins by itself some seconds after a node returns.
        if self.total("/storage/repaired_readings") > 0 {
            self.bench.note("Repair fetched readings too while the hints were replayed.".into());
        }
        Ok(())
    }

    /// Of the node that has just taken the hints, and so has a commit log to read.
    fn restart(&mut self) {
        self.nodes[ABSENT] = None;
        let start = self.start_absent();
        self.wait_for_absent();
        let figure = Figure::less(Row::RingUpkeep, "Seconds from a killed node's start to a read at ALL");
        self.bench.record(&figure, LONGHAUL, start.elapsed().as_secs_f64());
    }

    /// By the command, which does not wait for the next round.
    fn repair(&mut self) -> Result<()> {
        self.start_absent();
        self.wait_for_absent();
        let (meter, start) = (self.meter(), Instant::now());
        self.cli(&["repair"])?;
        self.record_rate("Readings repaired a second", &meter, start);
        let fetched = self.total("/storage/repaired_readings");
        ensure!(fetched >= self.readings, "repair has fetched {fetched} of {} readings", self.readings);
        Ok(())
    }

    /// From the start of `longhaul join` until the layout is settled.
    fn join(&self) -> Result<()> {
        let cluster = &self.cluster;
        let (token, port) = (self.cli(&["ring", "invite", JOINER])?, cluster.base_port + JOINER_PORT_OFFSET);
        let mut command = Command::new(&cluster.programs.longhaul);
        command
            .args(["join", token.trim(), "--base-port", &port.to_string(), "--dir"])
            .arg(cluster.path(JOINER));
        let (start, _joiner) = (Instant::now(), Process::spawn(&mut command, &cluster.path("joiner.log")));
        eventually("the node has joined", || {
            let ring = cluster.node.get("/v1/ring");
            let active = nodes_of(&ring).filter(|node| node["state"] == "active").count();
            ring["layout"] == "settled" && active == REPLICAS + 1
        });
        let took = start.elapsed();
        self.check_copies()?;
        let status = cluster.node.get("/v1/status");
        let moved = sum(nodes_of(&status).filter(|node| node["name"] == JOINER), "/storage/segment_readings");
        ensure!(moved > 0, "the new node has no readings");
        let figure = Figure::more(Row::RingUpkeep, "Readings moved a second, to a fourth node");
        self.bench.record(&figure, LONGHAUL, moved as f64 / took.as_secs_f64());
        Ok(())
    }

    /// By what the nodes store, since a read might be answered by another replica. After a join, the old ones
    /// take a moment to drop what they gave away.
    fn check_copies(&self) -> Result<()> {
        let start = Instant::now();
        loop {
            self.cli(&["compact"])?;
            let (stored, due) = (self.total("/storage/segment_readings"), REPLICAS * self.readings);
            if stored == due {
                return Ok(());
            }
            ensure!(
                stored > due && start.elapsed() < PATIENCE,
                "the nodes store {stored} copies, and not {due}"
            );
        }
    }

    /// Returns when it was started.
    fn start_absent(&mut self) -> Instant {
        let start = Instant::now();
        self.nodes[ABSENT] = Some(self.cluster.start_node_at(ABSENT, self.settings));
        start
    }

    /// At `ALL` its own store takes part. The read is of no truck, so that it mends nothing.
    fn wait_for_absent(&self) {
        let node = self.cluster.node_at(ABSENT);
        eventually("the node answers", || {
            node.call("GET", "/v1/latest?device=none&consistency=ALL", "").0 == 200
        });
    }

    fn meter(&self) -> Meter<'_> {
        Meter::start(self.nodes.iter().flatten())
    }

    fn record_rate(&self, title: &str, meter: &Meter, start: Instant) {
        self.bench.record(
            &Figure::more(Row::RingUpkeep, title),
            LONGHAUL,
            meter.rate(self.readings, start.elapsed()),
        );
    }

    /// Of one figure in the status, over all nodes.
    fn total(&self, pointer: &str) -> usize {
        sum(nodes_of(&self.cluster.node.get("/v1/status")), pointer)
    }

    fn cli(&self, args: &[&str]) -> Result<String> {
        self.cluster.cli(args).map_err(anyhow::Error::msg)
    }
}

fn nodes_of(answer: &Value) -> impl Iterator<Item = &Value> {
    answer["nodes"].as_array().into_iter().flatten()
}

fn sum<'a>(nodes: impl Iterator<Item = &'a Value>, pointer: &str) -> usize {
    nodes.filter_map(|node| node.pointer(pointer)?.as_u64()).sum::<u64>() as usize
}
