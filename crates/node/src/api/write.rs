//! Writing and deleting readings.

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use longhaul_backend::Role;
use longhaul_codec::{BLOCK_MEDIA_TYPE, Block};
use longhaul_core::{Admission, Cell, Terms, TimeRange};
use longhaul_formats::{read_block, read_body};
use longhaul_http::{Params, Problem};
use serde_json::{Value, json};

use super::body::{receive, refuse};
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
    let asked = |mut params: Params| {
        let asked = (caller.target(Role::Write, &mut params)?, Terms::asking(params.optional("ttl")?));
        params.finish().map(|()| asked)
    };
    let (target, terms) = match asked(Params::of(&uri)) {
        Ok(asked) => asked,
        Err(problem) => return refuse(body, problem).await,
    };
    let (body, _reserved) = receive(&caller.node, &headers, body, MAX_BODY_BYTES).await?;
    let is_block = headers.get(header::CONTENT_TYPE).is_some_and(|named| named == BLOCK_MEDIA_TYPE);
    let (node, stamp) = (caller.node.clone(), caller.node.backend.next_stamp().map_err(problem)?);
    let (readings, _decoded) = if is_block {
        let size = Block::decoded_size(&body).map_err(Problem::bad_request)?;
        let reserved = caller.node.batch_budget.reserve(size).await.map_err(problem)?;
        (compute(size, move || read_block(body, stamp, terms)).await, Some(reserved))
    } else {
        (compute(body.len(), move || read_body(&body, stamp, terms, || node.arrival())).await, None)
    };
    let readings = readings.map_err(Problem::bad_request)?;
    let count = readings.count();
    // An import still has its file, so for it these are expired like any others, and no reason to stop.
    let is_misdated =
        |cell: &&Cell| terms.admit(cell.time, target.keyspace.ttl, stamp.0).1 == Admission::Misdated;
    let early = readings
        .series()
        .flat_map(|series| series.cells.iter().take_while(|cell| is_block && cell.time.is_unset()));
    let misdated = early.filter(is_misdated).count() as u64;
    let outcome = target.store(readings).await.map_err(problem)?;
    if misdated == 0 {
        require_no_refusals(&outcome.refusals)?;
    }
    Ok(Json(json!({"accepted": count, "expired": outcome.expired + misdated, "ahead": outcome.ahead})))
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
