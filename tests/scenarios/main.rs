//! Whole processes, over real sockets and TLS. A name such as `g3_…` is a row of docs/guarantees.md.

#![cfg(test)]

mod backlog;
mod backup;
mod bad_input;
mod broker;
mod clocks;
mod commands;
mod crowds;
mod deletes;
mod devices;
mod disk;
mod files;
mod firmware;
mod golden;
mod grpc;
mod hosts;
mod identity;
mod impostors;
mod in_process;
mod influx;
mod link;
mod operator;
mod publishing;
mod queries;
mod readings;
mod restarts;
mod ring;
mod routes;
mod security;
mod streams;
mod verify;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use in_process::InProcess;
use longhaul_tests::Version::{V5, V311};
use longhaul_tests::*;
use serde_json::{Value, json};

const DAY: i64 = 86_400;

fn cluster() -> Cluster {
    let (longhaul, gateway) =
        (env!("CARGO_BIN_EXE_tested-longhaul"), env!("CARGO_BIN_EXE_tested-longhaul-gateway"));
    Cluster::new(&Programs { longhaul: longhaul.into(), gateway: gateway.into() })
}

/// A cluster with its node and first gateway running.
fn running() -> (Cluster, Process, Process) {
    let cluster = cluster();
    let (node, gateway) = (cluster.start_node(&[]), cluster.start_gateway(&[]));
    (cluster, node, gateway)
}

fn now_seconds() -> i64 {
    longhaul_daemon::now().micros() / 1_000_000
}

/// Messages of the device `d`, each with its number as its value and its time.
fn numbered(numbers: std::ops::Range<i64>) -> impl Iterator<Item = (String, String)> {
    numbers.map(|n| ("sensors/d".into(), json!({"ts": 1_700_000_000 + n, "n": n}).to_string()))
}

/// Writes one reading of the metric `n` over HTTP.
fn post(api: &Api, params: &str, device: &str, seconds: i64, value: i64) -> (u16, Value) {
    let body = json!({"readings": [{"device": device, "metric": "n", "time": seconds, "value": value}]});
    api.call("POST", &format!("/v1/readings?{params}"), &body.to_string())
}

/// Writes readings over HTTP, each as its device, metric, time and value.
#[track_caller]
fn post_all(api: &Api, rows: impl IntoIterator<Item = Value>) {
    let readings = rows
        .into_iter()
        .map(|row| json!({"device": row[0], "metric": row[1], "time": row[2], "value": row[3]}));
    let (status, answer) =
        api.call("POST", "/v1/readings", &json!({"readings": Value::from_iter(readings)}).to_string());
    assert_eq!(status, 200, "{answer}");
}

/// Readings as [`post_all`] takes them.
fn rows(readings: &[Value]) -> Value {
    readings
        .iter()
        .map(|reading| json!([reading["device"], reading["metric"], reading["time"], reading["value"]]))
        .collect()
}

/// Its nodes are running, and have formed the ring.
fn ring_of(count: usize) -> (Cluster, Vec<Option<Process>>) {
    let cluster = Cluster::with_datacenters(&cluster().programs, &[&format!("eu:{count}")]);
    let nodes = cluster.form(&[]);
    (cluster, nodes)
}

/// What a node says of the node with this name.
fn status_of(api: &Api, name: &str) -> Value {
    let status = api.get("/v1/status");
    status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).cloned().unwrap_or_default()
}

/// Every file under `dir`, by its path from there.
fn contents_of(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut files, mut paths) = (BTreeMap::new(), vec![dir.to_owned()]);
    while let Some(path) = paths.pop() {
        match path.read_dir() {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => drop(files.insert(path.strip_prefix(dir).unwrap().into(), fs::read(&path).unwrap())),
        }
    }
    files
}

/// In place, so that a process which has the file open sees it too.
fn flip_middle_byte(path: &Path) {
    use std::os::unix::fs::FileExt;
    let bytes = fs::read(path).unwrap();
    let (file, middle) = (fs::File::options().write(true).open(path).unwrap(), bytes.len() / 2);
    file.write_all_at(&[!bytes[middle]], middle as u64).unwrap();
}
