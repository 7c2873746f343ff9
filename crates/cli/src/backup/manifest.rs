//! What a backup's directory holds.
//!
//! ```text
//! catalog, deletions, readings.1 …   pieces, each after its length (u32 LE)
//! manifest.json                      the fields of `Manifest`
//! SHA256SUMS                         of all the others, as `sha256sum -c` reads it
//! ```
//!
//! The sums are written last, so a backup without them is unfinished.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ring::digest;
use serde::{Deserialize, Serialize};

use super::pieces::create;

pub(super) const FORMAT: u32 = 1;
pub(super) const CATALOG: &str = "catalog";
pub(super) const DELETIONS: &str = "deletions";
const NAME: &str = "manifest.json";
const SUMS: &str = "SHA256SUMS";

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) format: u32,
    pub(super) release: String,
    pub(super) began: String,
    pub(super) consistency: String,
    pub(super) keyspaces: u64,
    pub(super) deletions: u64,
    pub(super) readings: u64,
    /// The number of files of readings.
    pub(super) parts: u16,
}

pub(super) fn part_name(number: u16) -> String {
    format!("readings.{number}")
}

/// All files but the sums.
fn names(parts: u16) -> impl Iterator<Item = String> {
    [NAME, CATALOG, DELETIONS].map(String::from).into_iter().chain((1..=parts).map(part_name))
}

pub(super) fn remove_unfinished(dir: &Path, parts: u16) {
    names(parts).chain([SUMS.into()]).for_each(|name| drop(fs::remove_file(dir.join(name))));
}

impl Manifest {
    /// Finishes a backup whose other files are synced, and returns its size. `sums` are those of the catalog,
    /// the deletions and each part.
    pub(super) fn write(&self, dir: &Path, sums: impl Iterator<Item = String>) -> Result<u64> {
        let put = |name, text: String| {
            let mut file = create(&dir.join(name))?;
            let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
            written
                .and_then(|()| File::open(dir)?.sync_all())
                .with_context(|| format!("cannot write to {}", dir.display()))
        };
        put(NAME, serde_json::to_string_pretty(self)? + "\n")?;
        let sums = [sum_of(&dir.join(NAME))?].into_iter().chain(sums).zip(names(self.parts));
        put(SUMS, sums.map(|(sum, name)| format!("{sum}  {name}\n")).collect::<String>())?;
        names(self.parts).map(|name| Ok(dir.join(name).metadata()?.len())).sum()
    }

    /// Reads the whole backup, and fails unless every file is as it was written.
    pub(super) fn check(dir: &Path) -> Result<Self> {
        let listed = match fs::read(dir.join(SUMS)) {
            Err(error) if error.kind() == ErrorKind::NotFound && dir.is_dir() => {
                bail!("{} has no {SUMS}: it is no backup, or one that was never finished", dir.display())
            }
            read => read.with_context(|| format!("cannot read the backup in {}", dir.display()))?,
        };
        let listed = String::from_utf8_lossy(&listed);
        let sums = BTreeMap::from_iter(
            listed.lines().filter_map(|line| line.split_once("  ")).map(|(sum, name)| (name, sum)),
        );
        let require_whole = |name: &str| {
            let path = dir.join(name);
            ensure!(
                sums.get(name) == Some(&&*sum_of(&path)?),
                "{} is damaged: it does not match {SUMS}",
                path.display()
            );
            Ok(())
        };
        require_whole(NAME)?;
        let manifest: serde_json::Value = serde_json::from_slice(&fs::read(dir.join(NAME))?)?;
        ensure!(
            manifest["format"] == FORMAT,
            "a later release wrote this backup, in format version {}: restore it with that release or a newer one",
            manifest["format"]
        );
        let manifest: Self = serde_json::from_value(manifest)?;
        names(manifest.parts).try_for_each(|name| require_whole(&name))?;
        Ok(manifest)
    }
}

fn sum_of(path: &Path) -> Result<String> {
    let read = || {
        let (mut file, mut sum) =
            (BufReader::with_capacity(1 << 20, File::open(path)?), digest::Context::new(&digest::SHA256));
        while let bytes @ [_, ..] = file.fill_buf()? {
            sum.update(bytes);
            let count = bytes.len();
            file.consume(count);
        }
        std::io::Result::Ok(hex::encode(sum.finish()))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
