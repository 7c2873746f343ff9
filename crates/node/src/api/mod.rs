//! The node's HTTP API.

mod admin;
mod backup;
mod body;
mod gateways;
mod influx;
mod metrics;
mod read;
mod ring;
mod stream;
mod write;

use std::sync::Arc;

use axum::Router;
use axum::routing::{delete, get, patch, post};
use longhaul_http::json_response;

use crate::Shared;
use crate::caller::{Caller, problem};

pub(crate) fn routes(node: Arc<Shared>) -> Router {
    Router::new()
        .route("/v1/readings", get(read::history).post(write::write).delete(write::delete))
        .route("/v1/latest", get(read::latest))
        .route("/v1/devices", get(read::devices))
        .route("/v1/metrics", get(read::metrics))
        .route("/v1/stream", get(stream::stream))
        .route("/write", post(influx::write))
        .route("/api/v2/write", post(influx::write))
        .route("/ping", get(influx::ping))
        .route("/openapi.json", get(async || json_response(include_bytes!("openapi.json").into())))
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
        .route("/v1/verify", post(ring::verify))
        .route("/v1/backup/catalog", get(backup::catalog))
        .route("/v1/backup/readings", get(backup::readings))
        .route("/v1/backup/deletions", get(backup::deletions))
        .route("/v1/restore", post(backup::restore))
        .with_state(node)
}
