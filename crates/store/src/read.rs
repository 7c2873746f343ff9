//! This replica's part of the answers to queries.

use std::io;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use longhaul_codec::{Run, Series};
use longhaul_core::{
    Cell, Deletion, DeviceId, DeviceQuery, Devices, Held, KeyspaceName, LatestQuery, MetricName, Order, Page,
    RangeQuery, TimeRange, Timestamp, Token,
};

use crate::scan::{Access, Scan};
use crate::store::State;
use crate::{Destination, Store, Table};

const MOST_CELLS_IN_A_STEP: usize = 16_384;
/// Commits wait while a memtable is visited.
const MOST_CELLS_IN_A_VISIT: usize = 65_536;

/// Whether a read may go to the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    ForDisk,
    /// Fail with [`io::ErrorKind::WouldBlock`] instead, so that an async caller can try in place first.
    Never,
}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub store: &'a Store,
    pub from: &'a Destination,
    /// The partitions to answer for. `None` stands for all.
    pub owns: Option<&'a dyn Fn(Token) -> bool>,
    pub wait: Wait,
}

impl Reader<'_> {
    /// A device's live readings. `with_masks` adds the expired cells that may hide another replica's.
    pub fn history(&self, query: &RangeQuery, with_masks: bool, now: Timestamp) -> io::Result<Page<Held>> {
        let (state, keyspace) = (self.store.state(), &self.from.keyspace);
        let deletions = self.store.deletions(keyspace, &query.device);
        let masking = if with_masks { self.unvouched_times(&state, now) } else { TimeRange::EMPTY };
        let token = Token::of_device(keyspace, &query.device);
        self.page(&state, Table::History, query, (Some(now), masking), |cell| {
            let is_mask = || with_masks && (cell.lapse() > now || masking.contains(cell.time));
            (cell.is_live(now) || is_mask())
                && !deletions.cover(cell)
                && self.owns.is_none_or(|owns| owns(Table::History.token(token, cell.time, self.from.bucket)))
        })
    }

    /// Shows `wants_more` runs of the live readings in the query's times, whoever owns them, until it returns
    /// `false`. Then all series are shown up to one time, and the rest of the times is returned. `deleted` are
    /// deletions that this replica may have missed.
    pub fn visit_history(
        &self,
        query: &RangeQuery,
        (now, deleted): (Timestamp, &[Deletion]),
        mut wants_more: impl FnMut(&MetricName, Run<'_>) -> bool,
    ) -> io::Result<TimeRange> {
        let (state, mut deletions) =
            (self.store.state(), self.store.deletions(&self.from.keyspace, &query.device));
        deleted.iter().for_each(|&deletion| Arc::make_mut(&mut deletions).add(deletion));
        let mut scan = self.scan(&state, Table::History)?;
        let mut walk = scan.walk(&query.device, &query.metrics, query.times).for_reader(
            query.order,
            Some(now),
            TimeRange::EMPTY,
        );
        let mut goes_on = true;
        while goes_on && !walk.remaining().is_empty() {
            let mut show = |metric: &MetricName, run: Run<'_>| goes_on &= wants_more(metric, run);
            if !scan.step_by_columns(&mut walk, (now, &deletions), &mut show)? {
                scan.step_in_place(&mut walk, MOST_CELLS_IN_A_VISIT, |metric, cells| {
                    let runs = cells.split(|cell| !cell.is_live(now) || deletions.cover(cell));
                    runs.filter(|run| !run.is_empty()).for_each(|run| show(metric, Run::Cells(run)));
                })?;
            }
        }
        Ok(walk.remaining())
    }

    pub fn devices(&self, query: &DeviceQuery) -> io::Result<Vec<DeviceId>> {
        let state = self.store.state();
        let (mut scan, mut devices) = (self.scan(&state, Table::Buckets)?, Vec::new());
        let mut next = scan.next_device(Bound::Included((&query.first).max(&query.prefix)))?;
        while let Some(device) =
            next.filter(|device| devices.len() < query.limit && device.starts_with(&query.prefix))
        {
            next = scan.next_device(Bound::Excluded(&device))?;
            if self.owns.is_none_or(|owns| owns(Token::of_device(&self.from.keyspace, &device))) {
                devices.push(device);
            }
        }
        Ok(devices)
    }

    /// The cells of [`Table::Buckets`] that have not lapsed.
    pub fn buckets(&self, query: &RangeQuery, now: Timestamp) -> io::Result<Page<Held>> {
        self.page(&self.store.state(), Table::Buckets, query, (None, TimeRange::EMPTY), |cell| {
            cell.lapse() > now
        })
    }

    /// The cells of [`Table::Latest`], whether or not they are live.
    pub fn latest(&self, query: &LatestQuery) -> io::Result<Page<Held>> {
        let state = self.store.state();
        let (mut scan, mut page, mut previous) = (self.scan(&state, Table::Latest)?, Page::default(), None);
        while let Some(device) = next_device(&mut scan, query, previous.as_ref())? {
            if self.owns.is_none_or(|owns| owns(Token::of_device(&self.from.keyspace, &device))) {
                for Series { metric, mut cells } in scan.newest(&device, &query.metrics)? {
                    let Some(cell) = cells.pop().filter(|_| query.wants(&device, &metric)) else { continue };
                    if !page.offer_owned(query.limit, Held { device: device.clone(), metric, cell }) {
                        return Ok(page);
                    }
                }
            }
            previous = Some(device);
        }
        Ok(page)
    }

    fn page(
        &self,
        state: &State,
        table: Table,
        query: &RangeQuery,
        (live_at, masking): (Option<Timestamp>, TimeRange),
        is_shown: impl Fn(&Cell) -> bool,
    ) -> io::Result<Page<Held>> {
        let is_shown =
            |metric: &MetricName, cell: &Cell| !query.was_sent(cell.time, metric) && is_shown(cell);
        let mut scan = self.scan(state, table)?;
        let mut walk = scan.walk(&query.device, &query.metrics, query.remaining()).for_reader(
            query.order,
            live_at,
            masking,
        );
        let (mut page, mut wanted) = (Page::default(), query.limit + 1);
        while let Some(series) = scan.step(&mut walk, wanted.min(MOST_CELLS_IN_A_STEP))? {
            let cells =
                series.iter().flat_map(|series| series.cells.iter().map(|cell| (&series.metric, cell)));
            let mut cells: Vec<_> = cells.filter(|(metric, cell)| is_shown(metric, cell)).collect();
            cells.sort_by_key(|(_, cell)| cell.time);
            if query.order == Order::NewestFirst {
                cells.reverse();
            }
            if !cells.into_iter().all(|(metric, cell)| page.offer(query.limit, &query.device, metric, cell)) {
                break;
            }
            wanted = wanted.saturating_mul(2);
        }
        Ok(page)
    }

    fn scan<'s>(&'s self, state: &'s State, table: Table) -> io::Result<Scan<'s>> {
        state.require_whole()?;
        let cache = &self.store.cache;
        let access = if self.wait == Wait::Never { Access::CachedOnly(cache) } else { Access::Cached(cache) };
        Ok(Scan::new(&self.from.keyspace, table, &state.memtables, &state.segments, access))
    }

    /// Bounds on the lapsed cells of history that are not vouched for.
    fn unvouched_times(&self, state: &State, now: Timestamp) -> TimeRange {
        let (keyspace, vouched): (&KeyspaceName, _) =
            (&self.from.keyspace, self.store.vouched.load(Ordering::SeqCst));
        let stored = state
            .of(keyspace, Table::History)
            .filter(|held| held.generation > vouched)
            .map(|held| held.summary);
        let fresh = state
            .memtables
            .iter()
            .filter_map(|memtable| Some(memtable.read().keyspaces.get(keyspace)?.summary));
        let lapsing = stored.chain(fresh).filter(|summary| summary.lapses.first <= now);
        lapsing.map(|summary| summary.times).fold(TimeRange::EMPTY, TimeRange::union)
    }
}

fn next_device(
    scan: &mut Scan<'_>,
    query: &LatestQuery,
    previous: Option<&DeviceId>,
) -> io::Result<Option<DeviceId>> {
    let resume_at = query.resumes_at();
    let from =
        |first| previous.map_or(Bound::Included(resume_at.max(first)), |device| Bound::Excluded(&**device));
    Ok(match &query.devices {
        Devices::Named(devices) => devices.range::<str, _>((from(""), Bound::Unbounded)).next().cloned(),
        Devices::Prefix(prefix) => {
            scan.next_device(from(prefix))?.filter(|device| device.starts_with(prefix))
        }
    })
}
