//! Every statement on the tables of one keyspace.

use longhaul_backend::Error;
use longhaul_core::Order;
use scylla::statement::prepared::PreparedStatement;

use crate::connection::Connection;

pub(crate) struct Statements {
    pub(crate) put_history: PreparedStatement,
    pub(crate) put_latest: PreparedStatement,
    /// For `first`, `last` and `stamp`, which each need a write time of their own.
    pub(crate) put_bucket: [PreparedStatement; 3],
    pub(crate) put_metric: PreparedStatement,
    pub(crate) put_last_deletion: PreparedStatement,
    pub(crate) put_device: PreparedStatement,
    pub(crate) put_deletion: PreparedStatement,
    pub(crate) blank_latest: PreparedStatement,
    pub(crate) delete_history: PreparedStatement,
    pub(crate) delete_deletion: PreparedStatement,
    pub(crate) history: ByOrder,
    pub(crate) history_of_metric: ByOrder,
    pub(crate) buckets: ByOrder,
    pub(crate) latest: PreparedStatement,
    pub(crate) all_latest: PreparedStatement,
    pub(crate) devices: PreparedStatement,
    pub(crate) deletions: PreparedStatement,
    pub(crate) first_deletions: PreparedStatement,
    pub(crate) next_deletions: PreparedStatement,
    pub(crate) last_deletion: PreparedStatement,
    pub(crate) metrics: PreparedStatement,
}

pub(crate) struct ByOrder {
    oldest_first: PreparedStatement,
    newest_first: PreparedStatement,
}

impl ByOrder {
    pub(crate) fn get(&self, order: Order) -> &PreparedStatement {
        if order == Order::OldestFirst { &self.oldest_first } else { &self.newest_first }
    }
}

impl Statements {
    pub(crate) async fn prepare(connection: &Connection, keyspace: &str) -> Result<Self, Error> {
        let prepare = |text: String| async move { connection.prepare(keyspace, &text).await };
        let by_order = |text: String| async move {
            let (oldest_first, newest_first) =
                (text.replace("$order", "ASC"), text.replace("$order", "DESC"));
            Ok::<_, Error>(ByOrder {
                oldest_first: prepare(oldest_first).await?,
                newest_first: prepare(newest_first).await?,
            })
        };
        let put_bucket = |column: &str| {
            prepare(format!(
                "UPDATE $keyspace.buckets USING TIMESTAMP ? AND TTL ? SET {column} = ? WHERE device = ? AND bucket = ? AND ttl = ?"
            ))
        };
        // By milliseconds, since ScyllaDB does not mix a bound on two columns with one on the metric.
        let history = "SELECT time, micros, metric, value, WRITETIME(value) FROM $keyspace.history \
                       WHERE device = ? AND bucket = ? AND time >= ? AND time <= ?";
        Ok(Self {
            // An INSERT would add a row marker, which has a write time and a TTL of its own.
            put_history: prepare(
                "UPDATE $keyspace.history USING TIMESTAMP ? AND TTL ? SET value = ? \
                 WHERE device = ? AND bucket = ? AND time = ? AND micros = ? AND metric = ?".into(),
            ).await?,
            put_latest: prepare(
                "UPDATE $keyspace.latest USING TIMESTAMP ? SET reading = ?, ttls = ttls + ? WHERE device = ? AND metric = ?".into(),
            ).await?,
            put_bucket: [put_bucket("first").await?, put_bucket("last").await?, put_bucket("stamp").await?],
            put_metric: prepare("INSERT INTO $keyspace.metrics (device, metric, bucket) VALUES (?, ?, ?) USING TIMESTAMP ? AND TTL ?".into()).await?,
put_last_deletion: prepare("UPDATE $keyspace.last_deletion USING TIMESTAMP ? SET stamp = ? WHERE id = 0".into()).await?,
put_device: prepare("INSERT INTO $keyspace.devices (shard, device) VALUES (?, ?)".into()).await?,
            put_deletion: prepare("INSERT INTO $keyspace.deletions (device, first, last, stamp) VALUES (?, ?, ?, ?)".into()).await?,
            blank_latest: prepare("UPDATE $keyspace.latest USING TIMESTAMP ? SET reading = ? WHERE device = ? AND metric = ?".into()).await?,
            delete_history: prepare("DELETE FROM $keyspace.history USING TIMESTAMP ? \
                 WHERE device = ? AND bucket = ? AND (time, micros) >= (?, ?) AND (time, micros) <= (?, ?)".into()).await?,
            delete_deletion: prepare("DELETE FROM $keyspace.deletions WHERE device = ? AND first = ? AND last = ? AND stamp = ?".into()).await?,
            history: by_order(format!("{history} ORDER BY time $order")).await?,
            history_of_metric: by_order(format!("{history} AND metric = ? ORDER BY time $order ALLOW FILTERING")).await?,
            buckets: by_order(
                "SELECT bucket, ttl, first, last, stamp FROM $keyspace.buckets \
                 WHERE device = ? AND bucket >= ? AND bucket <= ? ORDER BY bucket $order".into(),
            ).await?,
            latest: prepare("SELECT metric, reading, ttls FROM $keyspace.latest WHERE device = ? AND metric >= ? AND metric <= ?".into()).await?,
            all_latest: prepare("SELECT device, metric, reading FROM $keyspace.latest".into()).await?,
            metrics: prepare("SELECT bucket FROM $keyspace.metrics WHERE device = ? AND metric IN ? AND bucket >= ? AND bucket <= ?".into()).await?,
last_deletion: prepare("SELECT stamp FROM $keyspace.last_deletion WHERE id = 0".into()).await?,
devices: prepare("SELECT device FROM $keyspace.devices WHERE shard = ? AND device >= ? AND device <= ? LIMIT ?".into()).await?,
            first_deletions: prepare("SELECT device, first, last, stamp FROM $keyspace.deletions LIMIT ?".into()).await?,
            next_deletions: prepare("SELECT device, first, last, stamp FROM $keyspace.deletions WHERE token(device) > token(?) LIMIT ?".into()).await?,
            deletions: prepare("SELECT device, first, last, stamp FROM $keyspace.deletions WHERE device IN ?".into()).await?,
        })
    }
}
