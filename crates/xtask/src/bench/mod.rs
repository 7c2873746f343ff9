//! The gateway beside Mosquitto, in one run: trucks publish while the uplink is down, and then the
//! backlog drains. Both are checked to deliver every message.

mod fan_out;
mod files;
mod firmware;
mod formats;
pub(crate) mod load;
pub(crate) mod mosquitto;
pub(crate) mod node;
mod queries;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use longhaul_tests::{Cluster, Process, Programs, Proxy, Version, eventually};

use serde_json::Value;

use load::{READINGS_A_MESSAGE, Truck};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, default_value_t = 100)]
    devices: usize,
    /// Unacknowledged messages for each device
    #[arg(long, default_value_t = 16)]
    in_flight: usize,
    /// Messages from all devices together
    #[arg(long, default_value_t = 1_000_000)]
    messages: usize,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// The uplink's rate toward the cluster, in kbit/s [default: no limit]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    link_kbits: u64,
    /// The uplink's round trip
    #[arg(long, default_value_t = 0)]
    link_ms: u64,
    /// Make each of the gateway's syncs this much slower, as on an SD card. Needs strace
    #[arg(long, default_value_t = 0)]
    sync_ms: u64,
    /// Kill the gateway with all messages waiting, and time it from its start to its first ack
    #[arg(long)]
    restart: bool,
    /// The peer's program
    #[arg(long, env = "MOSQUITTO", default_value = "mosquitto")]
    mosquitto: PathBuf,
    /// Measure Longhaul alone
    #[arg(long)]
    no_peer: bool,
    /// Measure the sensor library emptying its flash instead
    #[arg(long)]
    firmware: bool,
    /// Measure delivery to this many subscribers instead
    #[arg(long, value_name = "SUBSCRIBERS")]
    fan_out: Option<usize>,
    /// Measure each format instead
    #[arg(long)]
    formats: bool,
    /// Measure a node's queries and line protocol beside VictoriaMetrics instead. Needs wrk
    #[arg(long)]
    queries: bool,
    #[arg(long, env = "VICTORIA_METRICS", default_value = "victoria-metrics")]
    victoria_metrics: PathBuf,
    /// Measure import and export instead
    #[arg(long)]
    files: bool,
}

impl Args {
    fn total(&self) -> usize {
        self.messages / self.devices * self.devices
    }
}

struct Measured {
    publishing: Duration,
    /// The peak, with every message waiting.
    memory_bytes: u64,
    draining: Duration,
    uplink_bytes: u64,
}

/// A title, whether more is better, and how it derives from a round of so many messages.
type Figure = (&'static str, bool, fn(&Measured, f64) -> f64);

const FIGURES: [Figure; 4] = [
    ("acks a second", true, |round, messages| messages / round.publishing.as_secs_f64()),
    ("MB, all waiting", false, |round, _| round.memory_bytes as f64 / 1e6),
    ("uplink bytes a message", false, |round, messages| round.uplink_bytes as f64 / messages),
    ("drained a second", true, |round, messages| messages / round.draining.as_secs_f64()),
];

pub(crate) fn run(programs: &Programs, args: &Args) -> Result<()> {
    ensure!(
        args.rounds > 0 && args.in_flight > 0 && (1..=args.messages).contains(&args.devices),
        "nothing to measure"
    );
    if args.queries {
        return queries::run(programs, args);
    } else if args.files {
        return files::run(programs, args);
    }
    let peer = if args.no_peer { "no peer".into() } else { mosquitto::version(args)? };
    println!(
        "{} messages from {} devices, {} in flight each, {} rounds; {peer}",
        args.total(),
        args.devices,
        args.in_flight,
        args.rounds
    );
    if args.firmware {
        return firmware::run(programs, args);
    } else if let Some(subscribers) = args.fan_out {
        return fan_out::run(programs, args, subscribers);
    } else if args.formats {
        return formats::run(programs, args);
    }
    let trucks = load::trucks(args.devices, args.messages / args.devices);
    // The temporary directory may be in memory, where a sync costs nothing.
    let disk = programs.longhaul.with_file_name("");
    let (mut ours, mut theirs, mut last) = (Vec::new(), Vec::new(), None);
    for _ in 0..args.rounds {
        drop(last.take());
        let cluster = Cluster::in_dir(programs, &disk);
        if !args.no_peer {
            theirs.push(mosquitto::measure(&cluster, args, &trucks)?);
        }
        let (measured, node) = measure(&cluster, args, &trucks)?;
        ours.push(measured);
        last = Some((node, cluster));
    }

    print_head("median (range)");
    for (title, more_is_better, figure) in FIGURES {
        let [ours, theirs] = [&ours, &theirs]
            .map(|rounds| Vec::from_iter(rounds.iter().map(|round| figure(round, args.total() as f64))));
        let ratios = ours
            .iter()
            .zip(&theirs)
            .map(|(ours, theirs)| if more_is_better { ours / theirs } else { theirs / ours })
            .collect();
        print_row(title, [spread(ours), spread(theirs), spread(ratios)]);
    }
    let Some((node, cluster)) = last else { return Ok(()) };
    node::report(&cluster, args.devices, args.total() * READINGS_A_MESSAGE)?;
    println!("  peak memory               {:>12.0} MB", node.peak_memory() as f64 / 1e6);
    Ok(())
}

/// Returns the node too, still running.
fn measure(cluster: &Cluster, args: &Args, trucks: &[Arc<Truck>]) -> Result<(Measured, Process)> {
    let link = Proxy::to(&cluster.file.nodes[0].mqtt);
    link.set_down(true);
    link.shape(args.link_kbits, args.link_ms);
    let mut gateway = start_gateway(cluster, args, &link);
    let publishing = load::publish(&cluster.file.gateways[0].mqtt, trucks, args.in_flight)?;
    // Asking for latest makes the gateway finish the work that it does behind the acks.
    ensure!(
        cluster.gateway.readings("/v1/latest?metric=seq").len() == args.devices,
        "the gateway lacks a device"
    );
    let memory_bytes = gateway.peak_memory();
    if args.restart {
        gateway.kill();
        let start = Instant::now();
        gateway = start_gateway(cluster, args, &link);
        // It has no readings, which would upset the ledger, and is synced like any other.
        cluster.device(Version::V311).publish("sensors/restart", "{", &[]);
        println!("the first ack came {:.2} s after a restart", start.elapsed().as_secs_f64());
    }

    let node = cluster.start_node(&[]);
    link.set_down(false);
    eventually("the uplink connects", || link.sent_bytes() > 0);
    let start = Instant::now();
    let last = Value::from(vec![args.messages / args.devices - 1; args.devices]);
    eventually("the latest values are current", || cluster.node.values("/v1/latest?metric=seq") == last);
    println!("all latest values were current {:.1} s after connecting", start.elapsed().as_secs_f64());
    // A thin link takes longer than any one wait allows.
    while let Some(pending @ 1..) = cluster.gateway.ledger()["pending"].as_u64() {
        eventually("the backlog shrinks", || cluster.gateway.ledger()["pending"].as_u64() < Some(pending));
    }
    let ledger = cluster.gateway.drained();
    let draining = start.elapsed();
    ensure!(ledger["forwarded"] == args.total() * READINGS_A_MESSAGE, "the ledger is {ledger}");
    check_trucks(cluster, args.devices, args.messages / args.devices)?;
    println!("gateway's peak memory after the drain: {:.1} MB", gateway.peak_memory() as f64 / 1e6);
    Ok((Measured { publishing, memory_bytes, draining, uplink_bytes: link.sent_bytes() }, node))
}

fn start_gateway(cluster: &Cluster, args: &Args, link: &Proxy) -> Process {
    let mut command = cluster.gateway_command(0, &[&link.as_uplink(), "spool.max_bytes=16GiB"]);
    if args.sync_ms > 0 {
        let calls = "fsync,fdatasync,sync_file_range";
        let strace = format!(
            "strace -D -f --seccomp-bpf -o /dev/null -e trace={calls} -e inject={calls}:delay_exit={}ms",
            args.sync_ms
        );
        command = crate::under(&Vec::from_iter(strace.split(' ')), &command);
    }
    Process::spawn(&mut command, &cluster.path("gateway.log")).ready_when(|| cluster.gateway.is_healthy())
}

/// Reads some of the trucks back whole.
pub(crate) fn check_trucks(cluster: &Cluster, devices: usize, messages_each: usize) -> Result<()> {
    for device in (0..devices).step_by(devices.div_ceil(20)) {
        let stored =
            cluster.node.values(&format!("/v1/readings?device=truck-{device}&metric=seq&limit=100000"));
        ensure!(stored == serde_json::Value::from_iter(0..messages_each), "truck-{device} is not whole");
    }
    Ok(())
}

fn print_head(title: &str) {
    println!();
    print_row(title, ["Longhaul, fsync on", "Mosquitto, no fsync", "times better"].map(Into::into));
}

fn print_rates(title: &str, ours: Vec<f64>, theirs: Vec<f64>) {
    let ratios = ours.iter().zip(&theirs).map(|(ours, theirs)| ours / theirs).collect();
    print_row(title, [spread(ours), spread(theirs), spread(ratios)]);
}

fn print_row(title: &str, [ours, theirs, ratios]: [String; 3]) {
    println!("{title:<24}{ours:>34}{theirs:>34}{ratios:>24}");
}

pub(crate) fn spread(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    let Some(&median) = values.get(values.len() / 2) else { return "-".into() };
    let decimals = if median < 1000.0 { 1 } else { 0 };
    format!("{median:.decimals$} ({:.decimals$}-{:.decimals$})", values[0], values[values.len() - 1])
}
