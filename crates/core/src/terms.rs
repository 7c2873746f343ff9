//! The terms on which a reading is held: how long it is visible, how long it is kept, and whether it
//! may become latest.
//!
//! ```text
//! bit 63   bits 62..32     bits 31..1     bit 0
//! 0        TTL, seconds    keep, seconds  ahead
//! ```
//!
//! A TTL of 0 stands for the keyspace's default, which the coordinator fills in.

use serde::{Deserialize, Serialize};

use crate::{MICROS_PER_SECOND, Timestamp, Ttl};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Terms(u64);

/// What the coordinator makes of a reading as it arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Live,
    /// Dated too far in the future to become latest.
    Ahead,
    /// Past its TTL. It is stored all the same, since it may correct a reading that lives longer.
    Expired,
    /// Past its TTL only because its clock was never set. It must be set aside, not dropped.
    Misdated,
}

impl Terms {
    /// The terms that a writer asks for. `None` takes the keyspace's TTL.
    #[inline]
    pub fn asking(ttl: Option<Ttl>) -> Self {
        ttl.map_or(Self(0), |ttl| Self::new(ttl, ttl, false))
    }

    /// Fixes the terms of a reading dated `time` that reaches the coordinator at `now`. One that comes from a
    /// backup has been admitted before, and goes on masking, or being ahead, as it did.
    #[inline]
    pub fn admit(self, time: Timestamp, default_ttl: Ttl, now: Timestamp) -> (Self, Admission) {
        let (ttl, keep) = if self.0 >> 32 == 0 {
            (default_ttl, default_ttl)
        } else {
            (self.ttl(), self.keep().max(self.ttl()))
        };
        let terms = Self::new(ttl, keep, self.is_ahead() || time.is_far_ahead_of(now));
        let admission = match terms.expiry(time) <= now {
            true if time.is_unset() => Admission::Misdated,
            true => Admission::Expired,
            false if terms.is_ahead() => Admission::Ahead,
            false => Admission::Live,
        };
        (terms, admission)
    }

    /// When a reading dated `time` stops being visible.
    #[inline]
    pub fn expiry(self, time: Timestamp) -> Timestamp {
        end_of(self.ttl(), time)
    }

    /// When a reading dated `time` may be forgotten. That is after its expiry if it replaced one that
    /// would have lived longer, which it must go on masking.
    #[inline]
    pub fn lapse(self, time: Timestamp) -> Timestamp {
        end_of(self.keep(), time)
    }

    #[inline]
    pub fn keep(self) -> Ttl {
        seconds_or_forever(self.0 as u32 >> 1)
    }

    #[inline]
    pub fn is_ahead(self) -> bool {
        self.0 & 1 == 1
    }

    /// These terms, for a reading dated `time` that must be kept until `lapse` at least.
    #[must_use]
    pub fn kept_until(self, time: Timestamp, lapse: Timestamp) -> Self {
        if lapse <= self.lapse(time) {
            return self;
        }
        let seconds = lapse.micros().abs_diff(time.micros()).div_ceil(MICROS_PER_SECOND as u64);
        Self::new(self.ttl(), Ttl::from_seconds(seconds).unwrap_or(Ttl::FOREVER), self.is_ahead())
    }

    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits & (u64::MAX >> 1))
    }

    #[inline]
    pub fn ttl(self) -> Ttl {
        seconds_or_forever((self.0 >> 32) as u32)
    }

    #[inline]
    pub fn new(ttl: Ttl, keep: Ttl, ahead: bool) -> Self {
        Self(u64::from(ttl.0) << 32 | u64::from(keep.0) << 1 | u64::from(ahead))
    }
}

#[inline]
fn seconds_or_forever(seconds: u32) -> Ttl {
    if seconds == 0 { Ttl::FOREVER } else { Ttl(seconds) }
}

#[inline]
fn end_of(ttl: Ttl, time: Timestamp) -> Timestamp {
    ttl.micros().map_or(Timestamp::NEVER, |micros| time.plus_micros(micros))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000;

    fn admit(asked: Option<&str>, seconds: i64, default: &str) -> (Timestamp, Admission) {
        let time = Timestamp::from_seconds(seconds);
        let asked = Terms::asking(asked.map(|ttl| ttl.parse().unwrap()));
        let (terms, admission) = asked.admit(time, default.parse().unwrap(), Timestamp::from_seconds(NOW));
        (terms.expiry(time), admission)
    }

    #[test]
    fn ttl_counts_from_the_time_of_the_reading() {
        assert_eq!(admit(None, NOW - 59, "60s"), (Timestamp::from_seconds(NOW + 1), Admission::Live));
        assert_eq!(admit(None, NOW - 60, "60s").1, Admission::Expired);
        assert_eq!(admit(Some("forever"), NOW - 60, "60s"), (Timestamp::NEVER, Admission::Live));
        assert_eq!(admit(Some("5s"), NOW - 60, "forever").1, Admission::Expired);
    }

    #[test]
    fn wrong_clocks_are_told_apart() {
        assert_eq!(admit(None, NOW + 600, "forever").1, Admission::Live);
        assert_eq!(admit(None, NOW + 601, "forever").1, Admission::Ahead);
        assert_eq!(admit(None, 3600, "30d").1, Admission::Misdated);
        assert_eq!(admit(None, 3600, "forever").1, Admission::Live);
    }
}
