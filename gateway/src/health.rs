//! What the gateway says of itself: in status, in metrics, and to the cluster.

use std::time::Instant;

use longhaul_codec::greeting::{Health, SpoolHealth};
use longhaul_core::{MICROS_PER_SECOND, Timestamp};
use longhaul_formats::Rfc3339;

use crate::Shared;
use crate::source::Source;

/// These keep a report within the limit on its size.
const PROBLEM_BYTES: usize = 600;
const MOST_PROBLEMS: usize = 16;

impl Shared {
    /// When the first in line came. It waits for the disk.
    pub(crate) fn oldest_waiting(&self) -> Option<Timestamp> {
        self.spool.waiting_since(|_| true).ok().flatten()
    }

    pub(crate) fn health(&self, oldest: Option<Timestamp>) -> Health {
        let (status, intake, now) = (self.spool.status(), self.intake.health(), self.intake.now());
        let mut problems = Vec::from_iter(
            self.uplink.state().error.map(|error| format!("no uplink, so readings wait: {error}")),
        );
        problems.extend(
            intake
                .disk_error
                .iter()
                .map(|error| format!("the disk takes no writes, so acks are withheld: {error}")),
        );
        problems.extend(intake.is_full.then(|| {
            "the spool is full, so acks are withheld: mend the uplink, or raise `spool.max_bytes`".into()
        }));
        problems.extend(
            self.clock_problem().into_iter().chain(self.access.problems()).chain(self.broker.problems()),
        );
        problems.extend(
            self.source
                .as_ref()
                .and_then(Source::error)
                .map(|error| format!("not subscribed at `source.address`: {error}")),
        );
        problems.extend((status.kept_rejected > 0).then(|| {
            format!("rejected, and kept: {}. See `longhaul-gateway rejected list`", status.kept_rejected)
        }));
        problems.extend(status.held().map(|(target, (readings, reason))| {
            format!(
                "held for a retry at {}: {readings}. Cause: {}",
                target.level,
                reason.as_deref().unwrap_or("not asked since the start")
            )
        }));
        problems.truncate(MOST_PROBLEMS);
        problems.iter_mut().for_each(|problem| problem.truncate(problem.floor_char_boundary(PROBLEM_BYTES)));
        let spool = SpoolHealth {
            bytes: self.spool.bytes(),
            max_bytes: self.spool.max_bytes(),
            oldest_seconds: oldest
                .map(|since| ((now.micros() - since.micros()).max(0) / MICROS_PER_SECOND) as u64),
            hours_left: self.forecast.lock().hours_left(&self.spool, Instant::now()),
            full: intake.is_full,
            error: intake.disk_error,
        };
        Health { version: env!("CARGO_PKG_VERSION").into(), readings: status.ledger, spool, problems }
    }

    fn clock_problem(&self) -> Option<String> {
        let wall = Rfc3339(self.intake.board.wall());
        if let Some(seconds) = self.intake.wall_error_seconds() {
            let way = if seconds > 0 { "ahead" } else { "behind" };
            return Some(format!(
                "the board's clock says {wall}, which is {} s {way}. Readings are dated by the cluster's",
                seconds.abs()
            ));
        }
        self.intake.is_in_the_dark().then(|| {
            format!("the board's clock says {wall}, which cannot be right. Readings are dated once a node is reached, or are untimed if the board boots again first")
        })
    }
}
