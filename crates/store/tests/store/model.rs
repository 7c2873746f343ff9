//! Random writes, corrections, resends, TTLs, deletes, flushes, merges and restarts, against a plain map.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const DEVICES: [&str; 5] = ["a", "b", "b/1", "b/2", "c"];
const METRICS: [&str; 3] = ["x", "y", "z"];

#[derive(Default)]
struct Model {
    /// The winning write of each reading, and whether it was too far ahead when it came.
    winners: BTreeMap<(String, i64, String), (Put, bool)>,
    /// By device, with its stamp in seconds.
    deletes: Vec<(String, TimeRange, i64)>,
}

impl Model {
    fn write(&mut self, put: &Put, now: i64) {
        let rank =
            |(put, ahead): &(Put, bool)| (put.stamp, put.value.clone(), put.ttl.unwrap_or(u64::MAX), *ahead);
        let new = (put.clone(), put.time > now + 600);
        let held = self
            .winners
            .entry((put.device.clone(), put.time, put.metric.clone()))
            .or_insert_with(|| new.clone());
        if rank(&new) > rank(held) {
            *held = new;
        }
    }

    /// Whether `put` would lose to a write that has expired. The store may have forgotten that one.
    fn loses_to_expired(&self, put: &Put, now: i64) -> bool {
        let held = self.winners.get(&(put.device.clone(), put.time, put.metric.clone()));
        held.is_some_and(|(held, _)| held.stamp >= put.stamp && !is_live(held, now))
    }

    fn shows(&self, put: &Put, now: i64) -> bool {
        let deletes = |(device, times, stamp): &(String, TimeRange, i64)| {
            *device == put.device && times.contains(at(put.time)) && put.stamp <= *stamp
        };
        is_live(put, now) && !self.deletes.iter().any(deletes)
    }

    fn range(&self, query: &RangeQuery, now: i64) -> Vec<Reading> {
        let wanted = |put: &&Put| {
            put.device == *query.device
                && query.metrics.wants(&put.metric)
                && query.times.contains(at(put.time))
        };
        let puts = self.winners.values().map(|(put, _)| put).filter(wanted);
        let mut readings: Vec<_> = puts.filter(|put| self.shows(put, now)).map(reading).collect();
        if query.order == Order::NewestFirst {
            readings.reverse();
        }
        readings
    }

    fn latest(&self, prefix: &str, now: i64) -> Vec<Reading> {
        let eligible = self
            .winners
            .values()
            .filter(|(put, ahead)| !ahead && self.shows(put, now) && put.device.starts_with(prefix));
        let newest: BTreeMap<_, _> =
            eligible.map(|(put, _)| ((&put.device, &put.metric), reading(put))).collect();
        newest.into_values().collect()
    }
}

fn is_live(put: &Put, now: i64) -> bool {
    put.ttl.is_none_or(|ttl| now < put.time + ttl as i64)
}

fn reading(put: &Put) -> Reading {
    let (device, metric) = (put.device.parse().unwrap(), put.metric.parse().unwrap());
    Reading { device, metric, time: at(put.time), value: put.value.clone() }
}

fn random_put(rng: &mut Rng, earlier: &[Vec<Put>], forever: bool, now: i64) -> Put {
    let value = match rng.u8(..4) {
        0 => Value::Float(f64::from(rng.i8(..)) / 4.0),
        1 => Value::Text(rng.choice(["on", "off"]).unwrap().into()),
        _ => Value::Int(rng.i64(-3..3)),
    };
    let ttl = rng
        .choice([None, None, Some(5), Some(40), Some(300), Some(5000)])
        .unwrap()
        .or((!forever).then_some(90));
    // One in four comes from a gateway that was offline, and has an old stamp.
    let stamp = now - if rng.u8(..4) == 0 { rng.i64(0..1000) } else { 0 };
    if let Some(corrected) =
        rng.choice(earlier).and_then(|puts| rng.choice(puts)).filter(|_| rng.u8(..4) == 0)
    {
        return Put { stamp, ttl, value, ..corrected.clone() };
    }
    let time = now + rng.choice([-3, -3, -3, -60, -2000, 620]).unwrap() + rng.i64(-30..30);
    Put { stamp, ttl, value, ..put(rng.choice(DEVICES).unwrap(), rng.choice(METRICS).unwrap(), time, 0) }
}

/// What visits show, which stop and go on at random.
fn visited(store: &Store, mut query: RangeQuery, now: i64, rng: &mut Rng) -> Vec<Reading> {
    let mut readings = Vec::new();
    while !query.times.is_empty() {
        let mut show = |metric: &MetricName, run: longhaul_codec::Run<'_>| {
            let mut cells = Vec::new();
            run.add_to(&mut cells);
            readings.extend(cells.into_iter().map(|cell| {
                Reading::from(Held { device: query.device.clone(), metric: metric.clone(), cell })
            }));
            rng.u8(..4) > 0
        };
        let reader = Reader { store, from: &destination(), owns: None, wait: Wait::ForDisk };
        query.times = reader.visit_history(&query, (at(now), &[]), &mut show).unwrap();
    }
    readings.sort_by(|a, b| (a.time, &a.metric).cmp(&(b.time, &b.metric)));
    if query.order == Order::NewestFirst {
        readings.reverse();
    }
    readings
}

fn run(seed: u64) {
    let (rng, mut disk) = (&mut Rng::with_seed(seed), FakeDisk::default());
    let (mut store, mut model, mut now) = (open(&disk, TINY), Model::default(), START);
    let mut sent: Vec<Vec<Put>> = Vec::new();
    for step in 0..200 {
        match rng.u8(..21) {
            0..=7 => {
                // A large write is too much for some devices to hold packed, and soon fills the others.
                let count = if rng.u8(..25) == 0 { rng.usize(500..900) } else { rng.usize(1..20) };
                let puts = (0..count).map(|_| random_put(rng, &sent, seed.is_multiple_of(2), now));
                let distinct: BTreeMap<_, _> =
                    puts.map(|put| ((put.device.clone(), put.metric.clone(), put.time), put)).collect();
                let puts: Vec<_> =
                    distinct.into_values().filter(|put| !model.loses_to_expired(put, now)).collect();
                commit(&store, puts.clone(), now).unwrap();
                puts.iter().for_each(|put| model.write(put, now));
                sent.push(puts);
            }
            8 | 9 => {
                let puts = rng.choice(&sent).cloned().unwrap_or_default();
                commit(&store, puts.clone(), now).unwrap();
                puts.iter().for_each(|put| model.write(put, now));
            }
            10..=12 => now += rng.choice([1, 1, 7, 7, 50, 50, 400, 400, 3700]).unwrap(),
            13..=15 => store.flush(at(now)).unwrap(),
            16 | 17 => drop(store.merge_once(at(now)).unwrap()),
            18 => store.compact(at(now)).unwrap(),
            19 => {
                let (device, first) = (rng.choice(DEVICES).unwrap(), now - rng.i64(0..2100));
                let some = TimeRange { first: at(first), last: at(first + rng.i64(0..2100)) };
                let times = rng.choice([some, some, TimeRange::ALL]).unwrap();
                delete(&store, device, times, now).unwrap();
                model.deletes.push((device.into(), times, now));
            }
            _ => {
                disk = disk.reboot(rng.u64(..));
                store = open(&disk, TINY);
            }
        }
        let mut query = all_of(rng.choice(DEVICES).unwrap(), rng.choice([3, 50, 1000]).unwrap());
        query.order = rng.choice([Order::OldestFirst, Order::NewestFirst]).unwrap();
        query.metrics.0.extend(
            METRICS.iter().filter(|_| rng.u8(..4) == 0).map(|name| name.parse::<MetricName>().unwrap()),
        );
        if rng.bool() {
            query.times = TimeRange { first: at(now - rng.i64(0..900)), last: at(now - rng.i64(-700..200)) };
        }
        // This comes first, while chunks are not yet in the cache and so are read as columns.
        assert_eq!(
            visited(&store, query.clone(), now, rng),
            model.range(&query, now),
            "seed {seed}, step {step}"
        );
        assert_eq!(range(&store, query.clone(), now), model.range(&query, now), "seed {seed}, step {step}");

        let marks =
            read(&store, |reader| reader.buckets(&all_of(&query.device, 1000), at(now))).unwrap().readings;
        let deletions = store.deletions(&KeyspaceName::default(), &query.device);
        for reading in model.range(&query, now) {
            let times = Bucket::of(reading.time, destination().bucket).times(destination().bucket);
            let leads_to_it =
                |mark: &Held| mark.cell.time == times.first && !deletions.cover_all(times, mark.cell.stamp);
            assert!(marks.iter().any(leads_to_it), "seed {seed}, step {step}: no bucket for {reading:?}");
        }

        let prefix = rng.choice(["", "", "b", "b/", "d"]).unwrap();
        let devices = match prefix {
            "" if rng.bool() => Devices::Named(DEVICES.iter().map(|name| name.parse().unwrap()).collect()),
            _ => Devices::Prefix(prefix.into()),
        };
        assert_eq!(
            latest(&store, devices, rng.usize(1..20), now),
            model.latest(prefix, now),
            "seed {seed}, step {step}"
        );
    }
}

#[test]
fn the_store_answers_as_a_plain_map_does() {
    let seeds = std::env::var("LONGHAUL_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(run);
}
