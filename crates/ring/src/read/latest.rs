//! The newest live reading of each series.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use longhaul_core::{
    Cell, DeviceId, Devices, Held, LatestQuery, MetricName, Metrics, Order, Page, RangeQuery, TimeRange,
    Timestamp,
};

use super::{Plan, Question};
use crate::layout::Range;
use crate::message::Failure;

const FALLBACKS_AT_ONCE: usize = 16;
const FALLBACK_PAGE_READINGS: usize = 64;
/// Pages of cells that turn out dead grow up to this.
const MOST_GROWN_LIMIT: usize = 16_384;

impl Plan {
    pub(crate) async fn latest(&self, query: &LatestQuery) -> Result<Page, Failure> {
        let (ranges, part) = self.ranges_of(query);
        let (limit, mut page) = (query.limit, Page::default());
        let mut query =
            LatestQuery { limit: limit.min((limit as f64 * part) as usize + 16) + 1, ..query.clone() };
        loop {
            let merged = self.ask(&ranges, Question::Latest(query.clone())).await?;
            query.after = merged
                .cells
                .last()
                .filter(|_| merged.more)
                .map(|last| (last.device.clone(), last.metric.clone()));
            let stands = |held: &Held| held.cell.stands_as_latest(self.now) && !merged.is_deleted(held);
            // A cell is kept for as long as any reading of its series, so once it has lapsed none is left.
            let falls_back = |held: &&Held| !stands(held) && held.cell.lapse() > self.now;
            let devices = Vec::from_iter(merged.cells.chunk_by(|a, b| a.device == b.device));
            for some in devices.chunks(FALLBACKS_AT_ONCE) {
                let mut fallbacks = Vec::new();
                for cells in some.iter().filter(|cells| cells.iter().any(|held| falls_back(&held))) {
                    let newest =
                        cells.iter().filter(falls_back).map(|held| (held.metric.clone(), held.cell.time));
                    fallbacks.push(Box::pin(self.newest_in_history(&cells[0].device, newest.collect())));
                }
                let earlier: BTreeMap<_, _> = try_join_all(fallbacks).await?.into_iter().flatten().collect();
                for held @ Held { device, metric, cell } in some.iter().copied().flatten() {
                    let shown = if stands(held) {
                        Some(cell)
                    } else {
                        earlier.get(&(device.clone(), metric.clone()))
                    };
                    if shown.is_some_and(|cell| !page.offer(limit, device, metric, cell)) {
                        return Ok(page);
                    }
                }
            }
            if !merged.more {
                return Ok(page);
            }
            query.limit = next_limit(query.limit);
        }
    }

    /// The ranges that the query draws on, and about what part of its answer any one node has.
    fn ranges_of(&self, query: &LatestQuery) -> (Vec<Range>, f64) {
        let placement = self.placement();
        match &query.devices {
            _ if placement.is_full() => (vec![0], 1.0),
            Devices::Named(devices) => {
                let onward = devices.iter().filter(|device| ***device >= *query.resumes_at());
                (onward.map(|device| placement.range_of(self.token_of(device))).collect(), 1.0)
            }
            Devices::Prefix(_) => (
                placement.all_ranges().collect(),
                1.25 * placement.width() as f64 / placement.nodes().count() as f64,
            ),
        }
    }

    /// For each metric, the newest reading up to its time that may be latest.
    async fn newest_in_history(
        &self,
        device: &DeviceId,
        mut wanted: BTreeMap<MetricName, Timestamp>,
    ) -> Result<Vec<((DeviceId, MetricName), Cell)>, Failure> {
        let (mut found, mut after, mut limit) = (Vec::new(), None, FALLBACK_PAGE_READINGS + wanted.len());
        while let Some(&last) = wanted.values().max() {
            let (metrics, times) =
                (Metrics(wanted.keys().cloned().collect()), TimeRange { last, ..TimeRange::ALL });
            let query = RangeQuery {
                device: device.clone(),
                metrics,
                times,
                order: Order::NewestFirst,
                after,
                limit,
            };
            let page: Page<Held> = self.history(&query).await?;
            (after, limit) =
                (page.readings.last().map(|last| (last.cell.time, last.metric.clone())), next_limit(limit));
            for Held { device, metric, cell } in page.readings {
                if !cell.terms.is_ahead() && wanted.get(&metric).is_some_and(|&last| cell.time <= last) {
                    wanted.remove(&metric);
                    found.push(((device, metric), cell));
                }
            }
            if !page.more {
                break;
            }
        }
        Ok(found)
    }
}

pub(super) fn next_limit(limit: usize) -> usize {
    (2 * limit).min(MOST_GROWN_LIMIT).max(limit)
}
