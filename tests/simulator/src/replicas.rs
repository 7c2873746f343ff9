//! What each node's own store holds.

use std::collections::BTreeMap;
use std::ops::Bound;

use longhaul_core::{Cell, Deletion, DeviceId, KeyspaceName, MetricName, TimeRange, Timestamp, Token};
use longhaul_ring::{Charter, Range};
use longhaul_store::{Destination, Table};

use crate::world::{Running, World};

type Cells = BTreeMap<Range, Vec<(DeviceId, MetricName, Cell)>>;

/// A node's cells of the default keyspace that have not lapsed, by range.
pub(crate) fn cells(node: &Running, charter: &Charter, table: Table, now: Timestamp) -> Cells {
    let keyspace = KeyspaceName::default();
    let (placement, bucket, mut cells) =
        (charter.reading().placement(&keyspace), charter.catalog.keyspaces[&keyspace].bucket, Cells::new());
    let swept = node.ring.store().sweep(
        &Destination { keyspace: keyspace.clone(), bucket },
        table,
        TimeRange::ALL,
        |sweep| {
            let mut next = sweep.next_device(Bound::Unbounded)?;
            while let Some(device) = next {
                sweep.visit(&device, TimeRange::ALL, 4096, |all| {
                    for (metric, cell) in all
                        .iter()
                        .flat_map(|series| series.cells.iter().map(|cell| (&series.metric, cell)))
                        .filter(|(_, cell)| cell.lapse() > now)
                    {
                        let range = placement.range_of(table.token(
                            Token::of_device(&keyspace, &device),
                            cell.time,
                            bucket,
                        ));
                        cells.entry(range).or_default().push((device.clone(), metric.clone(), cell.clone()));
                    }
                    true
                })?;
                next = sweep.next_device(Bound::Excluded(&device))?;
            }
            Ok(())
        },
    );
    swept.expect("a store that reads");
    cells
        .values_mut()
        .for_each(|cells| cells.sort_by(|a, b| (&a.0, &a.1, a.2.time).cmp(&(&b.0, &b.1, b.2.time))));
    cells
}

/// The first way in which two owners of a range differ.
pub(crate) fn difference(world: &World) -> Option<String> {
    let (charter, keyspace, now) = (
        world.newest_charter()?,
        KeyspaceName::default(),
        world.now().plus_micros(crate::history::SKEW_MICROS),
    );
    let placement = charter.reading().placement(&keyspace);
    let members =
        world.members().into_iter().filter_map(|node| Some((charter.named(&node.seat.name).ok()?, node)));
    let holders = Vec::from_iter(members.filter(|(id, _)| placement.ownership().contains_key(id)));
    let deletions = |node: &Running| {
        let mut all = Vec::<(DeviceId, Vec<Deletion>)>::new();
        node.ring.store().visit_deletions(&keyspace, Bound::Unbounded, |device, held| {
            (all.push((device.clone(), held.to_vec())), true).1
        });
        all
    };
    if let Some(pair) = holders.windows(2).find(|pair| deletions(&pair[0].1) != deletions(&pair[1].1)) {
        return Some(format!("{} and {} have different deletions", pair[0].1.seat.name, pair[1].1.seat.name));
    }
    Table::ALL.into_iter().find_map(|table| {
        let held =
            BTreeMap::from_iter(holders.iter().map(|(id, node)| (*id, cells(node, &charter, table, now))));
        placement.all_ranges().find_map(|range| {
            let cells_of =
                |owner| held.get(&owner).and_then(|cells| cells.get(&range)).map_or(&[][..], Vec::as_slice);
            let mut pairs = placement
                .owners(range)
                .flat_map(|one| placement.owners(range).map(move |other| (one, other)));
            pairs.find_map(|(one, other)| {
                let lacking = cells_of(one).iter().find(|cell| !cells_of(other).contains(cell))?;
                let rival = cells_of(other)
                    .iter()
                    .find(|cell| (&cell.0, &cell.1, cell.2.time) == (&lacking.0, &lacking.1, lacking.2.time));
                Some(format!(
                    "in {table:?}, {} has {lacking:?}, and {} has {rival:?}",
                    charter.name_of(one),
                    charter.name_of(other)
                ))
            })
        })
    })
}
