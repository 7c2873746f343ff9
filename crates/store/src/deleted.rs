//! The record of every delete, in a log that is never trimmed.
//!
//! ```text
//! version (1) | postcard: keyspace, device, first and last time, stamp
//! version (1)     alone: all deletes so far follow again, so damage before this has cost nothing
//! ```
//!
//! Reads, flushes and merges all leave out what it covers, so a delete takes effect once it is synced.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use longhaul_codec::wire;
use longhaul_core::{Deletion, Deletions, DeviceId, HybridClock, KeyspaceName, Metrics, Token};
use longhaul_log::{Disk, Item, Log, Position, Record, Tail, View};
use parking_lot::{Mutex, RwLock};

use crate::segment::Segment;

pub(crate) const DIR_NAME: &str = "deletes";
const VERSION: u8 = 1;
const SEGMENT_BYTES: u64 = 16 << 20;

type Entry = (KeyspaceName, DeviceId, Deletion);

pub(crate) struct Deleted {
    journal: Mutex<Journal>,
    by_device: RwLock<BTreeMap<KeyspaceName, BTreeMap<DeviceId, Arc<Deletions>>>>,
    /// Records lost to damage.
    pub(crate) lost: u64,
}

struct Journal {
    log: Log,
    /// Those whose readings may still be in some file.
    unerased: Vec<Entry>,
    /// The damaged records that count: those since all were last written again.
    damaged: u64,
}

/// Deletes whose readings are to be taken out of the files.
pub(crate) struct Unerased {
    entries: Vec<Entry>,
    /// Where the log goes on after them.
    pub(crate) end: Position,
}

impl Deleted {
    /// The readings of the deletes before `erased` are in no file any more.
    pub(crate) fn open(
        disk: Arc<dyn Disk>,
        dir: &Path,
        erased: Position,
        clock: &mut HybridClock,
    ) -> io::Result<Self> {
        let log = Log::open(disk, dir, SEGMENT_BYTES, Tail::KeepAfter(erased))?;
        let view = log.view().clone();
        let journal = Mutex::new(Journal { log, unerased: Vec::new(), damaged: 0 });
        let mut deleted = Self { journal, by_device: RwLock::default(), lost: 0 };
        let lost = replay(&view, |entry, next| {
            clock.observe(entry.2.stamp);
            deleted.apply(entry.clone());
            deleted.journal.get_mut().unerased.extend((next.seq > erased.seq).then_some(entry));
        })?;
        deleted.lost = lost;
        if deleted.lost > 0 {
            tracing::error!("{} is damaged: {} deletes are forgotten", dir.display(), deleted.lost);
        }
        deleted.journal.get_mut().damaged = deleted.lost;
        Ok(deleted)
    }

    /// Writes nothing for what is deleted already.
    pub(crate) fn record(&self, entries: impl Iterator<Item = Entry>) -> io::Result<()> {
        let is_new = |(keyspace, device, Deletion { times, stamp }): &Entry| {
            self.of(keyspace, device).is_none_or(|held| !held.cover_all(*times, *stamp))
        };
        let entries: Vec<_> = entries.filter(is_new).collect();
        if entries.is_empty() {
            return Ok(());
        }
        let mut journal = self.journal.lock();
        journal.log.append(&Vec::from_iter(entries.iter().map(record_of)))?;
        entries.iter().for_each(|entry| self.apply(entry.clone()));
        journal.unerased.extend(entries);
        Ok(())
    }

    /// Reads the log again. If more of it is damaged than was known, appends all deletes anew, and says so.
    pub(crate) fn scrub(&self) -> io::Result<bool> {
        let mut journal = self.journal.lock();
        let lost = replay(journal.log.view(), |_, _| {})?;
        if lost <= journal.damaged {
            return Ok(false);
        }
        let mut records = vec![Record { count: 1, payload: vec![VERSION] }];
        for (keyspace, devices) in &*self.by_device.read() {
            for (device, held) in devices {
                records.extend(
                    held.to_vec()
                        .into_iter()
                        .map(|span| record_of(&(keyspace.clone(), device.clone(), span))),
                );
            }
        }
        journal.log.close_segment();
        journal.log.append(&records)?;
        journal.damaged = 0;
        Ok(true)
    }

    /// Shows `visit` each device from `first` on, until it returns `false`.
    pub(crate) fn visit(
        &self,
        keyspace: &KeyspaceName,
        first: Bound<&str>,
        mut visit: impl FnMut(&DeviceId, &Deletions) -> bool,
    ) {
        if let Some(devices) = self.by_device.read().get(keyspace) {
            devices.range::<str, _>((first, Bound::Unbounded)).all(|(device, held)| visit(device, held));
        }
    }

    pub(crate) fn of(&self, keyspace: &KeyspaceName, device: &DeviceId) -> Option<Arc<Deletions>> {
        self.by_device.read().get(keyspace)?.get(device).cloned()
    }

    /// All unerased deletes, if `is_due` holds for the oldest.
    pub(crate) fn unerased(&self, is_due: impl FnOnce(&Deletion) -> bool) -> Option<Unerased> {
        let journal = self.journal.lock();
        let (_, _, oldest) = journal.unerased.first()?;
        is_due(oldest).then(|| Unerased { entries: journal.unerased.clone(), end: journal.log.view().end() })
    }

    pub(crate) fn mark_erased(&self, erased: &Unerased) {
        self.journal.lock().unerased.drain(..erased.entries.len());
    }

    fn apply(&self, (keyspace, device, deletion): Entry) {
        Arc::make_mut(self.by_device.write().entry(keyspace).or_default().entry(device).or_default())
            .add(deletion);
    }
}

/// Shows `visit` each delete, and where the log goes on after it. Returns the number of records that have been
/// lost since all were last written again.
fn replay(log: &View, mut visit: impl FnMut(Entry, Position)) -> io::Result<u64> {
    let (mut reader, mut lost) = (log.read_from(Position::default()), 0);
    while let Some(item) = reader.read()? {
        match item {
            Item::Record { payload: [VERSION], .. } => lost = 0,
            Item::Record { mut payload, .. } => {
                wire::take_version(&mut payload, VERSION)?;
                let entry: Entry = wire::take(&mut payload)?;
                visit(entry, reader.position());
            }
            Item::Lost(count) => lost += count,
        }
    }
    Ok(lost)
}

fn record_of(entry: &Entry) -> Record {
    let mut payload = vec![VERSION];
    wire::put(&mut payload, entry);
    Record { count: 1, payload }
}

impl Unerased {
    pub(crate) fn may_be_in(&self, segment: &Segment) -> bool {
        self.entries.iter().any(|(keyspace, device, Deletion { times, stamp })| {
            *keyspace == segment.home.keyspace
                && segment.summary.stamps.first <= stamp.0
                && segment.may_hold(Token::of_device(keyspace, device), &Metrics::default(), *times)
        })
    }
}
