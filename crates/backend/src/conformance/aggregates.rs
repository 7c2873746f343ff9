//! Aggregates, and the list of devices.

use std::collections::BTreeMap;

use super::*;
use crate::{Aggregate, Tally, TallyQuery, Windows};

/// The whole answer to a query, by window and metric.
pub async fn aggregated(
    backend: &dyn Backend,
    keyspace: &Keyspace,
    level: Consistency,
    mut query: TallyQuery,
) -> Result<Vec<Reading>, Error> {
    let mut windows = BTreeMap::<_, Tally>::new();
    while !query.times.is_empty() {
        let tallies = backend.tally(keyspace, level, query.clone()).await?;
        assert!(tallies.rest != query.times, "no progress with {query:?}");
        query.times = tallies.rest;
        for ((slice, metric), tally) in tallies.slices {
            windows
                .entry((query.windows.around(slice).first, metric))
                .or_default()
                .merge(query.aggregate, tally);
        }
    }
    let mut readings = Vec::new();
    for ((time, metric), tally) in windows {
        readings.extend(tally.finish(query.aggregate)?.map(|value| Reading {
            device: query.device.clone(),
            metric,
            time,
            value,
        }));
    }
    Ok(readings)
}

impl Case<'_> {
    pub(super) async fn aggregates_take_live_readings_alone(&self) {
        let hourly = Vec::from_iter((1..=200).map(|hours| (-3600 * hours, Int(hours))));
        self.write(self.block(&hourly, None)).await;
        // A correction, one that has expired, one reading past the keyspace's TTL, and a delete.
        self.write(self.block(&[(-3600, Float(0.5)), (-40 * DAY, Int(1000))], None)).await;
        self.write(self.block(&[(-7200, Int(1000))], Some(parse("1m")))).await;
        self.delete(TimeRange { first: self.at(-3600 * 200), last: self.at(-3600 * 101) }).await;
        for (order, limit) in [(Order::OldestFirst, 1), (Order::NewestFirst, 1), (Order::OldestFirst, 1000)] {
            if limit > 1 {
                self.backend.compact().await.expect("a compaction");
            }
            let of = async |step: &str, aggregate, filter: &[_]| {
                let RangeQuery { device, metrics, times, .. } = self.everything();
                let (filter, windows) = (Filter(filter.to_vec()), Windows::Every(parse(step)));
                let query = TallyQuery { device, metrics, times, order, filter, windows, aggregate, limit };
                let readings =
                    aggregated(self.backend, &self.keyspace, Consistency::All, query).await.expect("a read");
                Vec::from_iter(readings.into_iter().map(|reading| reading.value))
            };
            assert_eq!(of("1h", Aggregate::Count, &[]).await, vec![Int(1); 99]);
            assert_eq!(of("50y", Aggregate::Sum, &[]).await, [Float(5047.5)]);
            assert_eq!(of("50y", Aggregate::First, &[]).await, [Int(100)]);
            assert_eq!(of("50y", Aggregate::Min, &[(Comparison::Above, Int(1))]).await, [Int(3)]);
        }
    }

    pub(super) async fn every_device_with_readings_is_listed(&self) {
        let (mut builder, names) = (
            ReadingsBuilder::default(),
            Vec::from_iter((0..300).map(|number| format!("{}{number:03}", self.device))),
        );
        // Half of them are dated too far ahead to have a latest reading.
        names
            .iter()
            .zip([0, DAY].repeat(150))
            .for_each(|(name, seconds)| self.push(&mut builder, name, self.at(seconds), None, Int(1)));
        self.write(Block::encode(builder.finish())).await;
        for (first, limit, expected) in
            [("", 1000, &names[..]), ("", 7, &names[..7]), (&names[290], 20, &names[290..])]
        {
            let query = DeviceQuery { prefix: self.device.clone(), first: first.into(), limit };
            let listed = self.backend.devices(&self.keyspace, Consistency::One, query).await.expect("a read");
            assert_eq!(Vec::from_iter(listed.iter().map(ToString::to_string)), expected);
        }
    }
}
