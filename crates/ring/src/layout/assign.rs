//! Giving one datacenter's ranges to its nodes: across racks, by capacity, and with few moves.

use std::cmp::Reverse;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Range, Table};
use crate::{NodeId, Seat};

struct Draft<'a> {
    nodes: &'a [(NodeId, &'a Seat)],
    /// For each node, the first node of its rack.
    racks: Vec<usize>,
    /// The most owners of one range in one rack.
    per_rack: usize,
    /// For each node, its fair number of ranges less those that it has.
    wants: Vec<i64>,
}

pub(super) fn assign(
    ranges: Range,
    replicas: usize,
    nodes: &[(NodeId, &Seat)],
    previous: Option<&Table>,
) -> Table {
    let width = replicas.min(nodes.len());
    let mut draft = Draft::new(ranges, width, nodes);
    let index_of = |owner| nodes.iter().position(|(node, _)| *node == owner);
    let mut rows = vec![Vec::new(); ranges.into()];
    for (row, range) in rows.iter_mut().zip(0..) {
        let held =
            Vec::from_iter(previous.into_iter().flat_map(|table| table.owners(range)).filter_map(index_of));
        draft.fill(row, width, range, held.iter().copied());
    }
    for (row, range) in rows.iter_mut().zip(0..) {
        draft.fill(row, width, range, 0..nodes.len());
    }
    // Each move takes a range from a node that has too many to one that has too few, so this ends.
    while rows.iter_mut().zip(0..).fold(false, |moved, (row, range)| draft.even_out(row, range) | moved)
        || draft.even_out_along_a_chain(&mut rows)
    {}
    let slots = rows.into_iter().flat_map(|mut row| {
        row.sort_unstable();
        row.into_iter().map(|node| node as u16)
    });
    Table { nodes: nodes.iter().map(|(node, _)| *node).collect(), width, slots: slots.collect() }
}

impl<'a> Draft<'a> {
    fn new(ranges: Range, width: usize, nodes: &'a [(NodeId, &'a Seat)]) -> Self {
        let first_of_rack =
            |seat: &Seat| nodes.iter().take_while(|(_, other)| other.rack != seat.rack).count();
        let racks = Vec::from_iter(nodes.iter().map(|(_, seat)| first_of_rack(seat)));
        let size = |rack: usize| racks.iter().filter(|&&other| other == rack).count();
        let room = |per_rack: usize| (0..nodes.len()).map(|rack| size(rack).min(per_rack)).sum::<usize>();
        let per_rack = (1..width).find(|&per_rack| room(per_rack) >= width).unwrap_or(width);

        // Sainte-Laguë's method, under which no node's share grows when another joins.
        let (mut wants, mut of_rack, ranges) =
            (vec![0; nodes.len()], vec![0; nodes.len()], i64::from(ranges));
        for _ in 0..ranges * width as i64 {
            let open = (0..nodes.len())
                .filter(|&node| wants[node] < ranges && of_rack[racks[node]] < ranges * per_rack as i64);
            let load = |node: usize, beside: usize| {
                (2 * wants[node] + 1) * i64::from(nodes[beside].1.capacity.get())
            };
            let node = open.min_by(|&a, &b| load(a, b).cmp(&load(b, a))).expect("the racks have room");
            wants[node] += 1;
            of_rack[racks[node]] += 1;
        }
        Self { nodes, racks, per_rack, wants }
    }

    fn fill(
        &mut self,
        row: &mut Vec<usize>,
        width: usize,
        range: Range,
        candidates: impl Iterator<Item = usize> + Clone,
    ) {
        while row.len() < width
            && let Some(node) = self.neediest(row, range, candidates.clone())
        {
            self.wants[node] -= 1;
            row.push(node);
        }
    }

    fn even_out(&mut self, row: &mut Vec<usize>, range: Range) -> bool {
        let mut givers = Vec::from_iter(row.iter().copied().filter(|&node| self.wants[node] < 0));
        givers.sort_by_key(|&node| self.wants[node]);
        givers.into_iter().any(|giver| {
            row.retain(|&node| node != giver);
            let takers = (0..self.nodes.len()).filter(|&node| self.wants[node] > 0);
            let owner = self.neediest(row, range, takers).unwrap_or(giver);
            self.wants[giver] += 1;
            self.wants[owner] -= 1;
            row.push(owner);
            owner != giver
        })
    }

    /// Racks may leave a node that has too many no range that a needy one can take. Then ranges pass along
    /// the shortest chain of nodes between the two.
    fn even_out_along_a_chain(&mut self, rows: &mut [Vec<usize>]) -> bool {
        let givers = (0..self.nodes.len()).filter(|&node| self.wants[node] < 0);
        // Each node that has been reached, with the moves that lead to it: a range, a giver and a taker.
        let mut reached = Vec::from_iter(givers.map(|giver| (giver, Vec::<(usize, usize, usize)>::new())));
        let mut next = 0;
        while let Some((giver, moves)) = reached.get(next).cloned() {
            if self.wants[giver] > 0 {
                for (range, giver, taker) in moves {
                    rows[range].iter_mut().filter(|owner| **owner == giver).for_each(|owner| *owner = taker);
                    self.wants[giver] += 1;
                    self.wants[taker] -= 1;
                }
                return true;
            }
            let unmoved =
                rows.iter().enumerate().filter(|(range, _)| moves.iter().all(|moved| moved.0 != *range));
            for (range, row) in unmoved.filter(|(_, row)| row.contains(&giver)) {
                let rest = Vec::from_iter(row.iter().copied().filter(|&owner| owner != giver));
                for taker in (0..self.nodes.len()).filter(|&taker| self.fits(&rest, taker)) {
                    if reached.iter().all(|(node, _)| *node != taker) {
                        reached.push((taker, [&moves[..], &[(range, giver, taker)]].concat()));
                    }
                }
            }
            next += 1;
        }
        false
    }

    fn fits(&self, row: &[usize], node: usize) -> bool {
        let in_rack = row.iter().filter(|&&owner| self.racks[owner] == self.racks[node]).count();
        !row.contains(&node) && in_rack < self.per_rack
    }

    /// Ties fall by a hash, so that a node shares ranges with many others, and a lost one is rebuilt from all.
    fn neediest(
        &self,
        row: &[usize],
        range: Range,
        candidates: impl Iterator<Item = usize>,
    ) -> Option<usize> {
        let fitting = candidates.filter(|&node| self.fits(row, node));
        fitting.min_by_key(|&node| {
            (Reverse(self.wants[node]), xxh3_64_with_seed(&range.to_le_bytes(), self.nodes[node].0))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const RANGES: Range = 1024;

    fn seat(rack: u8, capacity: u16) -> Seat {
        Seat { rack: format!("r{rack}"), capacity: capacity.try_into().unwrap(), ..Seat::new("", "eu", "") }
    }

    fn table(seats: &[Seat], replicas: usize, previous: Option<&Table>) -> Table {
        assign(RANGES, replicas, &Vec::from_iter((0..).zip(seats)), previous)
    }

    fn loads(table: &Table) -> Vec<usize> {
        (0..table.nodes.len() as u16)
            .map(|node| table.slots.iter().filter(|&&slot| slot == node).count())
            .collect()
    }

    #[test]
    fn shares_follow_capacity_as_far_as_racks_allow() {
        assert_eq!(loads(&table(&[seat(0, 1), seat(0, 1), seat(0, 2)], 1, None)), [256, 256, 512]);
        assert_eq!(loads(&table(&[seat(0, 1), seat(0, 1), seat(0, 100)], 2, None)), [512, 512, 1024]);
        assert_eq!(loads(&table(&[seat(0, 1), seat(1, 1), seat(1, 3)], 2, None)), [1024, 256, 768]);
    }

    #[test]
    fn any_series_of_changes_keeps_racks_apart_and_shares_fair() {
        for seed in 0..60 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let (racks, mut seats, mut previous) = (rng.u8(1..6), Vec::new(), None);
            for _ in 0..12 {
                if seats.len() > 3 && rng.u8(..4) == 0 {
                    seats.swap_remove(rng.usize(..seats.len()));
                } else {
                    seats.push(seat(rng.u8(..racks), rng.u16(1..4)));
                }
                let replicas = rng.choice([1, 2, 3, 3, 3, 5]).unwrap();
                let next = table(&seats, replicas, previous.as_ref());
                assert_eq!(table(&seats, replicas, Some(&next)), next, "seed {seed}: a plan is final");
                let nodes = Vec::from_iter((0..).zip(&seats));
                let fair = Draft::new(RANGES, next.width, &nodes);
                for (load, fair) in loads(&next).into_iter().zip(&fair.wants) {
                    assert!(load as i64 <= fair + fair / 100, "seed {seed}: {load} ranges, not {fair}");
                }
                let all_racks = BTreeSet::from_iter(&fair.racks).len();
                for range in 0..RANGES {
                    let used = BTreeSet::from_iter(next.owners(range).map(|node| &seats[node as usize].rack));
                    assert_eq!(BTreeSet::from_iter(next.owners(range)).len(), replicas.min(seats.len()));
                    assert!(all_racks < replicas || used.len() == replicas, "seed {seed}");
                    assert!(used.len() >= all_racks.min(replicas).min(2), "seed {seed}");
                }
                previous = Some(next);
            }
        }
    }
}
