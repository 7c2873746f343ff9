//! Who may do what, over HTTP and gRPC alike.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use longhaul_backend::{Catalog, Error, Grant, Keyspace, Role};
use longhaul_core::{Consistency, KeyspaceName, Timestamp};
use longhaul_http::{Params, Problem, bearer};
use longhaul_tls::SecretHash;

use crate::Shared;

/// A request with a known token. Handlers reach the node only through this, so none can forget to ask.
pub(crate) struct Caller {
    pub(crate) node: Arc<Shared>,
    pub(crate) grant: Grant,
    token: SecretHash,
}

/// A keyspace that a caller has been let into, and the level that it asks for.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) node: Arc<Shared>,
    pub(crate) keyspace: Keyspace,
    pub(crate) level: Consistency,
}

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Shared>) -> Result<Self, Problem> {
        Self::bearing(bearer(&parts.headers)?, node)
    }
}

impl Caller {
    pub(crate) fn bearing(token: SecretHash, node: &Arc<Shared>) -> Result<Self, Problem> {
        let grant = if token == node.admin_token {
            Grant {
                name: String::new(),
                role: Role::Admin,
                keyspaces: [].into(),
                created: Timestamp::default(),
            }
        } else {
            node.backend
                .catalog()
                .map_err(problem)?
                .tokens
                .get(&token.0)
                .cloned()
                .ok_or_else(Problem::unknown_token)?
        };
        Ok(Self { node: node.clone(), grant, token })
    }

    /// A stream must end when its token is revoked.
    pub(crate) fn require_still_known(&self) -> Result<(), Problem> {
        Self::bearing(self.token, &self.node).map(drop)
    }

    /// Takes `keyspace` and `consistency`.
    pub(crate) fn target(&self, role: Role, params: &mut Params) -> Result<Target, Problem> {
        self.target_named(
            role,
            &params.optional("keyspace")?.unwrap_or_default(),
            params.optional("consistency")?,
        )
    }

    pub(crate) fn target_named(
        &self,
        role: Role,
        name: &KeyspaceName,
        level: Option<Consistency>,
    ) -> Result<Target, Problem> {
        self.require(role, Some(name))?;
        let keyspace = self.catalog()?.keyspace(name).map_err(problem)?.clone();
        Ok(Target { node: self.node.clone(), level: level.unwrap_or(keyspace.consistency), keyspace })
    }

    pub(crate) fn catalog(&self) -> Result<Arc<Catalog>, Problem> {
        self.node.backend.catalog().map_err(problem)
    }

    /// `None` stands for the cluster as a whole.
    pub(crate) fn require(&self, role: Role, keyspace: Option<&KeyspaceName>) -> Result<(), Problem> {
        if self.grant.allows(role, keyspace) {
            return Ok(());
        }
        let action = match role {
            Role::Read => "read",
            Role::Write => "write to",
            Role::Admin => "administer",
        };
        let object = keyspace.map_or("the cluster".into(), |name| format!("the keyspace {name:?}"));
        Err(Problem::new(
            StatusCode::FORBIDDEN,
            format!("the token {:?} may not {action} {object}", self.grant.name),
        ))
    }
}

pub(crate) fn problem(error: Error) -> Problem {
    let status = match error {
        Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        Error::Invalid(_) => StatusCode::BAD_REQUEST,
        Error::Exists(_) => StatusCode::CONFLICT,
        Error::Missing(_) => StatusCode::NOT_FOUND,
        Error::Broken(_) => {
            tracing::error!("{error}");
            StatusCode::INTERNAL_SERVER_ERROR
        }
    };
    Problem::new(status, error)
}
