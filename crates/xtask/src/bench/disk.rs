//! Disk for real sensor data, beside VictoriaMetrics. Each set goes into an empty node as line protocol, and is read back.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::report::Figure;
use super::rows::Row;
use super::store::{Bodies, Store, encoded};

/// Values by Unix milliseconds, device and metric. All are floats, since VictoriaMetrics has nothing else.
type Readings = BTreeMap<(i64, String, String), f64>;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let files = crate::real_data::files()?;
    if files.is_empty() {
        bench.skip(Row::Disk, "set LONGHAUL_DATA to a directory of `time,device,<metric>…` files");
        return Ok(());
    }
    let mut sizes = BTreeMap::<_, Vec<[f64; 2]>>::new();
    for path in &files {
        let (name, readings) = (path.file_stem().unwrap_or_default().display(), read_file(path)?);
        let lines = readings
            .iter()
            .map(|((ms, device, metric), value)| format!("m,device={device} {metric}={value} {ms}\n"));
        let bodies = Bodies::new(lines, readings.len());
        for store in Store::each(bench) {
            store.fill(&bodies)?;
            // Stopping puts everything in files for the merge, and then shows that the files hold it all.
            let store = store.restart();
            store.compact()?;
            let store = store.restart();
            let (server, changed) = (store.name(), changed_values(&store, &readings)?);
            if changed > 0 {
                ensure!(!store.is_longhaul(), "Longhaul has changed {changed} values of {name}");
                bench.note(format!("{server} rounds {changed} of the {} values of {name}.", readings.len()));
            }
            let bytes_each = stop_and_weigh(store)?.map(|bytes| bytes / readings.len() as f64);
            bench.record(
                &Figure::less(Row::Disk, format!("Bytes a reading in data files, {name}")),
                server,
                bytes_each[0],
            );
            sizes.entry(server).or_default().push(bytes_each);
        }
    }
    for (index, counted) in ["data files", "all files"].into_iter().enumerate() {
        let figure = Figure::less(Row::Disk, format!("Bytes a reading in {counted}, geometric mean"))
            .times_better(2.0);
        for (server, sets) in &sizes {
            let mean_log = sets.iter().map(|set| set[index].ln()).sum::<f64>() / sets.len() as f64;
            bench.record(&figure, server, mean_log.exp());
        }
    }
    Ok(())
}

/// Of two rows with one time the later wins, so that neither store is sent a reading twice.
fn read_file(path: &Path) -> Result<Readings> {
    let (mut reader, mut readings) = (csv::Reader::from_path(path)?, Readings::new());
    let header = reader.headers()?.clone();
    for row in reader.records() {
        let row = row?;
        for (metric, text) in header.iter().zip(&row).skip(2).filter(|(_, text)| !text.is_empty()) {
            readings.insert((milliseconds(&row[0])?, row[1].into(), metric.into()), text.parse()?);
        }
    }
    Ok(readings)
}

/// How many do not come back bit for bit. Each must come back.
fn changed_values(store: &Store, sent: &Readings) -> Result<usize> {
    let theirs = format!(
        "/api/v1/export/csv?format=__timestamp__:unix_ms,device,__name__,__value__&start=0&match[]={}",
        encoded(r#"{device!=""}"#)
    );
    let (answer, mut found) =
        (store.fetch(store.pick(["/v1/readings?prefix=&format=csv", &theirs]))?, Readings::new());
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(&answer[..]).records() {
        let row = row?;
        // Otherwise it is the header.
        if let Some(metric) = row[2].strip_prefix(store.pick(["m.", "m_"])) {
            found.insert((milliseconds(&row[0])?, row[1].into(), metric.into()), row[3].parse()?);
        }
    }
    ensure!(found.keys().eq(sent.keys()), "{} gives back other readings than it was sent", store.name());
    Ok(found.values().zip(sent.values()).filter(|(found, sent)| found.to_bits() != sent.to_bits()).count())
}

/// The bytes of its data files, and of all files that it needs.
///
/// Longhaul's data files are its segments, with their names and indexes. VictoriaMetrics' are its parts, without the
/// index that names their series. All files are the whole directory, but for the caches that VictoriaMetrics saves.
fn stop_and_weigh(store: Store) -> Result<[f64; 2]> {
    let data_files = if store.is_longhaul() {
        store.api.get("/v1/status")["nodes"][0]["storage"]["segment_bytes"].as_f64()
    } else {
        let metrics = store.api.metrics();
        let bytes = |kind| metrics.get(&format!(r#"vm_data_size_bytes{{type="storage/{kind}"}}"#));
        ["small", "big"].map(bytes).into_iter().sum()
    };
    let caches = store.pick([None, Some(store.data.join("cache"))]);
    store.process.terminate();
    let all_files =
        crate::bytes_under(&store.data)? - caches.map_or(Ok(0), |dir| crate::bytes_under(&dir))?;
    Ok([data_files.filter(|&bytes| bytes > 0.0).context("the store tells no size")?, all_files as f64])
}

/// From RFC 3339, or as they are.
fn milliseconds(time: &str) -> Result<i64> {
    time.parse().or_else(|_| Ok(time.parse::<jiff::Timestamp>()?.as_millisecond()))
}
