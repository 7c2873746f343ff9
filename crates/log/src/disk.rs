//! The calls that durability depends on, so that tests can put a hostile disk behind them.

use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

/// New, renamed and removed names are durable only after [`Disk::sync_dir`].
pub trait Disk: Send + Sync + 'static {
    /// Makes the directory and its parents, durably.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// The names of the files and directories in `dir`, in no order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Opens a file for reading and writing, making it if it is missing.
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Opens a file that exists, for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Of the file system that `dir` is on.
    fn space(&self, dir: &Path) -> io::Result<Space>;
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// For this process's user.
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// Writes and changes of size are durable only after [`File::sync`].
pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills all of `buffer`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// After an error, any prefix of `bytes` may have been written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// After an error, what was written since the last sync may be gone even if a later sync succeeds.
    fn sync(&self) -> io::Result<()>;
    /// Makes the next reads ask the device, and not the system's cache.
    fn forget_cached(&self) {}
}

/// The file system. What it creates is private to the process's user, and its errors name the path.
#[derive(Clone, Copy, Debug)]
pub struct RealDisk;

struct RealFile {
    file: fs::File,
    path: PathBuf,
}

impl RealDisk {
    fn open_file(path: &Path, create: bool) -> io::Result<Box<dyn File>> {
        let mut options = fs::OpenOptions::new();
        let file =
            options.read(true).write(true).create(create).mode(0o600).open(path).map_err(naming(path))?;
        Ok(Box::new(RealFile { file, path: path.to_owned() }))
    }
}

impl Disk for RealDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = std::path::absolute(dir)?;
        let missing = dir.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(naming(&dir))?;
        dir.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_dir(parent))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        fs::read_dir(dir).and_then(|entries| entries.map(name).collect()).map_err(naming(dir))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Self::open_file(path, true)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Self::open_file(path, false)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).map_err(naming(from))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path).map_err(naming(path))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir).and_then(|dir| dir.sync_all()).map_err(naming(dir))
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(dir).map_err(|error| naming(dir)(error.into()))?;
        let free = if rustix::process::geteuid().is_root() { stats.f_bfree } else { stats.f_bavail };
        let [free_bytes, total_bytes] =
            [free, stats.f_blocks].map(|blocks| blocks.saturating_mul(stats.f_frsize));
        Ok(Space { free_bytes, total_bytes })
    }
}

impl File for RealFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata().map_err(naming(&self.path))?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset).map_err(naming(&self.path))
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset).map_err(naming(&self.path))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size).map_err(naming(&self.path))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(naming(&self.path))
    }

    #[cfg(target_os = "linux")]
    fn forget_cached(&self) {
        let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
    }
}

#[derive(Debug)]
struct Named {
    path: PathBuf,
    error: io::Error,
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.error)
    }
}

impl std::error::Error for Named {}

pub(crate) fn naming(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), Named { path: path.to_owned(), error })
}

/// The system's code for an error, even after [`naming`].
pub(crate) fn os_error(error: &io::Error) -> Option<i32> {
    error.raw_os_error().or_else(|| os_error(&error.get_ref()?.downcast_ref::<Named>()?.error))
}

/// Turns "not found" into `None`.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
