//! Raft's vote, log and snapshot, in one file. The log is a few entries long, and changes rarely.
//!
//! ```text
//! sealed "LHRF", version 1: epoch, vote, last purged entry, entries, snapshot
//! ```

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use longhaul_log::sealed::Format;
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::{
    EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf,
};
use openraft::{
    EntryPayload, LogState, RaftLogReader, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership,
};
use serde::{Deserialize, Serialize};

use super::{Proposal, Types};
use crate::Charter;
use crate::charter::Epoch;
use crate::durable::Keep;
use crate::node::Node;

pub(super) const FORMAT: Format = Format { magic: *b"LHRF", version: 1 };

/// The state machine: the last charter that was agreed in this epoch.
pub(super) type Agreed = Option<Arc<Charter>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Stored {
    epoch: Epoch,
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: Vec<EntryOf<Types>>,
    snapshot: Option<(SnapshotMetaOf<Types>, Agreed)>,
}

/// One epoch's view of the file.
#[derive(Clone)]
pub(super) struct Storage {
    pub(super) node: Arc<Node>,
    pub(super) epoch: Epoch,
}

#[derive(Clone)]
pub(super) struct Machine {
    storage: Storage,
    applied: SnapshotMetaOf<Types>,
    agreed: Agreed,
}

impl Storage {
    fn get(&self) -> Arc<Stored> {
        Some(self.node.consensus.file.get()).filter(|stored| stored.epoch == self.epoch).unwrap_or_default()
    }

    async fn save(&self, edit: impl FnOnce(&mut Stored) + Send + 'static) -> io::Result<()> {
        let (file, epoch) = (self.node.consensus.file.clone(), self.epoch);
        let save = move || {
            let mut is_current = true;
            file.update(|stored| {
                is_current = stored.epoch <= epoch;
                if stored.epoch < epoch {
                    *stored = Stored { epoch, ..Stored::default() };
                }
                edit(stored);
                if is_current { Keep::OnDisk } else { Keep::Nothing }
            })?;
            is_current.then_some(()).ok_or_else(|| io::Error::other("a recovery has ended this Raft group"))
        };
        self.node.tasks.on_disk(save).await.map_err(io::Error::other)
    }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.get().entries.iter().filter(|entry| range.contains(&entry.log_id.index)).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.get().vote)
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let Stored { purged, entries, .. } = &*self.get();
        Ok(LogState {
            last_purged_log_id: *purged,
            last_log_id: entries.last().map(|entry| entry.log_id).or(*purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, &vote: &VoteOf<Types>) -> io::Result<()> {
        self.save(move |stored| stored.vote = Some(vote)).await
    }

    async fn append<I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let entries = Vec::from_iter(entries);
        self.save(|stored| stored.entries.extend(entries)).await.map(|()| flushed.io_completed(Ok(())))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.save(move |stored| {
            stored.entries.retain(|entry| last.is_some_and(|last| entry.log_id.index <= last.index))
        })
        .await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.save(move |stored| {
            stored.entries.retain(|entry| entry.log_id.index > last.index);
            stored.purged = Some(last);
        })
        .await
    }
}

impl Machine {
    pub(super) fn new(storage: Storage) -> Self {
        let blank =
            || (SnapshotMeta { last_log_id: None, last_membership: StoredMembership::default() }, None);
        let (applied, agreed) = storage.get().snapshot.clone().unwrap_or_else(blank);
        Self { storage, applied, agreed }
    }

    async fn agree(&mut self, agreed: Agreed) -> io::Result<()> {
        self.agreed = agreed.clone();
        let Some(charter) = agreed else { return Ok(()) };
        self.storage.node.adopt(charter).await.map_err(io::Error::other)
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Agreed;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Agreed>> {
        let taken = (self.applied.clone(), self.agreed.clone());
        let keep_newer = move |stored: &mut Stored| {
            if stored.snapshot.as_ref().is_none_or(|(held, _)| held.last_log_id < taken.0.last_log_id) {
                stored.snapshot = Some(taken);
            }
        };
        self.storage.save(keep_newer).await?;
        Ok(Snapshot { meta: self.applied.clone(), snapshot: self.agreed.clone() })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Agreed;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    /// A proposal is a whole charter, and counts only if it follows the last one. So nodes of different
    /// releases cannot come to different results.
    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        while let Some((entry, responder)) = entries.try_next().await? {
            let (next_index, mut counts) =
                (self.agreed.as_ref().map_or(0, |agreed| agreed.version.index) + 1, false);
            match entry.payload {
                EntryPayload::Normal(Proposal(charter)) if charter.version.index == next_index => {
                    self.agree(Some(charter)).await?;
                    counts = true;
                }
                EntryPayload::Membership(membership) => {
                    self.applied.last_membership = StoredMembership::new(Some(entry.log_id), membership)
                }
                _ => {}
            }
            self.applied.last_log_id = Some(entry.log_id);
            responder.into_iter().for_each(|responder| responder.send(counts));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, agreed: Agreed) -> io::Result<()> {
        self.applied = meta.clone();
        self.agree(agreed).await?;
        self.build_snapshot().await.map(drop)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Agreed>>> {
        Ok(self.storage.get().snapshot.clone().map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }
}

#[cfg(test)]
mod tests {
    use openraft::impls::leader_id_adv::LeaderId;
    use openraft::{Entry, LogId, Membership, Vote};

    use super::*;

    /// Most of these bytes are laid out by openraft's types, which a new release of it might change.
    #[test]
    fn golden_raft_file() {
        let (log_id, membership) = (
            LogId::new(LeaderId { term: 2, node_id: 7 }, 9),
            Membership::new_with_defaults(vec![[7].into()], [7, 8]),
        );
        let meta = SnapshotMeta {
            last_log_id: Some(log_id),
            last_membership: StoredMembership::new(Some(log_id), membership.clone()),
        };
        let entries = [EntryPayload::Blank, EntryPayload::Membership(membership)]
            .map(|payload| Entry { log_id, payload })
            .into();
        let stored = Stored {
            epoch: Epoch::default(),
            vote: Some(Vote::new_committed(2, 7)),
            purged: Some(log_id),
            entries,
            snapshot: Some((meta, None)),
        };
        let bytes = FORMAT.seal(&stored);
        assert_eq!(hex::encode(&bytes), include_str!("../golden/raft.hex").trim());
        assert_eq!(FORMAT.seal(&FORMAT.unseal::<Stored>(&bytes).unwrap()), bytes);
    }
}
