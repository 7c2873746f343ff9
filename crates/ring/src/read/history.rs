//! A device's readings over time: first which buckets it has, and then only the nodes that hold those.

use longhaul_core::{Bucket, Deletions, DeviceId, Held, Metrics, Order, Page, RangeQuery, Stamp, TimeRange};

use super::{Plan, Question};
use crate::layout::Range;
use crate::message::Failure;

const BUCKETS_IN_A_PAGE: usize = 512;
/// Each node that is asked may send a whole page, so a read begins with few buckets.
const FIRST_STRIDE_BUCKETS: usize = 2;

/// A device's buckets that may hold something, a page at a time.
pub(crate) struct Buckets<'a> {
    plan: &'a Plan,
    /// `None` at the end.
    query: Option<RangeQuery>,
    pub(crate) deletions: Deletions,
}

pub(crate) struct BucketMark {
    pub(crate) times: TimeRange,
    pub(crate) range: Range,
    pub(crate) highest: Stamp,
}

impl Plan {
    /// A page of live readings.
    pub(crate) async fn history<R: From<Held>>(&self, query: &RangeQuery) -> Result<Page<R>, Failure> {
        let (mut page, times) = (Page::default(), query.remaining());
        if self.placement().is_full() {
            // Any replica has all buckets, and the deletions too.
            return self.fill(&mut page, query.clone(), &[0], &Deletions::default()).await.map(|()| page);
        }
        let (mut buckets, mut stride) =
            (self.buckets(&query.device, times, query.order), FIRST_STRIDE_BUCKETS);
        while let Some(marks) = buckets.next().await? {
            let mut marks = &marks[..];
            while !marks.is_empty() {
                // A bucket that is out of reach fails the read only if the page gets that far.
                let count =
                    marks.iter().take(stride).take_while(|mark| self.can_read(mark.range)).count().max(1);
                let (some, rest) = marks.split_at(count);
                let span = some[0].times.union(some[count - 1].times).intersection(query.times);
                let ranges = Vec::from_iter(some.iter().map(|mark| mark.range));
                self.fill(
                    &mut page,
                    RangeQuery { times: span, ..query.clone() },
                    &ranges,
                    &buckets.deletions,
                )
                .await?;
                if page.more {
                    return Ok(page);
                }
                (marks, stride) = (rest, (stride * 4).min(BUCKETS_IN_A_PAGE));
            }
        }
        Ok(page)
    }

    pub(crate) fn buckets(&self, device: &DeviceId, times: TimeRange, order: Order) -> Buckets<'_> {
        let first =
            Bucket::of(times.first.max(TimeRange::ALL.first), self.from.bucket).times(self.from.bucket).first;
        let (device, metrics) = (device.clone(), Metrics::default());
        let query = RangeQuery {
            device,
            metrics,
            times: TimeRange { first, ..times },
            order,
            after: None,
            limit: BUCKETS_IN_A_PAGE,
        };
        Buckets { plan: self, query: (!times.is_empty()).then_some(query), deletions: Deletions::default() }
    }

    /// Adds the query's readings to the page, until it is full.
    async fn fill<R: From<Held>>(
        &self,
        page: &mut Page<R>,
        mut query: RangeQuery,
        ranges: &[Range],
        deletions: &Deletions,
    ) -> Result<(), Failure> {
        let (limit, with_masks) = (query.limit, self.shows_masks || self.compares_replicas());
        query.limit = limit + 1 - page.readings.len();
        loop {
            let mut merged = self.ask(ranges, Question::History { query: query.clone(), with_masks }).await?;
            query.after = merged.cells.last().map(|last| (last.cell.time, last.metric.clone()));
            for held in std::mem::take(&mut merged.cells) {
                let is_due =
                    held.cell.is_live(self.now) || (self.shows_masks && held.cell.lapse() > self.now);
                let is_shown = is_due && !deletions.cover(&held.cell) && !merged.is_deleted(&held);
                if is_shown && !page.offer_owned(limit, held) {
                    return Ok(());
                }
            }
            if !merged.more {
                return Ok(());
            }
            query.limit = super::latest::next_limit(query.limit);
        }
    }
}

impl Buckets<'_> {
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<BucketMark>>, Failure> {
        let (plan, Some(mut query)) = (self.plan, self.query.take()) else { return Ok(None) };
        let (token, width) = (plan.token_of(&query.device), plan.from.bucket);
        let home = plan.placement().range_of(token);
        let mut merged = plan.ask(&[home], Question::Buckets(query.clone())).await?;
        self.deletions = merged.deletions.remove(&query.device).unwrap_or_default();
        query.after = merged.cells.last().map(|last| (last.cell.time, last.metric.clone()));
        self.query = merged.more.then_some(query);
        let placement = plan.placement();
        let marks = merged.cells.iter().map(|Held { cell, .. }| {
            let bucket = Bucket::of(cell.time, width);
            BucketMark {
                times: bucket.times(width),
                range: placement.range_of(token.in_bucket(bucket)),
                highest: cell.stamp,
            }
        });
        Ok(Some(marks.filter(|mark| !self.deletions.cover_all(mark.times, mark.highest)).collect()))
    }
}
