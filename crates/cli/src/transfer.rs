//! What `import` and `export` share.

use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use longhaul_console::Passing;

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

/// Such as `1 row` and `2 rows`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The result of a thread, whose panic is the caller's.
pub(crate) fn joined<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
