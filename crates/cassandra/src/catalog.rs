//! The catalog, as rows of one partition that change only by lightweight transactions on its revision.
//!
//! A keyspace is first *planned*, which wins its name, and is shown only once its tables exist.
//!
//! ```text
//! kind                         name                  definition
//! keyspace, planned keyspace   its name              `Keyspace`, as JSON
//! token                        its SHA-256, in hex   `Grant`, as JSON
//! gateway                      its name              `Gateway`, as JSON
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::{Catalog, Change, Error};
use longhaul_core::{Consistency, KeyspaceName};
use parking_lot::RwLock;
use scylla::cluster::metadata::Strategy;
use scylla::errors::{DbError, ExecutionError};
use scylla::response::query_result::QueryResult;
use scylla::serialize::row::SerializeRow;
use scylla::statement::Consistency as Level;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::{CqlValue, Row};
use serde_json::json;

use crate::connection::{Connection, answer_in, at_level, failure, failure_at, malformed, rows_of};
use crate::schema::{self, CLUSTER, cql_name};

const KEYSPACE: &str = "keyspace";
const PLANNED: &str = "planned keyspace";
const TOKEN: &str = "token";
const GATEWAY: &str = "gateway";
const MOST_ATTEMPTS: u32 = 20;

pub(crate) struct CatalogTable {
    select_revision: PreparedStatement,
    select_all: PreparedStatement,
    advance: PreparedStatement,
    put: PreparedStatement,
    remove: PreparedStatement,
    known: RwLock<Known>,
    /// One change at a time, so that this node's own do not contend.
    changing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    stored: Stored,
    shown: Arc<Catalog>,
    /// Whether a majority gave it. Fewer replicas may have a revision and lack the rows of an earlier one.
    is_whole: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Stored {
    /// `None` until the first change.
    revision: Option<i64>,
    /// With the planned keyspaces.
    catalog: Catalog,
    planned: BTreeSet<KeyspaceName>,
}

/// Revision, schema version, kind, name and definition.
type StoredRow = (Option<i64>, Option<i32>, Option<String>, Option<String>, Option<String>);

impl CatalogTable {
    pub(crate) async fn prepare(connection: &Connection) -> Result<Self, Error> {
        let prepare = |text| connection.prepare(&connection.prefix, text);
        Ok(Self {
            select_revision: prepare("SELECT revision FROM $keyspace.catalog WHERE cluster = ? LIMIT 1").await?,
            select_all: prepare("SELECT revision, schema_version, kind, name, definition FROM $keyspace.catalog WHERE cluster = ?").await?,
            advance: prepare("UPDATE $keyspace.catalog SET revision = ?, schema_version = ? WHERE cluster = ? IF revision = ?").await?,
            put: prepare("UPDATE $keyspace.catalog SET definition = ? WHERE cluster = ? AND kind = ? AND name = ?").await?,
            remove: prepare("DELETE FROM $keyspace.catalog WHERE cluster = ? AND kind = ? AND name = ?").await?,
            known: RwLock::default(),
            changing: tokio::sync::Mutex::default(),
        })
    }

    pub(crate) fn current(&self) -> Arc<Catalog> {
        self.known.read().shown.clone()
    }

    pub(crate) fn revision(&self) -> i64 {
        self.known.read().stored.revision.unwrap_or(0)
    }

    /// Reads at the first of `levels` that can be met. The revision never goes back.
    pub(crate) async fn refresh(&self, connection: &Connection, levels: &[Level]) -> Result<(), Error> {
        let mut result = Ok(());
        for &level in levels {
            result = async {
                let found = connection
                    .session
                    .execute_unpaged(&at_level(&self.select_revision, level), (CLUSTER,))
                    .await;
                let revision =
                    rows_of::<(Option<i64>,)>(found.map_err(unreadable)?)?.pop().and_then(|row| row.0);
                if self.known.read().is_bettered_by(revision, level) {
                    self.load(connection, level).await?;
                }
                Ok(())
            }
            .await;
            if !matches!(result, Err(Error::Unavailable(_))) {
                break;
            }
        }
        result
    }

    /// An operator changes replicas in Cassandra, along with the repair that this needs.
    pub(crate) fn follow_replication(&self, connection: &Connection) {
        let mut known = self.known.write();
        known.shown = Arc::new(known.stored.shown(connection));
    }

    pub(crate) async fn change(&self, connection: &Connection, change: Change) -> Result<(), Error> {
        let _alone = self.changing.lock().await;
        let Change::CreateKeyspace(keyspace) = &change else {
            return self.transact(connection, |stored| stored.catalog.apply(change.clone())).await;
        };
        let name = &keyspace.name;
        let plan = |stored: &mut Stored| {
            if !stored.planned.contains(name) || stored.catalog.keyspaces[name] != *keyspace {
                stored.catalog.apply(change.clone())?;
                stored.planned.insert(name.clone());
            }
            connection.require_nodes_for(&keyspace.replicas)
        };
        let result = self.transact(connection, plan).await;
        // Whoever planned it may have died since, so each who asks for the name finishes the job.
        let stored = self.known.read().stored.clone();
        if stored.planned.contains(name) {
            connection.create_keyspace_tables(&stored.catalog.keyspaces[name]).await?;
            let show = |stored: &mut Stored| {
                stored.planned.remove(name);
                Ok(())
            };
            self.transact(connection, show).await?;
        }
        result
    }

    async fn transact(
        &self,
        connection: &Connection,
        edit: impl Fn(&mut Stored) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut in_doubt = None;
        for attempt in 1..=MOST_ATTEMPTS {
            let before = self.load(connection, Level::Serial).await?;
            if in_doubt.as_ref() == Some(&before) {
                return Ok(());
            }
            let mut after = before.clone();
            edit(&mut after)?;
            if after == before {
                return Ok(());
            }
            after.revision = Some(before.revision.unwrap_or(0) + 1);
            match self.swap(connection, &before, &after).await {
                Ok(result) => {
                    let applied = rows_of::<Row>(result)?.into_iter().flat_map(|row| row.columns).next();
                    if applied == Some(Some(CqlValue::Boolean(true))) {
                        self.learn(connection, after, Level::Serial);
                        return Ok(());
                    }
                }
                // Contention looks like this too.
                Err(error) if matches!(answer_in(&error), Some(DbError::WriteTimeout { .. })) => {
                    in_doubt = Some(after)
                }
                Err(error) => return Err(failure_at(Consistency::Quorum, &error)),
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..20)) * attempt).await;
        }
        Err(Error::Unavailable("the catalog is being changed by too many at once".into()))
    }

    #[expect(clippy::result_large_err, reason = "it is the driver's, and the catalog changes rarely")]
    async fn swap(
        &self,
        connection: &Connection,
        before: &Stored,
        after: &Stored,
    ) -> Result<QueryResult, ExecutionError> {
        let (old, new) = (before.rows(), after.rows());
        let mut batch = Batch::new(BatchType::Logged);
        batch.set_consistency(Level::Quorum);
        batch.append_statement(self.advance.clone());
        let mut values: Vec<Box<dyn SerializeRow + Send + Sync>> =
            vec![Box::new((after.revision, schema::VERSION, CLUSTER, before.revision))];
        for (kind, name) in old.keys().filter(|key| !new.contains_key(key)) {
            batch.append_statement(self.remove.clone());
            values.push(Box::new((CLUSTER, kind, name)));
        }
        for ((kind, name), definition) in
            new.iter().filter(|(key, definition)| old.get(key) != Some(definition))
        {
            batch.append_statement(self.put.clone());
            values.push(Box::new((definition, CLUSTER, kind, name)));
        }
        connection.session.batch(&batch, values).await
    }

    async fn load(&self, connection: &Connection, level: Level) -> Result<Stored, Error> {
        // In one page, or it might mix two revisions.
        let rows = connection.session.execute_unpaged(&at_level(&self.select_all, level), (CLUSTER,)).await;
        let stored = Stored::from_rows(rows_of(rows.map_err(unreadable)?)?)?;
        self.learn(connection, stored.clone(), level);
        Ok(stored)
    }

    fn learn(&self, connection: &Connection, stored: Stored, level: Level) {
        let shown = Arc::new(stored.shown(connection));
        let mut known = self.known.write();
        if known.is_bettered_by(stored.revision, level) {
            *known = Known { stored, shown, is_whole: is_majority(level) };
        }
    }
}

impl Known {
    fn is_bettered_by(&self, revision: Option<i64>, level: Level) -> bool {
        (revision, is_majority(level)) > (self.stored.revision, self.is_whole)
    }
}

fn is_majority(level: Level) -> bool {
    matches!(level, Level::Quorum | Level::Serial)
}

impl Stored {
    fn from_rows(rows: Vec<StoredRow>) -> Result<Self, Error> {
        let mut stored = Self::default();
        for (revision, version, kind, name, definition) in rows {
            if let Some(version) = version.filter(|&version| version > schema::VERSION) {
                return Err(Error::Broken(format!(
                    "the schema in Cassandra has version {version}, which is newer than this release reads: upgrade it"
                )));
            }
            stored.revision = revision;
            let Some(((kind, name), definition)) = kind.zip(name).zip(definition) else { continue };
            if kind == TOKEN {
                let hash = hex::FromHex::from_hex(name).map_err(malformed)?;
                stored.catalog.tokens.insert(hash, serde_json::from_str(&definition).map_err(malformed)?);
            } else if kind == GATEWAY {
                stored.catalog.gateways.0.insert(name, serde_json::from_str(&definition).map_err(malformed)?);
            } else {
                let name: KeyspaceName = name.parse().map_err(malformed)?;
                stored.planned.extend((kind == PLANNED).then(|| name.clone()));
                stored.catalog.keyspaces.insert(name, serde_json::from_str(&definition).map_err(malformed)?);
            }
        }
        Ok(stored)
    }

    /// Definitions by kind and name.
    fn rows(&self) -> BTreeMap<(&'static str, String), String> {
        let keyspaces = self.catalog.keyspaces.iter().map(|(name, keyspace)| {
            (
                (if self.planned.contains(name) { PLANNED } else { KEYSPACE }, name.to_string()),
                json!(keyspace).to_string(),
            )
        });
        let tokens = self
            .catalog
            .tokens
            .iter()
            .map(|(hash, grant)| ((TOKEN, hex::encode(hash)), json!(grant).to_string()));
        let gateways = self
            .catalog
            .gateways
            .0
            .iter()
            .map(|(name, gateway)| ((GATEWAY, name.clone()), json!(gateway).to_string()));
        keyspaces.chain(tokens).chain(gateways).collect()
    }

    fn shown(&self, connection: &Connection) -> Catalog {
        let (mut catalog, state) = (self.catalog.clone(), connection.session.get_cluster_state());
        catalog.keyspaces.retain(|name, _| !self.planned.contains(name));
        for (name, keyspace) in &mut catalog.keyspaces {
            let strategy =
                state.get_keyspace(cql_name(&connection.prefix, name)).map(|found| &found.strategy);
            if let Some(Strategy::NetworkTopologyStrategy { datacenter_repfactors }) = strategy {
                keyspace.replicas =
                    datacenter_repfactors.iter().map(|(dc, &count)| (dc.clone(), count as u32)).collect();
            }
        }
        catalog
    }
}

fn unreadable(error: ExecutionError) -> Error {
    failure("cannot read the catalog", error)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOLDEN: [(&str, &str, &str); 4] = [
        ("gateway", "barn", r#"{"keyspace":"default","standing":"revoked"}"#),
        (
            "keyspace",
            "default",
            r#"{"name":"default","replicas":{"eu":3},"bucket":"1d","ttl":"forever","consistency":"LOCAL_QUORUM"}"#,
        ),
        (
            "planned keyspace",
            "new",
            r#"{"name":"new","replicas":{"eu":1},"bucket":"1h","ttl":"30d","consistency":"ONE"}"#,
        ),
        (
            "token",
            "0707070707070707070707070707070707070707070707070707070707070707",
            r#"{"name":"ci","role":"write","keyspaces":["default"],"created":5}"#,
        ),
    ];

    fn read(version: i32) -> Result<Stored, Error> {
        let row = |(kind, name, json): (&str, &str, &str)| {
            (Some(4), Some(version), Some(kind.into()), Some(name.into()), Some(json.into()))
        };
        Stored::from_rows(GOLDEN.map(row).into())
    }

    #[test]
    fn golden_rows_are_read_and_written_back_as_they_are() {
        let rows = read(1).unwrap().rows();
        let rows: Vec<_> = rows.iter().map(|((kind, name), json)| (*kind, &**name, &**json)).collect();
        assert_eq!(rows, GOLDEN);
    }

    #[test]
    fn a_majority_corrects_what_one_replica_said_of_the_same_revision() {
        let known = |is_whole| Known { stored: read(1).unwrap(), is_whole, ..Known::default() };
        assert!(
            known(false).is_bettered_by(Some(4), Level::Quorum)
                && known(true).is_bettered_by(Some(5), Level::One)
        );
        assert!(
            !known(false).is_bettered_by(Some(3), Level::Quorum)
                && !known(true).is_bettered_by(Some(4), Level::One)
        );
    }

    #[test]
    fn a_newer_schema_is_refused() {
        assert!(matches!(read(2), Err(Error::Broken(message)) if message.contains("upgrade")));
    }
}
