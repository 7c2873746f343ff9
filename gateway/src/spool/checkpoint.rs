//! The spool's checkpoint, stored twice.
//!
//! ```text
//! checkpoint-0, checkpoint-1   sealed "LHCP", version 1, padded to 4 KiB:
//!                              generation, each lane's cursor and end, counts, last stamp, timeline
//! ```
//!
//! Both copies are overwritten in place, one after the other. That needs no free space, so draining
//! goes on when the disk is full, and one copy is whole at every moment.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use longhaul_log::sealed::Format;
use longhaul_log::{Disk, Position};
use serde::{Deserialize, Serialize};

use super::Lane;
use super::timeline::{RawStamp, Timeline};

const FORMAT: Format = Format { magic: *b"LHCP", version: 1 };
pub(super) const PADDED_BYTES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub(super) lanes: BTreeMap<Lane, Span>,
    pub(super) counts: Counts,
    pub(super) last_stamp: RawStamp,
    pub(super) timeline: Timeline,
}

/// The part of a lane that is not settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Span {
    pub(super) cursor: Position,
    pub(super) end: Position,
}

/// Readings that have left the spool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Counts {
    pub(super) forwarded: u64,
    pub(super) expired: u64,
    pub(super) damaged: u64,
    pub(super) discarded: u64,
    /// Readings that lie in two lanes since both checkpoints were lost, and so count as accepted twice.
    pub(super) doubled: u64,
    pub(super) evicted: u64,
}

pub(super) struct CheckpointFiles {
    paths: [PathBuf; 2],
    generation: u64,
    /// The copy to write first: if one is broken or behind, it is this one.
    first: usize,
}

impl CheckpointFiles {
    /// The newer of the copies that can be read, if any can.
    pub(super) fn open(disk: &dyn Disk, dir: &Path) -> io::Result<(Self, Option<Checkpoint>)> {
        let mut files = Self {
            paths: [0, 1].map(|copy| dir.join(format!("checkpoint-{copy}"))),
            generation: 0,
            first: 0,
        };
        let mut newest = None;
        for (copy, path) in files.paths.iter().enumerate() {
            match FORMAT.load::<(u64, Checkpoint)>(disk, path) {
                Ok(Some((generation, checkpoint))) if generation > files.generation => {
                    (files.generation, files.first, newest) = (generation, 1 - copy, Some(checkpoint));
                }
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        Ok((files, newest))
    }

    pub(super) fn save(&mut self, disk: &dyn Disk, checkpoint: &Checkpoint) -> io::Result<()> {
        self.generation += 1;
        let mut bytes = FORMAT.seal(&(self.generation, checkpoint));
        bytes.resize(bytes.len().next_multiple_of(PADDED_BYTES), 0);
        for _ in 0..2 {
            let path = &self.paths[self.first];
            let file = disk.create(path)?;
            let is_new = file.size()? == 0;
            file.write_at(&bytes, 0)?;
            file.sync()?;
            if is_new || self.generation == 1 {
                disk.sync_dir(path.parent().unwrap_or(path))?;
            }
            self.first = 1 - self.first;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use longhaul_core::{Stamp, Timestamp};

    use super::*;
    use crate::spool::Target;

    #[test]
    fn golden_checkpoint() {
        let span = Span {
            cursor: Position { segment: 1, offset: 2, seq: 3 },
            end: Position { segment: 4, offset: 5, seq: 6 },
        };
        let held = Lane::Held(Target { keyspace: Default::default(), level: Default::default() });
        let lanes = [Lane::Intake, held, Lane::Rejected].map(|lane| (lane, span)).into();
        let counts = Counts { forwarded: 1, expired: 2, damaged: 3, discarded: 4, doubled: 5, evicted: 6 };
        let mut timeline = Timeline::default();
        let guess = timeline.begin(7, Timestamp::from_micros(8), 0, RawStamp::default());
        timeline.confirm(Timestamp::from_micros(9));
        let last_stamp = (Stamp::default().next(), Some(guess));
        let bytes = FORMAT.seal(&(9u64, Checkpoint { lanes, counts, last_stamp, timeline }));
        assert_eq!(
            hex::encode(&bytes),
            "\
        4c4843500137000000090300010203040506010764656661756c74060102030405060201020304050601020304\
        05060201010710000107001001010712020000aecf025e"
        );
    }
}
