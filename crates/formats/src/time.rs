//! Times as devices and people write them.

use std::fmt;
use std::io::Write;

use longhaul_core::{MICROS_PER_SECOND, TimeRange, Timestamp, Ttl, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error("not a time: use RFC 3339, as in 2027-01-02T09:00:00Z, or Unix seconds, ms, µs or ns")]
    Unreadable,
    #[error(
        "the time has no zone: write it as 2027-01-02T09:00:00Z, or end it with an offset such as +01:00"
    )]
    NoZone,
    #[error("the time is outside the years 0 to 5399")]
    OutOfRange,
}

/// Reads RFC 3339 or a Unix time. What is finer than a microsecond is dropped.
pub(crate) fn parse_time(text: &str) -> Result<Timestamp, TimeError> {
    let text = text.trim();
    if let Some(Ok(number)) = crate::scalar::number::<&str>(text) {
        return from_value(number);
    }
    match text.parse::<jiff::Timestamp>() {
        Ok(time) => in_range(time.as_microsecond() - i64::from(time.subsec_nanosecond() % 1000 < 0)),
        Err(_) => Err(match jiff::fmt::temporal::Pieces::parse(text) {
            Ok(pieces) if pieces.offset().is_some() => TimeError::OutOfRange,
            Ok(_) => TimeError::NoZone,
            Err(_) => TimeError::Unreadable,
        }),
    }
}

/// Reads one end of a query. People write the ends of time in many ways, so there is no limit to it.
pub fn parse_bound(text: &str) -> Result<Timestamp, TimeError> {
    match parse_time(text) {
        Err(TimeError::OutOfRange) if text.trim().starts_with(['-', '0']) => Ok(TimeRange::DATED.first),
        Err(TimeError::OutOfRange) => Ok(TimeRange::DATED.last.plus_micros(1)),
        result => result,
    }
}

/// `now`, or a duration before or after it, such as `-2h`. A bare number is a Unix time, and none of these.
pub fn parse_relative(text: &str, now: Timestamp) -> Option<Timestamp> {
    let text = text.trim();
    let offset = text.get(..3).filter(|word| word.eq_ignore_ascii_case("now")).map_or(text, |_| &text[3..]);
    let Some((sign, duration)) = offset.split_at_checked(1) else {
        return text.eq_ignore_ascii_case("now").then_some(now);
    };
    let micros =
        duration.parse::<Ttl>().ok().filter(|_| duration.ends_with(char::is_alphabetic))?.micros()?;
    [("-", -micros), ("+", micros)]
        .into_iter()
        .find(|(written, _)| *written == sign)
        .map(|(_, micros)| now.plus_micros(micros))
}

/// A number's unit is told by its size: 10^11 is the year 5138 in seconds and 1973 in milliseconds.
#[inline]
pub(crate) fn from_value(value: Value<&str>) -> Result<Timestamp, TimeError> {
    let scale = |size: u64| match size {
        ..100_000_000_000 => (1_000_000, 1),
        100_000_000_000..100_000_000_000_000 => (1000, 1),
        100_000_000_000_000..100_000_000_000_000_000 => (1, 1),
        _ => (1, 1000),
    };
    match value {
        Value::Int(int) => match scale(int.unsigned_abs()) {
            (times, 1) => in_range(int * times),
            (_, over) => in_range(int.div_euclid(over)),
        },
        Value::Float(float) => {
            let (times, over) = scale(float.abs() as u64);
            in_range((float * times as f64 / over as f64).round() as i64)
        }
        Value::Text(text) => parse_time(text),
        Value::Bool(_) => Err(TimeError::Unreadable),
    }
}

/// `None` for an hour that the zone skips or has twice.
pub(crate) fn in_zone(text: &str, zone: &jiff::tz::TimeZone) -> Option<Timestamp> {
    let time = zone.to_ambiguous_timestamp(text.trim().parse().ok()?).unambiguous().ok()?;
    in_range(time.as_microsecond()).ok()
}

pub fn in_range(micros: i64) -> Result<Timestamp, TimeError> {
    Some(Timestamp::from_micros(micros))
        .filter(|&time| TimeRange::DATED.contains(time))
        .ok_or(TimeError::OutOfRange)
}

/// Prints in UTC, with as many decimals as it takes.
#[derive(Clone, Copy, Debug)]
pub struct Rfc3339(pub Timestamp);

impl fmt::Display for Rfc3339 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from_microsecond(self.0.micros()).unwrap_or(jiff::Timestamp::MAX).fmt(f)
    }
}

impl serde::Serialize for Rfc3339 {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

/// Prints many times as [`Rfc3339`] does. Neighbours mostly share their minute, which is then printed once.
#[derive(Default)]
pub struct TimePrinter {
    last: Option<Timestamp>,
    text: Vec<u8>,
}

impl TimePrinter {
    /// For a time in [`TimeRange::DATED`].
    #[inline]
    pub fn print(&mut self, time: Timestamp) -> &[u8] {
        const MINUTE_MICROS: i64 = 60 * MICROS_PER_SECOND;
        let minute_of = |time: Timestamp| time.micros().div_euclid(MINUTE_MICROS);
        match self.last.replace(time) {
            Some(last) if last == time => {}
            Some(last) if minute_of(last) == minute_of(time) => {
                let micros = time.micros().rem_euclid(MINUTE_MICROS) as u32;
                let digit = |worth: u32| b'0' + (micros / worth % 10) as u8;
                let [tens, ones] = [digit(10_000_000), digit(1_000_000)];
                let seconds = [
                    tens,
                    ones,
                    b'.',
                    digit(100_000),
                    digit(10_000),
                    digit(1000),
                    digit(100),
                    digit(10),
                    digit(1),
                ];
                let len = seconds[3..].iter().rposition(|&digit| digit != b'0').map_or(2, |last| last + 4);
                self.text.truncate("2027-01-02T09:00:".len());
                self.text.extend_from_slice(&seconds);
                self.text.truncate(self.text.len() - seconds.len() + len);
                self.text.push(b'Z');
            }
            _ => {
                self.text.clear();
                let _ = write!(self.text, "{}", Rfc3339(time));
            }
        }
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_one_instant_agrees() {
        let spellings = [
            "2027-01-02T09:00:00.25Z",
            "2027-01-02 10:00:00.250000999+01:00",
            "2027-01-02t09:00:00.25z",
            "1798880400.25",
            "1798880400250",
            "1798880400250000",
            "1798880400250000999",
            "1.79888040025e12",
        ];
        for text in spellings {
            assert_eq!(Rfc3339(parse_time(text).unwrap()).to_string(), spellings[0], "{text}");
        }
    }

    #[test]
    fn the_ends_of_time_print_as_they_parse() {
        for time in [TimeRange::DATED.first, Timestamp::from_micros(-1), TimeRange::DATED.last] {
            assert_eq!(parse_time(&Rfc3339(time).to_string()), Ok(time));
        }
    }

    #[test]
    fn a_time_prints_the_same_whatever_came_before() {
        let (mut rng, mut printer) = (fastrand::Rng::with_seed(1), TimePrinter::default());
        for start in [TimeRange::DATED.first.micros(), -100_000_000, 1_798_880_400_000_000] {
            for _ in 0..5000 {
                let unit = 10i64.pow(rng.u32(0..8));
                let time = Timestamp::from_micros(start + rng.i64(0..200_000_000) / unit * unit);
                assert_eq!(printer.print(time), Rfc3339(time).to_string().as_bytes());
            }
        }
    }

    #[test]
    fn relative_times_need_a_sign_and_a_unit() {
        let seconds = |text| parse_relative(text, Timestamp::default()).map(|time| time.micros() / 1_000_000);
        assert_eq!(["now", "-2h", "NOW-1h30m", "+1d"].map(seconds), [0, -7200, -5400, 86_400].map(Some));
        assert_eq!(["", "-7200", "2h", "-forever", "-1M", "é"].map(seconds), [None; 6]);
    }

    #[test]
    fn doubtful_times_are_not_guessed() {
        assert_eq!(parse_time("2027-01-02T09:00:00"), Err(TimeError::NoZone));
        assert_eq!(parse_time("01/02/2027"), Err(TimeError::Unreadable));
        assert_eq!(parse_time("2027-02-30T00:00:00Z"), Err(TimeError::Unreadable));
        assert_eq!(parse_time("1e30"), Err(TimeError::OutOfRange));
    }
}
