//! Readings over time, device after device.

use futures_util::future::try_join_all;
use longhaul_backend::{Aggregate, Error, Windows};
use longhaul_codec::{DeviceReadings, Readings};
use longhaul_core::{DeviceId, Devices, Filter, Metrics, Order, RangeQuery, Reading, TimeRange, Token};
use longhaul_http::cursor;

use super::devices::{DeviceList, name_after};
use super::{Answer, Found, Mark, SEARCH_READINGS};
use crate::caller::Target;

pub(super) const CURSOR: u8 = b'h';
const MOST_DEVICES_AT_ONCE: usize = 32;

pub(super) struct HistoryQuery {
    pub(super) devices: Devices,
    pub(super) part: Part,
    pub(super) metrics: Metrics,
    pub(super) times: TimeRange,
    pub(super) order: Order,
    pub(super) filter: Filter,
    pub(super) summary: Option<(Windows, Aggregate)>,
    /// The first device of the page, and how far the page before has come in it.
    pub(super) start: (String, Option<Mark>),
    pub(super) limit: usize,
    pub(super) form: Form,
}

/// How readings come. The last two are oldest first, and their pages may pass the limit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Rows,
    /// By series, where that is quicker.
    Bulk,
    /// By series, and as they are stored.
    Cells,
}

/// One of several equal ranges of tokens, from 0.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) index: u16,
    pub(super) count: u16,
}

/// One device's part of a page. With a mark, more of the device may follow.
pub(super) struct Share {
    pub(super) found: Found,
    pub(super) stopped_at: Option<Mark>,
}

impl Target {
    /// Leaves the query at the next page.
    pub(super) async fn history_page(&self, query: &mut HistoryQuery) -> Result<Answer, Error> {
        let mut found = Found::for_page(query.limit);
        let mut next = self.fill(&mut found, query).await?;
        next = found.trim().map(place_after).or(next);
        let answer = Answer {
            readings: found.readings,
            bulk: found.bulk,
            next: next.as_ref().map(|next| cursor(CURSOR, next)),
        };
        query.start = next.unwrap_or_default();
        Ok(answer)
    }

    /// Returns where it has stopped, if that is before the end.
    async fn fill(
        &self,
        found: &mut Found,
        query: &HistoryQuery,
    ) -> Result<Option<(String, Option<Mark>)>, Error> {
        let is_in_part = |device: &DeviceId| query.part.holds(Token::of_device(&self.keyspace.name, device));
        let (mut list, mut at_once) = (DeviceList::new(self, &query.devices, &query.start.0), 1);
        while let Some((devices, onward)) = list.take(at_once, is_in_part).await? {
            let before = found.count();
            let shares =
                Vec::from_iter(devices.iter().map(|device| self.share(query, device, found.remainder())));
            for (device, Share { found: share, stopped_at }) in
                devices.iter().zip(try_join_all(shares).await?)
            {
                found.append(share.readings);
                share.bulk.into_iter().for_each(|held| found.add_bulk(held));
                if stopped_at.is_some() {
                    return Ok(Some((device.to_string(), stopped_at)));
                } else if found.is_full() {
                    return Ok(Some((name_after(device), None)));
                }
            }
            if found.is_overdue() {
                return Ok(Some((onward, None)));
            }
            // Each may fill the page alone, so only as many are read at once as are likely to fit.
            let each = (found.count() - before).div_ceil(devices.len().max(1)).max(1);
            at_once = ((found.wanted - found.count()) / each).clamp(1, MOST_DEVICES_AT_ONCE.min(4 * at_once));
        }
        Ok(None)
    }

    async fn share(&self, query: &HistoryQuery, device: &DeviceId, mut found: Found) -> Result<Share, Error> {
        let HistoryQuery { metrics, times, order, filter, start: (first, mark), .. } = query;
        let mark = mark.as_ref().filter(|_| **device == **first);
        let entered = |&(time, _): &Mark| {
            query.summary.as_ref().map_or(TimeRange::at(time), |(windows, _)| windows.around(time))
        };
        let mut range = RangeQuery {
            device: device.clone(),
            metrics: metrics.clone(),
            times: times.intersection(mark.map_or(TimeRange::ALL, |mark| order.onward_from(entered(mark)))),
            order: *order,
            after: mark.cloned().and_then(|(time, metric)| Some((time, metric?))),
            limit: if filter.is_empty() { found.wanted } else { SEARCH_READINGS },
        };
        if let Some(summary) = &query.summary {
            return self.windows(range, filter, summary, found).await;
        }
        loop {
            let has_more = self.read_on(query, &mut range, &mut found).await?;
            if !has_more || found.is_full() || found.is_overdue() {
                return Ok(Share {
                    found,
                    stopped_at: range.after.filter(|_| has_more).map(|(time, metric)| (time, Some(metric))),
                });
            }
        }
    }

    /// Adds the range's next readings, moves it past them, and says whether more may follow.
    async fn read_on(
        &self,
        query: &HistoryQuery,
        range: &mut RangeQuery,
        found: &mut Found,
    ) -> Result<bool, Error> {
        let Self { node, keyspace, level } = self;
        if query.form == Form::Cells {
            let page = node.backend.cells(keyspace, *level, range.clone()).await?;
            range.after = page.readings.last().map(|last| (last.cell.time, last.metric.clone()));
            Readings::from_iter(page.readings).devices.into_iter().for_each(|held| found.add_bulk(held));
            return Ok(page.more);
        }
        // A share's bulk must come before its rows, since it is printed first.
        if query.form == Form::Bulk
            && found.readings.is_empty()
            && let Some((mut series, has_more)) =
                node.backend.columns(keyspace, *level, range.clone()).await?
        {
            range.after = series.iter().map(|series| (series.times().last, series.metric.clone())).max();
            if !query.filter.is_empty() {
                series
                    .iter_mut()
                    .for_each(|series| series.cells.retain(|cell| query.filter.passes(&cell.value)));
                series.retain(|series| !series.cells.is_empty());
            }
            found.add_bulk(DeviceReadings { device: range.device.clone(), series });
            return Ok(has_more);
        }
        let mut page = node.backend.range(keyspace, *level, range.clone()).await?;
        let has_more = range.turn(&page);
        page.readings.retain(|reading| query.filter.passes(&reading.value));
        found.append(page.readings);
        Ok(has_more)
    }
}

pub(crate) fn history_cursor(last: &Reading) -> String {
    cursor(CURSOR, &place_after(last))
}

fn place_after(last: &Reading) -> (String, Option<Mark>) {
    (last.device.to_string(), Some((last.time, Some(last.metric.clone()))))
}

impl Part {
    pub(super) const WHOLE: Self = Self { index: 0, count: 1 };

    fn holds(self, Token(token): Token) -> bool {
        (u128::from(token) * u128::from(self.count)) >> 64 == u128::from(self.index)
    }
}
