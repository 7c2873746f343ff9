//! Three Longhaul nodes beside three Cassandra nodes, each with three replicas at QUORUM, and each syncing
//! before it acknowledges. They take turns on the same cores.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use longhaul_tests::{Cluster, Proxy};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::Consistency;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlTimestamp;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Scratch;
use super::bench::drain;
use super::server::VERSION;
use crate::bench::load::{self, READINGS_A_MESSAGE};
use crate::bench::spread;

/// Rows in a batch, and batches in flight. The peer gets the best of these, which also warms its compiler.
const BATCHINGS: [(usize, usize); 4] = [(100, 16), (100, 64), (400, 16), (400, 64)];
/// Each side gets the best of these.
const READS_IN_FLIGHT: [usize; 3] = [96, 384, 1024];
const READ_FOR: Duration = Duration::from_secs(4);
const READ_ROUNDS: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, default_value_t = 1000)]
    devices: usize,
    /// Messages in each of Longhaul's rounds, of five readings each. Cassandra gets a fifth of them
    #[arg(long, default_value_t = 2_000_000)]
    messages: usize,
    /// Longhaul's rounds, which all go into one cluster. Cassandra has three
    #[arg(long, default_value_t = 10)]
    rounds: usize,
    /// Measure Longhaul alone
    #[arg(long)]
    no_peer: bool,
}

#[derive(Default)]
struct Rates {
    writes: Vec<f64>,
    reads: Vec<f64>,
}

pub(super) fn run(args: &Args) -> Result<()> {
    ensure!(args.rounds > 0 && (1..=args.messages / 5).contains(&args.devices), "nothing to measure");
    let (programs, runtime) =
        (crate::build()?, tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let theirs = if args.no_peer {
        Rates::default()
    } else {
        runtime.block_on(cassandra(&Scratch::running(&["eu:3"])?, args))?
    };

    let cluster = Cluster::init(&programs, &crate::target_dir()?, &["eu:3"]);
    let (nodes, link, each, mut ours) = (
        cluster.start_nodes(&[]),
        Proxy::to(&cluster.file.nodes[0].mqtt),
        args.messages / args.devices,
        Rates::default(),
    );
    let readings = args.devices * each * READINGS_A_MESSAGE;
    for round in (0..args.rounds).rev() {
        link.set_down(true);
        let gateway = cluster.start_gateway(&[&link.as_uplink(), "defaults.consistency=QUORUM"]);
        load::publish(
            &cluster.file.gateways[0].mqtt,
            &load::trucks_until(args.devices, each, round * (each + 2)),
            64,
        )?;
        ours.writes.push(readings as f64 / drain(&cluster, &link).as_secs_f64());
        gateway.terminate();
    }
    ours.reads = runtime
        .block_on(best_reads(async |in_flight| read_latest(&cluster, args.devices, in_flight).await))?;
    cluster.cli(&["compact"]).map_err(anyhow::Error::msg)?;
    let start = Instant::now();
    cluster.cli(&["repair"]).map_err(anyhow::Error::msg)?;
    let (compared_in, status) = (start.elapsed(), cluster.node.get("/v1/status"));
    for (node, process) in status["nodes"].as_array().context("no nodes")?.iter().zip(nodes.iter().flatten())
    {
        let (storage, megabytes) = (&node["storage"], process.peak_memory() / 1_000_000);
        ensure!(storage["segment_readings"] == readings * args.rounds, "a node lacks readings: {node}");
        println!(
            "{}: {} readings in {} bytes, {} fetched by repair, peak memory {megabytes} MB",
            node["name"], storage["segment_readings"], storage["segment_bytes"], storage["repaired_readings"]
        );
    }
    println!(
        "`longhaul repair` took {compared_in:.1?}\n\nmedian (range) with {} devices, beside Cassandra {VERSION}:",
        args.devices
    );
    for (what, ours, theirs) in [
        ("readings stored a second", ours.writes, theirs.writes),
        ("latest reads a second", ours.reads, theirs.reads),
    ] {
        let median = |rates: &[f64]| {
            rates
                .iter()
                .copied()
                .find(|rate| rates.iter().filter(|other| *other < rate).count() == rates.len() / 2)
        };
        let ratio = median(&ours)
            .zip(median(&theirs))
            .map_or("-".into(), |(ours, theirs)| format!("{:.1}", ours / theirs));
        println!("  {what}: Longhaul {}, Cassandra {}, ratio {ratio}", spread(ours), spread(theirs));
    }
    Ok(())
}

/// Cassandra at its best: a message is one row, rows go in batches for one partition, straight from a
/// token-aware driver, and no latest values are kept while writes are timed.
async fn cassandra(cassandra: &Scratch, args: &Args) -> Result<Rates> {
    let session = SessionBuilder::new().known_node(cassandra.servers.address(0)).build().await?;
    let columns = "device text, day int, time timestamp, seq bigint, rpm bigint, coolant double, lat double, lon double";
    for statement in [
        "CREATE KEYSPACE peer WITH replication = {'class': 'NetworkTopologyStrategy', 'eu': 3}".into(),
        format!(
            "CREATE TABLE peer.history ({columns}, PRIMARY KEY ((device, day), time)) WITH compaction = {{'class': 'TimeWindowCompactionStrategy'}}"
        ),
        format!("CREATE TABLE peer.latest ({columns}, PRIMARY KEY (device))"),
    ] {
        session.query_unpaged(statement, ()).await?;
    }
    let insert = |table| {
        format!(
            "INSERT INTO peer.{table} (device, day, time, seq, rpm, coolant, lat, lon) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        )
    };
    let (history, each) = (prepare(&session, insert("history")).await?, args.messages / 5 / args.devices);
    let (mut trials, mut rates, mut days) = (Vec::new(), Rates::default(), 0..);
    for (batching, day) in BATCHINGS.into_iter().zip(&mut days) {
        // A batching that overwhelms it has lost.
        trials.push((
            write_rows(&session, &history, (args.devices, each), batching, day).await.unwrap_or(0.0) as u64,
            batching,
        ));
    }
    println!(
        "Cassandra's trials, as readings a second with (rows in a batch, batches in flight): {trials:?}"
    );
    let (_, batching) = trials.into_iter().max().context("no trial")?;
    for day in days.take(3) {
        rates.writes.push(write_rows(&session, &history, (args.devices, each), batching, day).await?);
    }
    session.query_unpaged("DROP TABLE peer.history", ()).await?;

    write_rows(&session, &prepare(&session, insert("latest")).await?, (args.devices, 1), (1, 64), 0).await?;
    let select = prepare(
        &session,
        "SELECT time, seq, rpm, coolant, lat, lon FROM peer.latest WHERE device = ?".into(),
    )
    .await?;
    let read = async |in_flight: usize| {
        let reader = async || {
            let (start, mut calls) = (Instant::now(), 0);
            while start.elapsed() < READ_FOR {
                let rows = session
                    .execute_unpaged(&select, (format!("truck-{}", fastrand::usize(..args.devices)),))
                    .await?;
                ensure!(rows.into_rows_result()?.rows_num() == 1, "a device is missing");
                calls += 1;
            }
            Ok(f64::from(calls) / start.elapsed().as_secs_f64())
        };
        Ok(future::try_join_all((0..in_flight).map(|_| reader())).await?.iter().sum())
    };
    // Until the JVM has compiled this path, it measures its compiler.
    best_reads(&read).await?;
    Ok(Rates { reads: best_reads(&read).await?, ..rates })
}

async fn prepare(session: &Session, cql: String) -> Result<PreparedStatement> {
    let mut statement = session.prepare(cql).await?;
    statement.set_consistency(Consistency::Quorum);
    Ok(statement)
}

/// Returns readings a second.
async fn write_rows(
    session: &Session,
    insert: &PreparedStatement,
    (devices, each): (usize, usize),
    (rows, in_flight): (usize, usize),
    day: i32,
) -> Result<f64> {
    let write = async |(device, first): (usize, usize)| {
        let (name, seconds) = (format!("truck-{device}"), first as i64..each.min(first + rows) as i64);
        let mut batch = Batch::new_with_statements(
            BatchType::Unlogged,
            seconds.clone().map(|_| insert.clone().into()).collect(),
        );
        batch.set_consistency(Consistency::Quorum);
        let row = |second| {
            (
                &name,
                day,
                CqlTimestamp(1000 * second),
                second,
                fastrand::i64(0..4000),
                fastrand::f64(),
                fastrand::f64(),
                fastrand::f64(),
            )
        };
        session.batch(&batch, Vec::from_iter(seconds.map(row))).await.map(drop)
    };
    let (start, batches) = (
        Instant::now(),
        (0..each).step_by(rows).flat_map(|first| (0..devices).map(move |device| (device, first))),
    );
    stream::iter(batches).map(write).buffer_unordered(in_flight).try_collect::<()>().await?;
    Ok((devices * each * READINGS_A_MESSAGE) as f64 / start.elapsed().as_secs_f64())
}

async fn best_reads(read: impl AsyncFn(usize) -> Result<f64>) -> Result<Vec<f64>> {
    let (mut trials, mut rates) = (Vec::new(), Vec::new());
    for in_flight in READS_IN_FLIGHT {
        trials.push((read(in_flight).await? as u64, in_flight));
    }
    println!("reads a second, and in flight: {trials:?}");
    let (_, in_flight) = trials.into_iter().max().context("no trial")?;
    for _ in 0..READ_ROUNDS {
        rates.push(read(in_flight).await?);
    }
    Ok(rates)
}

/// Over HTTP, with one call in flight on each connection, spread over the nodes. Returns calls a second.
async fn read_latest(cluster: &Cluster, devices: usize, connections: usize) -> Result<f64> {
    let (token, mut readers) =
        (Arc::<str>::from(cluster.file.admin_token.as_str()), tokio::task::JoinSet::new());
    for node in cluster.file.nodes.iter().cycle().take(connections) {
        let (mut socket, token) =
            (TcpStream::connect(node.http.trim_start_matches("http://")).await?, token.clone());
        readers.spawn(async move {
            let (start, mut calls, mut answer) = (Instant::now(), 0, Vec::with_capacity(4096));
            while start.elapsed() < READ_FOR {
                let device = fastrand::usize(..devices);
                let request = format!("GET /v1/latest?device=truck-{device}&consistency=QUORUM HTTP/1.1\r\nHost: n\r\nAuthorization: Bearer {token}\r\n\r\n");
                socket.write_all(request.as_bytes()).await?;
                answer.clear();
                while !answer.ends_with(b"null}\n") {
                    ensure!(socket.read_buf(&mut answer).await? > 0 && answer.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&answer));
                }
                ensure!(answer.iter().filter(|&&byte| byte == b'{').count() == 1 + READINGS_A_MESSAGE, "a device is not whole");
                calls += 1;
            }
            Ok(f64::from(calls) / start.elapsed().as_secs_f64())
        });
    }
    readers.join_all().await.into_iter().sum()
}
