//! The embedded backend: a masterless ring of Longhaul nodes, from one to several datacenters of them.
//!
//! ```text
//! charter, consensus, joining   who the nodes are, and who owns what
//! write, read, delete           coordinating, on any node
//! hints, repair, handover       bringing replicas together again
//! verify                        finding and mending damaged files
//! peers, gossip, tcp            talking
//! ```

mod admin;
mod charter;
mod clock;
mod consensus;
mod delete;
mod durable;
mod gateways;
mod gossip;
mod handover;
mod hints;
mod host;
mod joining;
mod layout;
mod message;
mod news;
mod node;
mod peers;
mod read;
mod repair;
mod replica;
mod status;
mod tasks;
pub mod tcp;
mod verify;
mod write;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use longhaul_backend::{
    Backend, Catalog, Change, Error, Feed, GatewayReport, Keyspace, News, NodeStatus, Place, Tallies,
    TallyQuery,
};
use longhaul_codec::uplink::Outcome;
use longhaul_codec::{Block, Readings, Series};
use longhaul_core::{
    Consistency, Deletion, Deletions, DeviceId, DeviceQuery, Held, KeyspaceName, LatestQuery, Page,
    RangeQuery, Stamp, TimeRange,
};
use longhaul_store::Store;

pub use charter::{Charter, Invitation, Member, NodeId, Seat, State};
pub use hints::HintLimits;
pub use host::{Host, Lane};
pub use layout::{Layout, Placement, Range};
pub use longhaul_store::Limits;
use message::Failure;
use node::Node;
use read::Plan;
pub use verify::{Fate, Finding, Verified};

/// A start waits no longer than this for other nodes.
const MEETING_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Settings {
    pub seat: Seat,
    /// The addresses of the nodes that begin a new cluster together. With neither these nor seeds, this
    /// node begins one alone.
    pub founders: Vec<String>,
    /// The addresses of some nodes of a cluster to join.
    pub seeds: Vec<String>,
    /// The number of token ranges of a new cluster.
    pub ranges: Range,
    pub store: Limits,
    pub hints: HintLimits,
    pub repair_interval: Duration,
    /// For each stream of hints, repair or handover, as compressed.
    pub stream_bytes_a_second: u64,
}

/// One node. Clones share it.
#[derive(Clone)]
pub struct Ring(Arc<Node>);

impl Settings {
    pub fn new(seat: Seat) -> Self {
        let (founders, seeds, store, hints) = Default::default();
        Self {
            seat,
            founders,
            seeds,
            ranges: 4096,
            store,
            hints,
            repair_interval: Duration::from_secs(30),
            stream_bytes_a_second: 16 << 20,
        }
    }
}

/// Names of nodes and datacenters also appear in certificates and file names.
pub fn check_name(name: &str) -> Result<(), String> {
    KeyspaceName::check(name).map_err(|_| format!("{name:?} is no name for a node or a datacenter: use up to 48 lower-case letters, digits, `_` and `-`, starting with a letter"))
}

impl Ring {
    /// Opens the node's data in `dir`. It does nothing else until [`Self::start`].
    pub fn open(host: Arc<dyn Host>, dir: &Path, settings: Settings) -> io::Result<Self> {
        Node::open(host, dir, settings).map(Arc::new).map(Self)
    }

    /// Call it once messages reach [`Self::handle`]. It returns after a first word with the other nodes, so
    /// that a node which serves has heard of a newer layout or of its wrong clock if it can.
    pub async fn start(&self) {
        let (node, tasks) = (&self.0, &self.0.tasks);
        tasks.spawn_vital(node.clone().keep_consensus());
        let _ = tokio::time::timeout(MEETING_TIMEOUT, node.meet_the_cluster()).await;
        tasks.spawn_vital(node.clone().settle_in());
        tasks.spawn_vital(node.clone().keep_announcing());
        tasks.spawn_vital(node.clone().keep_stewarding());
        tasks.spawn_vital(node.clone().keep_flushing());
        tasks.spawn_vital(node.clone().keep_merging());
        tasks.spawn_vital(node.clone().keep_delivering_hints());
        tasks.spawn_vital(node.clone().keep_repairing());
        tasks.spawn_vital(node.clone().keep_handing_over());
        tasks.spawn_vital(node.clone().keep_mending());
    }

    /// Call it once no more writes come, and before closing. Each copy that the node owes to another replica is
    /// delivered or becomes a hint, and the commit log is emptied. Nothing acknowledged depends on either.
    pub async fn drain(&self) {
        let node = &self.0;
        let _ = tokio::time::timeout(write::WRITE_TIMEOUT, node.deliveries.finish()).await;
        node.tasks.report("flush", node.flush().await);
    }

    /// Answers a message from the holder of `caller`'s certificate.
    pub async fn handle(&self, caller: &str, message: &[u8]) -> Result<Bytes, String> {
        self.0.handle(caller, message).await
    }

    /// The newest that this node knows. It fails while the node is no member.
    pub fn charter(&self) -> Result<Arc<Charter>, Error> {
        self.0.charter()
    }

    /// Raft's leader as far as this node knows, and its voters.
    pub fn leader_and_voters(&self, charter: &Charter) -> (Option<NodeId>, Vec<NodeId>) {
        self.0.consensus.leader_and_voters(charter.version.epoch)
    }

    /// This node's own replica.
    pub fn store(&self) -> &Store {
        &self.0.replica.store
    }

    async fn read<T, F>(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        read: impl Fn(Plan) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        keyspace.require_replicas_for(level, &self.0.settings.seat.dc)?;
        self.0.reading(&keyspace.name, level, read).await
    }
}

#[async_trait]
impl Backend for Ring {
    fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        Ok(self.charter()?.catalog.clone())
    }

    fn default_replicas(&self) -> Result<BTreeMap<String, u32>, Error> {
        Ok(self.charter()?.default_replicas())
    }

    async fn change(&self, change: Change) -> Result<(), Error> {
        self.0.amend(|charter| charter.change(change.clone())).await.map(drop)
    }

    fn next_stamp(&self) -> Result<Stamp, Error> {
        self.charter()?;
        Ok(self.store().next_stamp(self.0.clock.now()?))
    }

    async fn write(&self, keyspace: &Keyspace, level: Consistency, block: Block) -> Result<Outcome, Error> {
        keyspace.require_replicas_for(level, &self.0.settings.seat.dc)?;
        self.0.write(keyspace, level, block).await
    }

    async fn latest(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: LatestQuery,
    ) -> Result<Page, Error> {
        let query = &query;
        self.read(keyspace, level, |plan| async move { plan.latest(query).await }).await
    }

    async fn range(&self, keyspace: &Keyspace, level: Consistency, query: RangeQuery) -> Result<Page, Error> {
        let query = &query;
        self.read(keyspace, level, |plan| async move { plan.history(query).await }).await
    }

    async fn cells(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: RangeQuery,
    ) -> Result<Page<Held>, Error> {
        let query = &query;
        self.read(keyspace, level, |plan| async move { plan.showing_masks().history(query).await }).await
    }

    async fn columns(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: RangeQuery,
    ) -> Result<Option<(Vec<Series>, bool)>, Error> {
        let query = &query;
        self.read(keyspace, level, |plan| async move { plan.columns(query).await }).await
    }

    async fn tally(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: TallyQuery,
    ) -> Result<Tallies, Error> {
        let query = &query;
        self.read(keyspace, level, |plan| async move { plan.tally(query).await }).await
    }

    async fn devices(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: DeviceQuery,
    ) -> Result<Vec<DeviceId>, Error> {
        let query = &query;
        self.read(keyspace, level, |plan| async move { plan.devices(query).await }).await
    }

    async fn deletions(
        &self,
        keyspace: &Keyspace,
        readings: &Readings,
    ) -> Result<BTreeMap<DeviceId, Deletions>, Error> {
        self.read(keyspace, Consistency::One, |plan| async move { plan.deletions(readings).await }).await
    }

    async fn list_deletions(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        after: Option<DeviceId>,
    ) -> Result<Vec<(DeviceId, Deletion)>, Error> {
        let after = after.as_ref();
        self.read(keyspace, level, |plan| async move { plan.list_deletions(after).await }).await
    }

    async fn restore_deletions(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        deletions: Vec<(DeviceId, Deletion)>,
    ) -> Result<(), Error> {
        keyspace.require_replicas_for(level, &self.0.settings.seat.dc)?;
        self.0.replicate_deletions(&keyspace.name, level, deletions).await
    }

    fn feed(&self) -> &Feed {
        &self.0.feed
    }

    fn other_nodes(&self) -> Vec<String> {
        let (node, Ok(charter)) = (&self.0, self.charter()) else { return Vec::new() };
        let others = node.up(&charter).into_iter().filter(|&other| other != node.id);
        others.map(|other| charter.name_of(other).into()).collect()
    }

    async fn news_of(
        &self,
        node: &str,
        keyspace: &KeyspaceName,
        place: Option<Place>,
    ) -> Result<News, Error> {
        self.0.news_of(node, news::AskNews(keyspace.clone(), place)).await
    }

    async fn delete(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        device: DeviceId,
        times: TimeRange,
    ) -> Result<(), Error> {
        keyspace.require_replicas_for(level, &self.0.settings.seat.dc)?;
        self.0.delete(&keyspace.name, level, device, times).await
    }

    async fn compact(&self) -> Result<(), Error> {
        self.0.do_everywhere(admin::Chore::Compact).await.map(drop)
    }

    fn is_degraded(&self, keyspace: &KeyspaceName) -> bool {
        let (node, Ok(charter)) = (&self.0, self.charter()) else { return true };
        let (placed, up) = (charter.reading().placement(keyspace), node.up(&charter));
        // With all nodes up, one range is like any other.
        let mut ranges = if up.len() == charter.members.len() { 0..1 } else { placed.distinct_ranges() };
        ranges.any(|range| {
            placed
                .check(Consistency::LocalQuorum, &node.settings.seat.dc, range, &|owner| up.contains(&owner))
                .is_err()
        })
    }

    fn is_checking_clock(&self) -> bool {
        self.charter().is_ok_and(|charter| self.0.clock.awaits_votes(&charter))
    }

    async fn status(&self) -> Vec<NodeStatus> {
        self.0.status().await
    }

    async fn note_gateway(&self, report: GatewayReport) {
        self.0.gateways.note(report);
    }

    async fn gateway_reports(&self) -> Result<Vec<GatewayReport>, Error> {
        self.0.gateway_reports().await
    }

    async fn close(&self) {
        self.store().interrupt();
        self.0.tasks.stop().await;
        self.0.consensus.stop().await;
    }
}
