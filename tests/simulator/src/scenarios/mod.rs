//! The random runs, and one story for each mechanism of the ring.

mod balance;
mod conformance;
mod healing;
mod levels;
mod membership;

use longhaul_backend::{Backend, Error};
use longhaul_codec::Block;
use longhaul_codec::uplink::Outcome;
use longhaul_core::Consistency::{self, *};
use longhaul_core::{
    Cell, Devices, Held, LatestQuery, MICROS_PER_SECOND, Metrics, RangeQuery, Terms, TimeRange, Timestamp,
    Ttl, Value,
};
use longhaul_store::Table;

use crate::clients::{keyspace, parse};
use crate::world::{Running, World, pass, simulate};

const DAY: i64 = 86_400;

#[test]
fn clusters_keep_their_promises_through_random_faults() {
    let seeds = std::env::var("LONGHAUL_SEEDS").map_or(20, |seeds| seeds.parse().unwrap());
    let (tally, failures) = crate::run(0..seeds, 1);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(tally.acknowledged > 100 * seeds && tally.charters > 3 * seeds, "{tally:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let runs = Vec::from_iter(
        [1, 2, 3, 1, 2, 3]
            .map(|seed| std::thread::spawn(move || crate::chaos::run(seed, false)).join().unwrap()),
    );
    assert_eq!(runs[..3], runs[3..]);
    assert_ne!(runs[0], runs[1]);
}

fn node(world: &World, index: usize) -> Running {
    world.running().into_iter().find(|node| node.index == index).expect("the node runs")
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_seconds(1_800_000_000 + seconds)
}

/// Each reading is a device, seconds from the start, and a value.
async fn write_for(
    node: &Running,
    level: Consistency,
    ttl: Option<Ttl>,
    readings: impl IntoIterator<Item = (String, i64, i64)>,
) -> Result<Outcome, Error> {
    let stamp = node.ring.next_stamp()?;
    let held = readings.into_iter().map(|(device, seconds, value)| Held {
        device: parse(&device),
        metric: parse("x"),
        cell: Cell { time: at(seconds), stamp, terms: Terms::asking(ttl), value: Value::Int(value) },
    });
    node.ring.write(&keyspace(node)?, level, Block::encode(held.collect())).await
}

async fn write(node: &Running, level: Consistency, seconds: i64, value: i64) -> Result<(), Error> {
    write_for(node, level, None, [("d".into(), seconds, value)])
        .await
        .map(|outcome| assert_eq!(outcome.refusals, []))
}

fn numbers(page: longhaul_core::Page) -> Vec<i64> {
    page.readings
        .iter()
        .map(|reading| if let Value::Int(number) = reading.value { number } else { panic!("{reading:?}") })
        .collect()
}

async fn history(node: &Running, level: Consistency) -> Result<Vec<i64>, Error> {
    let query = RangeQuery {
        device: parse("d"),
        metrics: Metrics::default(),
        times: TimeRange::ALL,
        order: Default::default(),
        after: None,
        limit: 100_000,
    };
    node.ring.range(&keyspace(node)?, level, query).await.map(numbers)
}

async fn latest(node: &Running, level: Consistency) -> Result<Vec<i64>, Error> {
    let query = LatestQuery {
        devices: Devices::Named([parse("d")].into()),
        metrics: Metrics::default(),
        after: None,
        limit: 9,
    };
    node.ring.latest(&keyspace(node)?, level, query).await.map(numbers)
}

/// The readings in the node's own store.
fn stored(world: &World, node: &Running) -> usize {
    crate::replicas::cells(node, &world.newest_charter().unwrap(), Table::History, world.now())
        .values()
        .map(Vec::len)
        .sum()
}

async fn figure(node: &Running, name: &str) -> u64 {
    node.ring.status().await.into_iter().find(|status| status.name == node.seat.name).unwrap().storage[name]
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    assert!(
        result.as_ref().is_err_and(|error| error.to_string().contains(words)),
        "{result:?} lacks {words:?}"
    );
}
