//! Reading files back to find damage, and going on without what is damaged.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use longhaul_core::{DeviceId, KeyspaceName, TimeRange, Timestamp};
use longhaul_log::if_found;

use crate::scan::{Access, Scan};
use crate::segment::{self, Output, Segment, is_lost, with_remedy};
use crate::store::State;
use crate::{Store, Table, deleted, manifest};

/// Of a segment that could not be opened. Its chunks may be whole, so it stays until the next compaction.
const SET_ASIDE_EXTENSION: &str = "damaged";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    AllFiles,
    /// The segments in which a read or the start has met damage.
    Suspects,
}

#[derive(Default)]
pub struct Scrub {
    pub segments: u64,
    pub bytes: u64,
    /// What was wrong with each file that has been written anew from memory.
    pub rewritten: Vec<String>,
    /// Those whose loss is unknown come last.
    pub damage: Vec<Damage>,
}

/// A damaged segment.
#[derive(Clone)]
pub struct Damage {
    /// It names the file.
    pub cause: String,
    pub loss: Loss,
    number: u64,
    chunks: Vec<usize>,
}

/// What the store would lack without the damaged bytes.
#[derive(Clone)]
pub enum Loss {
    /// There are none if only the footer is damaged, which is in memory too.
    Parts(Vec<Part>),
    Unknown,
}

/// Bounds on some cells.
#[derive(Clone)]
pub struct Part {
    pub keyspace: KeyspaceName,
    pub table: Table,
    pub devices: RangeInclusive<DeviceId>,
    pub times: TimeRange,
}

impl State {
    pub(crate) fn require_whole(&self) -> io::Result<()> {
        let damaged = |cause: &str| with_remedy(&io::Error::new(ErrorKind::InvalidData, cause));
        self.unopened.first().map_or(Ok(()), |(_, cause)| Err(damaged(cause)))
    }
}

impl Store {
    /// Fails while a segment cannot be opened. A sweep then passes over it, so only this node may trust one.
    pub fn require_whole(&self) -> io::Result<()> {
        self.state().require_whole()
    }

    pub fn has_suspects(&self) -> bool {
        let state = self.state();
        !state.unopened.is_empty()
            || state.segments.iter().any(|held| held.is_suspect.load(Ordering::Relaxed))
    }

    /// Checks files against their checksums, as the device has them. It drops nothing.
    pub fn scrub(&self, reach: Reach) -> io::Result<Scrub> {
        let mut scrub = Scrub::default();
        self.open_again();
        // Not the state itself, which would keep flushed memtables in memory.
        let segments = self.state().segments.clone();
        for segment in segments {
            if segment.is_suspect.load(Ordering::Relaxed) || reach == Reach::AllFiles {
                scrub.damage.extend(self.damage_in(&segment)?);
                (scrub.segments, scrub.bytes) = (scrub.segments + 1, scrub.bytes + segment.bytes);
            }
        }
        let manifest = self.manifest.lock();
        // A merge may have taken a file away meanwhile.
        scrub.damage.retain(|damage| manifest.segments.contains(&damage.number));
        let (state, unknown) =
            (self.state(), |number, cause| Damage { cause, loss: Loss::Unknown, number, chunks: Vec::new() });
        scrub.damage.extend(state.unopened.iter().map(|(number, cause)| unknown(*number, cause.clone())));
        if reach == Reach::Suspects {
            return Ok(scrub);
        }
        scrub.rewritten.extend(manifest::FORMAT.scrub(&*self.disk, &self.manifest_path, &*manifest)?);
        drop(manifest);

        let deletes = self.manifest_path.with_file_name(deleted::DIR_NAME);
        for name in self.disk.list(&deletes)? {
            if_found(self.disk.open(&deletes.join(name)))?.inspect(|file| file.forget_cached());
        }
        scrub.rewritten.extend(self.deleted.scrub()?.then(|| format!("{} is damaged", deletes.display())));
        Ok(scrub)
    }

    /// Goes on without the damaged bytes, for good. The caller has fetched their cells again, or gives them up.
    pub fn drop_damaged(&self, damage: &Damage, now: Timestamp) -> io::Result<()> {
        let passes = self.merging.lock();
        let segment = self.state().segments.iter().find(|held| held.number == damage.number).cloned();
        if let Some(segment) = segment {
            let (home, rest) = (&segment.home, [Arc::new(segment.without(&damage.chunks))]);
            let mut output = Output::new(self, home.clone(), segment.generation, now);
            let mut scan = Scan::new(&home.keyspace, home.table, &[], &rest, Access::Streaming);
            self.copy(&mut scan, &mut output, &passes.shedding, |_, _| Ok(()))?;
            self.install(vec![output], &rest, None)?;
        } else {
            let (path, mut manifest) =
                (segment::path(&self.segment_dir, damage.number), self.manifest.lock());
            if_found(self.disk.rename(&path, &path.with_extension(SET_ASIDE_EXTENSION)))?;
            manifest.segments.retain(|&number| number != damage.number);
            self.change_state(|state| state.unopened.retain(|(number, _)| *number != damage.number));
            manifest::FORMAT.replace(&*self.disk, &self.manifest_path, &*manifest)?;
        }
        Table::ALL.into_iter().for_each(|table| self.revise(table));
        Ok(())
    }

    pub(crate) fn remove_set_aside(&self) -> io::Result<()> {
        let mut names = self.disk.list(&self.segment_dir)?;
        names.retain(|name| name.ends_with(SET_ASIDE_EXTENSION));
        names.into_iter().try_for_each(|name| self.disk.remove(&self.segment_dir.join(name)))
    }

    /// The fault may have passed, or an operator may have put the file back.
    fn open_again(&self) {
        let numbers = Vec::from_iter(self.state().unopened.iter().map(|(number, _)| *number));
        for segment in numbers
            .into_iter()
            .filter_map(|number| Segment::open(&*self.disk, &self.segment_dir, number).ok())
        {
            self.change_state(|state| {
                state.unopened.retain(|(number, _)| *number != segment.number);
                state.segments.push(Arc::new(segment));
            });
            Table::ALL.into_iter().for_each(|table| self.revise(table));
        }
    }

    fn damage_in(&self, segment: &Segment) -> io::Result<Option<Damage>> {
        segment.forget_cached();
        // By its name, as the next start will.
        let checked = Segment::open(&*self.disk, &self.segment_dir, segment.number).and_then(|anew| {
            (0..anew.chunks.len()).try_for_each(|index| {
                self.check_interrupt()?;
                anew.checked_bytes(index).map(drop)
            })
        });
        let cause = match checked {
            Ok(()) if !segment.is_suspect.load(Ordering::Relaxed) => return Ok(None),
            Ok(()) => {
                format!("{} has failed a read", segment::path(&self.segment_dir, segment.number).display())
            }
            Err(error) if is_lost(&error) => error.to_string(),
            Err(error) => return Err(error),
        };
        let chunks =
            Vec::from_iter((0..segment.chunks.len()).filter(|&index| segment.checked_bytes(index).is_err()));
        let part = |run: &[usize]| Part {
            keyspace: segment.home.keyspace.clone(),
            table: segment.home.table,
            devices: segment.chunks[run[0]].first.0.clone()
                ..=segment.chunks[run[run.len() - 1]].last.0.clone(),
            times: match segment.home.table {
                Table::History => run
                    .iter()
                    .map(|&index| segment.chunks[index].times)
                    .fold(TimeRange::EMPTY, TimeRange::union),
                Table::Latest | Table::Buckets => TimeRange::ALL,
            },
        };
        let loss = Loss::Parts(chunks.chunk_by(|a, b| a + 1 == *b).map(part).collect());
        Ok(Some(Damage { cause, loss, number: segment.number, chunks }))
    }
}
