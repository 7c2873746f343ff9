//! Moving data when the layout changes: fetching what this node gains, and later shedding what it lost.
//! One task does both, so the two never overlap.

use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::{Error, Streaming};
use longhaul_core::{KeyspaceName, TimeRange};
use longhaul_store::Table;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::charter::Version;
use crate::hints::Addressee;
use crate::layout::RangeSet;
use crate::message::{Context, Failure};
use crate::node::Node;
use crate::repair::Scope;
use crate::{Charter, NodeId, Placement};

const TRY_EVERY: Duration = Duration::from_secs(1);

/// The layout that the node is fetching for, or has. A restart begins again, and moves only what is missing.
#[derive(Default)]
pub(crate) struct Handover(Mutex<Option<(Version, Streaming)>>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AskProgress;

/// That a node answers at all shows that it knows the caller's step.
#[derive(Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) has_fetched: bool,
    /// Whether it has hints that are the only copy, or that a node which is up still needs.
    pub(crate) has_hints: bool,
}

struct Step<'a> {
    keyspace: &'a KeyspaceName,
    source: NodeId,
    ranges: Arc<RangeSet>,
}

impl Handover {
    pub(crate) fn progress(&self, charter: &Charter) -> Option<Streaming> {
        self.0.lock().filter(|(layout, _)| *layout == charter.layout_since).map(|(_, streaming)| streaming)
    }

    fn is_done(&self, charter: &Charter) -> bool {
        self.progress(charter).is_some_and(|streaming| streaming.steps_done == streaming.steps)
    }

    fn advance(&self, advance: impl FnOnce(&mut Streaming)) {
        if let Some((_, streaming)) = &mut *self.0.lock() {
            advance(streaming);
        }
    }
}

impl Node {
    pub(crate) async fn keep_handing_over(self: Arc<Self>) {
        loop {
            let (charter, mut has_failed) = (self.charter().ok(), false);
            if let Some(charter) = &charter {
                let is_fetching = charter.next.as_ref().is_some_and(|next| !next.has_switched)
                    && !self.handover.is_done(charter);
                let result = match &charter.next {
                    Some(_) if is_fetching => self.fetch_gains(charter).await,
                    None if self.record.get().has_strays => self.shed_strays(charter).await,
                    _ => Ok(()),
                };
                has_failed = self.tasks.report("move data", result).is_none();
            }
            if has_failed || charter.is_none_or(|charter| self.record.get().has_layout_of(&charter)) {
                self.pause(TRY_EVERY).await;
            }
        }
    }

    async fn fetch_gains(self: &Arc<Self>, charter: &Arc<Charter>) -> Result<(), Error> {
        let steps = self.steps(charter);
        // Under one layout, the steps change only in number: a source is lost, or a keyspace is made.
        let begun = self
            .handover
            .progress(charter)
            .filter(|begun| begun.steps == steps.len())
            .unwrap_or(Streaming { steps: steps.len(), ..Streaming::default() });
        *self.handover.0.lock() = Some((charter.layout_since, begun));
        for step in &steps[begun.steps_done..] {
            match self.take_step(charter, step).await {
                Ok(()) => self.handover.advance(|streaming| streaming.steps_done += 1),
                Err(Failure::Outdated) => break,
                Err(failure) => return Err(failure.at(step.source, charter)),
            }
        }
        Ok(())
    }

    async fn take_step(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        Step { keyspace, source, ranges }: &Step<'_>,
    ) -> Result<(), Failure> {
        self.pull_deletions(charter, *source, keyspace).await?;
        for table in Table::ALL {
            // Lapsed cells move too, since they may mask what another old owner has.
            let scope = Scope {
                keyspace: (*keyspace).clone(),
                table,
                ranges: ranges.clone(),
                times: TimeRange::ALL,
                lapsed_by: TimeRange::EMPTY.last,
            };
            self.pull(charter, *source, scope, &|count| {
                self.handover.advance(|streaming| streaming.readings += count)
            })
            .await?;
        }
        Ok(())
    }

    /// A new owner fetches from every old one, so no more of a range's owners lack a write than did before.
    /// Where copies get fewer, that is not enough for levels to overlap, and those who stay fetch too.
    /// Near sources come first, which leaves little to move from far ones.
    fn steps<'a>(&self, charter: &'a Charter) -> Vec<Step<'a>> {
        let (mut steps, mut known) = (Vec::new(), Vec::<(_, Vec<(NodeId, Arc<RangeSet>)>)>::new());
        for (keyspace, new) in charter.next.iter().flat_map(|next| next.layout.placements()) {
            let pair = (charter.layout.placement(keyspace), new);
            let index = known.iter().position(|(held, _)| *held == pair).unwrap_or_else(|| {
                known.push((pair.clone(), self.sources(&pair.0, &pair.1)));
                known.len() - 1
            });
            let sources = known[index].1.iter().filter(|(source, _)| charter.seat(*source).is_some());
            steps.extend(sources.map(|(source, ranges)| Step {
                keyspace,
                source: *source,
                ranges: ranges.clone(),
            }));
        }
        // Each node has an order of its own, so that they do not all call on one source.
        steps.sort_by_key(|step| {
            (charter.members[&step.source].seat.dc != self.settings.seat.dc, step.source ^ self.id)
        });
        steps
    }

    fn sources<'a>(&self, old: &Placement<'a>, new: &Placement<'a>) -> Vec<(NodeId, Arc<RangeSet>)> {
        let shrinks = old.shrinks_to(new);
        let gained = Vec::from_iter(
            new.all_ranges().map(|range| new.owns(self.id, range) && (shrinks || !old.owns(self.id, range))),
        );
        let of = |source| {
            (
                source,
                Arc::new(old.ranges_where(|range| gained[usize::from(range)] && old.owns(source, range))),
            )
        };
        old.nodes()
            .filter(|&node| node != self.id && gained.contains(&true))
            .map(of)
            .filter(|(_, ranges)| !ranges.is_empty())
            .collect()
    }

    /// The layout has settled, so the new owners have all this, and no read is sent here for it.
    async fn shed_strays(self: &Arc<Self>, charter: &Arc<Charter>) -> Result<(), Error> {
        let (id, settled, Ok(now)) = (self.id, charter.clone(), self.expiry_time()) else { return Ok(()) };
        let owns = move |keyspace: &KeyspaceName, token| {
            let placed = settled.layout.placement(keyspace);
            !settled.catalog.keyspaces.contains_key(keyspace) || placed.owns(id, placed.range_of(token))
        };
        let shed = async {
            self.in_store(move |store| store.begin_shedding(owns, now)).await?;
            while self.record.get().has_layout_of(charter)
                && self.in_store(move |store| store.shed_once(now)).await?
            {}
            Ok::<_, Error>(())
        };
        let shed = shed.await;
        self.in_store(|store| {
            store.stop_shedding();
            Ok(())
        })
        .await
        .and(shed)?;
        let charter = charter.clone();
        self.note(move |record| record.has_strays &= !record.has_layout_of(&charter)).await;
        Ok(())
    }
}

impl AskProgress {
    pub(crate) async fn serve(self, Context { node, charter, .. }: Context) -> Result<Progress, Error> {
        let up = node.up(&charter);
        let is_needed =
            |to: &Addressee| *to == Addressee::Anyone || up.iter().any(|&other| to.includes(other, &charter));
        Ok(Progress {
            has_fetched: node.handover.is_done(&charter),
            has_hints: node.hints.waiting().keys().any(is_needed),
        })
    }
}
