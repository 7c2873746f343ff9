//! Digests of merged cells: sums of their hashes, for each peer that shares them.
//!
//! History is summed by windows of time, which widen with their distance from the present. A window's
//! sums are kept until a write touches it or a cell in it lapses, so old data is not read again.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Bound;
use std::sync::Arc;

use longhaul_codec::Series;
use longhaul_core::{Cell, KeyspaceName, MICROS_PER_SECOND, TimeRange, Timestamp, Token, Value};
use longhaul_store::{Destination, Store, Table, Write};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::charter::Version;
use crate::layout::Range;
use crate::{Charter, NodeId};

/// Each window has a sum for each group of ranges.
pub(super) const GROUPS: usize = 32;
const NARROWEST_WINDOW_MICROS: i64 = 1 << 22;
/// Writes this recent may still be on their way to some replica.
const SETTLING_MICROS: i64 = 3 * MICROS_PER_SECOND;
/// Two rounds this far apart leave out nothing in common.
pub(super) const UNSETTLED_MICROS: i64 = 2 * (SETTLING_MICROS + NARROWEST_WINDOW_MICROS);
const STEP_CELLS: usize = 16_384;

pub(super) type Sums = [u64; GROUPS];
type ByPeer = Arc<BTreeMap<NodeId, Sums>>;

/// What two replicas compare by.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Moment {
    pub(super) now: Timestamp,
    /// Whether to compare even the writes that may be under way.
    pub(super) is_exact: bool,
}

#[derive(Default)]
pub(crate) struct Digests {
    kept: Mutex<BTreeMap<(KeyspaceName, Table), Kept>>,
}

#[derive(Default)]
struct Kept {
    /// The layout and the store's revision that they hold for.
    basis: (Version, u64),
    /// By their first and last time: the sums, and the values of `now` that they hold for.
    windows: BTreeMap<(Timestamp, Timestamp), (ByPeer, TimeRange)>,
}

/// The spans of history that a write changes.
pub(crate) struct Touch(KeyspaceName, Vec<TimeRange>);

impl Touch {
    pub(crate) fn of(write: &Write) -> Self {
        let deleted = write.mutation().deletions().iter().map(|(_, deletion)| deletion.times);
        let spans = write.history_spans().iter().copied().chain(deleted).collect();
        Self(write.destination().keyspace.clone(), spans)
    }
}

impl Moment {
    fn unsettled(self) -> TimeRange {
        if self.is_exact { TimeRange::EMPTY } else { TimeRange::at(self.now).widened(SETTLING_MICROS) }
    }

    /// In order. Each is aligned to its width, so most stay the same from one round to the next.
    pub(super) fn windows(self, table: Table) -> Vec<TimeRange> {
        if table != Table::History {
            return vec![TimeRange::ALL];
        }
        let (origin, mut windows) = (self.now.micros() & -NARROWEST_WINDOW_MICROS, Vec::new());
        for direction in [-1, 1] {
            let mut edge = origin;
            while TimeRange::ALL.contains(Timestamp::from_micros(edge)) {
                let widest = (edge.abs_diff(origin) / 2).max(NARROWEST_WINDOW_MICROS as u64).ilog2();
                let next = edge + (direction << widest.min(edge.trailing_zeros()));
                let [first, last] = [edge.min(next), edge.max(next) - 1].map(Timestamp::from_micros);
                windows.push(TimeRange { first, last });
                edge = next;
            }
        }
        windows.retain(|window| !window.overlaps(self.unsettled()));
        windows.sort_by_key(|window| window.first);
        windows
    }
}

impl Digests {
    /// Call it after the commit.
    pub(crate) fn forget(&self, touches: &[Touch]) {
        let mut kept = self.kept.lock();
        for (Touch(keyspace, spans), table) in
            touches.iter().flat_map(|touch| Table::ALL.map(|table| (touch, table)))
        {
            let Some(Kept { windows, .. }) = kept.get_mut(&(keyspace.clone(), table)) else { continue };
            windows.retain(|&(first, last), _| {
                table == Table::History && !spans.iter().any(|span| span.overlaps(TimeRange { first, last }))
            });
        }
    }

    /// For each of the moment's windows, the sums of what `node` shares with each peer. Only one thread at
    /// a time calls this.
    pub(super) fn sums(
        &self,
        store: &Store,
        (node, charter): (NodeId, &Charter),
        of: &Destination,
        table: Table,
        moment: Moment,
    ) -> io::Result<Vec<ByPeer>> {
        let (windows, key) = (moment.windows(table), (of.keyspace.clone(), table));
        let (basis, mut all) = ((charter.layout_since, store.revision(table)), self.kept.lock());
        let kept = all.entry(key.clone()).or_default();
        let mut before = std::mem::take(&mut kept.windows);
        before.retain(|_, (_, valid)| kept.basis == basis && valid.contains(moment.now));
        kept.basis = basis;
        let mut found = Vec::new();
        for window in &windows {
            // A stale window gets an entry that holds for no time. A write during the sweep removes it.
            let held = before.remove(&(window.first, window.last));
            found.push(held.as_ref().map(|(sums, _)| sums.clone()));
            kept.windows
                .insert((window.first, window.last), held.unwrap_or((Arc::default(), TimeRange::EMPTY)));
        }
        drop(all);

        let stale = Vec::from_iter((0..windows.len()).filter(|&index| found[index].is_none()));
        for run in stale.chunk_by(|&a, &b| windows[a].last.plus_micros(1) == windows[b].first) {
            let swept =
                sweep(store, (node, charter), of, table, moment, &windows[run[0]..=run[run.len() - 1]])?;
            let mut all = self.kept.lock();
            for (&index, (sums, valid)) in run.iter().zip(swept) {
                let window = (windows[index].first, windows[index].last);
                all.entry(key.clone())
                    .or_default()
                    .windows
                    .entry(window)
                    .and_modify(|entry| *entry = (sums.clone(), valid));
                found[index] = Some(sums);
            }
        }
        Ok(found.into_iter().flatten().collect())
    }
}

/// The sums of adjacent windows, and the values of `now` that each holds for.
fn sweep(
    store: &Store,
    (node, charter): (NodeId, &Charter),
    of: &Destination,
    table: Table,
    moment: Moment,
    windows: &[TimeRange],
) -> io::Result<Vec<(ByPeer, TimeRange)>> {
    let (placement, times) =
        (charter.reading().placement(&of.keyspace), windows[0].union(windows[windows.len() - 1]));
    let (mut by_range, mut valid) =
        (HashMap::<(usize, Range), u64>::new(), vec![TimeRange::ALL; windows.len()]);
    // Latest and buckets have one window, so there it is each cell that waits until it has settled.
    let unsettled = if table == Table::History { TimeRange::EMPTY } else { moment.unsettled() };
    let mut add = |device: Token, Series { metric, cells }: &Series| {
        let series = device.of_metric(metric);
        for (token, mut cells) in table.partitions(device, cells, of.bucket) {
            while let Some(first) = cells.first() {
                let index = windows.partition_point(|window| window.last < first.time);
                let (inside, valid, mut sum) =
                    (cells.partition_point(|cell| cell.time <= windows[index].last), &mut valid[index], 0u64);
                for cell in cells.split_off(..inside).unwrap_or_default() {
                    if cell.lapse() <= moment.now {
                        valid.first = valid.first.max(cell.lapse());
                    } else if unsettled.contains(cell.stamp.0) {
                        valid.last = TimeRange::EMPTY.last;
                    } else {
                        (valid.last, sum) = (
                            valid.last.min(cell.lapse().plus_micros(-1)),
                            sum.wrapping_add(hash(series, cell)),
                        );
                    }
                }
                let held = by_range.entry((index, placement.range_of(token))).or_default();
                *held = held.wrapping_add(sum);
            }
        }
    };
    store.sweep(of, table, times, |sweep| {
        let mut next = sweep.next_device(Bound::Unbounded)?;
        while let Some(device) = next {
            let token = Token::of_device(&of.keyspace, &device);
            sweep.visit(&device, times, STEP_CELLS, |series| {
                series.iter().for_each(|series| add(token, series));
                true
            })?;
            next = sweep.next_device(Bound::Excluded(&device))?;
        }
        Ok(())
    })?;
    let mut sums = vec![BTreeMap::<NodeId, Sums>::new(); windows.len()];
    for ((index, range), sum) in by_range.into_iter().filter(|&((_, range), _)| placement.owns(node, range)) {
        for peer in placement.owners(range).filter(|&peer| peer != node) {
            let held = &mut sums[index].entry(peer).or_default()[usize::from(range) % GROUPS];
            *held = held.wrapping_add(sum);
        }
    }
    Ok(sums.into_iter().map(Arc::new).zip(valid).collect())
}

#[inline]
pub(super) fn hash(series: Token, cell: &Cell) -> u64 {
    let (kind, bits) = match &cell.value {
        Value::Float(float) => (0, float.to_bits()),
        Value::Int(int) => (1, int.cast_unsigned()),
        Value::Bool(flag) => (2, u64::from(*flag)),
        Value::Text(text) => (3, xxh3_64(text.as_ref().as_bytes())),
    };
    let words = [
        cell.time.micros().cast_unsigned(),
        cell.stamp.0.micros().cast_unsigned(),
        cell.terms.to_bits(),
        bits,
    ];
    xxh3_64_with_seed(words.map(u64::to_le_bytes).as_flattened(), series.0 ^ kind)
}

pub(super) fn total(sums: &Sums) -> u64 {
    xxh3_64(sums.map(u64::to_le_bytes).as_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_windows_cover_all_of_time_and_most_outlast_a_round() {
        let windows = |seconds: i64| {
            Moment { now: Timestamp::from_seconds(1_800_000_000 + seconds), is_exact: true }
                .windows(Table::History)
        };
        for seconds in (0..100_000).step_by(997) {
            let (now, later) = (windows(seconds), windows(seconds + 30));
            assert!(now.len() < 250 && now.is_sorted_by(|a, b| a.last.plus_micros(1) == b.first));
            assert!(now[0].first <= TimeRange::ALL.first && now[now.len() - 1].last >= TimeRange::ALL.last);
            assert!(now.iter().filter(|window| !later.contains(window)).count() < 40);
        }
    }
}
