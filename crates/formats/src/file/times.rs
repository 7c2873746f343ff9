//! From a cell to an instant: its format, the order of day and month, and the zone.

use std::str::FromStr;

use foldhash::HashMap;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{AmbiguousOffset, Offset};
use longhaul_core::{Timestamp, Value};

use super::{Options, spelling};
use crate::{Zone, excerpt, scalar, time};

const UNREADABLE: &str =
    "that is no time that can be read as it is: give --time-format, as in '%d.%m.%Y %H:%M'";
const NOT_UNIX: &str = "as a Unix time, that is not between 1973 and 2200, or is rounded: give --time-format unix-s, unix-ms, unix-us, unix-ns or excel";
const ORDER_FLAGS: &str = "give --time-format day-first or --time-format month-first";
/// Outside these, a number is more likely a count of days or of seconds since a start.
const USUAL_UNIX_SECONDS: std::ops::Range<i64> = 100_000_000..7_258_118_400;
const EXCEL_DAYS_TO_1970: f64 = 25_569.0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeFormat {
    DayFirst,
    MonthFirst,
    /// With the nanoseconds in its unit.
    Unix(i64),
    /// Days since 1899-12-30.
    Excel,
    /// For `strptime`.
    Pattern(String),
}

/// What a cell says of a time. The later ones say more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shape {
    Clock,
    Date,
    Number,
    Whole,
}

pub(super) struct Times {
    format: Option<TimeFormat>,
    zone: Option<Zone>,
    has_used_zone: bool,
    /// What has settled the order of day and month, if the file did.
    evidence: Option<String>,
    /// Where each device or series last was, if the zone has hours that come twice.
    travels: Option<HashMap<u64, Travel>>,
    last: (String, Option<Written>),
}

#[derive(Clone, Copy)]
enum Written {
    Instant(Timestamp),
    Local(DateTime),
}

#[derive(Clone, Copy)]
struct Travel {
    last: Timestamp,
    /// The last step that went anywhere.
    step_micros: u64,
    has_risen: bool,
    has_fallen: bool,
}

/// The first date that is possible only with the day first, only with the month first, and either way.
#[derive(Default)]
pub(super) struct DateSurvey([Option<String>; 3], bool);

impl FromStr for TimeFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match &*text.to_ascii_lowercase() {
            "day-first" | "dmy" => Self::DayFirst,
            "month-first" | "mdy" => Self::MonthFirst,
            "unix" | "unix-s" => Self::Unix(1_000_000_000),
            "unix-ms" => Self::Unix(1_000_000),
            "unix-us" => Self::Unix(1000),
            "unix-ns" => Self::Unix(1),
            "excel" => Self::Excel,
            _ if text.contains('%') => Self::Pattern(text.into()),
            _ => {
                return Err(
                    "use day-first, month-first, unix-s, unix-ms, unix-us, unix-ns, excel, or a pattern such as '%d.%m.%Y %H:%M'",
                );
            }
        })
    }
}

impl Times {
    pub(super) fn new(options: &Options) -> Self {
        let has_changes = options.zone.as_ref().is_some_and(|zone| zone.to_fixed_offset().is_err());
        let (format, zone) = (options.time_format.clone(), options.zone.clone());
        Self {
            format,
            zone,
            has_used_zone: false,
            evidence: None,
            travels: has_changes.then(HashMap::default),
            last: Default::default(),
        }
    }

    pub(super) fn shape_of(&self, text: &str) -> Option<Shape> {
        match spelling::read(text).filter(|spelled| spelled.dates != [None, None]) {
            Some(spelled) if spelled.clock.is_none() && !text.bytes().all(|byte| byte.is_ascii_digit()) => {
                Some(Shape::Date)
            }
            _ if spelling::is_clock(text) => Some(Shape::Clock),
            _ if scalar::number::<&str>(text).is_some() => self.parse(text).ok().map(|_| Shape::Number),
            spelled => (spelled.is_some() || self.parse(text).is_ok()).then_some(Shape::Whole),
        }
    }

    pub(super) fn problem_with(&self, text: &str) -> Option<String> {
        self.parse(text).err()
    }

    pub(super) fn is_order_open(&self) -> bool {
        self.format.is_none()
    }

    pub(super) fn settle_order(
        &mut self,
        DateSurvey(found, _): DateSurvey,
        has_seen_all: bool,
    ) -> Result<(), String> {
        let (format, evidence) = match found {
            [Some(day), Some(month), _] => {
                return Err(format!(
                    "{day} has the day first, and {month} has the month first: {ORDER_FLAGS}"
                ));
            }
            [Some(day), None, _] => {
                (TimeFormat::DayFirst, format!("Dates have the day first, as {day} shows."))
            }
            [None, Some(month), _] => {
                (TimeFormat::MonthFirst, format!("Dates have the month first, as {month} shows."))
            }
            [None, None, Some(either)] => {
                let searched = if has_seen_all { "the file" } else { "the first rows" };
                return Err(format!(
                    "{either} could have the day or the month first, and nothing in {searched} settles it: {ORDER_FLAGS}"
                ));
            }
            [None, None, None] => return Ok(()),
        };
        (self.format, self.evidence) = (Some(format), Some(evidence));
        Ok(())
    }

    /// `sequence` tells the device or series, whose order settles an hour that comes twice.
    #[inline]
    pub(super) fn read(&mut self, text: &str, sequence: impl FnOnce() -> u64) -> Result<Timestamp, String> {
        let problem = |problem: &dyn std::fmt::Display| format!("the time {}: {problem}", excerpt(text));
        let written = match self.last.1.filter(|_| self.last.0 == text) {
            Some(written) => written,
            None if text.is_empty() => return Err("it has no time".into()),
            None => {
                let written = self.parse(text).map_err(|cause| problem(&cause))?;
                text.clone_into(&mut self.last.0);
                *self.last.1.insert(written)
            }
        };
        let local = match written {
            Written::Instant(time) => return Ok(time),
            Written::Local(local) => local,
        };
        self.has_used_zone = true;
        let Some(zone) = &self.zone else {
            return instant(local, Offset::UTC).map_err(|cause| problem(&cause));
        };
        let sequence = self.travels.as_mut().map(|travels| (travels, sequence()));
        let travel = sequence.as_ref().and_then(|(travels, sequence)| travels.get(sequence).copied());
        let time = match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => instant(local, offset),
            AmbiguousOffset::Gap { .. } => Err(format!("clocks in {zone} skipped it")),
            AmbiguousOffset::Fold { before, after } => {
                let chosen = travel.and_then(|travel| {
                    travel.choose(instant(local, before).ok()?, instant(local, after).ok()?)
                });
                chosen.ok_or_else(|| format!("clocks in {zone} showed it twice, and the order of the rows does not say which is meant"))
            }
        };
        let time = time.map_err(|cause| problem(&cause))?;
        if let Some((travels, sequence)) = sequence {
            let Travel { last, step_micros, has_risen, has_fallen } =
                travel.unwrap_or(Travel { last: time, step_micros: 0, has_risen: false, has_fallen: false });
            let step_micros = if time == last { step_micros } else { time.micros().abs_diff(last.micros()) };
            travels.insert(
                sequence,
                Travel {
                    last: time,
                    step_micros,
                    has_risen: has_risen || time > last,
                    has_fallen: has_fallen || time < last,
                },
            );
        }
        Ok(time)
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let zone = self.has_used_zone.then(|| match &self.zone {
            None => "Times with no zone were taken as UTC. For another zone, give --zone.".into(),
            Some(zone) => format!("Times with no zone were taken as {zone}."),
        });
        zone.into_iter().chain(self.evidence.clone())
    }

    fn parse(&self, text: &str) -> Result<Written, String> {
        let number = || {
            scalar::number::<&str>(&text.replacen(',', ".", 1))
                .and_then(Result::ok)
                .ok_or("that is no number")
        };
        let in_range =
            |micros| time::in_range(micros).map(Written::Instant).map_err(|error| error.to_string());
        match &self.format {
            Some(TimeFormat::Pattern(pattern)) => by_pattern(pattern, text)
                .map_err(|error| format!("it does not fit --time-format: {error}"))?,
            Some(TimeFormat::Unix(nanos)) => in_range(match number()? {
                Value::Int(count) => {
                    (i128::from(count) * i128::from(*nanos)).div_euclid(1000).try_into().unwrap_or(i64::MAX)
                }
                count => (float(count) * (*nanos as f64 / 1000.0)).round() as i64,
            }),
            Some(TimeFormat::Excel) => {
                // A float holds such a day to less than a millisecond, and no better.
                let millis = ((float(number()?) - EXCEL_DAYS_TO_1970) * 86_400_000.0).round() as i64;
                let time = jiff::Timestamp::from_millisecond(millis)
                    .map_err(|_| time::TimeError::OutOfRange.to_string())?;
                Ok(Written::Local(Offset::UTC.to_datetime(time)))
            }
            order => {
                let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
                // Ten digits and thirteen are Unix times, even if they begin like a date.
                let spelled =
                    if is_digits && !matches!(text.len(), 8 | 12 | 14) { None } else { spelling::read(text) };
                let Some(spelling::Spelled { dates, clock, offset, .. }) = spelled else {
                    return unix_time(text, number().map_err(|_| UNREADABLE)?);
                };
                let date = match order {
                    None if dates[0] != dates[1] => {
                        return Err(format!(
                            "it has the day or the month first, and the first rows did not: {ORDER_FLAGS}"
                        ));
                    }
                    _ => dates[usize::from(*order == Some(TimeFormat::MonthFirst))]
                        .ok_or("there is no such date")?,
                };
                at_offset(date.to_datetime(clock.unwrap_or_default()), offset)
            }
        }
    }
}

impl Travel {
    /// In a rising sequence, the second pass through an hour begins where its times fall back.
    fn choose(self, earlier: Timestamp, later: Timestamp) -> Option<Timestamp> {
        let (first_pass, second_pass) = match (self.has_risen, self.has_fallen) {
            (_, false) if self.last < earlier => return Some(earlier),
            (false, _) if self.last > later => return Some(later),
            (true, false) if self.last <= later => (earlier, later),
            (false, true) if self.last >= earlier => (later, earlier),
            _ => return None,
        };
        // A time may also just repeat, or be a little out of order.
        let [back, onward] = [first_pass, second_pass].map(|time| time.micros().abs_diff(self.last.micros()));
        if onward <= back.max(self.step_micros) {
            Some(second_pass)
        } else {
            (back == 0).then_some(first_pass)
        }
    }
}

impl DateSurvey {
    pub(super) fn note(&mut self, text: &str, line: u64) {
        let Some(spelled) = spelling::read(text).filter(|spelled| spelled.is_order_open) else { return };
        self.1 = true;
        let kind = match spelled.dates {
            [Some(_), None] => 0,
            [None, Some(_)] => 1,
            [day_first, month_first] if day_first != month_first => 2,
            _ => return,
        };
        self.0[kind].get_or_insert_with(|| format!("{} on line {line}", excerpt(text)));
    }

    /// Whether any date has its day and month as numbers before the year.
    pub(super) fn has_met_any(&self) -> bool {
        self.1
    }
}

fn unix_time(text: &str, number: Value<&str>) -> Result<Written, String> {
    // A spreadsheet shows a long number as 1.7E+12, and saves no more than it shows.
    let is_rounded = text.split_once(['e', 'E']).is_some_and(|(digits, _)| digits.len() <= 10);
    let usual = time::from_value(number)
        .ok()
        .filter(|time| !is_rounded && USUAL_UNIX_SECONDS.contains(&(time.micros() / 1_000_000)));
    usual.map(Written::Instant).ok_or(NOT_UNIX.into())
}

fn by_pattern(pattern: &str, text: &str) -> Result<Result<Written, String>, jiff::Error> {
    let parts = BrokenDownTime::parse(pattern, text)?;
    Ok(match parts.timestamp() {
        _ if parts.iana_time_zone().is_some() && parts.offset().is_none() => {
            Err("for a named zone, give --zone".into())
        }
        Some(time) => at_offset(Offset::UTC.to_datetime(time), Some(Offset::UTC)),
        None => at_offset(parts.to_datetime()?, parts.offset()),
    })
}

fn at_offset(local: DateTime, offset: Option<Offset>) -> Result<Written, String> {
    offset.map_or(Ok(Written::Local(local)), |offset| instant(local, offset).map(Written::Instant))
}

fn instant(local: DateTime, offset: Offset) -> Result<Timestamp, String> {
    time::in_range(offset.to_timestamp(local).map_or(i64::MAX, |time| time.as_microsecond()))
        .map_err(|error| error.to_string())
}

fn float(number: Value<&str>) -> f64 {
    number.as_float().unwrap_or(f64::NAN)
}
