//! Merging segments, and dropping those that have lapsed.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use longhaul_codec::Series;
use longhaul_core::{DeviceId, KeyspaceName, Metrics, TimeRange, Timestamp, Ttl};

use crate::erase::{Erasure, leave_out};
use crate::scan::{Access, Scan};
use crate::segment::{Output, Segment};
use crate::shed::Shedding;
use crate::shelf::Shelf;
use crate::store::State;
use crate::summary::Summary;
use crate::{Store, Table};

/// This many segments of about one size on one shelf are merged.
const FAN_IN: usize = 4;
const MOST_INPUTS: usize = 32;
/// Segments up to this size all count as one size.
const SMALL_BYTES: u64 = 64 << 10;
/// History segments from this size on are left alone: merging them gains nothing for reads.
const SETTLED_BYTES: u64 = 128 << 20;
pub(crate) const STEP_CELLS: usize = 4096;

type Inputs = Vec<Arc<Segment>>;

/// The passes over all files that are under way.
#[derive(Default)]
pub(crate) struct Passes {
    pub(crate) erasure: Option<Erasure>,
    pub(crate) shedding: Option<Shedding>,
}

impl Store {
    /// Does the most pressing merge, expiry or erasure, and says whether there was one.
    pub fn merge_once(&self, now: Timestamp) -> io::Result<bool> {
        let passes = &mut *self.merging.lock();
        let state = self.state();
        let crowded = || {
            let by_size = shelves(&state, now).flat_map(|shelf| {
                let mergeable = shelf.into_iter().filter(|segment| {
                    (segment.home.table != Table::History || segment.bytes < SETTLED_BYTES)
                        && !segment.is_suspect.load(Ordering::Relaxed)
                });
                group_by(mergeable, |segment| (segment.bytes / SMALL_BYTES).checked_ilog(FAN_IN as u64))
            });
            by_size.filter(|inputs| inputs.len() >= FAN_IN).max_by_key(Vec::len).map(at_most_one_merge)
        };
        let vouched = self.vouched.load(Ordering::SeqCst);
        let inputs = lapsed(&state, vouched, now).filter(|_| state.unopened.is_empty()).or_else(crowded);
        drop(state);
        match inputs {
            Some(inputs) => self.merge(&inputs, &passes.shedding, now).map(|()| true),
            None => self.erase_once(passes, false, now),
        }
    }

    /// Flushes, trims the commit log, leaves one segment on each shelf, and drops all that has lapsed
    /// or is deleted.
    pub fn compact(&self, now: Timestamp) -> io::Result<()> {
        self.flush(now)?;
        // They may hold readings that have been deleted since.
        self.log.lock().remove_damaged()?;
        self.remove_set_aside()?;
        let passes = &mut *self.merging.lock();
        // A pass that is under way knows nothing of later deletes, so it begins again. One pass is enough.
        passes.erasure = None;
        while self.erase_once(passes, true, now)? && passes.erasure.is_some() {}
        // Segments flushed from here on do not count, or steady writing would keep this going forever.
        let began = State { memtables: Vec::new(), ..State::clone(&self.state()) };
        let mut shelves: Vec<_> =
            shelves(&began, now).filter(|shelf| shelf[0].home.table == Table::History).collect();
        while let Some(mut shelf) = shelves.pop() {
            if shelf.len() > 1 || shelf[0].summary.lapses.first <= now {
                let rest = shelf.split_off(shelf.len().min(MOST_INPUTS * FAN_IN));
                self.merge(&shelf, &passes.shedding, now)?;
                shelves.extend(Some(rest).filter(|rest| !rest.is_empty()));
            }
        }
        let small = began.segments.iter().filter(|segment| segment.home.table != Table::History);
        for inputs in group_by(small.cloned(), |segment| (segment.home.keyspace.clone(), segment.home.table))
        {
            if inputs.len() > 1 || inputs[0].summary.lapses.first <= now {
                self.merge(&inputs, &passes.shedding, now)?;
            }
        }
        Ok(())
    }

    pub(crate) fn merge(
        &self,
        inputs: &[Arc<Segment>],
        shedding: &Option<Shedding>,
        now: Timestamp,
    ) -> io::Result<()> {
        // Read before the state is, so that the state holds all that was fetched to vouch for it.
        let vouched = self.vouched.load(Ordering::SeqCst);
        let generation = inputs.iter().map(|input| input.generation).max().unwrap_or_default();
        let home = &inputs[0].home;
        let mut output = Output::new(self, home.clone(), generation, now);
        let mut state = State::clone(&self.state());
        let may_expire = (generation <= vouched || home.table == Table::Buckets) && state.unopened.is_empty();
        let now = if may_expire { now } else { TimeRange::ALL.first };
        if inputs.iter().all(|input| input.summary.lapses.first > now) {
            // Only expiry looks at memtables, and a long merge would keep flushed ones in memory.
            state.memtables.clear();
        }
        let state = &state;
        let is_input = |segment: &Segment| inputs.iter().any(|input| input.number == segment.number);
        let others = state.of(&home.keyspace, home.table).filter(|segment| !is_input(segment));
        if home.table == Table::Buckets {
            let mut scan = Scan::new(&home.keyspace, home.table, &[], inputs, Access::Streaming);
            self.copy(&mut scan, &mut output, shedding, |_, series| {
                series.iter_mut().for_each(|series| series.cells.retain(|cell| cell.lapse() > now));
                Ok(())
            })?;
        } else if home.table == Table::Latest {
            // A lapsed cell may hide an older one in a segment that is not part of this merge.
            let others: Vec<_> = others.collect();
            let has_all = others.iter().all(|other| other.generation > vouched);
            let purge_until = has_all.then(|| forgotten_until(state, &home.keyspace, now));
            let mut scan = Scan::new(&home.keyspace, home.table, &[], inputs, Access::Streaming);
            let mut fresh =
                Scan::new(&home.keyspace, home.table, &state.memtables, others, Access::Streaming);
            self.copy(&mut scan, &mut output, shedding, |device, series| {
                let is_kept = |series: &Series| Some(series.cells[0].lapse()) > purge_until;
                if !series.iter().all(is_kept) {
                    // It may also hide one that came since, and then stays as long as that would.
                    for other in fresh.newest(device, &Metrics::default())? {
                        if let Ok(index) = series.binary_search_by(|series| series.metric.cmp(&other.metric))
                        {
                            series[index].cells[0].keep_until(other.cells[0].lapse());
                        }
                    }
                    series.retain(is_kept);
                }
                Ok(())
            })?;
        } else {
            let mut may_mask = vec![false; inputs.len()];
            let mut is_exposed = |other: &Summary| {
                let mut exposed = false;
                for (Segment { summary, .. }, may_mask) in
                    inputs.iter().map(|input| &**input).zip(&mut may_mask)
                {
                    if summary.lapses.first <= now && !other.has_lapsed(now) && summary.may_mask(other) {
                        (exposed, *may_mask) = (true, true);
                    }
                }
                exposed
            };
            let segments: Vec<_> = others.filter(|segment| is_exposed(&segment.summary)).collect();
            let mut memtables = state.memtables.clone();
            memtables.retain(|memtable| {
                memtable.read().keyspaces.get(&home.keyspace).is_some_and(|s| is_exposed(&s.summary))
            });
            let mut exposed = Scan::new(&home.keyspace, home.table, &memtables, segments, Access::Streaming);

            // A merge's inputs have all lapsed, or none has. Those that also mask nothing go unread.
            let needed = inputs
                .iter()
                .zip(may_mask)
                .filter(|(input, may_mask)| *may_mask || !input.summary.has_lapsed(now));
            let mut scan =
                Scan::new(&home.keyspace, home.table, &[], needed.map(|(input, _)| input), Access::Streaming);
            self.copy(&mut scan, &mut output, shedding, |device, series| {
                drop_lapsed(device, series, &mut exposed, now)
            })?;
        }
        self.install(vec![output], inputs, None)
    }

    /// Copies all of a table from `scan` to `output`, without what is deleted or shed, or what `sift` takes out.
    pub(crate) fn copy(
        &self,
        scan: &mut Scan<'_>,
        output: &mut Output<'_>,
        shedding: &Option<Shedding>,
        mut sift: impl FnMut(&DeviceId, &mut Vec<Series>) -> io::Result<()>,
    ) -> io::Result<()> {
        let home = output.home.clone();
        let mut sift = |device: &DeviceId, series: &mut Vec<Series>| {
            shedding.iter().for_each(|shedding| shedding.sift(&home, device, series));
            sift(device, series)
        };
        scan.each_device(|scan, device| self.copy_device(scan, device, output, &mut sift))
    }

    pub(crate) fn copy_device(
        &self,
        scan: &mut Scan<'_>,
        device: &DeviceId,
        output: &mut Output<'_>,
        mut sift: impl FnMut(&DeviceId, &mut Vec<Series>) -> io::Result<()>,
    ) -> io::Result<()> {
        let (deletions, table, width) =
            (self.deletions(scan.keyspace, device), scan.table, output.bucket_width());
        let copy = |mut series| {
            self.check_interrupt()?;
            sift(device, &mut series)?;
            output.has_erased |= !deletions.is_empty()
                && series.iter().flat_map(|series| &series.cells).any(|cell| deletions.cover(cell));
            leave_out(&deletions, table, width, &mut series);
            output.push(device, series).map(|()| true)
        };
        scan.visit(device, TimeRange::ALL, STEP_CELLS, copy).map(drop)
    }
}

/// Drops lapsed cells, except those that replaced a cell of `exposed`. These stay for as long as that
/// one would have, so that neither it nor a resend of it comes back.
fn drop_lapsed(
    device: &DeviceId,
    series: &mut [Series],
    exposed: &mut Scan<'_>,
    now: Timestamp,
) -> io::Result<()> {
    let (mut metrics, mut times) = (Metrics::default(), TimeRange::EMPTY);
    for series in series.iter().filter(|series| series.cells.iter().any(|cell| cell.lapse() <= now)) {
        metrics.0.insert(series.metric.clone());
        times = times.union(series.times());
    }
    if times.is_empty() {
        return Ok(());
    }
    let mut walk = exposed.walk(device, &metrics, times);
    while let Some(others) = exposed.step(&mut walk, STEP_CELLS)? {
        for other in others {
            let Ok(index) = series.binary_search_by(|series| series.metric.cmp(&other.metric)) else {
                continue;
            };
            let cells = &mut series[index].cells;
            for other in other.cells {
                if let Ok(index) = cells.binary_search_by_key(&other.time, |cell| cell.time)
                    && cells[index].stamp >= other.stamp
                {
                    cells[index].keep_until(other.lapse());
                }
            }
        }
    }
    series.iter_mut().for_each(|series| series.cells.retain(|cell| cell.lapse() > now));
    Ok(())
}

/// The time up to which history has dropped every lapsed cell. Latest may forget no more than that, or
/// it would show a late arrival that history still masks.
fn forgotten_until(state: &State, keyspace: &KeyspaceName, now: Timestamp) -> Timestamp {
    let first_lapses =
        state.of(keyspace, Table::History).map(|segment| segment.summary.lapses.first.plus_micros(-1));
    first_lapses.fold(now, Timestamp::min)
}

/// Segments of one keyspace whose merge would free at least one whole file.
fn lapsed(state: &State, vouched: u64, now: Timestamp) -> Option<Inputs> {
    let vouched_of = |of: &Segment| {
        Vec::from_iter(
            state.of(&of.home.keyspace, of.home.table).filter(|held| held.generation <= vouched).cloned(),
        )
    };
    let lapsed =
        || state.segments.iter().filter(|held| held.generation <= vouched && held.summary.has_lapsed(now));
    if let Some(first) = lapsed().find(|segment| segment.home.table != Table::Latest) {
        let mut inputs = vouched_of(first);
        inputs.retain(|segment| segment.summary.has_lapsed(now));
        return Some(at_most_one_merge(inputs));
    }
    let first = lapsed()
        .find(|segment| segment.summary.has_lapsed(forgotten_until(state, &segment.home.keyspace, now)))?;
    Some(vouched_of(first))
}

fn at_most_one_merge(mut inputs: Inputs) -> Inputs {
    inputs.truncate(MOST_INPUTS);
    inputs
}

fn shelves(state: &State, now: Timestamp) -> impl Iterator<Item = Inputs> {
    group_by(state.segments.iter().cloned(), move |segment| {
        let (home, summary) = (&segment.home, &segment.summary);
        let keep = summary.longest_keep.unwrap_or(Ttl::FOREVER);
        let last = keep.micros().map_or(summary.times.last, |keep| summary.lapses.last.plus_micros(-keep));
        (home.keyspace.clone(), home.table, Shelf::of(home.table, home.bucket, last, keep, now))
    })
}

fn group_by<K: Ord>(
    segments: impl Iterator<Item = Arc<Segment>>,
    key: impl Fn(&Segment) -> K,
) -> impl Iterator<Item = Inputs> {
    let mut groups = BTreeMap::<K, Inputs>::new();
    segments.for_each(|segment| groups.entry(key(&segment)).or_default().push(segment));
    groups.into_values()
}
