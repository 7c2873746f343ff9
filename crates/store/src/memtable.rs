//! Readings that are in the commit log and not yet in a segment.

use std::collections::BTreeMap;

use longhaul_codec::{DeviceReadings, Readings, Series};
use longhaul_core::{BucketWidth, Cell, DeviceId, KeyspaceName, MetricName, Text, Timestamp, Value};
use smallvec::SmallVec;

use crate::commit::Content;
use crate::summary::Summary;
use crate::tables::{BUCKET_METRIC, buckets_of, latest_of};
use crate::{Destination, Table};

const SERIES_BYTES: usize = size_of::<(MetricName, FreshSeries)>();
/// A B-tree allocates room for eleven entries at a time.
const DEVICE_BYTES: usize = 11 * SERIES_BYTES + size_of::<FreshDevice>();

#[derive(Default)]
pub(crate) struct Memtable {
    pub(crate) keyspaces: BTreeMap<KeyspaceName, Shard>,
    pub(crate) bytes: usize,
    pub(crate) first_arrival: Option<Timestamp>,
}

/// One keyspace's part of a memtable.
pub(crate) struct Shard {
    pub(crate) bucket: BucketWidth,
    pub(crate) devices: BTreeMap<DeviceId, FreshDevice>,
    /// Of history.
    pub(crate) summary: Summary,
}

#[derive(Default)]
pub(crate) struct FreshDevice {
    series: BTreeMap<MetricName, FreshSeries>,
    buckets: Runs,
}

#[derive(Default)]
struct FreshSeries {
    history: Runs,
    latest: Option<Cell>,
}

/// Cells in order extend the last run. A late one begins a new run, and runs merge as they come near
/// each other in length, so no order of arrival costs more than n log n.
#[derive(Default)]
struct Runs(SmallVec<Vec<Cell>, 1>);

impl Memtable {
    pub(crate) fn insert(&mut self, destination: &Destination, content: Content, now: Timestamp) {
        match content {
            Content::Arrived(readings) => self.insert_into(&Table::ALL, destination, readings, now),
            Content::Tables(tables) => {
                for (table, readings) in tables {
                    self.insert_into(&[table], destination, readings, now);
                }
            }
        }
    }

    /// With history among `tables`, the others take what follows from it.
    fn insert_into(
        &mut self,
        tables: &[Table],
        destination: &Destination,
        readings: Readings,
        now: Timestamp,
    ) {
        let Destination { keyspace, bucket } = destination.clone();
        let new_shard = || Shard { bucket, devices: BTreeMap::new(), summary: Summary::default() };
        let shard = self.keyspaces.entry(keyspace).or_insert_with(new_shard);
        self.first_arrival.get_or_insert(now);
        let [history, latest, buckets] = Table::ALL.map(|table| tables.contains(&table));
        for DeviceReadings { device, series } in readings.devices {
            let held = shard.devices.entry(device).or_insert_with_key(|device| {
                self.bytes += DEVICE_BYTES + device.len();
                FreshDevice::default()
            });
            if buckets && !history {
                series.into_iter().for_each(|series| held.buckets.insert(series.cells, &mut self.bytes));
                continue;
            } else if buckets {
                held.buckets.insert(buckets_of(&series, bucket), &mut self.bytes);
            }
            for Series { metric, cells } in series {
                let held = held.series.entry(metric).or_insert_with_key(|metric| {
                    self.bytes += SERIES_BYTES + metric.len();
                    FreshSeries::default()
                });
                self.bytes += cells.iter().map(|cell| text_bytes(&cell.value)).sum::<usize>();
                if let Some(newest) = latest.then(|| latest_of(&cells)).flatten() {
                    held.latest.get_or_insert_with(|| newest.clone()).merge(&newest);
                }
                if history {
                    shard.summary.add(&cells);
                    held.history.insert(cells, &mut self.bytes);
                }
            }
        }
    }
}

impl FreshDevice {
    /// Each run is in order of time, with one cell for each.
    pub(crate) fn runs(&self, table: Table) -> impl Iterator<Item = (&MetricName, &[Cell])> {
        let series = (table != Table::Buckets).then_some(&self.series).into_iter().flatten();
        let of_series = series.flat_map(move |(metric, held)| {
            let history = held.history.0.iter().map(Vec::as_slice).filter(move |_| table == Table::History);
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
        self.0.iter().map(Vec::capacity).sum::<usize>() * size_of::<Cell>()
    }

    fn insert(&mut self, mut cells: Vec<Cell>, bytes: &mut usize) {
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
pub(crate) fn settle(cells: &mut Vec<Cell>) {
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
