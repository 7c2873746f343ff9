//! Readings whose time can never be learned.
//!
//! They are stored at times that no other reading may have, so stores, repair and paging need no second
//! kind of key. As those times are far ahead, such a reading neither expires nor becomes latest.
//!
//! ```text
//! place = 5400-01-01T00:00:00Z + (boot mod 2^21) * 2^36 + (uptime in ms) mod 2^36, in microseconds
//! ```

use crate::{TimeRange, Timestamp};

const UPTIME_BITS: u32 = 36;
const BOOT_BITS: u32 = 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Untimed {
    pub boot: u32,
    pub uptime_ms: u64,
}

impl Untimed {
    pub fn place(self) -> Timestamp {
        let (boot, uptime) = (u64::from(self.boot) % (1 << BOOT_BITS), self.uptime_ms % (1 << UPTIME_BITS));
        TimeRange::UNTIMED.first.plus_micros((boot << UPTIME_BITS | uptime).cast_signed())
    }

    /// `None` for a true time.
    pub fn at(place: Timestamp) -> Option<Self> {
        let offset = TimeRange::UNTIMED
            .contains(place)
            .then(|| place.micros().abs_diff(TimeRange::UNTIMED.first.micros()))?;
        Some(Self { boot: (offset >> UPTIME_BITS) as u32, uptime_ms: offset % (1 << UPTIME_BITS) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_boot_and_uptime_has_a_place_that_no_time_has() {
        let last = Untimed { boot: (1 << BOOT_BITS) - 1, uptime_ms: (1 << UPTIME_BITS) - 1 };
        for untimed in [Untimed { boot: 0, uptime_ms: 0 }, last] {
            assert_eq!(Untimed::at(untimed.place()), Some(untimed));
        }
        assert_eq!(Untimed::at(TimeRange::DATED.last), None);
        assert_eq!(
            Untimed { boot: 1, uptime_ms: 2 }.place().micros(),
            108_240_364_800_000_000 + (1 << 36) + 2
        );
    }
}
