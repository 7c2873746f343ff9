//! Writing and deleting readings.

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use longhaul_backend::Role;
use longhaul_codec::{BLOCK_MEDIA_TYPE, Block};
use longhaul_core::{Terms, TimeRange};
use longhaul_formats::{read_block, read_body};
use longhaul_http::{Params, Problem};
use serde_json::{Value, json};

use super::body::receive;
use super::{Caller, problem};
use crate::compute;
use crate::store::require_no_refusals;

const MAX_BODY_BYTES: usize = 16 << 20;

pub(super) async fn write(
    caller: Caller,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Problem> {
    // The body is read first: a client that is refused halfway through sending sees a reset, not the reason.
    let (body, _reserved) = receive(&caller.node, &headers, body, MAX_BODY_BYTES).await?;
    let mut params = Params::of(&uri);
    let (target, terms) = (caller.target(Role::Write, &mut params)?, Terms::asking(params.optional("ttl")?));
    params.finish()?;

    let (node, stamp) = (caller.node.clone(), caller.node.backend.next_stamp().map_err(problem)?);
    let (readings, _decoded) =
        if headers.get(header::CONTENT_TYPE).is_some_and(|named| named == BLOCK_MEDIA_TYPE) {
            let size = Block::decoded_size(&body).map_err(Problem::bad_request)?;
            let reserved = caller.node.batch_budget.reserve(size).await.map_err(problem)?;
            (compute(size, move || read_block(body, stamp, terms)).await, Some(reserved))
        } else {
            (compute(body.len(), move || read_body(&body, stamp, terms, || node.arrival())).await, None)
        };
    let readings = readings.map_err(Problem::bad_request)?;
    let count = readings.count();
    let outcome = target.store(readings).await.map_err(problem)?;
    require_no_refusals(&outcome.refusals)?;
    Ok(Json(json!({"accepted": count, "expired": outcome.expired, "ahead": outcome.ahead})))
}

pub(super) async fn delete(caller: Caller, uri: Uri) -> Result<StatusCode, Problem> {
    let mut params = Params::of(&uri);
    // A token that is taken from a device must not be able to erase anything.
    let target = caller.target(Role::Admin, &mut params)?;
    let device = params.optional("device")?.ok_or_else(|| Problem::bad_request("`device` is required"))?;
    let times = params.times(TimeRange::ALL)?;
    params.finish()?;
    if !times.is_empty() {
        caller.node.backend.delete(&target.keyspace, target.level, device, times).await.map_err(problem)?;
    }
    Ok(StatusCode::NO_CONTENT)
}
