//! Agreeing on the next charter, through Raft. Up to five members vote, and the others follow.
//! Nothing here is on the path of a read or a write.

mod network;
mod runtime;
mod steward;
mod storage;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use longhaul_backend::Error;
use longhaul_log::Disk;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Config, EmptyNode, ReadPolicy, SnapshotPolicy};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use crate::charter::Epoch;
use crate::durable::Durable;
use crate::message::Context;
use crate::node::Node;
use crate::{Charter, NodeId};
pub(crate) use network::{RaftAnswer, RaftCall};
use storage::{Machine, Storage, Stored};

/// Long enough for an election.
const AMEND_TIMEOUT: Duration = Duration::from_secs(10);
const MAJORITY_TIMEOUT: Duration = Duration::from_secs(2);
const TRY_EVERY: Duration = Duration::from_millis(50);
const LOOK_EVERY: Duration = Duration::from_secs(1);

openraft::declare_raft_types!(pub(crate) Types: D = Proposal, R = bool, NodeId = NodeId, Node = EmptyNode, AsyncRuntime = runtime::Replayable);

type Raft = openraft::Raft<Types, Machine>;

pub(crate) struct Consensus {
    file: Arc<Durable<Stored>>,
    running: Mutex<Option<(Epoch, Raft)>>,
    /// Changes through one node take turns, so that they do not undo each other's proposals.
    amending: tokio::sync::Mutex<()>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Proposal(Arc<Charter>);

/// Asks the leader to make this the next charter. `false` means that it certainly has not.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Propose(Proposal);

impl Consensus {
    pub(crate) fn open(disk: Arc<dyn Disk>, path: PathBuf, is_new: bool) -> io::Result<Self> {
        let file = Durable::open(disk, storage::FORMAT, path, is_new.then(Stored::default))?;
        Ok(Self { file, running: Mutex::default(), amending: Default::default() })
    }

    pub(crate) fn scrub(&self) -> io::Result<Option<String>> {
        self.file.scrub()
    }

    /// The leader as far as this node knows, and the voters.
    pub(crate) fn leader_and_voters(&self, epoch: Epoch) -> (Option<NodeId>, Vec<NodeId>) {
        let Ok(metrics) = self.raft_of(epoch).map(|raft| raft.metrics()) else { return (None, Vec::new()) };
        let metrics = metrics.borrow_watched();
        (metrics.current_leader, metrics.membership_config.voter_ids().collect())
    }

    pub(crate) async fn stop(&self) {
        let running = self.running.lock().take();
        if let Some((_, raft)) = running {
            let _ = raft.shutdown().await;
        }
    }

    fn raft_of(&self, epoch: Epoch) -> Result<Raft, Error> {
        let running = self.running.lock().clone().filter(|(running, _)| *running == epoch);
        running.map(|(_, raft)| raft).ok_or_else(|| Error::Unavailable("its Raft is not running".into()))
    }
}

impl Node {
    /// Agrees on an edit of the charter, and returns once the nodes that are up have the result.
    pub(crate) async fn amend(
        self: &Arc<Self>,
        edit: impl Fn(&mut Charter) -> Result<(), Error>,
    ) -> Result<Arc<Charter>, Error> {
        let (deadline, mut in_doubt, mut has_tried) = (Instant::now() + AMEND_TIMEOUT, None, false);
        let turn = self.consensus.amending.lock().await;
        let (before, agreed) = loop {
            let current = self.charter()?;
            if in_doubt.as_ref() == Some(&current) {
                break (current.clone(), current);
            }
            let mut next = Charter::clone(&current);
            edit(&mut next)?;
            if next == *current {
                return Ok(current);
            }
            next.follow(&current);
            let (next, (leader, voters)) =
                (Arc::new(next), self.consensus.leader_and_voters(current.version.epoch));
            // A node that the leader cannot reach, as at a new address, may not know who leads.
            let guess = fastrand::choice(self.up(&current))
                .filter(|_| std::mem::replace(&mut has_tried, true) && fastrand::bool());
            if let Some(leader) = guess.or(leader).filter(|&leader| self.is_up(leader)) {
                match self.call(&current, leader, Propose(Proposal(next.clone()))).await {
                    Ok(true) => break (current, next),
                    Ok(false) => {}
                    Err(_) => in_doubt = Some(next),
                }
            }
            if Instant::now() >= deadline {
                let (needed, up) =
                    (voters.len() / 2 + 1, voters.iter().filter(|&&voter| self.is_up(voter)).count());
                let outcome = if in_doubt.is_some() { "may yet take effect" } else { "was not made" };
                return Err(Error::Unavailable(format!(
                    "the change {outcome}: the voting nodes have not agreed, needed {needed}, alive {up}. Reads and writes go on. \
                     If nodes are lost for good, see `longhaul recover`"
                )));
            }
            self.pause(TRY_EVERY).await;
        };
        self.adopt(agreed.clone()).await?;
        drop(turn);
        self.greet(
            &agreed,
            self.up(&before).into_iter().filter(|&node| agreed.seat(node).is_some()).collect(),
        )
        .await;
        Ok(agreed)
    }

    /// Keeps the Raft of the charter's epoch running while this node is a member. A disk error stops it.
    pub(crate) async fn keep_consensus(self: Arc<Self>) {
        loop {
            let charter = self.charter().ok();
            let raft =
                charter.as_ref().and_then(|charter| self.consensus.raft_of(charter.version.epoch).ok());
            let state = raft.map(|raft| raft.metrics().borrow_watched().running_state.clone());
            if !matches!(state, Some(Ok(()))) {
                self.consensus.stop().await;
                if let Some(charter) = &charter {
                    let started = self.start_raft(charter).await;
                    self.tasks.report(
                        "take part in Raft",
                        state.unwrap_or(Ok(())).map_err(|error| error.to_string()).and(started),
                    );
                }
            } else {
                self.tasks.report("take part in Raft", Ok::<_, Error>(()));
            }
            if charter.map(|charter| charter.version.epoch)
                == self.charter().ok().map(|charter| charter.version.epoch)
            {
                self.pause(LOOK_EVERY).await;
            }
        }
    }

    async fn start_raft(self: &Arc<Self>, charter: &Charter) -> Result<(), String> {
        // In milliseconds, and slow enough for any link between datacenters.
        let config = Config {
            heartbeat_interval: 600,
            election_timeout_min: 1800,
            election_timeout_max: 3000,
            install_snapshot_timeout: 5000,
            enable_pre_vote: Some(true),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(4),
            max_in_snapshot_log_to_keep: 2,
            ..Config::default()
        };
        let (config, storage) = (
            config.validate().expect("valid settings"),
            Storage { node: self.clone(), epoch: charter.version.epoch },
        );
        let raft =
            Raft::new(self.id, Arc::new(config), storage.clone(), storage.clone(), Machine::new(storage))
                .await;
        let raft = raft.map_err(|error| error.to_string())?;
        *self.consensus.running.lock() = Some((charter.version.epoch, raft.clone()));
        if charter.first_voters.contains(&self.id) {
            // All first voters begin with the same entry, and one that has heard from another is refused.
            let _ = raft
                .initialize(BTreeMap::from_iter(
                    charter.first_voters.iter().map(|&voter| (voter, EmptyNode {})),
                ))
                .await;
        }
        Ok(())
    }
}

impl Propose {
    pub(crate) async fn serve(self, Context { node, charter, .. }: Context) -> Result<bool, Error> {
        let Ok(raft) = node.consensus.raft_of(self.0.0.version.epoch) else { return Ok(false) };
        // A leader that is cut off would keep the proposal, and might commit it long after its caller gave up.
        if self.0.0.version <= charter.version
            || !matches!(
                timeout(MAJORITY_TIMEOUT, raft.ensure_linearizable(ReadPolicy::ReadIndex)).await,
                Ok(Ok(_))
            )
        {
            return Ok(false);
        }
        raft.client_write(self.0)
            .await
            .map(|written| written.data)
            .map_err(|error| Error::Unavailable(error.to_string()))
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "charter {}", self.0.version.index)
    }
}
