//! `longhaul keyspace`.

use anyhow::Result;
use clap::Subcommand;
use longhaul_console::{Method, items, say, table};
use longhaul_core::{BucketWidth, Consistency, KeyspaceName, Ttl};
use serde_json::{Value, json};

use crate::{DcCount, client, ring};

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

pub(crate) fn run(KeyspaceArgs { command, client }: KeyspaceArgs) -> Result<()> {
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
