//! Writers, deleters and readers that call any node, at any level.

use std::sync::Arc;

use longhaul_backend::{Aggregate, Backend, Error, Keyspace, TallyQuery, Windows, conformance};
use longhaul_codec::{Block, Series};
use longhaul_core::{
    Cell, Consistency, Devices, Held, KeyspaceName, LatestQuery, MICROS_PER_SECOND, Metrics, Order,
    RangeQuery, Reading, Terms, TimeRange, Ttl, Value,
};
use parking_lot::{Mutex, MutexGuard};

use crate::history::{Call, Delete, History, Key, Read, SKEW_MICROS, Version};
use crate::world::{Running, World};

pub(crate) const DEVICES: usize = 6;
const DAY_MICROS: i64 = 86_400 * MICROS_PER_SECOND;

#[derive(Clone)]
pub(crate) struct Clients {
    pub(crate) world: World,
    history: Arc<Mutex<History>>,
}

impl Clients {
    pub(crate) fn new(world: &World, has_one_datacenter: bool) -> Self {
        Self {
            world: world.clone(),
            history: Arc::new(Mutex::new(History { has_one_datacenter, ..History::default() })),
        }
    }

    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    /// A node that started with a wrong clock and is cut off cannot know it, so clients keep away from those.
    pub(crate) fn any_node(&self) -> Option<Running> {
        let mut nodes = self.world.running();
        nodes.retain(|node| {
            self.world.state().machines[node.index].skew_micros.abs() <= SKEW_MICROS
                || node.ring.next_stamp().is_err()
        });
        fastrand::choice(nodes)
    }

    pub(crate) async fn act(self) -> Result<(), String> {
        let (Some(node), level) = (self.any_node(), any_level()) else { return Ok(()) };
        let read_level = if level == Consistency::Any { Consistency::All } else { level };
        match fastrand::u8(..40) {
            0..20 => self.write(&node, level).await,
            20 => self.delete(&node, read_level).await,
            21 if fastrand::bool() => drop(node.ring.compact().await),
            22..30 => drop(self.read_latest(&node, read_level, false).await?),
            _ => drop(self.read_range(&node, read_level, &any_device(), false).await?),
        }
        Ok(())
    }

    /// A new reading of the last days or of this moment, or a correction of one.
    pub(crate) fn any_reading(&self) -> (Key, Option<Ttl>) {
        let ttl = fastrand::choice([None, None, None, Some(4), Some(15), Some(40)])
            .flatten()
            .and_then(|seconds| Ttl::from_seconds(seconds).ok());
        if let Some(earlier) = fastrand::choice(&self.history().versions).filter(|_| fastrand::u8(..3) == 0) {
            return (earlier.key.clone(), ttl);
        }
        let (metric, ago) = (
            if fastrand::bool() { "x" } else { "y" },
            if fastrand::bool() { 5 * MICROS_PER_SECOND } else { 5 * DAY_MICROS },
        );
        (
            (any_device(), metric.into(), self.world.now().plus_micros(-fastrand::i64(0..ago))),
            ttl.filter(|_| ago < DAY_MICROS),
        )
    }

    async fn write(&self, node: &Running, level: Consistency) {
        let (Ok(stamp), Ok(keyspace)) = (node.ring.next_stamp(), keyspace(node)) else { return };
        let mut readings = Vec::from_iter((0..fastrand::usize(1..5)).map(|_| self.any_reading()));
        readings.sort();
        readings.dedup_by(|a, b| a.0 == b.0);
        let (mut cells, mut calls) = (Vec::new(), Vec::new());
        for (key, ttl) in readings {
            let history = &mut *self.history();
            let (call, value) = (
                history.begin(level, Some(node.seat.dc.clone()), self.world.now()),
                Value::Int(history.versions.len() as i64),
            );
            cells.push(Held {
                device: parse(&key.0),
                metric: parse(&key.1),
                cell: Cell { time: key.2, stamp, terms: Terms::asking(ttl), value },
            });
            history.versions.push(Version { key, stamp, ttl, call });
            calls.push(call);
        }
        let outcome = node.ring.write(&keyspace, level, Block::encode(cells.iter().cloned().collect())).await;
        self.world.log(format!("{} writes {calls:?} at {level}: {outcome:?}", node.seat.name));
        let (Ok(outcome), true) = (outcome, self.world.still_runs(node)) else { return };
        for (held, call) in cells.iter().zip(calls) {
            let is_refused =
                outcome.refusals.iter().any(|refusal| refusal.covers(&held.device, held.cell.time));
            self.history().calls[call].acked = (!is_refused).then(|| self.world.now());
        }
    }

    async fn delete(&self, node: &Running, level: Consistency) {
        let (Ok(keyspace), device, now) = (keyspace(node), any_device(), self.world.now()) else { return };
        let last = now.plus_micros(-fastrand::i64(-DAY_MICROS..3 * DAY_MICROS));
        let times = TimeRange { first: last.plus_micros(-fastrand::i64(0..2 * DAY_MICROS)), last };
        let call = self.history().begin(level, Some(node.seat.dc.clone()), now);
        self.history().deletes.push(Delete { device: device.clone(), times, call, ended: None });
        let result = node.ring.delete(&keyspace, level, parse(&device), times).await;
        self.world
            .log(format!("{} deletes [{call}] {device} {times:?} at {level}: {result:?}", node.seat.name));
        let (history, now) = (&mut *self.history(), self.world.now());
        history
            .deletes
            .iter_mut()
            .filter(|delete| delete.call == call)
            .for_each(|delete| delete.ended = Some(now));
        history.calls[call].acked = (result.is_ok() && self.world.still_runs(node)).then_some(now);
    }

    /// Says whether the node answered.
    pub(crate) async fn read_range(
        &self,
        node: &Running,
        level: Consistency,
        device: &str,
        is_final: bool,
    ) -> Result<bool, String> {
        let (order, limit) =
            (if fastrand::bool() { Order::OldestFirst } else { Order::NewestFirst }, fastrand::usize(8..150));
        let mut query = RangeQuery {
            device: parse(device),
            metrics: Metrics::default(),
            times: TimeRange::ALL,
            order,
            after: None,
            limit,
        };
        let pages = async {
            if fastrand::u8(..3) == 0 {
                // Each reading has a window to itself, so the aggregates must pass for the readings.
                let RangeQuery { device, metrics, times, .. } = query;
                let (filter, windows, aggregate) =
                    (Default::default(), Windows::Every(parse("1us")), Aggregate::Last);
                let query = TallyQuery {
                    device,
                    metrics,
                    times,
                    order,
                    filter,
                    windows,
                    aggregate,
                    limit: limit / 8,
                };
                return conformance::aggregated(&node.ring, &keyspace(node)?, level, query).await;
            }
            let mut readings = Vec::new();
            loop {
                if order == Order::OldestFirst
                    && fastrand::bool()
                    && let Some((all, has_more)) =
                        node.ring.columns(&keyspace(node)?, level, query.clone()).await?
                {
                    let (start, device) = (readings.len(), &query.device);
                    for Series { metric, cells } in all {
                        readings.extend(cells.into_iter().map(|cell| {
                            Reading::from(Held { device: device.clone(), metric: metric.clone(), cell })
                        }));
                    }
                    readings[start..].sort_by_key(|reading| reading.time);
                    query.after = readings.last().map(|last| (last.time, last.metric.clone()));
                    if has_more { continue } else { return Ok(readings) }
                }
                let page = node.ring.range(&keyspace(node)?, level, query.clone()).await?;
                query.after = page.readings.last().map(|last| (last.time, last.metric.clone()));
                readings.extend(page.readings);
                if !page.more {
                    return Ok(if order == Order::OldestFirst {
                        readings
                    } else {
                        readings.into_iter().rev().collect()
                    });
                }
            }
        };
        self.check(node, level, is_final, pages, |read, readings| read.check_range(device, readings)).await
    }

    pub(crate) async fn read_latest(
        &self,
        node: &Running,
        level: Consistency,
        is_final: bool,
    ) -> Result<bool, String> {
        let is_all = is_final || fastrand::bool();
        let named =
            if is_all { Vec::from_iter((0..DEVICES).map(device)) } else { vec![any_device(), any_device()] };
        let devices = if is_all {
            Devices::Prefix("d".into())
        } else {
            Devices::Named(named.iter().map(|name| parse(name)).collect())
        };
        let mut query =
            LatestQuery { devices, metrics: Metrics::default(), after: None, limit: fastrand::usize(3..30) };
        let pages = async {
            let mut readings = Vec::new();
            loop {
                let page = node.ring.latest(&keyspace(node)?, level, query.clone()).await?;
                query.after = page.readings.last().map(|last| (last.device.clone(), last.metric.clone()));
                readings.extend(page.readings);
                if !page.more {
                    return Ok(readings);
                }
            }
        };
        self.check(node, level, is_final, pages, |read, readings| read.check_latest(&named, readings)).await
    }

    async fn check(
        &self,
        node: &Running,
        level: Consistency,
        is_final: bool,
        pages: impl Future<Output = Result<Vec<Reading>, Error>>,
        check: impl FnOnce(Read<'_>, &[Reading]) -> Result<(), String>,
    ) -> Result<bool, String> {
        let call = Call {
            level,
            dc: Some(node.seat.dc.clone()),
            began: self.world.now(),
            acked: None,
            is_void: false,
        };
        let readings = pages.await;
        self.world.log(format!("{} reads at {level}: {:?}", node.seat.name, readings.as_ref().map(Vec::len)));
        let (Ok(readings), true) = (readings, self.world.still_runs(node)) else { return Ok(false) };
        check(Read { history: &self.history(), call, ended: self.world.now(), is_final }, &readings)
            .map(|()| true)
    }
}

/// The levels that overlap most come up most often.
pub(crate) fn any_level() -> Consistency {
    let often = [Consistency::Quorum, Consistency::LocalQuorum].repeat(3);
    fastrand::choice([&Consistency::LEVELS[..], &often].concat()).expect("there are levels")
}

pub(crate) fn device(number: usize) -> String {
    format!("d{number}")
}

fn any_device() -> String {
    device(fastrand::usize(..DEVICES))
}

pub(crate) fn keyspace(node: &Running) -> Result<Keyspace, Error> {
    node.ring.catalog()?.keyspace(&KeyspaceName::default()).cloned()
}

pub(crate) fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().expect("a valid name")
}
