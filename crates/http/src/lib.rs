//! The parts of the HTTP API that the gateway and the node share.

mod metrics;
mod page;
mod params;
mod problem;

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use longhaul_daemon::Listener;
use longhaul_tls::SecretHash;
use tokio_util::sync::CancellationToken;

pub use metrics::Metrics;
pub use page::{latest_response, range_response};
pub use params::{MAX_PAGE_READINGS, Params};
pub use problem::Problem;

/// How long a request that is under way may take once the server stops.
const GRACE: Duration = Duration::from_secs(3);

/// Serves `routes` and `/healthz` until `stop`.
pub async fn serve(listener: Listener, routes: Router, stop: CancellationToken) {
    let unknown_path =
        async |uri: Uri| Problem::new(StatusCode::NOT_FOUND, format!("there is no call at {}", uri.path()));
    let unknown_method = async |method: Method| {
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes no {method}"))
    };
    let routes = routes
        .route("/healthz", get(async || "ok\n"))
        .fallback(unknown_path)
        .method_not_allowed_fallback(unknown_method);
    let stopping = stop.clone();
    let handle = move |stream, _| {
        let (service, stop) = (TowerToHyperService::new(routes.clone()), stopping.child_token());
        async move {
            let mut connection = pin!(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(stream), service)
            );
            if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = tokio::time::timeout(GRACE, connection).await;
            }
        }
    };
    listener.serve(stop, handle).await;
}

/// The hash of the request's bearer token.
pub fn bearer(headers: &HeaderMap) -> Result<SecretHash, Problem> {
    let credentials =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match credentials {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(SecretHash::of(token.trim())),
        _ => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "send a token, in the header `Authorization: Bearer TOKEN`",
        )),
    }
}
