//! A pass over a table's merged cells, for comparing replicas. It leaves the cache alone.

use std::io;
use std::ops::Bound;

use longhaul_codec::Series;
use longhaul_core::{BucketWidth, DeviceId, TimeRange};

use crate::erase::leave_out;
use crate::scan::{Access, Scan};
use crate::{Destination, Store, Table};

pub struct Sweep<'a> {
    store: &'a Store,
    scan: Scan<'a>,
    width: BucketWidth,
}

impl Store {
    /// The sweep sees all that was committed in `times` before the call.
    pub fn sweep<T>(
        &self,
        of: &Destination,
        table: Table,
        times: TimeRange,
        work: impl FnOnce(&mut Sweep<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        let state = self.state();
        let segments = state.segments.iter().filter(|segment| segment.summary.times.overlaps(times));
        let scan = Scan::new(&of.keyspace, table, &state.memtables, segments, Access::Streaming);
        work(&mut Sweep { store: self, scan, width: of.bucket })
    }
}

impl Sweep<'_> {
    /// The first device from `bound` on.
    pub fn next_device(&mut self, bound: Bound<&str>) -> io::Result<Option<DeviceId>> {
        self.scan.next_device(bound)
    }

    /// Shows `visit` a device's cells in `times`, about `wanted` at once and without what is deleted, until
    /// it returns `false`. Says whether it saw them all. A series may be empty.
    pub fn visit(
        &mut self,
        device: &DeviceId,
        times: TimeRange,
        wanted: usize,
        mut visit: impl FnMut(Vec<Series>) -> bool,
    ) -> io::Result<bool> {
        let (deletions, table) = (self.store.deletions(self.scan.keyspace, device), self.scan.table);
        self.scan.visit(device, times, wanted, |mut series| {
            self.store.check_interrupt()?;
            leave_out(&deletions, table, self.width, &mut series);
            Ok(visit(series))
        })
    }
}
