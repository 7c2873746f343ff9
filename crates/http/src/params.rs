//! Query strings. A parameter that a call does not know is an error, since ignoring it would answer
//! another question than the one asked.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use axum::http::Uri;
use longhaul_core::{DeviceId, Devices, LatestQuery, Metrics, Order, RangeQuery, TimeRange};
use longhaul_formats::{excerpt, parse_bound};

use crate::Problem;
use crate::page::read_cursor;

pub const MAX_PAGE_READINGS: usize = 100_000;
const DEFAULT_PAGE_READINGS: usize = 10_000;

pub struct Params {
    pairs: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Params {
    pub fn of(uri: &Uri) -> Self {
        Self {
            pairs: form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()).into_owned().collect(),
            known: Vec::new(),
        }
    }

    pub fn optional<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> Result<Option<T>, Problem> {
        self.optional_with(name, str::parse)
    }

    /// Refuses the parameters that no call above has taken.
    pub fn finish(self) -> Result<(), Problem> {
        let Some((name, _)) = self.pairs.first() else { return Ok(()) };
        Err(Problem::bad_request(format!(
            "unknown parameter {}: this call takes {}",
            excerpt(name),
            self.known.join(", ")
        )))
    }

    pub fn into_latest_query(mut self) -> Result<LatestQuery, Problem> {
        let devices = match (self.repeated("device")?, self.optional("prefix")?) {
            (named, prefix) if named.is_empty() => Devices::Prefix(prefix.unwrap_or_default()),
            (named, None) => Devices::Named(named),
            _ => return Err(Problem::bad_request("give `device` or `prefix`, not both")),
        };
        let (metrics, limit) = (Metrics(self.repeated("metric")?), self.limit()?);
        let after = self.optional_with("cursor", |text| read_cursor(b'l', text))?;
        self.finish().map(|()| LatestQuery { devices, metrics, after, limit })
    }

    /// `device`, and the times from `from` up to `to`, or its readings with no time. If none of these is
    /// given, the times are `unbounded`.
    pub fn device_and_times(&mut self, unbounded: TimeRange) -> Result<(DeviceId, TimeRange), Problem> {
        let device = self.optional("device")?.ok_or_else(|| Problem::bad_request("`device` is required"))?;
        let time = |text: &str| {
            let hint = if text.contains(' ') { " (in a URL, write + as %2B)" } else { "" };
            parse_bound(text).map_err(|error| format!("{error}{hint}"))
        };
        let (from, to) = (self.optional_with("from", time)?, self.optional_with("to", time)?);
        let untimed = self.optional_with("untimed", |text| text.to_ascii_lowercase().parse::<bool>())?;
        let times = match (untimed, from, to) {
            (None, None, None) => unbounded,
            (Some(true), None, None) => TimeRange::UNTIMED,
            (Some(true), ..) => {
                return Err(Problem::bad_request("untimed readings have no time: leave out `from` and `to`"));
            }
            (_, Some(from), Some(to)) if from > to => {
                return Err(Problem::bad_request("`from` lies after `to`"));
            }
            _ => TimeRange {
                first: from.unwrap_or(TimeRange::DATED.first),
                last: to.map_or(TimeRange::DATED.last, |to| to.plus_micros(-1)),
            },
        };
        Ok((device, times))
    }

    pub fn into_range_query(mut self) -> Result<RangeQuery, Problem> {
        let (device, times) = self.device_and_times(TimeRange::DATED)?;
        let order = self.optional_with("order", |text| match text.to_ascii_lowercase().as_str() {
            "asc" => Ok(Order::OldestFirst),
            "desc" => Ok(Order::NewestFirst),
            _ => Err("use asc or desc"),
        })?;
        let (metrics, limit) = (Metrics(self.repeated("metric")?), self.limit()?);
        let after = self.optional_with("cursor", |text| read_cursor(b'r', text))?;
        let order = order.unwrap_or_default();
        self.finish().map(|()| RangeQuery { device, metrics, times, order, after, limit })
    }

    fn limit(&mut self) -> Result<usize, Problem> {
        let limit = self.optional_with("limit", |text| {
            let limit = text.parse().ok().filter(|limit| (1..=MAX_PAGE_READINGS).contains(limit));
            limit.ok_or_else(|| {
                format!("a page holds 1 to {MAX_PAGE_READINGS} readings, and `cursor` gets the next")
            })
        })?;
        Ok(limit.unwrap_or(DEFAULT_PAGE_READINGS))
    }

    fn optional_with<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Problem> {
        let mut values = self.take(name, parse)?;
        if values.len() > 1 {
            Err(Problem::bad_request(format!("give `{name}` only once")))
        } else {
            Ok(values.pop())
        }
    }

    fn repeated<T: FromStr<Err: Display> + Ord>(
        &mut self,
        name: &'static str,
    ) -> Result<BTreeSet<T>, Problem> {
        self.take(name, str::parse).map(BTreeSet::from_iter)
    }

    fn take<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, Problem> {
        self.known.push(name);
        let parsed = |(_, text): (String, String)| {
            parse(&text)
                .map_err(|error| Problem::bad_request(format!("`{name}` is {}: {error}", excerpt(&text))))
        };
        self.pairs.extract_if(.., |(key, _)| key == name).map(parsed).collect()
    }
}
