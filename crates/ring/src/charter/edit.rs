//! Edits of a charter. After an error, the edited copy is thrown away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use longhaul_backend::{Catalog, Change, Error, Keyspace, require};
use longhaul_codec::wire;
use longhaul_core::{KeyspaceName, Timestamp};

use super::{Charter, Epoch, Invitation, Member, Move, NodeId, Seat, State, Version};
use crate::layout::{Layout, Range};

const MAX_MEMBERS: usize = 256;

impl Charter {
    /// The first charter. It depends on nothing but the founders, so any of them may write it.
    pub fn found(founders: BTreeMap<NodeId, Seat>, ranges: Range) -> Self {
        let mut charter = Self {
            cluster: xxhash_rust::xxh3::xxh3_64(&wire::encode(&founders)),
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
        self.invitations
            .retain(|name, held| *name != seat.name && (replaces.is_none() || held.replaces != replaces));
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
                     first, or lower them with `longhaul keyspace alter`. For a dead node, `longhaul ring invite --replaces` \
                     adds one, and if all of {dc} is gone for good, run `longhaul recover --lost {dc}`",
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
        let is_gone = |dc: &String| {
            !remaining.contains_key(dc) && self.members.values().any(|member| member.seat.dc == *dc)
        };
        self.invitations.retain(|_, held| !is_gone(&held.dc));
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
