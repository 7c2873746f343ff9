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

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;
use std::sync::Arc;

use longhaul_backend::{Catalog, Change, Error, Keyspace, require};
use longhaul_codec::wire;
use longhaul_core::{KeyspaceName, Timestamp};
use longhaul_store::Destination;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::layout::{Layout, Placement, Range};

const MAX_MEMBERS: usize = 256;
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

/// Questions.
impl Charter {
    pub fn reading(&self) -> &Layout {
        self.next.as_ref().filter(|next| next.has_switched).map_or(&self.layout, |next| &next.layout)
    }

    pub(crate) fn layouts(&self) -> impl Iterator<Item = &Layout> {
        [&self.layout].into_iter().chain(self.next.as_ref().map(|next| &next.layout))
    }

    /// The placements in each of which a write must meet its level.
    pub(crate) fn writing(&self, keyspace: &KeyspaceName) -> SmallVec<[Placement<'_>; 2]> {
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

    /// The nodes that the change of layout waits for.
    pub fn movers(&self) -> BTreeSet<NodeId> {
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

/// Edits. After an error, the charter is thrown away.
impl Charter {
    /// The first charter. It depends on nothing but the founders, so any of them may write it.
    pub fn found(founders: BTreeMap<NodeId, Seat>, ranges: Range) -> Self {
        let mut bytes = Vec::new();
        wire::put(&mut bytes, &founders);
        let mut charter = Self {
            cluster: xxhash_rust::xxh3::xxh3_64(&bytes),
            version: Version::default(),
            layout_since: Version::default(),
            first_voters: BTreeSet::new(),
            catalog: Arc::default(),
            members: founders
                .into_iter()
                .map(|(node, seat)| (node, Member { seat, state: State::Active }))
                .collect(),
            invitations: BTreeMap::new(),
            layout: Layout::empty(ranges),
            next: None,
        };
        let default = Keyspace::new(KeyspaceName::default(), charter.default_replicas());
        charter.catalog =
            Arc::new(Catalog { keyspaces: [(default.name.clone(), default)].into(), ..Catalog::default() });
        charter.first_voters = charter.choose_voters(|_| Some(()));
        charter.replan();
        charter
    }

    /// Makes this edited copy of `before` its next version.
    pub(crate) fn follow(&mut self, before: &Self) {
        self.version.index = before.version.index + 1;
        // Nothing was planned for a new keyspace, so it outdates nothing.
        let step = |charter: &Self| charter.next.as_ref().map(|next| next.has_switched);
        if step(self) != step(before)
            || before.catalog.keyspaces.keys().any(|name| self.writing(name) != before.writing(name))
        {
            self.layout_since = self.version;
        }
    }

    pub(crate) fn change(&mut self, change: Change) -> Result<(), Error> {
        let placed = match &change {
            Change::CreateKeyspace(Keyspace { name, .. })
            | Change::AlterKeyspace { name, replicas: Some(_), .. } => Some(name.clone()),
            _ => None,
        };
        Arc::make_mut(&mut self.catalog).apply(change)?;
        let Some(name) = placed else { return Ok(()) };
        for (dc, &replicas) in &self.catalog.keyspaces[&name].replicas {
            let nodes = self.active_in(dc);
            require(nodes > 0, || format!("there is no datacenter {dc:?}: `longhaul ring` lists them"))?;
            require(nodes >= replicas as usize, || {
                format!("{replicas} replicas need as many nodes, and {dc} has {nodes}")
            })?;
        }
        self.replan();
        Ok(())
    }

    pub(crate) fn invite(&mut self, name: &str, invitation: Invitation, now: Timestamp) -> Result<(), Error> {
        self.require_free(name, invitation.replaces)?;
        self.invitations.retain(|_, held| held.expires > now);
        self.invitations.insert(name.into(), invitation);
        require(self.members.len() + self.invitations.len() <= MAX_MEMBERS, || {
            format!("the limit is {MAX_MEMBERS} nodes and invitations")
        })
    }

    pub(crate) fn invitation(&self, name: &str, now: Timestamp) -> Option<&Invitation> {
        self.invitations.get(name).filter(|invitation| invitation.expires > now)
    }

    pub fn admit(&mut self, node: NodeId, seat: Seat, replaces: Option<NodeId>) -> Result<(), Error> {
        self.require_free(&seat.name, replaces)?;
        self.invitations.remove(&seat.name);
        if let Some(replaced) = replaces.and_then(|replaced| self.members.get_mut(&replaced)) {
            replaced.state = State::Lost;
        }
        if let Some((_, other)) = self.seats().find(|(_, held)| held.address == seat.address) {
            return Err(Error::Invalid(format!("{} is the address of {} already", seat.address, other.name)));
        }
        self.members.insert(node, Member { seat, state: State::Active });
        self.replan();
        Ok(())
    }

    pub(crate) fn reseat(&mut self, node: NodeId, seat: Seat) {
        self.members.entry(node).and_modify(|member| member.seat = seat);
        self.replan();
    }

    pub(crate) fn retire(&mut self, node: NodeId, state: State) -> Result<(), Error> {
        let Some(member) = self.members.get_mut(&node).filter(|member| member.state != State::Lost) else {
            return Ok(());
        };
        let (was_active, Seat { name, dc, .. }) = (member.state == State::Active, member.seat.clone());
        member.state = state;
        let left = self.active_in(&dc);
        for keyspace in self.catalog.keyspaces.values().filter(|_| was_active) {
            let replicas = keyspace.replicas.get(&dc).map_or(0, |&count| count as usize);
            require(replicas <= left, || {
                format!(
                    "without {name}, {dc} would have {left} nodes for the {replicas} replicas of the keyspace {:?}: add a node \
                     first, or lower them with `longhaul keyspace alter`",
                    keyspace.name
                )
            })?;
        }
        self.replan();
        Ok(())
    }

    /// Takes the change of layout to its next step.
    pub fn advance(&mut self) {
        match self.next.take() {
            Some(Move { layout, has_switched: false }) => {
                self.next = Some(Move { layout, has_switched: true })
            }
            Some(Move { layout, has_switched: true }) => {
                self.layout = layout;
                self.replan();
            }
            None => {}
        }
    }

    /// Gives up on these nodes, however few remain. Keyspaces give up their replicas in a datacenter that has
    /// no node left, and keep their count in any other, so that no level is weakened there.
    pub(crate) fn lose(&mut self, lost: &[NodeId]) -> Result<(), Error> {
        self.members
            .iter_mut()
            .filter(|(node, _)| lost.contains(node))
            .for_each(|(_, member)| member.state = State::Lost);
        let remaining = self.default_replicas();
        require(!remaining.is_empty(), || "no active node would remain".into())?;
        for keyspace in Arc::make_mut(&mut self.catalog).keyspaces.values_mut() {
            keyspace.replicas.retain(|dc, _| remaining.contains_key(dc));
            if keyspace.replicas.is_empty() {
                keyspace.replicas = remaining.clone();
            }
        }
        self.replan();
        Ok(())
    }

    /// Makes this the first charter of a new Raft group.
    pub(crate) fn begin_epoch(&mut self, by: NodeId) {
        self.version = Version { epoch: Epoch { number: self.version.epoch.number + 1, by }, index: 0 };
        self.layout_since = self.version;
        self.first_voters = self.choose_voters(|_| Some(()));
    }

    fn require_free(&self, name: &str, replaces: Option<NodeId>) -> Result<(), Error> {
        match self.named(name) {
            Ok(holder) if Some(holder) != replaces => Err(Error::Exists(format!("the node {name:?}"))),
            _ => Ok(()),
        }
    }

    fn replan(&mut self) {
        let planned = self.reading().planned(&Vec::from_iter(self.active()), &self.catalog);
        self.layout.add_new_keyspaces(&planned);
        match &mut self.next {
            Some(Move { layout, has_switched: true }) => layout.add_new_keyspaces(&planned),
            // Until reads switch, the old layout has every write, so the aim of a move is free to change.
            next => *next = (planned != self.layout).then_some(Move { layout: planned, has_switched: false }),
        }
    }
}
