//! A node's disk, and its HTTP calls from one client that waits for each answer. These have no peer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Cluster, Process};
use serde_json::{Value, json};

use super::load::Trucks;
use super::meter::{Measurement, Meter};
use super::report::{Figure, LONGHAUL};
use super::rows::Row;
use super::sample::READINGS_A_MESSAGE;
use super::{Bench, backlog};

const EACH: Duration = Duration::from_secs(2);
const POSTED_READINGS: usize = 5000;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let trucks = Trucks::new(bench.shape(100, 16, 1_000_000));
    for _ in 0..bench.rounds() {
        let cluster = bench.cluster(&["eu:1"]);
        let link = backlog::link(&cluster);
        let (node, _gateway) = (cluster.start_node(&[]), backlog::start_gateway(&cluster, &link, &[]));
        trucks.publish(&cluster.file.gateways[0].mqtt)?;
        backlog::drain(&cluster, &link)?;
        backlog::check_arrival(&cluster, trucks.shape)?;
        cluster.cli(&["compact"]).map_err(anyhow::Error::msg)?;
        let bytes_each =
            crate::bytes_under(&cluster.file.nodes[0].data)? as f64 / trucks.shape.readings() as f64;
        bench.record(&Figure::less(Row::Node, "Disk bytes a reading"), LONGHAUL, bytes_each);
        for (title, rate) in calls(&cluster, &node, trucks.shape.devices)? {
            bench.record(&Figure::more(Row::Node, title), LONGHAUL, rate);
        }
    }
    Ok(())
}

/// Rates, each with its title.
pub(crate) fn calls(
    cluster: &Cluster,
    node: &Process,
    devices: usize,
) -> Result<[(&'static str, Measurement); 5]> {
    let rate = |method, path: &dyn Fn(usize) -> String, body: &str, count_each: usize| {
        Meter::start([node]).repeat(EACH, |call| {
            let path = path(call * 7919 % devices);
            let (status, _) = cluster.node.try_call(method, &path, body).context("the node is gone")?;
            ensure!(status == 200, "{path} answered {status}");
            Ok(count_each)
        })
    };
    let write = |count: usize| {
        let reading = |n: usize| json!({"device": format!("posted-{}", n % 100), "metric": "n", "value": fastrand::u16(..)});
        let body = json!({"readings": Value::from_iter((0..count).map(reading))}).to_string();
        rate("POST", &|_| "/v1/readings".into(), &body, count)
    };
    let (latest, page) = (
        |truck| format!("/v1/latest?device=truck-{truck}"),
        |truck| format!("/v1/readings?device=truck-{truck}"),
    );
    let page_len = cluster.node.get(&page(0))["readings"].as_array().map_or(0, Vec::len);
    let (all_latest, listed) =
        (|_| "/v1/latest?prefix=truck-&limit=100000".into(), devices.min(100_000 / READINGS_A_MESSAGE));
    Ok([
        ("Latest of one truck, calls a second", rate("GET", &latest, "", 1)?),
        ("Latest of all, trucks a second", rate("GET", &all_latest, "", listed)?),
        ("Pages of JSON, readings a second", rate("GET", &page, "", page_len)?),
        ("Writes of one reading, a second", write(1)?),
        ("Writes of 5,000, readings a second", write(POSTED_READINGS)?),
    ])
}
