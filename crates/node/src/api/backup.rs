//! Handing out the pieces of a backup, and taking them back.

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, Uri, header};
use axum::response::{IntoResponse, Response};
use longhaul_backend::{Catalog, Role};
use longhaul_codec::{Block, Readings, ReadingsBuilder};
use longhaul_core::{Consistency, DeviceId};
use longhaul_http::{NEXT_HEADER, Params, Problem, cursor};
use serde_json::json;

use super::admin::Answer;
use super::body::{receive, refuse};
use super::{Caller, problem};
use crate::backup::{COUNT_HEADER, PIECE_MEDIA_TYPE, Piece, restore_catalog};
use crate::caller::Target;
use crate::compute;
use crate::query::Query;

const MAX_PIECE_BYTES: usize = 64 << 20;
const DELETIONS_CURSOR: u8 = b'x';
/// At a lower level, a backup may miss a reading that was acknowledged at `ONE`.
const DEFAULT_LEVEL: Consistency = Consistency::All;

pub(super) async fn catalog(caller: Caller) -> Result<Response, Problem> {
    caller.require(Role::Admin, None)?;
    let catalog = Catalog::clone(&*caller.catalog()?);
    Ok(respond(catalog.keyspaces.len(), &Piece::Catalog(catalog), None))
}

pub(super) async fn readings(caller: Caller, uri: Uri) -> Result<Response, Problem> {
    let mut params = Params::of(&uri);
    let target = source(&caller, &mut params)?;
    let keyspace = target.keyspace.name.clone();
    let page = Query::cells(caller, target, params)?.page().await?;
    let (devices, now) = (Readings { devices: page.bulk }, longhaul_daemon::now());
    let encode = move || {
        let mut all = ReadingsBuilder::default();
        all.extend(devices);
        let block = Block::encode(all.finish());
        let live = block.readings().cells().filter(|cell| cell.is_live(now)).count();
        respond(live, &Piece::Readings(keyspace, block.bytes().clone()), page.next)
    };
    Ok(compute(usize::MAX, encode).await)
}

pub(super) async fn deletions(caller: Caller, uri: Uri) -> Result<Response, Problem> {
    let mut params = Params::of(&uri);
    let Target { node, keyspace, level } = source(&caller, &mut params)?;
    let after: Option<DeviceId> = params.cursor(DELETIONS_CURSOR)?;
    params.finish()?;
    let deletions = node.backend.list_deletions(&keyspace, level, after).await.map_err(problem)?;
    let next = deletions.last().map(|(last, _)| cursor(DELETIONS_CURSOR, last));
    Ok(respond(deletions.len(), &Piece::Deletions(keyspace.name, deletions), next))
}

pub(super) async fn restore(caller: Caller, uri: Uri, headers: HeaderMap, body: Body) -> Answer {
    let asked = |mut params: Params| {
        caller.require(Role::Admin, None)?;
        let asked = (params.optional("consistency")?.unwrap_or(DEFAULT_LEVEL), params.optional("settings")?);
        params.finish().map(|()| asked)
    };
    let (level, insists) = match asked(Params::of(&uri)) {
        Ok(asked) => asked,
        Err(problem) => return refuse(body, problem).await,
    };
    let (body, _reserved) = receive(&caller.node, &headers, body, MAX_PIECE_BYTES).await?;
    let piece = Piece::decode(&body)
        .map_err(|error| Problem::bad_request(format!("this piece of a backup cannot be read: {error}")))?;
    let (backend, target) =
        (&*caller.node.backend, |name| caller.target_named(Role::Admin, name, Some(level)));
    let restored = match piece {
        Piece::Catalog(saved) => restore_catalog(backend, saved, level, insists.unwrap_or(false))
            .await
            .map(|restored| json!(restored)),
        Piece::Deletions(ref keyspace, ref deletions) => {
            let restored =
                backend.restore_deletions(&target(keyspace)?.keyspace, level, deletions.clone()).await;
            restored.map(|()| json!({"restored": deletions.len()}))
        }
        Piece::Readings(ref keyspace, ref block) => {
            target(keyspace)?.restore(block.clone()).await.map(|live| json!({"restored": live}))
        }
    };
    restored.map(Json).map_err(problem)
}

fn source(caller: &Caller, params: &mut Params) -> Result<Target, Problem> {
    caller.require(Role::Admin, None)?;
    let (keyspace, level) =
        (params.optional("keyspace")?.unwrap_or_default(), params.optional("consistency")?);
    caller.target_named(Role::Admin, &keyspace, level.or(Some(DEFAULT_LEVEL)))
}

fn respond(count: usize, piece: &Piece, next: Option<String>) -> Response {
    let headers =
        [(header::CONTENT_TYPE.as_str(), PIECE_MEDIA_TYPE.to_owned()), (COUNT_HEADER, count.to_string())];
    (headers, next.map(|next| [(NEXT_HEADER, next)]), piece.encode()).into_response()
}
