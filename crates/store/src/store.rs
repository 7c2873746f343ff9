//! The store's life: opening it, and committing writes.
//!
//! ```text
//! DIR/manifest   DIR/log/*.log   DIR/segments/*.seg   DIR/deletes/*.log
//! ```

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use longhaul_core::{Deletions, HybridClock, KeyspaceName, Stamp, Timestamp};
use longhaul_log::{Disk, Item, Log, Position, Tail, View};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

use crate::deleted::{self, Deleted};
use crate::manifest::{self, GONE_EXTENSION, Manifest};
use crate::memtable::Memtable;
use crate::merge::Passes;
use crate::scan::{BySize, ChunkCache};
use crate::segment::{self, Segment, is_lost};
use crate::{Table, Write};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A flush is due at this size. At twice this size, writes wait for it.
    pub memtable_bytes: usize,
    pub cache_bytes: u64,
    /// The size of a segment's chunk, once decoded.
    pub chunk_bytes: usize,
    pub log_segment_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memtable_bytes: 48 << 20,
            cache_bytes: 64 << 20,
            chunk_bytes: 1 << 20,
            log_segment_bytes: 16 << 20,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Stats {
    pub segments: usize,
    pub segment_bytes: u64,
    /// Versions of a reading count apart until they are merged.
    pub segment_readings: u64,
    pub memtable_bytes: usize,
    pub log_bytes: u64,
    /// Readings lost to damage in the commit log.
    pub damaged_readings: u64,
    /// Records of deletes lost to damage.
    pub damaged_deletes: u64,
}

pub struct Store {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) segment_dir: PathBuf,
    pub(crate) limits: Limits,
    pub(crate) cache: ChunkCache,
    pub(crate) next_segment: AtomicU64,
    interrupted: AtomicBool,
    revisions: [AtomicU64; Table::ALL.len()],
    /// Held through a merge.
    pub(crate) merging: Mutex<Passes>,
    /// Lapsed cells of this generation and earlier ones may be dropped.
    pub(crate) vouched: AtomicU64,
    pub(crate) deleted: Deleted,
    pub(crate) no_deletions: Arc<Deletions>,
    state: Mutex<Arc<State>>,
    clock: Mutex<HybridClock>,
    /// Held from a commit's append until its readings are in the memtable.
    pub(crate) log: Mutex<Log>,
    log_view: View,
    /// Held through a flush. It holds where the log takes over from the frozen memtable, if there is one.
    pub(crate) frozen_until: Mutex<Option<Position>>,
    pub(crate) manifest: Mutex<Manifest>,
    pub(crate) manifest_path: PathBuf,
    pub(crate) damaged: u64,
}

/// Where the readings are at one moment. A read keeps one to its end.
#[derive(Clone)]
pub(crate) struct State {
    /// The one that takes writes, and then the frozen one while it is flushed.
    pub(crate) memtables: Vec<Arc<RwLock<Memtable>>>,
    pub(crate) segments: Vec<Arc<Segment>>,
    /// Segments that are missing or have damaged footers, by number and with the cause. Any answer might lack
    /// their readings, and any lapsed cell might mask one of them.
    pub(crate) unopened: Vec<(u64, String)>,
}

impl State {
    pub(crate) fn of(&self, keyspace: &KeyspaceName, table: Table) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments
            .iter()
            .filter(move |segment| segment.home.table == table && segment.home.keyspace == *keyspace)
    }
}

impl Store {
    pub fn open(disk: Arc<dyn Disk>, dir: &Path, limits: Limits) -> io::Result<Self> {
        let (segment_dir, manifest_path) = (dir.join("segments"), dir.join(manifest::FILE_NAME));
        disk.create_dir(&segment_dir)?;
        let names = disk.list(&segment_dir)?;
        let [on_disk, gone] = [segment::EXTENSION, GONE_EXTENSION].map(|extension| {
            Vec::from_iter(names.iter().filter_map(|name| segment::number_of(name, extension)))
        });
        let mut manifest = match manifest::FORMAT.load::<Manifest>(&*disk, &manifest_path)? {
            Some(manifest) => manifest,
            None if on_disk.is_empty() => {
                manifest::FORMAT.replace(&*disk, &manifest_path, &Manifest::default())?;
                Manifest::default()
            }
            None => {
                let message =
                    format!("{} is missing, yet there are segments: restore it", manifest_path.display());
                return Err(io::Error::new(ErrorKind::NotFound, message));
            }
        };
        let (needless_marks, mut segments, mut unopened) = (
            Vec::from_iter(gone.iter().filter(|number| !manifest.segments.contains(number))),
            Vec::new(),
            Vec::new(),
        );
        manifest.segments.retain(|number| !gone.contains(number));
        for &number in &manifest.segments {
            match Segment::open(&*disk, &segment_dir, number) {
                Ok(segment) => segments.push(Arc::new(segment)),
                Err(error) if is_lost(&error) => unopened.push((number, error.to_string())),
                Err(error) => return Err(error),
            }
        }
        let tail = Tail::KeepAfter(manifest.replay_from);
        let log = Log::open(disk.clone(), &dir.join("log"), limits.log_segment_bytes, tail)?;
        let mut clock = HybridClock::after(manifest.highest_stamp);
        let (memtable, lost) = replay(log.view(), manifest.replay_from, &mut clock)?;
        let deleted = Deleted::open(disk.clone(), &dir.join(deleted::DIR_NAME), manifest.erased, &mut clock)?;

        // With the manifest surely on disk, files that it does not list are a merge's inputs or an
        // unfinished output, and hold nothing that is not elsewhere.
        disk.sync_dir(dir)?;
        for &number in on_disk.iter().filter(|number| !manifest.segments.contains(number)) {
            disk.remove(&segment::path(&segment_dir, number))?;
        }
        for &number in needless_marks {
            disk.remove(&segment::path(&segment_dir, number).with_extension(GONE_EXTENSION))?;
        }
        let next_segment =
            on_disk.iter().chain(&gone).chain(&manifest.segments).max().map_or(1, |last| last + 1);
        let typical_chunks = (limits.cache_bytes / limits.chunk_bytes as u64 * 4).max(1) as usize;
        Ok(Self {
            disk,
            segment_dir,
            limits,
            cache: ChunkCache::with_weighter(typical_chunks, limits.cache_bytes, BySize),
            next_segment: AtomicU64::new(next_segment),
            interrupted: AtomicBool::new(false),
            revisions: Default::default(),
            merging: Mutex::default(),
            vouched: AtomicU64::new(u64::MAX),
            deleted,
            no_deletions: Arc::default(),
            state: Mutex::new(Arc::new(State {
                memtables: vec![Arc::new(RwLock::new(memtable))],
                segments,
                unopened,
            })),
            clock: Mutex::new(clock),
            log_view: log.view().clone(),
            log: Mutex::new(log),
            frozen_until: Mutex::default(),
            damaged: manifest.damaged + lost,
            manifest: Mutex::new(manifest),
            manifest_path,
        })
    }

    /// A stamp later than every believable one that this store has ever taken in.
    pub fn next_stamp(&self, now: Timestamp) -> Stamp {
        self.clock.lock().take(1, now)
    }

    pub fn last_stamp(&self) -> Stamp {
        self.clock.lock().last()
    }

    /// Makes every later stamp win over this one, which must be believable.
    pub fn observe(&self, stamp: Stamp) {
        self.clock.lock().observe(stamp);
    }

    /// Stores the writes with one sync. On success they survive a power cut, and reads see them.
    pub fn commit(&self, mut writes: Vec<Write>, now: Timestamp) -> io::Result<()> {
        if self.state().memtables[0].read().bytes >= 2 * self.limits.memtable_bytes {
            self.flush(now)?;
        }
        let seen = writes.iter().map(|write| write.highest_stamp(now)).max().unwrap_or_default();
        self.observe(seen);
        // Deletions go first: a cell of latest that has lost its value to one must never be seen without it.
        self.deleted.record(writes.iter().flat_map(|write| {
            let keyspace = &write.destination.keyspace;
            write
                .mutation
                .deletions()
                .iter()
                .map(|(device, deletion)| (keyspace.clone(), device.clone(), *deletion))
        }))?;
        writes.retain(|write| write.count() > 0);
        if writes.is_empty() {
            return Ok(());
        }
        let highest_stamp = self.last_stamp();
        let records: Vec<_> = writes.iter().map(|write| write.to_record(highest_stamp, now)).collect();
        let mut log = self.log.lock();
        log.append(&records)?;
        let state = self.state();
        for write in writes {
            state.memtables[0].write().insert(&write.destination, write.content, now);
        }
        Ok(())
    }

    /// All that has been flushed so far is of this generation or an earlier one, and nothing else is.
    pub fn generation(&self) -> u64 {
        self.manifest.lock().replay_from.segment
    }

    /// Rises whenever a flush or a merge may have changed how long a table's merged cells are kept: a version
    /// that is dropped no longer counts towards that. Otherwise only commits and time change them.
    pub fn revision(&self, table: Table) -> u64 {
        self.revisions[table as usize].load(Ordering::SeqCst)
    }

    /// Lets lapsed cells go only up to this generation. Later ones stay, and readers can ask for them,
    /// since they may mask a cell that only another replica has. At first there is no limit.
    pub fn vouch_for(&self, generation: u64) {
        self.vouched.store(generation, Ordering::SeqCst);
    }

    /// Whether [`Self::vouch_for`] keeps anything on disk that has lapsed.
    pub fn keeps_lapsed(&self, now: Timestamp) -> bool {
        let vouched = self.vouched.load(Ordering::SeqCst);
        self.state().segments.iter().any(|held| held.generation > vouched && held.summary.lapses.first <= now)
    }

    /// Makes flushes, merges and sweeps, now and later, give up with [`ErrorKind::Interrupted`].
    pub fn interrupt(&self) {
        self.interrupted.store(true, Ordering::Relaxed);
    }

    pub(crate) fn check_interrupt(&self) -> io::Result<()> {
        if self.interrupted.load(Ordering::Relaxed) { Err(ErrorKind::Interrupted.into()) } else { Ok(()) }
    }

    pub fn stats(&self) -> Stats {
        let state = self.state();
        let history = state.segments.iter().filter(|segment| segment.home.table == Table::History);
        Stats {
            segments: state.segments.len(),
            segment_bytes: state.segments.iter().map(|segment| segment.bytes).sum(),
            segment_readings: history.map(|segment| segment.readings).sum(),
            memtable_bytes: state.memtables.iter().map(|memtable| memtable.read().bytes).sum(),
            log_bytes: self.log_view.bytes(),
            damaged_readings: self.damaged,
            damaged_deletes: self.deleted.lost,
        }
    }

    pub(crate) fn state(&self) -> Arc<State> {
        self.state.lock().clone()
    }

    pub(crate) fn revise(&self, table: Table) {
        self.revisions[table as usize].fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn change_state(&self, change: impl FnOnce(&mut State)) {
        change(Arc::make_mut(&mut self.state.lock()));
    }
}

/// The memtable that the log holds after `from`, and how many readings it has lost.
fn replay(log: &View, from: Position, clock: &mut HybridClock) -> io::Result<(Memtable, u64)> {
    let (mut memtable, mut lost) = (Memtable::default(), 0);
    let mut reader = log.read_from(from);
    while let Some(item) = reader.read()? {
        match item {
            Item::Record { payload, .. } => {
                let (write, highest_stamp, now) = Write::from_record(payload)?;
                clock.observe(highest_stamp);
                memtable.insert(&write.destination, write.content, now);
            }
            Item::Lost(count) => {
                tracing::error!("the commit log is damaged: {count} readings are lost");
                lost += count;
            }
        }
    }
    Ok((memtable, lost))
}
