//! Instants and spans of time, in microseconds since the Unix epoch.

use serde::{Deserialize, Serialize};

pub const MICROS_PER_SECOND: i64 = 1_000_000;

/// How far two clocks may differ before one of them counts as wrong.
pub const CLOCK_TOLERANCE_MICROS: i64 = 600 * MICROS_PER_SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The expiry of a reading that has no TTL.
    pub const NEVER: Self = Self(i64::MAX);

    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    #[must_use]
    pub const fn plus_micros(self, micros: i64) -> Self {
        Self(self.0.saturating_add(micros))
    }

    /// Whether this lies before the year 2000, as the times of a clock that was never set do.
    pub const fn is_unset(self) -> bool {
        self.0 < 946_684_800 * MICROS_PER_SECOND
    }

    /// Whether this is too far past `clock` for both to be right.
    pub const fn is_far_ahead_of(self, clock: Self) -> bool {
        self.0 > clock.plus_micros(CLOCK_TOLERANCE_MICROS).0
    }
}

/// A span that includes both of its ends. It is empty when `first` lies after `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeRange {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl TimeRange {
    /// Every time at which a reading may be stored: the years 0 to 9998.
    pub const ALL: Self = Self {
        first: Timestamp::from_seconds(-62_167_219_200),
        last: Timestamp::from_seconds(253_370_764_800).plus_micros(-1),
    };

    /// The true times that a reading may have: the years 0 to 5399.
    pub const DATED: Self = Self { last: Self::UNTIMED.first.plus_micros(-1), ..Self::ALL };
    /// The places of [`crate::Untimed`] readings.
    pub const UNTIMED: Self = Self { first: Timestamp::from_seconds(108_240_364_800), ..Self::ALL };

    /// The span that [`Self::union`] leaves any other unchanged with.
    pub const EMPTY: Self = Self { first: Timestamp(i64::MAX), last: Timestamp(i64::MIN) };

    pub const fn at(time: Timestamp) -> Self {
        Self { first: time, last: time }
    }

    pub fn is_empty(self) -> bool {
        self.first > self.last
    }

    pub fn contains(self, time: Timestamp) -> bool {
        self.first <= time && time <= self.last
    }

    pub fn overlaps(self, other: Self) -> bool {
        !self.intersection(other).is_empty()
    }

    #[must_use]
    pub fn intersection(self, other: Self) -> Self {
        Self { first: self.first.max(other.first), last: self.last.min(other.last) }
    }

    #[must_use]
    pub fn widened(self, micros: i64) -> Self {
        Self { first: self.first.plus_micros(-micros), last: self.last.plus_micros(micros) }
    }

    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }
}
