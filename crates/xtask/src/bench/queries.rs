//! One node beside VictoriaMetrics, in one run and on the same line protocol. Both must count every reading.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Api, Cluster, Process, Programs, eventually};
use serde_json::Value;

use super::load::{READINGS_A_MESSAGE, Sample, samples};
use super::{Args, files, print_rates, print_row};

const LINES_IN_A_BODY: usize = 5000;
const WRITERS: usize = 4;
const HOUR: i64 = 3600;
/// Of the newest reading, in seconds. VictoriaMetrics gives no true answer for a window that has not ended.
const AGE: i64 = 2 * HOUR;

struct Servers {
    ours: Api,
    theirs: Api,
    cluster: Cluster,
    rounds: usize,
}

pub(super) fn run(programs: &Programs, args: &Args) -> Result<()> {
    let cluster = Cluster::in_dir(programs, &programs.longhaul.with_file_name(""));
    let address = format!("127.0.0.1:{}", cluster.base_port + 90);
    let mut peer = Command::new(&args.victoria_metrics);
    peer.arg(format!("-storageDataPath={}", cluster.path("victoria").display()))
        .arg(format!("-httpListenAddr={address}"));
    peer.args([
        "-retentionPeriod=10y",
        "-search.latencyOffset=1ms",
        "-search.maxConcurrentRequests=64",
        "-search.maxSamplesPerSeries=1000000000",
    ]);
    let theirs = Api::new(&format!("http://{address}"), "");
    let is_up = || std::net::TcpStream::connect(&address).is_ok();
    let peer = Process::spawn(&mut peer, &cluster.path("victoria.log")).ready_when(is_up);
    let node = cluster.start_node(&[]);
    let (seconds, readings) = (args.messages / args.devices, args.total() * READINGS_A_MESSAGE);
    let version = crate::output_of(Command::new(&args.victoria_metrics).arg("-version"))?;
    println!(
        "{readings} readings of {} trucks, and as many of one series, {} rounds; {}",
        args.devices,
        args.rounds,
        version.trim()
    );
    print_row(
        "median (range)",
        ["Longhaul, fsync on", "VictoriaMetrics, no fsync", "times better"].map(Into::into),
    );

    let servers = Servers { ours: cluster.node.clone(), theirs, cluster, rounds: args.rounds };
    let line = |Sample { truck, seq, ms, rpm, coolant, lat, lon }| {
        format!(
            "m,device=truck-{truck} seq={seq}i,rpm={rpm}i,coolant={coolant},lat={lat},lon={lon} {}\n",
            ms - 1000 * AGE
        )
    };
    let end = servers.write("writes, fleet", files::fleet(args.devices, seconds).map(line), readings)?;
    servers.write(
        "writes, one series",
        samples(0, readings)
            .map(|sample| format!("one,device=meter lat={} {}\n", sample.lat, sample.ms - 1000 * AGE)),
        readings,
    )?;
    servers.cluster.cli(&["compact"]).map_err(anyhow::Error::msg)?;
    for chore in ["force_flush", "force_merge"] {
        servers.theirs.raw("GET", &format!("/internal/{chore}"), &[], &[]);
    }
    std::thread::sleep(Duration::from_secs(10));

    let at = format!("time={}&query=", end - AGE);
    servers.latest(
        "latest, one series",
        args.devices,
        ["metric=m.rpm&device=truck-%d", &format!("{at}m_rpm%%7Bdevice=%%22truck-%d%%22%%7D")],
        1,
    )?;
    servers.latest(
        "latest, one device",
        args.devices,
        ["device=truck-%d", &format!("{at}%%7Bdevice=%%22truck-%d%%22%%7D")],
        READINGS_A_MESSAGE,
    )?;
    servers.hourly("hourly, fleet", ["prefix=truck-", r#"{device=~"truck-.*"}"#], seconds, readings)?;
    servers.hourly(
        "hourly, 1 of 5 metrics",
        ["prefix=truck-&metric=m.lat", "m_lat"],
        seconds,
        args.total(),
    )?;
    servers.hourly("hourly, one series", ["device=meter", "one_lat"], readings, readings)?;
    let [ours, theirs] = [node, peer].map(|process| process.peak_memory() as f64 / 1e6);
    print_row("peak MB", [format!("{ours:.0}"), format!("{theirs:.0}"), format!("{:.1}", theirs / ours)]);
    Ok(())
}

impl Servers {
    /// Returns when the lines were made, in Unix seconds.
    fn write(&self, title: &str, lines: impl Iterator<Item = String>, readings: usize) -> Result<i64> {
        let (mut lines, made) = (lines.peekable(), jiff::Timestamp::now().as_second());
        let bodies = Vec::from_iter(std::iter::from_fn(|| {
            lines.peek().is_some().then(|| String::from_iter(lines.by_ref().take(LINES_IN_A_BODY)))
        }));
        let [ours, theirs] = [&self.ours, &self.theirs].map(|server| {
            let (next, start) = (AtomicUsize::new(0), Instant::now());
            let send = || {
                while let Some(body) = bodies.get(next.fetch_add(1, Ordering::Relaxed)) {
                    assert_eq!(server.call("POST", "/write?precision=ms", body).0, 204);
                }
            };
            std::thread::scope(|scope| (0..WRITERS).for_each(|_| drop(scope.spawn(send))));
            let rate = readings as f64 / start.elapsed().as_secs_f64();
            // What it does behind its answers must not slow the other.
            std::thread::sleep(Duration::from_secs(5));
            vec![rate]
        });
        print_rates(title, ours, theirs);
        Ok(made)
    }

    /// Calls a second, over 32 connections. Each query has `%d` for a truck's number.
    fn latest(&self, title: &str, trucks: usize, [ours, theirs]: [&str; 2], series: usize) -> Result<()> {
        let paths = [format!("/v1/latest?{ours}"), format!("/api/v1/query?{theirs}")];
        let first = paths.each_ref().map(|path| path.replace("%d", "0").replace("%%", "%"));
        let found = [
            self.ours.get(&first[0])["readings"].take(),
            self.theirs.get(&first[1])["data"]["result"].take(),
        ];
        ensure!(
            found.iter().all(|found| found.as_array().is_some_and(|found| found.len() == series)),
            "latest gives {found:?}"
        );
        let [ours, theirs] = self.alternating(|side, server| {
            let script = self.cluster.path("latest.lua");
            let requests = format!("for n = 0, {trucks} - 1 do all[n] = wrk.format(nil, string.format('{}', n)) end", paths[side]);
            std::fs::write(&script, format!("all, turn = {{}}, 0\nfunction init() {requests} end\nfunction request() turn = (turn + 7919) % {trucks} return all[turn] end"))?;
            let token = format!("Authorization: Bearer {}", self.cluster.file.admin_token);
            let report = crate::output_of(Command::new("wrk").args(["-t1", "-c32", "-d5s", "-H", &token, &server.url, "-s"]).arg(script))?;
            ensure!(!report.contains("Non-2xx") && !report.contains("errors"), "{report}");
            Ok(report.split_once("Requests/sec:").and_then(|(_, rest)| rest.split_whitespace().next()).context("wrk gives no rate")?.parse()?)
        })?;
        print_rates(title, ours, theirs);
        Ok(())
    }

    /// Readings a second. VictoriaMetrics is told not to answer from its cache of results.
    fn hourly(&self, title: &str, [ours, theirs]: [&str; 2], seconds: usize, readings: usize) -> Result<()> {
        let now = jiff::Timestamp::now().as_second() / HOUR * HOUR;
        let paths = |aggregate: &str| {
            let query: String = form_urlencoded::byte_serialize(
                format!("{aggregate}_over_time({theirs}[1h]) keep_metric_names").as_bytes(),
            )
            .collect();
            let (start, end) = (now - AGE - (seconds as i64 / HOUR + 2) * HOUR, now - AGE + HOUR);
            [
                format!("/v1/readings?{ours}&step=1h&agg={aggregate}&limit=100000"),
                format!("/api/v1/query_range?query={query}&start={start}&end={end}&step=1h&nocache=1"),
            ]
        };
        let counts = paths("count");
        let listed = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let counted: u64 = listed(&self.ours.values(&counts[0])).iter().filter_map(Value::as_u64).sum();
        ensure!(counted == readings as u64, "Longhaul counts {counted}");
        eventually("VictoriaMetrics counts all readings", || {
            let series = listed(&self.theirs.get(&counts[1])["data"]["result"]);
            let points = series.iter().flat_map(|series| listed(&series["values"]));
            points.filter_map(|point| point[1].as_str()?.parse::<usize>().ok()).sum::<usize>() == readings
        });
        let averages = paths("avg");
        let [ours, theirs] = self.alternating(|side, server| {
            let (start, mut calls) = (Instant::now(), 0);
            while start.elapsed() < Duration::from_secs(2) {
                ensure!(
                    server.try_call("GET", &averages[side], "").is_some_and(|(status, _)| status == 200),
                    "a query has failed"
                );
                calls += 1;
            }
            Ok((calls * readings) as f64 / start.elapsed().as_secs_f64())
        })?;
        print_rates(title, ours, theirs);
        Ok(())
    }

    fn alternating(&self, measure: impl Fn(usize, &Api) -> Result<f64>) -> Result<[Vec<f64>; 2]> {
        let mut rates = [Vec::new(), Vec::new()];
        for (side, server) in [(0, &self.ours), (1, &self.theirs)].repeat(self.rounds) {
            rates[side].push(measure(side, server)?);
        }
        Ok(rates)
    }
}
