//! Deletes: a permanent row in `deletions`, which every read applies, and tombstones, which take the
//! readings away from CQL's users and from the disk.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use longhaul_backend::{Error, require_room_to_delete};
use longhaul_codec::{DeviceReadings, Readings};
use longhaul_core::{Deletion, Deletions, DeviceId, Order, Stamp, TimeRange, Timestamp};

use crate::buckets::Extents;
use crate::columns::{split, write_time};
use crate::connection::malformed;
use crate::request::Request;

/// Partitions in one `IN`. ScyllaDB allows 100.
pub(crate) const DEVICES_IN_A_QUERY: usize = 32;

/// More than one device can have.
const DELETIONS_IN_A_LIST: usize = 4096;

/// The device, the first and last time, and the stamp.
type Row = (String, i64, i64, i64);

impl Request<'_> {
    /// The highest stamp on the device's readings in `times`, through whichever node they came.
    pub(crate) async fn highest_stamp(&self, device: &DeviceId, times: TimeRange) -> Result<Stamp, Error> {
        let (mut extents, mut highest) =
            (Extents::new(self, device, times, Order::OldestFirst), Stamp::default());
        while let Some(found) = extents.next().await? {
            highest = found
                .iter()
                .filter_map(|extent| extent.stamp.filter(|_| extent.times.overlaps(times)))
                .fold(highest, Stamp::max);
        }
        Ok(highest)
    }

    pub(crate) async fn delete(&self, device: &DeviceId, deletion: Deletion) -> Result<(), Error> {
        let held: Vec<_> = self.records(vec![device]).await?.into_iter().map(|(_, held)| held).collect();
        let mut all: Deletions = held.iter().copied().collect();
        require_room_to_delete(&all, deletion.times)?;
        all.add(deletion);
        let row = |Deletion { times, stamp }: Deletion| {
            (&**device, times.first.micros(), times.last.micros(), write_time(stamp))
        };
        self.execute(
            &self.statements.put_last_deletion,
            (write_time(deletion.stamp), write_time(deletion.stamp)),
        )
        .await?;
        self.execute(&self.statements.put_deletion, row(deletion)).await?;
        self.erase(device, &Deletions::from_iter([deletion]), deletion.times).await?;
        // Records that later ones cover say nothing more, and those later ones are stored.
        let covered = held.into_iter().filter(|held| all.cover_all(held.times, held.stamp.next()));
        let removals = Vec::from_iter(covered.map(|held| (&self.statements.delete_deletion, row(held))));
        if removals.is_empty() { Ok(()) } else { self.batch(removals).await }
    }

    pub(crate) async fn is_newer_than_all_deletes(&self, written: &[&DeviceReadings]) -> Result<bool, Error> {
        let Some((last,)) = self.unpaged::<(i64,)>(&self.statements.last_deletion, ()).await?.pop() else {
            return Ok(true);
        };
        Ok(written
            .iter()
            .flat_map(|held| &held.series)
            .flat_map(|series| &series.cells)
            .all(|cell| write_time(cell.stamp) > last))
    }

    /// Erases what a write has just stored under a stamp from before a delete.
    pub(crate) async fn erase_deleted(&self, written: &[&DeviceReadings]) -> Result<(), Error> {
        let deletions = self.deletions_of(Vec::from_iter(written.iter().map(|held| &held.device))).await?;
        let mut erasures = Vec::new();
        for (held, deletions) in written.iter().zip(&deletions).filter(|(_, deletions)| !deletions.is_empty())
        {
            if held.series.iter().flat_map(|series| &series.cells).any(|cell| deletions.cover(cell)) {
                erasures.push(self.erase(&held.device, deletions, held.times()));
            }
        }
        try_join_all(erasures).await.map(drop)
    }

    /// Those that may cover some of `readings`.
    pub(crate) async fn deletions_over(
        &self,
        readings: &Readings,
    ) -> Result<BTreeMap<DeviceId, Deletions>, Error> {
        let (all, mut found) = (Vec::from_iter(&readings.devices), BTreeMap::<_, Deletions>::new());
        if !self.is_newer_than_all_deletes(&all).await? {
            let queries = Vec::from_iter(
                all.chunks(DEVICES_IN_A_QUERY)
                    .map(|some| self.records(some.iter().map(|held| &held.device).collect())),
            );
            for (device, deletion) in try_join_all(queries).await?.into_iter().flatten() {
                found.entry(device).or_default().add(deletion);
            }
        }
        Ok(found)
    }

    pub(crate) async fn deletions_of_one(&self, device: &DeviceId) -> Result<Deletions, Error> {
        Ok(self.deletions_of(vec![device]).await?.remove(0))
    }

    /// For each of a few devices in turn.
    pub(crate) async fn deletions_of(&self, devices: Vec<&DeviceId>) -> Result<Vec<Deletions>, Error> {
        let records = self.records(devices.clone()).await?;
        let of = |device: &DeviceId| {
            records.iter().filter(|(name, _)| name == device).map(|(_, deletion)| *deletion).collect()
        };
        Ok(devices.into_iter().map(of).collect())
    }

    pub(crate) async fn list_deletions(
        &self,
        after: Option<DeviceId>,
    ) -> Result<Vec<(DeviceId, Deletion)>, Error> {
        let most = DELETIONS_IN_A_LIST as i32;
        let mut rows: Vec<Row> = match after {
            None => self.unpaged(&self.statements.first_deletions, (most,)).await?,
            Some(device) => self.unpaged(&self.statements.next_deletions, (&*device, most)).await?,
        };
        if let Some((cut_short, ..)) = rows.get(DELETIONS_IN_A_LIST - 1).cloned() {
            rows.retain(|(device, ..)| *device != cut_short);
        }
        rows.into_iter().map(record_of).collect()
    }

    async fn records(&self, devices: Vec<&DeviceId>) -> Result<Vec<(DeviceId, Deletion)>, Error> {
        let names = Vec::from_iter(devices.into_iter().map(|device| &**device));
        self.unpaged(&self.statements.deletions, (names,)).await?.into_iter().map(record_of).collect()
    }

    /// A tombstone's write time is the delete's stamp, so it takes no later write with it.
    async fn erase(&self, device: &DeviceId, deletions: &Deletions, times: TimeRange) -> Result<(), Error> {
        let mut extents = Extents::new(self, device, times, Order::OldestFirst);
        while let Some(mut found) = extents.next().await? {
            found.dedup_by_key(|extent| extent.bucket);
            let mut tombstones = Vec::new();
            for extent in found {
                for Deletion { times, stamp } in deletions.within(extent.bounds.intersection(times)) {
                    let TimeRange { first, last } = times.intersection(extent.bounds);
                    let (first, last) = (split(first), split(last));
                    let values =
                        (write_time(stamp), &**device, extent.bucket, first.0, first.1, last.0, last.1);
                    tombstones.push(self.execute(&self.statements.delete_history, values));
                }
            }
            try_join_all(tombstones).await?;
        }
        self.blank_deleted(device, deletions).await
    }
}

fn record_of((device, first, last, stamp): Row) -> Result<(DeviceId, Deletion), Error> {
    let [first, last, stamp] = [first, last, stamp].map(Timestamp::from_micros);
    Ok((
        device.parse().map_err(malformed)?,
        Deletion { times: TimeRange { first, last }, stamp: Stamp(stamp) },
    ))
}
