//! The queue of samples: a log that goes round the pages of a flash region, so that all wear alike.
//!
//! A page is erased only to be used again, and by then a gateway has acknowledged all its samples, unless
//! the author chose [`WhenFull::DropOldest`]. Nothing here waits or reads a clock.

mod cursor;
mod entry;
mod pages;
mod read;
mod recover;
#[cfg(test)]
mod tests;
mod write;

use core::ops::Range;

use embedded_storage::nor_flash::{NorFlash, NorFlashErrorKind};
use longhaul_core::frame::{Kind, MAX_DECIMALS, MAX_METRICS, Metric, Writer};
use longhaul_core::{Timestamp, check_text};

use cursor::Cursor;
pub use entry::Losses;
pub(crate) use entry::count;
use entry::{Era, MAX_SCHEMA_BYTES, Progress};
use pages::Pages;
pub(crate) use read::Batch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    /// Nothing that was queued is ever lost. New samples are refused, and counted.
    Refuse,
    /// The oldest page of samples gives way, and they are counted.
    DropOldest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the queue is full")]
    Full,
    #[error("the flash driver failed: {0}")]
    Flash(NorFlashErrorKind),
    #[error("the flash does not keep what is written to it")]
    Worn,
    #[error(
        "the region must lie in the flash, begin on an erase boundary, and hold two pages of 1 KiB or more"
    )]
    Region,
    #[error("the flash holds a queue of version {0}, which this firmware cannot read")]
    Version(u8),
    #[error("a device's name is 1 to 64 bytes, with no control character, `+` or `#`")]
    Name,
    #[error(
        "a sensor has 1 to 16 metrics, with distinct names that take 240 bytes at most, and up to 15 decimals"
    )]
    Metrics,
    #[error("the sample has more values than the sensor has metrics")]
    Values,
    #[error("the key is no P-256 key in PKCS #8 DER")]
    Key,
}

pub(crate) struct Queue<F> {
    pages: Pages<F>,
    metrics: &'static [Metric<'static>],
    when_full: WhenFull,
    /// Where the next record goes.
    head: Cursor,
    head_number: u32,
    /// Whether the head's page has these metrics, and has not been given up on.
    head_takes_samples: bool,
    /// At or before the first sample that is not sent.
    tail: Cursor,
    progress: Progress,
    next_number: u64,
    era: Era,
    next_uptime_ms: u64,
    /// Whether samples of this boot wait for its time.
    has_undated: bool,
    /// Since a sample was last taken.
    refusals: u32,
    /// The last boot whose time was looked up.
    dated: Option<(u32, Option<Timestamp>)>,
}

impl<F: NorFlash> Queue<F> {
    /// Finds where the last boot left off. It writes nothing.
    pub(crate) fn open(
        flash: F,
        region: Range<u32>,
        metrics: &'static [Metric<'static>],
        when_full: WhenFull,
    ) -> Result<Self, Error> {
        let pages = Pages::new(flash, region)?;
        let mut queue = Self {
            tail: Cursor::start_of(0),
            // On blank flash, the first page to be opened is the one after this.
            head: Cursor::end_of::<F>(pages.count - 1),
            pages,
            metrics,
            when_full,
            head_number: 0,
            head_takes_samples: false,
            progress: Progress::default(),
            next_number: 0,
            era: Era::default(),
            next_uptime_ms: 0,
            has_undated: false,
            refusals: 0,
            dated: None,
        };
        let mut schema = [0; MAX_SCHEMA_BYTES];
        queue.recover(
            write_schema(metrics, &mut schema).filter(|_| are_valid(metrics)).ok_or(Error::Metrics)?,
        )?;
        Ok(queue)
    }

    pub(crate) fn boot(&self) -> u32 {
        self.era.boot
    }

    pub(crate) fn booted_at(&self) -> Option<Timestamp> {
        self.era.booted_at
    }

    pub(crate) fn pending(&self) -> u64 {
        self.next_number - self.progress.unsent
    }

    pub(crate) fn losses(&mut self) -> &mut Losses {
        &mut self.progress.losses
    }
}

fn write_schema<'a>(metrics: &[Metric<'_>], buffer: &'a mut [u8; MAX_SCHEMA_BYTES]) -> Option<&'a [u8]> {
    let mut out = Writer::new(buffer);
    metrics.iter().try_for_each(|metric| out.put(metric))?;
    Some(out.finish())
}

/// A gateway refuses anything else, and a sample that it refuses would block the queue.
fn are_valid(metrics: &[Metric<'_>]) -> bool {
    let is_valid = |(place, metric): (usize, &Metric<'_>)| {
        check_text("metric", metric.name).is_ok()
            && !matches!(metric.kind, Kind::Decimal(decimals) if decimals > MAX_DECIMALS)
            && metrics[..place].iter().all(|earlier| earlier.name != metric.name)
    };
    (1..=MAX_METRICS).contains(&metrics.len()) && metrics.iter().enumerate().all(is_valid)
}
