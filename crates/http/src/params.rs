//! Query strings. A parameter that a call does not know is an error, since ignoring it would answer
//! another question than the one asked.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use axum::http::Uri;
use longhaul_core::{Devices, LatestQuery, Metrics, TimeRange};
use longhaul_formats::{excerpt, parse_bound, parse_relative};
use serde::de::DeserializeOwned;

use crate::Problem;
use crate::page::read_cursor;

const MAX_PAGE_READINGS: usize = 100_000;
const DEFAULT_PAGE_READINGS: usize = 10_000;

pub struct Params {
    pairs: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Params {
    pub fn of(uri: &Uri) -> Self {
        Self::new(form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()).into_owned().collect())
    }

    pub fn new(pairs: Vec<(String, String)>) -> Self {
        Self { pairs, known: Vec::with_capacity(24) }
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

    pub fn latest_query(&mut self) -> Result<LatestQuery, Problem> {
        let (devices, metrics) = (self.devices()?.unwrap_or(Devices::Prefix(String::new())), self.metrics()?);
        Ok(LatestQuery { devices, metrics, limit: self.limit()?, after: self.cursor(b'l')? })
    }

    pub fn devices(&mut self) -> Result<Option<Devices>, Problem> {
        match (self.repeated("device")?, self.optional("prefix")?) {
            (named, prefix) if named.is_empty() => Ok(prefix.map(Devices::Prefix)),
            (named, None) => Ok(Some(Devices::Named(named))),
            _ => Err(Problem::bad_request("give `device` or `prefix`, not both")),
        }
    }

    pub fn metrics(&mut self) -> Result<Metrics, Problem> {
        self.repeated("metric").map(Metrics)
    }

    pub fn cursor<T: DeserializeOwned>(&mut self, kind: u8) -> Result<Option<T>, Problem> {
        self.optional_with("cursor", |text| read_cursor(kind, text))
    }

    pub fn has(&self, name: &str) -> bool {
        self.pairs.iter().any(|(key, _)| key == name)
    }

    /// The times from `from` up to `to`, or those of readings with no time. If none of these is given, the
    /// times are `unbounded`.
    pub fn times(&mut self, unbounded: TimeRange) -> Result<TimeRange, Problem> {
        let now = longhaul_daemon::now();
        let time = |text: &str| {
            let hint = if text.contains(' ') { " (in a URL, write + as %2B)" } else { "" };
            parse_relative(text, now)
                .map_or_else(|| parse_bound(text), Ok)
                .map_err(|error| format!("{error}{hint}"))
        };
        let (from, to) = (self.optional_with("from", time)?, self.optional_with("to", time)?);
        let untimed = self.optional_with("untimed", |text| text.to_ascii_lowercase().parse::<bool>())?;
        Ok(match (untimed, from, to) {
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
        })
    }

    pub fn limit(&mut self) -> Result<usize, Problem> {
        let limit = self.optional_with("limit", |text| {
            let limit = text.parse().ok().filter(|limit| (1..=MAX_PAGE_READINGS).contains(limit));
            limit.ok_or_else(|| {
                format!("a page holds 1 to {MAX_PAGE_READINGS} readings, and `cursor` gets the next")
            })
        })?;
        Ok(limit.unwrap_or(DEFAULT_PAGE_READINGS))
    }

    pub fn optional_with<T, E: Display>(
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
