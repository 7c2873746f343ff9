//! The store's life: opening, committing writes, and flushing them to segments.
//!
//! ```text
//! DIR/manifest   DIR/log/*.log   DIR/segments/*.seg   DIR/deletes/*.log
//! ```

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use longhaul_core::{Deletions, HybridClock, KeyspaceName, MICROS_PER_SECOND, Stamp, Timestamp};
use longhaul_log::{Disk, Item, Log, Position, Tail, View, if_found};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

use crate::deleted::{self, Deleted};
use crate::manifest::{self, Manifest};
use crate::memtable::Memtable;
use crate::merge::Passes;
use crate::scan::{Access, BySize, ChunkCache, Scan};
use crate::segment::{self, Home, Output, Segment, is_lost};
use crate::{Table, Write};

/// A memtable is flushed at this age, so that an idle store's commit log goes and its TTLs free disk.
const MEMTABLE_AGE_MICROS: i64 = 60 * MICROS_PER_SECOND;

/// An empty file in the place of a segment that was dropped while the disk was too full for a new manifest.
const GONE_EXTENSION: &str = "gone";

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
    frozen_until: Mutex<Option<Position>>,
    pub(crate) manifest: Mutex<Manifest>,
    pub(crate) manifest_path: PathBuf,
    damaged: u64,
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

    pub fn is_flush_due(&self, now: Timestamp) -> bool {
        let state = self.state();
        let active = state.memtables[0].read();
        let is_old = |first: Timestamp| first.micros().abs_diff(now.micros()) >= MEMTABLE_AGE_MICROS as u64;
        state.memtables.len() > 1
            || active.bytes >= self.limits.memtable_bytes
            || active.first_arrival.is_some_and(is_old)
    }

    /// Moves all that was committed before the call into segments, and trims the commit log.
    pub fn flush(&self, now: Timestamp) -> io::Result<()> {
        let mut frozen_until = self.frozen_until.lock();
        if let Some(until) = *frozen_until {
            self.flush_frozen(until, now)?;
            *frozen_until = None;
        }
        let mut log = self.log.lock();
        log.close_segment();
        let until = log.view().end();
        if !self.state().memtables[0].read().keyspaces.is_empty() {
            self.change_state(|state| state.memtables.insert(0, Arc::default()));
            *frozen_until = Some(until);
            drop(log);
            self.flush_frozen(until, now)?;
            *frozen_until = None;
            log = self.log.lock();
        }
        // The manifest on disk lists segments with all that lies before this.
        log.trim(self.manifest.lock().replay_from)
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

    /// Puts `outputs` in the place of `inputs`, or of the frozen memtable if the log now starts later.
    pub(crate) fn install(
        &self,
        mut outputs: Vec<Output<'_>>,
        inputs: &[Arc<Segment>],
        replay_from: Option<Position>,
    ) -> io::Result<()> {
        let mut written = Vec::new();
        for output in &mut outputs {
            written.extend(output.finish()?.into_iter().map(Arc::new));
        }
        let is_input = |number: u64| inputs.iter().any(|input| input.number == number);
        let mut manifest = self.manifest.lock();
        let mut next = manifest.clone();
        next.segments.retain(|&number| !is_input(number));
        next.segments.extend(written.iter().map(|segment| segment.number));
        if let Some(replay_from) = replay_from {
            next = Manifest {
                replay_from,
                highest_stamp: self.clock.lock().last(),
                damaged: self.damaged,
                ..next
            };
        }
        let revised: Vec<_> = outputs.iter().filter_map(Output::revised_table).collect();
        // If this fails, either manifest may be the one on disk, so the files of both must stay.
        outputs.into_iter().for_each(Output::keep);
        match manifest::FORMAT.replace(&*self.disk, &self.manifest_path, &next) {
            // Files that leave nothing behind can go whichever manifest stands, and a full disk needs that.
            Err(error)
                if error.kind() == ErrorKind::StorageFull && written.is_empty() && replay_from.is_none() =>
            {
                for input in inputs {
                    let _ = self.disk.create(
                        &segment::path(&self.segment_dir, input.number).with_extension(GONE_EXTENSION),
                    );
                }
                let _ = self.disk.sync_dir(&self.segment_dir);
            }
            result => result?,
        }
        *manifest = next;
        self.change_state(|state| {
            state.segments.retain(|segment| !is_input(segment.number));
            state.segments.extend(written);
            if replay_from.is_some() {
                state.memtables.truncate(1);
            }
        });
        drop(manifest);
        revised.into_iter().for_each(|table| self.revise(table));
        // All that they held and that still matters is in the segments that the manifest lists.
        let mut paths = inputs.iter().map(|input| segment::path(&self.segment_dir, input.number));
        paths.try_for_each(|path| if_found(self.disk.remove(&path)).map(drop))
    }

    pub(crate) fn revise(&self, table: Table) {
        self.revisions[table as usize].fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn note_erased(&self, erased: Position) -> io::Result<()> {
        let mut manifest = self.manifest.lock();
        manifest.erased = erased;
        manifest::FORMAT.replace(&*self.disk, &self.manifest_path, &*manifest)
    }

    fn flush_frozen(&self, until: Position, now: Timestamp) -> io::Result<()> {
        let state = self.state();
        let frozen = &state.memtables[1..];
        let shards: Vec<_> =
            frozen[0].read().keyspaces.iter().map(|(name, shard)| (name.clone(), shard.bucket)).collect();
        let mut outputs = Vec::new();
        for (keyspace, bucket) in &shards {
            let home = |table| Home { keyspace: keyspace.clone(), bucket: *bucket, table };
            let mut tables = Table::ALL.map(|table| Output::new(self, home(table), until.segment, now));
            // One scan serves all tables, so that each device is unpacked once.
            Scan::new(keyspace, Table::History, frozen, [], Access::Streaming).each_device(
                |scan, device| {
                    Table::ALL.into_iter().zip(&mut tables).try_for_each(|(table, output)| {
                        scan.table = table;
                        self.copy_device(scan, device, output, |_, _| Ok(()))
                    })
                },
            )?;
            outputs.extend(tables);
        }
        self.install(outputs, &[], Some(until))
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
