//! `longhaul latest` and `longhaul query`.

use anyhow::Result;
use longhaul_core::{Consistency, KeyspaceName};

use crate::client;
use longhaul_console::{items, put, say, table};

const PAGE_READINGS: u64 = 10_000;

#[derive(clap::Args)]
pub(crate) struct LatestArgs {
    /// The devices to show [default: all]
    #[arg(value_name = "DEVICE")]
    devices: Vec<String>,
    /// The same as DEVICE
    #[arg(long)]
    device: Vec<String>,
    /// Show the devices whose names begin with this
    #[arg(long, conflicts_with_all = ["devices", "device"])]
    prefix: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub(crate) struct QueryArgs {
    /// The device to show
    #[arg(value_name = "DEVICE", required_unless_present = "device", conflicts_with = "device")]
    name: Option<String>,
    /// The same as DEVICE
    #[arg(long)]
    device: Option<String>,
    #[command(flatten)]
    times: Times,
    /// Oldest or newest first
    #[arg(long, value_parser = ["asc", "desc"], default_value = "asc")]
    order: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// Show only this metric; may be repeated
    #[arg(long)]
    metric: Vec<String>,
    /// Stop after this many readings [default: all]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    client: client::Args,
}

#[derive(clap::Args)]
pub(crate) struct Times {
    /// The first time to include: RFC 3339 or a Unix time
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The first time to leave out
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Take the readings of boots that never learned the time, and no others
    #[arg(long, conflicts_with_all = ["from", "to"])]
    untimed: bool,
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The keyspace [default: default]
    #[arg(long)]
    keyspace: Option<KeyspaceName>,
    /// The consistency level [default: the keyspace's]
    #[arg(long, value_name = "LEVEL")]
    consistency: Option<Consistency>,
}

impl Times {
    pub(crate) fn params(&self) -> impl Iterator<Item = (&'static str, String)> {
        given([
            ("from", self.from.clone()),
            ("to", self.to.clone()),
            ("untimed", self.untimed.then(|| "true".into())),
        ])
    }
}

impl Target {
    pub(crate) fn params(&self) -> impl Iterator<Item = (&'static str, String)> {
        let (keyspace, level) = (self.keyspace.as_ref(), self.consistency.as_ref());
        given([
            ("keyspace", keyspace.map(ToString::to_string)),
            ("consistency", level.map(ToString::to_string)),
        ])
    }
}

fn given<const N: usize>(params: [(&str, Option<String>); N]) -> impl Iterator<Item = (&str, String)> {
    params.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

pub(crate) fn latest(args: &LatestArgs) -> Result<()> {
    let devices = args.devices.iter().chain(&args.device).map(|device| ("device", device.clone()));
    show_pages(
        "/v1/latest",
        devices.chain(args.prefix.clone().map(|prefix| ("prefix", prefix))).collect(),
        &args.common,
    )
}

pub(crate) fn query(QueryArgs { name, device, times, order, common }: &QueryArgs) -> Result<()> {
    let params = given([("device", name.clone().or(device.clone())), ("order", Some(order.clone()))]);
    show_pages("/v1/readings", params.chain(times.params()).collect(), common)
}

/// Prints each page as it comes, so that memory does not grow with the answer.
fn show_pages(path: &str, mut params: Vec<(&'static str, String)>, common: &Common) -> Result<()> {
    params.extend(common.metric.iter().map(|metric| ("metric", metric.clone())));
    params.extend(common.target.params());
    let (server, limit) = (common.client.node()?, common.limit.unwrap_or(u64::MAX));
    let (mut shown, mut cursor) = (0, None);
    loop {
        let paging = cursor
            .map(|cursor| ("cursor", cursor))
            .into_iter()
            .chain([("limit", PAGE_READINGS.min(limit - shown).to_string())]);
        let page = server.get(path, &params.iter().cloned().chain(paging).collect::<Vec<_>>())?;
        let readings = items(&page["readings"]);
        if common.client.json {
            let lines: Vec<_> = readings.iter().map(|reading| format!("\n{reading}")).collect();
            let lead = if shown == 0 {
                "{\"readings\":["
            } else if lines.is_empty() {
                ""
            } else {
                ","
            };
            put(format_args!("{lead}{}", lines.join(",")))?;
        } else if !readings.is_empty() {
            table(readings, &["/device", "/metric", "/time", "/boot", "/uptime_ms", "/value"])?;
        } else if shown == 0 {
            eprintln!("no readings");
        }
        shown += readings.len() as u64;
        cursor = page["next"].as_str().filter(|_| shown < limit).map(str::to_owned);
        if cursor.is_none() {
            return if common.client.json {
                say(format_args!("\n],\"next\":{}}}", page["next"]))
            } else {
                Ok(())
            };
        }
    }
}
