//! `longhaul status`, and `compact`, which shows the same table.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use longhaul_console::{Method, cell, items, say, table};
use longhaul_core::Ttl;
use serde_json::{Value, json};

use crate::{client, gateways, ring};

const NODE_COLUMNS: [&str; 14] = [
    "/name",
    "/dc",
    "/up",
    "/state",
    "/owns",
    "/hints",
    "/hints_owed",
    "/repair_lag_seconds",
    "/storage/segments",
    "/storage/segment_bytes",
    "/storage/log_bytes",
    "/storage/damaged_readings",
    "/storage/cassandra_nodes",
    "/storage/cassandra_down",
];
const GATEWAY_COLUMNS: [&str; 10] = [
    "/name",
    "/uplink",
    "/readings/accepted",
    "/readings/forwarded",
    "/readings/pending",
    "/readings/expired",
    "/readings/evicted",
    "/readings/rejected",
    "/readings/damaged",
    "/messages/unreadable",
];

#[derive(clap::Args)]
pub(crate) struct StatusArgs {
    /// First wait up to this long, as in 5m, until all nodes are up, and fail if they are not
    #[arg(long, value_name = "TIME")]
    wait: Option<Ttl>,
    #[command(flatten)]
    client: client::Args,
}

pub(crate) fn run(StatusArgs { wait, client: args }: &StatusArgs) -> Result<()> {
    if let Some(patience) = wait {
        wait_until_all_are_up(args, *patience)?;
    }
    let servers = args.servers()?;
    let ask = |(name, server): &(String, longhaul_console::Server)| {
        server
            .get("/v1/status", &[])
            .unwrap_or_else(|error| json!({"name": name, "uplink": "unknown", "error": format!("{error:#}")}))
    };
    let mut gateways: Vec<_> = servers.gateways.iter().map(ask).collect();
    // With the node down, what the gateways hold matters most, so that is shown before the error.
    let node = args.node()?;
    let (answer, mut nodes) = (node.get("/v1/status", &[]), Vec::new());
    match &answer {
        Ok(gateway) if gateway.get("uplink").is_some() => gateways.push(gateway.clone()),
        Ok(cluster) => nodes = items(&cluster["nodes"]).to_vec(),
        Err(_) => {}
    }
    // Of those that cannot be asked, the cluster knows what they last reported.
    let mut reported =
        if nodes.is_empty() { Vec::new() } else { gateways::reported(&node).unwrap_or_default() };
    let has_answered =
        |name: &Value| gateways.iter().any(|asked| asked["name"] == *name && asked.get("error").is_none());
    reported.retain(|gateway| gateway["state"] != "revoked" && !has_answered(&gateway["name"]));
    if args.json {
        say(json!({"nodes": nodes, "gateways": gateways, "reported_gateways": reported}))?;
    } else {
        for (rows, columns) in
            [(&with_percentages(&nodes), &NODE_COLUMNS[..]), (&gateways, &GATEWAY_COLUMNS[..])]
                .into_iter()
                .filter(|(rows, _)| !rows.is_empty())
        {
            table(rows, columns)?;
            rows.iter().try_for_each(|row| {
                problems(row).try_for_each(|problem| say(format!("{}: {problem}", cell(&row["name"]))))
            })?;
            say("")?;
        }
        if !reported.is_empty() {
            gateways::show(&reported)?;
        }
    }
    answer.map(drop)
}

/// By every node that answers, since one that still takes another for down would count without it.
fn wait_until_all_are_up(args: &client::Args, patience: Ttl) -> Result<()> {
    let (servers, began) = (args.servers()?.nodes, Instant::now());
    loop {
        let views = Vec::from_iter(servers.iter().filter_map(|server| server.get("/v1/status", &[]).ok()));
        let nodes = views.iter().flat_map(|view| items(&view["nodes"]));
        let down = BTreeSet::from_iter(nodes.filter(|node| is_awaited(node)).map(|node| cell(&node["name"])));
        if down.is_empty() && !views.is_empty() {
            return Ok(());
        } else if patience.duration().is_some_and(|longest| began.elapsed() >= longest) {
            ensure!(!views.is_empty(), "no node has answered in {patience}");
            bail!("still down after {patience}: {}", Vec::from_iter(down).join(", "));
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Whether a node of a status is down, and has not been given up.
pub(crate) fn is_awaited(node: &Value) -> bool {
    node["up"] == false && node["state"] != "lost"
}

fn with_percentages(nodes: &[Value]) -> Vec<Value> {
    let mut nodes = nodes.to_vec();
    for node in nodes.iter_mut().filter(|node| node["ownership"].is_number()) {
        node["owns"] = ring::percentage(&node["ownership"]).into();
    }
    nodes
}

fn problems(status: &Value) -> impl Iterator<Item = String> {
    status.get("error").into_iter().chain(items(&status["problems"])).map(cell).chain(ring::streaming(status))
}

pub(crate) fn compact(args: &client::Args) -> Result<()> {
    let status = args.node()?.send(Method::POST, "/v1/compact", &Value::Null)?;
    if args.json { say(status) } else { table(&with_percentages(items(&status["nodes"])), &NODE_COLUMNS) }
}
