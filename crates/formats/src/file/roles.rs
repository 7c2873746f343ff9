//! Choosing the columns of the time, the device, and the metric and its value: by flag, by name, or by what they hold.

use longhaul_core::DeviceId;

use super::Options;
use super::rows::Row;
use super::times::{Shape, Times};
use crate::excerpt;

// Each list is in order of preference, in lower case, and without anything but letters and digits.
const TIME_NAMES: [&str; 13] = [
    "time",
    "timestamp",
    "ts",
    "datetime",
    "timeutc",
    "timestamputc",
    "utc",
    "epoch",
    "unixtime",
    "createdat",
    "recordedat",
    "date",
    "day",
];
const DEVICE_NAMES: [&str; 3] = ["device", "deviceid", "devicename"];
const METRIC_NAMES: [&str; 6] = ["metric", "metricname", "field", "variable", "parameter", "quantity"];
/// These name the metric only if the file has nothing else but its value and unit.
const LOOSE_METRIC_NAMES: [&str; 5] = ["measurement", "name", "key", "sensor", "type"];
const TYPE_NAMES: [&str; 4] = ["float", "integer", "boolean", "text"];

pub(super) enum Device {
    Given(DeviceId),
    InColumn(usize),
}

#[derive(Clone, Copy)]
pub(super) struct Long {
    pub(super) metric: usize,
    pub(super) value: usize,
    /// As `export` writes it.
    pub(super) kind: Option<usize>,
}

/// The sample, and the columns that have no role yet.
pub(super) struct Choice<'a> {
    names: &'a [String],
    sample: &'a [Row],
    pub(super) free: Vec<usize>,
}

pub(super) fn is_time_name(name: &str) -> bool {
    TIME_NAMES.contains(&&*plain(name))
}

fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

type Roles = ((usize, Option<usize>), Device, Option<Long>);

impl<'a> Choice<'a> {
    pub(super) fn new(names: &'a [String], sample: &'a [Row]) -> Self {
        Self { names, sample, free: (0..names.len()).collect() }
    }

    pub(super) fn roles(&mut self, options: &Options, times: &Times) -> Result<Roles, String> {
        for name in options.text_columns.iter().chain(&options.ignored_columns) {
            self.find(name).ok_or_else(|| self.lacks(name))?;
        }
        options.ignored_columns.iter().for_each(|name| {
            self.free.retain(|&column| !self.names[column].eq_ignore_ascii_case(name.trim()))
        });
        let [device, metric, value] = [&options.device_column, &options.metric_column, &options.value_column]
            .map(|name| name.as_ref().map(|name| self.given(name)).transpose());
        let (device, metric, value) = (device?, metric?, value?);
        let time = match &options.time_columns[..] {
            [] => self.time(times)?,
            [time] => (self.given(time)?, None),
            [date, clock] => (self.given(date)?, Some(self.given(clock)?)),
            _ => return Err("--time-column takes one column, or a date's and a time's".into()),
        };
        self.free.retain(|&column| column != time.0 && Some(column) != time.1);
        let device = match (&options.device, device.or_else(|| self.take_named(&DEVICE_NAMES))) {
            (None, Some(column)) => Device::InColumn(column),
            (None, None) => {
                return Err(format!(
                    "it does not say which device the readings are of: give --device NAME, or --device-column with one of {}",
                    self.list()
                ));
            }
            (Some(_), Some(column)) => {
                return Err(format!(
                    "the column {0} names the devices: leave out --device, or give --ignore {0}",
                    excerpt(&self.names[column])
                ));
            }
            (Some(name), None) if self.find(name).is_some_and(|column| self.holds_text(column)) => {
                return Err(format!(
                    "--device gives all rows one name, and {name:?} is a column: use --device-column, or --ignore that column"
                ));
            }
            (Some(name), None) => Device::Given(name.clone()),
        };
        Ok((time, device, self.long(metric, value)?))
    }

    fn time(&self, times: &Times) -> Result<(usize, Option<usize>), String> {
        let shape = |column: usize| {
            let shapes = Vec::from_iter(self.texts(column).take(50).map(|text| times.shape_of(text)));
            let usual = shapes.iter().flatten().copied().max();
            usual.filter(|_| 2 * shapes.iter().flatten().count() >= shapes.len())
        };
        let rank = |column: usize| TIME_NAMES.iter().position(|name| *name == plain(&self.names[column]));
        let mut found = Vec::from_iter(
            self.free.iter().filter_map(|&column| Some((column, shape(column)?, rank(column)))),
        );
        found.sort_by_key(|&(_, _, rank)| rank.unwrap_or(usize::MAX));
        let of = |wanted: Shape| {
            found.iter().filter(move |(_, shape, _)| *shape == wanted).map(|(column, ..)| *column)
        };
        let named = found.iter().find(|(_, shape, rank)| *shape >= Shape::Number && rank.is_some());
        let (mut whole, unread) = (
            of(Shape::Whole),
            self.free
                .iter()
                .copied()
                .filter(|&column| rank(column).is_some())
                .min_by_key(|&column| rank(column)),
        );
        let clock_beside = |date: usize| {
            let is_date = matches!(&*plain(&self.names[date]), "date" | "day");
            self.free.iter().copied().find(|&column| {
                is_date && plain(&self.names[column]) == "time" && shape(column) <= Some(Shape::Clock)
            })
        };
        match (named, of(Shape::Date).next(), of(Shape::Clock).next()) {
            (Some((date, ..)), ..) if let Some(clock) = clock_beside(*date) => Ok((*date, Some(clock))),
            (Some((column, ..)), ..) => Ok((*column, None)),
            (_, Some(date), _) if let Some(clock) = clock_beside(date) => Ok((date, Some(clock))),
            (_, Some(date), Some(clock)) => Ok((date, Some(clock))),
            _ if let Some(column) = unread.filter(|&column| shape(column).is_none()) => match self
                .texts(column)
                .find_map(|text| Some((text, times.problem_with(text)?)))
            {
                Some((text, problem)) if self.texts(column).all(|text| times.shape_of(text).is_none()) => {
                    Err(format!(
                        "the column {} holds {}: {problem}",
                        excerpt(&self.names[column]),
                        excerpt(text)
                    ))
                }
                _ => Ok((column, None)),
            },
            (_, date, _) => match (
                whole.next().or(date).or(of(Shape::Number).next().filter(|&column| column == 0)),
                whole.next(),
            ) {
                (Some(only), None) => Ok((only, None)),
                _ => Err(format!(
                    "it is not clear which column has the times: give --time-column with one of {}",
                    self.list()
                )),
            },
        }
    }

    fn long(&mut self, metric: Option<usize>, value: Option<usize>) -> Result<Option<Long>, String> {
        let (unchanged, is_value_given) = (self.free.clone(), value.is_some());
        let (value, strict) = (
            value.or_else(|| self.take_named(&["value"])),
            metric.or_else(|| self.take_named(&METRIC_NAMES).filter(|&column| self.holds_text(column))),
        );
        let is_alone = self
            .free
            .iter()
            .filter(|&&column| !matches!(&*plain(&self.names[column]), "unit" | "units" | ""))
            .count()
            == 1;
        let loose = self
            .take_named(if is_alone && strict.is_none() { &LOOSE_METRIC_NAMES } else { &[] })
            .filter(|&column| self.holds_text(column));
        match (strict.or(loose), value) {
            (Some(metric), Some(value)) => {
                let is_ours = |&column: &usize| {
                    self.names[column].eq_ignore_ascii_case("type")
                        && self.texts(column).take(1).all(|text| TYPE_NAMES.contains(&text))
                };
                let kind = self.free.iter().copied().find(is_ours);
                self.free.retain(|&column| Some(column) != kind);
                Ok(Some(Long { metric, value, kind }))
            }
            (_, None) if metric.is_some() => {
                Err(format!("--metric-column needs --value-column, with one of {}", self.list()))
            }
            _ => {
                self.free = if is_value_given { Vec::from_iter(value) } else { unchanged };
                Ok(None)
            }
        }
    }

    fn texts(&self, column: usize) -> impl Iterator<Item = &str> {
        self.sample.iter().map(move |row| row.trimmed(column)).filter(|text| !text.is_empty())
    }

    fn holds_text(&self, column: usize) -> bool {
        self.sample.is_empty()
            || self.texts(column).any(|text| text.parse::<f64>().is_err())
            || plain(&self.names[column]) == "metric"
    }

    fn find(&self, name: &str) -> Option<usize> {
        let exact = self.free.iter().find(|&&column| self.names[column] == name.trim());
        exact
            .or_else(|| {
                self.free.iter().find(|&&column| self.names[column].eq_ignore_ascii_case(name.trim()))
            })
            .copied()
    }

    fn given(&mut self, name: &str) -> Result<usize, String> {
        let column = self.find(name).ok_or_else(|| self.lacks(name))?;
        self.free.retain(|&free| free != column);
        Ok(column)
    }

    fn take_named(&mut self, names: &[&str]) -> Option<usize> {
        let place = names
            .iter()
            .find_map(|name| self.free.iter().position(|&column| plain(&self.names[column]) == *name))?;
        Some(self.free.remove(place))
    }

    fn lacks(&self, name: &str) -> String {
        format!("there is no column {name:?}, or it has another use: the file has {}", self.list())
    }

    pub(super) fn list(&self) -> String {
        let shown = Vec::from_iter(self.names.iter().take(12).map(|name| excerpt(name)));
        shown.join(", ") + if self.names.len() > shown.len() { ", …" } else { "" }
    }
}
