//! The parts of the HTTP API that the gateway and the node share.

mod metrics;
mod page;
mod params;
mod problem;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulConnection;
use hyper_util::service::TowerToHyperService;
use longhaul_daemon::{Listener, Stream};
use longhaul_tls::SecretHash;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use metrics::Metrics;
pub use page::{NEXT_HEADER, cursor, json_response, latest_cursor, latest_response, readings_json};
pub use params::Params;
pub use problem::Problem;

/// How long a request that is under way may take once the server stops. It is longer than a write may take.
const GRACE: Duration = Duration::from_secs(15);
const IDLE: Duration = Duration::from_secs(30);

/// Serves `routes` and `/healthz` until `stop`, over HTTP/1.
pub async fn serve(listener: Listener, routes: Router, stop: CancellationToken) {
    serve_by(listener, routes, stop, speak_http1).await;
}

/// A function of its own, so that the gateway's program leaves HTTP/2 out.
pub async fn serve_with_http2(listener: Listener, routes: Router, stop: CancellationToken) {
    serve_by(listener, routes, stop, speak_either).await;
}

async fn speak_http1(stream: Stream, service: TowerToHyperService<Router>, stop: CancellationToken) {
    let mut http = http1::Builder::new();
    finish(http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service), &stop).await;
}

async fn speak_either(stream: Stream, service: TowerToHyperService<Router>, stop: CancellationToken) {
    let (has_asked, mut http) = (Arc::new(AtomicBool::new(false)), auto::Builder::new(TokioExecutor::new()));
    http.http1().timer(TokioTimer::new());
    http.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE);
    let noted = has_asked.clone();
    let service = service_fn(move |request| {
        noted.store(true, Ordering::Relaxed);
        service.call(request)
    });
    // Neither version's timers run until the first bytes have told them apart.
    let mut connection = pin!(finish(http.serve_connection(TokioIo::new(stream), service), &stop));
    if timeout(IDLE, connection.as_mut()).await.is_err() && has_asked.load(Ordering::Relaxed) {
        connection.await;
    }
}

async fn serve_by<F: Future<Output = ()> + Send + 'static>(
    listener: Listener,
    routes: Router,
    stop: CancellationToken,
    speak: fn(Stream, TowerToHyperService<Router>, CancellationToken) -> F,
) {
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
    let handle =
        move |stream, _| speak(stream, TowerToHyperService::new(routes.clone()), stopping.child_token());
    listener.serve(stop, handle).await;
}

async fn finish(connection: impl GracefulConnection, stop: &CancellationToken) {
    let mut connection = pin!(connection);
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(GRACE, connection).await;
    }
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
