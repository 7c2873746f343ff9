//! `longhaul backup`.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{HumanBytes, ProgressBar};
use longhaul_console::{Server, cell, items, say};
use longhaul_core::Consistency;
use longhaul_formats::Rfc3339;
use longhaul_node::COUNT_HEADER;
use serde_json::json;

use super::manifest::{self, CATALOG, DELETIONS, Manifest, part_name};
use super::pieces::Writer;
use super::{require_nodes_for, settle};
use crate::client;
use crate::selection::Params;
use crate::transfer::{counted, each_page, in_parallel, spinner};

const PAGE_READINGS: usize = 50_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A new or empty directory
    dir: PathBuf,
    /// The level to read at. Below ALL, readings that were acknowledged at a lower level may be missed
    #[arg(long, value_name = "LEVEL", default_value = "ALL")]
    consistency: Consistency,
    /// The number of token ranges that are read at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=64))]
    parallel: u16,
    #[command(flatten)]
    client: client::Args,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (dir, server, began) = (&args.dir, args.client.node()?, longhaul_daemon::now());
    let remedy = "Or give --consistency QUORUM, which gets all that was acknowledged at QUORUM or above";
    require_nodes_for(args.consistency, &server, remedy)?;
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir).and_then(|()| dir.read_dir());
    let is_empty = made.with_context(|| format!("cannot make {}", dir.display()))?.next().is_none();
    ensure!(
        is_empty,
        "{} is not empty, and Longhaul never overwrites: name another directory",
        dir.display()
    );

    let left_out = settle::wait(&server, &args.client.servers()?.gateways)?;
    let progress = spinner()?;
    let saved = save(args, &server, &progress, Rfc3339(began).to_string());
    progress.finish_and_clear();
    let (manifest, bytes) = saved.inspect_err(|_| manifest::remove_unfinished(dir, args.parallel))?;
    left_out.iter().for_each(|what| eprintln!("{what}. The backup may lack those."));
    if args.client.json {
        let mut answer = json!(manifest);
        (answer["bytes"], answer["left_out"]) = (bytes.into(), left_out.into());
        return say(answer);
    }
    say(format_args!("Backed up {} to {}, in {}.", manifest.contents(), dir.display(), HumanBytes(bytes)))
}

fn save(args: &Args, server: &Server, progress: &ProgressBar, began: String) -> Result<(Manifest, u64)> {
    let Args { dir, consistency, parallel, .. } = args;
    // Before the catalog, which then has all of these.
    let keyspaces = server.get("/v1/keyspaces", &[])?;
    let of_each = |more: Params| {
        let params = items(&keyspaces["keyspaces"]).iter().map(move |keyspace| {
            [
                vec![("keyspace", cell(&keyspace["name"])), ("consistency", consistency.to_string())],
                more.clone(),
            ]
            .concat()
        });
        Vec::from_iter(params)
    };
    let copy = |path: &Path, route: &str, calls: Vec<Params>| {
        let (mut file, mut total) = (Writer::create(path.into())?, 0);
        for params in calls {
            each_page(server, &format!("/v1/backup/{route}"), &params, progress, |headers, piece| {
                let count: u64 =
                    headers.get(COUNT_HEADER).context("a piece has no count")?.to_str()?.parse()?;
                progress.inc(if route == "readings" { count } else { 0 });
                total += count;
                file.push(&piece).map(|()| !progress.is_finished())
            })?;
        }
        file.finish().map(|sum| (total, sum))
    };
    let (keyspaces, catalog_sum) = copy(&dir.join(CATALOG), "catalog", vec![Vec::new()])?;
    let parts = in_parallel(1..=*parallel, |number| {
        let part = vec![("part", format!("{number}/{parallel}")), ("limit", PAGE_READINGS.to_string())];
        // That stops the other parts too.
        copy(&dir.join(part_name(number)), "readings", of_each(part)).inspect_err(|_| progress.abandon())
    })?;
    let (readings, part_sums): (Vec<u64>, Vec<String>) = parts.into_iter().unzip();
    // Last, so that a delete which the readings show in part is restored whole.
    let (deletions, deletions_sum) = copy(&dir.join(DELETIONS), "deletions", of_each(Vec::new()))?;
    let manifest = Manifest {
        format: manifest::FORMAT,
        release: env!("CARGO_PKG_VERSION").into(),
        began,
        consistency: consistency.to_string(),
        keyspaces,
        deletions,
        readings: readings.into_iter().sum(),
        parts: *parallel,
    };
    let sums = [catalog_sum, deletions_sum].into_iter().chain(part_sums);
    manifest.write(dir, sums).map(|bytes| (manifest, bytes))
}

impl Manifest {
    pub(super) fn contents(&self) -> String {
        let Self { readings, deletions, keyspaces, .. } = *self;
        format!(
            "{} and {} of {}",
            counted(readings, "reading"),
            counted(deletions, "delete"),
            counted(keyspaces, "keyspace")
        )
    }
}
