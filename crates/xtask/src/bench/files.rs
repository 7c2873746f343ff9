//! `import` and `export`, as whole commands against one node. Every row must come back.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::time::Instant;

use anyhow::{Result, ensure};
use longhaul_formats::Rfc3339;
use longhaul_tests::{Cluster, Process, Programs};

use super::load::{READINGS_A_MESSAGE, Sample, samples};
use super::{Args, print_row, spread};

pub(super) fn run(programs: &Programs, args: &Args) -> Result<()> {
    let readings = args.total() * READINGS_A_MESSAGE;
    println!("{readings} readings of {} devices, {} rounds", args.devices, args.rounds);
    let jobs: [(&str, &[&str]); 5] = [
        ("import, wide CSV", &["import", "wide.csv"]),
        ("export, CSV", &["export", "long.csv"]),
        ("export, Parquet", &["export", "days/"]),
        ("import, exported CSV", &["import", "long.csv", "--keyspace", "long"]),
        ("import, JSON Lines", &["import", "wide.jsonl", "--keyspace", "json"]),
    ];
    let mut figures = jobs.map(|_| [Vec::new(), Vec::new(), Vec::new()]);
    for _ in 0..args.rounds {
        let cluster = Cluster::in_dir(programs, &programs.longhaul.with_file_name(""));
        let cli = |args: &[&str]| cluster.cli(args).map_err(anyhow::Error::msg);
        write_files(&cluster, args)?;
        let node = cluster.start_node(&[]);
        ["long", "json"].into_iter().try_for_each(|name| cli(&["keyspace", "create", name]).map(drop))?;
        node.kill();
        for ((_, command), [rates, own_memory, node_memory]) in jobs.iter().zip(&mut figures) {
            // Each job has a node that has just started, so that its memory is the job's.
            let (node, log, start) = (cluster.start_node(&[]), cluster.path("job.log"), Instant::now());
            own_memory.push(Process::spawn(&mut cluster.cli_command(command), &log).finish() as f64 / 1e6);
            rates.push(readings as f64 / start.elapsed().as_secs_f64());
            node_memory.push(node.peak_memory() as f64 / 1e6);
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
    print_row("median (range)", ["readings a second", "MB of the command", "MB of the node"].map(Into::into));
    jobs.iter().zip(figures).for_each(|((title, _), figures)| print_row(title, figures.map(spread)));
    Ok(())
}

/// In order of time, as a logger writes.
fn write_files(cluster: &Cluster, args: &Args) -> Result<()> {
    let (mut csv, mut json) = (
        BufWriter::new(File::create(cluster.path("wide.csv"))?),
        BufWriter::new(File::create(cluster.path("wide.jsonl"))?),
    );
    writeln!(csv, "time,device,seq,rpm,coolant,lat,lon")?;
    for Sample { truck, seq, ms, rpm, coolant, lat, lon } in fleet(args.devices, args.messages / args.devices)
    {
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

pub(super) fn fleet(trucks: usize, seconds: usize) -> impl Iterator<Item = Sample> {
    let mut all = Vec::from_iter((0..trucks).map(|truck| samples(truck, seconds)));
    (0..trucks * seconds).filter_map(move |turn| all[turn % trucks].next())
}
