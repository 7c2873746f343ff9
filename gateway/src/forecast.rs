//! How long the spool would last with no uplink.

use std::time::{Duration, Instant};

use crate::spool::{Lane, Spool};

/// The rate of intake is that of the last one to two of these.
const PERIOD: Duration = Duration::from_secs(3600);
/// Until a backlog shows better. Noisy floats take about this much, and most readings far less.
const GUESSED_BYTES_A_READING: f64 = 4.0;
const LEAST_READINGS_TO_JUDGE_BY: u64 = 32 << 10;

pub(crate) struct Forecast {
    /// When, and how many readings had been accepted. The older comes first.
    counts: [(Instant, u64); 2],
    bytes_a_reading: f64,
    disk_room: u64,
}

impl Forecast {
    pub(crate) fn new(spool: &Spool, now: Instant) -> Self {
        Self {
            counts: [(now, spool.ledger().accepted); 2],
            bytes_a_reading: GUESSED_BYTES_A_READING,
            disk_room: spool.disk_room(),
        }
    }

    pub(crate) fn observe(&mut self, spool: &Spool, disk_room: u64, now: Instant) {
        let status = spool.status();
        self.disk_room = disk_room;
        if now >= self.counts[1].0 + PERIOD {
            self.counts = [self.counts[1], (now, status.ledger.accepted)];
        }
        if status
            .waiting
            .get(&Lane::Backlog)
            .is_some_and(|&(readings, _)| readings >= LEAST_READINGS_TO_JUDGE_BY)
        {
            self.bytes_a_reading = status.backlog_bytes_a_reading;
        }
    }

    /// `None` if nothing has come lately.
    pub(crate) fn hours_left(&self, spool: &Spool, now: Instant) -> Option<f64> {
        let (since, before) = self.counts[0];
        let readings = spool.ledger().accepted.checked_sub(before).filter(|&readings| readings > 0)?;
        let bytes_an_hour = readings as f64 * self.bytes_a_reading * 3600.0 / (now - since).as_secs_f64();
        let room = spool.intake_bytes().saturating_sub(spool.bytes()).min(self.disk_room);
        Some((10.0 * room as f64 / bytes_an_hour).floor() / 10.0)
    }
}
