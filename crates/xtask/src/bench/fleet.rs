//! A whole fleet reports once a second, through a gateway in each of two datacenters into three nodes there.

use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Api, Cluster, Process};
use serde_json::json;

use super::meter::{Measurement, Meter, megabytes};
use super::paced::{Paced, joined};
use super::report::{Figure, LONGHAUL, number, percentile, table};
use super::rows::Row;
use super::sample::READINGS_A_MESSAGE;
use super::{Bench, backlog};

const TRUCKS: usize = 110_000;
/// A multiple of the number of gateways, so that a truck's number tells its datacenter.
const CONNECTIONS: usize = 8;
const IDLE_WRITES: usize = 1000;
const SNAPSHOTS: usize = 30;
/// Backlogs are in seconds of the fleet's traffic. One this small is what is on its way.
const KEEPS_UP_SECONDS: f64 = 2.0;
/// Past this the trucks stop, since the outcome is plain and the rest would only fill the disk.
const HOPELESS_SECONDS: f64 = 60.0;
/// Memory is flat if no process's peak in the last third is over this many times its peak before that.
const FLAT_MEMORY: f64 = 1.1;

struct Fleet<'a> {
    cluster: &'a Cluster,
    gateways: Vec<Api>,
    /// The gateways, and then the nodes.
    processes: Vec<(&'a str, Process)>,
    trucks: usize,
}

struct Snapshot {
    second: usize,
    /// Readings that are due and not acknowledged, that are in the spools, and that nodes owe to others.
    behind: [usize; 3],
    megabytes: Vec<f64>,
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (trucks, seconds) =
        (bench.args.devices.unwrap_or(bench.scaled(TRUCKS)), bench.args.seconds.unwrap_or(600));
    let cluster = bench.cluster(&["eu:3", "us:3"]);
    let fleet = Fleet::start(&cluster, trucks);
    let mut writes = idle_writes(&cluster.node)?;
    for (title, percent, limit) in [("median", 50, 2.0), ("99th percentile", 99, 10.0)] {
        let figure = Figure::less(Row::Fleet, format!("Idle LOCAL_QUORUM write, {title}, ms")).at_most(limit);
        bench.record(&figure, LONGHAUL, percentile(&mut writes, percent));
    }

    let meter = Meter::start(fleet.processes.iter().map(|(_, process)| process));
    let paced = Paced::new(trucks, seconds);
    let brokers = Vec::from_iter(cluster.file.gateways.iter().map(|gateway| gateway.mqtt.as_str()));
    // In each datacenter, another node than the one that its gateway talks to.
    let readers = [1, 4].map(|index| cluster.node_at(index));
    let (published, snapshots, mut delays) = thread::scope(|scope| {
        let (publisher, probes) =
            (scope.spawn(|| paced.publish(&brokers, CONNECTIONS)), scope.spawn(|| paced.probe(&readers)));
        let snapshots = fleet.watch(&paced, seconds).inspect_err(|_| paced.stop());
        (joined(publisher), snapshots, joined(probes))
    });
    published?;
    let (snapshots, messages) = (snapshots?, paced.acknowledged());
    let lasted = snapshots.last().context("the trucks never began")?.second;
    let rate = Measurement { value: messages as f64 / lasted as f64, cost: Some(meter.cost(messages)) };
    bench.record(
        &Figure::more(Row::Fleet, format!("Messages a second from {trucks} trucks")),
        LONGHAUL,
        rate,
    );
    for (title, percent) in [("median", 50), ("99th percentile", 99)] {
        let figure = Figure::less(Row::Fleet, format!("Publish to queryable, {title}, ms"));
        bench.record(&figure, LONGHAUL, percentile(&mut delays, percent));
    }

    let (earlier, last_third) = snapshots.split_at(snapshots.len() * 2 / 3);
    let backlog = last_third.iter().map(|snapshot| fleet.backlog_seconds(snapshot)).fold(0.0, f64::max);
    let figure = Figure::less(Row::Fleet, "Most seconds of backlog in the last third");
    bench.record(&figure.at_most(KEEPS_UP_SECONDS), LONGHAUL, backlog);
    let figure = Figure::less(Row::Fleet, "Most memory growth in the last third, times");
    bench.record(&figure.at_most(FLAT_MEMORY), LONGHAUL, memory_growth(earlier, last_third));
    let has_kept_up = messages == trucks * seconds && backlog <= KEEPS_UP_SECONDS;
    bench.note(format!(
        "Longhaul {} with the fleet: it acknowledged {messages} of {} messages, in {lasted} s. Backlogs are in \
         readings, and resident memory in MB.\n\n{}",
        if has_kept_up { "kept up" } else { "**did not keep up**" },
        trucks * seconds,
        fleet.timeline(&snapshots).trim_end()
    ));

    fleet.gateways.iter().try_for_each(backlog::wait_until_drained)?;
    // A quorum in each datacenter meets every write's, whichever took it.
    let (counted, readings) = (
        backlog::count(&cluster.node, "&consistency=EACH_QUORUM"),
        messages * READINGS_A_MESSAGE + IDLE_WRITES,
    );
    ensure!(counted == readings, "{readings} readings were acknowledged, and the cluster has {counted}");
    bench.note(format!("Nothing was lost: all {counted} acknowledged readings were counted back."));
    Ok(())
}

impl<'a> Fleet<'a> {
    fn start(cluster: &'a Cluster, trucks: usize) -> Self {
        let names = cluster.file.nodes.iter().map(|node| node.name.as_str());
        let nodes = Vec::from_iter(names.zip(cluster.form(&[]).into_iter().flatten()));
        let (mut gateways, mut processes) = (Vec::new(), Vec::new());
        for (index, entry) in cluster.file.gateways.iter().enumerate() {
            let api = gateways.push_mut(Api::new(&entry.http, &cluster.file.admin_token));
            let mut command = cluster.gateway_command(index, &["defaults.consistency=LOCAL_QUORUM"]);
            let is_connected = || api.is_healthy() && api.get("/v1/status")["uplink"] == "connected";
            let process = Process::spawn(&mut command, &cluster.path(&format!("{}.log", entry.name)));
            processes.push((entry.name.as_str(), process.ready_when(is_connected)));
        }
        processes.extend(nodes);
        Self { cluster, gateways, processes, trucks }
    }

    fn watch(&self, paced: &Paced, seconds: usize) -> Result<Vec<Snapshot>> {
        let (count, mut snapshots) = (SNAPSHOTS.min(seconds), Vec::new());
        let moments = (1..=count).map(|number| number * seconds / count);
        // Nodes under strain answer slowly, and the moments that pass meanwhile are left out.
        let moments = moments.filter(|&moment| moment == seconds || moment >= paced.elapsed_seconds());
        for _ in moments.take_while(|&moment| paced.sleep_until_second(moment)) {
            let snapshot = snapshots.push_mut(self.snapshot(paced)?);
            let second = snapshot.second;
            let (backlog, memory) = (self.backlog_seconds(snapshot), snapshot.megabytes.iter().sum());
            eprintln!("  After {second} s: {} s of backlog, {} MB in all", number(backlog), number(memory));
            if backlog > HOPELESS_SECONDS {
                paced.stop();
                break;
            }
        }
        Ok(snapshots)
    }

    fn snapshot(&self, paced: &Paced) -> Result<Snapshot> {
        let second = paced.elapsed_seconds();
        let unacknowledged = paced.due().saturating_sub(paced.acknowledged()) * READINGS_A_MESSAGE;
        let spooled = self.gateways.iter().map(backlog::pending).sum::<Result<_>>()?;
        let status = self.cluster.node.get("/v1/status");
        let nodes = status["nodes"].as_array().context("the status has no nodes")?;
        let hints = nodes.iter().filter_map(|node| node["hints"].as_u64()).sum::<u64>() as usize;
        let megabytes = self.processes.iter().map(|(_, process)| megabytes(process.memory())).collect();
        Ok(Snapshot { second, behind: [unacknowledged, spooled, hints], megabytes })
    }

    fn backlog_seconds(&self, snapshot: &Snapshot) -> f64 {
        snapshot.behind.iter().sum::<usize>() as f64 / (self.trucks * READINGS_A_MESSAGE) as f64
    }

    fn timeline(&self, snapshots: &[Snapshot]) -> String {
        let head = ["Second", "Unacknowledged", "In spools", "Hints"];
        let head = head.into_iter().chain(self.processes.iter().map(|&(name, _)| name));
        let mut lines = vec![head.map(String::from).collect()];
        for Snapshot { second, behind, megabytes } in snapshots {
            let counts = std::iter::once(second).chain(behind).map(usize::to_string);
            lines.push(counts.chain(megabytes.iter().copied().map(number)).collect());
        }
        table::aligned(&lines, 0)
    }
}

/// Milliseconds for each of some writes of one reading.
fn idle_writes(node: &Api) -> Result<Vec<f64>> {
    let write = |value: usize| {
        let body = json!({"readings": [{"device": "idle", "metric": "n", "time": 1_000_000_000 + value, "value": value}]}).to_string();
        let start = Instant::now();
        let (status, answer) = node.call("POST", "/v1/readings?consistency=LOCAL_QUORUM", &body);
        ensure!(status == 200 && answer["accepted"] == 1, "an idle write failed: {answer}");
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    (0..IDLE_WRITES).map(write).collect()
}

/// By peaks, since a node's memory rises and falls with each flush.
fn memory_growth(earlier: &[Snapshot], later: &[Snapshot]) -> f64 {
    let peak = |snapshots: &[Snapshot], process: usize| {
        snapshots.iter().map(|snapshot| snapshot.megabytes[process]).fold(0.0, f64::max)
    };
    (0..later[0].megabytes.len())
        .map(|process| peak(later, process) / peak(earlier, process))
        .fold(0.0, f64::max)
}
