//! `longhaul restore`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use longhaul_console::{items, say};
use longhaul_core::Consistency;
use longhaul_node::PIECE_MEDIA_TYPE;
use serde_json::{Value, json};

use super::manifest::{CATALOG, DELETIONS, Manifest, part_name};
use super::{pieces, require_nodes_for};
use crate::client;
use crate::transfer::{counted, in_parallel, patiently, spinner};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What `longhaul backup` wrote
    dir: PathBuf,
    /// Only check the backup against its checksums. That needs no cluster
    #[arg(long)]
    check: bool,
    /// Restore tokens and keyspaces' settings even though the cluster has readings. Tokens that were revoked
    /// after the backup work again
    #[arg(long)]
    settings: bool,
    /// The level to write at
    #[arg(long, value_name = "LEVEL", default_value = "ALL")]
    consistency: Consistency,
    #[command(flatten)]
    client: client::Args,
}

pub(crate) fn run(Args { dir, check, settings, consistency, client }: &Args) -> Result<()> {
    let manifest = Manifest::check(dir)?;
    match (check, client.json) {
        (true, true) => return say(json!(manifest)),
        (true, false) => {
            return say(format_args!("The backup of {} is whole: {}.", manifest.began, manifest.contents()));
        }
        (false, _) => {}
    }
    let (server, progress) = (client.node()?, spinner()?);
    require_nodes_for(
        *consistency,
        &server,
        "Or give a lower --consistency, and repair brings them the rest",
    )?;
    let params = [("consistency", consistency.to_string()), ("settings", settings.to_string())];
    let send = |name: &str, note: &mut dyn FnMut(Value)| {
        pieces::for_each(&dir.join(name), |piece| {
            let post = || server.post("/v1/restore", &params, PIECE_MEDIA_TYPE, piece);
            patiently(&progress, post).map(&mut *note).map(|()| !progress.is_finished())
        })
    };
    let mut catalog = Value::Null;
    let mut restore = || {
        send(CATALOG, &mut |answer| catalog = answer)?;
        // Before the readings, so that none which is deleted ever shows.
        send(DELETIONS, &mut drop)?;
        in_parallel(1..=manifest.parts, |number| {
            send(&part_name(number), &mut |answer| {
                progress.inc(answer["restored"].as_u64().unwrap_or_default())
            })
            // That stops the other parts too.
            .inspect_err(|_| progress.abandon())
        })
    };
    let restored = restore();
    progress.finish_and_clear();
    restored.context("the restore is unfinished, and harmless to repeat")?;

    let (readings, expired) = (progress.position(), manifest.readings.saturating_sub(progress.position()));
    let restored = Manifest { readings, ..manifest };
    let has_settings = catalog["settings"] == true;
    for keyspace in items(&catalog["lowered"]) {
        eprintln!("The keyspace {keyspace} has too few replicas here for its level, which is now QUORUM.");
    }
    if client.json {
        let mut answer = json!(restored);
        (answer["expired"], answer["settings"]) = (expired.into(), has_settings.into());
        return say(answer);
    }
    say(format_args!("Restored {}, from the backup of {}.", restored.contents(), restored.began))?;
    if expired > 0 {
        say(format_args!("Past their TTL by now: {}.", counted(expired, "reading")))?;
    }
    if has_settings {
        say("Repeat any delete, and any revocation of a token or a gateway, that came after the backup.")?;
    } else {
        say(
            "The cluster had readings, so its tokens and its keyspaces' settings stay as they are. --settings restores those too.",
        )?;
    }
    Ok(())
}
