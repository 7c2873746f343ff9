//! `longhaul gateway`.

use anyhow::Result;
use clap::Subcommand;
use longhaul_console::{Method, Server, cell, items, say, table};
use longhaul_core::{Keyspaces, Ttl};
use serde_json::{Value, json};

use crate::client;

const COLUMNS: [&str; 9] = [
    "/name",
    "/keyspace",
    "/state",
    "/silent_seconds",
    "/node",
    "/readings/pending",
    "/spool/oldest_seconds",
    "/spool/hours_left",
    "/certificate_ends",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    client: client::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Print a one-time token for `longhaul-gateway enroll`
    Add {
        /// Letters, digits, `-`, `_` and `.`
        name: String,
        /// The keyspace that it may write to, or several with commas between [default: what it had, or `default`]
        #[arg(long)]
        keyspace: Option<Keyspaces>,
        /// A node's MQTT port as the gateway reaches it; may be repeated, best first [default: the cluster file's]
        #[arg(long, value_name = "HOST:PORT")]
        node: Vec<String>,
        /// How long the token is good for [default: 7d]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<Ttl>,
    },
    /// Show what each gateway last reported, and which are silent
    List,
    /// Close a gateway's connections, and refuse its key or token from now on
    Revoke {
        /// The name that it was added with
        name: String,
        /// Allow a name that the cluster has never seen, such as that of a gateway from `init`
        #[arg(long)]
        unknown: bool,
    },
}

pub(crate) fn run(Args { command, client }: Args) -> Result<()> {
    let node = client.node()?;
    match command {
        Command::Add { name, keyspace, node: mut nodes, ttl } => {
            if nodes.is_empty() {
                nodes.extend(
                    client.cluster_file()?.into_iter().flat_map(|file| file.nodes).map(|node| node.mqtt),
                );
            }
            let added = node.send(
                Method::POST,
                "/v1/gateways",
                &json!({"name": name, "keyspace": keyspace, "nodes": nodes, "ttl": ttl}),
            )?;
            if client.json {
                return say(added);
            }
            eprintln!(
                "On the board, before {}, run `longhaul-gateway enroll TOKEN` with this token:",
                cell(&added["expires"])
            );
            say(cell(&added["token"]))
        }
        Command::List if client.json => say(node.get("/v1/gateways", &[])?),
        Command::List => show(&reported(&node)?),
        Command::Revoke { name, unknown } => {
            node.delete_named("gateway", &name, &[("unknown", unknown.to_string())])
        }
    }
}

pub(crate) fn reported(node: &Server) -> Result<Vec<Value>> {
    Ok(items(&node.get("/v1/gateways", &[])?["gateways"]).to_vec())
}

pub(crate) fn show(gateways: &[Value]) -> Result<()> {
    table(gateways, &COLUMNS)?;
    for gateway in gateways {
        let silence = (gateway["state"] == "silent").then(|| match gateway["heard"].as_str() {
            Some(heard) => format!("silent since {heard}"),
            None => "silent: no node that is up has heard from it".into(),
        });
        let mut problems = silence.into_iter().chain(items(&gateway["problems"]).iter().map(cell));
        problems.try_for_each(|problem| say(format!("{}: {problem}", cell(&gateway["name"]))))?;
    }
    Ok(())
}
