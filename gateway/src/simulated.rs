//! The real spool and forwarder, with no socket, thread or clock around them, for the cluster's simulator.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use longhaul_codec::uplink::Receipt;
use longhaul_core::{Consistency, HybridClock, KeyspaceName, Stamp, Timestamp, Ttl, Value};
use longhaul_log::Disk;

use crate::spool::Spool;
use crate::spool::record::RecordWriter;
use crate::uplink::forwarder::{Forwarder, Settings};

const SPOOL_BYTES: u64 = 64 << 10;
const LINGER: Duration = Duration::from_millis(300);

pub struct Gateway(Spool);

/// One connection's forwarder.
pub struct Uplink<'a>(Forwarder<'a>);

impl Gateway {
    pub fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        Spool::open(disk, Path::new("/spool"), SPOOL_BYTES).map(Self)
    }

    /// Returns the reading's stamp, and whether the device would get its ack.
    pub fn publish(
        &self,
        target: (&KeyspaceName, Consistency, Option<Ttl>),
        (device, metric, time): (&str, &str, Timestamp),
        value: i64,
        now: Timestamp,
    ) -> (Stamp, bool) {
        let (mut writer, mut clock) = (RecordWriter::default(), HybridClock::after(self.0.highest_stamp()));
        writer.push_row(target, device, time, [(metric, Value::Int(value))].into_iter());
        let record = writer.seal(&mut clock, now);
        (clock.last(), self.0.commit(record.as_slice()).is_ok())
    }

    pub fn pending(&self) -> u64 {
        self.0.ledger().pending
    }

    pub fn shelve(&self) -> io::Result<bool> {
        self.0.shelve()
    }

    pub fn trim(&self) -> io::Result<()> {
        self.0.trim(None)
    }

    pub fn connect(&self, now: Instant) -> io::Result<Uplink<'_>> {
        Forwarder::new(&self.0, Settings { linger: LINGER, ..Settings::default() }, now).map(Uplink)
    }
}

impl Uplink<'_> {
    pub fn poll_batch(&mut self, now: Instant) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(self.0.poll_batch(now)?)
    }

    pub fn handle_receipt(&mut self, receipt: &Receipt, now: Instant, wall: Timestamp) -> anyhow::Result<()> {
        Ok(self.0.handle_receipt(receipt, now, wall)?)
    }
}
