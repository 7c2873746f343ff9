//! Durations in whole seconds: how long a reading lives, and how wide a time bucket is.

use core::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::MICROS_PER_SECOND;

const DAY: u32 = 86_400;
const MAX_SECONDS: u32 = 50 * 366 * DAY;
const UNITS: [(u32, &[&str]); 6] = [
    (1, &["s", "sec", "secs", "second", "seconds"]),
    (60, &["m", "min", "mins", "minute", "minutes"]),
    (3600, &["h", "hr", "hrs", "hour", "hours"]),
    (DAY, &["d", "day", "days"]),
    (7 * DAY, &["w", "week", "weeks"]),
    (365 * DAY, &["y", "year", "years"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("not a duration: use whole seconds, or text such as 90s, 15m, 1h30m or 30d")]
    Unreadable,
    #[error("a duration must be between 1 second and 50 years (a TTL may also be `forever`)")]
    OutOfRange,
}

/// How long a reading lives, counted from the reading's own time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ttl(pub(crate) u32);

impl Ttl {
    pub const FOREVER: Self = Self(u32::MAX >> 1);

    pub fn from_seconds(seconds: u64) -> Result<Self, DurationError> {
        in_range(seconds).map(Self)
    }

    /// `None` for [`Self::FOREVER`].
    pub fn micros(self) -> Option<i64> {
        (self != Self::FOREVER).then_some(i64::from(self.0) * MICROS_PER_SECOND)
    }

    /// `None` for [`Self::FOREVER`].
    pub fn duration(self) -> Option<Duration> {
        (self != Self::FOREVER).then_some(Duration::from_secs(self.0.into()))
    }

    pub(crate) fn from_stored(seconds: u32) -> Result<Self, DurationError> {
        if seconds == Self::FOREVER.0 { Ok(Self::FOREVER) } else { Self::from_seconds(seconds.into()) }
    }
}

impl FromStr for Ttl {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, DurationError> {
        if text.trim().eq_ignore_ascii_case("forever") { Ok(Self::FOREVER) } else { parse(text).map(Self) }
    }
}

impl fmt::Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::FOREVER { f.write_str("forever") } else { spell(self.0, f) }
    }
}

/// The span of time that one partition of a device covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BucketWidth(u32);

impl BucketWidth {
    pub fn micros(self) -> i64 {
        i64::from(self.0) * MICROS_PER_SECOND
    }

    fn from_stored(seconds: u32) -> Result<Self, DurationError> {
        in_range(seconds.into()).map(Self)
    }
}

impl Default for BucketWidth {
    fn default() -> Self {
        Self(DAY)
    }
}

impl FromStr for BucketWidth {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, DurationError> {
        parse(text).map(Self)
    }
}

impl fmt::Display for BucketWidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        spell(self.0, f)
    }
}

/// Text or a number of seconds for people, a bare number for binary formats.
macro_rules! serde_as_duration {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                if out.is_human_readable() { out.collect_str(self) } else { out.serialize_u32(self.0) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                struct Written;
                impl de::Visitor<'_> for Written {
                    type Value = $name;

                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        f.write_str("a number of seconds, or text such as \"30d\"")
                    }

                    fn visit_str<E: de::Error>(self, text: &str) -> Result<$name, E> {
                        text.parse().map_err(E::custom)
                    }

                    fn visit_u64<E: de::Error>(self, seconds: u64) -> Result<$name, E> {
                        in_range(seconds).map($name).map_err(E::custom)
                    }

                    fn visit_i64<E: de::Error>(self, seconds: i64) -> Result<$name, E> {
                        self.visit_u64(seconds.try_into().unwrap_or(0))
                    }
                }
                if input.is_human_readable() {
                    return input.deserialize_any(Written);
                }
                Self::from_stored(u32::deserialize(input)?).map_err(de::Error::custom)
            }
        }
    };
}
serde_as_duration!(Ttl);
serde_as_duration!(BucketWidth);

fn in_range(seconds: u64) -> Result<u32, DurationError> {
    u32::try_from(seconds).ok().filter(|s| (1..=MAX_SECONDS).contains(s)).ok_or(DurationError::OutOfRange)
}

fn parse(text: &str) -> Result<u32, DurationError> {
    let mut rest = text.trim();
    if let Ok(seconds) = rest.parse() {
        return in_range(seconds);
    }
    let mut total = 0u64;
    loop {
        let (digits, tail) = split_while(rest, |c| c.is_ascii_digit());
        let (unit, tail) = split_while(tail, |c| c.is_ascii_alphabetic());
        let count: u64 = digits.parse().map_err(|_| DurationError::Unreadable)?;
        // Many tools read `M` as months. Taking it for minutes would drop data early.
        let spelled =
            |names: &[&str]| unit != "M" && names.iter().any(|name| name.eq_ignore_ascii_case(unit));
        let (seconds, _) = UNITS.iter().find(|(_, names)| spelled(names)).ok_or(DurationError::Unreadable)?;
        total = total.saturating_add(count.saturating_mul(u64::from(*seconds)));
        if tail.is_empty() {
            return in_range(total);
        }
        rest = tail;
    }
}

fn split_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    let (head, tail) = text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()));
    (head, tail.trim_start())
}

fn spell(seconds: u32, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let whole = UNITS[..4].iter().rfind(|(unit, _)| seconds.is_multiple_of(*unit));
    let (unit, names) = whole.unwrap_or(&UNITS[0]);
    write!(f, "{}{}", seconds / unit, names[0])
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn durations_parse_as_people_type_them() {
        let cases = [("90", 90), ("90s", 90), (" 30D ", 30 * DAY), ("1h30m", 5400), ("2 weeks", 14 * DAY)];
        for (text, seconds) in cases {
            assert_eq!(text.parse(), Ok(Ttl(seconds)), "{text}");
        }
        assert_eq!("Forever".parse(), Ok(Ttl::FOREVER));
    }

    #[test]
    fn doubtful_durations_are_refused() {
        for text in ["", "soon", "-5", "1.5h", "3M", "500ms", "1h30", "d"] {
            assert_eq!(text.parse::<Ttl>(), Err(DurationError::Unreadable), "{text}");
        }
        for text in ["0", "0s", "51y", "99999999999999999d"] {
            assert_eq!(text.parse::<Ttl>(), Err(DurationError::OutOfRange), "{text}");
        }
    }

    #[test]
    fn durations_print_in_their_largest_whole_unit() {
        for text in ["90s", "15m", "36h", "30d", "forever"] {
            assert_eq!(text.parse::<Ttl>().unwrap().to_string(), text);
        }
    }
}
