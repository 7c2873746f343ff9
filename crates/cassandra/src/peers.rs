//! Longhaul's nodes know of each other only through heartbeats in a table. These carry each node's status,
//! and its hybrid clock, which so survives a restart and follows the others'. Gateways' reports lie beside them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use longhaul_backend::{Error, GatewayReport, NodeStatus, Place};
use longhaul_core::{KeyspaceName, MICROS_PER_SECOND, Stamp, Timestamp};
use parking_lot::Mutex;
use scylla::statement::prepared::PreparedStatement;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::connection::{Connection, failure, rows_of};
use crate::schema::CLUSTER;

const SILENCE_MICROS: i64 = 10 * MICROS_PER_SECOND;
/// Time for a peer to read the news, and to say so in its next heartbeat.
const ECHO_PATIENCE: Duration = Duration::from_secs(3);
const ECHO_POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub(crate) name: String,
    pub(crate) dc: String,
    /// `None` once it has stopped.
    pub(crate) time: Option<Timestamp>,
    pub(crate) stamp: Stamp,
    /// Of the catalog.
    pub(crate) revision: i64,
    pub(crate) problems: Vec<String>,
    pub(crate) keyspace_problems: Vec<(KeyspaceName, String)>,
    /// The keyspaces that its clients watch, and those whose feeds it copies for others.
    #[serde(default)]
    pub(crate) followed: BTreeSet<KeyspaceName>,
    #[serde(default)]
    pub(crate) copied: BTreeMap<KeyspaceName, Place>,
}

pub(crate) struct Peers {
    put: PreparedStatement,
    select: PreparedStatement,
    put_report: PreparedStatement,
    select_reports: PreparedStatement,
    /// This node's own is among them.
    heard: Mutex<Vec<Heartbeat>>,
}

impl Heartbeat {
    fn is_up(&self) -> bool {
        self.time.is_some_and(|time| longhaul_daemon::now() < time.plus_micros(SILENCE_MICROS))
    }

    pub(crate) fn into_status(self) -> NodeStatus {
        let (up, Self { name, dc, problems, keyspace_problems, .. }) = (self.is_up(), self);
        NodeStatus { name, dc, up, problems, keyspace_problems, ..NodeStatus::default() }
    }
}

impl Peers {
    pub(crate) async fn prepare(connection: &Connection) -> Result<Self, Error> {
        let prepare = |text| connection.prepare_at_one(text);
        Ok(Self {
            put: prepare("UPDATE $keyspace.nodes SET heartbeat = ? WHERE cluster = ? AND name = ?").await?,
            select: prepare("SELECT heartbeat FROM $keyspace.nodes WHERE cluster = ?").await?,
            put_report: prepare(
                "UPDATE $keyspace.gateways USING TIMESTAMP ? SET report = ? WHERE cluster = ? AND name = ?",
            )
            .await?,
            select_reports: prepare("SELECT report FROM $keyspace.gateways WHERE cluster = ?").await?,
            heard: Mutex::default(),
        })
    }

    pub(crate) fn heard(&self) -> Vec<Heartbeat> {
        self.heard.lock().clone()
    }

    pub(crate) fn others_up(&self, own_name: &str) -> Vec<Heartbeat> {
        self.heard.lock().iter().filter(|peer| peer.name != own_name && peer.is_up()).cloned().collect()
    }

    pub(crate) async fn announce(&self, connection: &Connection, own: &Heartbeat) -> Result<(), Error> {
        let put =
            connection.session.execute_unpaged(&self.put, (json!(own).to_string(), CLUSTER, &own.name)).await;
        put.map(drop).map_err(|error| failure("cannot write a heartbeat", error))
    }

    pub(crate) async fn listen(&self, connection: &Connection) -> Result<(), Error> {
        let found = connection.session.execute_unpaged(&self.select, (CLUSTER,)).await;
        let rows = rows_of::<(String,)>(found.map_err(|error| failure("cannot read heartbeats", error))?)?;
        *self.heard.lock() = rows.iter().filter_map(|(json,)| serde_json::from_str(json).ok()).collect();
        Ok(())
    }

    pub(crate) async fn note_gateway(&self, connection: &Connection, report: &GatewayReport) {
        let values = (report.rank(), json!(report).to_string(), CLUSTER, &report.name);
        // The next is due soon, and the heartbeats tell of an outage.
        let _ = connection.session.execute_unpaged(&self.put_report, values).await;
    }

    pub(crate) async fn gateway_reports(&self, connection: &Connection) -> Result<Vec<GatewayReport>, Error> {
        let found = connection.session.execute_unpaged(&self.select_reports, (CLUSTER,)).await;
        let rows =
            rows_of::<(String,)>(found.map_err(|error| failure("cannot read gateways' reports", error))?)?;
        Ok(rows.iter().filter_map(|(json,)| serde_json::from_str(json).ok()).collect())
    }

    /// Waits briefly until every other node that is up `knows` something, so that a client's next call
    /// may go to any of them. One that is cut off learns it when it is back.
    pub(crate) async fn await_news(
        &self,
        connection: &Connection,
        own_name: &str,
        knows: impl Fn(&Heartbeat) -> bool,
    ) {
        let wait = async {
            while self.listen(connection).await.is_ok() && !self.others_up(own_name).iter().all(&knows) {
                tokio::time::sleep(ECHO_POLL).await;
            }
        };
        let _ = tokio::time::timeout(ECHO_PATIENCE, wait).await;
    }
}
