//! The list of a keyspace's devices. Cassandra orders partitions by their hash, so a prefix needs one.

use std::collections::BTreeMap;

use futures_util::future::{join_all, try_join_all};
use longhaul_backend::Error;
use longhaul_codec::Readings;
use longhaul_core::{DeviceId, DeviceQuery, MAX_NAME_BYTES, Token};
use tokio::time::Instant;

use crate::connection::malformed;
use crate::request::{Request, until};

const SHARDS: i8 = 16;
const DEVICES_IN_A_BATCH: usize = 256;
const DEVICES_FROM_A_SHARD: usize = 128;

/// A text that sorts after every name that begins with `prefix`, and before every later one.
pub(crate) fn last_name_with(prefix: &str) -> String {
    prefix.chars().chain(std::iter::repeat_n(char::MAX, MAX_NAME_BYTES / char::MAX.len_utf8())).collect()
}

impl Request<'_> {
    /// Returns the devices that could not be listed.
    pub(crate) async fn list_devices(
        &self,
        readings: &Readings,
        deadline: Instant,
    ) -> Vec<(DeviceId, Error)> {
        let mut by_shard = BTreeMap::<i8, Vec<&DeviceId>>::new();
        for held in readings.devices.iter().filter(|held| !self.has_written(&held.device, ())) {
            let shard = Token::of_device(&self.keyspace.name, &held.device).0 % SHARDS as u64;
            by_shard.entry(shard as i8).or_default().push(&held.device);
        }
        let batches: Vec<_> = by_shard
            .iter()
            .flat_map(|(&shard, all)| all.chunks(DEVICES_IN_A_BATCH).map(move |devices| (shard, devices)))
            .collect();
        let mut sent = Vec::new();
        for &(shard, devices) in &batches {
            let rows = devices.iter().map(|device| (&self.statements.put_device, (shard, &***device)));
            sent.push(until(deadline, self.batch(rows.collect())));
        }
        let mut unlisted = Vec::new();
        for (result, (_, devices)) in join_all(sent).await.into_iter().zip(batches) {
            for &device in devices {
                match &result {
                    Ok(()) => self.note_written(device, ()),
                    Err(error) => unlisted.push((device.clone(), error.clone())),
                }
            }
        }
        unlisted
    }

    pub(crate) async fn devices(
        &self,
        DeviceQuery { prefix, first, limit }: DeviceQuery,
    ) -> Result<Vec<DeviceId>, Error> {
        let (mut all, last) = (Vec::new(), last_name_with(&prefix));
        let mut next = Some(first.max(prefix));
        while let Some(first) = next.filter(|_| all.len() < limit) {
            let some;
            (some, next) = self.devices_between(&first, &last).await?;
            all.extend(some);
        }
        all.truncate(limit);
        Ok(all)
    }

    /// Some devices in order, from `first` on, and where the rest begin if there are more up to `last`.
    pub(crate) async fn devices_between(
        &self,
        first: &str,
        last: &str,
    ) -> Result<(Vec<DeviceId>, Option<String>), Error> {
        let of_shard = |shard| {
            self.unpaged::<(String,)>(
                &self.statements.devices,
                (shard, first, last, DEVICES_FROM_A_SHARD as i32),
            )
        };
        let shards = try_join_all((0..SHARDS).map(of_shard)).await?;
        // Past the end of a shard that was cut short, the merged list would have gaps.
        let cut = shards.iter().filter_map(|names| names.get(DEVICES_FROM_A_SHARD - 1)).min().cloned();
        let names = shards.into_iter().flatten().filter(|name| cut.as_ref().is_none_or(|cut| name <= cut));
        let mut devices =
            names.map(|(name,)| name.parse().map_err(malformed)).collect::<Result<Vec<_>, _>>()?;
        devices.sort_unstable();
        Ok((devices, cut.map(|(name,)| name + "\0")))
    }
}
