//! How much may be in flight. It is enough to keep the link and the node busy, and no more, since a live
//! reading queues behind all of it.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

const WINDOW_READINGS: RangeInclusive<usize> = 1 << 10..=256 << 10;
const FIRST_WINDOW_READINGS: usize = 8 << 10;
pub(super) const BATCHES_A_WINDOW: usize = 4;
/// How much longer than the quickest a receipt may take before the window stops growing, and before it shrinks.
const QUEUED: RangeInclusive<Duration> = Duration::from_millis(400)..=Duration::from_millis(1200);
/// What MQTT and TLS add to a batch.
const ENVELOPE_BYTES: usize = 48;

pub(super) struct Pace {
    pub(super) window_readings: usize,
    /// The link's round trip, as near as any receipt has shown it.
    quickest: Duration,
    max_bytes_a_second: Option<NonZeroU64>,
    /// Until when the bytes sent so far have used up that rate.
    pub(super) paid_at: Instant,
}

impl Pace {
    pub(super) fn new(max_bytes_a_second: Option<NonZeroU64>, now: Instant) -> Self {
        Self {
            window_readings: FIRST_WINDOW_READINGS,
            quickest: Duration::MAX,
            max_bytes_a_second,
            paid_at: now,
        }
    }

    pub(super) fn batch_readings(&self) -> usize {
        self.window_readings / BATCHES_A_WINDOW
    }

    pub(super) fn is_as_at_first(&self) -> bool {
        self.window_readings <= FIRST_WINDOW_READINGS
    }

    pub(super) fn note_sent(&mut self, bytes: usize, now: Instant) {
        self.paid_at = self.paid_at.max(now) + self.cost_of(bytes);
    }

    pub(super) fn note_receipt(&mut self, readings: usize, bytes: usize, took: Duration) {
        self.quickest = self.quickest.min(took);
        // Under a cap, the queue is here and not on the link.
        let queued = (took - self.quickest).max(self.cost_of(BATCHES_A_WINDOW * bytes));
        if queued > *QUEUED.end() {
            self.window_readings /= 2;
        } else if queued < *QUEUED.start() && readings >= self.batch_readings() {
            self.window_readings += 2 * readings;
        }
        self.window_readings = self.window_readings.clamp(*WINDOW_READINGS.start(), *WINDOW_READINGS.end());
    }

    fn cost_of(&self, bytes: usize) -> Duration {
        let seconds = |rate: NonZeroU64| (bytes + ENVELOPE_BYTES) as f64 / rate.get() as f64;
        Duration::from_secs_f64(self.max_bytes_a_second.map_or(0.0, seconds))
    }
}
