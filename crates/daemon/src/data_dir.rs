//! A data directory that one process has to itself.
//!
//! ```text
//! DIR/format   sealed "LHDD", with no value: its version is that of the directory as a whole
//! ```
//!
//! Opening files may repair them. So a release that changes any stored format raises this version first, and an
//! earlier one then refuses the directory before it has touched anything.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use longhaul_log::sealed::Format;
use longhaul_log::{Disk, RealDisk};

use crate::ConfigError;

const FORMAT: Format = Format { magic: *b"LHDD", version: 1 };

/// Holds the lock until it is dropped, or the process dies.
pub struct DataDir {
    _locked: File,
    /// The file `format`, if it is missing or damaged.
    unmarked: Option<PathBuf>,
}

impl DataDir {
    pub fn lock(dir: &Path) -> Result<Self, ConfigError> {
        let unusable = |error| {
            ConfigError::new("data_dir", format!("{error}. Name a directory that this user can write to"))
        };
        RealDisk.create_dir(dir).map_err(unusable)?;
        // The directory itself is locked, so no stray deletion of a file can let a second process in.
        let locked = File::open(dir).map_err(unusable)?;
        match locked.try_lock() {
            Ok(()) => Self::unless_newer(locked, dir.join("format")),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
            Err(TryLockError::WouldBlock) => Err(ConfigError::new(
                "data_dir",
                format!(
                    "{} is already in use by another process. Stop that one, or name another directory",
                    dir.display()
                ),
            )),
        }
    }

    /// For once the data is open. A full disk must not stop the start, and no mark stands for version 1.
    pub fn mark_format(&self) {
        if let Some(path) = &self.unmarked {
            let _ = FORMAT.replace(&RealDisk, path, &());
        }
    }

    fn unless_newer(locked: File, path: PathBuf) -> Result<Self, ConfigError> {
        match FORMAT.load::<()>(&RealDisk, &path) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Err(ConfigError::new("data_dir", error)),
            found => Ok(Self { _locked: locked, unmarked: (!matches!(found, Ok(Some(())))).then_some(path) }),
        }
    }
}
