//! Aggregates, in parts that replicas can compute and a coordinator can add up.
//!
//! A *slice* is the share that a window has of one UTC day. A replica always finishes the slice that it has begun,
//! so two replicas' slices can be compared even if they stop at different places.

mod tally;
mod windows;

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Range;

use longhaul_codec::Run;
use longhaul_core::{
    Bucket, BucketWidth, DeviceId, Filter, MetricName, Metrics, Order, PAGE_TEXT_BYTES, Page, RangeQuery,
    Text, TimeRange, Timestamp, Value,
};
use serde::{Deserialize, Serialize};

pub use tally::{Aggregate, Tally};
pub use windows::{Period, Step, Windows};

const PAGE_READINGS: usize = 16_384;
/// Bounds the time that one answer takes.
const MOST_PAGES: usize = 32;

/// The tallies of one device's live readings that pass a filter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TallyQuery {
    pub device: DeviceId,
    pub metrics: Metrics,
    pub times: TimeRange,
    pub order: Order,
    pub filter: Filter,
    pub windows: Windows,
    pub aggregate: Aggregate,
    /// About how many tallies are enough.
    pub limit: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tallies {
    /// By the start of their slice, and by metric.
    pub slices: BTreeMap<(Timestamp, MetricName), Tally>,
    /// The times of the query that are still to be asked for.
    pub rest: TimeRange,
    text_bytes: usize,
}

impl TallyQuery {
    pub fn slice_around(&self, time: Timestamp) -> TimeRange {
        let day = BucketWidth::default();
        self.windows.around(time).intersection(Bucket::of(time, day).times(day))
    }

    /// The readings that it draws on.
    pub fn range(&self) -> RangeQuery {
        let Self { device, metrics, times, order, .. } = self.clone();
        RangeQuery { device, metrics, times, order, after: None, limit: PAGE_READINGS.min(16 * self.limit) }
    }

    pub fn add_run(&self, tallies: &mut Tallies, metric: &MetricName, run: &Run<'_>, is_digested: bool) {
        let (into, at) = ((tallies, metric, is_digested), |micros: &i64| Timestamp::from_micros(*micros));
        match *run {
            Run::Cells(cells) => self.add_sorted(into, cells, |cell| cell.time, cells, |cell| &cell.value),
            Run::Floats(times, floats)
                if matches!(self.aggregate, Aggregate::Sum | Aggregate::Avg) && self.filter.is_empty() =>
            {
                for (slice, span) in self.slices(times, at) {
                    let tally = into.0.slices.entry((slice, metric.clone())).or_default();
                    if is_digested {
                        let values = floats[span.clone()].iter().map(|float| Value::Float(*float));
                        tally.digest(times[span.clone()].iter().map(at).zip(values));
                    }
                    tally.sum_floats(&floats[span]);
                }
            }
            Run::Floats(times, floats) => {
                self.add_sorted(into, times, at, floats, |float| Value::Float(*float))
            }
            Run::Ints(times, ints) => self.add_sorted(into, times, at, ints, |int| Value::Int(*int)),
            Run::Mixed(times, values) => self.add_sorted(into, times, at, values, |value| value),
        }
    }

    /// Generic, so that each kind of column gets a loop of its own.
    fn add_sorted<'a, T, U, V: Borrow<Value<Text>>>(
        &self,
        (tallies, metric, is_digested): (&mut Tallies, &MetricName, bool),
        times: &[T],
        time_of: impl Fn(&T) -> Timestamp + Copy,
        values: &'a [U],
        value_of: impl Fn(&'a U) -> V + Copy,
    ) {
        for (slice, span) in self.slices(times, time_of) {
            let readings = times[span.clone()].iter().map(time_of).zip(values[span].iter().map(value_of));
            if self.filter.is_empty() {
                self.add(tallies, (slice, metric), readings, is_digested);
            } else {
                let passed = readings.filter(|(_, value)| self.filter.passes(value.borrow()));
                self.add(tallies, (slice, metric), passed, is_digested);
            }
        }
    }

    /// The start of each slice that sorted `times` reach into, and where its own lie among them.
    fn slices<T>(
        &self,
        times: &[T],
        time_of: impl Fn(&T) -> Timestamp,
    ) -> impl Iterator<Item = (Timestamp, Range<usize>)> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let (start, slice) = (end, self.slice_around(time_of(times.get(end)?)));
            end += times[start..].partition_point(|time| time_of(time) <= slice.last).max(1);
            Some((slice.first, start..end))
        })
    }

    /// Answers from pages of readings.
    pub async fn answer_by_pages<E, F>(&self, read: impl Fn(RangeQuery) -> F) -> Result<Tallies, E>
    where
        F: Future<Output = Result<Page, E>>,
    {
        let (mut query, times, order) = (self.range(), self.times, self.order);
        let (mut tallies, mut slice, mut previous) = (Tallies::none_yet(times), TimeRange::EMPTY, None);
        for pages in 0.. {
            let page = read(query.clone()).await?;
            for reading in &page.readings {
                let is_new_time = previous.replace(reading.time) != Some(reading.time);
                if is_new_time && (pages >= MOST_PAGES || tallies.are_enough(self)) {
                    return Ok(Tallies {
                        rest: times.intersection(order.onward_from(TimeRange::at(reading.time))),
                        ..tallies
                    });
                }
                if !slice.contains(reading.time) {
                    slice = self.slice_around(reading.time);
                }
                let passed =
                    Some((reading.time, &reading.value)).filter(|(_, value)| self.filter.passes(value));
                self.add(&mut tallies, (slice.first, &reading.metric), passed.into_iter(), false);
            }
            if !query.turn(&page) {
                break;
            }
            query.limit = PAGE_READINGS.min(2 * query.limit);
        }
        Ok(Tallies { rest: TimeRange::EMPTY, ..tallies })
    }

    #[inline]
    fn add<V: Borrow<Value<Text>>>(
        &self,
        tallies: &mut Tallies,
        (slice, metric): (Timestamp, &MetricName),
        readings: impl DoubleEndedIterator<Item = (Timestamp, V)> + Clone,
        is_digested: bool,
    ) {
        if readings.clone().next().is_some() {
            let tally = tallies.slices.entry((slice, metric.clone())).or_default();
            if is_digested {
                tally.digest(readings.clone());
            }
            tally.add(self.aggregate, readings);
            tallies.text_bytes += tally.text_len();
        }
    }
}

impl Tallies {
    pub fn none_yet(rest: TimeRange) -> Self {
        Self { slices: BTreeMap::new(), rest, text_bytes: 0 }
    }

    pub fn are_enough(&self, query: &TallyQuery) -> bool {
        self.slices.len() >= query.limit || self.text_bytes >= PAGE_TEXT_BYTES
    }

    /// Takes in the tallies of other readings, and leaves `rest` as it is.
    pub fn merge(&mut self, aggregate: Aggregate, other: Self) {
        self.text_bytes += other.text_bytes;
        for (key, tally) in other.slices {
            self.slices.entry(key).or_default().merge(aggregate, tally);
        }
    }
}
