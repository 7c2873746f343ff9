//! New readings as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::Uri;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use longhaul_http::{Params, Problem, readings_json};
use serde_json::json;
use tokio::time::timeout;

use super::Caller;
use crate::live::{Event, Watcher};

/// Proxies close connections that are silent.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(super) async fn stream(caller: Caller, uri: Uri) -> Result<Response, Problem> {
    let watcher = Watcher::begin(caller, Params::of(&uri)).await?;
    let events = stream::unfold(Some(watcher), async |watcher| {
        let mut watcher = watcher?;
        let notice = |name, detail: &str| {
            format!("event: {name}\ndata: {}\n\n", json!({"detail": detail})).into_bytes()
        };
        let text = match timeout(KEEP_ALIVE, watcher.next()).await {
            Ok(Ok(Event::Readings(readings))) => {
                [b"data: ", &readings_json(&readings, None)[..], b"\n"].concat()
            }
            Ok(Ok(Event::Gap(cause))) => notice("gap", &cause),
            Ok(Err(problem)) => return Some((notice("end", &problem.detail), None)),
            Err(_) => b":\n\n".into(),
        };
        Some((text, Some(watcher)))
    });
    let body = stream::iter([b": watching\n\n".into()]).chain(events).map(Ok::<_, Infallible>);
    let headers =
        [("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(body)).into_response())
}
