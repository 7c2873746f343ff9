//! `longhaul token`.

use anyhow::Result;
use clap::Subcommand;
use longhaul_console::{Method, cell, items, say, table};
use longhaul_core::KeyspaceName;
use serde_json::json;

use crate::client;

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

pub(crate) fn run(TokenArgs { command, client }: TokenArgs) -> Result<()> {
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
