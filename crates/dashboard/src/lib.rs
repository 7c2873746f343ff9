//! The dashboard's files, built into the program. They hold no data, so they need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;
use include_dir::{Dir, File, include_dir};

static WEB: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/web");

/// Devices choose their own names, so the browser is told to run and to reach nothing but this node's.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub fn routes() -> Router {
    add_dir(Router::new(), &WEB)
}

fn add_dir(routes: Router, dir: &Dir<'static>) -> Router {
    dir.files().fold(dir.dirs().fold(routes, add_dir), add_file)
}

fn add_file(routes: Router, file: &'static File<'static>) -> Router {
    let name = file.path().to_string_lossy();
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    let path = if name == "index.html" { "/".into() } else { format!("/dashboard/{name}") };
    routes.route(&path, get(async move || (headers, file.contents())))
}
