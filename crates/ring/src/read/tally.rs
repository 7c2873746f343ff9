//! Aggregates. Replicas tally their own readings, so only the results cross the network. Where their digests
//! differ, the readings of those slices are merged as for any read.

use std::io;

use futures_util::{StreamExt, stream};
use longhaul_backend::{Error, Tallies, TallyQuery};
use longhaul_core::{Deletion, Deletions, KeyspaceName, RangeQuery, TimeRange, Timestamp};
use longhaul_store::{Reader, Wait};
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::layout::Range;
use crate::message::{Context, Failure};

const PARTS_AT_ONCE: usize = 8;
/// A replica then finishes its slice and answers, well within the call's time limit.
const MOST_READINGS: usize = 32 << 20;
/// A replica is slow once it has taken as long as sending this many readings would.
const PATIENCE_READINGS: usize = 500_000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AskTallies {
    keyspace: KeyspaceName,
    now: Timestamp,
    query: TallyQuery,
    /// The replica may have missed some.
    deletions: Vec<Deletion>,
    is_digested: bool,
}

impl Plan {
    pub(crate) async fn tally(&self, query: &TallyQuery) -> Result<Tallies, Failure> {
        let (mut buckets, mut all) =
            (self.buckets(&query.device, query.times, query.order), Tallies::none_yet(query.times));
        while let Some(marks) = buckets.next().await? {
            // Where every replica has all buckets, one question can span several.
            let in_a_part =
                if self.placement().is_full() { marks.len().div_ceil(PARTS_AT_ONCE).max(1) } else { 1 };
            let parts = Vec::from_iter(marks.chunks(in_a_part).map(|marks| {
                let times = marks[0].times.union(marks[marks.len() - 1].times).intersection(query.times);
                let part = self.tally_part(
                    TallyQuery { times, ..query.clone() },
                    marks[0].range,
                    &buckets.deletions,
                );
                async move { part.await.map(|part| (times, part)) }
            }));
            let mut parts = stream::iter(parts).buffered(PARTS_AT_ONCE);
            while let Some((times, part)) = parts.next().await.transpose()? {
                let is_whole = part.rest.is_empty();
                all.rest = query.times.intersection(if is_whole {
                    query.order.beyond(times)
                } else {
                    query.order.onward_from(part.rest)
                });
                all.merge(query.aggregate, part);
                if !is_whole || all.are_enough(query) {
                    return Ok(all);
                }
            }
        }
        all.rest = TimeRange::EMPTY;
        Ok(all)
    }

    async fn tally_part(
        &self,
        query: TallyQuery,
        range: Range,
        deletions: &Deletions,
    ) -> Result<Tallies, Failure> {
        let ask = AskTallies {
            keyspace: self.from.keyspace.clone(),
            now: self.now,
            query: query.clone(),
            deletions: deletions.within(query.times).collect(),
            is_digested: self.compares_replicas(),
        };
        let mut answers = Vec::from_iter(
            self.gather(&[range], ask, PATIENCE_READINGS).await?.into_iter().map(|(_, tallies)| tallies),
        );
        let rest = answers
            .iter()
            .map(|tallies| tallies.rest)
            .filter(|rest| !rest.is_empty())
            .fold(TimeRange::EMPTY, TimeRange::union);
        let mut agreed = answers.pop().expect("every level takes a replica");
        let is_reached = |slice: &TimeRange| !slice.overlaps(rest);
        // Replicas that show the same live readings would show just those if their cells were merged.
        let mut disputed = TimeRange::EMPTY;
        for (one, other) in answers.iter().flat_map(|answer| [(answer, &agreed), (&agreed, answer)]) {
            let differing = one
                .slices
                .iter()
                .filter(|(key, tally)| other.slices.get(key).is_none_or(|held| held.digest != tally.digest));
            disputed = differing
                .map(|((start, _), _)| query.slice_around(*start))
                .filter(is_reached)
                .fold(disputed, TimeRange::union);
        }
        if !answers.is_empty() {
            agreed.slices.retain(|(start, _), _| {
                !disputed.contains(*start) && is_reached(&query.slice_around(*start))
            });
        }
        agreed.rest = rest;
        let mut query = TallyQuery { times: disputed.intersection(query.times), ..query };
        while !query.times.is_empty() {
            let merged = query.answer_by_pages(|page| async move { self.history(&page).await }).await?;
            query.times = merged.rest;
            agreed.merge(query.aggregate, merged);
        }
        Ok(agreed)
    }
}

impl AskTallies {
    pub(crate) async fn serve(self, Context { node, charter, .. }: Context) -> Result<Tallies, Error> {
        let from = charter.destination(&self.keyspace)?;
        node.read_store(move |store| {
            self.answer(Reader { store, from: &from, owns: None, wait: Wait::ForDisk })
        })
        .await
    }

    fn answer(&self, reader: Reader<'_>) -> io::Result<Tallies> {
        let (query, mut tallies, mut seen) = (&self.query, Tallies::none_yet(self.query.times), 0);
        let mut visit = |times, may_stop: bool| {
            reader.visit_history(
                &RangeQuery { times, ..query.range() },
                (self.now, &self.deletions),
                |metric, run| {
                    query.add_run(&mut tallies, metric, &run, self.is_digested);
                    seen += run.count();
                    !may_stop || (seen < MOST_READINGS && !tallies.are_enough(query))
                },
            )
        };
        let mut rest = visit(query.times, true)?;
        if !rest.is_empty() {
            let slice = query.slice_around(query.order.start_of(rest));
            visit(rest.intersection(slice), false)?;
            rest = rest.intersection(query.order.beyond(slice));
        }
        tallies.rest = rest;
        Ok(tallies)
    }
}
