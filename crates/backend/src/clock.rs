//! A wall clock that is checked against monotonic time, because a jump ahead would expire live data.

use std::sync::atomic::{AtomicI64, Ordering};

use longhaul_core::{CLOCK_TOLERANCE_MICROS, MICROS_PER_SECOND, Timestamp};

use crate::Error;

pub struct GuardedClock {
    /// Wall time minus uptime, when the node started.
    offset_micros: i64,
    highest_micros: AtomicI64,
}

impl GuardedClock {
    pub fn start() -> Self {
        Self::starting_at(system_clocks())
    }

    pub fn now(&self) -> Result<Timestamp, Error> {
        self.check(system_clocks())
    }

    pub fn starting_at((wall, uptime_micros): (Timestamp, i64)) -> Self {
        Self { offset_micros: wall.micros() - uptime_micros, highest_micros: AtomicI64::new(wall.micros()) }
    }

    pub fn check(&self, (wall, uptime_micros): (Timestamp, i64)) -> Result<Timestamp, Error> {
        let jump = wall.micros() - uptime_micros - self.offset_micros;
        if jump.abs() > CLOCK_TOLERANCE_MICROS {
            return Err(Error::Unavailable(format!(
                "the node's clock has jumped by {} s: put it back, or restart the node if it is right now",
                jump / MICROS_PER_SECOND
            )));
        }
        // A small step back must not bring an expired reading back.
        Ok(wall.max(Timestamp::from_micros(self.highest_micros.fetch_max(wall.micros(), Ordering::Relaxed))))
    }
}

/// The wall time, and the uptime in microseconds.
pub fn system_clocks() -> (Timestamp, i64) {
    (longhaul_daemon::now(), longhaul_daemon::uptime_micros())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_stops_the_clock_until_it_is_undone() {
        let at = Timestamp::from_seconds;
        let clock = GuardedClock::starting_at((at(1000), 0));
        assert_eq!(clock.check((at(1010), 10 * MICROS_PER_SECOND)), Ok(at(1010)));
        assert!(clock.check((at(1010 + 365 * 86_400), 11 * MICROS_PER_SECOND)).is_err());
        assert_eq!(clock.check((at(1005), 12 * MICROS_PER_SECOND)), Ok(at(1010)));
    }
}
