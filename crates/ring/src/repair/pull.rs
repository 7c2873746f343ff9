//! Fetching what another replica has and this one lacks. The source lists its cells in slices, each with a
//! digest, and only the slices that differ are moved. Repair and handover both do this, so one that is
//! cut short goes on where it was.

use std::io;
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use longhaul_backend::Error;
use longhaul_codec::wire::encode;
use longhaul_codec::{DeviceReadings, Readings, ReadingsBuilder, Series};
use longhaul_core::{Deletion, DeviceId, KeyspaceName, TimeRange, Timestamp, Token};
use longhaul_store::{Cells, Destination, Mutation, Store, Sweep, Table, Write};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::digest::{GROUPS, Sums, hash};
use crate::layout::RangeSet;
use crate::message::{Context, Failure};
use crate::node::Node;

use crate::replica::Share;
use crate::{Charter, NodeId};

const SLICE_CELLS: usize = 1024;
const LISTING_SLICES: usize = 4096;
const FETCH_BYTES: usize = 8 << 20;
const PAGE_DELETIONS: usize = 16_384;

/// The cells that two replicas compare.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Scope {
    pub(crate) keyspace: KeyspaceName,
    pub(crate) table: Table,
    pub(crate) ranges: Arc<RangeSet>,
    pub(crate) times: TimeRange,
    /// Cells that have lapsed by then are left out.
    pub(crate) lapsed_by: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct List {
    scope: Scope,
    from: Option<(DeviceId, Timestamp)>,
}

/// A listing that ends with this device, and so meets no damage beyond it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListUntil(List, DeviceId);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Listing {
    slices: Vec<Slice>,
    next: Option<(DeviceId, Timestamp)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Slice {
    device: DeviceId,
    times: TimeRange,
    digest: u64,
    bytes: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fetch {
    scope: Scope,
    slices: Vec<Slice>,
}

/// Asks for the deletions of each group of devices whose sum is not this one. Every node holds them all.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FetchDeletions {
    keyspace: KeyspaceName,
    sums: Box<Sums>,
    after: Option<DeviceId>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DeletionPage {
    pub(crate) deletions: Vec<(DeviceId, Deletion)>,
    pub(crate) more: bool,
}

impl Node {
    /// Tells `moved` the number of cells in each batch that is synced.
    pub(crate) async fn pull(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        source: NodeId,
        scope: Scope,
        moved: &(impl Fn(u64) + Sync),
    ) -> Result<(), Failure> {
        let (destination, mut from) = (charter.destination(&scope.keyspace)?, None);
        loop {
            let Listing { slices, next } =
                self.call(charter, source, List { scope: scope.clone(), from }).await?;
            let (own, of) = (scope.clone(), destination.clone());
            let differing = self.sweep_store(move |store| own.differing(store, &of, slices)).await?;
            self.fetch(charter, source, &scope, differing, moved).await?;
            let Some(next) = next else { return Ok(()) };
            from = Some(next);
        }
    }

    /// Fetches all that the source has of these devices, for a node that cannot read its own copy to compare.
    pub(crate) async fn pull_unseen(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        source: NodeId,
        scope: Scope,
        devices: &RangeInclusive<DeviceId>,
    ) -> Result<(), Failure> {
        let mut from = Some((devices.start().clone(), scope.times.first));
        while from.is_some() {
            let list = ListUntil(List { scope: scope.clone(), from }, devices.end().clone());
            let Listing { slices, next } = self.call(charter, source, list).await?;
            self.fetch(charter, source, &scope, slices, &|count| self.repair.count_fetched(count)).await?;
            from = next;
        }
        Ok(())
    }

    async fn fetch(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        source: NodeId,
        scope: &Scope,
        mut slices: Vec<Slice>,
        moved: &(impl Fn(u64) + Sync),
    ) -> Result<(), Failure> {
        let destination = charter.destination(&scope.keyspace)?;
        while !slices.is_empty() {
            let mut bytes = 0;
            let count =
                slices.iter().take_while(|slice| (bytes < FETCH_BYTES, bytes += slice.bytes).0).count();
            let fetch = Fetch { scope: scope.clone(), slices: slices.drain(..count).collect() };
            let mutation = self.call(charter, source, fetch).await?;
            let bytes = mutation.encoded_size();
            let write = Share::Encoded(mutation).decode(destination.clone(), &self.tasks).await?;
            let count = write.count() as u64;
            self.commit(destination.clone(), Share::Decoded(write), self.clock.now()?).await?;
            moved(if scope.table == Table::History { count } else { 0 });
            self.throttle(bytes).await;
        }
        Ok(())
    }

    pub(crate) async fn pull_deletions(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        source: NodeId,
        keyspace: &KeyspaceName,
    ) -> Result<(), Failure> {
        let (destination, name) = (charter.destination(keyspace)?, keyspace.clone());
        let sums = Box::new(self.sweep_store(move |store| Ok(deletion_sums(store, &name))).await?);
        let mut ask = FetchDeletions { keyspace: keyspace.clone(), sums, after: None };
        loop {
            let DeletionPage { deletions, more } = self.call(charter, source, ask.clone()).await?;
            let Some((last, _)) = deletions.last() else { return Ok(()) };
            ask.after = Some(last.clone());
            let write = Write::encode(destination.clone(), Cells { deletions, ..Cells::default() });
            self.commit(destination.clone(), Share::Decoded(write), self.clock.now()?).await?;
            if !more {
                return Ok(());
            }
        }
    }
}

impl Scope {
    /// Shows `visit` a device's cells that are in scope, a slice at a time, until it returns `false`.
    fn visit(
        &self,
        sweep: &mut Sweep<'_>,
        of: &Destination,
        device: &DeviceId,
        times: TimeRange,
        mut visit: impl FnMut(DeviceReadings, u64) -> bool,
    ) -> io::Result<bool> {
        let token = Token::of_device(&of.keyspace, device);
        if self.table != Table::History && !self.ranges.holds(token) {
            return Ok(true);
        }
        sweep.visit(device, times, SLICE_CELLS, |mut series| {
            let mut digest = 0u64;
            series.retain_mut(|Series { metric, cells }| {
                let shared = self
                    .table
                    .partitions(token, cells, of.bucket)
                    .filter(|(token, _)| self.ranges.holds(*token));
                *cells = shared
                    .flat_map(|(_, cells)| cells)
                    .filter(|cell| cell.lapse() > self.lapsed_by)
                    .cloned()
                    .collect();
                let series = token.of_metric(metric);
                digest = cells.iter().fold(digest, |sum, cell| sum.wrapping_add(hash(series, cell)));
                !cells.is_empty()
            });
            series.is_empty() || visit(DeviceReadings { device: device.clone(), series }, digest)
        })
    }

    fn differing(&self, store: &Store, of: &Destination, slices: Vec<Slice>) -> io::Result<Vec<Slice>> {
        store.sweep(of, self.table, self.times, |sweep| {
            let mut differing = Vec::new();
            for slice in slices {
                let mut own = 0u64;
                self.visit(sweep, of, &slice.device, slice.times, |_, digest| {
                    own = own.wrapping_add(digest);
                    true
                })?;
                differing.extend((own != slice.digest).then_some(slice));
            }
            Ok(differing)
        })
    }
}

impl ListUntil {
    pub(crate) async fn serve(self, context: Context) -> Result<Listing, Error> {
        self.0.serve_until(Some(self.1), context).await
    }
}

impl List {
    pub(crate) async fn serve(self, context: Context) -> Result<Listing, Error> {
        self.serve_until(None, context).await
    }

    async fn serve_until(
        self,
        last: Option<DeviceId>,
        Context { node, charter, .. }: Context,
    ) -> Result<Listing, Error> {
        let of = charter.destination(&self.scope.keyspace)?;
        node.sweep_store(move |store| {
            store.require_whole()?;
            store.sweep(&of, self.scope.table, self.scope.times, |sweep| self.list(sweep, &of, last))
        })
        .await
    }

    fn list(&self, sweep: &mut Sweep<'_>, of: &Destination, until: Option<DeviceId>) -> io::Result<Listing> {
        let (Self { scope, from }, mut slices) = (self, Vec::new());
        let start = |device| (device, scope.times.first);
        let mut next = match from {
            Some(from) => Some(from.clone()),
            None => sweep.next_device(Bound::Unbounded)?.map(start),
        };
        while let Some((device, first)) = next.take_if(|_| slices.len() < LISTING_SLICES) {
            let is_whole =
                scope.visit(sweep, of, &device, TimeRange { first, ..scope.times }, |readings, digest| {
                    slices.push(Slice {
                        times: readings.times(),
                        digest,
                        bytes: readings.size(),
                        device: readings.device,
                    });
                    slices.len() < LISTING_SLICES || scope.table == Table::Latest
                })?;
            next = match slices.last().filter(|_| !is_whole) {
                Some(last) => Some((device, last.times.last.plus_micros(1))),
                None => {
                    let is_wanted = |next: &DeviceId| until.as_ref().is_none_or(|until| next <= until);
                    sweep.next_device(Bound::Excluded(&device))?.filter(is_wanted).map(start)
                }
            };
        }
        Ok(Listing { slices, next })
    }
}

impl Fetch {
    pub(crate) async fn serve(self, Context { node, charter, .. }: Context) -> Result<Mutation, Error> {
        let (of, Self { scope, mut slices }) = (charter.destination(&self.scope.keyspace)?, self);
        node.sweep_store(move |store| {
            store.require_whole()?;
            let mut all = ReadingsBuilder::default();
            store.sweep(&of, scope.table, scope.times, |sweep| {
                slices.iter().try_for_each(|slice| {
                    let add = |readings, _| {
                        all.extend(Readings { devices: vec![readings] });
                        true
                    };
                    scope.visit(sweep, &of, &slice.device, slice.times, add).map(drop)
                })
            })?;
            // A cell of latest that has lost its value to a delete must not travel without it.
            slices.retain(|_| scope.table == Table::Latest);
            let deletions = slices.into_iter().flat_map(|Slice { device, .. }| {
                store
                    .deletions(&of.keyspace, &device)
                    .to_vec()
                    .into_iter()
                    .map(move |span| (device.clone(), span))
            });
            let cells =
                Cells { deletions: deletions.collect(), tables: [(scope.table, all.finish())].into() };
            Ok(Write::encode(of, cells).mutation().clone())
        })
        .await
    }
}

impl FetchDeletions {
    pub(crate) fn all(keyspace: KeyspaceName, after: Option<DeviceId>) -> Self {
        Self { keyspace, sums: Box::default(), after }
    }

    pub(crate) async fn serve(self, Context { node, .. }: Context) -> Result<DeletionPage, Error> {
        node.sweep_store(move |store| {
            let (own, mut page) = (deletion_sums(store, &self.keyspace), DeletionPage::default());
            let first = self.after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            store.visit_deletions(&self.keyspace, first, |device, held| {
                page.more = page.deletions.len() >= PAGE_DELETIONS;
                if !page.more && own[group_of(device)] != self.sums[group_of(device)] {
                    page.deletions.extend(held.to_vec().into_iter().map(|span| (device.clone(), span)));
                }
                !page.more
            });
            Ok(page)
        })
        .await
    }
}

fn deletion_sums(store: &Store, keyspace: &KeyspaceName) -> Sums {
    let mut sums = Sums::default();
    store.visit_deletions(keyspace, Bound::Unbounded, |device, held| {
        sums[group_of(device)] ^= xxh3_64(&encode(&(device, held.to_vec())));
        true
    });
    sums
}

fn group_of(device: &DeviceId) -> usize {
    xxh3_64(device.as_bytes()) as usize % GROUPS
}
