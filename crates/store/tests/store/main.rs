//! The store on a fake disk, with limits so small that it flushes, rolls and merges all the time.

#![cfg(test)]

mod deletes;
mod expiry;
mod golden;
mod model;
mod power_cuts;
mod reads;
mod replicas;

use std::io;
use std::path::Path;
use std::sync::Arc;

use longhaul_codec::{Block, ReadingsBuilder};
use longhaul_core::*;
use longhaul_log::FakeDisk;
use longhaul_store::{Cells, Destination, Limits, Reader, Store, Table, Wait, Write};

const START: i64 = 1_800_000_000;
const TINY: Limits =
    Limits { memtable_bytes: 8 << 10, cache_bytes: 32 << 10, chunk_bytes: 1 << 10, log_segment_bytes: 500 };

fn open(disk: &FakeDisk, limits: Limits) -> Store {
    Store::open(Arc::new(disk.clone()), Path::new("/store"), limits).unwrap()
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_seconds(seconds)
}

/// One written value. Times, stamps and TTLs are in seconds.
#[derive(Clone, Debug)]
struct Put {
    device: String,
    metric: String,
    time: i64,
    stamp: i64,
    ttl: Option<u64>,
    value: Value<Text>,
}

fn put(device: &str, metric: &str, time: i64, value: i64) -> Put {
    Put {
        device: device.into(),
        metric: metric.into(),
        time,
        stamp: time,
        ttl: None,
        value: Value::Int(value),
    }
}

fn destination() -> Destination {
    Destination { keyspace: KeyspaceName::default(), bucket: "1m".parse().unwrap() }
}

fn write(puts: impl IntoIterator<Item = Put>, now: i64) -> Write {
    let mut builder = ReadingsBuilder::default();
    for put in puts {
        let (device, metric) = (builder.device(&put.device).unwrap(), builder.metric(&put.metric).unwrap());
        let terms = Terms::asking(put.ttl.map(|ttl| Ttl::from_seconds(ttl).unwrap()));
        builder.push(
            device,
            metric,
            Cell { time: at(put.time), stamp: Stamp(at(put.stamp)), terms, value: put.value },
        );
    }
    Write::admit(destination(), Block::encode(builder.finish()), Ttl::FOREVER, at(now)).0
}

fn commit(store: &Store, puts: impl IntoIterator<Item = Put>, now: i64) -> io::Result<()> {
    store.commit(vec![write(puts, now)], at(now))
}

fn delete(store: &Store, device: &str, times: TimeRange, now: i64) -> io::Result<()> {
    let deletions = vec![(device.parse().unwrap(), Deletion { times, stamp: Stamp(at(now)) })];
    store.commit(vec![Write::encode(destination(), Cells { deletions, ..Cells::default() })], at(now))
}

fn read<T>(store: &Store, read: impl FnOnce(Reader<'_>) -> T) -> T {
    read(Reader { store, from: &destination(), owns: None, wait: Wait::ForDisk })
}

fn page(store: &Store, query: &RangeQuery, now: i64) -> io::Result<Page<Held>> {
    read(store, |reader| reader.history(query, false, at(now)))
}

fn all_of(device: &str, limit: usize) -> RangeQuery {
    let device = device.parse().unwrap();
    RangeQuery {
        device,
        metrics: Metrics::default(),
        times: TimeRange::ALL,
        order: Order::OldestFirst,
        after: None,
        limit,
    }
}

/// Every page of a range.
fn history(store: &Store, mut query: RangeQuery, now: i64) -> Vec<Held> {
    let mut readings = Vec::new();
    loop {
        let page = page(store, &query, now).unwrap();
        assert!(page.readings.len() <= query.limit);
        query.after = page.readings.last().map(|last| (last.cell.time, last.metric.clone()));
        readings.extend(page.readings);
        if !page.more {
            return readings;
        }
    }
}

fn range(store: &Store, query: RangeQuery, now: i64) -> Vec<Reading> {
    history(store, query, now).into_iter().map(Reading::from).collect()
}

/// Every page of latest. A cell that cannot be shown, and has not lapsed, sends its reader to history.
fn latest(store: &Store, devices: Devices, limit: usize, now: i64) -> Vec<Reading> {
    let shown = |held: Held| {
        let is_deleted = store.deletions(&KeyspaceName::default(), &held.device).cover(&held.cell);
        if held.cell.lapse() <= at(now) || (held.cell.stands_as_latest(at(now)) && !is_deleted) {
            return Some(held).filter(|held| held.cell.is_live(at(now)));
        }
        let (metrics, times) =
            (Metrics([held.metric].into()), TimeRange { last: held.cell.time, ..TimeRange::ALL });
        let earlier = history(store, RangeQuery { metrics, times, ..all_of(&held.device, 1000) }, now);
        earlier.into_iter().rfind(|held| !held.cell.terms.is_ahead())
    };
    let (mut query, mut readings) =
        (LatestQuery { devices, metrics: Metrics::default(), after: None, limit }, Vec::new());
    loop {
        let page = read(store, |reader| reader.latest(&query)).unwrap();
        query.after = page.readings.last().map(|last| (last.device.clone(), last.metric.clone()));
        readings.extend(page.readings.into_iter().filter_map(shown).map(Reading::from));
        if !page.more {
            return readings;
        }
    }
}

fn latest_values(store: &Store, now: i64) -> Vec<Value<Text>> {
    latest(store, Devices::Prefix(String::new()), 100, now).into_iter().map(|reading| reading.value).collect()
}

fn merge_all(store: &Store, now: i64) -> io::Result<()> {
    while store.merge_once(at(now))? {}
    Ok(())
}
