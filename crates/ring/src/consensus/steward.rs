//! The leader's chores: keeping Raft's members those of the charter, taking a change of layout through its
//! steps, and letting go of nodes that hold nothing any more.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::Error;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::{ChangeMembers, EmptyNode};
use tokio::time::timeout;

use super::{AMEND_TIMEOUT, Raft};
use crate::handover::AskProgress;
use crate::node::Node;
use crate::{Charter, NodeId, State};

const LOOK_EVERY: Duration = Duration::from_millis(500);

impl Node {
    /// What fails here is tried again, and status shows what the cluster waits for.
    pub(crate) async fn keep_stewarding(self: Arc<Self>) {
        loop {
            self.pause(LOOK_EVERY).await;
            let Ok(charter) = self.charter() else { continue };
            let Some(raft) = self.consensus.raft_of(charter.version.epoch).ok().filter(Raft::is_leader)
            else {
                continue;
            };
            let _ = timeout(AMEND_TIMEOUT, self.align_raft(&raft, &charter)).await;
            let _ = self.advance_layout(&charter).await;
            let _ = self.dismiss(&charter).await;
        }
    }

    async fn align_raft(&self, raft: &Raft, charter: &Charter) {
        let membership = raft.metrics().borrow_watched().membership_config.membership().clone();
        let (voters, known) = (
            BTreeSet::from_iter(membership.voter_ids()),
            BTreeSet::from_iter(membership.nodes().map(|(node, _)| *node)),
        );
        let members = BTreeSet::from_iter(charter.nodes());
        // A voter that is down keeps its place, but no node is given one while it is down.
        let wanted = charter.choose_voters(|node| {
            (voters.contains(&node) || self.is_up(node)).then(|| !voters.contains(&node))
        });
        let is_sound = wanted.len() == charter.choose_voters(|_| Some(())).len()
            && 2 * wanted.iter().filter(|&&node| self.is_up(node)).count() > wanted.len();
        let change = if !members.is_subset(&known) {
            ChangeMembers::AddNodes(members.difference(&known).map(|&node| (node, EmptyNode {})).collect())
        } else if (wanted != voters || membership.get_joint_config().len() > 1) && is_sound {
            ChangeMembers::ReplaceAllVoters(wanted)
        } else if !known.is_subset(&(&members | &voters)) {
            ChangeMembers::RemoveNodes(&known - &(&members | &voters))
        } else {
            return;
        };
        let _ = raft.change_membership(change, true).await;
    }

    async fn advance_layout(self: &Arc<Self>, charter: &Arc<Charter>) -> Result<(), Error> {
        let Some(next) = &charter.next else { return Ok(()) };
        let answers = self.call_each(charter, Vec::from_iter(charter.movers()), AskProgress).await;
        if answers
            .into_iter()
            .all(|(_, progress)| progress.is_ok_and(|progress| next.has_switched || progress.has_fetched))
        {
            let advance = |next: &mut Charter| {
                if next.layout_since == charter.layout_since {
                    next.advance();
                }
                Ok(())
            };
            self.amend(advance).await?;
        }
        Ok(())
    }

    async fn dismiss(self: &Arc<Self>, charter: &Arc<Charter>) -> Result<(), Error> {
        let (_, voters) = self.consensus.leader_and_voters(charter.version.epoch);
        let holds_nothing =
            |charter: &Charter, node: NodeId| !charter.layouts().any(|layout| layout.has(node));
        for (&node, member) in &charter.members {
            if member.state == State::Active || voters.contains(&node) || !holds_nothing(charter, node) {
                continue;
            }
            if member.state == State::Lost
                || self.call(charter, node, AskProgress).await.is_ok_and(|progress| !progress.has_hints)
            {
                let remove = |next: &mut Charter| {
                    if holds_nothing(next, node) {
                        next.members.remove(&node);
                    }
                    Ok(())
                };
                self.amend(remove).await?;
                tracing::info!("{} has left the cluster", member.seat.name);
            }
        }
        Ok(())
    }
}
