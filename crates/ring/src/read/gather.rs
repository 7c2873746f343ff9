//! Asking the fewest replicas that meet a level, and more when one fails or is slow.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use longhaul_core::Shortfall;
use smallvec::SmallVec;
use tokio::time::{Instant, timeout_at};

use super::Plan;
use crate::NodeId;
use crate::layout::Range;
use crate::message::{Call, Failure};
use crate::write::explain;

/// A replica is slow once it has taken this much longer than three of its usual round trips.
const LEAST_PATIENCE: Duration = Duration::from_millis(20);
const PATIENCE_A_READING: Duration = Duration::from_micros(2);

type Nodes = SmallVec<NodeId, 8>;

impl Plan {
    /// The answers of enough owners of each range. An answer counts for all that its node owns.
    pub(crate) async fn gather<C: Call>(
        &self,
        ranges: &[Range],
        call: C,
        readings: usize,
    ) -> Result<Vec<(NodeId, C::Answer)>, Failure> {
        let (node, charter) = (&self.node, &self.charter);
        let (mut spare, mut answered, mut prompt, mut slow) =
            (self.candidates(), Nodes::new(), Nodes::new(), Nodes::new());
        let (mut calls, mut answers, mut cause, mut due) =
            (FuturesUnordered::new(), Vec::new(), None, Instant::now());
        while self.choose(ranges, &[&answered], &[]).is_err() {
            let chosen = self
                .choose(ranges, &[&answered, &prompt], &spare)
                .or_else(|_| self.choose(ranges, &[&answered, &prompt, &slow], &spare));
            for asked in chosen.map_err(|shortfall| explain(shortfall, cause.as_ref()))? {
                spare.retain(|other| *other != asked);
                prompt.push(asked);
                due = due.max(
                    Instant::now()
                        + LEAST_PATIENCE
                        + 3 * node.gossip.latency(asked)
                        + PATIENCE_A_READING * readings as u32,
                );
                let call = call.clone();
                calls.push(async move { (asked, node.call(charter, asked, call).await) });
            }
            let next = if prompt.is_empty() || spare.is_empty() {
                Ok(calls.next().await)
            } else {
                timeout_at(due, calls.next()).await
            };
            let Ok(next) = next else {
                prompt.iter().for_each(|&late| {
                    node.gossip.note_latency(late, LEAST_PATIENCE + 3 * node.gossip.latency(late))
                });
                slow.append(&mut prompt);
                continue;
            };
            let (asked, result) = next.expect("the level rests on a call that is under way");
            [&mut prompt, &mut slow].into_iter().for_each(|nodes| nodes.retain(|other| *other != asked));
            match result {
                Ok(answer) => {
                    answered.push(asked);
                    answers.push((asked, answer));
                }
                Err(Failure::Outdated) => return Err(Failure::Outdated),
                Err(failure) => cause = cause.or_else(|| Some(failure.at(asked, charter))),
            }
        }
        Ok(answers)
    }

    /// Whether enough owners of the range are up.
    pub(super) fn can_read(&self, range: Range) -> bool {
        self.placement()
            .check(self.level, &self.node.settings.seat.dc, range, &|node| self.is_up(node))
            .is_ok()
    }

    fn is_up(&self, node: NodeId) -> bool {
        self.charter.seat(node).is_some() && self.node.is_up(node)
    }

    /// The keyspace's nodes that are up: this one, then those of its datacenter, each by speed.
    fn candidates(&self) -> Nodes {
        let node = &self.node;
        let is_far = |other| self.charter.seat(other).is_none_or(|seat| seat.dc != node.settings.seat.dc);
        let mut nodes: Nodes = self.placement().nodes().filter(|&other| self.is_up(other)).collect();
        nodes.sort_by_cached_key(|&other| (other != node.id, is_far(other), node.gossip.latency(other)));
        nodes
    }

    /// The nodes of `spare` that the `counted` ones need to meet the level in every range. Earlier ones are better.
    fn choose(&self, ranges: &[Range], counted: &[&Nodes], spare: &[NodeId]) -> Result<Nodes, Shortfall> {
        let (placement, dc, mut chosen) = (self.placement(), &self.node.settings.seat.dc, Nodes::new());
        for &range in ranges {
            let check = |chosen: &Nodes| {
                placement.check(self.level, dc, range, &|node| {
                    chosen.contains(&node) || counted.iter().any(|nodes| nodes.contains(&node))
                })
            };
            if check(&chosen).is_ok() {
                continue;
            }
            let settled = chosen.len();
            let owners: Nodes = spare
                .iter()
                .copied()
                .filter(|node| !chosen.contains(node) && placement.owns(*node, range))
                .collect();
            chosen.extend(owners);
            check(&chosen)?;
            for index in (settled..chosen.len()).rev() {
                let node = chosen.remove(index);
                if check(&chosen).is_err() {
                    chosen.insert(index, node);
                }
            }
        }
        Ok(chosen)
    }
}
