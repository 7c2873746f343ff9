//! One device's cells by series, in runs that are in order of time.

use std::collections::BTreeMap;

use longhaul_codec::{CellList, Series};
use longhaul_core::{BucketWidth, Cell, MetricName, Text, Value};
use smallvec::SmallVec;

use super::Feed;
use crate::Table;
use crate::tables::{BUCKET_METRIC, buckets_of, latest_of};

const SERIES_BYTES: usize = size_of::<(MetricName, SortedSeries)>();

#[derive(Default)]
pub(super) struct Sorted {
    series: BTreeMap<MetricName, SortedSeries>,
    buckets: Runs,
}

#[derive(Default)]
struct SortedSeries {
    history: Runs,
    latest: Option<Cell>,
}

/// Cells in order extend the last run. A late one begins a new run, and runs merge as they come near
/// each other in length, so no order of arrival costs more than n log n.
#[derive(Default)]
struct Runs(SmallVec<CellList, 1>);

impl Sorted {
    /// A B-tree allocates room for eleven entries at a time.
    pub(super) const EMPTY_BYTES: usize = 11 * SERIES_BYTES + size_of::<Self>();

    pub(super) fn insert(&mut self, feed: Feed, series: Vec<Series>, width: BucketWidth, bytes: &mut usize) {
        match feed {
            Feed::Only(Table::Buckets) => {
                return series.into_iter().for_each(|series| self.buckets.insert(series.cells, bytes));
            }
            Feed::All => self.buckets.insert(buckets_of(&series, width), bytes),
            Feed::Only(_) => {}
        }
        for Series { metric, cells } in series {
            let held = self.series.entry(metric).or_insert_with_key(|metric| {
                *bytes += SERIES_BYTES + metric.len();
                SortedSeries::default()
            });
            *bytes += cells.iter().map(|cell| text_bytes(&cell.value)).sum::<usize>();
            if let Some(newest) = feed.reaches(Table::Latest).then(|| latest_of(&cells)).flatten() {
                held.latest.get_or_insert_with(|| newest.clone()).merge(&newest);
            }
            if feed.reaches(Table::History) {
                held.history.insert(cells, bytes);
            }
        }
    }

    pub(super) fn runs(&self, table: Table) -> impl Iterator<Item = (&MetricName, &[Cell])> {
        let series = (table != Table::Buckets).then_some(&self.series).into_iter().flatten();
        let of_series = series.flat_map(move |(metric, held)| {
            let history = held.history.0.iter().map(|run| &run[..]).filter(move |_| table == Table::History);
            history
                .chain((table == Table::Latest).then_some(held.latest.as_slice()))
                .map(move |run| (metric, run))
        });
        let buckets = self.buckets.0.iter().filter(move |_| table == Table::Buckets);
        of_series.chain(buckets.map(|run| (&*BUCKET_METRIC, &run[..])))
    }
}

impl Runs {
    fn reserved_bytes(&self) -> usize {
        self.0.iter().map(CellList::capacity).sum::<usize>() * size_of::<Cell>()
    }

    fn insert(&mut self, mut cells: CellList, bytes: &mut usize) {
        *bytes -= self.reserved_bytes();
        match (self.0.last_mut(), &cells[..]) {
            (Some(last), [first, ..]) if last[last.len() - 1].time < first.time => last.append(&mut cells),
            (Some(last), [only]) if last[last.len() - 1].time == only.time => {
                last.last_mut().expect("no run is empty").merge(only);
            }
            _ => self.0.push(cells),
        }
        while let [.., older, newer] = &mut self.0[..]
            && older.len() <= 2 * newer.len()
        {
            older.append(newer);
            settle(older);
            self.0.pop();
        }
        *bytes += self.reserved_bytes();
    }
}

/// With the text's own header and allocations.
fn text_bytes(value: &Value<Text>) -> usize {
    if let Value::Text(text) = value { 64 + text.as_ref().len() } else { 0 }
}

/// Turns runs that were put end to end into one, by the merge rule.
pub(crate) fn settle(cells: &mut CellList) {
    if cells.is_sorted_by(|a, b| a.time < b.time) {
        return;
    }
    cells.sort_by_key(|cell| cell.time);
    cells.dedup_by(|other, kept| {
        let same_reading = other.time == kept.time;
        if same_reading {
            kept.merge(other);
        }
        same_reading
    });
}
