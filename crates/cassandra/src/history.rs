//! Reading a device's history, span by span.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use longhaul_backend::Error;
use longhaul_core::{Cell, Deletions, Held, MetricName, Page, RangeQuery, TimeRange, Timestamp};
use scylla::serialize::row::SerializeRow;
use scylla::value::CqlTimestamp;

use crate::buckets::{Extent, Extents, live_spans};
use crate::columns::{CqlValue, join, split};
use crate::connection::malformed;
use crate::halves::Halves;
use crate::request::{Pages, Request};

const FIRST_PAGE_ROWS: usize = 256;
/// A quiet device has a few readings in each of many buckets, and would pay a round trip for each.
const MOST_SPANS_AT_ONCE: usize = 16;
/// ScyllaDB's limit on an `IN`.
const METRICS_IN_A_QUERY: usize = 100;

/// Time, microseconds, metric, value and stamp.
type Row = (CqlTimestamp, i16, String, CqlValue, i64);
type Cells = Vec<(MetricName, Cell)>;

impl Request<'_> {
    pub(crate) async fn range<R: From<Held>>(&self, query: &RangeQuery) -> Result<Page<R>, Error> {
        let mut page = Page::default();
        let mut extents = Extents::new(self, &query.device, query.remaining(), query.order);
        let (deletions, first) = tokio::try_join!(self.deletions_of_one(&query.device), extents.next())?;
        self.visit(query, &deletions, (first, extents), |metric, cell| {
            page.offer(query.limit, &query.device, metric, cell)
        })
        .await?;
        Ok(page)
    }

    /// For each of the query's metrics, its first reading that may be latest. One search serves them all,
    /// since they share their partitions.
    pub(crate) async fn first_eligible(
        &self,
        mut query: RangeQuery,
        deletions: &Deletions,
    ) -> Result<BTreeMap<MetricName, Cell>, Error> {
        let mut found = BTreeMap::new();
        while !query.metrics.0.is_empty() {
            let (mut missing, mut wasted, mut cursor) = (query.metrics.0.clone(), 0, None);
            let keep = |metric: &MetricName, cell: &Cell| {
                if !cell.terms.is_ahead() && missing.remove(metric) {
                    found.insert(metric.clone(), cell.clone());
                }
                // Once it mostly meets metrics that it has found, it begins again with the others.
                wasted += usize::from(!missing.contains(metric));
                cursor =
                    (wasted > query.metrics.0.len() + FIRST_PAGE_ROWS).then(|| (cell.time, metric.clone()));
                cursor.is_none() && !missing.is_empty()
            };
            let mut extents = Extents::new(self, &query.device, query.remaining(), query.order);
            self.visit(&query, deletions, (extents.next().await?, extents), keep).await?;
            if cursor.is_none() {
                break;
            }
            (query.metrics.0, query.after) = (missing, cursor);
        }
        Ok(found)
    }

    /// Those of the spans whose buckets have one of the query's metrics.
    async fn with_metrics_of(
        &self,
        query: &RangeQuery,
        mut spans: Vec<TimeRange>,
    ) -> Result<Vec<TimeRange>, Error> {
        if spans.is_empty() || query.metrics.0.is_empty() {
            return Ok(spans);
        }
        let all = spans.iter().copied().fold(TimeRange::EMPTY, TimeRange::union);
        let (metrics, mut buckets) =
            (Vec::from_iter(query.metrics.0.iter().map(|metric| &**metric)), BTreeSet::new());
        for metrics in metrics.chunks(METRICS_IN_A_QUERY) {
            let values = (&*query.device, metrics, self.bucket_of(all.first), self.bucket_of(all.last));
            let mut pages = self.pages(&self.statements.metrics, values, FIRST_PAGE_ROWS);
            while pages.has_more() {
                match pages.next::<(CqlTimestamp,)>().await {
                    // It only saves work.
                    Err(_) if pages.was_too_costly => return Ok(spans),
                    rows => buckets.extend(rows?.into_iter().flatten().map(|(bucket,)| bucket.0)),
                }
                if spans.iter().all(|span| buckets.contains(&self.bucket_of(span.first).0)) {
                    return Ok(spans);
                }
            }
        }
        spans.retain(|span| buckets.contains(&self.bucket_of(span.first).0));
        Ok(spans)
    }

    /// Shows `wants_more` the query's readings in order, for as long as it does.
    async fn visit(
        &self,
        query: &RangeQuery,
        deletions: &Deletions,
        (mut next, mut extents): (Option<Vec<Extent>>, Extents<'_>),
        mut wants_more: impl FnMut(&MetricName, &Cell) -> bool,
    ) -> Result<(), Error> {
        let is_shown = |(metric, cell): &&(MetricName, Cell)| {
            query.metrics.wants(metric) && cell.is_live(self.now) && !deletions.cover(cell)
        };
        let mut at_once = 1;
        while let Some(found) = next {
            let spans = live_spans(&found, query.remaining(), deletions, query.order);
            let mut spans = self.with_metrics_of(query, spans).await?.into_iter();
            while spans.len() > 0 {
                let begun =
                    Vec::from_iter(spans.by_ref().take(at_once).map(|span| Span::begin(self, query, span)));
                for (mut cells, mut span) in try_join_all(begun).await? {
                    while let Some(page) = cells {
                        if !page.iter().filter(is_shown).all(|(metric, cell)| wants_more(metric, cell)) {
                            return Ok(());
                        }
                        cells = span.next().await?;
                    }
                }
                at_once = MOST_SPANS_AT_ONCE.min(2 * at_once);
            }
            next = extents.next().await?;
        }
        Ok(())
    }
}

/// A read of one span of one partition.
struct Span<'a> {
    request: &'a Request<'a>,
    /// With the part being read as its times, and the last row read as its cursor.
    query: RangeQuery,
    pages: Option<Pages<'a, Box<dyn SerializeRow + Send + Sync>>>,
    parts: Halves,
}

impl<'a> Span<'a> {
    async fn begin(
        request: &'a Request<'a>,
        query: &RangeQuery,
        times: TimeRange,
    ) -> Result<(Option<Cells>, Self), Error> {
        let mut span = Self {
            request,
            query: query.clone(),
            pages: None,
            parts: Halves::new(times.first.micros(), times.last.micros(), query.order),
        };
        Ok((span.next().await?, span))
    }

    async fn next(&mut self) -> Result<Option<Cells>, Error> {
        loop {
            let Some(pages) = self.pages.as_mut().filter(|pages| pages.has_more()) else {
                let Some((first, last)) = self.parts.next() else { return Ok(None) };
                self.query.times =
                    TimeRange { first: Timestamp::from_micros(first), last: Timestamp::from_micros(last) };
                self.pages = Some(self.select());
                continue;
            };
            let TimeRange { first, last } = self.query.remaining();
            match pages.next::<Row>().await {
                Ok(rows) => return self.take(rows.unwrap_or_default()).map(Some),
                Err(_) if pages.was_too_costly && self.parts.halve(first.micros(), last.micros()) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn select(&self) -> Pages<'a, Box<dyn SerializeRow + Send + Sync>> {
        let (request, RangeQuery { device, metrics, times, order, limit, .. }) = (self.request, &self.query);
        let (device, bucket, first, last) =
            (device.to_string(), request.bucket_of(times.first), split(times.first), split(times.last));
        // Cassandra can pick out one metric. Several are picked here.
        let (statement, values): (_, Box<dyn SerializeRow + Send + Sync>) =
            match metrics.0.first().filter(|_| metrics.0.len() == 1) {
                Some(metric) => (
                    &request.statements.history_of_metric,
                    Box::new((device, bucket, first.0, last.0, metric.to_string())),
                ),
                None => (&request.statements.history, Box::new((device, bucket, first.0, last.0))),
            };
        request.pages(statement.get(*order), values, FIRST_PAGE_ROWS.min(limit + 2))
    }

    fn take(&mut self, rows: Vec<Row>) -> Result<Cells, Error> {
        let mut cells = Cells::with_capacity(rows.len());
        for (millis, micros, metric, value, stamp) in rows {
            let (time, metric) = (join(millis, micros), metric.parse().map_err(malformed)?);
            if self.query.remaining().contains(time) && !self.query.was_sent(time, &metric) {
                cells.push((metric, value.into_cell(time, stamp)?));
            }
        }
        if let Some((metric, cell)) = cells.last() {
            self.query.after = Some((cell.time, metric.clone()));
        }
        Ok(cells)
    }
}
