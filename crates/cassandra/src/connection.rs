//! The driver's session, kept to one datacenter, and what its errors mean.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use longhaul_backend::Error;
use longhaul_core::{Consistency, Shortfall, Timestamp};
use longhaul_daemon::ConfigError;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::deserialize::row::DeserializeRow;
use scylla::errors::{
    ConnectionError, ConnectionPoolError, ConnectionSetupRequestErrorKind, DbError, ExecutionError,
    MetadataError, NewSessionError, RequestAttemptError,
};
use scylla::policies::load_balancing::DefaultPolicy;
use scylla::response::query_result::{QueryResult, QueryRowsResult};
use scylla::statement::prepared::PreparedStatement;
use scylla::statement::{Consistency as Level, SerialConsistency, Statement};

use crate::config::{Config, refusal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Above Cassandra's own timeouts, whose errors say more.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
const KEEPALIVE: Duration = Duration::from_secs(10);
const DEFAULT_REPLICAS: u32 = 3;

pub(crate) struct Connection {
    pub(crate) session: Session,
    /// The datacenter that `LOCAL_` levels mean.
    pub(crate) dc: String,
    pub(crate) prefix: String,
}

pub(crate) enum StartError {
    /// Waiting will not help.
    Refused(ConfigError),
    Later(Error),
}

impl StartError {
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Refused(error) => Error::Unavailable(error.to_string()),
            Self::Later(error) => error,
        }
    }
}

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        Self::Later(error)
    }
}

impl Connection {
    pub(crate) async fn open(builder: SessionBuilder, config: &Config) -> Result<Self, StartError> {
        // The driver's default, LOCAL_SERIAL, would let two datacenters each win one transaction.
        let profile = ExecutionProfile::builder()
            .request_timeout(Some(REQUEST_TIMEOUT))
            .serial_consistency(Some(SerialConsistency::Serial));
        let mut handle = profile.clone().build().into_handle();
        let builder = builder
            .default_execution_profile_handle(handle.clone())
            // Routing by token needs keyspaces and tables, but not their columns.
            .fetch_full_schema_metadata(false)
            .keepalive_interval(KEEPALIVE)
            .keepalive_timeout(KEEPALIVE);
        let unreachable = |error: &dyn Display| {
            failure(
                format_args!(
                    "cannot reach {}{}",
                    config.contact_points.join(", "),
                    if config.ca.is_some() { " over TLS" } else { "" }
                ),
                error,
            )
        };
        let built = tokio::time::timeout(CONNECT_TIMEOUT, builder.build())
            .await
            .map_err(|error| unreachable(&error))?;
        let session = built.map_err(|error| match login_failure(&error) {
            Some(cause) => StartError::Refused(refusal(
                "username",
                format!("Cassandra refuses the login: {cause}. Check this key and `password_file`"),
            )),
            None => unreachable(&error).into(),
        })?;
        config
            .require_private(
                session.get_cluster_state().get_nodes_info().iter().map(|node| node.address.ip()),
            )
            .map_err(StartError::Refused)?;
        let dc = local_datacenter(&session, config).await.map_err(StartError::Refused)?;
        // A coordinator elsewhere would change what a LOCAL_ level means.
        let routing = DefaultPolicy::builder()
            .prefer_datacenter(dc.clone())
            .token_aware(true)
            .permit_dc_failover(false);
        handle.map_to_another_profile(profile.load_balancing_policy(routing.build()).build());
        Ok(Self { session, dc, prefix: config.prefix().into() })
    }

    pub(crate) fn require_reachable(&self) -> Result<(), Error> {
        let state = self.session.get_cluster_state();
        if state
            .get_nodes_info()
            .iter()
            .any(|node| node.datacenter.as_ref() == Some(&self.dc) && node.is_connected())
        {
            return Ok(());
        }
        Err(Error::Unavailable(format!("no node of Cassandra in the datacenter {} answers", self.dc)))
    }

    pub(crate) fn default_replicas(&self) -> BTreeMap<String, u32> {
        datacenters(&self.session).into_iter().map(|(dc, nodes)| (dc, nodes.min(DEFAULT_REPLICAS))).collect()
    }

    /// Refuses replicas that Cassandra has no nodes for.
    pub(crate) fn require_nodes_for(&self, replicas: &BTreeMap<String, u32>) -> Result<(), Error> {
        let nodes = datacenters(&self.session);
        match replicas.iter().find(|(dc, count)| nodes.get(*dc) < Some(count)) {
            Some((dc, count)) => Err(Error::Invalid(format!(
                "Cassandra cannot hold {count} replicas in {dc:?}: its nodes by datacenter are {nodes:?}"
            ))),
            None => Ok(()),
        }
    }

    /// By the clock of one of Cassandra's nodes.
    pub(crate) async fn now(&self) -> Result<Timestamp, Error> {
        let found = self
            .session
            .query_unpaged(ask_one("SELECT toUnixTimestamp(now()) FROM system.local WHERE key = 'local'"), ())
            .await;
        let (millis,): (i64,) = rows_of(found.map_err(|error| failure("cannot read the time", error))?)?
            .pop()
            .ok_or_else(|| malformed("no time"))?;
        Ok(Timestamp::from_micros(millis.saturating_mul(1000)))
    }

    /// `$keyspace` in `text` stands for `keyspace`. The driver may send the statement more than once.
    pub(crate) async fn prepare(&self, keyspace: &str, text: &str) -> Result<PreparedStatement, Error> {
        let prepared = self.session.prepare(text.replace("$keyspace", &format!("\"{keyspace}\"")));
        let unusable =
            |error: &dyn Display| failure(format_args!("cannot use the tables of {keyspace}"), error);
        let prepared =
            tokio::time::timeout(REQUEST_TIMEOUT, prepared).await.map_err(|error| unusable(&error))?;
        let mut statement = prepared.map_err(|error| unusable(&error))?;
        statement.set_is_idempotent(true);
        Ok(statement)
    }

    /// For the tables through which nodes hear of each other, where one replica is enough.
    pub(crate) async fn prepare_at_one(&self, text: &str) -> Result<PreparedStatement, Error> {
        Ok(at_level(&self.prepare(&self.prefix, text).await?, Level::One))
    }
}

/// The number of nodes in each.
fn datacenters(session: &Session) -> BTreeMap<String, u32> {
    let mut nodes = BTreeMap::new();
    for dc in session.get_cluster_state().get_nodes_info().iter().filter_map(|node| node.datacenter.clone()) {
        *nodes.entry(dc).or_default() += 1;
    }
    nodes
}

async fn local_datacenter(session: &Session, config: &Config) -> Result<String, ConfigError> {
    let mut known: Vec<_> = datacenters(session).into_keys().collect();
    let first = &config.contact_points[0];
    let problem = match &config.datacenter {
        Some(dc) if known.contains(dc) => return Ok(dc.clone()),
        Some(dc) => format!("Cassandra has no datacenter {dc:?}"),
        None if known.len() == 1 => return Ok(known.remove(0)),
        None => {
            let addresses: Vec<_> = tokio::net::lookup_host(first).await.into_iter().flatten().collect();
            let state = session.get_cluster_state();
            let node = state
                .get_nodes_info()
                .iter()
                .find(|node| addresses.contains(&(node.address.ip(), node.address.port()).into()));
            match node.and_then(|node| node.datacenter.clone()) {
                Some(dc) => return Ok(dc),
                None => format!(
                    "{first} is not an address that Cassandra knows its nodes by, so its datacenter is unknown"
                ),
            }
        }
    };
    Err(refusal("datacenter", format!("{problem}: name one of {known:?}")))
}

fn login_failure(error: &NewSessionError) -> Option<String> {
    let NewSessionError::MetadataError(MetadataError::ConnectionPoolError(ConnectionPoolError::Broken {
        last_connection_error: ConnectionError::ConnectionSetupRequestError(setup),
    })) = error
    else {
        return None;
    };
    match setup.get_error() {
        ConnectionSetupRequestErrorKind::DbError(DbError::AuthenticationError, reason) => {
            Some(reason.clone())
        }
        ConnectionSetupRequestErrorKind::MissingAuthentication => Some("it needs one".into()),
        _ => None,
    }
}

pub(crate) fn cql_level(level: Consistency) -> Level {
    match level {
        // Cassandra meets ANY with a hint, which it does not sync and may not even write. The gateway's spool
        // is the hint that keeps the promise.
        Consistency::Any | Consistency::One => Level::One,
        Consistency::Two => Level::Two,
        Consistency::Three => Level::Three,
        Consistency::Quorum => Level::Quorum,
        Consistency::LocalOne => Level::LocalOne,
        Consistency::LocalQuorum => Level::LocalQuorum,
        Consistency::EachQuorum => Level::EachQuorum,
        Consistency::All => Level::All,
    }
}

/// A question about the node that answers it.
pub(crate) fn ask_one(text: &str) -> Statement {
    let mut statement = Statement::new(text);
    statement.set_consistency(Level::One);
    statement
}

pub(crate) fn at_level(statement: &PreparedStatement, level: Level) -> PreparedStatement {
    let mut statement = statement.clone();
    statement.set_consistency(level);
    statement
}

/// What Cassandra itself answered, if it did.
pub(crate) fn answer_in(error: &ExecutionError) -> Option<&DbError> {
    match error {
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(answer, _)) => Some(answer),
        _ => None,
    }
}

/// Every failure means "try later". Longhaul's limits lie within Cassandra's, so even an invalid request
/// comes from something that an operator can mend: a grant, a guardrail or a dropped table.
pub(crate) fn failure(what: impl Display, error: impl Display) -> Error {
    Error::Unavailable(format!("Cassandra: {what}: {error}"))
}

pub(crate) fn failure_at(level: Consistency, error: &ExecutionError) -> Error {
    match answer_in(error) {
        Some(&DbError::Unavailable { required, alive, .. }) => {
            Shortfall { level, needed: required.unsigned_abs(), alive: alive.unsigned_abs() }.into()
        }
        _ => failure(format_args!("a request at {level} failed"), error),
    }
}

pub(crate) fn malformed(error: impl Display) -> Error {
    Error::Broken(format!("Cassandra holds a row that Longhaul did not write: {error}"))
}

/// A row that borrows nothing from its page.
pub(crate) trait OwnedRow: for<'a> DeserializeRow<'a, 'a> {}

impl<T: for<'a> DeserializeRow<'a, 'a>> OwnedRow for T {}

pub(crate) fn rows_of<T: OwnedRow>(result: QueryResult) -> Result<Vec<T>, Error> {
    rows_in(&result.into_rows_result().map_err(malformed)?)
}

pub(crate) fn rows_in<T: OwnedRow>(page: &QueryRowsResult) -> Result<Vec<T>, Error> {
    page.rows().map_err(malformed)?.collect::<Result<_, _>>().map_err(malformed)
}
