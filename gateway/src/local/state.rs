//! The local state's keys in sled, and folding the log into them.
//!
//! ```text
//! "p"                                       version (1) | postcard: log position, unreadable messages so far, and those listed
//! "l" keyspace 0x00 device 0x00 metric      postcard: cell, and its dating if that is a guess
//! "s" client id                             postcard: packet id → digest
//! "u" number mod 1000 (u64 BE)              postcard: time, topic, reason, payload
//! ```

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use longhaul_codec::wire::{self, encode};
use longhaul_core::{Cell, Devices, Held, KeyspaceName, LatestQuery, Page, Timestamp};
use longhaul_log::{Item, Position};
use serde::de::DeserializeOwned;

use crate::intake::StoredSession;
use crate::spool::Spool;
use crate::spool::record::{Note, Unpacker, may_be_latest};
use crate::spool::timeline::{Dating, Timeline};

const VERSION: u8 = 1;
const MAX_UNREADABLE: u64 = 1000;
const CACHE_BYTES: u64 = 1 << 20;
/// Changes gather in memory, where a series that changes often costs one write to sled. Past any of
/// these, they are written.
const GATHERED_SERIES: usize = 500_000;
const GATHERED_NOTES: usize = 10_000;
const GATHERED_LOG_BYTES: usize = 32 << 20;
/// With very many series, the log may pass that, so that each write to sled still stands for dozens of readings.
const LOG_BYTES_A_SERIES: usize = 512;

/// When it came, its topic, the reason, and the start of its payload.
pub(crate) type Unreadable = (Timestamp, String, String, Vec<u8>);

pub(super) struct State {
    db: sled::Db,
    spool: Arc<Spool>,
    file: PathBuf,
    /// How far the log has been read, how far that is in sled, and how far it is on disk.
    followed: Position,
    stored: Position,
    pub(super) synced: Position,
    pub(super) unreadable: u64,
    listed: u64,
    gathered: Gathered,
}

struct Gathered {
    latest: Unpacker,
    /// By key. `None` is a session that has ended.
    sessions: BTreeMap<String, Option<BTreeMap<u16, u64>>>,
    unreadable: sled::Batch,
    notes: usize,
    log_bytes: usize,
}

impl Default for Gathered {
    fn default() -> Self {
        let (sessions, unreadable) = Default::default();
        Self { latest: Unpacker::for_latest(), sessions, unreadable, notes: 0, log_bytes: 0 }
    }
}

impl State {
    pub(super) fn open(dir: &Path, spool: Arc<Spool>) -> Result<Self> {
        let log = spool.intake();
        let db = sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        let (mut position, mut unreadable, mut listed) = (Position::default(), 0, 0);
        if let Some(stored) = db.get("p")? {
            let mut stored = &stored[..];
            wire::take_version(&mut stored, VERSION)?;
            (position, unreadable, listed) = wire::take(&mut stored)?;
        }
        if position.seq < log.start().seq {
            tracing::warn!(
                "{} is behind the spool, so some latest values are missing until their next reading",
                dir.display()
            );
        }
        let stored = position;
        if position > log.end() || position.seq > log.end().seq {
            // The spool was wiped or put back.
            position = log.start();
        }
        let (file, synced, gathered) = (dir.join("db"), Position::default(), Gathered::default());
        Ok(Self { db, spool, file, followed: position, stored, synced, unreadable, listed, gathered })
    }

    /// Takes in the log up to its present end, unless told to stop.
    pub(super) fn follow(&mut self, should_stop: impl Fn() -> bool) -> Result<()> {
        let (mut reader, end) = (self.spool.intake().read_from(self.followed), self.spool.intake().end());
        while self.followed < end && !should_stop() {
            if let Some(Item::Record { payload, .. }) = reader.read()? {
                let mut notes = Vec::new();
                self.gathered.latest.add(payload, |note| notes.push(note)).map_err(io::Error::from)?;
                self.gathered.log_bytes += payload.len();
                notes.into_iter().try_for_each(|note| self.gather(note))?;
            }
            self.followed = reader.position();
            let Gathered { latest, notes, log_bytes, .. } = &self.gathered;
            if *log_bytes >= GATHERED_LOG_BYTES.max(LOG_BYTES_A_SERIES * latest.series()) {
                // This also bounds what a restart must read again.
                self.sync()?;
            } else if latest.series() >= GATHERED_SERIES || *notes >= GATHERED_NOTES {
                self.store()?;
            }
        }
        Ok(())
    }

    /// Writes what has gathered to sled.
    pub(super) fn store(&mut self) -> Result<()> {
        if self.stored == self.followed {
            return Ok(());
        }
        let Gathered { latest, sessions, unreadable: mut batch, .. } = std::mem::take(&mut self.gathered);
        // These need not be part of the batch: doing them again after a crash changes nothing.
        let timeline = self.spool.timeline();
        for ((target, dating), readings) in latest.finish() {
            for device in readings.devices {
                for series in device.series {
                    let (key, cell) =
                        (latest_key(&target.keyspace, &device.device, &series.metric), &series.cells[0]);
                    let stored = self
                        .db
                        .get(&key)?
                        .map(|stored| decode_cell(&stored, &timeline))
                        .transpose()?
                        .flatten();
                    let rank = |cell: Option<Cell>| cell.map(|cell| (cell.time, cell.stamp));
                    if rank(stored) <= rank(as_latest(cell.clone(), dating, &timeline)) {
                        self.db.insert(
                            key,
                            &*dating.map_or_else(|| encode(cell), |dating| encode(&(cell, dating))),
                        )?;
                    }
                }
            }
        }
        for (key, held) in sessions {
            match held {
                Some(held) => batch.insert(key.as_str(), &*encode(&held)),
                None => batch.remove(key.as_str()),
            }
        }
        batch.insert("p", &*encode(&(VERSION, self.followed, self.unreadable, self.listed)));
        self.db.apply_batch(batch)?;
        self.stored = self.followed;
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        self.store()?;
        if self.synced != self.stored {
            self.db.flush()?;
            // sled's flush only starts the writing, on Linux.
            std::fs::File::open(&self.file)?.sync_data()?;
            self.synced = self.stored;
        }
        Ok(())
    }

    pub(super) fn sessions(&self) -> Result<Vec<StoredSession>> {
        let session = |(key, value): (sled::IVec, sled::IVec)| {
            Ok((str::from_utf8(&key[1..])?.to_owned(), decode(&value)?))
        };
        self.db.scan_prefix("s").map(|entry| session(entry?)).collect()
    }

    /// Newest first.
    pub(super) fn unreadable_messages(&self) -> Result<Vec<Unreadable>> {
        let mut messages: Vec<_> =
            self.db.scan_prefix("u").values().map(|value| decode(&value?)).collect::<Result<_>>()?;
        let oldest = (self.listed % MAX_UNREADABLE) as usize % messages.len().max(1);
        messages.rotate_left(oldest);
        messages.reverse();
        Ok(messages)
    }

    pub(super) fn latest(
        &self,
        keyspace: &KeyspaceName,
        query: &LatestQuery,
        now: Timestamp,
    ) -> Result<Page> {
        let prefixes = match &query.devices {
            Devices::Named(devices) => {
                devices.iter().map(|device| latest_key(keyspace, device, "")).collect()
            }
            Devices::Prefix(prefix) => vec![devices_key(keyspace, prefix)],
        };
        let resume_at = query
            .after
            .as_ref()
            .map(|(device, metric)| latest_key(keyspace, device, metric))
            .unwrap_or_default();
        let mut page = Page::default();
        for held in prefixes.into_iter().flat_map(|prefix| self.cells(prefix, &resume_at)) {
            let Held { device, metric, cell } = held?;
            if query.wants(&device, &metric)
                && cell.is_live(now)
                && !page.offer(query.limit, &device, &metric, &cell)
            {
                break;
            }
        }
        Ok(page)
    }

    /// The latest values whose keys begin with `prefix`, and are not before `from`.
    pub(super) fn cells(&self, prefix: String, from: &str) -> impl Iterator<Item = Result<Held>> + use<> {
        let (entries, timeline) = (self.db.range(from.max(&prefix).as_bytes()..), self.spool.timeline());
        let held = move |entry: sled::Result<(sled::IVec, sled::IVec)>| {
            let (key, value) = entry?;
            let mut names = str::from_utf8(&key)?.split('\0').skip(1);
            let (device, metric) = names.next().zip(names.next()).context("a key is malformed")?;
            let (device, metric) = (device.parse()?, metric.parse()?);
            Ok(decode_cell(&value, &timeline)?.map(|cell| Held { device, metric, cell }))
        };
        entries
            .take_while(move |entry| {
                !entry.as_ref().is_ok_and(|(key, _)| !key.starts_with(prefix.as_bytes()))
            })
            .filter_map(move |entry| held(entry).transpose())
    }

    fn gather(&mut self, note: Note<'_>) -> Result<()> {
        self.gathered.notes += usize::from(note != Note::Unlisted);
        match note {
            Note::Opened { client } => {
                _ = self.gathered.sessions.insert(format!("s{client}"), Some(BTreeMap::new()))
            }
            Note::Closed { client } => _ = self.gathered.sessions.insert(format!("s{client}"), None),
            Note::Held { client, packet_id, digest } => _ = self.held(client)?.insert(packet_id, digest),
            Note::Released { client, packet_id } => _ = self.held(client)?.remove(&packet_id),
            Note::Unreadable { time, topic, reason, payload } => {
                // The keys go round, so the newest replaces the oldest.
                let key = [&b"u"[..], &(self.listed % MAX_UNREADABLE).to_be_bytes()].concat();
                self.gathered.unreadable.insert(key, &*encode(&(time, topic, reason, payload)));
                (self.unreadable, self.listed) = (self.unreadable + 1, self.listed + 1);
            }
            Note::Unlisted => self.unreadable += 1,
        }
        Ok(())
    }

    fn held(&mut self, client: &str) -> Result<&mut BTreeMap<u16, u64>> {
        let (key, sessions) = (format!("s{client}"), &mut self.gathered.sessions);
        let stored = if sessions.contains_key(&key) { None } else { self.db.get(&key)? };
        let stored = stored.map(|stored| decode(&stored)).transpose()?;
        Ok(sessions.entry(key).or_insert(stored).get_or_insert_default())
    }
}

/// What the keys of all devices that begin with `prefix` begin with.
pub(super) fn devices_key(keyspace: &str, prefix: &str) -> String {
    format!("l{keyspace}\0{prefix}")
}

fn latest_key(keyspace: &str, device: &str, metric: &str) -> String {
    ["l", keyspace, "\0", device, "\0", metric].concat()
}

/// The cell as far as it can be repaired now, unless that shows it unfit to be latest.
fn as_latest(mut cell: Cell, dating: Option<Dating>, timeline: &Timeline) -> Option<Cell> {
    timeline.repair(dating).mend(&mut cell);
    may_be_latest(&cell, dating.is_some_and(|dating| timeline.doubts(dating.guess))).then_some(cell)
}

fn decode_cell(mut bytes: &[u8], timeline: &Timeline) -> Result<Option<Cell>> {
    let cell = wire::take(&mut bytes)?;
    Ok(as_latest(cell, (!bytes.is_empty()).then(|| decode(bytes)).transpose()?, timeline))
}

fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T> {
    Ok(wire::take(&mut bytes)?)
}
