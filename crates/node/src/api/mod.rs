//! The node's HTTP API, and who may call what.

mod admin;
mod gateways;
mod metrics;
mod readings;
mod ring;

use std::sync::Arc;

use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{delete, get, patch, post};
use longhaul_backend::{Catalog, Error, Grant, Role};
use longhaul_core::{KeyspaceName, Timestamp};
use longhaul_http::{Problem, bearer};

use crate::Shared;

pub(crate) fn routes(node: Arc<Shared>) -> Router {
    Router::new()
        .route("/v1/readings", get(readings::range).post(readings::write).delete(readings::delete))
        .route("/v1/latest", get(readings::latest))
        .route("/v1/status", get(admin::status))
        .route("/v1/compact", post(admin::compact))
        .route("/v1/keyspaces", get(admin::list_keyspaces).post(admin::create_keyspace))
        .route("/v1/keyspaces/{name}", patch(admin::alter_keyspace))
        .route("/v1/tokens", get(admin::list_tokens).post(admin::create_token))
        .route("/v1/tokens/{name}", delete(admin::revoke_token))
        .route("/v1/gateways", get(gateways::list).post(gateways::add))
        .route("/v1/gateways/{name}", delete(gateways::revoke))
        .route("/metrics", get(metrics::metrics))
        .route("/v1/ring", get(ring::describe))
        .route("/v1/ring/invitations", post(ring::invite))
        .route("/v1/ring/decommission", post(ring::decommission))
        .route("/v1/ring/remove", post(ring::remove))
        .route("/v1/ring/replace", post(ring::replace))
        .route("/v1/ring/recover", post(ring::recover))
        .route("/v1/repair", post(ring::repair))
        .with_state(node)
}

/// A request with a known token. Handlers reach the node only through this, so none can forget to ask.
struct Caller {
    node: Arc<Shared>,
    grant: Grant,
}

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Shared>) -> Result<Self, Problem> {
        let hash = bearer(&parts.headers)?;
        let grant = if hash == node.admin_token {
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
                .get(&hash.0)
                .cloned()
                .ok_or_else(Problem::unknown_token)?
        };
        Ok(Self { node: node.clone(), grant })
    }
}

impl Caller {
    fn catalog(&self) -> Result<Arc<Catalog>, Problem> {
        self.node.backend.catalog().map_err(problem)
    }

    /// `None` stands for the cluster as a whole.
    fn require(&self, role: Role, keyspace: Option<&KeyspaceName>) -> Result<(), Problem> {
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

fn problem(error: Error) -> Problem {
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
