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
use tokio::time::timeout;

use super::problem;
use crate::{Budget, Shared, compute};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);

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
    // A slow upload must hold no more than it has sent, so the readings' share is taken once it is whole.
    let (body, _sent) = read_all(body, limit, Some(&node.upload_budget)).await?;
    // Gzip ends with the size of its last member. A body that lies holds more than its share, within its limit.
    let claimed = body
        .last_chunk()
        .filter(|_| encoding.as_deref() == Some("gzip"))
        .map(|size| u32::from_le_bytes(*size) as usize);
    let most_bytes = claimed.unwrap_or(0).clamp(body.len(), limit);
    let reserved = node.body_budget.reserve(2 * most_bytes).await.map_err(problem)?;
    let unpack = move |packed: Bytes| {
        let mut bytes = Vec::new();
        let read = MultiGzDecoder::new(&packed[..]).take(limit as u64 + 1).read_to_end(&mut bytes);
        match read.map_err(|error| Problem::bad_request(format!("the body is not valid gzip: {error}")))? {
            len if len > limit => Err(too_large(limit)),
            _ => Ok(bytes.into()),
        }
    };
    match encoding.as_deref() {
        Some("gzip") => Ok((compute(most_bytes, move || unpack(body)).await?, reserved)),
        None | Some("" | "identity") => Ok((body, reserved)),
        Some(other) => Err(Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!("the content encoding is {}: use gzip, or none", excerpt(other)),
        )),
    }
}

pub(super) async fn collect(body: Body, limit: usize) -> Result<Bytes, Problem> {
    Ok(read_all(body, limit, None).await?.0)
}

/// Reads a body for a moment and throws it away. A client that is refused halfway through sending sees a reset,
/// and not the reason.
pub(super) async fn refuse<T>(body: Body, problem: Problem) -> Result<T, Problem> {
    let mut chunks = body.into_data_stream();
    let _ = timeout(Duration::from_secs(1), async { while let Some(Ok(_)) = chunks.next().await {} }).await;
    Err(problem)
}

async fn read_all(
    body: Body,
    limit: usize,
    budget: Option<&Budget>,
) -> Result<(Bytes, Option<SemaphorePermit<'_>>), Problem> {
    let announced = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
    let (mut chunks, mut bytes, mut held) =
        (body.into_data_stream(), Vec::new(), None::<SemaphorePermit<'_>>);
    let read = async {
        while announced <= limit && bytes.len() <= limit {
            let Some(chunk) = chunks.next().await else { return Ok(true) };
            let chunk =
                chunk.map_err(|error| Problem::bad_request(format!("the body broke off: {error}")))?;
            if let Some(budget) = budget {
                let mut more = budget.reserve(chunk.len()).await.map_err(problem)?;
                held.take().into_iter().for_each(|earlier| more.merge(earlier));
                held = Some(more);
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(false)
    };
    let too_slow =
        |_| Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body took more than {BODY_TIMEOUT:?}"));
    if timeout(BODY_TIMEOUT, read).await.map_err(too_slow)?? {
        return Ok((bytes.into(), held));
    }
    refuse(Body::from_stream(chunks), too_large(limit)).await
}

fn too_large(limit: usize) -> Problem {
    Problem::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is over the limit of {limit} bytes: send it in parts"),
    )
}
