//! The last damaged segment that a log was done with, kept for whoever wants to salvage or study it.

use std::io;
use std::path::{Path, PathBuf};

use crate::Disk;
use crate::disk::if_found;

/// No segment has such a name, so the file is never read as one.
const NAME: &str = "damaged";

pub(crate) struct Damaged {
    path: PathBuf,
    pub(crate) bytes: u64,
}

impl Damaged {
    pub(crate) fn open(disk: &dyn Disk, dir: &Path) -> Self {
        let mut damaged = Self { path: dir.join(NAME), bytes: 0 };
        damaged.measure(disk, 0);
        damaged
    }

    /// Puts `segment` in the place of the file kept so far, and returns whether that worked.
    pub(crate) fn replace_with(&mut self, disk: &dyn Disk, segment: &Path, bytes: u64) -> bool {
        match if_found(disk.rename(segment, &self.path)) {
            Ok(Some(())) => {
                tracing::warn!(
                    "{} is damaged, and is set aside as {}",
                    segment.display(),
                    self.path.display()
                );
                self.measure(disk, bytes);
                true
            }
            Ok(None) => false,
            Err(error) => {
                tracing::warn!("a damaged file cannot be set aside, and is to be deleted: {error}");
                false
            }
        }
    }

    pub(crate) fn remove(&mut self, disk: &dyn Disk) -> io::Result<()> {
        if_found(disk.remove(&self.path))?;
        self.bytes = 0;
        Ok(())
    }

    /// The file may be beyond opening, which must not stop the log.
    fn measure(&mut self, disk: &dyn Disk, guess: u64) {
        self.bytes = disk.open(&self.path).and_then(|file| file.size()).unwrap_or(guess);
    }
}
