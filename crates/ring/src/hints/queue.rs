//! The hints for one addressee, in a log of their own.
//!
//! ```text
//! version (1) | postcard: keyspace, mutation, count, time of the write
//! ```
//!
//! The cursor is in memory alone. A restart delivers at most one segment again, which changes nothing.

use std::io;
use std::path::Path;
use std::sync::Arc;

use longhaul_codec::wire;
use longhaul_log::{Disk, Item, Log, Position, Record, Tail, View};
use parking_lot::Mutex;

use crate::write::Parcel;

const VERSION: u8 = 1;
const SEGMENT_BYTES: u64 = 4 << 20;
/// The limit on what is read at once, as decoded.
const BATCH_BYTES: usize = 16 << 20;

pub(super) struct Queue {
    log: Mutex<Log>,
    view: View,
    /// All before this is delivered, or given up.
    cursor: Mutex<Position>,
}

pub(super) fn record_of(parcel: &Parcel) -> Record {
    let mut payload = vec![VERSION];
    wire::put(&mut payload, parcel);
    Record { count: parcel.count, payload }
}

impl Queue {
    pub(super) fn open(disk: Arc<dyn Disk>, dir: &Path) -> io::Result<Self> {
        let log = Log::open(disk, dir, SEGMENT_BYTES, Tail::KeepAfter(Position::default()))?;
        let view = log.view().clone();
        Ok(Self { cursor: Mutex::new(view.start()), view, log: Mutex::new(log) })
    }

    pub(super) fn cursor(&self) -> Position {
        *self.cursor.lock()
    }

    /// The readings that wait.
    pub(super) fn count(&self) -> u64 {
        self.view.end().seq.saturating_sub(self.cursor().seq)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.view.bytes()
    }

    pub(super) fn append(&self, records: &[Record]) -> io::Result<()> {
        self.log.lock().append(records)
    }

    /// Up to `most` hints, each with where it ends. `None` stands for some that are damaged.
    pub(super) fn read(&self, from: Position, most: usize) -> io::Result<Vec<(Position, Option<Parcel>)>> {
        let (mut reader, mut hints, mut bytes) = (self.view.read_from(from), Vec::new(), 0);
        while hints.len() < most && bytes < BATCH_BYTES {
            let parcel: Option<Parcel> = match reader.read()? {
                None => break,
                Some(Item::Record { mut payload, .. }) => {
                    wire::take_version(&mut payload, VERSION)?;
                    Some(wire::take(&mut payload)?)
                }
                Some(Item::Lost(_)) => None,
            };
            bytes += parcel.as_ref().map_or(0, |parcel| parcel.mutation.decoded_size());
            hints.push((reader.position(), parcel));
        }
        Ok(hints)
    }

    pub(super) fn settle(&self, until: Position) -> io::Result<()> {
        *self.cursor.lock() = until;
        self.log.lock().trim(until)
    }
}

#[cfg(test)]
mod tests {
    use longhaul_core::{Timestamp, Ttl};
    use longhaul_store::Mutation;

    use super::*;

    #[test]
    fn golden_hint() {
        let now = Timestamp::from_micros(5);
        let mutation =
            Mutation::Arrived { block: vec![9, 8].into(), default_ttl: Ttl::FOREVER, arrival: now };
        let record = record_of(&Parcel { keyspace: Default::default(), mutation, count: 3, now });
        assert_eq!(hex::encode(record.payload), "010764656661756c7400020908ffffffff070a030a");
    }
}
