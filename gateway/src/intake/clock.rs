//! What time it is, and how sure the gateway is of that.
//!
//! After a power cut, a board with no clock chip shows 1970, or a time that looks right and is hours old. So
//! its clock is only a guess until a node bears it out, unless the operator vouches for it.

use std::time::Duration;

use longhaul_core::{HybridClock, MICROS_PER_SECOND, Timestamp};

use super::Intake;
use crate::Board;
use crate::spool::timeline::agree;

/// Two readings of the board's clocks differ by less than this, unless one of them was set.
const JITTER_MICROS: u64 = 10_000;

pub(super) struct Witnesses {
    pub(super) trusts_wall: bool,
    /// When the boot began, by the cluster's word.
    pub(super) by_cluster: Option<Timestamp>,
}

/// When the board's clock says that the boot began.
pub(super) fn by_wall(board: &dyn Board) -> Timestamp {
    board.wall().plus_micros(-board.uptime_micros())
}

impl Intake {
    /// What readings are dated by. It may be a guess.
    pub(crate) fn now(&self) -> Timestamp {
        self.buffer.lock().now()
    }

    /// `None` while the gateway is unsure. A device would date its readings by it for good.
    pub(crate) fn sure_time(&self) -> Option<Timestamp> {
        let buffer = self.buffer.lock();
        buffer.told_booted_at.map(|booted_at| booted_at.plus_micros(buffer.board.uptime_micros()))
    }

    /// A clock that is ahead would take a node's certificate for ended, so this is the earlier of the two that are set.
    pub(crate) fn time_for_certificates(&self) -> Timestamp {
        self.sure_time()
            .into_iter()
            .chain([self.board.wall()])
            .filter(|time| !time.is_unset())
            .min()
            .unwrap_or_default()
    }

    /// How far the board's own clock is ahead, if it is known to be off.
    pub(crate) fn wall_error_seconds(&self) -> Option<i64> {
        let (sure, wall) = (self.sure_time()?, self.board.wall());
        (!agree(sure, wall)).then(|| (wall.micros() - sure.micros()) / MICROS_PER_SECOND)
    }

    /// Whether it has not even a fair guess.
    pub(crate) fn is_in_the_dark(&self) -> bool {
        let guess = self.buffer.lock().guess;
        guess.is_some_and(|guess| self.spool.timeline().doubts(guess))
    }

    /// A node read `time` from its clock at some moment of the last `round_trip`.
    pub(crate) fn hear_time(&self, time: Timestamp, round_trip: Duration) {
        if !time.is_unset() {
            let (earliest, mut witnesses) =
                (time.plus_micros(-self.board.uptime_micros()), self.witnesses.lock());
            let latest = earliest.plus_micros(round_trip.as_micros() as i64);
            let before = witnesses.by_cluster.unwrap_or_else(|| by_wall(&*self.board));
            witnesses.by_cluster = Some(before.clamp(earliest, latest));
        }
        self.check_clock();
    }

    /// Follows the board's clock and the cluster's. When this returns, the spool knows what the intake does.
    pub(crate) fn check_clock(&self) {
        let (witnesses, by_wall) = (self.witnesses.lock(), by_wall(&*self.board));
        let trusted = (witnesses.trusts_wall && !by_wall.is_unset()).then_some(by_wall);
        let Some(told) = trusted.or(witnesses.by_cluster) else {
            if self.spool.timeline().is_step(by_wall) {
                self.spool.change_timeline(|timeline, _| timeline.see_wall(by_wall));
            }
            return;
        };
        // A board that keeps its own time well is steadier than the link.
        let booted_at = if agree(by_wall, told) { by_wall } else { told };
        if self.spool.timeline().is_guessing() {
            self.spool.change_timeline(|timeline, _| timeline.confirm(booted_at));
        }
        let mut buffer = self.buffer.lock();
        if let Some(guess) = buffer.guess.take() {
            buffer.seal();
            // The guessed stamps are repaired alike, so this still lies above them.
            buffer.stamps =
                HybridClock::after(self.spool.timeline().stamp((buffer.stamps.last(), Some(guess))));
            if !agree(guess.booted_at, booted_at) {
                tracing::info!(
                    "the time is known now, and what has come since the board booted is dated by it"
                );
            }
        }
        if buffer.booted_at.micros().abs_diff(booted_at.micros()) > JITTER_MICROS {
            buffer.booted_at = booted_at;
        }
        buffer.told_booted_at = Some(told);
    }
}
