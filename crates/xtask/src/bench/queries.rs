//! One node's queries beside VictoriaMetrics', on the same readings. Each answer is checked before it is timed.

use std::ops::Range;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::meter::Measurement;
use super::report::Figure;
use super::rows::Row;
use super::sample::READINGS_A_MESSAGE;
use super::store::{Bodies, Store, encoded};
use super::{Bench, ingest};

const HOUR_MS: i64 = 3_600_000;
const LATEST_SECONDS: usize = 3;
const SCAN_SECONDS: usize = 1;

/// Both stores, filled and compacted. Pairs of queries are Longhaul's and then VictoriaMetrics'.
pub(super) struct Loaded<'a> {
    bench: &'a Bench<'a>,
    stores: Vec<Store>,
    span_ms: Range<i64>,
}

/// One way to ask for raw readings.
struct Export<'a> {
    server: String,
    store: &'a Store,
    /// For each truck, with the length of an answer that was counted.
    calls: Vec<(String, usize)>,
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let shape = bench.shape(100, 1, 2_000_000);
    let ((bodies, span_ms), trucks) = (ingest::history(shape), shape.devices);
    let loaded = Loaded::new(bench, &bodies, span_ms.clone())?;
    let (one_series, one_truck) = (
        ["metric=m.rpm&device=truck-N", r#"m_rpm{device="truck-N"}"#],
        ["device=truck-N", r#"{device="truck-N"}"#],
    );
    if bench.wants(Row::Latest) {
        let figure = |of| Figure::more(Row::Latest, format!("Latest calls a second, {of}")).times_better(5.0);
        loaded.latest(&figure("one series"), one_series, trucks, 1)?;
        loaded.latest(&figure("a truck's five series"), one_truck, trucks, READINGS_A_MESSAGE)?;
    }
    if bench.wants(Row::Range) {
        let figure = |of| Figure::more(Row::Range, format!("Readings read a second, {of}")).times_better(2.0);
        let last_hour = span_ms.start.max(span_ms.end - HOUR_MS)..span_ms.end;
        loaded.range(&figure("one series' last hour"), one_series, trucks, 1, last_hour)?;
        loaded.range(&figure("all of a truck"), one_truck, trucks, READINGS_A_MESSAGE, span_ms)?;
    }
    if bench.wants(Row::Aggregates) {
        let figure =
            |of| Figure::more(Row::Aggregates, format!("Readings averaged a second, {of}")).times_better(2.0);
        loaded.hourly(
            &figure("all series"),
            ["prefix=truck-", r#"{device=~"truck-.*"}"#],
            shape.readings(),
        )?;
        loaded.hourly(&figure("one metric"), ["prefix=truck-&metric=m.lat", "m_lat"], shape.messages())?;
    }
    Ok(())
}

impl<'a> Loaded<'a> {
    pub(super) fn new(bench: &'a Bench<'a>, bodies: &Bodies, span_ms: Range<i64>) -> Result<Self> {
        let load = |store: Store| store.fill(bodies).and_then(|_| store.compact()).map(|()| store);
        Ok(Self { bench, stores: Store::each(bench).map(load).collect::<Result<_>>()?, span_ms })
    }

    /// Readings a second, from one client. VictoriaMetrics is told not to answer from its cache of results.
    pub(super) fn hourly(&self, figure: &Figure, [ours, theirs]: [&str; 2], readings: usize) -> Result<()> {
        let [start, end] =
            [self.span_ms.start, self.span_ms.end + HOUR_MS].map(|ms| ms / HOUR_MS * HOUR_MS / 1000);
        let path = |store: &Store, aggregate: &str| {
            let query = encoded(&format!("{aggregate}_over_time({theirs}[1h]) keep_metric_names"));
            store.pick([
                format!("/v1/readings?{ours}&step=1h&agg={aggregate}&limit=100000"),
                format!("/api/v1/query_range?query={query}&start={start}&end={end}&step=1h&nocache=1"),
            ])
        };
        for store in &self.stores {
            // Of one page, as is timed.
            let counted: f64 = values(&store.fetch_json(&path(store, "count"))?).iter().sum();
            ensure!(counted == readings as f64, "{} counts {counted} of {readings} readings", store.name());
        }
        self.take_turns(figure, |store| {
            let averages = path(store, "avg");
            store
                .meter()
                .repeat(self.bench.duration(SCAN_SECONDS), |_| store.fetch(&averages).map(|_| readings))
        })
    }

    /// Calls a second, from wrk on 32 connections. The queries have `truck-N` for each truck in turn.
    fn latest(&self, figure: &Figure, [ours, theirs]: [&str; 2], trucks: usize, series: usize) -> Result<()> {
        let paths = |store: &Store| {
            let theirs = format!("/api/v1/query?time={}&query={}", self.span_ms.end / 1000, encoded(theirs));
            for_each_truck(&store.pick([format!("/v1/latest?{ours}"), theirs]), trucks)
        };
        for store in &self.stores {
            for path in paths(store) {
                let answer = store.fetch_json(&path)?;
                ensure!(values(&answer).len() == series, "{} answers {path} with {answer}", store.name());
            }
        }
        self.take_turns(figure, |store| {
            wrk(store, &paths(store), self.bench.duration(LATEST_SECONDS).as_secs())
        })
    }

    /// Readings a second as text, from one client. VictoriaMetrics has two such formats, and gets the faster.
    fn range(
        &self,
        figure: &Figure,
        [ours, theirs]: [&str; 2],
        trucks: usize,
        series: usize,
        ms: Range<i64>,
    ) -> Result<()> {
        let readings = series * ((ms.end - ms.start) / 1000) as usize;
        // Its end is included.
        let theirs =
            format!("match[]={}&start={}&end={}.999", encoded(theirs), ms.start / 1000, ms.end / 1000 - 1);
        let mut exports = Vec::new();
        for store in &self.stores {
            let formats = store.pick([
                vec![("", format!("/v1/readings?{ours}&from={}&to={}&format=csv", ms.start, ms.end))],
                vec![
                    (", JSON", format!("/api/v1/export?{theirs}")),
                    (", CSV", format!("/api/v1/export/csv?format=__timestamp__:unix_ms,device,__name__,__value__&{theirs}")),
                ],
            ]);
            for (format, path) in formats {
                let check = |path: String| {
                    let answer = store.fetch(&path)?;
                    let counted = exported_readings(&answer)?;
                    ensure!(
                        counted == readings,
                        "{} answers {path} with {counted} of {readings} readings",
                        store.name()
                    );
                    Ok((path, answer.len()))
                };
                let calls = for_each_truck(&path, trucks).into_iter().map(check).collect::<Result<_>>()?;
                exports.push(Export { server: format!("{}{format}", store.name()), store, calls });
            }
        }
        for Export { server, store, calls } in (0..self.bench.rounds()).flat_map(|_| &exports) {
            let rate = store.meter().repeat(self.bench.duration(SCAN_SECONDS), |call| {
                let (path, length) = &calls[call % calls.len()];
                ensure!(store.fetch(path)?.len() == *length, "{server} has changed its answer to {path}");
                Ok(readings)
            })?;
            self.bench.record(figure, server, rate);
        }
        Ok(())
    }

    fn take_turns(&self, figure: &Figure, measure: impl Fn(&Store) -> Result<Measurement>) -> Result<()> {
        for store in (0..self.bench.rounds()).flat_map(|_| &self.stores) {
            self.bench.record(figure, store.name(), measure(store)?);
        }
        Ok(())
    }
}

fn for_each_truck(path: &str, trucks: usize) -> Vec<String> {
    (0..trucks).map(|truck| path.replace("truck-N", &format!("truck-{truck}"))).collect()
}

fn wrk(store: &Store, paths: &[String], seconds: u64) -> Result<Measurement> {
    let (script, paths) = (store.cluster.path("latest.lua"), paths.join("', '"));
    let lua = format!(
        "all, turn = {{'{paths}'}}, 0\n\
         function init() for n, path in ipairs(all) do all[n] = wrk.format(nil, path) end end\n\
         function request() turn = (turn + 7919) % #all return all[turn + 1] end"
    );
    std::fs::write(&script, lua)?;
    let (token, mut wrk) =
        (format!("Authorization: Bearer {}", store.cluster.file.admin_token), Command::new("wrk"));
    wrk.args(["-t1", "-c32", &format!("-d{seconds}s"), "-H", &token, &store.api.url, "-s"]).arg(script);
    let (meter, report) = (store.meter(), crate::output_of(&mut wrk)?);
    ensure!(!report.contains("Non-2xx") && !report.contains("errors"), "{report}");
    let rate = report.split_once("Requests/sec:").and_then(|(_, rest)| rest.split_whitespace().next());
    let value: f64 = rate.context("wrk gives no rate")?.parse()?;
    Ok(Measurement { value, cost: Some(meter.cost(value as usize * seconds as usize)) })
}

/// The numbers in an answer of either store.
fn values(answer: &Value) -> Vec<f64> {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let ours = items(&answer["readings"]).filter_map(|reading| reading["value"].as_f64());
    let points = items(&answer["data"]["result"])
        .flat_map(|series| items(&series["values"]).chain(series.get("value")));
    ours.chain(points.filter_map(|point| point[1].as_str()?.parse().ok())).collect()
}

/// In JSON a line is a series. In CSV it is a reading if it begins with a time.
pub(super) fn exported_readings(answer: &[u8]) -> Result<usize> {
    let count = |line: &str| match line.as_bytes() {
        [b'{', ..] => {
            Ok(line.split_once(r#""timestamps":["#).context("a series has no times")?.1.split(',').count())
        }
        [b'0'..=b'9', ..] => Ok(1),
        _ => Ok(0),
    };
    str::from_utf8(answer)?.lines().map(count).sum()
}
