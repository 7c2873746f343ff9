//! `longhaul verify`.

use anyhow::{Result, ensure};
use longhaul_console::{Method, cell, items, say, table};
use serde_json::Value;

use crate::client;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Drop what is damaged even if no other replica gives it back. Those readings are then lost, and values
    /// that they had replaced may show again
    #[arg(long)]
    give_up: bool,
    #[command(flatten)]
    client: client::Args,
}

pub(crate) fn run(Args { give_up, client }: &Args) -> Result<()> {
    let answer = client.node()?.send(Method::POST, &format!("/v1/verify?give_up={give_up}"), &Value::Null)?;
    let (mut nodes, mut news, mut is_sound) = (items(&answer["nodes"]).to_vec(), Vec::new(), true);
    for node in &mut nodes {
        let name = cell(&node["name"]);
        if !node["error"].is_null() {
            news.push(format!("{name}: not checked: {}", cell(&node["error"])));
            is_sound = false;
            continue;
        }
        for finding in items(&node["damage"]) {
            let obstacle =
                finding["obstacle"].is_string().then(|| format!(": {}", cell(&finding["obstacle"])));
            let (fate, cause) = (cell(&finding["fate"]).replace('_', " "), cell(&finding["cause"]));
            news.push(format!("{name}: {fate}: {cause}{}", obstacle.unwrap_or_default()));
            is_sound &= finding["fate"] != "remains";
        }
        node["damaged"] = items(&node["damage"]).len().into();
    }
    if client.json {
        say(answer)?;
    } else {
        table(&nodes, &["/name", "/segments", "/bytes", "/damaged"])?;
        news.into_iter().try_for_each(say)?;
    }
    ensure!(is_sound, "not every node's files are known to be whole");
    Ok(())
}
