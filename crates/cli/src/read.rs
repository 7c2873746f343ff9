//! `longhaul latest`, `query`, `devices`, `metrics` and `watch`.

use std::io::{BufRead, BufReader};

use anyhow::{Context, Result, bail};
use longhaul_console::{Server, cell, items, put, put_bytes, say, table};
use serde_json::Value;

use crate::client;
use crate::selection::{Params, Series, Target, Times, Untimed, given};

const PAGE_ITEMS: u64 = 10_000;

#[derive(clap::Args)]
pub(crate) struct LatestArgs {
    /// The devices to show [default: all]
    #[arg(value_name = "DEVICE", conflicts_with = "prefix")]
    names: Vec<String>,
    #[command(flatten)]
    series: Series,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub(crate) struct QueryArgs {
    /// The devices to show
    #[arg(value_name = "DEVICE", required_unless_present_any = ["device", "prefix", "metric"], conflicts_with = "prefix")]
    names: Vec<String>,
    #[command(flatten)]
    series: Series,
    #[command(flatten)]
    times: Times,
    #[command(flatten)]
    untimed: Untimed,
    /// Show one reading for each window of this width: 15m, 1h, day, week, month or year
    #[arg(long, requires = "agg")]
    step: Option<String>,
    /// What to show of each window
    #[arg(long, requires = "step", ignore_case = true, value_parser = ["min", "max", "avg", "sum", "count", "first", "last"])]
    agg: Option<String>,
    /// Oldest or newest first
    #[arg(long, value_parser = ["asc", "desc"], default_value = "asc")]
    order: String,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub(crate) struct DevicesArgs {
    /// Only those with this in their names, in any letter case
    #[arg(value_name = "TEXT")]
    search: Option<String>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(clap::Args)]
pub(crate) struct MetricsArgs {
    /// Only those of these devices
    #[arg(value_name = "DEVICE", conflicts_with = "prefix")]
    names: Vec<String>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(clap::Args)]
pub(crate) struct WatchArgs {
    /// The devices to watch [default: all]
    #[arg(value_name = "DEVICE", conflicts_with = "prefix")]
    names: Vec<String>,
    #[command(flatten)]
    series: Series,
    #[command(flatten)]
    client: client::Args,
}

#[derive(clap::Args)]
struct ListArgs {
    /// Only the devices whose names begin with this
    #[arg(long)]
    prefix: Option<String>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    paging: Paging,
}

#[derive(clap::Args)]
struct Output {
    /// Print CSV instead of a table
    #[arg(long, conflicts_with_all = ["json", "limit"], help_heading = "Output")]
    csv: bool,
    #[command(flatten)]
    paging: Paging,
}

#[derive(clap::Args)]
struct Paging {
    /// Stop after this many [default: all]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[command(flatten)]
    client: client::Args,
}

pub(crate) fn latest(LatestArgs { names, series, output }: &LatestArgs) -> Result<()> {
    output.show("/v1/latest", series.params(names))
}

pub(crate) fn query(
    QueryArgs { names, series, times, untimed, step, agg, order, output }: &QueryArgs,
) -> Result<()> {
    let is_of_calendar =
        |step: &String| step.starts_with(char::is_alphabetic) || ["1d", "1w", "1mo", "1y"].contains(&&**step);
    let zone =
        times.zone.as_ref().filter(|_| step.as_ref().is_some_and(is_of_calendar)).map(ToString::to_string);
    let shape =
        given([("order", Some(order.clone())), ("step", step.clone()), ("agg", agg.clone()), ("zone", zone)]);
    output.show("/v1/readings", [series.params(names), times.params()?, untimed.params(), shape].concat())
}

pub(crate) fn devices(DevicesArgs { search, list }: &DevicesArgs) -> Result<()> {
    list.show("devices", given([("search", search.clone())]), &["/device", "/last_heard", "/metrics"])
}

pub(crate) fn metrics(MetricsArgs { names, list }: &MetricsArgs) -> Result<()> {
    list.show(
        "metrics",
        names.iter().map(|name| ("device", name.clone())).collect(),
        &["/metric", "/last_heard", "/devices"],
    )
}

/// With `--json`, one reading a line.
pub(crate) fn watch(WatchArgs { names, series, client }: &WatchArgs) -> Result<()> {
    let events = client.node()?.open("/v1/stream", &series.params(names))?;
    eprintln!("Watching. Ctrl-C stops.");
    for line in BufReader::new(events.into_body().into_reader()).lines() {
        let line = line.context("the stream broke off")?;
        let Some(event) = line.strip_prefix("data: ").map(serde_json::from_str::<Value>).transpose()? else {
            continue;
        };
        if !event["detail"].is_null() {
            eprintln!("Readings may be missed: {}", cell(&event["detail"]));
        }
        let show = |reading: &Value| {
            let [time, device, metric, value] =
                ["time", "device", "metric", "value"].map(|field| cell(&reading[field]));
            if client.json {
                format!("{reading}\n")
            } else {
                format!("{time:27}  {device:16}  {metric:16}  {value}\n")
            }
        };
        put(items(&event["readings"]).iter().map(show).collect::<String>())?;
    }
    bail!("the node has ended the stream")
}

impl ListArgs {
    fn show(&self, kind: &str, params: Params, columns: &[&str]) -> Result<()> {
        let params = [params, given([("prefix", self.prefix.clone())]), self.target.params()].concat();
        self.paging.show(&format!("/v1/{kind}"), params, kind, columns)
    }
}

impl Output {
    fn show(&self, path: &str, params: Params) -> Result<()> {
        if self.csv {
            return copy_csv(&self.paging.client.node()?, path, params);
        }
        self.paging.show(
            path,
            params,
            "readings",
            &["/device", "/metric", "/time", "/boot", "/uptime_ms", "/value"],
        )
    }
}

impl Paging {
    /// Prints each page as it comes, so that memory does not grow with the answer.
    fn show(&self, path: &str, params: Params, kind: &str, columns: &[&str]) -> Result<()> {
        let (server, limit, is_json) =
            (self.client.node()?, self.limit.unwrap_or(u64::MAX), self.client.json);
        let (mut shown, mut cursor) = (0, None);
        loop {
            let is_first = cursor.is_none();
            let paging =
                given([("cursor", cursor), ("limit", Some(PAGE_ITEMS.min(limit - shown).to_string()))]);
            let page = server.get(path, &[params.clone(), paging].concat())?;
            let found = items(&page[kind]);
            if is_json {
                let lines = found
                    .iter()
                    .zip(shown..)
                    .map(|(item, place)| format!("{}\n{item}", if place == 0 { "" } else { "," }));
                put(is_first
                    .then(|| format!("{{\"{kind}\":["))
                    .into_iter()
                    .chain(lines)
                    .collect::<String>())?;
            } else if !found.is_empty() {
                table(found, columns)?;
            }
            shown += found.len() as u64;
            cursor = page["next"].as_str().filter(|_| shown < limit).map(str::to_owned);
            match cursor {
                Some(_) => continue,
                None if is_json => say(format_args!("\n],\"next\":{}}}", page["next"]))?,
                None if shown == 0 => eprintln!("no {kind}"),
                None => {}
            }
            return Ok(());
        }
    }
}

fn copy_csv(server: &Server, path: &str, mut params: Params) -> Result<()> {
    params.push(("format", "csv".into()));
    let mut answer = BufReader::with_capacity(1 << 16, server.open(path, &params)?.into_body().into_reader());
    while let bytes @ [_, ..] = answer.fill_buf().context("the answer broke off, and is not whole")? {
        let len = bytes.len();
        put_bytes(bytes)?;
        answer.consume(len);
    }
    Ok(())
}
