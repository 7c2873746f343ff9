//! A device's readings by series, for exports, with no work for each single reading. It serves the usual case, where
//! replicas agree and one set of them has plenty to give. All else is left to the pages of `history`.

use std::collections::BTreeMap;
use std::io;

use longhaul_backend::Error;
use longhaul_codec::Series;
use longhaul_core::{
    Deletion, KeyspaceName, MetricName, Order, PAGE_TEXT_BYTES, RangeQuery, TimeRange, Timestamp,
};
use longhaul_store::{Reader, Wait};
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::message::{Context, Failure};

/// With fewer in a bucket, it is quicker to ask for many buckets at once.
const LEAST_BUCKET_READINGS: usize = 2000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AskColumns {
    keyspace: KeyspaceName,
    now: Timestamp,
    query: RangeQuery,
    deletions: Vec<Deletion>,
}

/// The live readings up to `rest`. `None` if they are too large.
pub(crate) type Columns = Option<(Vec<Series>, TimeRange)>;

impl Plan {
    pub(crate) async fn columns(&self, query: &RangeQuery) -> Result<Option<(Vec<Series>, bool)>, Failure> {
        let (is_full, remaining) = (self.placement().is_full(), query.remaining());
        let mut buckets = self.buckets(&query.device, remaining, Order::OldestFirst);
        let marks = if is_full { Vec::new() } else { buckets.next().await?.unwrap_or_default() };
        let mut parts =
            Vec::from_iter(marks.iter().take(2).map(|mark| (mark.range, mark.times.intersection(remaining))));
        parts.extend(is_full.then_some((0, remaining)));
        // The first bucket may be the one that the last page has emptied.
        for (range, times) in parts {
            let deletions = buckets.deletions.within(times).collect();
            let ask = AskColumns {
                keyspace: self.from.keyspace.clone(),
                now: self.now,
                query: RangeQuery { times, ..query.clone() },
                deletions,
            };
            let answers = self.gather(&[range], ask, query.limit).await?;
            let Some(mut answers) =
                answers.into_iter().map(|(_, columns)| columns).collect::<Option<Vec<_>>>()
            else {
                break;
            };
            let rest = answers
                .iter()
                .map(|(_, rest)| *rest)
                .filter(|rest| !rest.is_empty())
                .fold(TimeRange::EMPTY, TimeRange::union);
            for (all, _) in &mut answers {
                all.retain_mut(|Series { cells, .. }| {
                    cells.truncate(cells.partition_point(|cell| cell.time < rest.first));
                    !cells.is_empty()
                });
            }
            let (agreed, _) = answers.pop().expect("every level takes a replica");
            let count: usize = agreed.iter().map(|series| series.cells.len()).sum();
            match (count, rest.is_empty()) {
                _ if answers.iter().any(|(other, _)| *other != agreed) => break,
                (_, true) if is_full => return Ok(Some((agreed, false))),
                (0, true) => {}
                (0, false) | (..LEAST_BUCKET_READINGS, true) => break,
                _ => return Ok(Some((agreed, true))),
            }
        }
        Ok(None)
    }
}

impl AskColumns {
    pub(crate) async fn serve(self, Context { node, charter, .. }: Context) -> Result<Columns, Error> {
        let from = charter.destination(&self.keyspace)?;
        node.read_store(move |store| {
            self.answer(Reader { store, from: &from, owns: None, wait: Wait::ForDisk })
        })
        .await
    }

    fn answer(&self, reader: Reader<'_>) -> io::Result<Columns> {
        let (query, mut found, mut count, mut text_bytes) =
            (&self.query, BTreeMap::<MetricName, Vec<_>>::new(), 0, 0);
        let rest = reader.visit_history(query, (self.now, &self.deletions), |metric, run| {
            let cells = found.entry(metric.clone()).or_default();
            run.add_to(cells);
            text_bytes +=
                cells[cells.len() - run.count()..].iter().map(|cell| cell.value.text_len()).sum::<usize>();
            count += run.count();
            count < query.limit && text_bytes < PAGE_TEXT_BYTES / 2
        })?;
        let series = found.into_iter().map(|(metric, mut cells)| {
            cells.drain(..usize::from(query.was_sent(cells[0].time, &metric)));
            Series { metric, cells: cells.into() }
        });
        Ok((text_bytes <= PAGE_TEXT_BYTES && count <= 4 * query.limit.max(100_000))
            .then(|| (series.collect(), rest)))
    }
}
