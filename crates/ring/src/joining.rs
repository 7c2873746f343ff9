//! How a node with an empty data directory becomes a member.
//!
//! It founds a cluster only when every founder answers and none has a charter, so no set of wiped nodes
//! can begin a second cluster while one node of the first is merely out of reach. Otherwise it needs an
//! invitation.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use longhaul_backend::{Error, require};
use longhaul_codec::wire::encode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::message::Message;
use crate::node::Node;
use crate::peers::decode;
use crate::{Charter, Lane, NodeId, Seat, Settings};

const TRY_EVERY: Duration = Duration::from_millis(500);
/// An admission waits for Raft.
const INTRODUCTION_TIMEOUT: Duration = Duration::from_secs(15);

/// Why the node serves nothing.
#[derive(Default)]
pub(crate) struct Outside {
    reason: Mutex<Option<String>>,
    is_impostor: AtomicBool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Welcome {
    /// The receiver has no charter either.
    Unfounded(NodeId, Seat),
    Admitted(Arc<Charter>),
    Refused(String),
}

impl Outside {
    pub(crate) fn reason(&self) -> String {
        self.reason.lock().clone().unwrap_or_else(|| "the node is looking for its cluster".into())
    }

    pub(crate) fn is_impostor(&self) -> bool {
        self.is_impostor.load(Ordering::Relaxed)
    }

    /// The only founder of a cluster that has grown since was wiped, and has founded another.
    pub(crate) fn meet_older_cluster(&self, caller: &str) {
        if !self.is_impostor.swap(true, Ordering::Relaxed) {
            self.explain(format!(
                "this node has lost its data, and {caller} is in the cluster that it belonged to: stop it, set `ring.seeds` in \
                 place of `ring.founders`, empty its data directory, and run `longhaul ring replace`"
            ));
        }
    }

    fn explain(&self, reason: String) {
        if self.reason.lock().replace(reason.clone()).as_ref() != Some(&reason) {
            tracing::warn!("{reason}");
        }
    }
}

impl Node {
    /// Ends once the node is a member, and the charter says of it what its config does.
    pub(crate) async fn settle_in(self: Arc<Self>) {
        while self.record.get().charter.is_none() {
            self.pause(TRY_EVERY).await;
            self.meet_the_cluster().await;
        }
        let seat = &self.settings.seat;
        while self.charter().is_ok_and(|charter| charter.seat(self.id) != Some(seat)) {
            let amended = self
                .amend(|charter| {
                    charter.reseat(self.id, seat.clone());
                    Ok(())
                })
                .await;
            self.tasks.report("tell the cluster of this node's new address, rack or capacity", amended);
            self.pause(TRY_EVERY).await;
        }
    }

    /// Tries once to get a charter if there is none, and then greets every member.
    pub(crate) async fn meet_the_cluster(self: &Arc<Self>) {
        if self.record.get().charter.is_none() {
            match self.find_charter().await {
                Ok(charter) => drop(self.adopt(charter).await),
                Err(reason) if self.record.get().charter.is_none() => self.outside.explain(reason),
                Err(_) => {}
            }
        }
        if let Ok(charter) = self.charter() {
            self.greet(&charter, charter.nodes()).await;
        }
    }

    async fn find_charter(&self) -> Result<Arc<Charter>, String> {
        let Settings { seat, founders, seeds, ranges, .. } = &self.settings;
        let (mut fresh, mut refusal, mut absent) =
            (BTreeMap::from([(self.id, seat.clone())]), None, Vec::new());
        let others = Vec::from_iter(founders.iter().chain(seeds).filter(|&address| *address != seat.address));
        let calls = Vec::from_iter(others.iter().map(|address| self.introduce(address)));
        let answers = join_all(calls).await;
        for (address, answer) in others.into_iter().zip(answers) {
            match answer {
                Ok(Welcome::Admitted(charter)) if charter.seat(self.id).is_some() => return Ok(charter),
                Ok(Welcome::Unfounded(node, seat)) if founders.contains(address) => {
                    drop(fresh.insert(node, seat))
                }
                Ok(Welcome::Refused(reason)) => refusal = refusal.or(Some(reason)),
                Ok(_) => absent.push(format!("{address} (it is in no cluster)")),
                Err(cause) => absent.push(format!("{address} ({cause})")),
            }
        }
        let mut names = Vec::from_iter(fresh.values().map(|seat| seat.name.clone()));
        names.sort();
        match (refusal, names.windows(2).find(|pair| pair[0] == pair[1])) {
            (Some(reason), _) => Err(reason),
            (_, Some(pair)) => Err(format!("two founders are named {}", pair[0])),
            _ if absent.is_empty() && seeds.is_empty() => Ok(Arc::new(Charter::found(fresh, *ranges))),
            _ if absent.is_empty() => Err("the node has no data, and knows no other node: mount its data directory, or add one to `ring.seeds`".into()),
 _ => Err(format!("the node is in no cluster yet, and waits for {}", absent.join(", "))),
        }
    }

    async fn introduce(&self, address: &str) -> Result<Welcome, String> {
        let message = encode(&Message::Introduction(self.id, self.settings.seat.clone()));
        let answer =
            timeout(INTRODUCTION_TIMEOUT, self.host.call(address, None, Lane::Control, message)).await;
        decode(&answer.map_err(|_| "no answer")??)
    }

    pub(crate) async fn welcome(self: &Arc<Self>, node: NodeId, seat: Seat) -> Welcome {
        if self.record.get().charter.is_none() {
            return Welcome::Unfounded(self.id, self.settings.seat.clone());
        }
        self.let_in(node, seat)
            .await
            .map_or_else(|error| Welcome::Refused(error.to_string()), Welcome::Admitted)
    }

    async fn let_in(self: &Arc<Self>, node: NodeId, seat: Seat) -> Result<Arc<Charter>, Error> {
        let (charter, name, now) = (self.charter()?, &seat.name, self.clock.now()?);
        let is_member = |charter: &Charter| charter.seat(node).is_some_and(|held| held.name == *name);
        if is_member(&charter) {
            return Ok(charter);
        }
        let invitation =
            charter.invitation(name, now).filter(|held| held.token.is_none() || held.key.is_some());
        let invitation = invitation.ok_or_else(|| {
            Error::Invalid(if charter.named(name).is_ok() {
                format!(
                    "{name} has lost its data, and is not the node that the cluster knows. Mount its data directory if that is \
                     missing. If the data is gone for good, run `longhaul ring replace {name}` against another node"
                )
            } else {
                format!("{name} is not in the cluster: run `longhaul ring invite {name}`, and join with its token")
            })
        })?;
        require(invitation.dc == seat.dc, || {
            format!("{name} is invited to {}, and not to {}", invitation.dc, seat.dc)
        })?;
        self.require_dead(&charter, Vec::from_iter(invitation.replaces)).await?;
        let admit = |next: &mut Charter| {
            if is_member(next) {
                return Ok(());
            }
            require(next.invitations.get(name) == Some(invitation), || {
                format!("the invitation of {name} has changed")
            })?;
            next.admit(node, seat.clone(), invitation.replaces)
        };
        self.amend(admit).await
    }
}
