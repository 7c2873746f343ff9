//! The backend for Apache Cassandra and ScyllaDB. They replicate and store, and the node keeps nothing of
//! its own, so any number may run. `keyspace.cql` and `cluster.cql` hold the schema and its reasons.

mod buckets;
mod catalog;
mod columns;
mod commitlog;
mod config;
mod connection;
mod delete;
mod devices;
mod growth;
mod halves;
mod history;
mod latest;
mod mutations;
mod news;
mod peers;
mod request;
mod row;
mod schema;
mod statements;
mod upkeep;
mod write;
mod written;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use longhaul_backend::{
    Backend, Catalog, Change, Error, Feed, GatewayReport, GuardedClock, Keyspace, News, NodeStatus, Place,
    require_all_deleted, require_read_level,
};
use longhaul_codec::uplink::Outcome;
use longhaul_codec::{Block, Readings};
use longhaul_core::{
    Consistency, Deletion, Deletions, DeviceId, DeviceQuery, Held, HybridClock, KeyspaceName, LatestQuery,
    Page, RangeQuery, Stamp, TimeRange, Timestamp,
};
use longhaul_daemon::ConfigError;
use parking_lot::Mutex;
use scylla::client::session_builder::SessionBuilder;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use catalog::CatalogTable;
use commitlog::CommitLogs;
pub use config::Config;
use connection::{Connection, StartError};
use peers::{Heartbeat, Peers};
use request::{Request, Traffic, until};
use statements::Statements;

const READ_PATIENCE: Duration = Duration::from_secs(30);
const FAREWELL_PATIENCE: Duration = Duration::from_secs(1);

pub struct Cassandra {
    node: Arc<Node>,
    upkeep: AbortOnDropHandle<()>,
}

struct Node {
    name: String,
    /// As configured. Once connected, the node goes by Cassandra's name for its datacenter.
    dc: String,
    config: Config,
    builder: SessionBuilder,
    cluster: OnceLock<Cluster>,
    clock: GuardedClock,
    stamps: Mutex<HybridClock>,
    traffic: Traffic,
    growth: growth::Growth,
    feed: Feed,
    exchange: news::Exchange,
    /// By task, while that task keeps failing.
    problems: Mutex<BTreeMap<&'static str, Error>>,
}

/// Cassandra, once it has been reached. From then on the driver reconnects by itself.
struct Cluster {
    connection: Connection,
    commit_logs: CommitLogs,
    catalog: CatalogTable,
    peers: Peers,
    news: news::NewsTable,
    statements: Mutex<BTreeMap<KeyspaceName, Arc<OnceCell<Arc<Statements>>>>>,
}

impl Cassandra {
    /// If Cassandra cannot be reached, calls fail until it can. Only what waiting cannot mend is an error.
    pub async fn open(config: Config, name: &str, dc: &str) -> Result<Self, ConfigError> {
        let node = Arc::new(Node {
            name: name.into(),
            dc: dc.into(),
            builder: config.session_builder()?,
            config,
            cluster: OnceLock::new(),
            clock: GuardedClock::start(),
            stamps: Mutex::default(),
            traffic: Traffic::default(),
            growth: Default::default(),
            feed: Feed::default(),
            exchange: Default::default(),
            problems: Mutex::default(),
        });
        match node.connect().await {
            Err(StartError::Refused(error)) => return Err(error),
            result => node.report("connection", result.map_err(StartError::into_error)),
        }
        Ok(Self { upkeep: AbortOnDropHandle::new(tokio::spawn(node.clone().keep_up())), node })
    }
}

impl Node {
    fn cluster(&self) -> Result<&Cluster, Error> {
        let cause = || self.problems.lock().get("connection").cloned();
        self.cluster
            .get()
            .ok_or_else(|| cause().unwrap_or(Error::Unavailable("the node is connecting".into())))
    }

    fn now(&self) -> Result<Timestamp, Error> {
        self.problems.lock().get("clock").cloned().map_or_else(|| self.clock.now(), Err)
    }

    async fn request<'a>(&'a self, keyspace: &'a Keyspace, level: Consistency) -> Result<Request<'a>, Error> {
        let Cluster { connection, statements, .. } = self.cluster()?;
        keyspace.require_replicas_for(level, &connection.dc)?;
        let prepared = statements.lock().entry(keyspace.name.clone()).or_default().clone();
        let prepare = async || {
            Statements::prepare(connection, &schema::cql_name(&connection.prefix, &keyspace.name))
                .await
                .map(Arc::new)
        };
        let statements = prepared.get_or_try_init(prepare).await?.clone();
        Ok(Request { connection, traffic: &self.traffic, statements, keyspace, level, now: self.now()? })
    }

    async fn read<'a, T, F>(
        &'a self,
        keyspace: &'a Keyspace,
        level: Consistency,
        read: impl FnOnce(Request<'a>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        require_read_level(level)?;
        until(Instant::now() + READ_PATIENCE, async { read(self.request(keyspace, level).await?).await })
            .await
    }

    /// One writer's wrong clock must not drag all stamps along.
    fn observe(&self, stamps: impl Iterator<Item = Stamp>, now: Timestamp) {
        let highest = stamps.filter(|stamp| !stamp.0.is_far_ahead_of(now)).max();
        self.stamps.lock().observe(highest.unwrap_or_default());
    }

    fn heartbeat(&self, dc: &str, revision: i64) -> Heartbeat {
        let now = longhaul_daemon::now();
        let trusted = self.now().unwrap_or_default();
        let stamp = self.stamps.lock().take(1, trusted);
        let problems = self.problems.lock().values().map(Error::to_string).collect();
        Heartbeat {
            name: self.name.clone(),
            dc: dc.into(),
            time: Some(now),
            stamp,
            revision,
            problems,
            keyspace_problems: self.growth.problems(now),
            followed: self.exchange.followed(),
            copied: self.exchange.copied(),
        }
    }
}

impl Cluster {
    fn require_synced(&self) -> Result<(), Error> {
        self.commit_logs.require_synced().map_err(|error| StartError::Refused(error).into_error())
    }
}

#[async_trait]
impl Backend for Cassandra {
    fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        Ok(self.node.cluster()?.catalog.current())
    }

    fn default_replicas(&self) -> Result<BTreeMap<String, u32>, Error> {
        Ok(self.node.cluster()?.connection.default_replicas())
    }

    async fn change(&self, change: Change) -> Result<(), Error> {
        if let Change::AlterKeyspace { replicas: Some(_), .. } = change {
            return Err(Error::Invalid(
                "on Cassandra, a keyspace's replicas cannot be changed through Longhaul".into(),
            ));
        }
        let Cluster { connection, catalog, peers, .. } = self.node.cluster()?;
        catalog.change(connection, change).await?;
        let revision = catalog.revision();
        peers.await_news(connection, &self.node.name, |peer| peer.revision >= revision).await;
        Ok(())
    }

    fn next_stamp(&self) -> Result<Stamp, Error> {
        // Until it has read the heartbeats, the clock may be behind stamps that it gave out before.
        self.node.cluster()?.connection.require_reachable()?;
        let now = self.node.now()?;
        Ok(self.node.stamps.lock().take(1, now))
    }

    async fn write(&self, keyspace: &Keyspace, level: Consistency, block: Block) -> Result<Outcome, Error> {
        let (node, start) = (&self.node, Instant::now());
        node.cluster()?.require_synced()?;
        let request = until(start + write::BEGIN_WITHIN, node.request(keyspace, level)).await?;
        node.observe(block.readings().cells().map(|cell| cell.stamp), request.now);
        request.write(block, start, &node.growth).await
    }

    async fn latest(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: LatestQuery,
    ) -> Result<Page, Error> {
        self.node.read(keyspace, level, |request| async move { request.latest(&query).await }).await
    }

    async fn range(&self, keyspace: &Keyspace, level: Consistency, query: RangeQuery) -> Result<Page, Error> {
        self.node.read(keyspace, level, |request| async move { request.range(&query).await }).await
    }

    /// Here a mask is a tombstone, which no query shows.
    async fn cells(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: RangeQuery,
    ) -> Result<Page<Held>, Error> {
        self.node.read(keyspace, level, |request| async move { request.range(&query).await }).await
    }

    async fn devices(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        query: DeviceQuery,
    ) -> Result<Vec<DeviceId>, Error> {
        self.node.read(keyspace, level, |request| async move { request.devices(query).await }).await
    }

    async fn deletions(
        &self,
        keyspace: &Keyspace,
        readings: &Readings,
    ) -> Result<BTreeMap<DeviceId, Deletions>, Error> {
        self.node
            .read(keyspace, Consistency::One, |request| async move { request.deletions_over(readings).await })
            .await
    }

    async fn list_deletions(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        after: Option<DeviceId>,
    ) -> Result<Vec<(DeviceId, Deletion)>, Error> {
        self.node.read(keyspace, level, |request| async move { request.list_deletions(after).await }).await
    }

    async fn restore_deletions(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        deletions: Vec<(DeviceId, Deletion)>,
    ) -> Result<(), Error> {
        require_read_level(level)?;
        self.node.cluster()?.require_synced()?;
        let request = self.node.request(keyspace, level).await?;
        self.node.observe(deletions.iter().map(|(_, deletion)| deletion.stamp), request.now);
        for some in deletions.chunks(delete::DEVICES_IN_A_QUERY) {
            try_join_all(Vec::from_iter(
                some.iter().map(|(device, deletion)| request.delete(device, *deletion)),
            ))
            .await?;
        }
        Ok(())
    }

    fn feed(&self) -> &Feed {
        &self.node.feed
    }

    fn other_nodes(&self) -> Vec<String> {
        let others = self.node.cluster.get().map(|cluster| cluster.peers.others_up(&self.node.name));
        others.into_iter().flatten().map(|peer| peer.name).collect()
    }

    async fn news_of(
        &self,
        node: &str,
        keyspace: &KeyspaceName,
        place: Option<Place>,
    ) -> Result<News, Error> {
        self.node.news_of(node, keyspace, place).await
    }

    async fn delete(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        device: DeviceId,
        times: TimeRange,
    ) -> Result<(), Error> {
        require_read_level(level)?;
        let (cluster, request) = (self.node.cluster()?, self.node.request(keyspace, level).await?);
        cluster.require_synced()?;
        let highest = request.highest_stamp(&device, times).await?;
        let deletion @ Deletion { stamp, .. } = Deletion::new(times, highest, request.now);
        self.node.stamps.lock().observe(stamp);
        request.delete(&device, deletion).await?;
        // Or the next write, through a node whose clock is behind, would be deleted too.
        cluster.peers.await_news(&cluster.connection, &self.node.name, |peer| peer.stamp >= stamp).await;
        require_all_deleted(highest, request.now)
    }

    /// Cassandra flushes and merges by itself.
    async fn compact(&self) -> Result<(), Error> {
        self.node.sweep().await
    }

    async fn status(&self) -> Vec<NodeStatus> {
        let node = &self.node;
        let Some(Cluster { connection, catalog, peers, .. }) = node.cluster.get() else {
            return vec![NodeStatus { up: false, ..node.heartbeat(&node.dc, 0).into_status() }];
        };
        let mut own = node.heartbeat(&connection.dc, catalog.revision()).into_status();
        let state = connection.session.get_cluster_state();
        let (all, down) =
            (state.get_nodes_info(), state.get_nodes_info().iter().filter(|node| !node.is_connected()));
        own.storage = [
            ("cassandra_nodes".into(), all.len() as u64),
            ("cassandra_down".into(), down.clone().count() as u64),
        ]
        .into();
        own.problems.extend(down.map(|node| format!("Cassandra at {} does not answer", node.address)));
        own.up = self.next_stamp().is_ok();
        if connection.require_reachable().is_err() {
            // It has no news of the others, which may be well.
            return vec![own];
        }
        let others =
            peers.heard().into_iter().filter(|peer| peer.name != node.name).map(Heartbeat::into_status);
        let mut nodes: Vec<_> = others.chain([own]).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }

    async fn note_gateway(&self, report: GatewayReport) {
        if let Some(Cluster { connection, peers, .. }) = self.node.cluster.get() {
            peers.note_gateway(connection, &report).await;
        }
    }

    async fn gateway_reports(&self) -> Result<Vec<GatewayReport>, Error> {
        let Cluster { connection, peers, .. } = self.node.cluster()?;
        peers.gateway_reports(connection).await
    }

    async fn close(&self) {
        self.upkeep.abort();
        self.node.stop_copying();
        if let Some(Cluster { connection, catalog, peers, .. }) = self.node.cluster.get() {
            let last = Heartbeat { time: None, ..self.node.heartbeat(&connection.dc, catalog.revision()) };
            let _ = tokio::time::timeout(FAREWELL_PATIENCE, peers.announce(connection, &last)).await;
        }
    }
}
