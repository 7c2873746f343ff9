//! Which nodes hold which partitions.
//!
//! Tokens are cut into a fixed number of equal ranges. For each datacenter, and each count of replicas
//! that some keyspace wants there, a table lists the owners of every range.

mod assign;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use longhaul_backend::Catalog;
use longhaul_core::{Consistency, KeyspaceName, ReplicaCount, Shortfall, Token};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{NodeId, Seat};

pub type Range = u16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    ranges: Range,
    /// The replicas that each keyspace wants, by datacenter.
    keyspaces: BTreeMap<KeyspaceName, BTreeMap<String, u32>>,
    tables: BTreeMap<String, BTreeMap<u32, Arc<Table>>>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Table {
    nodes: Vec<NodeId>,
    /// The owners of each range. It is less than was wanted only if nodes were lost.
    width: usize,
    /// For each range in turn, `width` indexes into `nodes`.
    slots: Vec<u16>,
}

/// One keyspace's part of a layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement<'a> {
    ranges: Range,
    datacenters: SmallVec<(&'a str, u32, &'a Table), 4>,
}

/// Whether each range is in the set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RangeSet(Vec<bool>);

impl Layout {
    pub(crate) fn empty(ranges: Range) -> Self {
        Self { ranges, keyspaces: BTreeMap::new(), tables: BTreeMap::new() }
    }

    /// The balanced layout for these nodes and keyspaces that moves the least away from this one.
    pub(crate) fn planned(&self, nodes: &[(NodeId, &Seat)], catalog: &Catalog) -> Self {
        let mut planned = Self::empty(self.ranges);
        for keyspace in catalog.keyspaces.values() {
            planned.keyspaces.insert(keyspace.name.clone(), keyspace.replicas.clone());
            for (dc, &replicas) in &keyspace.replicas {
                planned.tables.entry(dc.clone()).or_default().entry(replicas).or_insert_with(|| {
                    let held = self.tables.get(dc).into_iter().flatten();
                    let nearest =
                        held.min_by_key(|(count, _)| count.abs_diff(replicas)).map(|(_, table)| &**table);
                    let nodes = Vec::from_iter(nodes.iter().copied().filter(|(_, seat)| seat.dc == *dc));
                    Arc::new(assign::assign(self.ranges, replicas as usize, &nodes, nearest))
                });
            }
        }
        planned
    }

    /// A new keyspace has no data to move, so it can take its place in any layout at once.
    pub(crate) fn add_new_keyspaces(&mut self, planned: &Self) {
        for (name, replicas) in &planned.keyspaces {
            if self.keyspaces.contains_key(name) {
                continue;
            }
            self.keyspaces.insert(name.clone(), replicas.clone());
            for (dc, count) in replicas {
                let tables = self.tables.entry(dc.clone()).or_default();
                tables.entry(*count).or_insert_with(|| planned.tables[dc][count].clone());
            }
        }
    }

    /// An unknown keyspace has no replicas.
    pub fn placement(&self, keyspace: &KeyspaceName) -> Placement<'_> {
        let replicas = self.keyspaces.get(keyspace).into_iter().flatten();
        let datacenters =
            replicas.map(|(dc, count)| (dc.as_str(), *count, &*self.tables[dc][count])).collect();
        Placement { ranges: self.ranges, datacenters }
    }

    pub(crate) fn placements(&self) -> impl Iterator<Item = (&KeyspaceName, Placement<'_>)> {
        self.keyspaces.keys().map(|name| (name, self.placement(name)))
    }

    pub(crate) fn has(&self, node: NodeId) -> bool {
        self.tables.values().flat_map(BTreeMap::values).any(|table| table.nodes.contains(&node))
    }
}

impl Table {
    fn owners(&self, range: Range) -> impl Iterator<Item = NodeId> + Clone {
        let row = &self.slots[usize::from(range) * self.width..][..self.width];
        row.iter().map(|&slot| self.nodes[usize::from(slot)])
    }

    fn is_full(&self) -> bool {
        self.width == self.nodes.len()
    }
}

impl Placement<'_> {
    pub fn range_of(&self, token: Token) -> Range {
        range_of(token, self.ranges.into()) as Range
    }

    pub fn all_ranges(&self) -> std::ops::Range<Range> {
        0..self.ranges
    }

    /// Ranges that stand for all: one, if all have the same owners.
    pub(crate) fn distinct_ranges(&self) -> std::ops::Range<Range> {
        if self.is_full() { 0..1 } else { self.all_ranges() }
    }

    pub fn owners(&self, range: Range) -> impl Iterator<Item = NodeId> + Clone {
        self.datacenters.iter().flat_map(move |(_, _, table)| table.owners(range))
    }

    pub fn owns(&self, node: NodeId, range: Range) -> bool {
        self.owners(range).any(|owner| owner == node)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.datacenters.iter().flat_map(|(_, _, table)| table.nodes.iter().copied())
    }

    pub(crate) fn has(&self, node: NodeId) -> bool {
        self.nodes().any(|held| held == node)
    }

    /// Whether each of its nodes holds every partition.
    pub(crate) fn is_full(&self) -> bool {
        self.datacenters.iter().all(|(_, _, table)| table.is_full())
    }

    pub(crate) fn owns_all(&self, node: NodeId) -> bool {
        self.datacenters.iter().any(|(_, _, table)| table.is_full() && table.nodes.contains(&node))
    }

    /// The copies of each partition.
    pub(crate) fn width(&self) -> usize {
        self.datacenters.iter().map(|(_, _, table)| table.width).sum()
    }

    /// The part of all partitions that each node holds, from 0 to 1.
    pub fn ownership(&self) -> BTreeMap<NodeId, f64> {
        let of_table = |table: &Table| {
            let mut counts = vec![0.0; table.nodes.len()];
            table.slots.iter().for_each(|&slot| counts[usize::from(slot)] += 1.0);
            Vec::from_iter(
                table.nodes.iter().zip(counts).map(|(&node, count)| (node, count / f64::from(self.ranges))),
            )
        };
        self.datacenters.iter().flat_map(|(_, _, table)| of_table(table)).collect()
    }

    /// Whether `next` keeps fewer copies in some datacenter.
    pub(crate) fn shrinks_to(&self, next: &Self) -> bool {
        let stays =
            |dc, width| next.datacenters.iter().any(|(name, _, table)| *name == dc && table.width >= width);
        !self.datacenters.iter().all(|(dc, _, table)| stays(*dc, table.width))
    }

    /// The nodes that gain or lose a range, or share one with a node that does.
    pub(crate) fn touched_by(&self, next: &Self) -> BTreeSet<NodeId> {
        let changed = self.all_ranges().filter(|&range| !self.owners(range).eq(next.owners(range)));
        changed.flat_map(|range| self.owners(range).chain(next.owners(range))).collect()
    }

    /// Whether the owners that `counts` picks meet `level`, for a coordinator in `local_dc`.
    pub(crate) fn check(
        &self,
        level: Consistency,
        local_dc: &str,
        range: Range,
        counts: &impl Fn(NodeId) -> bool,
    ) -> Result<(), Shortfall> {
        let counted = self.datacenters.iter().map(|&(dc, configured, table)| ReplicaCount {
            configured,
            alive: table.owners(range).filter(|&owner| counts(owner)).count() as u32,
            local: dc == local_dc,
        });
        level.check(counted.collect::<SmallVec<_, 4>>().iter().copied())
    }

    pub(crate) fn ranges_where(&self, is_in: impl FnMut(Range) -> bool) -> RangeSet {
        RangeSet(self.all_ranges().map(is_in).collect())
    }
}

impl RangeSet {
    pub(crate) fn holds(&self, token: Token) -> bool {
        self.0.get(range_of(token, self.0.len())) == Some(&true)
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.0.contains(&true)
    }
}

fn range_of(token: Token, ranges: usize) -> usize {
    ((u128::from(token.0) * ranges as u128) >> 64) as usize
}
