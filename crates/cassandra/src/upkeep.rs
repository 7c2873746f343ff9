//! Connecting, and what a node does by itself from then on.

use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::{Change, Error, Keyspace};
use longhaul_core::{Consistency, KeyspaceName, MICROS_PER_SECOND, Timestamp};
use scylla::statement::Consistency as Level;
use tokio::time::sleep;

use crate::catalog::CatalogTable;
use crate::commitlog::CommitLogs;
use crate::config::refusal;
use crate::connection::{Connection, StartError, failure};
use crate::news::NewsTable;
use crate::peers::Peers;
use crate::{Cluster, Node};

const HEARTBEAT: Duration = Duration::from_secs(1);
const INSPECTION: Duration = Duration::from_secs(10);
const SWEEP: Duration = Duration::from_secs(6 * 3600);
const SWEEP_RETRY: Duration = Duration::from_secs(600);
/// From the surest to the likeliest to be met.
const CATALOG_LEVELS: [Level; 3] = [Level::Quorum, Level::LocalQuorum, Level::One];

impl Node {
    pub(crate) async fn connect(self: &Arc<Self>) -> Result<(), StartError> {
        let connection = Connection::open(self.builder.clone(), &self.config).await?;
        let commit_logs = CommitLogs::default();
        if !self.config.allow_periodic_commitlog {
            commit_logs.check(&connection).await?;
            commit_logs.require_synced().map_err(StartError::Refused)?;
        }
        // Tables are made only if they are missing, so a node starts with a datacenter down, or with no
        // right to create.
        let prepare = async || {
            tokio::try_join!(
                CatalogTable::prepare(&connection),
                Peers::prepare(&connection),
                NewsTable::prepare(&connection)
            )
        };
        let (catalog, peers, news) = match prepare().await {
            Ok(prepared) => prepared,
            Err(_) => {
                connection.create_cluster_tables().await?;
                prepare().await?
            }
        };
        catalog.refresh(&connection, &CATALOG_LEVELS).await.map_err(|error| match error {
            Error::Broken(problem) => StartError::Refused(refusal("prefix", problem)),
            error => error.into(),
        })?;
        if !catalog.current().keyspaces.contains_key(&KeyspaceName::default()) {
            // Making the tables may have taken seconds, in which a new cluster has grown.
            let learned = connection.session.refresh_metadata().await;
            learned.map_err(|error| failure("cannot list Cassandra's nodes", error))?;
            let default = Keyspace::new(KeyspaceName::default(), connection.default_replicas());
            match catalog.change(&connection, Change::CreateKeyspace(default)).await {
                Ok(()) | Err(Error::Exists(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        tracing::info!("connected to Cassandra in the datacenter {}", connection.dc);
        let cluster =
            Cluster { connection, commit_logs, catalog, peers, news, statements: Default::default() };
        self.beat(&cluster).await?;
        self.cluster.get_or_init(|| cluster);
        Ok(())
    }

    pub(crate) async fn keep_up(self: Arc<Self>) {
        while self.cluster.get().is_none() {
            sleep(HEARTBEAT).await;
            self.report("connection", self.connect().await.map_err(StartError::into_error));
        }
        let Some(cluster) = self.cluster.get() else { return };
        let beats = async {
            loop {
                sleep(HEARTBEAT).await;
                self.report("heartbeat", self.beat(cluster).await);
            }
        };
        // Apart from the heartbeat, since these cross to other datacenters and may wait for them.
        let inspections = async {
            loop {
                sleep(INSPECTION).await;
                // The heartbeat reports it if Cassandra does not answer.
                if !self.config.allow_periodic_commitlog {
                    let _ = cluster.commit_logs.check(&cluster.connection).await;
                    self.report("commit log", cluster.require_synced());
                }
                let _ = cluster.catalog.refresh(&cluster.connection, &CATALOG_LEVELS[..1]).await;
                cluster.catalog.follow_replication(&cluster.connection);
            }
        };
        let sweeps = async {
            // At a random phase, so that nodes spread out and one that restarts often still gets to it.
            sleep(SWEEP.mul_f64(fastrand::f64())).await;
            loop {
                let swept = self.sweep().await;
                let pause = if swept.is_ok() { SWEEP } else { SWEEP_RETRY };
                self.report("sweep", swept);
                sleep(pause).await;
            }
        };
        tokio::join!(beats, inspections, sweeps);
    }

    pub(crate) async fn sweep(&self) -> Result<(), Error> {
        let mut result = Ok(());
        for keyspace in self.cluster()?.catalog.current().keyspaces.values() {
            let swept = async { self.request(keyspace, Consistency::One).await?.blank_expired().await };
            result = swept.await.and(result);
        }
        result
    }

    async fn beat(
        self: &Arc<Self>,
        cluster @ Cluster { connection, catalog, peers, .. }: &Cluster,
    ) -> Result<(), Error> {
        catalog.refresh(connection, &CATALOG_LEVELS[1..]).await?;
        peers.listen(connection).await?;
        self.report(
            "clock",
            require_agreement(connection.now().await?, longhaul_daemon::now())
                .and(self.clock.now().map(drop)),
        );
        let now = self.now().unwrap_or_default();
        self.observe(peers.heard().iter().map(|peer| peer.stamp), now);
        self.serve_followers(cluster).await;
        self.announce(cluster).await
    }

    pub(crate) async fn announce(
        &self,
        Cluster { connection, catalog, peers, .. }: &Cluster,
    ) -> Result<(), Error> {
        peers.announce(connection, &self.heartbeat(&connection.dc, catalog.revision())).await
    }

    pub(crate) fn report(&self, task: &'static str, result: Result<(), Error>) {
        let mut problems = self.problems.lock();
        match result {
            Err(error) if problems.insert(task, error.clone()).is_none() => tracing::error!("{error}"),
            Ok(()) if problems.remove(task).is_some() => tracing::info!("Cassandra: the {task} works again"),
            _ => {}
        }
    }
}

/// A node that starts with a wrong clock would expire live readings, and stamp deletes far ahead.
fn require_agreement(cassandra: Timestamp, own: Timestamp) -> Result<(), Error> {
    if own.is_far_ahead_of(cassandra) || cassandra.is_far_ahead_of(own) {
        let seconds = own.micros().abs_diff(cassandra.micros()) / MICROS_PER_SECOND as u64;
        return Err(Error::Unavailable(format!(
            "the node's clock and Cassandra's differ by {seconds} s: put the wrong one right"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clocks_may_differ_by_ten_minutes_either_way() {
        let agrees =
            |own| require_agreement(Timestamp::from_seconds(1000), Timestamp::from_seconds(own)).is_ok();
        assert_eq!([399, 400, 1600, 1601].map(agrees), [false, true, true, false]);
    }
}
