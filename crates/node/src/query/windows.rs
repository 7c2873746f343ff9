//! One device's aggregates, put together from the backend's tallies.

use std::collections::BTreeMap;

use longhaul_backend::{Aggregate, Error, Tally, TallyQuery, Windows};
use longhaul_core::{Filter, Order, RangeQuery, Reading, TimeRange};

use super::Found;
use super::history::Share;
use crate::caller::Target;

/// A window may have many slices, so a small page would otherwise take many questions.
const LEAST_TALLIES: usize = 64;

impl Target {
    pub(super) async fn windows(
        &self,
        range: RangeQuery,
        filter: &Filter,
        (windows, aggregate): &(Windows, Aggregate),
        mut found: Found,
    ) -> Result<Share, Error> {
        let RangeQuery { device, metrics, times, order, .. } = range.clone();
        let mut query = TallyQuery {
            device,
            metrics,
            times,
            order,
            filter: filter.clone(),
            windows: windows.clone(),
            aggregate: *aggregate,
            limit: found.wanted.max(LEAST_TALLIES),
        };
        let (mut open, mut window, mut mark) = (BTreeMap::<_, Tally>::new(), TimeRange::EMPTY, None);
        while !query.times.is_empty() {
            // All windows before this one are done. The page must have finished one, or the next would be the same.
            let next = order.start_of(query.times);
            if found.is_overdue() && !windows.around(next).contains(order.start_of(times)) {
                return Ok(Share { found, stopped_at: Some((next, None)) });
            }
            let tallies = self.node.backend.tally(&self.keyspace, self.level, query.clone()).await?;
            query.times = tallies.rest;
            for ((slice, metric), tally) in tallies.slices {
                if !window.contains(slice) {
                    window = windows.around(slice);
                }
                open.entry((window.first, metric)).or_default().merge(*aggregate, tally);
            }
            let unfinished =
                (!query.times.is_empty()).then(|| windows.around(order.start_of(query.times)).first);
            while let Some(next) =
                if order == Order::OldestFirst { open.first_entry() } else { open.last_entry() }
                && Some(next.key().0) != unfinished
            {
                let ((time, metric), tally) = next.remove_entry();
                if range.was_sent(time, &metric) {
                    continue;
                } else if found.is_full() && mark.is_some() {
                    return Ok(Share { found, stopped_at: mark });
                }
                mark = Some((time, Some(metric.clone())));
                if let Some(value) = tally.finish(*aggregate)? {
                    found.push(Reading { device: query.device.clone(), metric, time, value });
                }
            }
        }
        Ok(Share { found, stopped_at: None })
    }
}
