//! Merging replicas' pages into one, and mending the replicas that were behind.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use longhaul_core::{Deletion, Deletions, DeviceId, Held, Order};
use longhaul_store::{Cells, Table, Write};

use super::{Found, Plan, Question, Read};
use crate::NodeId;
use crate::layout::Range;
use crate::message::Failure;
use crate::write::Apply;

/// The cells of a stretch that every replica which was asked has answered for in full.
pub(super) struct Merged {
    pub(super) cells: Vec<Held>,
    pub(super) more: bool,
    pub(super) deletions: BTreeMap<DeviceId, Deletions>,
}

#[derive(Default)]
struct Lacking {
    cells: Vec<Held>,
    deletions: Vec<(DeviceId, Deletion)>,
}

impl Merged {
    pub(super) fn is_deleted(&self, held: &Held) -> bool {
        self.deletions.get(&held.device).is_some_and(|deletions| deletions.cover(&held.cell))
    }
}

impl Question {
    fn table_and_limit(&self) -> (Table, usize) {
        match self {
            Self::Latest(query) => (Table::Latest, query.limit),
            Self::Buckets(query) => (Table::Buckets, query.limit),
            Self::History { query, .. } => (Table::History, query.limit),
        }
    }

    /// The order of its pages. Versions of one cell are equal.
    fn order(&self) -> fn(&Held, &Held) -> Ordering {
        match self {
            Self::Latest(_) => |a, b| (&a.device, &a.metric).cmp(&(&b.device, &b.metric)),
            Self::Buckets(query) | Self::History { query, .. } => match query.order {
                Order::OldestFirst => |a, b| (a.cell.time, &a.metric).cmp(&(b.cell.time, &b.metric)),
                Order::NewestFirst => |a, b| (b.cell.time, &b.metric).cmp(&(a.cell.time, &a.metric)),
            },
        }
    }
}

impl Plan {
    pub(super) async fn ask(&self, ranges: &[Range], question: Question) -> Result<Merged, Failure> {
        let ((table, limit), order) = (question.table_and_limit(), question.order());
        let read = Read { keyspace: self.from.keyspace.clone(), now: self.now, question };
        let mut answers = match self.answer_in_place(ranges, &read) {
            Some(found) => vec![(self.node.id, found)],
            // Boxed, or its state would be moved about with every read.
            None => Box::pin(self.gather(ranges, read, limit)).await?,
        };
        let mut deletions = BTreeMap::<DeviceId, Deletions>::new();
        for (device, spans) in answers.iter().flat_map(|(_, found)| &found.deletions) {
            let held = deletions.entry(device.clone()).or_default();
            spans.iter().for_each(|&span| held.add(span));
        }
        let is_alike = |(_, found): &(NodeId, Found)| {
            let first = &answers[0].1;
            (&found.page.readings, found.page.more, &found.deletions)
                == (&first.page.readings, first.page.more, &first.deletions)
        };
        if answers.iter().skip(1).all(is_alike) {
            let page = answers.pop().map(|(_, found)| found.page).unwrap_or_default();
            return Ok(Merged { cells: page.readings, more: page.more, deletions });
        }
        let ends = answers
            .iter()
            .filter(|(_, found)| found.page.more)
            .filter_map(|(_, found)| found.page.readings.last());
        let horizon = ends.min_by(|a, b| order(a, b));
        let mut versions = Vec::from_iter(
            answers.iter().flat_map(|(node, found)| found.page.readings.iter().map(|held| (*node, held))),
        );
        versions.retain(|(_, held)| horizon.is_none_or(|horizon| order(held, horizon).is_le()));
        versions.sort_by(|(_, a), (_, b)| order(a, b));

        let mut merged = Merged { cells: Vec::new(), more: horizon.is_some(), deletions };
        let (placement, mends, mut lacking) =
            (self.placement(), self.compares_replicas(), BTreeMap::<NodeId, Lacking>::new());
        for versions in versions.chunk_by(|(_, a), (_, b)| order(a, b).is_eq()) {
            let mut held = versions[0].1.clone();
            versions[1..].iter().for_each(|(_, other)| held.cell.merge(&other.cell));
            let has_it =
                |node| versions.iter().any(|(holder, version)| *holder == node && version.cell == held.cell);
            if mends
                && !answers.iter().all(|(node, _)| has_it(*node))
                && held.cell.lapse() > self.now
                && !merged.is_deleted(&held)
            {
                let range = placement.range_of(table.token(
                    self.token_of(&held.device),
                    held.cell.time,
                    self.from.bucket,
                ));
                for (node, _) in
                    answers.iter().filter(|(node, _)| !has_it(*node) && placement.owns(*node, range))
                {
                    lacking.entry(*node).or_default().cells.push(held.clone());
                }
            }
            merged.cells.push(held);
        }
        for (device, all) in merged
            .deletions
            .iter()
            .filter(|(device, _)| mends && horizon.is_none_or(|horizon| **device <= horizon.device))
        {
            let (spans, range) = (all.to_vec(), placement.range_of(self.token_of(device)));
            let has_them = |found: &Found| {
                found
                    .deletions
                    .binary_search_by(|(held, _)| held.cmp(device))
                    .is_ok_and(|index| found.deletions[index].1 == spans)
            };
            for (node, _) in
                answers.iter().filter(|(node, found)| placement.owns(*node, range) && !has_them(found))
            {
                lacking
                    .entry(*node)
                    .or_default()
                    .deletions
                    .extend(spans.iter().map(|&span| (device.clone(), span)));
            }
        }
        lacking.into_iter().for_each(|(node, lacking)| self.mend(node, table, lacking));
        Ok(merged)
    }

    /// Read repair. The reader does not wait for it, and repair makes up for one that is left undone.
    fn mend(&self, replica: NodeId, table: Table, Lacking { cells, deletions }: Lacking) {
        let Ok(turn) = self.node.repair.mendings.clone().try_acquire_owned() else { return };
        let (node, charter, to, now) = (self.node.clone(), self.charter.clone(), self.from.clone(), self.now);
        self.node.tasks.spawn(async move {
            let (_turn, keyspace, bytes) = (turn, to.keyspace.clone(), size_of_val(&cells[..]));
            let encode = move || {
                Ok(Write::encode(
                    to,
                    Cells { tables: [(table, cells.into_iter().collect())].into(), deletions },
                ))
            };
            if let Ok(write) = node.tasks.compute(bytes, encode).await {
                let _ = node
                    .call(&charter, replica, Apply { keyspace, mutation: write.mutation().clone(), now })
                    .await;
            }
        });
    }
}
