//! What an operator asks of the ring.

use std::sync::Arc;

use longhaul_backend::{Error, require};
use longhaul_core::{KeyspaceName, MICROS_PER_SECOND, Timestamp};
use serde::{Deserialize, Serialize};

use crate::message::{Context, Failure};
use crate::node::Node;
use crate::{Charter, Invitation, NodeId, Ring, State, check_name};

const INVITATION_MICROS: i64 = 24 * 3600 * MICROS_PER_SECOND;

/// What every node does when an operator asks. The answer is the number of readings that it fetched.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Chore {
    Compact,
    Repair,
}

impl Ring {
    /// Lets a node of this name join, and returns until when. It takes the datacenter of the one that it
    /// replaces, or else the only one, unless `dc` is given.
    pub async fn invite(
        &self,
        name: &str,
        dc: Option<&str>,
        replaces: Option<&str>,
        token: Option<[u8; 32]>,
    ) -> Result<Timestamp, Error> {
        let (node, charter, now) = (&self.0, self.charter()?, self.0.clock.now()?);
        let replaces = replaces.map(|name| charter.named(name)).transpose()?;
        let dcs = Vec::from_iter(charter.default_replicas().into_keys());
        let implied =
            replaces.map(|old| &charter.members[&old].seat.dc).or(dcs.first().filter(|_| dcs.len() == 1));
        let dc = dc.or(implied.map(String::as_str)).ok_or_else(|| {
            Error::Invalid(format!("name the node's datacenter: {}, or a new one", dcs.join(", ")))
        })?;
        require(replaces.is_none() || implied.is_some_and(|old| old == dc), || {
            "a node can replace only one of its own datacenter".into()
        })?;
        [name, dc].into_iter().try_for_each(check_name).map_err(Error::Invalid)?;
        node.require_dead(&charter, Vec::from_iter(replaces)).await?;
        let invitation = Invitation {
            dc: dc.into(),
            replaces,
            expires: now.plus_micros(INVITATION_MICROS),
            token,
            key: None,
        };
        node.amend(|next| next.invite(name, invitation.clone(), now)).await.map(|_| invitation.expires)
    }

    /// Spends a join token on one key, for good.
    pub async fn claim(&self, name: &str, token: [u8; 32], key: [u8; 32]) -> Result<Arc<Charter>, Error> {
        let now = self.0.clock.now()?;
        let claim = |next: &mut Charter| {
            let is_open =
                |held: &Invitation| held.token == Some(token) && held.key.is_none_or(|held| held == key);
            require(next.invitation(name, now).is_some_and(is_open), || {
                format!(
                    "this join token is used, replaced or more than a day old: `longhaul ring invite` makes another, unless {name} has joined"
                )
            })?;
            next.invitations.entry(name.into()).and_modify(|held| held.key = Some(key));
            Ok(())
        };
        self.0.amend(claim).await
    }

    /// Begins to move a node's data to the others. It leaves the cluster when they have it all.
    pub async fn decommission(&self, name: &str) -> Result<(), Error> {
        let (charter, node) = (self.charter()?, &self.0);
        let leaver = charter.named(name)?;
        require(!node.greet(&charter, vec![leaver]).await.is_empty(), || {
            format!("{name} is down: start it, or if it is gone for good, run `longhaul ring remove {name}`")
        })?;
        node.amend(|next| next.retire(leaver, State::Leaving)).await.map(drop)
    }

    /// Gives up on a dead node. Its partitions are copied anew from their other replicas.
    pub async fn remove(&self, name: &str) -> Result<(), Error> {
        let charter = self.charter()?;
        let lost = charter.named(name)?;
        self.0.require_dead(&charter, vec![lost]).await?;
        self.0.amend(|next| next.retire(lost, State::Lost)).await.map(drop)
    }

    /// Gives up on these nodes or whole datacenters, even if Raft's majority was among them. Returns the
    /// keyspaces that had replicas nowhere else, and so begin again empty.
    pub async fn recover(&self, names: &[String]) -> Result<Vec<KeyspaceName>, Error> {
        let (node, charter) = (&self.0, self.charter()?);
        // Whatever a survivor has served by, it knows, and so this node does too once all have answered.
        let answered = node.greet(&charter, charter.nodes()).await;
        let (charter, mut lost) = (self.charter()?, Vec::new());
        for name in names {
            let named = Vec::from_iter(
                charter
                    .members
                    .iter()
                    .filter(|(_, member)| [&member.seat.name, &member.seat.dc].contains(&name)),
            );
            require(!named.is_empty(), || format!("there is no node or datacenter {name:?}"))?;
            lost.extend(
                named.into_iter().map(|(node, _)| *node).filter(|&node| charter.seat(node).is_some()),
            );
        }
        node.require_dead(&charter, lost.clone()).await?;
        if let Some((_, seat)) =
            charter.seats().find(|(other, _)| !lost.contains(other) && !answered.contains(other))
        {
            return Err(Error::Unavailable(format!(
                "{} does not answer: every node must either be up or be named as lost",
                seat.name
            )));
        }
        let survives =
            |dc: &String| charter.seats().any(|(other, seat)| seat.dc == *dc && !lost.contains(&other));
        let keyspaces =
            charter.catalog.keyspaces.values().filter(|keyspace| !keyspace.replicas.keys().any(survives));
        let emptied = Vec::from_iter(keyspaces.map(|keyspace| keyspace.name.clone()));
        // A group that can still commit must not be left behind, or two histories would go on from here.
        let (_, voters) = node.consensus.leader_and_voters(charter.version.epoch);
        if 2 * voters.iter().filter(|voter| answered.contains(voter)).count() > voters.len() {
            match node.amend(|next| next.lose(&lost)).await {
                Err(Error::Unavailable(_)) => {}
                result => return result.map(|_| emptied),
            }
        }
        let mut next = Charter::clone(&*self.charter()?);
        next.lose(&lost)?;
        next.begin_epoch(node.id);
        let next = Arc::new(next);
        node.adopt(next.clone()).await?;
        node.greet(&next, next.nodes()).await;
        tracing::warn!("the cluster goes on without {}", names.join(", "));
        Ok(emptied)
    }

    /// Has every node fetch what it lacks from every other. Returns each one's name and count of readings.
    pub async fn repair(&self) -> Result<Vec<(String, u64)>, Error> {
        self.0.do_everywhere(Chore::Repair).await
    }
}

impl Node {
    pub(crate) async fn require_dead(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        nodes: Vec<NodeId>,
    ) -> Result<(), Error> {
        match self.greet(charter, nodes).await.first().map(|&node| charter.name_of(node)) {
            Some(name) => Err(Error::Invalid(format!(
                "{name} is up, so it is not lost: `longhaul ring decommission {name}` takes it out"
            ))),
            None => Ok(()),
        }
    }

    /// The nodes that are up do it even if others are down.
    pub(crate) async fn do_everywhere(self: &Arc<Self>, chore: Chore) -> Result<Vec<(String, u64)>, Error> {
        let charter = self.charter()?;
        let results = self.call_each(&charter, charter.nodes(), chore).await;
        let named = |(node, result): (NodeId, Result<u64, Failure>)| {
            Ok((charter.name_of(node).to_owned(), result.map_err(|failure| failure.at(node, &charter))?))
        };
        let mut done = results.into_iter().map(named).collect::<Result<Vec<_>, Error>>()?;
        done.sort();
        Ok(done)
    }
}

impl Chore {
    pub(crate) async fn serve(self, Context { node, .. }: Context) -> Result<u64, Error> {
        if matches!(self, Self::Repair) {
            return node.repair_now().await;
        }
        let now = node.expiry_time()?;
        if node.in_store(move |store| store.flush(now).map(|()| store.keeps_lapsed(now))).await? {
            // If a peer is down, what has lapsed stays on disk until it is back.
            let _ = node.repair_now().await;
        }
        node.in_store(move |store| store.compact(now)).await.map(|()| 0)
    }
}
