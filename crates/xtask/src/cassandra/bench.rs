//! A backlog drains through a gateway and a node into Cassandra, beside what a careful program would
//! otherwise do: one prepared insert for each reading, many at once, through the same driver.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use longhaul_tests::{Cluster, Process, Programs, Proxy, eventually};
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::Consistency;
use scylla::value::CqlTimestamp;

use super::Scratch;
use super::server::VERSION;
use crate::bench::load::{self, Shape, Trucks};
use crate::bench::meter::megabytes;
use crate::bench::report::{Spread, number};
use crate::bench::sample::READINGS_A_MESSAGE;
use crate::bench::{backlog, node};

const METRICS: [&str; READINGS_A_MESSAGE] = ["seq", "rpm", "coolant", "lat", "lon"];
/// The peer gets the best of these.
const INSERTS_IN_FLIGHT: [usize; 4] = [64, 256, 1024, 4096];
const WARM_UP_MESSAGES: usize = 100_000;
const TRIAL_MESSAGES: usize = 30_000;
const SLOW_FOR: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, default_value_t = 100)]
    devices: usize,
    /// Messages from all devices together, of five readings each
    #[arg(long, default_value_t = 200_000)]
    messages: usize,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Instead, watch memory while Cassandra runs a tenth of the time, and then not at all
    #[arg(long)]
    slow: bool,
}

pub(super) fn run(args: &Args) -> Result<()> {
    ensure!(args.rounds > 0 && (1..=args.messages).contains(&args.devices), "nothing to measure");
    let (programs, cassandra, each) =
        (crate::build()?, Scratch::running(&["eu:1"])?, args.messages / args.devices);
    let shape = Shape { devices: args.devices, in_flight: 1, messages_each: each };
    let (trucks, readings) = (Trucks::new(shape), shape.readings());
    println!(
        "{readings} readings from {} devices into Cassandra {VERSION}, one node with `commitlog_sync: batch`",
        args.devices
    );
    if args.slow {
        return watch_memory(
            &Backlog::new(&programs, &cassandra, "slow", &trucks)?,
            cassandra.process(0),
            readings,
        );
    }
    // Until the JVM has compiled both paths, it measures its compiler.
    let warm_up = Trucks::new(Shape { devices: 100, messages_each: WARM_UP_MESSAGES / 100, ..shape });
    Backlog::new(&programs, &cassandra, "warm", &warm_up)?.drain()?;
    insert_each(&cassandra, "warm", 100, WARM_UP_MESSAGES / 100, INSERTS_IN_FLIGHT[2])?;
    let trial = |in_flight| {
        Ok((
            insert_each(&cassandra, &format!("trial{in_flight}"), 100, TRIAL_MESSAGES / 100, in_flight)?,
            in_flight,
        ))
    };
    let (_, in_flight) = INSERTS_IN_FLIGHT
        .into_iter()
        .map(trial)
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .min()
        .context("no trial")?;

    let (mut ours, mut theirs, mut last) = (Vec::new(), Vec::new(), None);
    for round in 0..args.rounds {
        drop(last.take());
        let rate = |time: Duration| readings as f64 / time.as_secs_f64();
        theirs.push(rate(insert_each(&cassandra, &round.to_string(), args.devices, each, in_flight)?));
        let backlog = Backlog::new(&programs, &cassandra, &format!("round{round}"), &trucks)?;
        ours.push(rate(backlog.drain()?));
        backlog::check_arrival(&backlog.cluster, shape)?;
        println!(
            "round {round}: Longhaul {:.0}; inserts {:.0} with {in_flight} in flight",
            ours[round], theirs[round]
        );
        last = Some(backlog);
    }
    let ratios = Spread::of(ours.iter().zip(&theirs).map(|(ours, theirs)| ours / theirs));
    println!(
        "readings a second, median (range): Longhaul {}, inserts {}, ratio {ratios}",
        Spread::of(ours),
        Spread::of(theirs)
    );
    let Backlog { node, cluster, .. } = &last.context("no round")?;
    println!("\nThe node:\n  Peak MB so far: {}", number(megabytes(node.peak_memory())));
    for (title, rate) in node::calls(cluster, node, args.devices)? {
        println!("  {title}: {}", number(rate.value));
    }
    Ok(())
}

/// A gateway with all the trucks' messages waiting, and a node that it cannot reach yet.
struct Backlog {
    gateway: Process,
    node: Process,
    link: Proxy,
    cluster: Cluster,
}

impl Backlog {
    fn new(programs: &Programs, cassandra: &Scratch, prefix: &str, trucks: &Trucks) -> Result<Self> {
        let cluster = Cluster::in_dir(programs, cassandra.dir());
        let link = backlog::link(&cluster);
        let gateway = backlog::start_gateway(&cluster, &link, &[]);
        trucks.publish(&cluster.file.gateways[0].mqtt)?;
        let node =
            cluster.start_node(&[&cassandra.setting(0), &format!("backend.cassandra.prefix={prefix}")]);
        Ok(Self { gateway, node, link, cluster })
    }

    fn drain(&self) -> Result<Duration> {
        backlog::drain(&self.cluster, &self.link)
    }
}

fn watch_memory(backlog: &Backlog, cassandra: &Process, readings: usize) -> Result<()> {
    let show = |phase: &str| {
        let (node, gateway) =
            (megabytes(backlog.node.peak_memory()), megabytes(backlog.gateway.peak_memory()));
        println!(
            "{phase:<28} forwarded {:>9}   peak MB: node {node:.0}, gateway {gateway:.0}",
            backlog.cluster.gateway.ledger()["forwarded"].to_string()
        );
    };
    backlog::connect(&backlog.link)?;
    eventually("a fifth has drained", || {
        backlog.cluster.gateway.ledger()["forwarded"].as_u64() > Some(readings as u64 / 5)
    });
    show("at full speed");
    for (phase, awake_ms) in
        [("a tenth as fast", 100), ("a tenth as fast", 100), ("stopped", 0), ("stopped", 0), ("stopped", 0)]
    {
        for _ in 0..SLOW_FOR.as_secs() {
            cassandra.freeze();
            std::thread::sleep(Duration::from_millis(1000 - awake_ms));
            if awake_ms > 0 {
                cassandra.thaw();
                std::thread::sleep(Duration::from_millis(awake_ms));
            }
        }
        show(&format!("{} s {phase}", SLOW_FOR.as_secs()));
    }
    cassandra.thaw();
    backlog.drain()?;
    show("drained");
    ensure!(backlog.cluster.gateway.ledger()["forwarded"] == readings, "the ledger does not add up");
    Ok(())
}

/// Into the barest table that would do: no latest values, no TTL, and one double for the value.
fn insert_each(
    cassandra: &Scratch,
    name: &str,
    devices: usize,
    messages_each: usize,
    in_flight: usize,
) -> Result<Duration> {
    load::block_on(async {
        let session = SessionBuilder::new().known_node(cassandra.servers.address(0)).build().await?;
        session.query_unpaged("CREATE KEYSPACE IF NOT EXISTS peer WITH replication = {'class': 'NetworkTopologyStrategy', 'eu': 1}", ()).await?;
        let table = format!(
            "CREATE TABLE peer.t{name} (device text, day int, time timestamp, metric text, value double, \
             PRIMARY KEY ((device, day), time, metric)) WITH compaction = {{'class': 'TimeWindowCompactionStrategy'}}"
        );
        session.query_unpaged(table, ()).await?;
        let mut insert = session
            .prepare(format!(
                "INSERT INTO peer.t{name} (device, day, time, metric, value) VALUES (?, ?, ?, ?, ?)"
            ))
            .await?;
        insert.set_consistency(Consistency::LocalQuorum);

        let names: Vec<_> = (0..devices).map(|device| format!("truck-{device}")).collect();
        let rows = (0..messages_each as i64).flat_map(|second| {
            names.iter().flat_map(move |device| {
                METRICS.map(|metric| {
                    (device, (second / 86_400) as i32, CqlTimestamp(1000 * second), metric, fastrand::f64())
                })
            })
        });
        let start = Instant::now();
        stream::iter(rows)
            .map(|row| session.execute_unpaged(&insert, row))
            .buffer_unordered(in_flight)
            .map_ok(drop)
            .try_collect::<()>()
            .await?;
        let took = start.elapsed();
        // So that its flushes and compactions do not run during the next measurement.
        session.query_unpaged(format!("DROP TABLE peer.t{name}"), ()).await?;
        Ok(took)
    })
}
