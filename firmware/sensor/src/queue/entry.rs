//! What the records of a page say.
//!
//! ```text
//! header     key "LHq1"        version (1) | postcard: page number | schema
//! mark       key: the header   0 | postcard: boot, boot time?, level?, TTL?, uptime, first number, progress
//! progress   key: the header   1 | postcard: first number not sent, losses
//! sample     key: its mark     postcard: samples and milliseconds since the mark | values
//! ```
//!
//! A page opens with a header and a mark, so it needs no other page to be understood, and samples outlive
//! an update that changes the metrics. Samples are numbered, so one that is missing is counted.

use longhaul_core::Timestamp;
use longhaul_core::frame::Options;
use serde::{Deserialize, Serialize};

pub(super) const VERSION: u8 = 1;
pub(super) const HEADER_KEY: u32 = u32::from_le_bytes(*b"LHq1");
pub(super) const MAX_SCHEMA_BYTES: usize = 240;
/// A mark's record, with every number at its largest and padded to the largest word.
pub(super) const MAX_MARK_BYTES: u32 = 96;
/// What a sample takes beside its values.
pub(super) const MAX_SAMPLE_LEAD_BYTES: usize = 15;

#[derive(Serialize, Deserialize)]
pub(super) enum Entry {
    Mark(Mark, Progress),
    Progress(Progress),
}

/// What holds for the samples that follow.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) era: Era,
    pub(super) uptime_ms: u64,
    pub(super) first: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Era {
    pub(super) boot: u32,
    /// The first of a boot's marks to have this also dates the samples before it.
    pub(super) booted_at: Option<Timestamp>,
    pub(super) options: Options,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Every sample with a lower number is with a gateway, or counted as lost.
    pub(super) unsent: u64,
    pub(super) losses: Losses,
}

/// What has gone wrong since the flash was blank. Each count goes upstream as a metric of the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses {
    /// Samples that were not taken into the queue.
    pub refused: u32,
    /// Samples that gave way to newer ones.
    pub dropped: u32,
    /// Samples that the flash did not give back. A write that a power cut tore counts as one.
    pub damaged: u32,
    /// Times that a page was found garbled.
    pub bad_pages: u32,
    /// Frames, sentences and measurements that the sensor could not read.
    pub garbled: u32,
    /// Samples that were delivered with no time.
    pub untimed: u32,
}

/// Adds to a count, which stops at its largest.
pub(crate) fn count(total: &mut u32, more: u64) {
    *total = total.saturating_add(more.try_into().unwrap_or(u32::MAX));
}
