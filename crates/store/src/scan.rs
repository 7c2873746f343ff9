//! One merged view of a table across memtables and segments, for queries, flushes and merges alike.

use std::borrow::Cow;
use std::io::{self, ErrorKind};
use std::ops::{Bound, Range};
use std::sync::Arc;

use longhaul_codec::{CellList, Columns, Readings, Run, Series};
use longhaul_core::{
    Cell, Deletions, DeviceId, KeyspaceName, MetricName, Metrics, Order, TimeRange, Timestamp, Token,
};
use parking_lot::{RwLock, RwLockReadGuard};
use quick_cache::Weighter;
use smallvec::SmallVec;

use crate::Table;
use crate::memtable::{Memtable, Unpacked, settle};
use crate::segment::{Chunk, Segment};

/// Lists of sources and runs are made for each device, and most are no longer than this.
const FEW: usize = 8;

type Locked<'a> = SmallVec<RwLockReadGuard<'a, Memtable>, 2>;

/// Decoded chunks with their sizes, by segment number and chunk index.
pub(crate) type ChunkCache = quick_cache::sync::Cache<(u64, usize), (Arc<Readings>, u64), BySize>;

#[derive(Clone)]
pub(crate) struct BySize;

impl Weighter<(u64, usize), (Arc<Readings>, u64)> for BySize {
    fn weight(&self, _: &(u64, usize), (_, size): &(Arc<Readings>, u64)) -> u64 {
        *size
    }
}

/// Where a scan gets its chunks.
#[derive(Clone, Copy)]
pub(crate) enum Access<'a> {
    Cached(&'a ChunkCache),
    /// A chunk that is not in the cache is [`ErrorKind::WouldBlock`].
    CachedOnly(&'a ChunkCache),
    /// For a pass over whole files, which would only flush the cache.
    Streaming,
}

pub(crate) struct Scan<'a> {
    pub(crate) keyspace: &'a KeyspaceName,
    pub(crate) table: Table,
    memtables: &'a [Arc<RwLock<Memtable>>],
    sources: Vec<Source<'a>>,
    access: Access<'a>,
    /// What the memtables hold packed of the device that was met last, after so many writes to it.
    unpacked: (Option<(DeviceId, u64)>, Unpacked),
}

struct Source<'a> {
    segment: &'a Segment,
    /// The chunk that was used last. The cache alone might drop it between two steps.
    held: Option<(usize, Arc<Readings>)>,
}

/// A scan's way through one device's cells.
pub(crate) struct Walk<'a> {
    device: &'a DeviceId,
    metrics: &'a Metrics,
    order: Order,
    remaining: TimeRange,
    /// If set, spans of time in which all cells have lapsed by then are passed over.
    live_at: Option<Timestamp>,
    /// These times are never passed over.
    masking: TimeRange,
    /// Those that may hold the device, each with its chunks that may.
    sources: SmallVec<(usize, Range<usize>), FEW>,
}

impl<'a> Scan<'a> {
    pub(crate) fn new(
        keyspace: &'a KeyspaceName,
        table: Table,
        memtables: &'a [Arc<RwLock<Memtable>>],
        segments: impl IntoIterator<Item = &'a Arc<Segment>>,
        access: Access<'a>,
    ) -> Self {
        let own = segments
            .into_iter()
            .filter(|segment| segment.home.table == table && segment.home.keyspace == *keyspace);
        Self {
            keyspace,
            table,
            memtables,
            sources: own.map(|segment| Source { segment, held: None }).collect(),
            access,
            unpacked: Default::default(),
        }
    }

    /// The first device from `bound` on.
    pub(crate) fn next_device(&mut self, bound: Bound<&str>) -> io::Result<Option<DeviceId>> {
        let is_passed = |device: &str| match bound {
            Bound::Included(first) => device < first,
            Bound::Excluded(last) => device <= last,
            Bound::Unbounded => false,
        };
        let mut found: Option<DeviceId> = None;
        let mut offer = |device: &DeviceId| {
            if found.as_ref().is_none_or(|found| device < found) {
                found = Some(device.clone());
            }
        };
        for memtable in self.memtables {
            let memtable = memtable.read();
            if let Some(device) =
                memtable.keyspaces.get(self.keyspace).and_then(|shard| shard.next_device(bound))
            {
                offer(device);
            }
        }
        for source in &mut self.sources {
            let chunks = &source.segment.chunks;
            let is_next =
                |&index: &usize| is_passed(&chunks[index].first.0) && !is_passed(&chunks[index].last.0);
            let held = source.held.as_ref().map(|(index, _)| *index).filter(is_next);
            let index = held.unwrap_or_else(|| chunks.partition_point(|chunk| is_passed(&chunk.last.0)));
            match source.segment.chunks.get(index) {
                Some(chunk) if !is_passed(&chunk.first.0) => offer(&chunk.first.0),
                Some(_) => {
                    let devices = &source.load(index, self.access)?.devices;
                    offer(&devices[devices.partition_point(|held| is_passed(&held.device))].device);
                }
                None => {}
            }
        }
        Ok(found)
    }

    pub(crate) fn each_device(
        &mut self,
        mut visit: impl FnMut(&mut Self, &DeviceId) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut next = self.next_device(Bound::Unbounded)?;
        while let Some(device) = next {
            visit(self, &device)?;
            next = self.next_device(Bound::Excluded(&device))?;
        }
        Ok(())
    }

    pub(crate) fn walk<'w>(&self, device: &'w DeviceId, metrics: &'w Metrics, times: TimeRange) -> Walk<'w> {
        let token = Token::of_device(self.keyspace, device);
        let sources = self.sources.iter().enumerate().filter_map(|(source, Source { segment, held })| {
            // A pass over all devices mostly stays in its chunk, and then needs neither a filter nor a search.
            let spans = |chunk: &Chunk| chunk.first.0 < *device && *device < chunk.last.0;
            match held {
                &Some((index, _)) if spans(&segment.chunks[index]) => Some((source, index..index + 1)),
                _ => segment.may_hold(token, metrics, times).then(|| (source, segment.chunks_around(device))),
            }
        });
        Walk {
            device,
            metrics,
            order: Order::OldestFirst,
            remaining: times,
            live_at: None,
            masking: TimeRange::EMPTY,
            sources: sources.collect(),
        }
    }

    /// The merged cells of the walk's next span of time: about `wanted` of them, perhaps none.
    pub(crate) fn step(&mut self, walk: &mut Walk<'_>, wanted: usize) -> io::Result<Option<Vec<Series>>> {
        let mut series = Vec::new();
        let keep = |metric: &MetricName, cells: Cow<'_, [Cell]>| {
            let cells = match cells {
                Cow::Borrowed(cells) => cells.into(),
                Cow::Owned(cells) => cells.into(),
            };
            series.push(Series { metric: metric.clone(), cells })
        };
        Ok(self.step_in_place(walk, wanted, keep)?.then_some(series))
    }

    /// Shows `visit` those cells, series by series and where they lie, unless the walk has ended. A step
    /// decodes one chunk of each segment at most, so memory does not grow with the walk's length.
    pub(crate) fn step_in_place(
        &mut self,
        walk: &mut Walk<'_>,
        wanted: usize,
        visit: impl FnMut(&MetricName, Cow<'_, [Cell]>),
    ) -> io::Result<bool> {
        let Some((mut span, overlapping)) = self.next_span(walk) else { return Ok(false) };
        let chunks =
            overlapping.into_iter().map(|(source, index)| self.sources[source].load(index, self.access));
        let chunks: SmallVec<_, FEW> = chunks.collect::<io::Result<_>>()?;

        let memtables = self.lock_for(walk.device);
        let stored = chunks.iter().filter_map(|chunk| {
            let found = chunk.devices.binary_search_by(|held| held.device.cmp(walk.device));
            found.ok().map(|index| &chunk.devices[index].series)
        });
        let stored = stored.flatten().map(|series| (&series.metric, &series.cells[..]));
        let fresh = self.fresh_runs(&memtables, walk.device);
        let wanted_runs = stored.chain(fresh).filter(|(metric, _)| walk.metrics.wants(metric));
        let mut runs = Vec::with_capacity(4 * FEW);
        let spanned = wanted_runs.map(|(metric, cells)| (metric, &cells[Series::span(cells, span)]));
        spanned.filter(|(_, cells)| !cells.is_empty()).for_each(|run| runs.push(run));

        let share = (wanted / runs.len().max(1)).max(16);
        for (_, cells) in runs.iter().filter(|(_, cells)| cells.len() > share) {
            let index = if walk.order == Order::OldestFirst { share } else { cells.len() - 1 - share };
            span = span.intersection(walk.order.up_to(TimeRange::at(cells[index].time)));
        }
        walk.remaining = walk.remaining.intersection(walk.order.beyond(span));
        merge_runs(runs, span, visit);
        Ok(true)
    }

    /// Where the next span lies in one chunk alone, nothing need be merged, so its live readings are shown
    /// as columns and no cell is made. Says whether this was such a step.
    pub(crate) fn step_by_columns(
        &mut self,
        walk: &mut Walk<'_>,
        (now, deletions): (Timestamp, &Deletions),
        visit: impl FnMut(&MetricName, Run<'_>),
    ) -> io::Result<bool> {
        let Some((span, overlapping)) = self.next_span(walk) else { return Ok(false) };
        let is_fresh = {
            let memtables = self.lock_for(walk.device);
            self.fresh_runs(&memtables, walk.device).any(|(_, cells)| !Series::span(cells, span).is_empty())
        };
        let (&[(source, index)], Access::Cached(cache)) = (&overlapping[..], self.access) else {
            return Ok(false);
        };
        let Source { segment, held } = &self.sources[source];
        let is_decoded = held.as_ref().is_some_and(|(held, _)| *held == index)
            || cache.contains_key(&(segment.number, index));
        if is_decoded || is_fresh || deletions.within(span).next().is_some() {
            return Ok(false);
        }
        let is_done = segment.with_blocks(index, |blocks| match blocks {
            [only] => Columns::find(only)?.visit_live((walk.device, walk.metrics), span, now, visit),
            _ => Ok(false),
        })?;
        if is_done {
            walk.remaining = walk.remaining.intersection(walk.order.beyond(span));
        }
        Ok(is_done)
    }

    /// Holds the memtables still, with what they have of the device unpacked.
    fn lock_for(&mut self, device: &DeviceId) -> Locked<'a> {
        let memtables: Locked<'a> = self.memtables.iter().map(|memtable| memtable.read()).collect();
        let shards = || memtables.iter().filter_map(|memtable| memtable.keyspaces.get(self.keyspace));
        let version = Some((device.clone(), shards().map(|shard| shard.writes_to(device)).sum()));
        if self.unpacked.0 != version {
            let mut unpacked = Unpacked::default();
            shards().for_each(|shard| shard.unpack(device, &mut unpacked));
            self.unpacked = (version, unpacked);
        }
        memtables
    }

    fn fresh_runs<'s>(
        &'s self,
        memtables: &'s Locked<'_>,
        device: &'s DeviceId,
    ) -> impl Iterator<Item = (&'s MetricName, &'s [Cell])> {
        let shards = memtables.iter().filter_map(|memtable| memtable.keyspaces.get(self.keyspace));
        shards.flat_map(|shard| shard.sorted_runs(device, self.table)).chain(self.unpacked.1.runs(self.table))
    }

    /// The times up to the end of the first chunk to end, and the sources and chunks that reach into them.
    fn next_span(&self, walk: &mut Walk<'_>) -> Option<(TimeRange, SmallVec<(usize, usize), FEW>)> {
        self.pass_lapsed(walk);
        if walk.remaining.is_empty() {
            return None;
        }
        let next_chunk = |(source, among): &(usize, Range<usize>)| {
            let chunks = self.sources[*source].segment.chunks_of(walk.device, walk.remaining, among.clone());
            Some((*source, walk.first(chunks)?))
        };
        let next_chunks: SmallVec<_, FEW> = walk.sources.iter().filter_map(next_chunk).collect();
        let span = next_chunks
            .iter()
            .fold(walk.remaining, |span, (_, (_, times))| span.intersection(walk.order.up_to(*times)));
        let overlapping = next_chunks.into_iter().filter(|(_, (_, times))| times.overlaps(span));
        Some((span, overlapping.map(|(source, (index, _))| (source, index)).collect()))
    }

    /// Shows `visit` all of a device's cells in `times`, about `wanted` at once, until it returns `false`.
    /// Says whether it saw them all.
    pub(crate) fn visit(
        &mut self,
        device: &DeviceId,
        times: TimeRange,
        wanted: usize,
        mut visit: impl FnMut(Vec<Series>) -> io::Result<bool>,
    ) -> io::Result<bool> {
        let all = Metrics::default();
        if self.table == Table::Latest {
            return visit(self.newest(device, &all)?);
        }
        let mut walk = self.walk(device, &all, times);
        while let Some(series) = self.step(&mut walk, wanted)? {
            if !visit(series)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The device's latest partition: one cell for each series.
    pub(crate) fn newest(&mut self, device: &DeviceId, metrics: &Metrics) -> io::Result<Vec<Series>> {
        let (mut walk, mut all) = (self.walk(device, metrics, TimeRange::ALL), Vec::<Series>::new());
        let mut keep = |metric: &MetricName, cells: Cow<'_, [Cell]>| {
            all.push(Series { metric: metric.clone(), cells: cells[..].into() })
        };
        while self.step_in_place(&mut walk, usize::MAX, &mut keep)? {}
        all.sort_by(|a, b| a.metric.cmp(&b.metric));
        all.dedup_by(|later, kept| {
            let same_series = later.metric == kept.metric;
            if same_series {
                kept.cells.append(&mut later.cells);
            }
            same_series
        });
        for series in &mut all {
            while let [.., kept, other] = &mut series.cells[..] {
                kept.merge(other);
                series.cells.pop();
            }
        }
        Ok(all)
    }

    /// Lapsed cells matter only where they may mask live ones, so the walk can jump to the next live chunk.
    fn pass_lapsed(&self, walk: &mut Walk<'_>) {
        let Some(now) = walk.live_at else { return };
        let stored = walk.sources.iter().map(|(source, among)| (self.sources[*source].segment, among));
        let stored =
            stored.filter(|(segment, _)| !segment.summary.has_lapsed(now)).filter_map(|(segment, among)| {
                let chunks = segment.chunks_of(walk.device, walk.remaining, among.clone());
                walk.first(chunks.filter(|&(index, _)| segment.chunks[index].last_lapse > now))
                    .map(|(_, times)| times)
            });
        let fresh = self.memtables.iter().filter_map(|memtable| {
            let memtable = memtable.read();
            let shard =
                memtable.keyspaces.get(self.keyspace).filter(|shard| !shard.summary.has_lapsed(now))?;
            Some(shard.summary.times)
                .filter(|times| times.overlaps(walk.remaining) && shard.holds(walk.device))
        });
        let masking = Some(walk.masking).filter(|times| times.overlaps(walk.remaining));
        let onward = stored
            .chain(fresh)
            .chain(masking)
            .map(|times| walk.order.onward_from(times))
            .fold(TimeRange::EMPTY, TimeRange::union);
        walk.remaining = walk.remaining.intersection(onward);
    }
}

impl Walk<'_> {
    /// A walk for a reader, who has no use for what has lapsed by `live_at`, except in `masking`.
    pub(crate) fn for_reader(self, order: Order, live_at: Option<Timestamp>, masking: TimeRange) -> Self {
        Self { order, live_at, masking, ..self }
    }

    fn first<T>(&self, mut in_time_order: impl DoubleEndedIterator<Item = T>) -> Option<T> {
        if self.order == Order::OldestFirst { in_time_order.next() } else { in_time_order.next_back() }
    }

    pub(crate) fn remaining(&self) -> TimeRange {
        self.remaining
    }
}

impl Source<'_> {
    fn load(&mut self, index: usize, access: Access<'_>) -> io::Result<Arc<Readings>> {
        if let Some((_, chunk)) = self.held.as_ref().filter(|(held, _)| *held == index) {
            return Ok(chunk.clone());
        }
        let key = (self.segment.number, index);
        let read = || self.segment.read_chunk(index).map(Arc::new);
        let chunk = match access {
            Access::Streaming => read()?,
            Access::CachedOnly(cache) => cache.get(&key).ok_or(ErrorKind::WouldBlock)?.0,
            Access::Cached(cache) => {
                let sized = || read().map(|chunk| (chunk.clone(), chunk.size() as u64));
                cache.get_or_insert_with(&key, sized)?.0
            }
        };
        self.held = Some((index, chunk.clone()));
        Ok(chunk)
    }
}

fn merge_runs(
    mut runs: Vec<(&MetricName, &[Cell])>,
    span: TimeRange,
    mut visit: impl FnMut(&MetricName, Cow<'_, [Cell]>),
) {
    runs.retain_mut(|(_, cells)| {
        *cells = &cells[Series::span(cells, span)];
        !cells.is_empty()
    });
    runs.sort_by_key(|(metric, cells)| (*metric, cells[0].time));
    for runs in runs.chunk_by(|a, b| a.0 == b.0) {
        if let [(metric, only)] = runs {
            visit(metric, Cow::Borrowed(only));
        } else {
            let mut cells = Vec::with_capacity(runs.iter().map(|(_, run)| run.len()).sum());
            runs.iter().for_each(|(_, run)| cells.extend_from_slice(run));
            let mut cells = CellList::from(cells);
            settle(&mut cells);
            visit(runs[0].0, cells.into_vec().into());
        }
    }
}
