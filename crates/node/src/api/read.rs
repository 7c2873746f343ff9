//! Queries, and the formats of their answers.

use std::collections::BTreeMap;
use std::io;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderValue, Uri, header};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use longhaul_codec::{BLOCK_MEDIA_TYPE, Block, DeviceReadings, Readings, ReadingsBuilder};
use longhaul_core::{Cell, Held, Reading};
use longhaul_formats::csv;
use longhaul_http::{NEXT_HEADER, Params, Problem, json_response, readings_json};
use tokio_util::task::AbortOnDropHandle;

use super::{Caller, admin};
use crate::compute;
use crate::query::{Answer, Query, lists};

/// About what a reading takes as text.
const READING_BYTES: usize = 64;
const CSV_MEDIA_TYPE: &str = "text/csv; charset=utf-8";

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Csv,
    Block,
}

pub(super) async fn latest(caller: Caller, uri: Uri) -> Result<Response, Problem> {
    answer(Params::of(&uri), |params| Query::latest(caller, params)).await
}

pub(super) async fn history(caller: Caller, uri: Uri) -> Result<Response, Problem> {
    answer(Params::of(&uri), |params| Query::history(caller, params)).await
}

pub(super) async fn devices(caller: Caller, uri: Uri) -> admin::Answer {
    lists::devices(&caller, Params::of(&uri)).await.map(Json)
}

pub(super) async fn metrics(caller: Caller, uri: Uri) -> admin::Answer {
    lists::metrics(&caller, Params::of(&uri)).await.map(Json)
}

async fn answer(
    mut params: Params,
    query: impl FnOnce(Params) -> Result<Query, Problem>,
) -> Result<Response, Problem> {
    let format = params.optional_with("format", |text| match &*text.to_ascii_lowercase() {
        "json" => Ok(Format::Json),
        "csv" => Ok(Format::Csv),
        "block" => Ok(Format::Block),
        _ => Err("use json or csv"),
    })?;
    let (format, is_paged, query) = (format.unwrap_or(Format::Json), params.has("limit"), query(params)?);
    if format == Format::Csv && !is_paged {
        return Box::pin(whole_csv(query)).await;
    }
    let answer = if format == Format::Block { query.in_bulk() } else { query }.page().await?;
    Ok(respond(format, answer).await)
}

async fn respond(format: Format, answer: Answer) -> Response {
    compute(answer.count() * READING_BYTES, move || response_of(format, answer)).await
}

fn response_of(format: Format, Answer { readings, bulk, next }: Answer) -> Response {
    let (media_type, body) = match format {
        Format::Json => return json_response(readings_json(&readings, next.as_deref())),
        Format::Csv => (CSV_MEDIA_TYPE, csv_rows(csv::HEADER, &readings, &bulk).into()),
        Format::Block => {
            let rows = readings.into_iter().map(|Reading { device, metric, time, value }| Held {
                device,
                metric,
                cell: Cell::bare(time, value),
            });
            let mut all = ReadingsBuilder::default();
            [Readings { devices: bulk }, rows.collect()].into_iter().for_each(|part| all.extend(part));
            (BLOCK_MEDIA_TYPE, Block::encode_quickly(all.finish()).bytes().clone())
        }
    };
    let mut response = ([(header::CONTENT_TYPE, media_type)], body).into_response();
    response
        .headers_mut()
        .extend(next.and_then(|next| Some((NEXT_HEADER, HeaderValue::try_from(next).ok()?))));
    response
}

/// CSV has no place for a cursor, so a first page would pass for the whole. A failure after the first page breaks
/// the connection, which clients report.
async fn whole_csv(query: Query) -> Result<Response, Problem> {
    let mut pages = Box::pin(query.in_bulk().pages(u64::MAX));
    let first = match pages.try_next().await? {
        Some(only) if only.next.is_none() => return Ok(respond(Format::Csv, only).await),
        first => first.map(|answer| Ok((csv::HEADER, answer))),
    };
    let pages = stream::iter(first).chain(read_ahead(pages).map_ok(|answer| ("", answer)));
    let texts = pages.and_then(async |(header, answer)| {
        let bytes = answer.count() * READING_BYTES;
        Ok(compute(bytes, move || csv_rows(header, &answer.readings, &answer.bulk)).await)
    });
    Ok(([(header::CONTENT_TYPE, CSV_MEDIA_TYPE)], Body::from_stream(texts)).into_response())
}

/// Reads a page while the one before is printed. It takes a task of its own: a read that went on only when the client
/// does would hold its turn for as long as the client liked.
fn read_ahead<S>(pages: S) -> impl Stream<Item = io::Result<Answer>>
where
    S: Stream<Item = Result<Answer, Problem>> + Unpin + Send + 'static,
{
    let read = |pages: S| AbortOnDropHandle::new(tokio::spawn(pages.into_future()));
    stream::try_unfold(read(pages), move |ahead| async move {
        let (page, rest) = ahead.await?;
        let page = page.transpose().map_err(|problem| io::Error::other(problem.detail))?;
        Ok(page.map(|page| (page, read(rest))))
    })
}

/// Both lists are in order of device, and a device's bulk comes before its single readings.
fn csv_rows(header: &str, readings: &[Reading], bulk: &[DeviceReadings]) -> Vec<u8> {
    let (mut rows, mut bulk) = (csv::Rows::default(), bulk.iter().peekable());
    rows.bytes
        .reserve(READING_BYTES * (readings.len() + bulk.clone().map(DeviceReadings::count).sum::<usize>()));
    rows.bytes.extend_from_slice(header.as_bytes());
    for readings in readings.chunk_by(|a, b| a.device == b.device) {
        while let Some(held) = bulk.next_if(|held| held.device <= readings[0].device) {
            rows.push_all(held);
        }
        let mut names = BTreeMap::new();
        for Reading { device, metric, time, value } in readings {
            rows.push(*time, names.entry(metric).or_insert_with(|| csv::Names::new(device, metric)), value);
        }
    }
    bulk.for_each(|held| rows.push_all(held));
    rows.bytes
}
