//! Coordinating a delete. It meets its level in the device's latest partition, which every read consults.

use std::sync::Arc;

use longhaul_backend::{Error, require_all_deleted, require_room_to_delete};
use longhaul_core::{Consistency, Deletion, DeviceId, KeyspaceName, Order, Stamp, TimeRange, Timestamp};
use longhaul_store::{Cells, Write};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::message::{Context, Failure};
use crate::node::Node;
use crate::read::Plan;
use crate::write::{Parcel, WRITE_TIMEOUT};

/// Asks for the stamp that a delete needs, and for the highest that its readings have.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AskStamps {
    keyspace: KeyspaceName,
    device: DeviceId,
    times: TimeRange,
    now: Timestamp,
}

impl Node {
    pub(crate) async fn delete(
        self: &Arc<Self>,
        keyspace: &KeyspaceName,
        level: Consistency,
        device: DeviceId,
        times: TimeRange,
    ) -> Result<(), Error> {
        let (stamp, highest) =
            self.reading(keyspace, level, |plan| plan.stamps_to_delete(&device, times)).await?;
        let now = self.clock.now()?;
        self.replicate_deletions(keyspace, level, vec![(device, Deletion { times, stamp })]).await?;
        require_all_deleted(highest, now)
    }

    pub(crate) async fn replicate_deletions(
        self: &Arc<Self>,
        keyspace: &KeyspaceName,
        level: Consistency,
        deletions: Vec<(DeviceId, Deletion)>,
    ) -> Result<(), Error> {
        let (charter, now) = (self.charter()?, self.clock.now()?);
        let stamps = deletions.iter().map(|(_, deletion)| deletion.stamp);
        let highest = stamps.filter(|stamp| !stamp.0.is_far_ahead_of(now)).max();
        self.replica.store.observe(highest.unwrap_or_default());
        let write = Write::encode(charter.destination(keyspace)?, Cells { deletions, ..Cells::default() });
        self.replicate(&Parcel::of(&write, now), Some(write), level, Instant::now() + WRITE_TIMEOUT)
            .await?
            .require_none()?;
        // Or the next write, through a node whose clock is behind, would be deleted too.
        self.greet(&charter, self.up(&charter)).await;
        Ok(())
    }
}

impl Plan {
    async fn stamps_to_delete(self, device: &DeviceId, times: TimeRange) -> Result<(Stamp, Stamp), Failure> {
        let (mut buckets, mut ranges, now) =
            (self.buckets(device, times, Order::OldestFirst), Vec::new(), self.now);
        while let Some(marks) = buckets.next().await? {
            ranges.extend(marks.into_iter().filter(|mark| mark.highest > Stamp(now)).map(|mark| mark.range));
        }
        require_room_to_delete(&buckets.deletions, times)?;
        let ask = AskStamps { keyspace: self.from.keyspace.clone(), device: device.clone(), times, now };
        let answers = self.gather(&ranges, ask, 0).await?.into_iter();
        Ok(answers
            .fold((Stamp(now), Stamp(now)), |most, (_, stamps)| (most.0.max(stamps.0), most.1.max(stamps.1))))
    }
}

impl AskStamps {
    pub(crate) async fn serve(self, Context { node, .. }: Context) -> Result<(Stamp, Stamp), Error> {
        node.read_store(move |store| {
            store.stamps_to_delete(&self.keyspace, &self.device, self.times, self.now)
        })
        .await
    }
}
