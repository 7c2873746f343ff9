//! Readings whose time can never be learned.
//!
//! They are stored at times that no other reading may have, so stores, repair and paging need no second
//! kind of key. As those times are far ahead, such a reading neither expires nor becomes latest.
//!
//! ```text
//! place = 5400-01-01T00:00:00Z + this many microseconds:
//!   by a device's boot    (boot mod 2^20) * 2^36 + (uptime in ms) mod 2^36
//!   by a gateway's boot   2^56 + (boot mod 2^10) * 2^46 + (uptime in µs) mod 2^46
//! ```

use crate::{TimeRange, Timestamp};

/// The bits of the boot and of the uptime.
const DEVICE_BITS: (u32, u32) = (20, 36);
const GATEWAY_BITS: (u32, u32) = (10, 46);
const GATEWAYS_FROM: i64 = 1 << 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Untimed {
    pub boot: u32,
    pub uptime_ms: u64,
}

impl Untimed {
    pub fn place(self) -> Timestamp {
        TimeRange::UNTIMED.first.plus_micros(pack(DEVICE_BITS, self.boot, self.uptime_ms))
    }

    /// For a reading that a gateway timed on arrival. Several may come in one millisecond.
    pub fn place_of_arrival(boot: u32, uptime_micros: u64) -> Timestamp {
        TimeRange::UNTIMED.first.plus_micros(GATEWAYS_FROM + pack(GATEWAY_BITS, boot, uptime_micros))
    }

    /// `None` for a true time.
    pub fn at(place: Timestamp) -> Option<Self> {
        let offset =
            TimeRange::UNTIMED.contains(place).then(|| place.micros() - TimeRange::UNTIMED.first.micros())?;
        let ((_, bits), ticks_a_ms) =
            if offset < GATEWAYS_FROM { (DEVICE_BITS, 1) } else { (GATEWAY_BITS, 1000) };
        let offset = (offset % GATEWAYS_FROM).cast_unsigned();
        Some(Self { boot: (offset >> bits) as u32, uptime_ms: offset % (1 << bits) / ticks_a_ms })
    }
}

fn pack((boot_bits, uptime_bits): (u32, u32), boot: u32, uptime: u64) -> i64 {
    (((u64::from(boot) % (1 << boot_bits)) << uptime_bits) | (uptime % (1 << uptime_bits))).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_boot_and_uptime_has_a_place_that_no_time_has() {
        let last = Untimed { boot: (1 << 20) - 1, uptime_ms: (1 << 36) - 1 };
        for untimed in [Untimed { boot: 0, uptime_ms: 0 }, last] {
            assert_eq!(Untimed::at(untimed.place()), Some(untimed));
        }
        let arrival = Untimed::place_of_arrival(1023, (1 << 46) - 1);
        assert_eq!(Untimed::at(arrival), Some(Untimed { boot: 1023, uptime_ms: (1 << 46) / 1000 }));
        assert_eq!(Untimed::at(TimeRange::DATED.last), None);
        assert_eq!(
            Untimed { boot: 1, uptime_ms: 2 }.place().micros(),
            108_240_364_800_000_000 + (1 << 36) + 2
        );
    }
}
