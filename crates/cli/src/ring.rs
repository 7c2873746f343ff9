//! `longhaul ring`, `repair` and `recover`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Subcommand;
use longhaul_console::Method;
use serde_json::{Value, json};

use crate::client;
use longhaul_console::{cell, items, replace_file, say, table};

const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    client: client::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Print a token with which one new node can join, within a day
    Invite {
        /// The new node's name
        name: String,
        /// Its datacenter, which may be a new one [default: the only one]
        #[arg(long)]
        dc: Option<String>,
        /// A dead node whose place it takes
        #[arg(long, value_name = "NODE")]
        replaces: Option<String>,
    },
    /// Move a node's data to the others, and take it out
    Decommission(Target),
    /// Let a node that has lost its data take its old place, and fill it from the other replicas
    Replace(Target),
    /// Take out a dead node, and copy its partitions anew from their other replicas
    Remove(Target),
    /// Show progress until all data has moved
    Wait,
}

#[derive(clap::Args)]
struct Target {
    /// The node's name
    name: String,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
pub(crate) struct RecoverArgs {
    /// A node or a whole datacenter that will never return; may be repeated
    #[arg(long, value_name = "NAME", required = true)]
    lost: Vec<String>,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    client: client::Args,
}

#[derive(clap::Args, Default)]
pub(crate) struct Wait {
    /// Return at once. The data moves all the same
    #[arg(long)]
    no_wait: bool,
}

pub(crate) fn run(Args { command, client }: Args) -> Result<()> {
    let (action, Target { name, wait }) = match command {
        None => return show(&client),
        Some(Command::Wait) => {
            return Wait::default().until_settled(&client, None).and_then(|()| show(&client));
        }
        Some(Command::Invite { name, dc, replaces }) => {
            let invited = client.node()?.send(
                Method::POST,
                "/v1/ring/invitations",
                &json!({"name": name, "dc": dc, "replaces": replaces}),
            )?;
            stop_founding_alone(&client)?;
            return if client.json { say(invited) } else { say(cell(&invited["token"])) };
        }
        Some(Command::Decommission(target)) => ("decommission", target),
        Some(Command::Replace(target)) => ("replace", target),
        Some(Command::Remove(target)) => ("remove", target),
    };
    client.node()?.send(Method::POST, &format!("/v1/ring/{action}"), &json!({"name": name}))?;
    wait.until_settled(&client, Some(&name))
}

pub(crate) fn recover(RecoverArgs { lost, wait, client }: &RecoverArgs) -> Result<()> {
    let answer = client.node()?.send(Method::POST, "/v1/ring/recover", &json!({"lost": lost}))?;
    for keyspace in items(&answer["emptied_keyspaces"]) {
        eprintln!(
            "The keyspace {keyspace} had replicas nowhere else. Its readings are lost, and it goes on in the remaining datacenters."
        );
    }
    wait.until_settled(client, None)?;
    show(client)
}

pub(crate) fn repair(client: &client::Args) -> Result<()> {
    let answer = client.node()?.send(Method::POST, "/v1/repair", &Value::Null)?;
    if client.json { say(answer) } else { table(items(&answer["nodes"]), &["/name", "/fetched"]) }
}

/// A lone founder that started with no data would begin a second cluster, and take readings into it. Once
/// its cluster grows, it must look for that one instead.
fn stop_founding_alone(client: &client::Args) -> Result<()> {
    let ring = client.node()?.get("/v1/ring", &[])?;
    let [founder] = items(&ring["nodes"]) else { return Ok(()) };
    let [alone, seeking] = ["founders", "seeds"].map(|key| format!("\n{key} = [{}]\n", founder["address"]));
    let entry = client
        .cluster_file()?
        .into_iter()
        .flat_map(|file| file.nodes)
        // The config of a node on another host is only a copy.
        .find(|node| founder["name"] == node.name && node.data.parent() == node.config.parent());
    match entry.and_then(|entry| Some((std::fs::read_to_string(&entry.config).ok()?, entry.config))) {
        Some((text, _)) if text.contains("\nseeds = ") => {}
        Some((text, path)) if text.contains(&alone) => {
            replace_file(&path, &text.replace(&alone, &seeking))
                .with_context(|| format!("cannot change `founders` to `seeds` in {}", path.display()))?;
            eprintln!(
                "In {}, `founders` is now `seeds`, so that the node never begins a second cluster.",
                path.display()
            );
        }
        _ => eprintln!(
            "In the config of {}, change `founders` to `seeds`, so that it never begins a second cluster.",
            cell(&founder["name"])
        ),
    }
    Ok(())
}

fn show(client: &client::Args) -> Result<()> {
    let ring = client.node()?.get("/v1/ring", &[])?;
    if client.json {
        return say(ring);
    }
    let mut nodes = items(&ring["nodes"]).to_vec();
    for node in &mut nodes {
        let shares = node["ownership"].as_object().into_iter().flatten();
        node["owns"] =
            Vec::from_iter(shares.map(|(keyspace, part)| format!("{keyspace} {}", percentage(part)))).into();
    }
    table(&nodes, &["/name", "/dc", "/rack", "/capacity", "/address", "/state", "/raft", "/owns"])?;
    for invited in items(&ring["invitations"]) {
        say(format!(
            "{} is invited to {}, until {}",
            cell(&invited["name"]),
            cell(&invited["dc"]),
            cell(&invited["expires"])
        ))?;
    }
    say(if ring["layout"] == "settled" {
        "The layout is settled."
    } else {
        "Data is moving: `longhaul ring wait` shows how far."
    })
}

impl Wait {
    /// Reports on standard error. With a `subject`, it also waits for that node to take up its invitation.
    pub(crate) fn until_settled(&self, client: &client::Args, subject: Option<&str>) -> Result<()> {
        let mut shown = Vec::new();
        if self.no_wait {
            return Ok(());
        }
        loop {
            let node = client.node()?;
            let status = node.get("/v1/status", &[])?;
            let is_gone = |only: &Value| only["up"] == false && only["name"].as_str() == subject;
            if matches!(items(&status["nodes"]), [only] if is_gone(only)) {
                break;
            }
            let ring = node.get("/v1/ring", &[])?;
            let awaited = subject
                .filter(|&name| items(&ring["invitations"]).iter().any(|invited| invited["name"] == name));
            if awaited.is_none()
                && ring["layout"] == "settled"
                && items(&ring["nodes"]).iter().all(|node| node["state"] == "active")
            {
                break;
            }
            let mut lines =
                Vec::from_iter(awaited.map(|name| format!("{name}: start it, with an empty data directory")));
            for node in items(&status["nodes"]) {
                let news = streaming(node).into_iter().chain(items(&node["problems"]).iter().map(cell));
                lines.extend(news.map(|news| format!("{}: {news}", cell(&node["name"]))));
            }
            lines.iter().filter(|line| !shown.contains(*line)).for_each(|line| eprintln!("{line}"));
            shown = lines;
            std::thread::sleep(LOOK_EVERY);
        }
        Ok(())
    }
}

pub(crate) fn streaming(node: &Value) -> Option<String> {
    let streaming = node.get("streaming").filter(|streaming| !streaming.is_null())?;
    Some(format!(
        "has fetched {} readings, and done {} of {} steps",
        streaming["readings"], streaming["steps_done"], streaming["steps"]
    ))
}

pub(crate) fn percentage(part: &Value) -> String {
    format!("{:.1}%", 100.0 * part.as_f64().unwrap_or_default())
}
