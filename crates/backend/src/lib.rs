//! What a node needs of its storage. One conformance suite holds every backend to the same answers.

mod aggregate;
mod catalog;
mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
mod feed;
mod gateways;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use longhaul_codec::uplink::Outcome;
use longhaul_codec::{Block, Readings, Series};
use longhaul_core::{
    Consistency, Deletion, Deletions, DeviceId, DeviceQuery, Held, KeyspaceName, LatestQuery, Page,
    RangeQuery, Shortfall, Stamp, TimeRange, Timestamp,
};
use serde::{Deserialize, Serialize};

pub use aggregate::{Aggregate, Period, Step, Tallies, Tally, TallyQuery, Windows};
pub use catalog::{Catalog, Change, Grant, Keyspace, Role, require, require_plain_name};
pub use clock::{GuardedClock, system_clocks};
pub use feed::{Feed, NEWS_PATIENCE, News, Place, Stored};
pub use gateways::{Gateway, GatewayChange, GatewayReport, Gateways, Standing};
pub use status::{NodeStatus, RingStatus, Streaming};

/// Every read of a device loads its deletions, so they have a limit.
const MAX_DELETED_SPANS: usize = 1000;

/// Each kind stands for what the caller does next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// Try again later. A write may or may not have been stored.
    #[error("{0}")]
    Unavailable(String),
    /// Change the request.
    #[error("{0}")]
    Invalid(String),
    #[error("{0} exists already")]
    Exists(String),
    #[error("there is no {0}")]
    Missing(String),
    /// Stored data cannot be read. An operator must look.
    #[error("{0}")]
    Broken(String),
}

impl From<Shortfall> for Error {
    fn from(shortfall: Shortfall) -> Self {
        Self::Unavailable(shortfall.to_string())
    }
}

#[async_trait]
pub trait Backend: Send + Sync {
    /// The catalog as last known. This never waits, and fails only until it is first known.
    fn catalog(&self) -> Result<Arc<Catalog>, Error>;

    /// By datacenter, the replicas of a new keyspace that names none.
    fn default_replicas(&self) -> Result<BTreeMap<String, u32>, Error>;

    /// On success the change is durable, and [`Self::catalog`] shows it.
    async fn change(&self, change: Change) -> Result<(), Error>;

    /// The stamp for a write that this node is the first to accept. It fails while the node can store
    /// nothing at all, which sends gateways to another.
    fn next_stamp(&self) -> Result<Stamp, Error>;

    /// On success, every reading that the outcome does not refuse is on disk at `level`, in history and
    /// in latest. Writing a block again changes nothing.
    async fn write(&self, keyspace: &Keyspace, level: Consistency, block: Block) -> Result<Outcome, Error>;

    async fn latest(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: LatestQuery,
    ) -> Result<Page, Error>;

    async fn range(&self, keyspace: &Keyspace, level: Consistency, query: RangeQuery) -> Result<Page, Error>;

    /// As [`Self::range`], with stamps and terms, and with the expired cells that it keeps as masks. Written to any
    /// backend, they are what they were here.
    async fn cells(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: RangeQuery,
    ) -> Result<Page<Held>, Error>;

    /// As [`Self::range`], oldest first, by series and with a rough limit, and whether more may follow. It is for
    /// speed alone: where a backend has no quick way it gives `None`, and the caller reads a page.
    async fn columns(
        &self,
        _keyspace: &Keyspace,
        _level: Consistency,
        _query: RangeQuery,
    ) -> Result<Option<(Vec<Series>, bool)>, Error> {
        Ok(None)
    }

    /// The tallies of a leading part of the query's times, which is never empty.
    async fn tally(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: TallyQuery,
    ) -> Result<Tallies, Error> {
        query.answer_by_pages(|page| self.range(keyspace, level, page)).await
    }

    /// A list that is shorter than the query's limit is the last.
    async fn devices(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: DeviceQuery,
    ) -> Result<Vec<DeviceId>, Error>;

    /// As far as the nearest replica knows, the deletions that may cover some of `readings`.
    async fn deletions(
        &self,
        keyspace: &Keyspace,
        readings: &Readings,
    ) -> Result<BTreeMap<DeviceId, Deletions>, Error>;

    /// All deletions of the next few devices, in an order of the backend's own. An empty list is the end.
    async fn list_deletions(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        after: Option<DeviceId>,
    ) -> Result<Vec<(DeviceId, Deletion)>, Error>;

    /// Applies deletions under the stamps that they have.
    async fn restore_deletions(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        deletions: Vec<(DeviceId, Deletion)>,
    ) -> Result<(), Error>;

    /// What the node puts here, the others get from [`Self::news_of`].
    fn feed(&self) -> &Feed;

    /// The names of those that are up.
    fn other_nodes(&self) -> Vec<String>;

    /// As [`Feed::news`], of another node.
    async fn news_of(&self, node: &str, keyspace: &KeyspaceName, place: Option<Place>)
    -> Result<News, Error>;

    /// On success, all that has been written to `device` in `times` is gone for good at `level`, also what
    /// has yet to arrive from a gateway. Writes with later stamps are not affected.
    async fn delete(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        device: DeviceId,
        times: TimeRange,
    ) -> Result<(), Error>;

    /// Returns once every node has flushed and merged its data, dropped what is expired or deleted, and
    /// trimmed its log, as far as these are its job.
    async fn compact(&self) -> Result<(), Error>;

    /// Whether some partitions lack a quorum in this datacenter, so that gateways had better use another.
    fn is_degraded(&self, _keyspace: &KeyspaceName) -> bool {
        false
    }

    /// Whether the node has yet to compare its clock with its peers'. That passes within seconds.
    fn is_checking_clock(&self) -> bool {
        false
    }

    async fn status(&self) -> Vec<NodeStatus>;

    /// Keeps a gateway's report, unless it has a newer one. It may be lost.
    async fn note_gateway(&self, report: GatewayReport);

    /// What any node has noted. A gateway may come more than once.
    async fn gateway_reports(&self) -> Result<Vec<GatewayReport>, Error>;

    /// Finishes the writes that are under way, and releases the storage.
    async fn close(&self);
}

/// Refuses the level that only a write can have.
pub fn require_read_level(level: Consistency) -> Result<(), Error> {
    if level == Consistency::Any {
        return Err(Error::Invalid("ANY is for writes only: use ONE or above".into()));
    }
    Ok(())
}

/// Refuses a delete of `times` that would take a device past the limit on its deletions.
pub fn require_room_to_delete(held: &Deletions, times: TimeRange) -> Result<(), Error> {
    let mut after = held.clone();
    after.add(Deletion { times, stamp: Stamp(Timestamp::NEVER) });
    if after.len() > MAX_DELETED_SPANS.max(held.len()) {
        return Err(Error::Invalid(format!(
            "the limit is {MAX_DELETED_SPANS} separate deleted ranges for a device: delete one range that covers several"
        )));
    }
    Ok(())
}

/// After a [`Deletion::new`] with the same arguments, says so if it has left readings standing.
pub fn require_all_deleted(highest: Stamp, now: Timestamp) -> Result<(), Error> {
    if highest.0.is_far_ahead_of(now) {
        return Err(Error::Invalid(format!(
            "some of these readings remain: they were written under a clock that is still {} s ahead, and deleting them would \
             also delete all that is written until then",
            (highest.0.micros() - now.micros()) / longhaul_core::MICROS_PER_SECOND
        )));
    }
    Ok(())
}
