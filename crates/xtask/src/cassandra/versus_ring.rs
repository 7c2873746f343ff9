//! Three Longhaul nodes beside three Cassandra nodes, each with three replicas at QUORUM, and each syncing
//! before it acknowledges. They take turns on the same cores.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use longhaul_tests::{Cluster, Process};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::Consistency;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlTimestamp;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Scratch;
use super::server::VERSION;
use crate::bench::load::{self, Shape, Trucks};
use crate::bench::meter::Meter;
use crate::bench::report::{Figure, LONGHAUL, number};
use crate::bench::rows::Row;
use crate::bench::sample::READINGS_A_MESSAGE;
use crate::bench::{Bench, backlog};

const CASSANDRA: &str = "Cassandra";
/// It is slower, so its rounds have one in so many of the messages.
const CASSANDRA_SHARE: usize = 5;
/// Rows in a batch, and batches in flight. The peer gets the best of these, which also warms its compiler.
const BATCHINGS: [(usize, usize); 4] = [(100, 16), (100, 64), (400, 16), (400, 64)];
/// Each side gets the best of these.
const READS_IN_FLIGHT: [usize; 3] = [96, 384, 1024];
const READ_SECONDS: usize = 4;

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let shape = bench.shape(1000, 64, 2_000_000);
    if bench.has_peers() {
        // It fails if Java or Maven is missing, and says so.
        let scratch = match Scratch::running(&["eu:3"]) {
            Ok(scratch) => scratch,
            Err(error) => {
                bench.skip(Row::Quorum, &format!("{error:#}"));
                return Ok(());
            }
        };
        bench.note(format!("Peer: Cassandra {VERSION}"));
        if cfg!(debug_assertions) {
            bench.note("Cassandra's driver was not optimized, so its figures are too low.".into());
        }
        let messages_each = shape.messages_each.div_ceil(CASSANDRA_SHARE);
        load::block_on(cassandra(bench, &scratch, Shape { messages_each, ..shape }))?;
    }
    longhaul(bench, shape)
}

fn writes_figure() -> Figure {
    Figure::more(Row::Quorum, "Readings stored a second, three nodes").times_better(10.0)
}

/// Its writes are a gateway's backlog. All rounds go into one cluster.
fn longhaul(bench: &Bench, shape: Shape) -> Result<()> {
    let cluster = bench.cluster(&["eu:3"]);
    let nodes = cluster.form(&[]);
    for round in (0..bench.rounds()).rev() {
        let link = backlog::link(&cluster);
        let gateway = backlog::start_gateway(&cluster, &link, &["defaults.consistency=QUORUM"]);
        // Each round ends before the next begins, so that none overwrites another.
        Trucks::until(shape, round * (shape.messages_each + 2)).publish(&cluster.file.gateways[0].mqtt)?;
        let rate =
            Meter::start(nodes.iter().flatten()).rate(shape.readings(), backlog::drain(&cluster, &link)?);
        bench.record(&writes_figure(), LONGHAUL, rate);
        gateway.terminate();
    }
    let read = async |in_flight, duration| read_latest(&cluster, shape.devices, in_flight, duration).await;
    load::block_on(async {
        record_reads(bench, LONGHAUL, &nodes, best_in_flight(bench, &read).await?, &read).await
    })?;

    cluster.cli(&["compact"]).map_err(anyhow::Error::msg)?;
    let start = Instant::now();
    cluster.cli(&["repair"]).map_err(anyhow::Error::msg)?;
    let (repaired_in, status, readings) =
        (start.elapsed(), cluster.node.get("/v1/status"), shape.readings() * bench.rounds());
    let stored = status["nodes"].as_array().context("no nodes")?.iter().map(|node| &node["storage"]);
    ensure!(
        stored.clone().all(|storage| storage["segment_readings"] == readings),
        "a node lacks readings: {status}"
    );
    let total = |field: &str| number(stored.clone().filter_map(|storage| storage[field].as_f64()).sum());
    bench.note(format!(
        "Each of Longhaul's three nodes has all {readings} readings, in {} bytes together. `longhaul repair` took \
         {repaired_in:.1?}, and repairs had fetched {} readings by its end.",
        total("segment_bytes"),
        total("repaired_readings")
    ));
    Ok(())
}

/// Cassandra at its best: a message is one row, rows go in batches for one partition, straight from a
/// token-aware driver, and no latest values are kept while writes are timed.
async fn cassandra(bench: &Bench<'_>, cassandra: &Scratch, shape: Shape) -> Result<()> {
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
    let (history, mut trials, mut days) = (prepare(&session, insert("history")).await?, Vec::new(), 0..);
    for (batching, day) in BATCHINGS.into_iter().zip(&mut days) {
        // A batching that overwhelms it has lost.
        trials.push((
            write_rows(&session, &history, shape, batching, day).await.unwrap_or(Duration::MAX),
            batching,
        ));
    }
    eprintln!("  Cassandra's trials, as times with (rows in a batch, batches in flight): {trials:.1?}");
    let (_, batching) = trials.into_iter().min().context("no trial")?;
    let days = Vec::from_iter(days.take(bench.rounds()));
    for &day in &days {
        let meter = Meter::start(cassandra.processes.iter().flatten());
        let took = write_rows(&session, &history, shape, batching, day).await?;
        bench.record(&writes_figure(), CASSANDRA, meter.rate(shape.readings(), took));
    }
    check_rows(&session, shape, &days).await?;
    session.query_unpaged("DROP TABLE peer.history", ()).await?;

    let latest = prepare(&session, insert("latest")).await?;
    write_rows(&session, &latest, Shape { messages_each: 1, ..shape }, (1, 64), 0).await?;
    let select = prepare(
        &session,
        "SELECT time, seq, rpm, coolant, lat, lon FROM peer.latest WHERE device = ?".into(),
    )
    .await?;
    let read = async |in_flight: usize, duration: Duration| {
        let reader = async || {
            let (start, mut calls) = (Instant::now(), 0);
            while start.elapsed() < duration {
                let rows = session
                    .execute_unpaged(&select, (format!("truck-{}", fastrand::usize(..shape.devices)),))
                    .await?;
                ensure!(rows.into_rows_result()?.rows_num() == 1, "a device is missing");
                calls += 1;
            }
            Ok(calls)
        };
        Ok(future::try_join_all((0..in_flight).map(|_| reader())).await?.iter().sum())
    };
    // Until the JVM has compiled this path, it measures its compiler.
    best_in_flight(bench, &read).await?;
    record_reads(bench, CASSANDRA, &cassandra.processes, best_in_flight(bench, &read).await?, &read).await
}

async fn check_rows(session: &Session, shape: Shape, days: &[i32]) -> Result<()> {
    let count =
        prepare(session, "SELECT count(*) FROM peer.history WHERE device = ? AND day = ?".into()).await?;
    let check = async |(device, day): (usize, i32)| {
        let answer = session.execute_unpaged(&count, (format!("truck-{device}"), day)).await?;
        let (rows,): (i64,) = answer.into_rows_result()?.single_row()?;
        ensure!(rows == shape.messages_each as i64, "Cassandra has {rows} rows of truck-{device}");
        Ok(())
    };
    let partitions = days.iter().flat_map(|&day| (0..shape.devices).map(move |device| (device, day)));
    stream::iter(partitions).map(check).buffer_unordered(16).try_collect().await
}

async fn prepare(session: &Session, cql: String) -> Result<PreparedStatement> {
    let mut statement = session.prepare(cql).await?;
    statement.set_consistency(Consistency::Quorum);
    Ok(statement)
}

async fn write_rows(
    session: &Session,
    insert: &PreparedStatement,
    Shape { devices, messages_each: each, .. }: Shape,
    (rows, in_flight): (usize, usize),
    day: i32,
) -> Result<Duration> {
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
    Ok(start.elapsed())
}

/// `read` keeps so many calls in flight for so long, and returns how many it made.
async fn best_in_flight(
    bench: &Bench<'_>,
    read: impl AsyncFn(usize, Duration) -> Result<usize>,
) -> Result<usize> {
    let mut trials = Vec::new();
    for in_flight in READS_IN_FLIGHT {
        trials.push((read(in_flight, bench.duration(READ_SECONDS)).await?, in_flight));
    }
    eprintln!("  Trials of reads, as (calls, in flight): {trials:?}");
    Ok(trials.into_iter().max().context("no trial")?.1)
}

async fn record_reads(
    bench: &Bench<'_>,
    server: &str,
    nodes: &[Option<Process>],
    in_flight: usize,
    read: impl AsyncFn(usize, Duration) -> Result<usize>,
) -> Result<()> {
    let figure = Figure::more(Row::Quorum, "Latest calls a second, three nodes").times_better(5.0);
    for _ in 0..bench.rounds() {
        let (meter, start) = (Meter::start(nodes.iter().flatten()), Instant::now());
        let calls = read(in_flight, bench.duration(READ_SECONDS)).await?;
        bench.record(&figure, server, meter.rate(calls, start.elapsed()));
    }
    Ok(())
}

/// Over HTTP, with one call in flight on each connection, spread over the nodes. Returns the number of calls.
async fn read_latest(
    cluster: &Cluster,
    devices: usize,
    connections: usize,
    duration: Duration,
) -> Result<usize> {
    let (token, mut readers) =
        (Arc::<str>::from(cluster.file.admin_token.as_str()), tokio::task::JoinSet::new());
    for node in cluster.file.nodes.iter().cycle().take(connections) {
        let (mut socket, token) =
            (TcpStream::connect(node.http.trim_start_matches("http://")).await?, token.clone());
        readers.spawn(async move {
            let (start, mut calls, mut answer) = (Instant::now(), 0, Vec::with_capacity(4096));
            while start.elapsed() < duration {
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
            Ok(calls)
        });
    }
    readers.join_all().await.into_iter().sum()
}
