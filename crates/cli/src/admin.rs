//! `longhaul status`, `compact`, `token` and `keyspace`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use longhaul_console::Method;
use longhaul_core::{BucketWidth, Consistency, KeyspaceName, Ttl};
use serde_json::{Value, json};

use crate::{DcCount, client, gateways, ring};
use longhaul_console::{cell, items, say, table};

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

#[derive(clap::Args)]
pub(crate) struct TokenArgs {
    #[command(subcommand)]
    command: TokenCommand,
    #[command(flatten)]
    client: client::Args,
}

#[derive(Subcommand)]
enum TokenCommand {
    /// Make a token and print it. It cannot be shown again
    Create {
        /// A name to list and revoke it by
        name: String,
        /// What it may do. A writer may not read
        #[arg(long, value_parser = ["read", "write", "admin"], default_value = "read")]
        role: String,
        /// A keyspace that it is good for; may be repeated
        #[arg(long, default_value = "default")]
        keyspace: Vec<KeyspaceName>,
        /// Make it good for every keyspace, and an admin token for the cluster itself
        #[arg(long, conflicts_with = "keyspace")]
        all_keyspaces: bool,
    },
    /// List tokens by name
    List,
    /// Revoke a token at once
    Revoke {
        /// The name that it was made with
        name: String,
    },
}

#[derive(clap::Args)]
pub(crate) struct KeyspaceArgs {
    #[command(subcommand)]
    command: KeyspaceCommand,
    #[command(flatten)]
    client: client::Args,
}

#[derive(Subcommand)]
enum KeyspaceCommand {
    /// Make a keyspace
    Create {
        /// Lower-case letters, digits, `_` and `-`, starting with a letter
        name: KeyspaceName,
        /// The span of time in one partition. It cannot be changed later [default: 1d]
        #[arg(long, value_name = "DURATION")]
        bucket: Option<BucketWidth>,
        /// Copies in a datacenter; may be repeated [default: up to 3 in each]
        #[arg(long, value_name = "DC:COUNT")]
        replicas: Vec<DcCount>,
        #[command(flatten)]
        defaults: KeyspaceDefaults,
    },
    /// List keyspaces
    List,
    /// Change a keyspace's replicas, or its defaults for later writes
    Alter {
        /// The keyspace to change
        name: KeyspaceName,
        /// Copies in a datacenter; may be repeated. A datacenter that is left out gives up its copies
        #[arg(long, value_name = "DC:COUNT")]
        replicas: Vec<DcCount>,
        #[command(flatten)]
        wait: ring::Wait,
        #[command(flatten)]
        defaults: KeyspaceDefaults,
    },
}

#[derive(clap::Args)]
struct KeyspaceDefaults {
    /// How long readings live, such as 30d or forever
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Ttl>,
    /// The level of HTTP calls that name none
    #[arg(long, value_name = "LEVEL")]
    consistency: Option<Consistency>,
}

pub(crate) fn status(StatusArgs { wait, client: args }: &StatusArgs) -> Result<()> {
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

pub(crate) fn token(TokenArgs { command, client }: TokenArgs) -> Result<()> {
    let node = client.node()?;
    match command {
        TokenCommand::Create { name, role, keyspace, all_keyspaces } => {
            let keyspaces = if all_keyspaces { Vec::new() } else { keyspace };
            let created = node.send(
                Method::POST,
                "/v1/tokens",
                &json!({"name": name, "role": role, "keyspaces": keyspaces}),
            )?;
            if client.json { say(created) } else { say(cell(&created["token"])) }
        }
        TokenCommand::List => {
            let answer = node.get("/v1/tokens", &[])?;
            let mut tokens = items(&answer["tokens"]).to_vec();
            tokens
                .iter_mut()
                .filter(|token| items(&token["keyspaces"]).is_empty())
                .for_each(|token| token["keyspaces"] = "*".into());
            if client.json {
                say(answer)
            } else {
                table(&tokens, &["/name", "/role", "/keyspaces", "/created"])
            }
        }
        TokenCommand::Revoke { name } => node.delete_named("token", &name, &[]),
    }
}

pub(crate) fn keyspace(KeyspaceArgs { command, client }: KeyspaceArgs) -> Result<()> {
    let node = client.node()?;
    let answer = match command {
        KeyspaceCommand::List => node.get("/v1/keyspaces", &[])?,
        KeyspaceCommand::Create {
            name,
            bucket,
            replicas,
            defaults: KeyspaceDefaults { ttl, consistency },
        } => {
            let body = json!({"name": name, "replicas": replicas_of(replicas)?, "bucket": bucket, "ttl": ttl, "consistency": consistency});
            node.send(Method::POST, "/v1/keyspaces", &body)?
        }
        KeyspaceCommand::Alter { name, replicas, wait, defaults: KeyspaceDefaults { ttl, consistency } } => {
            let body = json!({"ttl": ttl, "consistency": consistency, "replicas": replicas_of(replicas)?});
            let altered = node.send(Method::PATCH, &format!("/v1/keyspaces/{name}"), &body)?;
            if !body["replicas"].is_null() {
                wait.until_settled(&client, None)?;
            }
            altered
        }
    };
    let keyspaces = answer.get("keyspaces").map_or(std::slice::from_ref(&answer), items);
    if client.json {
        say(&answer)
    } else {
        table(keyspaces, &["/name", "/replicas", "/bucket", "/ttl", "/consistency"])
    }
}

fn replicas_of(replicas: Vec<DcCount>) -> Result<Option<Value>> {
    DcCount::require_distinct("--replicas", &replicas)?;
    Ok((!replicas.is_empty()).then(|| Value::from_iter(replicas.into_iter().map(|dc| (dc.name, dc.count)))))
}
