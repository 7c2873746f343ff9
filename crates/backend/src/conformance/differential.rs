//! One seeded mix of writes, late data, corrections, resends, TTLs, deletes and reads, on two backends at
//! once and by the real clock.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;
use longhaul_codec::{Block, ReadingsBuilder};
use longhaul_core::*;
use longhaul_daemon::now;

use super::{aggregated, parse};
use crate::{Aggregate, Backend, Change, Keyspace, TallyQuery, Windows};

const DEVICES: [&str; 5] = ["a", "b", "b/1", "b/ü 'x'", "c"];
const METRICS: [&str; 4] = ["x", "x.y", "Z", "°"];
const LEVEL: Consistency = Consistency::Quorum;
const STEPS: usize = 150;

/// Device, metric and time.
type Key = (&'static str, &'static str, Timestamp);

/// Panics at the first answer that differs. It returns how many readings were compared.
pub async fn compare(backends: [&dyn Backend; 2], dc: &str, seeds: std::ops::Range<u64>) -> usize {
    let mut keyspaces = Vec::new();
    for (name, bucket, ttl) in [("mix-a", "1m", "forever"), ("mix-b", "1d", "3d")] {
        let keyspace = Keyspace {
            bucket: parse(bucket),
            ttl: parse(ttl),
            ..Keyspace::new(parse(name), [(dc.into(), 1)].into())
        };
        for backend in backends {
            backend.change(Change::CreateKeyspace(keyspace.clone())).await.expect("a new keyspace");
        }
        keyspaces.push(keyspace);
    }
    let mut compared = 0;
    for seed in seeds {
        let (rng, keyspace) = (Rng::with_seed(seed), &keyspaces[seed as usize % 2]);
        let mut mix = Mix {
            backends,
            keyspace,
            seed,
            step: 0,
            rng,
            sent: Vec::new(),
            keys: Vec::new(),
            stamps: BTreeSet::new(),
            mortal: BTreeSet::new(),
        };
        for step in 0..STEPS {
            mix.step = step;
            mix.act().await;
            compared += mix.read().await + mix.aggregate().await;
        }
    }
    compared
}

struct Mix<'a> {
    backends: [&'a dyn Backend; 2],
    keyspace: &'a Keyspace,
    seed: u64,
    step: usize,
    rng: Rng,
    sent: Vec<Block>,
    keys: Vec<Key>,
    stamps: BTreeSet<Stamp>,
    /// Readings with a version that expires. Backends may forget such a one at different times.
    mortal: BTreeSet<Key>,
}

impl Mix<'_> {
    async fn act(&mut self) {
        match self.rng.u8(..20) {
            0..=11 => {
                let block = self.block();
                self.sent.push(block.clone());
                self.write(block).await;
            }
            12..=14 if !self.sent.is_empty() => {
                let block = self.sent[self.rng.usize(..self.sent.len())].clone();
                self.write(block).await;
            }
            15 | 16 => {
                let (device, times) = (self.device(), self.times());
                for backend in self.backends {
                    backend.delete(self.keyspace, LEVEL, device.clone(), times).await.expect("a delete");
                }
            }
            17 => {
                for backend in self.backends {
                    backend.compact().await.expect("a compaction");
                }
            }
            _ => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }

    async fn write(&self, block: Block) {
        let write = async |backend: &dyn Backend| {
            backend.write(self.keyspace, LEVEL, block.clone()).await.expect("a write")
        };
        self.agreed("the outcome", write).await;
    }

    fn block(&mut self) -> Block {
        let fresh = self
            .backends
            .iter()
            .map(|backend| backend.next_stamp().expect("a stamp"))
            .max()
            .unwrap_or_default();
        // One in four comes from a gateway that was offline since before the run, and its deletes.
        let is_old = self.rng.u8(..4) == 0;
        let mut stamp = if is_old {
            Stamp(fresh.0.plus_micros(-self.rng.i64(300_000_000..2_000_000_000)))
        } else {
            fresh
        };
        while !self.stamps.insert(stamp) {
            stamp = stamp.next();
        }
        let mut builder = ReadingsBuilder::default();
        for _ in 0..self.rng.usize(1..25) {
            let corrected = self.rng.choice(&self.keys).copied().filter(|_| self.rng.u8(..3) == 0);
            let key = corrected.unwrap_or_else(|| (self.pick(DEVICES), self.pick(METRICS), self.time()));
            if is_old && self.mortal.contains(&key) {
                continue;
            }
            let (ttl, time) = (self.ttl(key.2), key.2);
            if Terms::asking(Some(ttl.unwrap_or(self.keyspace.ttl))).expiry(time)
                < now().plus_micros(3600 * MICROS_PER_SECOND)
            {
                self.mortal.insert(key);
            }
            let (device, metric) =
                (builder.device(&self.named(key.0)).expect("a name"), builder.metric(key.1).expect("a name"));
            builder.push(
                device,
                metric,
                Cell { time, stamp, terms: Terms::asking(ttl), value: self.value() },
            );
            self.keys.push(key);
        }
        Block::encode(builder.finish())
    }

    /// Within a few milliseconds of a whole second, so that expiries are too.
    fn time(&mut self) -> Timestamp {
        let (now, day) = (now().micros() / MICROS_PER_SECOND, 86_400);
        let seconds = self.pick([
            now,
            now,
            now,
            now - 100,
            now - 2 * day,
            now - 5 * day,
            now + 300,
            now + 400 * day,
            0,
        ]);
        Timestamp::from_seconds(seconds + self.rng.i64(-3..3))
            .plus_micros(self.pick([0, 0, 1, 999, 1000, -1]))
    }

    fn ttl(&mut self, time: Timestamp) -> Option<Ttl> {
        let soon = (now().micros() - time.micros()) / MICROS_PER_SECOND + self.rng.i64(-1..4);
        let soon = Ttl::from_seconds(soon.max(1) as u64).ok().filter(|_| !time.is_unset());
        self.pick([None, None, None, soon, soon, Some(parse("1h")), Some(parse("30y")), Some(Ttl::FOREVER)])
    }

    fn value(&mut self) -> Value<Text> {
        match self.rng.u8(..8) {
            0 => Value::Bool(self.rng.bool()),
            1 => Value::Text(self.pick(["", "on", "off", "'); --\0"]).into()),
            2 => Value::Float(self.pick([-0.0, 20.0, f64::MIN_POSITIVE, f64::MAX])),
            3 => Value::Int(self.pick([i64::MIN, i64::MAX - 1])),
            4 | 5 => Value::Float(f64::from(self.rng.i8(..)) / 10.0),
            _ => Value::Int(self.rng.i64(-3..3)),
        }
    }

    fn times(&mut self) -> TimeRange {
        let (a, b) = (self.time(), self.time());
        let (first, last) = (a.min(b), a.max(b));
        self.pick([
            TimeRange::ALL,
            TimeRange { first, last },
            TimeRange { first, ..TimeRange::ALL },
            TimeRange { last, ..TimeRange::ALL },
            TimeRange::at(a),
        ])
    }

    async fn read(&mut self) -> usize {
        let wanted = METRICS.into_iter().filter(|_| self.rng.u8(..4) == 0);
        let (metrics, limit) = (Metrics(wanted.map(parse).collect()), self.pick([2, 7, 1000]));
        let order = self.pick([Order::OldestFirst, Order::NewestFirst]);
        let range = RangeQuery {
            device: self.device(),
            metrics: metrics.clone(),
            times: self.times(),
            order,
            after: None,
            limit,
        };
        let devices = match self.rng.u8(..3) {
            0 => Devices::Named((0..3).map(|_| self.device()).collect()),
            _ => Devices::Prefix({
                let prefix = self.pick(["", "", "b", "b/", "d"]);
                self.named(prefix)
            }),
        };
        let mut latest = LatestQuery { devices, metrics, after: None, limit };
        let (mut range, keyspace, mut compared) = (range, self.keyspace, 0);
        loop {
            let page = self
                .agreed(&range, async |backend| {
                    backend.range(keyspace, LEVEL, range.clone()).await.expect("a read")
                })
                .await;
            compared += page.readings.len();
            if !range.turn(&page) {
                break;
            }
        }
        loop {
            let page = self
                .agreed(&latest, async |backend| {
                    backend.latest(keyspace, LEVEL, latest.clone()).await.expect("a read")
                })
                .await;
            compared += page.readings.len();
            if !latest.turn(&page) {
                return compared;
            }
        }
    }

    async fn aggregate(&mut self) -> usize {
        use Aggregate::*;
        let aggregate = self.pick([Min, Max, Avg, Sum, Count, First, Last]);
        // Terms that cancel out would make the last bit of a sum depend on their order.
        let is_filtered = matches!(aggregate, Avg | Sum) || self.rng.bool();
        let query = TallyQuery {
            device: self.device(),
            metrics: Metrics(METRICS.into_iter().filter(|_| self.rng.u8(..4) == 0).map(parse).collect()),
            times: self.times(),
            order: self.pick([Order::OldestFirst, Order::NewestFirst]),
            filter: Filter(
                [(Comparison::Above, Value::Float(0.01))].into_iter().filter(|_| is_filtered).collect(),
            ),
            windows: Windows::Every(parse(self.pick(["1s", "7m", "3d"]))),
            aggregate,
            limit: self.pick([1, 3, 1000]),
        };
        let keyspace = self.keyspace;
        self.agreed(&query, async |backend| aggregated(backend, keyspace, LEVEL, query.clone()).await)
            .await
            .map_or(0, |readings| readings.len())
    }

    /// The answer of both. If the first changes its own meanwhile, something expired, and both are asked again.
    async fn agreed<T: PartialEq + Debug>(
        &self,
        what: impl Debug,
        ask: impl AsyncFn(&dyn Backend) -> T,
    ) -> T {
        loop {
            let [first, second] = [ask(self.backends[0]).await, ask(self.backends[1]).await];
            if first == second || first == ask(self.backends[0]).await {
                assert_eq!(first, second, "seed {}, step {}: {what:?}", self.seed, self.step);
                return first;
            }
        }
    }

    fn device(&mut self) -> DeviceId {
        let device = self.pick(DEVICES);
        parse(&self.named(device))
    }

    /// Each seed has devices of its own.
    fn named(&self, device: &str) -> String {
        format!("{}:{device}", self.seed)
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }
}
