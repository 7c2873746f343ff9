//! The windows of time that readings are aggregated in.

use std::num::NonZeroU32;
use std::str::FromStr;

use jiff::ToSpan;
use jiff::civil::Date;
use longhaul_core::{BucketWidth, DurationError, TimeRange, Timestamp};
use longhaul_formats::Zone;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Windows {
    /// Counted from the Unix epoch.
    Every(Step),
    Calendar(Period, Zone),
}

/// In microseconds, and never 0.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Step(i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Period {
    Day,
    /// From Monday.
    Week,
    Month,
    Year,
}

impl Windows {
    /// The window that holds `time`.
    pub fn around(&self, time: Timestamp) -> TimeRange {
        match self {
            Self::Every(Step(micros)) => {
                let first = time.plus_micros(-time.micros().rem_euclid(*micros));
                TimeRange { first, last: first.plus_micros(micros - 1) }.intersection(TimeRange::ALL)
            }
            Self::Calendar(period, zone) => {
                period.around(time, zone).expect("the calendar reaches past all readings")
            }
        }
    }
}

impl FromStr for Step {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, DurationError> {
        let brief = |(unit, micros): (&str, i64)| {
            Some(i64::from(text.trim().strip_suffix(unit)?.parse::<NonZeroU32>().ok()?.get()) * micros)
        };
        [("ms", 1000), ("us", 1)]
            .into_iter()
            .find_map(brief)
            .map_or_else(|| text.parse().map(BucketWidth::micros), Ok)
            .map(Self)
    }
}

impl Period {
    fn around(self, time: Timestamp, zone: &Zone) -> Result<TimeRange, jiff::Error> {
        let date = zone.to_datetime(jiff::Timestamp::from_microsecond(time.micros())?).date();
        let (mut first_day, length) = match self {
            Self::Day => (date, 1.day()),
            Self::Week => (date - i64::from(date.weekday().to_monday_zero_offset()).days(), 1.week()),
            Self::Month => (date.first_of_month(), 1.month()),
            Self::Year => (date.first_of_year(), 1.year()),
        };
        let start = |day: Date| {
            zone.to_timestamp(day.into()).map(|start| Timestamp::from_micros(start.as_microsecond()))
        };
        loop {
            let Ok(next_day) = first_day.checked_add(length) else {
                return Ok(TimeRange { first: start(first_day)?, ..TimeRange::ALL });
            };
            let window = TimeRange { first: start(first_day)?, last: start(next_day)?.plus_micros(-1) };
            // Where clocks go back across midnight, a day has begun while they show the one before.
            if time <= window.last {
                return Ok(window.intersection(TimeRange::ALL));
            }
            first_day = next_day;
        }
    }
}

#[cfg(test)]
mod tests {
    use longhaul_formats::{Rfc3339, parse_bound};

    use super::Period::*;
    use super::*;

    #[test]
    fn calendar_windows_follow_the_clocks_of_their_zone() {
        let cases = [
            (Day, "Europe/Berlin", "2026-03-29T12:00:00Z", "2026-03-28T23:00:00Z", 23.0),
            (Day, "Europe/Berlin", "2026-10-25T22:59:59Z", "2026-10-24T22:00:00Z", 25.0),
            (Day, "Asia/Kathmandu", "2026-01-01T18:15:00Z", "2026-01-01T18:15:00Z", 24.0),
            // These have no midnight, and two.
            (Day, "America/Sao_Paulo", "2018-11-04T12:00:00Z", "2018-11-04T03:00:00Z", 23.0),
            (Day, "America/St_Johns", "2010-11-07T03:00:00Z", "2010-11-07T02:30:00Z", 25.0),
            (Week, "UTC", "2027-01-03T23:00:00Z", "2026-12-28T00:00:00Z", 168.0),
            (Month, "-05:00", "2024-03-01T04:59:59Z", "2024-02-01T05:00:00Z", 29.0 * 24.0),
            (Year, "UTC", "1969-12-31T23:59:59.5Z", "1969-01-01T00:00:00Z", 365.0 * 24.0),
        ];
        for (period, zone, time, start, hours) in cases {
            let window = Windows::Calendar(period, zone.parse().unwrap()).around(parse_bound(time).unwrap());
            let length = (window.last.micros() + 1 - window.first.micros()) as f64 / 3.6e9;
            assert_eq!((&*Rfc3339(window.first).to_string(), length), (start, hours), "{zone} at {time}");
        }
        for time in [TimeRange::ALL.first, TimeRange::ALL.last] {
            assert!(
                Windows::Calendar(Year, "Pacific/Kiritimati".parse().unwrap()).around(time).contains(time)
            );
        }
    }
}
