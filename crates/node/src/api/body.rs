//! Reading the bodies of requests, within limits.

use std::io::Read;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{HeaderMap, StatusCode, header};
use flate2::read::MultiGzDecoder;
use futures_util::StreamExt;
use longhaul_formats::excerpt;
use longhaul_http::Problem;
use tokio::sync::SemaphorePermit;

use super::problem;
use crate::{Shared, compute};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// Sensor data shrinks by less. A body that shrinks by more holds more than it has reserved, within its limit.
const GZIP_RATIO: usize = 32;

/// The body of a write, unpacked, and its share of the node's memory.
pub(super) async fn receive<'a>(
    node: &'a Shared,
    headers: &HeaderMap,
    body: Body,
    limit: usize,
) -> Result<(Bytes, SemaphorePermit<'a>), Problem> {
    let encoding = headers
        .get(header::CONTENT_ENCODING)
        .map(|name| String::from_utf8_lossy(name.as_bytes()).to_ascii_lowercase());
    let is_packed = encoding.as_deref() == Some("gzip");
    let sent_bytes = body.size_hint().upper().map_or(limit, |len| len.min(limit as u64) as usize);
    let most_bytes = if is_packed { limit.min(GZIP_RATIO * sent_bytes) } else { sent_bytes };
    let reserved = node.body_budget.reserve(2 * most_bytes).await.map_err(problem)?;
    let body = collect(body, limit).await?;
    let unpack = move |packed: Bytes| {
        let mut bytes = Vec::new();
        let read = MultiGzDecoder::new(&packed[..]).take(limit as u64 + 1).read_to_end(&mut bytes);
        match read.map_err(|error| Problem::bad_request(format!("the body is not valid gzip: {error}")))? {
            len if len > limit => Err(too_large(limit)),
            _ => Ok(bytes.into()),
        }
    };
    match encoding.as_deref() {
        _ if is_packed => Ok((compute(most_bytes, move || unpack(body)).await?, reserved)),
        None | Some("" | "identity") => Ok((body, reserved)),
        Some(other) => Err(Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!("the content encoding is {}: use gzip, or none", excerpt(other)),
        )),
    }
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
    Err(too_large(limit))
}

fn too_large(limit: usize) -> Problem {
    Problem::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is over the limit of {limit} bytes: send it in parts"),
    )
}
