//! What the commands that move many readings share.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use longhaul_console::{HeaderMap, Passing, Server, bytes_of};
use longhaul_node::NEXT_HEADER;

use crate::selection::{Params, given};

const PAUSE_SECONDS: [u64; 5] = [1, 2, 4, 8, 15];

/// Makes a call that is harmless to repeat, and waits out a node's restart.
pub(crate) fn patiently<T>(progress: &ProgressBar, mut call: impl FnMut() -> Result<T>) -> Result<T> {
    for seconds in PAUSE_SECONDS {
        match call() {
            Err(error) if error.is::<Passing>() => {
                progress.suspend(|| eprintln!("{error:#}. Trying again in {seconds} s"))
            }
            result => return result,
        }
        std::thread::sleep(Duration::from_secs(seconds));
    }
    call()
}

/// Shows `wants_more` the headers and the body of each page of a call.
pub(crate) fn each_page(
    server: &Server,
    path: &str,
    params: &Params,
    progress: &ProgressBar,
    mut wants_more: impl FnMut(&HeaderMap, Vec<u8>) -> Result<bool>,
) -> Result<()> {
    let mut cursor = None;
    loop {
        let params = [params.clone(), given([("cursor", cursor)])].concat();
        let (headers, body) = patiently(progress, || {
            let response = server.open(path, &params)?;
            Ok((response.headers().clone(), bytes_of(response)?))
        })?;
        cursor = headers.get(NEXT_HEADER).map(|next| next.to_str().map(str::to_owned)).transpose()?;
        if !wants_more(&headers, body)? || cursor.is_none() {
            return Ok(());
        }
    }
}

/// Counts readings, where their number is not known ahead.
pub(crate) fn spinner() -> Result<ProgressBar> {
    Ok(ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {human_pos} readings")?))
}

/// With a thread for each item.
pub(crate) fn in_parallel<I: Send, T: Send>(
    items: impl Iterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(joined).collect()
    })
}

/// Such as `1 row` and `2 rows`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The result of a thread, whose panic is the caller's.
pub(crate) fn joined<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
