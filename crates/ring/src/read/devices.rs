//! Which devices there are, and what has been deleted of them.

use std::collections::BTreeMap;

use longhaul_backend::Error;
use longhaul_codec::Readings;
use longhaul_core::{Deletion, Deletions, DeviceId, DeviceQuery, KeyspaceName, Order};
use longhaul_store::{Reader, Wait};
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::message::{Context, Failure};
use crate::repair::FetchDeletions;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AskDevices(KeyspaceName, DeviceQuery);

impl Plan {
    pub(crate) async fn devices(&self, query: &DeviceQuery) -> Result<Vec<DeviceId>, Failure> {
        let ranges = Vec::from_iter(self.placement().distinct_ranges());
        let answers =
            self.gather(&ranges, AskDevices(self.from.keyspace.clone(), query.clone()), query.limit).await?;
        // The first names of all are among the first of each replica.
        let mut devices = Vec::from_iter(answers.into_iter().flat_map(|(_, devices)| devices));
        devices.sort();
        devices.dedup();
        devices.truncate(query.limit);
        Ok(devices)
    }

    pub(crate) async fn deletions(
        &self,
        readings: &Readings,
    ) -> Result<BTreeMap<DeviceId, Deletions>, Failure> {
        // A delete goes to every node of its keyspace.
        let (has_all, mut found) = (self.placement().has(self.node.id), BTreeMap::new());
        for held in &readings.devices {
            let deletions = if has_all {
                Deletions::clone(&self.node.replica.store.deletions(&self.from.keyspace, &held.device))
            } else {
                let mut buckets = self.buckets(&held.device, held.times(), Order::OldestFirst);
                buckets.next().await?;
                buckets.deletions
            };
            if !deletions.is_empty() {
                found.insert(held.device.clone(), deletions);
            }
        }
        Ok(found)
    }

    pub(crate) async fn list_deletions(
        &self,
        after: Option<&DeviceId>,
    ) -> Result<Vec<(DeviceId, Deletion)>, Failure> {
        let ranges = Vec::from_iter(self.placement().distinct_ranges());
        let pages =
            self.gather(&ranges, FetchDeletions::all(self.from.keyspace.clone(), after.cloned()), 0).await?;
        let ends = pages.iter().filter(|(_, page)| page.more).filter_map(|(_, page)| page.deletions.last());
        let (horizon, mut merged) = (ends.map(|(device, _)| device).min(), BTreeMap::<_, Deletions>::new());
        for (device, span) in pages.iter().flat_map(|(_, page)| &page.deletions) {
            if horizon.is_none_or(|last| device <= last) {
                merged.entry(device).or_default().add(*span);
            }
        }
        let spans = merged
            .into_iter()
            .flat_map(|(device, held)| held.to_vec().into_iter().map(|span| (device.clone(), span)));
        Ok(spans.collect())
    }
}

impl AskDevices {
    pub(crate) async fn serve(self, Context { node, charter, .. }: Context) -> Result<Vec<DeviceId>, Error> {
        let (id, from) = (node.id, charter.destination(&self.0)?);
        node.read_store(move |store| {
            let placement = charter.reading().placement(&self.0);
            let owns = |token| placement.owns(id, placement.range_of(token));
            Reader { store, from: &from, owns: Some(&owns), wait: Wait::ForDisk }.devices(&self.1)
        })
        .await
    }
}
