//! `backup`, and `restore` into an empty cluster, as whole commands.

use anyhow::{Result, ensure};
use longhaul_tests::{Cluster, Process};
use serde_json::Value;

use super::meter::{Measurement, Meter};
use super::report::{Figure, LONGHAUL};
use super::rows::Row;
use super::{Bench, backlog, ingest};

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (bodies, _) = ingest::history(bench.shape(100, 1, 2_000_000));
    for (datacenter, size) in [("eu:1", "one node"), ("eu:3", "three nodes")].repeat(bench.rounds()) {
        let [old, new] = [(); 2].map(|()| bench.cluster(&[datacenter]));
        let (nodes, dir) = (old.form(&[]), old.path("backup"));
        let path = dir.to_string_lossy();
        bodies.post(&old.node, "&consistency=ALL")?;
        old.cli(&["compact"]).map_err(anyhow::Error::msg)?;
        let rate = timed(&old, &nodes, &["backup", &path], bodies.readings)?;
        bench.record(
            &Figure::more(Row::Backup, format!("Readings backed up a second, {size}")),
            LONGHAUL,
            rate,
        );
        let bytes_each = crate::bytes_under(&dir)? as f64 / bodies.readings as f64;
        bench.record(
            &Figure::less(Row::Backup, format!("Bytes a reading in the backup, {size}")),
            LONGHAUL,
            bytes_each,
        );
        let before = sums(&old);
        drop(nodes);

        let nodes = new.form(&[]);
        let rate = timed(&new, &nodes, &["restore", &path], bodies.readings)?;
        bench.record(
            &Figure::more(Row::Backup, format!("Readings restored a second, {size}")),
            LONGHAUL,
            rate,
        );
        let counted = backlog::count(&new.node, "");
        ensure!(counted == bodies.readings, "{counted} of {} readings were restored", bodies.readings);
        ensure!(sums(&new) == before, "the restored values differ");
    }
    Ok(())
}

/// The cost is the nodes'.
fn timed(
    cluster: &Cluster,
    nodes: &[Option<Process>],
    command: &[&str],
    readings: usize,
) -> Result<Measurement> {
    Meter::start(nodes.iter().flatten())
        .time(|| cluster.cli(command).map(|_| readings).map_err(anyhow::Error::msg))
}

/// Of each series.
fn sums(cluster: &Cluster) -> Value {
    cluster.node.values("/v1/readings?prefix=&step=50y&agg=sum")
}
