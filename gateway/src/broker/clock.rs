//! The time that sessions and messages expire by.
//!
//! It counts on across restarts. The board's wall clock may be anything, so the time that the board was off counts only
//! if the operator vouches for that clock.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Board;

pub(super) struct Clock {
    board: Arc<dyn Board>,
    boot_id: u32,
    trusts_wall: bool,
    /// What it adds to the uptime.
    offset_ms: i64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Moment {
    now_ms: u64,
    boot_id: u32,
    offset_ms: i64,
    wall_ms: Option<i64>,
}

impl Clock {
    pub(super) fn new(board: Arc<dyn Board>, trusts_wall: bool) -> Self {
        Self { boot_id: board.boot_id(), board, trusts_wall, offset_ms: 0 }
    }

    pub(super) fn resume_after(&mut self, last: Moment) {
        let now = self.moment();
        let off_ms = now.wall_ms.zip(last.wall_ms).map_or(0, |(now, last)| now - last);
        self.offset_ms = match now.boot_id == last.boot_id {
            true => last.offset_ms,
            // All of this boot's uptime has passed since, at the least.
            false => last.now_ms as i64 + (off_ms - self.board.uptime_micros() / 1000).max(0),
        };
    }

    pub(super) fn now_ms(&self) -> u64 {
        (self.board.uptime_micros() / 1000 + self.offset_ms) as u64
    }

    pub(super) fn moment(&self) -> Moment {
        let wall = Some(self.board.wall()).filter(|wall| self.trusts_wall && !wall.is_unset());
        let Self { boot_id, offset_ms, .. } = *self;
        Moment { now_ms: self.now_ms(), boot_id, offset_ms, wall_ms: wall.map(|wall| wall.micros() / 1000) }
    }
}
