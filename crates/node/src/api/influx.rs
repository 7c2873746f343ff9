//! Writes in Influx line protocol, as the clients of InfluxDB 1 and 2 send them.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use longhaul_backend::Role;
use longhaul_core::{KeyspaceName, Terms};
use longhaul_formats::{LineReadings, read_lines};
use longhaul_http::{Params, Problem};
use longhaul_tls::SecretHash;

use super::body::{receive, refuse};
use super::{Caller, problem};
use crate::caller::Target;
use crate::store::{blocks_of, require_no_refusals};
use crate::{Shared, compute};

/// InfluxDB's own is 25 MB.
const MAX_BODY_BYTES: usize = 32 << 20;
/// Clients send these, and they have no meaning here.
const IGNORED: [&str; 4] = ["org", "orgID", "rp", "u"];

/// Some clients fail without this header.
pub(super) async fn ping() -> impl IntoResponse {
    (StatusCode::NO_CONTENT, [("x-influxdb-version", concat!("longhaul-", env!("CARGO_PKG_VERSION")))])
}

pub(super) async fn write(
    State(node): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let Err(refusal) = store(&node, Params::of(&uri), &headers, body).await else {
        return StatusCode::NO_CONTENT.into_response();
    };
    // Each kind of client looks for the cause in another place.
    let code = match refusal.status {
        StatusCode::UNAUTHORIZED => "unauthorized",
        StatusCode::FORBIDDEN => "forbidden",
        StatusCode::PAYLOAD_TOO_LARGE => "request too large",
        status if status.is_server_error() => "unavailable",
        _ => "invalid",
    };
    let detail = refusal.detail.clone();
    let mut response = refusal.into_response_with([("code", code), ("message", &detail), ("error", &detail)]);
    if response.status() == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(5));
    }
    response
}

async fn store(node: &Arc<Shared>, params: Params, headers: &HeaderMap, body: Body) -> Result<(), Problem> {
    let asked = |mut params: Params| {
        let target = target(&Caller::bearing(token(headers, params.optional("p")?)?, node)?, &mut params)?;
        let asked = (
            target,
            params.optional("precision")?.unwrap_or_default(),
            Terms::asking(params.optional("ttl")?),
        );
        IGNORED.into_iter().try_for_each(|name| params.optional::<String>(name).map(drop))?;
        params.finish().map(|()| asked)
    };
    let (target, precision, terms) = match asked(params) {
        Ok(asked) => asked,
        Err(problem) => return refuse(body, problem).await,
    };
    let (body, _reserved) = receive(node, headers, body, MAX_BODY_BYTES).await?;
    let (node, stamp) = (node.clone(), node.backend.next_stamp().map_err(problem)?);
    let read = compute(body.len(), move || {
        // Encoded at once, while the readings are in this core's cache.
        read_lines(&body, precision, (stamp, terms), || node.arrival())
            .map(|LineReadings { readings, bad_lines, problems }| (blocks_of(readings), bad_lines, problems))
    });
    let (blocks, bad_lines, problems) =
        read.await.map_err(|error| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, error))?;
    let outcome = target.store_blocks(blocks).await.map_err(problem)?;
    // Telegraf lets go of a batch at these two words, and would otherwise send it for ever.
    let partial = |cause: String| Problem::bad_request(format!("partial write: {cause}"));
    if bad_lines > 0 {
        return Err(partial(format!(
            "{}. Lines refused: {bad_lines}; the rest is stored",
            problems.join("; ")
        )));
    }
    require_no_refusals(&outcome.refusals).map_err(|refused| partial(refused.detail))
}

/// `Token T`, `Token USER:T`, `Bearer T`, a basic password, or the parameter `p`.
fn token(headers: &HeaderMap, password: Option<String>) -> Result<SecretHash, Problem> {
    let in_header = headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, credentials) = value.to_str().ok()?.split_once(' ')?;
        match &*scheme.to_ascii_lowercase() {
            "token" | "bearer" => Some(credentials.to_owned()),
            "basic" => String::from_utf8(BASE64_STANDARD.decode(credentials.trim()).ok()?).ok(),
            _ => None,
        }
    });
    let credentials = password.filter(|password| !password.is_empty()).or(in_header).ok_or_else(|| {
        Problem::new(
            StatusCode::UNAUTHORIZED,
            "send a token, in the header `Authorization: Token TOKEN` or as the password",
        )
    })?;
    Ok(SecretHash::of(credentials.rsplit(':').next().unwrap_or_default().trim()))
}

fn target(caller: &Caller, params: &mut Params) -> Result<Target, Problem> {
    // A bucket of InfluxDB 1.8 is `database/retention policy`.
    let keyspace = |text: &str| {
        text.split('/').next().filter(|name| !name.is_empty()).map(str::parse::<KeyspaceName>).transpose()
    };
    let mut named = Vec::new();
    for name in ["keyspace", "db", "bucket"] {
        named.extend(params.optional_with(name, keyspace)?.flatten());
    }
    named.dedup();
    if named.len() > 1 {
        return Err(Problem::bad_request("give only one of `keyspace`, `db` and `bucket`"));
    }
    let level =
        params.optional_with("consistency", |text| (!text.is_empty()).then(|| text.parse()).transpose())?;
    // And at these words it keeps the batch, until the keyspace has been made.
    caller.target_named(Role::Write, &named.pop().unwrap_or_default(), level.flatten()).map_err(|refusal| {
        match refusal.status {
            StatusCode::BAD_REQUEST => {
                Problem::bad_request(format!("database not found: {}", refusal.detail))
            }
            _ => refusal,
        }
    })
}
