//! Real sensor data through an outage and a crash, bit for bit. Each file is `time,device,<metric>…`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Cluster, Programs, Version};
use serde_json::Value;

/// A value by its type and bits.
#[derive(Debug, PartialEq)]
enum Exact {
    Int(i64),
    Float(u64),
}

/// By device, then by time and metric.
type Expected = BTreeMap<String, BTreeMap<(i64, String), Exact>>;

/// `backend` has the settings that choose one, and is empty for the embedded store.
pub(crate) fn run(programs: &Programs, backend: &[&str]) -> Result<()> {
    let files = files()?;
    if files.is_empty() {
        println!("real-data: skipped, since LONGHAUL_DATA is not set");
    }
    run_on(programs, backend, &files)
}

/// None if `LONGHAUL_DATA` is not set.
pub(crate) fn files() -> Result<Vec<PathBuf>> {
    let Some(dir) = std::env::var_os("LONGHAUL_DATA") else { return Ok(Vec::new()) };
    let mut files: Vec<_> = std::fs::read_dir(&dir)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "csv"));
    files.sort();
    ensure!(!files.is_empty(), "{dir:?} holds no CSV file");
    Ok(files)
}

pub(crate) fn run_on(programs: &Programs, backend: &[&str], files: &[PathBuf]) -> Result<()> {
    files
        .iter()
        .try_for_each(|path| round_trip(programs, backend, path).with_context(|| path.display().to_string()))
}

fn round_trip(programs: &Programs, backend: &[&str], path: &Path) -> Result<()> {
    let (mut reader, mut expected) = (csv::Reader::from_path(path)?, Expected::new());
    let (header, mut messages, mut published) = (reader.headers()?.clone(), Vec::new(), 0);
    for row in reader.records() {
        let row = row?;
        let mut payload = format!("{{\"ts\":\"{}\"", &row[0]);
        for (metric, text) in header.iter().zip(&row).skip(2).filter(|(_, text)| !text.is_empty()) {
            // The number goes out as the file spells it. Of two rows with one time, the later wins.
            payload += &format!(",{}:{text}", Value::from(metric));
            let exact = text
                .parse()
                .map(Exact::Int)
                .or_else(|_| text.parse().map(|float: f64| Exact::Float(float.to_bits())))?;
            expected.entry(row[1].into()).or_default().insert((micros(&row[0])?, metric.into()), exact);
            published += 1;
        }
        messages.push((format!("sensors/{}", &row[1]), payload + "}"));
    }

    let (cluster, rows) = (Cluster::new(programs), messages.len());
    let gateway = cluster.start_gateway(&[]);
    ensure!(
        cluster.device(Version::V311).publish_all(messages, 256) == rows,
        "not every row was acknowledged"
    );
    gateway.kill();
    let (node, _gateway) = (cluster.start_node(backend), cluster.start_gateway(&[]));
    let ledger = cluster.gateway.drained();
    ensure!(
        ledger["forwarded"] == published,
        "{published} readings were published, and the ledger is {ledger}"
    );
    check(&cluster, &expected).context("as written")?;

    cluster.cli(&["compact"]).map_err(anyhow::Error::msg)?;
    node.kill();
    let _node = cluster.start_node(backend);
    check(&cluster, &expected).context("after a compaction and a restart")?;
    let (points, bytes) = (
        expected.values().map(BTreeMap::len).sum::<usize>(),
        crate::bytes_under(&cluster.file.nodes[0].data)?,
    );
    let name = path.file_stem().unwrap_or_default().display();
    let size = if backend.is_empty() {
        format!("; {:.2} bytes each on disk", bytes as f64 / points as f64)
    } else {
        String::new()
    };
    println!("real-data: {name}: {rows} rows, {points} readings, all bit for bit{size}");
    Ok(())
}

fn check(cluster: &Cluster, expected: &Expected) -> Result<()> {
    for (device, expected) in expected {
        let found = cluster.node.readings(&format!("/v1/readings?device={device}"));
        ensure!(
            found.len() == expected.len(),
            "{device} has {} readings, not {}",
            found.len(),
            expected.len()
        );
        for (found, (key, exact)) in found.iter().zip(expected) {
            ensure!(
                &key_of(found)? == key && exact_of(found).as_ref() == Some(exact),
                "{found} should be {key:?} = {exact:?}"
            );
        }
        let newest: BTreeMap<_, _> = expected.iter().map(|(key, exact)| (&key.1, (key, exact))).collect();
        let latest = cluster.node.readings(&format!("/v1/latest?device={device}"));
        ensure!(
            latest.len() == newest.len(),
            "{device} has {} latest readings, not {}",
            latest.len(),
            newest.len()
        );
        for (found, (key, exact)) in latest.iter().zip(newest.into_values()) {
            ensure!(
                &key_of(found)? == key && exact_of(found).as_ref() == Some(exact),
                "latest {found} should be {key:?} = {exact:?}"
            );
        }
    }
    Ok(())
}

fn key_of(reading: &Value) -> Result<(i64, String)> {
    Ok((
        micros(reading["time"].as_str().context("no time")?)?,
        reading["metric"].as_str().context("no metric")?.into(),
    ))
}

fn exact_of(reading: &Value) -> Option<Exact> {
    let value = &reading["value"];
    value.as_i64().map(Exact::Int).or(value.as_f64().map(|float| Exact::Float(float.to_bits())))
}

fn micros(time: &str) -> Result<i64> {
    Ok(time.parse::<jiff::Timestamp>()?.as_microsecond())
}
