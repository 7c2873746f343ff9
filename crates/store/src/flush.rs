//! Moving the memtable into segments.

use std::io;
use std::sync::Arc;

use longhaul_core::{MICROS_PER_SECOND, Timestamp};
use longhaul_log::Position;

use crate::scan::{Access, Scan};
use crate::segment::{Home, Output};
use crate::{Store, Table};

/// A memtable is flushed at this age, so that an idle store's commit log goes and its TTLs free disk.
const MEMTABLE_AGE_MICROS: i64 = 60 * MICROS_PER_SECOND;

impl Store {
    pub fn is_flush_due(&self, now: Timestamp) -> bool {
        let state = self.state();
        let active = state.memtables[0].read();
        let is_old = |first: Timestamp| first.micros().abs_diff(now.micros()) >= MEMTABLE_AGE_MICROS as u64;
        state.memtables.len() > 1
            || active.bytes >= self.limits.memtable_bytes
            || active.first_arrival.is_some_and(is_old)
    }

    /// Moves all that was committed before the call into segments, and trims the commit log.
    pub fn flush(&self, now: Timestamp) -> io::Result<()> {
        let mut frozen_until = self.frozen_until.lock();
        if let Some(until) = *frozen_until {
            self.flush_frozen(until, now)?;
            *frozen_until = None;
        }
        let mut log = self.log.lock();
        log.close_segment();
        let until = log.view().end();
        if !self.state().memtables[0].read().keyspaces.is_empty() {
            self.change_state(|state| state.memtables.insert(0, Arc::default()));
            *frozen_until = Some(until);
            drop(log);
            self.flush_frozen(until, now)?;
            *frozen_until = None;
            log = self.log.lock();
        }
        // The manifest on disk lists segments with all that lies before this.
        log.trim(self.manifest.lock().replay_from)
    }

    fn flush_frozen(&self, until: Position, now: Timestamp) -> io::Result<()> {
        let state = self.state();
        let frozen = &state.memtables[1..];
        let shards: Vec<_> =
            frozen[0].read().keyspaces.iter().map(|(name, shard)| (name.clone(), shard.bucket)).collect();
        let mut outputs = Vec::new();
        for (keyspace, bucket) in &shards {
            let home = |table| Home { keyspace: keyspace.clone(), bucket: *bucket, table };
            let mut tables = Table::ALL.map(|table| Output::new(self, home(table), until.segment, now));
            // One scan serves all tables, so that each device is unpacked once.
            Scan::new(keyspace, Table::History, frozen, [], Access::Streaming).each_device(
                |scan, device| {
                    Table::ALL.into_iter().zip(&mut tables).try_for_each(|(table, output)| {
                        scan.table = table;
                        self.copy_device(scan, device, output, |_, _| Ok(()))
                    })
                },
            )?;
            outputs.extend(tables);
        }
        self.install(outputs, &[], Some(until))
    }
}
