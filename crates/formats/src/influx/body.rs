//! The body of a write, as InfluxDB takes it: a bad line costs that line alone.

use std::borrow::Cow;
use std::str::FromStr;

use longhaul_codec::{MetricKey, Readings, ReadingsBuilder};
use longhaul_core::{Cell, Stamp, Terms, Text, Timestamp, Value};

use super::{Lines, NO_VALUE};
use crate::{excerpt, scalar, time, trim};

/// A field may take 4 bytes and its series 400, so the body's size alone bounds too little.
const MAX_READINGS: usize = 4_000_000;
const MAX_SERIES: usize = 500_000;
const NAMED_LINES: usize = 10;

/// The nanoseconds in a timestamp's unit.
#[derive(Clone, Copy, Debug)]
pub struct Precision(i64);

#[derive(Debug, thiserror::Error)]
#[error("the body is over the limit of {MAX_READINGS} readings or {MAX_SERIES} series: send it in parts")]
pub struct TooManyReadings;

pub struct LineReadings {
    pub readings: Readings,
    pub bad_lines: usize,
    /// Of the first few.
    pub problems: Vec<String>,
}

#[derive(Default)]
struct Collector<'a> {
    builder: ReadingsBuilder,
    count: usize,
    name: String,
    tag_list: String,
    /// The last line's measurement, tags and fields. The next mostly has the same, and then needs no names made.
    last_measurement: Cow<'a, str>,
    last_tag_list: String,
    last_fields: Vec<(Cow<'a, str>, MetricKey)>,
    values: Vec<(MetricKey, Value<Text>)>,
}

impl Default for Precision {
    fn default() -> Self {
        Self(1)
    }
}

impl FromStr for Precision {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(match &*text.to_lowercase() {
            "" | "n" | "ns" => 1,
            "u" | "us" | "µ" | "µs" => 1000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return Err("use ns, us, ms, s, m or h"),
        }))
    }
}

/// `arrival` gives the time for each line that has none.
pub fn read_lines(
    body: &[u8],
    precision: Precision,
    (stamp, terms): (Stamp, Terms),
    mut arrival: impl FnMut() -> Timestamp,
) -> Result<LineReadings, TooManyReadings> {
    let (mut collector, mut bad_lines, mut problems) = (Collector::default(), 0, Vec::new());
    // Bytes that are no UTF-8 cost their lines, and no others.
    let text = str::from_utf8(trim(body)).map_or_else(|_| String::from_utf8_lossy(trim(body)), Cow::Borrowed);
    let (mut lines, leading) = (Lines::new(&text), &body[..body.len() - body.trim_ascii_start().len()]);
    while lines.advance() {
        let is_mangled = matches!(text, Cow::Owned(_))
            && lines.line.lines().next().is_some_and(|line| line.contains(char::REPLACEMENT_CHARACTER));
        let cell_at = |time, value| Cell { time, stamp, terms, value };
        let read = if is_mangled {
            Err("it is not UTF-8".into())
        } else {
            collector.read_line(&mut lines, precision, &mut arrival, cell_at)
        };
        if let Err(problem) = read {
            bad_lines += 1;
            let (before, line) = (&text[..text.len() - lines.line.len()], lines.abandon());
            if problems.len() < NAMED_LINES {
                let number =
                    1 + leading.iter().chain(before.as_bytes()).filter(|&&byte| byte == b'\n').count();
                problems.push(format!("line {number}, {}: {problem}", excerpt(line)));
            }
        }
        if collector.is_over_limit() {
            return Err(TooManyReadings);
        }
    }
    Ok(LineReadings { readings: collector.builder.finish(), bad_lines, problems })
}

impl<'a> Collector<'a> {
    fn read_line(
        &mut self,
        lines: &mut Lines<'a>,
        Precision(nanos): Precision,
        arrival: impl FnOnce() -> Timestamp,
        cell_at: impl Fn(Timestamp, Value<Text>) -> Cell,
    ) -> Result<(), String> {
        let mut head = lines.take_head()?;
        let named = ["device", "host"].into_iter().find_map(|key| Some((key, head.tag(key)?)));
        let (device_tag, device) = named.ok_or("it has no tag `device` or `host` to name the device by")?;
        let device = self.builder.device(device).map_err(|error| error.to_string())?;
        head.list_tags(|key| key == device_tag, &mut self.tag_list)?;
        if (&head.measurement, &self.tag_list) != (&self.last_measurement, &self.last_tag_list) {
            self.last_fields.clear();
            self.last_measurement.clone_from(&head.measurement);
            self.last_tag_list.clone_from(&self.tag_list);
        }
        self.values.clear();
        for place in 0.. {
            let field = lines.take_field()?;
            let bad = |problem: &dyn std::fmt::Display| format!("{}: {problem}", excerpt(&field.key));
            let value = scalar::storable(field.value().ok_or_else(|| bad(&NO_VALUE))?)
                .map_err(|error| bad(&error))?;
            if self.last_fields.get(place).is_none_or(|(key, _)| *key != field.key) {
                if field.key.is_empty() || self.is_over_limit() {
                    return Err("a field has no name".into());
                }
                head.name(&field, &mut self.name);
                self.name.push_str(&self.tag_list);
                self.last_fields.truncate(place);
                self.last_fields
                    .push((field.key.clone(), self.builder.metric(&self.name).map_err(|error| bad(&error))?));
            }
            self.values.extend(value.map(|value| (self.last_fields[place].1, value)));
            if field.is_last {
                break;
            }
        }
        let time = match lines.take_rest() {
            "" => arrival(),
            written => {
                let count: i64 = written
                    .parse()
                    .map_err(|_| format!("the timestamp {} is no whole number", excerpt(written)))?;
                let micros =
                    if nanos == 1 { count.div_euclid(1000) } else { count.saturating_mul(nanos / 1000) };
                time::in_range(micros).map_err(|error| format!("{error}: is `precision` right?"))?
            }
        };
        self.count += self.values.len();
        self.values
            .drain(..)
            .for_each(|(metric, value)| self.builder.push(device, metric, cell_at(time, value)));
        Ok(())
    }

    fn is_over_limit(&self) -> bool {
        self.count > MAX_READINGS || self.builder.series_count().max(self.builder.name_count()) > MAX_SERIES
    }
}
