//! `import` and `export`, as whole commands against one node. Every row must come back.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use longhaul_formats::Rfc3339;
use longhaul_tests::{Cluster, Process};

use super::Bench;
use super::load::Shape;
use super::meter::{Meter, megabytes};
use super::report::{Figure, LONGHAUL};
use super::rows::Row;
use super::sample::{self, Sample};

pub(super) fn run(bench: &Bench) -> Result<()> {
    let shape = bench.shape(100, 1, 2_000_000);
    let readings = shape.readings();
    let jobs: [(&str, &[&str]); 5] = [
        ("Import, wide CSV", &["import", "wide.csv"]),
        ("Export, CSV", &["export", "long.csv"]),
        ("Export, Parquet", &["export", "days/"]),
        ("Import, exported CSV", &["import", "long.csv", "--keyspace", "long"]),
        ("Import, JSON Lines", &["import", "wide.jsonl", "--keyspace", "json"]),
    ];
    for _ in 0..bench.rounds() {
        let cluster = bench.cluster(&["eu:1"]);
        let cli = |args: &[&str]| cluster.cli(args).map_err(anyhow::Error::msg);
        write_files(&cluster, shape)?;
        let node = cluster.start_node(&[]);
        ["long", "json"].into_iter().try_for_each(|name| cli(&["keyspace", "create", name]).map(drop))?;
        node.kill();
        for (title, command) in jobs {
            // Each job has a node that has just started, so that its memory is the job's.
            let (node, log, mut own_memory) = (cluster.start_node(&[]), cluster.path("job.log"), 0);
            let rate = Meter::start([&node]).time(|| {
                own_memory = Process::spawn(&mut cluster.cli_command(command), &log).finish();
                Ok(readings)
            })?;
            bench.record(&Figure::more(Row::Files, format!("{title}: readings a second")), LONGHAUL, rate);
            bench.record(
                &Figure::less(Row::Files, format!("{title}: the command's MB")),
                LONGHAUL,
                megabytes(own_memory),
            );
            ensure!(
                fs::read_to_string(&log)?.contains(&format!(" {readings} readings")),
                "{command:?} has another count"
            );
            fs::remove_file(log)?;
            cli(&["compact"])?;
        }
        let _node = cluster.start_node(&[]);
        let sums = ["default", "long", "json"].map(|name| {
            cluster.node.values(&format!("/v1/readings?keyspace={name}&prefix=&step=50y&agg=sum"))
        });
        ensure!(
            sums[0][0].is_number() && sums.iter().all(|other| *other == sums[0]),
            "the three imports differ"
        );
    }
    Ok(())
}

/// In order of time, as a logger writes.
fn write_files(cluster: &Cluster, shape: Shape) -> Result<()> {
    let (mut csv, mut json) = (
        BufWriter::new(File::create(cluster.path("wide.csv"))?),
        BufWriter::new(File::create(cluster.path("wide.jsonl"))?),
    );
    writeln!(csv, "time,device,seq,rpm,coolant,lat,lon")?;
    let samples =
        sample::by_time(0..shape.devices, sample::seconds_ago(shape.messages_each), shape.messages_each);
    for Sample { truck, seq, ms, rpm, coolant, lat, lon } in samples {
        let time = Rfc3339(longhaul_core::Timestamp::from_micros(1000 * ms));
        writeln!(csv, "{time},truck-{truck},{seq},{rpm},{coolant},{lat},{lon}")?;
        writeln!(
            json,
            r#"{{"ts":{ms},"device":"truck-{truck}","seq":{seq},"rpm":{rpm},"coolant":{coolant},"lat":{lat},"lon":{lon}}}"#
        )?;
    }
    // Or their write-back would slow the node's syncs.
    [csv, json].into_iter().try_for_each(|file| Ok(file.into_inner()?.sync_all()?))
}
