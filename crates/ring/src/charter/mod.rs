//! All that the nodes must agree on: who they are, the catalog and the layout. Raft orders its versions,
//! every node keeps the newest that it has seen, and every message says which that is.
//!
//! A change of layout takes three steps, and a replica refuses requests that were planned before the
//! step that it knows.
//!
//! ```text
//! step       reads   writes meet their level in   ends when
//! fetching   old     old and new                  each new owner has fetched from all the old ones
//! switched   new     old and new                  each old owner knows it, and so serves no more reads
//! settled    new     new
//! ```

mod edit;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;
use std::sync::Arc;

use longhaul_backend::{Catalog, Error};

use longhaul_core::{KeyspaceName, Timestamp};
use longhaul_store::Destination;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::layout::{Layout, Placement};

const MOST_VOTERS: usize = 5;
const DEFAULT_REPLICAS: usize = 3;

/// Drawn at random when a data directory is made, so a wiped node is another node.
pub type NodeId = u64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    pub cluster: u64,
    pub version: Version,
    /// The version that last changed where some keyspace is read or written.
    pub layout_since: Version,
    /// Those who begin this epoch's Raft group.
    pub(crate) first_voters: BTreeSet<NodeId>,
    pub catalog: Arc<Catalog>,
    pub members: BTreeMap<NodeId, Member>,
    /// By the name of the node that may join.
    pub invitations: BTreeMap<String, Invitation>,
    pub layout: Layout,
    pub next: Option<Move>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub epoch: Epoch,
    pub index: u64,
}

/// The life of one Raft group. A recovery begins the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch {
    pub number: u32,
    /// Tells two recoveries of one epoch apart.
    by: NodeId,
}

/// What a node's config says of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub name: String,
    pub dc: String,
    pub rack: String,
    pub capacity: NonZeroU16,
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub seat: Seat,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Active,
    /// It serves until others have its data.
    Leaving,
    /// An operator has said that it is gone for good. Nobody waits for it or listens to it.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invitation {
    pub dc: String,
    pub replaces: Option<NodeId>,
    pub expires: Timestamp,
    /// The hash of the join token's certificate. `None` for a node that has its own certificate already.
    pub token: Option<[u8; 32]>,
    /// The hash of the one key that the token has been used for.
    pub key: Option<[u8; 32]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub layout: Layout,
    pub has_switched: bool,
}

impl Seat {
    pub fn new(name: &str, dc: &str, address: &str) -> Self {
        let (rack, capacity) = ("default".into(), const { NonZeroU16::new(100).unwrap() });
        Self { name: name.into(), dc: dc.into(), rack, capacity, address: address.into() }
    }

    /// For lists, in which `eu-10` follows `eu-9`.
    pub fn order(&self) -> (&str, usize, &str) {
        (&self.dc, self.name.len(), &self.name)
    }
}

impl Charter {
    pub fn reading(&self) -> &Layout {
        self.next.as_ref().filter(|next| next.has_switched).map_or(&self.layout, |next| &next.layout)
    }

    pub(crate) fn layouts(&self) -> impl Iterator<Item = &Layout> {
        [&self.layout].into_iter().chain(self.next.as_ref().map(|next| &next.layout))
    }

    /// The placements in each of which a write must meet its level.
    pub(crate) fn writing(&self, keyspace: &KeyspaceName) -> SmallVec<Placement<'_>, 2> {
        self.layouts().map(|layout| layout.placement(keyspace)).collect()
    }

    pub(crate) fn destination(&self, keyspace: &KeyspaceName) -> Result<Destination, Error> {
        Ok(Destination { keyspace: keyspace.clone(), bucket: self.catalog.keyspace(keyspace)?.bucket })
    }

    /// A member that is not lost.
    pub fn seat(&self, node: NodeId) -> Option<&Seat> {
        self.members.get(&node).filter(|member| member.state != State::Lost).map(|member| &member.seat)
    }

    /// The members that are not lost.
    pub fn seats(&self) -> impl Iterator<Item = (NodeId, &Seat)> {
        self.members.keys().filter_map(|&node| Some((node, self.seat(node)?)))
    }

    pub(crate) fn nodes(&self) -> Vec<NodeId> {
        self.seats().map(|(node, _)| node).collect()
    }

    pub fn named(&self, name: &str) -> Result<NodeId, Error> {
        let found = self.seats().find(|(_, seat)| seat.name == name);
        found.map(|(node, _)| node).ok_or_else(|| Error::Missing(format!("node {name:?}")))
    }

    pub fn name_of(&self, node: NodeId) -> &str {
        self.members.get(&node).map_or("a former node", |member| &member.seat.name)
    }

    /// A member's state, in a word.
    pub fn standing(&self, node: NodeId) -> &'static str {
        match self.members[&node].state {
            State::Active if !self.reading().has(node) && self.layouts().any(|layout| layout.has(node)) => {
                "joining"
            }
            State::Active => "active",
            State::Leaving => "leaving",
            State::Lost => "lost",
        }
    }

    pub(crate) fn default_replicas(&self) -> BTreeMap<String, u32> {
        let count = |seat: &Seat| self.active_in(&seat.dc).min(DEFAULT_REPLICAS) as u32;
        self.active().map(|(_, seat)| (seat.dc.clone(), count(seat))).collect()
    }

    /// The keyspaces that have more replicas than nodes somewhere, as a recovery may leave them.
    pub(crate) fn shortages(&self) -> Vec<(KeyspaceName, String)> {
        let mut shortages = Vec::new();
        for (name, keyspace) in &self.catalog.keyspaces {
            for (dc, &replicas) in &keyspace.replicas {
                let nodes = self.active_in(dc);
                if nodes < replicas as usize {
                    let problem = format!(
                        "the keyspace {name:?} has {replicas} replicas in {dc}, and nodes for {nodes}: add nodes, or lower them"
                    );
                    shortages.push((name.clone(), problem));
                }
            }
        }
        shortages
    }

    /// The nodes that the change of layout waits for.
    pub(crate) fn movers(&self) -> BTreeSet<NodeId> {
        let mut pairs = Vec::new();
        for (keyspace, new) in self.next.iter().flat_map(|next| next.layout.placements()) {
            let pair = (self.layout.placement(keyspace), new);
            if pair.0 != pair.1 && !pairs.contains(&pair) {
                pairs.push(pair);
            }
        }
        pairs
            .iter()
            .flat_map(|(old, new)| old.touched_by(new))
            .filter(|&node| self.seat(node).is_some())
            .collect()
    }

    /// An odd number of active members, spread over the datacenters and then their racks. Among equals,
    /// those with the lower `rank` come first, and those with none are left out.
    pub(crate) fn choose_voters<R: Ord>(&self, rank: impl Fn(NodeId) -> Option<R>) -> BTreeSet<NodeId> {
        let mut open = Vec::from_iter(self.active().filter(|(node, _)| rank(*node).is_some()));
        let mut chosen = Vec::<(NodeId, &Seat)>::new();
        for _ in 0..(open.len().min(MOST_VOTERS).saturating_sub(1) | 1).min(open.len()) {
            open.sort_by_key(|&(node, seat)| {
                let near = || chosen.iter().filter(|(_, other)| other.dc == seat.dc);
                (
                    near().count(),
                    near().filter(|(_, other)| other.rack == seat.rack).count(),
                    rank(node),
                    &seat.name,
                )
            });
            chosen.push(open.remove(0));
        }
        chosen.into_iter().map(|(node, _)| node).collect()
    }

    fn active(&self) -> impl Iterator<Item = (NodeId, &Seat)> {
        self.members
            .iter()
            .filter(|(_, member)| member.state == State::Active)
            .map(|(node, member)| (*node, &member.seat))
    }

    fn active_in(&self, dc: &str) -> usize {
        self.active().filter(|(_, seat)| seat.dc == dc).count()
    }
}
