//! Which cells share a file.
//!
//! Cells without a TTL are shelved by time window, so late data adds a run to an old window and leaves
//! the current one alone. Cells with a TTL are shelved by when they lapse, so a file can be dropped
//! whole at most an eighth of a TTL after its first cell could have been.
//!
//! Windows widen fourfold as they lie further from the present. Years of sparse history thus fill a
//! few files, and no pattern of timestamps makes a flush write thousands.

use longhaul_core::{BucketWidth, MICROS_PER_SECOND, Timestamp, Ttl};

use crate::Table;

const NARROWEST_LAPSE_WINDOW_MICROS: i64 = 8 * MICROS_PER_SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shelf {
    /// Latest and buckets are small and rewritten often, so they are parted only by the order of
    /// magnitude of their TTLs.
    ByKeep {
        keep_log2: Option<u32>,
    },
    ByTime {
        width: i64,
        index: i64,
    },
    ByLapse {
        width: i64,
        index: i64,
    },
    Lapsed,
}

impl Shelf {
    #[inline]
    pub(crate) fn of(table: Table, bucket: BucketWidth, time: Timestamp, keep: Ttl, now: Timestamp) -> Self {
        let window = |unit: i64, at: Timestamp, units_of_one_width: u64| {
            let units_away = at.micros().div_euclid(unit).abs_diff(now.micros().div_euclid(unit));
            let width = unit << ((units_away / units_of_one_width).max(1).ilog2() & !1);
            (width, at.micros().div_euclid(width))
        };
        match (table, keep.micros()) {
            (Table::Latest | Table::Buckets, keep) => Self::ByKeep { keep_log2: keep.map(i64::ilog2) },
            (Table::History, None) => {
                let (width, index) = window(bucket.micros(), time, 1);
                Self::ByTime { width, index }
            }
            (Table::History, Some(keep)) if time.plus_micros(keep) <= now => Self::Lapsed,
            (Table::History, Some(keep)) => {
                let unit = (1 << (keep / 8).ilog2()).max(NARROWEST_LAPSE_WINDOW_MICROS);
                let (width, index) = window(unit, time.plus_micros(keep), 8);
                Self::ByLapse { width, index }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use longhaul_core::TimeRange;

    use super::*;

    const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);

    fn shelves(times: impl Iterator<Item = i64>, keep: &str) -> usize {
        let keep = keep.parse().unwrap();
        let shelf =
            |time| Shelf::of(Table::History, BucketWidth::default(), Timestamp::from_micros(time), keep, NOW);
        times.map(shelf).collect::<BTreeSet<_>>().len()
    }

    #[test]
    fn each_recent_bucket_has_its_own_window() {
        assert_eq!(shelves((0..4).map(|days| NOW.micros() - days * 86_400_000_000), "forever"), 4);
    }

    #[test]
    fn readings_from_all_of_time_need_few_files() {
        let days = (TimeRange::ALL.first.micros()..TimeRange::ALL.last.micros()).step_by(86_400_000_000);
        assert!(shelves(days.clone(), "forever") < 100);
        assert!(shelves(days, "30d") < 250);
    }
}
