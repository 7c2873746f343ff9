//! `cargo xtask bench`: Longhaul and its peers take turns at the same work, and each must show that the data
//! arrived. [`rows`] lists what is measured.

pub(crate) mod backlog;
mod backup;
mod disk;
mod fan_out;
mod files;
mod firmware;
mod fleet;
mod formats;
mod grpc;
mod ingest;
mod live;
pub(crate) mod load;
pub(crate) mod meter;
pub(crate) mod mosquitto;
mod nats;
pub(crate) mod node;
mod outage;
mod paced;
mod peers;
mod queries;
pub(crate) mod report;
mod ring_upkeep;
pub(crate) mod rows;
pub(crate) mod sample;
mod shapes;
mod store;
mod tls;

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::RangedU64ValueParser;
use longhaul_tests::{Cluster, Programs};

use load::Shape;
use meter::Measurement;
use peers::Peer;
use report::{Figure, Report};
use rows::{Row, SCENARIOS, Scenario};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to measure [default: the rows up to quorum]
    #[arg(value_name = "ROW")]
    rows: Vec<Row>,
    /// Leave this row out; may be repeated
    #[arg(long, value_name = "ROW", hide_possible_values = true)]
    skip: Vec<Row>,
    /// Multiplies the amount of work. The targets are meant for 1
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    #[arg(long, default_value_t = 3, value_parser = positive())]
    rounds: usize,
    /// How long the trucks report [default: 20 for live, 600 for fleet]
    #[arg(long, value_parser = positive())]
    seconds: Option<usize>,
    /// In place of each row's own number of trucks
    #[arg(long, value_parser = positive())]
    devices: Option<usize>,
    /// In place of each row's own number of unacknowledged messages for each truck
    #[arg(long, value_parser = positive())]
    in_flight: Option<usize>,
    /// Write the table and a chart there, as benchmarks.md and benchmarks.svg
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    #[command(flatten)]
    peers: peers::Args,
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

impl Args {
    fn selects(&self, row: Row) -> bool {
        let is_named = if self.rows.is_empty() { row.is_default() } else { self.rows.contains(&row) };
        is_named && !self.skip.contains(&row)
    }

    /// The clients for Cassandra, TLS and gRPC run in this program, and would hold their servers back if they were
    /// not optimized. Whoever brings the programs wants nothing built.
    pub(crate) fn needs_optimized_build(&self) -> bool {
        let drives_cassandra = self.selects(Row::Quorum) && !self.peers.no_peer;
        cfg!(debug_assertions)
            && (drives_cassandra || self.selects(Row::Tls) || self.selects(Row::Grpc))
            && std::env::var_os("LONGHAUL_PROGRAMS").is_none()
    }
}

pub(crate) fn run(programs: &Programs, args: &Args) -> Result<()> {
    ensure!(args.scale.is_finite() && args.scale > 0.0, "--scale must be above 0");
    if let Some(dir) = &args.save {
        std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    }
    let (mut report, mut has_failed) = (Report::default(), false);
    let cores = std::thread::available_parallelism()?;
    report.note(format!(
        "Rounds: {}. Scale: {}. Cores, shared with the load: {cores}.",
        args.rounds, args.scale
    ));
    for (rows, scenario) in SCENARIOS {
        let selected = rows.iter().copied().filter(|&row| args.selects(row));
        let rows = Vec::from_iter(selected.filter(|&row| args.peers.are_ready_for(row, &mut report)));
        if rows.is_empty() {
            continue;
        }
        let (names, start) = (Vec::from_iter(rows.iter().map(Row::to_string)).join(", "), Instant::now());
        eprintln!("Measuring {names}");
        let bench = Bench { programs, args, rows, report: RefCell::default() };
        if let Err(error) = bench.run(scenario) {
            bench.report.borrow_mut().fail(&names, &error);
            has_failed = true;
        }
        report.append(bench.report.into_inner());
        eprintln!("  That took {:.0?}", start.elapsed());
        // After each, so that a run that is broken off leaves what it has.
        args.save.iter().try_for_each(|dir| report.save(dir))?;
    }
    println!("\n{}", report.markdown());
    ensure!(!has_failed, "not every row could be measured");
    Ok(())
}

/// What a scenario works with.
pub(crate) struct Bench<'a> {
    programs: &'a Programs,
    args: &'a Args,
    /// Those of its rows that are asked for.
    rows: Vec<Row>,
    report: RefCell<Report>,
}

impl Bench<'_> {
    /// The harness fails by panicking, which must not cost the other scenarios their figures.
    fn run(&self, scenario: Scenario) -> Result<()> {
        catch_unwind(AssertUnwindSafe(|| scenario(self))).map_err(|_| anyhow!("see the panic above"))?
    }

    pub(crate) fn rounds(&self) -> usize {
        self.args.rounds
    }

    pub(crate) fn has_peers(&self) -> bool {
        !self.args.peers.no_peer
    }

    /// The work at `--scale`, and as the other flags change it.
    pub(crate) fn shape(&self, devices: usize, in_flight: usize, messages: usize) -> Shape {
        let devices = self.args.devices.unwrap_or(devices);
        let in_flight = self.args.in_flight.unwrap_or(in_flight);
        Shape { devices, in_flight, messages_each: self.scaled(messages).div_ceil(devices) }
    }

    /// For work that is bounded by time. It shrinks with `--scale`, to a second at least.
    pub(crate) fn duration(&self, seconds: usize) -> Duration {
        Duration::from_secs(self.scaled(seconds).min(seconds) as u64)
    }

    /// Beside the programs, since the temporary directory may be in memory, where a sync costs nothing.
    pub(crate) fn cluster(&self, datacenters: &[&str]) -> Cluster {
        Cluster::init(self.programs, &self.programs.longhaul.with_file_name(""), datacenters)
    }

    /// Adds one round of one server, if the figure's row is asked for.
    pub(crate) fn record(&self, figure: &Figure, server: &str, measurement: impl Into<Measurement>) {
        if self.wants(figure.row) {
            self.report.borrow_mut().record(figure, server, measurement.into());
        }
    }

    pub(crate) fn note(&self, text: String) {
        self.report.borrow_mut().note(text);
    }

    pub(crate) fn skip(&self, row: Row, remedy: &str) {
        self.report.borrow_mut().skip(row, remedy);
    }

    fn wants(&self, row: Row) -> bool {
        self.rows.contains(&row)
    }

    fn scaled(&self, amount: usize) -> usize {
        ((amount as f64 * self.args.scale).round() as usize).max(1)
    }

    /// Its program, if a row that is asked for compares with it.
    fn peer(&self, peer: Peer) -> Option<&Path> {
        let is_needed = self.has_peers() && self.rows.iter().any(|row| row.peers().contains(&peer));
        is_needed.then(|| self.args.peers.program(peer))
    }
}
