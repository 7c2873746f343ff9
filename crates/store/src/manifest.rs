//! The manifest says which segments make up the store, and where the commit log takes over from them.
//! Replacing it is the one step that makes a flush or a merge happen.
//!
//! ```text
//! sealed "LHMF", version 1: segment numbers, commit log position, highest stamp, readings lost,
//!                           position in the log of deletes
//! ```

use std::io::{self, ErrorKind};
use std::sync::Arc;

use longhaul_core::Stamp;
use longhaul_log::sealed::Format;
use longhaul_log::{Position, if_found};
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::segment::{self, Output, Segment};

pub(crate) const FORMAT: Format = Format { magic: *b"LHMF", version: 1 };
pub(crate) const FILE_NAME: &str = "manifest";
/// An empty file in the place of a segment that was dropped while the disk was too full for a new manifest.
pub(crate) const GONE_EXTENSION: &str = "gone";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) segments: Vec<u64>,
    pub(crate) replay_from: Position,
    pub(crate) highest_stamp: Stamp,
    /// Readings lost to damage in the commit log, before `replay_from`.
    pub(crate) damaged: u64,
    /// The readings of the deletes before this are in no file any more.
    pub(crate) erased: Position,
}

impl Store {
    /// Puts `outputs` in the place of `inputs`, or of the frozen memtable if the log now starts later.
    pub(crate) fn install(
        &self,
        mut outputs: Vec<Output<'_>>,
        inputs: &[Arc<Segment>],
        replay_from: Option<Position>,
    ) -> io::Result<()> {
        let mut written = Vec::new();
        for output in &mut outputs {
            written.extend(output.finish()?.into_iter().map(Arc::new));
        }
        let is_input = |number: u64| inputs.iter().any(|input| input.number == number);
        let mut manifest = self.manifest.lock();
        let mut next = manifest.clone();
        next.segments.retain(|&number| !is_input(number));
        next.segments.extend(written.iter().map(|segment| segment.number));
        if let Some(replay_from) = replay_from {
            next = Manifest { replay_from, highest_stamp: self.last_stamp(), damaged: self.damaged, ..next };
        }
        let revised: Vec<_> = outputs.iter().filter_map(Output::revised_table).collect();
        // If this fails, either manifest may be the one on disk, so the files of both must stay.
        outputs.into_iter().for_each(Output::keep);
        match FORMAT.replace(&*self.disk, &self.manifest_path, &next) {
            // Files that leave nothing behind can go whichever manifest stands, and a full disk needs that.
            Err(error)
                if error.kind() == ErrorKind::StorageFull && written.is_empty() && replay_from.is_none() =>
            {
                for input in inputs {
                    let _ = self.disk.create(
                        &segment::path(&self.segment_dir, input.number).with_extension(GONE_EXTENSION),
                    );
                }
                let _ = self.disk.sync_dir(&self.segment_dir);
            }
            result => result?,
        }
        *manifest = next;
        self.change_state(|state| {
            state.segments.retain(|segment| !is_input(segment.number));
            state.segments.extend(written);
            if replay_from.is_some() {
                state.memtables.truncate(1);
            }
        });
        drop(manifest);
        revised.into_iter().for_each(|table| self.revise(table));
        // All that they held and that still matters is in the segments that the manifest lists.
        let mut paths = inputs.iter().map(|input| segment::path(&self.segment_dir, input.number));
        paths.try_for_each(|path| if_found(self.disk.remove(&path)).map(drop))
    }

    pub(crate) fn note_erased(&self, erased: Position) -> io::Result<()> {
        let mut manifest = self.manifest.lock();
        manifest.erased = erased;
        FORMAT.replace(&*self.disk, &self.manifest_path, &*manifest)
    }
}
