//! Readings that are in the commit log and not yet in a segment.
//!
//! A fleet writes a little to each of many devices. So small writes are only appended to their device's
//! [`Packed`] bytes, and are sorted into its series once enough have gathered.

mod packed;
mod sorted;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use foldhash::HashMap;
use longhaul_codec::{DeviceReadings, Readings};
use longhaul_core::{BucketWidth, Cell, DeviceId, KeyspaceName, MetricName, Timestamp};

use crate::commit::Content;
use crate::summary::Summary;
use crate::{Destination, Table};
pub(crate) use packed::Unpacked;
use packed::{MetricNumbers, Packed};
use sorted::Sorted;
pub(crate) use sorted::settle;

/// With the room that the map and the set keep free.
const DEVICE_BYTES: usize = 3 * (size_of::<(DeviceId, FreshDevice)>() + size_of::<DeviceId>()) / 2;

#[derive(Default)]
pub(crate) struct Memtable {
    pub(crate) keyspaces: BTreeMap<KeyspaceName, Shard>,
    pub(crate) bytes: usize,
    pub(crate) first_arrival: Option<Timestamp>,
}

/// One keyspace's part of a memtable.
pub(crate) struct Shard {
    pub(crate) bucket: BucketWidth,
    /// Of history.
    pub(crate) summary: Summary,
    devices: HashMap<DeviceId, FreshDevice>,
    names: BTreeSet<DeviceId>,
    metrics: MetricNumbers,
}

#[derive(Default)]
struct FreshDevice {
    writes: u64,
    packed: Packed,
    sorted: Option<Box<Sorted>>,
}

/// The tables that cells are for.
#[derive(Clone, Copy, PartialEq)]
enum Feed {
    /// History, and what follows from it in the others.
    All,
    Only(Table),
}

impl Feed {
    fn reaches(self, table: Table) -> bool {
        self == Self::All || self == Self::Only(table)
    }
}

impl Memtable {
    pub(crate) fn insert(&mut self, destination: &Destination, content: Content, now: Timestamp) {
        let Destination { keyspace, bucket } = destination.clone();
        let shard = self.keyspaces.entry(keyspace).or_insert_with(|| {
            let (summary, devices, names, metrics) = Default::default();
            Shard { bucket, summary, devices, names, metrics }
        });
        self.first_arrival.get_or_insert(now);
        match content {
            Content::Arrived(readings) => shard.insert(Feed::All, readings, &mut self.bytes),
            Content::Tables(tables) => {
                for (table, readings) in tables {
                    shard.insert(Feed::Only(table), readings, &mut self.bytes);
                }
            }
        }
    }
}

impl Shard {
    pub(crate) fn holds(&self, device: &DeviceId) -> bool {
        self.devices.contains_key(device)
    }

    pub(crate) fn next_device(&self, bound: Bound<&str>) -> Option<&DeviceId> {
        self.names.range::<str, _>((bound, Bound::Unbounded)).next()
    }

    /// What was unpacked holds until this changes.
    pub(crate) fn writes_to(&self, device: &DeviceId) -> u64 {
        self.devices.get(device).map_or(0, |held| held.writes)
    }

    pub(crate) fn unpack(&self, device: &DeviceId, into: &mut Unpacked) {
        self.devices.get(device).inspect(|held| held.packed.unpack(&self.metrics, self.bucket, into));
    }

    /// Each run is in order of time, with one cell for each.
    pub(crate) fn sorted_runs(
        &self,
        device: &DeviceId,
        table: Table,
    ) -> impl Iterator<Item = (&MetricName, &[Cell])> {
        let sorted = self.devices.get(device).and_then(|held| held.sorted.as_deref());
        sorted.into_iter().flat_map(move |sorted| sorted.runs(table))
    }

    fn insert(&mut self, feed: Feed, readings: Readings, bytes: &mut usize) {
        for DeviceReadings { device, series } in readings.devices {
            let held = self.devices.entry(device).or_insert_with_key(|device| {
                *bytes += DEVICE_BYTES + device.len();
                self.names.insert(device.clone());
                FreshDevice::default()
            });
            held.writes += 1;
            if feed.reaches(Table::History) {
                series.iter().for_each(|series| self.summary.add(&series.cells));
            }
            if !Packed::suits(&series) {
                held.sorted(bytes).insert(feed, series, self.bucket, bytes);
                continue;
            }
            held.packed.push(feed, &series, &mut self.metrics, bytes);
            for (feed, series) in held.packed.take_if_full(&self.metrics) {
                held.sorted(bytes).insert(feed, vec![series], self.bucket, bytes);
            }
        }
    }
}

impl FreshDevice {
    fn sorted(&mut self, bytes: &mut usize) -> &mut Sorted {
        self.sorted.get_or_insert_with(|| {
            *bytes += Sorted::EMPTY_BYTES;
            Box::default()
        })
    }
}
