//! Writing, reading and deleting readings.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use futures_util::StreamExt;
use longhaul_backend::{Backend, Error, Keyspace, Role};
use longhaul_codec::uplink::{Outcome, Verdict};
use longhaul_codec::{Block, DecodeError, ReadingsBuilder};
use longhaul_core::{Consistency, Terms, TimeRange};
use longhaul_formats::{Rfc3339, read_body};
use longhaul_http::{Params, Problem, latest_response, range_response};
use serde_json::{Value, json};

use super::{Caller, problem};
use crate::compute;

const MAX_BODY_BYTES: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// About what a reading takes as JSON.
const READING_BYTES: usize = 96;

pub(super) async fn write(caller: Caller, uri: Uri, body: Body) -> Result<Json<Value>, Problem> {
    // The body is read first: a client that is refused halfway through sending sees a reset, not the reason.
    let most_bytes =
        body.size_hint().upper().map_or(MAX_BODY_BYTES, |len| len.min(MAX_BODY_BYTES as u64) as usize);
    let _reserved = caller.node.body_budget.reserve(2 * most_bytes).await.map_err(problem)?;
    let body = collect(body, MAX_BODY_BYTES).await?;
    let mut params = Params::of(&uri);
    let (keyspace, level) = target(&caller, Role::Write, &mut params)?;
    let terms = Terms::asking(params.optional("ttl")?);
    params.finish()?;

    let (node, stamp) = (caller.node.clone(), caller.node.backend.next_stamp().map_err(problem)?);
    let parse = move |body: Bytes| {
        read_body(&body, stamp, terms, || node.arrivals.lock().take(longhaul_daemon::now()))
    };
    let block =
        compute(body.len(), move || parse(body).map(Block::encode)).await.map_err(Problem::bad_request)?;
    let count = block.readings().count();
    let outcome = store(&*caller.node.backend, &keyspace, level, block).await.map_err(problem)?;
    let Some(refusal) = outcome.refusals.first() else {
        return Ok(Json(json!({"accepted": count, "expired": outcome.expired, "ahead": outcome.ahead})));
    };
    let (device, first, last) = (
        refusal.device.as_deref().unwrap_or("every device"),
        Rfc3339(refusal.times.first),
        Rfc3339(refusal.times.last),
    );
    let parts = outcome.refusals.len();
    let detail = format!(
        "not stored: {device} from {first} to {last}: {}. Parts refused: {parts}; the rest is stored",
        refusal.reason
    );
    Err(Problem::bad_request(detail))
}

/// A backend may take a large block in parts. A client cannot tell what is left, so the node sends that
/// itself, for as long as it gets less.
async fn store(
    backend: &dyn Backend,
    keyspace: &Keyspace,
    level: Consistency,
    mut block: Block,
) -> Result<Outcome, Error> {
    let mut total = Outcome::default();
    loop {
        let (bytes, count) = (block.bytes().clone(), block.readings().count());
        let Outcome { expired, ahead, refusals } = backend.write(keyspace, level, block).await?;
        let (retries, rejected): (Vec<_>, Vec<_>) =
            refusals.into_iter().partition(|refusal| refusal.verdict == Verdict::Retry);
        (total.expired, total.ahead) = (total.expired + expired, total.ahead + ahead);
        total.refusals.extend(rejected);
        let Some(reason) = retries.first().map(|refusal| refusal.reason.clone()) else { return Ok(total) };
        let rest = move || {
            let (mut sent, mut rest) = (Block::decode(bytes)?.into_readings(), ReadingsBuilder::default());
            retries
                .iter()
                .for_each(|refusal| rest.extend(sent.split_off(refusal.device.as_ref(), refusal.times)));
            Ok::<_, DecodeError>(Block::encode(rest.finish()))
        };
        block =
            compute(count * READING_BYTES, rest).await.map_err(|error| Error::Broken(error.to_string()))?;
        if block.readings().count() == count {
            return Err(Error::Unavailable(reason));
        }
    }
}

pub(super) async fn latest(caller: Caller, uri: Uri) -> Result<Response, Problem> {
    let mut params = Params::of(&uri);
    let (keyspace, level) = target(&caller, Role::Read, &mut params)?;
    let page =
        caller.node.backend.latest(&keyspace, level, params.into_latest_query()?).await.map_err(problem)?;
    Ok(compute(page.readings.len() * READING_BYTES, move || latest_response(&page)).await)
}

pub(super) async fn range(caller: Caller, uri: Uri) -> Result<Response, Problem> {
    let mut params = Params::of(&uri);
    let (keyspace, level) = target(&caller, Role::Read, &mut params)?;
    let page =
        caller.node.backend.range(&keyspace, level, params.into_range_query()?).await.map_err(problem)?;
    Ok(compute(page.readings.len() * READING_BYTES, move || range_response(&page)).await)
}

pub(super) async fn delete(caller: Caller, uri: Uri) -> Result<StatusCode, Problem> {
    let mut params = Params::of(&uri);
    // A token that is taken from a device must not be able to erase anything.
    let (keyspace, level) = target(&caller, Role::Admin, &mut params)?;
    let (device, times) = params.device_and_times(TimeRange::ALL)?;
    params.finish()?;
    if !times.is_empty() {
        caller.node.backend.delete(&keyspace, level, device, times).await.map_err(problem)?;
    }
    Ok(StatusCode::NO_CONTENT)
}

fn target(caller: &Caller, role: Role, params: &mut Params) -> Result<(Keyspace, Consistency), Problem> {
    let name = params.optional("keyspace")?.unwrap_or_default();
    caller.require(role, Some(&name))?;
    let keyspace = caller.catalog()?.keyspace(&name).map_err(problem)?.clone();
    let level = params.optional("consistency")?.unwrap_or(keyspace.consistency);
    Ok((keyspace, level))
}

/// The whole body. One over `limit` is read and thrown away for a moment, so that the client gets to
/// see the refusal.
pub(super) async fn collect(body: Body, limit: usize) -> Result<Bytes, Problem> {
    let announced = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    let read = async {
        while announced <= limit && bytes.len() <= limit {
            let Some(chunk) = chunks.next().await else { return Ok(true) };
            bytes.extend_from_slice(
                &chunk.map_err(|error| Problem::bad_request(format!("the body broke off: {error}")))?,
            );
        }
        Ok(false)
    };
    let too_slow =
        |_| Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body took more than {BODY_TIMEOUT:?}"));
    if tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(too_slow)?? {
        return Ok(bytes.into());
    }
    let _ = tokio::time::timeout(Duration::from_secs(1), async {
        while let Some(Ok(_)) = chunks.next().await {}
    })
    .await;
    Err(Problem::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is over the limit of {limit} bytes: send it in parts"),
    ))
}
