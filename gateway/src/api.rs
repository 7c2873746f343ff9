//! The gateway's HTTP API. It needs no uplink.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::Uri;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{any, get, post};
use axum::{Json, Router};
use longhaul_codec::Block;
use longhaul_codec::greeting::Health;
use longhaul_core::{Consistency, KeyspaceName, MICROS_PER_SECOND};
use longhaul_formats::Rfc3339;
use longhaul_http::{Metrics, Params, Problem, bearer, latest_response};
use longhaul_tls::SecretHash;
use serde_json::{Value, json};
use tokio::time::timeout;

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
        .route("/metrics", get(metrics))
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
    let hash = bearer(request.headers())?;
    if hash == gateway.config.admin_token_sha256
        || gateway
            .config
            .local_tokens()
            .is_ok_and(|local| local.iter().any(|token| hash == SecretHash::of(token)))
    {
        Ok(next.run(request).await)
    } else {
        Err(Problem::unknown_token())
    }
}

async fn status(gateway: Gateway) -> Json<Value> {
    let (Health { version, readings, spool, problems }, unreadable) = health_and_unreadable(&gateway).await;
    let (lanes, link, broker) = (gateway.spool.status(), gateway.uplink.state(), gateway.broker.status());
    let held = lanes.held().map(|(target, (readings, reason))| {
        json!({"keyspace": target.keyspace, "consistency": target.level, "readings": readings, "reason": reason})
    });
    Json(json!({
        "name": gateway.config.name,
        "version": version,
        "uplink": if link.node.is_some() { "connected" } else { "disconnected" },
        "uplink_node": link.node,
        "uplink_error": link.error,
        "certificate_ends": gateway.uplink.credentials.certificate().map(|own| Rfc3339(own.valid.last)),
        "time": gateway.intake.sure_time().map(Rfc3339),
        "devices": broker.connected,
        "broker": broker,
        "source": gateway.source.as_ref().map(|source| if source.error().is_none() { "connected" } else { "disconnected" }),
        "readings": readings,
        "held": held.collect::<Vec<_>>(),
        "messages": {"unreadable": unreadable, "dropped": gateway.intake.health().dropped_messages},
        "spool": spool,
        "problems": problems,
    }))
}

async fn metrics(gateway: Gateway) -> Metrics {
    let ((health, unreadable), mut metrics) = (health_and_unreadable(&gateway).await, Metrics::default());
    let (name, intake, broker) = (&gateway.config.name, &gateway.intake, gateway.broker.status());
    metrics.add_health(name, &health);
    let certificate_ends = gateway
        .uplink
        .credentials
        .certificate()
        .map(|own| (own.valid.last.micros() / MICROS_PER_SECOND) as f64);
    let figures = [
        ("gateway_connected", "Whether it has an uplink", Some(gateway.uplink.state().node.is_some().into())),
        ("gateway_time_known", "Whether it is sure of the time", Some(intake.sure_time().is_some().into())),
        ("gateway_certificate_end_timestamp_seconds", "When the uplink's certificate ends", certificate_ends),
        ("gateway_devices", "Devices that are connected", Some(broker.connected as f64)),
        ("gateway_subscriptions", "Subscriptions at its broker", Some(broker.subscriptions as f64)),
        ("gateway_retained_messages", "Messages that its broker retains", Some(broker.retained as f64)),
        ("gateway_broker_bytes", "Memory that queued and retained messages take", Some(broker.bytes as f64)),
        (
            "gateway_dropped_deliveries_total",
            "Deliveries that found a subscriber's queue full",
            Some(broker.dropped as f64),
        ),
        (
            "gateway_source_connected",
            "Whether it is subscribed at the other broker",
            gateway.source.as_ref().map(|source| source.error().is_none().into()),
        ),
        (
            "gateway_unreadable_messages_total",
            "Messages that had a problem",
            unreadable.map(|count| count as f64),
        ),
        (
            "gateway_dropped_messages_total",
            "QoS 0 messages that found the spool full",
            Some(intake.health().dropped_messages as f64),
        ),
    ];
    for (metric, help, value) in figures {
        value.inspect(|&value| metrics.add(metric, help, &[("gateway", name)], value));
    }
    metrics
}

async fn health_and_unreadable(gateway: &Gateway) -> (Health, Option<u64>) {
    let count = on_disk(gateway.clone(), |gateway| {
        gateway.local.try_lock_for(STATUS_PATIENCE).map(|mut local| local.unreadable_count()).transpose()
    });
    let unreadable = timeout(STATUS_PATIENCE, count).await.ok().and_then(Result::ok).flatten();
    let oldest = on_disk(gateway.clone(), |gateway| Ok(gateway.oldest_waiting()));
    (gateway.health(timeout(STATUS_PATIENCE, oldest).await.ok().and_then(Result::ok).flatten()), unreadable)
}

async fn latest(gateway: Gateway, uri: Uri) -> Result<Response, Problem> {
    let mut params = Params::of(&uri);
    let keyspace =
        params.optional::<KeyspaceName>("keyspace")?.unwrap_or_else(|| gateway.config.keyspace.clone());
    let own = gateway.intake.routes.keyspaces();
    if !own.contains(&keyspace) {
        let own = Vec::from_iter(own.iter().map(|own| format!("{own:?}"))).join(" and ");
        return Err(Problem::bad_request(format!("this gateway has only the keyspace {own}")));
    }
    // A gateway answers from what it has seen, whatever the level.
    params.optional::<Consistency>("consistency")?;
    let query = params.latest_query()?;
    params.finish()?;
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
