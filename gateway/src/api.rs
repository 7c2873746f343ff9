//! The gateway's HTTP API. It needs no uplink.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::Uri;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{any, get, post};
use axum::{Json, Router};
use longhaul_codec::Block;
use longhaul_core::{Consistency, KeyspaceName, MICROS_PER_SECOND};
use longhaul_formats::Rfc3339;
use longhaul_http::{Params, Problem, bearer, latest_response};
use serde_json::{Value, json};

use crate::Shared;
use crate::spool::Lane;

/// How many rejected parts are listed, and how many devices of each.
const LISTED_PARTS: usize = 100;
const LISTED_DEVICES: usize = 10;
/// Status does not wait longer than this for the disk.
const STATUS_PATIENCE: Duration = Duration::from_millis(500);

type Gateway = State<Arc<Shared>>;
type Answer = Result<Json<Value>, Problem>;

pub(crate) fn routes(gateway: Arc<Shared>) -> Router {
    Router::new()
        .route("/v1/status", get(status))
        .route("/v1/latest", get(latest))
        .route(
            "/v1/readings",
            any(async || {
                Problem::new(
                    StatusCode::NOT_FOUND,
                    "this is a gateway, which has only latest values: ask a node",
                )
            }),
        )
        .route("/v1/unreadable", get(unreadable))
        .route("/v1/rejected", get(rejected).delete(async |gateway| release_rejected(gateway, true).await))
        .route("/v1/rejected/retry", post(async |gateway| release_rejected(gateway, false).await))
        .route_layer(from_fn_with_state(gateway.clone(), authorize))
        .with_state(gateway)
}

async fn authorize(State(gateway): Gateway, request: Request, next: Next) -> Result<Response, Problem> {
    if bearer(request.headers())? == gateway.config.admin_token_sha256 {
        Ok(next.run(request).await)
    } else {
        Err(Problem::unknown_token())
    }
}

async fn status(gateway: Gateway) -> Json<Value> {
    let count = on_disk(gateway.clone(), |gateway| {
        gateway.local.try_lock_for(STATUS_PATIENCE).map(|mut local| local.unreadable_count()).transpose()
    });
    let unreadable = tokio::time::timeout(STATUS_PATIENCE, count).await.ok().and_then(Result::ok).flatten();
    let since = on_disk(gateway.clone(), |gateway| Ok(gateway.spool.waiting_since(|_| true)?));
    let since = tokio::time::timeout(STATUS_PATIENCE, since).await.ok().and_then(Result::ok).flatten();
    let (spool, link, health) = (gateway.spool.status(), gateway.uplink.state(), gateway.intake.health());
    let held = spool.held().map(|(target, (readings, reason))| {
        json!({"keyspace": target.keyspace, "consistency": target.level, "readings": readings, "reason": reason})
    });
    Json(json!({
        "name": gateway.config.name,
        "version": env!("CARGO_PKG_VERSION"),
        "uplink": if link.node.is_some() { "connected" } else { "disconnected" },
        "uplink_node": link.node,
        "uplink_error": link.error,
        "time": gateway.intake.sure_time().map(Rfc3339),
        "readings": spool.ledger,
        "held": held.collect::<Vec<_>>(),
        "messages": {"unreadable": unreadable, "dropped": health.dropped_messages},
        "spool": {
            "bytes": gateway.spool.bytes(),
            "max_bytes": gateway.spool.max_bytes(),
            "oldest_seconds": since.map(|since| (gateway.intake.now().micros() - since.micros()).max(0) / MICROS_PER_SECOND),
            "hours_left": gateway.forecast.lock().hours_left(&gateway.spool, Instant::now()),
            "full": health.is_full,
            "error": health.disk_error,
        },
    }))
}

async fn latest(gateway: Gateway, uri: Uri) -> Result<Response, Problem> {
    let mut params = Params::of(&uri);
    let keyspace = gateway.config.keyspace.clone();
    if params.optional::<KeyspaceName>("keyspace")?.is_some_and(|asked| asked != keyspace) {
        return Err(Problem::bad_request(format!("this gateway has only the keyspace {keyspace:?}")));
    }
    // A gateway answers from what it has seen, whatever the level.
    params.optional::<Consistency>("consistency")?;
    let query = params.into_latest_query()?;
    on_disk(gateway, move |gateway| {
        Ok(latest_response(&gateway.local.lock().latest(&keyspace, &query, gateway.intake.now())?))
    })
    .await
}

async fn unreadable(gateway: Gateway) -> Answer {
    let (count, newest) = on_disk(gateway, |gateway| gateway.local.lock().unreadable()).await?;
    let messages = newest.into_iter().map(|(time, topic, reason, payload)| {
        json!({"time": Rfc3339(time), "topic": topic, "reason": reason, "payload": String::from_utf8_lossy(&payload)})
    });
    Ok(Json(json!({"count": count, "messages": messages.collect::<Vec<_>>()})))
}

async fn rejected(gateway: Gateway) -> Answer {
    let list = |gateway: &Shared| {
        let (mut reader, mut parts) = (gateway.spool.reader(&Lane::Rejected)?, Vec::new());
        for _ in 0..LISTED_PARTS {
            for part in gateway.spool.read(Lane::Rejected, &mut reader, 1)?.parts {
                let readings = Block::decode(part.write.block).map(Block::into_readings).unwrap_or_default();
                let devices: Vec<_> =
                    readings.devices.iter().take(LISTED_DEVICES).map(|held| &held.device).collect();

                parts.push(json!({
                    "time": Rfc3339(part.since),
                    "keyspace": part.write.keyspace,
                    "consistency": part.write.level,
                    "readings": part.count,
                    "devices": devices,
                    "reason": part.reason,
                }));
            }
        }
        Ok(Json(json!({"parts": parts})))
    };
    on_disk(gateway, list).await
}

async fn release_rejected(gateway: Gateway, discard: bool) -> Answer {
    on_disk(gateway, move |gateway| {
        Ok(Json(json!({"readings": gateway.spool.release_rejected(discard, gateway.intake.now())?})))
    })
    .await
}

async fn on_disk<T: Send + 'static>(
    State(gateway): Gateway,
    work: impl FnOnce(&Shared) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Problem> {
    tokio::task::spawn_blocking(move || work(&gateway))
        .await
        .map_err(Problem::internal)?
        .map_err(Problem::internal)
}
