//! Deleting, and taking deleted readings out of the files.

use std::collections::BTreeSet;
use std::io;
use std::ops::Bound;
use std::sync::Arc;

use longhaul_codec::Series;
use longhaul_core::{
    Bucket, BucketWidth, Deletion, Deletions, DeviceId, KeyspaceName, MICROS_PER_SECOND, Stamp, TimeRange,
    Timestamp, Value,
};

use crate::deleted::Unerased;
use crate::merge::{Passes, STEP_CELLS};
use crate::scan::{Access, Scan};
use crate::{Store, Table};

/// A device's readings lie in many files, so deletes gather for this long and share one rewrite of each.
const GATHER_MICROS: i64 = 3600 * MICROS_PER_SECOND;

/// A pass over the files that is under way. A restart begins it again.
pub(crate) struct Erasure {
    deletes: Unerased,
    /// Those segments, of the ones there were at the start, that may hold deleted readings. Any written
    /// since has left them out.
    suspects: BTreeSet<u64>,
}

impl Store {
    /// The stamp that a delete of `times` at `now` needs, and the highest that any of those readings has.
    /// Neither is lower than `now`.
    pub fn stamps_to_delete(
        &self,
        keyspace: &KeyspaceName,
        device: &DeviceId,
        times: TimeRange,
        now: Timestamp,
    ) -> io::Result<(Stamp, Stamp)> {
        let (state, mut needed, mut highest) = (self.state(), Stamp(now), Stamp(now));
        let ahead = state.segments.iter().filter(|segment| segment.summary.stamps.last > now);
        let mut scan = Scan::new(keyspace, Table::History, &state.memtables, ahead, Access::Streaming);
        scan.visit(device, times, STEP_CELLS, |series| {
            for cell in series.iter().flat_map(|series| &series.cells) {
                needed = needed.max(Deletion::new(times, cell.stamp, now).stamp);
                highest = highest.max(cell.stamp);
            }
            Ok(true)
        })?;
        Ok((needed, highest))
    }

    /// Shows `visit` the deletions of each device from `first` on, until it returns `false`.
    pub fn visit_deletions(
        &self,
        keyspace: &KeyspaceName,
        first: Bound<&str>,
        visit: impl FnMut(&DeviceId, &Deletions) -> bool,
    ) {
        self.deleted.visit(keyspace, first, visit);
    }

    pub fn deletions(&self, keyspace: &KeyspaceName, device: &DeviceId) -> Arc<Deletions> {
        self.deleted.of(keyspace, device).unwrap_or_else(|| self.no_deletions.clone())
    }

    /// Rewrites one segment, and says whether there was anything to do. The caller is the only one merging.
    pub(crate) fn erase_once(
        &self,
        Passes { erasure, shedding }: &mut Passes,
        at_once: bool,
        now: Timestamp,
    ) -> io::Result<bool> {
        if !self.state().unopened.is_empty() {
            return Ok(false);
        }
        let Some(Erasure { deletes, suspects }) = erasure else {
            let is_due = |oldest: &Deletion| at_once || oldest.stamp.0.plus_micros(GATHER_MICROS) <= now;
            let Some(deletes) = self.deleted.unerased(is_due) else { return Ok(false) };
            self.flush(now)?;
            let state = self.state();
            let suspects = state.segments.iter().filter(|segment| deletes.may_be_in(segment));
            *erasure = Some(Erasure { suspects: suspects.map(|segment| segment.number).collect(), deletes });
            return Ok(true);
        };
        let suspect =
            self.state().segments.iter().find(|segment| suspects.contains(&segment.number)).cloned();
        if let Some(segment) = suspect {
            self.merge(&[segment], shedding, now)?;
        } else {
            self.note_erased(deletes.end)?;
            self.deleted.mark_erased(deletes);
            *erasure = None;
        }
        Ok(true)
    }
}

/// Takes what is deleted out of cells that are on their way to a file. That is safe because whatever such
/// a cell replaced has an earlier stamp, and so is deleted too.
pub(crate) fn leave_out(deletions: &Deletions, table: Table, width: BucketWidth, series: &mut [Series]) {
    for Series { cells, .. } in series.iter_mut().filter(|_| !deletions.is_empty()) {
        match table {
            Table::History => cells.retain(|cell| !deletions.cover(cell)),
            Table::Buckets => {
                cells.retain(|cell| {
                    !deletions.cover_all(Bucket::of(cell.time, width).times(width), cell.stamp)
                });
            }
            // The cell stays without its value, to send readers to history.
            Table::Latest => cells
                .iter_mut()
                .filter(|cell| deletions.cover(cell))
                .for_each(|cell| cell.value = Value::Bool(false)),
        }
    }
}
