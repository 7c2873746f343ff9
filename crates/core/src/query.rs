//! The questions that readers ask, and the pages that answer them.

use alloc::{collections::BTreeSet, string::String, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::{Cell, DeviceId, MetricName, Text, TimeRange, Timestamp, Value};

/// A page ends early once it holds this much text, so that its size does not depend on the values.
pub const PAGE_TEXT_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub device: DeviceId,
    pub metric: MetricName,
    pub time: Timestamp,
    pub value: Value<Text>,
}

/// A reading as a replica holds it, before versions are merged and what is not live is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub device: DeviceId,
    pub metric: MetricName,
    pub cell: Cell,
}

impl From<Held> for Reading {
    #[inline]
    fn from(Held { device, metric, cell }: Held) -> Self {
        Self { device, metric, time: cell.time, value: cell.value }
    }
}

/// The metrics that a query wants. The empty set stands for all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Metrics(pub BTreeSet<MetricName>);

impl Metrics {
    pub fn wants(&self, metric: &str) -> bool {
        self.0.is_empty() || self.0.contains(metric)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Devices {
    Named(BTreeSet<DeviceId>),
    Prefix(String),
}

/// In order of name, every device that has readings, and perhaps some whose readings are gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceQuery {
    pub prefix: String,
    /// No earlier name is wanted.
    pub first: String,
    pub limit: usize,
}

/// The newest live reading of each series, ordered by device and then metric.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LatestQuery {
    pub devices: Devices,
    pub metrics: Metrics,
    /// The last series of the page before.
    pub after: Option<(DeviceId, MetricName)>,
    pub limit: usize,
}

impl LatestQuery {
    /// Makes this the query for the page that follows `page`, and says whether there is one.
    pub fn turn(&mut self, page: &Page) -> bool {
        self.after = page.readings.last().map(|last| (last.device.clone(), last.metric.clone()));
        page.more
    }

    /// The first device that this page may show.
    pub fn resumes_at(&self) -> &str {
        self.after.as_ref().map_or("", |(device, _)| device)
    }
    /// Whether a series of one of the query's devices belongs on this page or a later one.
    pub fn wants(&self, device: &DeviceId, metric: &MetricName) -> bool {
        self.metrics.wants(metric)
            && self.after.as_ref().is_none_or(|after| (device, metric) > (&after.0, &after.1))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    #[default]
    OldestFirst,
    NewestFirst,
}

impl Order {
    /// All that a reader in this order meets until it leaves `times`.
    pub fn up_to(self, times: TimeRange) -> TimeRange {
        match self {
            Self::OldestFirst => TimeRange { last: times.last, ..TimeRange::ALL },
            Self::NewestFirst => TimeRange { first: times.first, ..TimeRange::ALL },
        }
    }

    /// All that it meets once it enters `times`.
    pub fn onward_from(self, times: TimeRange) -> TimeRange {
        match self {
            Self::OldestFirst => TimeRange { first: times.first, ..TimeRange::ALL },
            Self::NewestFirst => TimeRange { last: times.last, ..TimeRange::ALL },
        }
    }

    /// All that it meets once it has left `times`.
    pub fn beyond(self, times: TimeRange) -> TimeRange {
        self.onward_from(TimeRange { first: times.last.plus_micros(1), last: times.first.plus_micros(-1) })
    }

    /// The time of `times` that it meets first.
    pub fn start_of(self, times: TimeRange) -> Timestamp {
        if self == Self::OldestFirst { times.first } else { times.last }
    }
}

/// One device's live readings, ordered by time and then metric, or the exact reverse.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RangeQuery {
    pub device: DeviceId,
    pub metrics: Metrics,
    pub times: TimeRange,
    pub order: Order,
    /// The last reading of the page before.
    pub after: Option<(Timestamp, MetricName)>,
    pub limit: usize,
}

impl RangeQuery {
    /// Makes this the query for the page that follows `page`, and says whether there is one.
    pub fn turn(&mut self, page: &Page) -> bool {
        self.after = page.readings.last().map(|last| (last.time, last.metric.clone()));
        page.more
    }

    /// The times that this page and later ones draw on.
    pub fn remaining(&self) -> TimeRange {
        let onward = self.after.as_ref().map(|(time, _)| self.order.onward_from(TimeRange::at(*time)));
        self.times.intersection(onward.unwrap_or(TimeRange::ALL))
    }

    /// Whether a reading in [`Self::remaining`] was on an earlier page.
    #[inline]
    pub fn was_sent(&self, time: Timestamp, metric: &MetricName) -> bool {
        self.after.as_ref().is_some_and(|(last_time, last)| {
            time == *last_time
                && if self.order == Order::NewestFirst { metric >= last } else { metric <= last }
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<R = Reading> {
    pub readings: Vec<R>,
    /// Whether at least one more reading follows.
    pub more: bool,
    #[serde(skip)]
    text_bytes: usize,
}

impl<R> Default for Page<R> {
    fn default() -> Self {
        Self { readings: Vec::new(), more: false, text_bytes: 0 }
    }
}

impl<R: From<Held>> Page<R> {
    /// Adds a reading if there is room. Otherwise notes that there is more, and returns `false`.
    #[inline]
    pub fn offer(&mut self, limit: usize, device: &DeviceId, metric: &MetricName, cell: &Cell) -> bool {
        self.offer_owned(limit, Held { device: device.clone(), metric: metric.clone(), cell: cell.clone() })
    }

    #[inline]
    pub fn offer_owned(&mut self, limit: usize, held: Held) -> bool {
        self.more = self.readings.len() >= limit || self.text_bytes >= PAGE_TEXT_BYTES;
        if !self.more {
            self.text_bytes += held.cell.value.text_len();
            self.readings.push(held.into());
        }
        !self.more
    }
}
