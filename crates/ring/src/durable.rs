//! A small value that is replaced on disk before anyone sees it change.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use longhaul_log::Disk;
use longhaul_log::sealed::Format;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) struct Durable<T> {
    disk: Arc<dyn Disk>,
    format: Format,
    /// Locked through a change.
    path: Mutex<PathBuf>,
    current: RwLock<Arc<T>>,
}

pub(crate) enum Keep {
    Nothing,
    OnDisk,
    /// A full disk must not stop what a restart can safely forget.
    OnDiskIfPossible,
}

impl<T: Clone + Serialize + DeserializeOwned> Durable<T> {
    /// Without a `first` value, the file must exist.
    pub(crate) fn open(
        disk: Arc<dyn Disk>,
        format: Format,
        path: PathBuf,
        first: Option<T>,
    ) -> io::Result<Arc<Self>> {
        let value = match (format.load(&*disk, &path)?, first) {
            (Some(value), _) => value,
            (None, Some(first)) => format.replace(&*disk, &path, &first).map(|()| first)?,
            (None, None) => return Err(missing(&path)),
        };
        Ok(Arc::new(Self { disk, format, path: Mutex::new(path), current: RwLock::new(Arc::new(value)) }))
    }

    pub(crate) fn get(&self) -> Arc<T> {
        self.current.read().clone()
    }

    /// If the file is damaged, writes it anew and returns the cause.
    pub(crate) fn scrub(&self) -> io::Result<Option<String>> {
        let path = self.path.lock();
        self.format.scrub(&*self.disk, &path, &*self.get())
    }

    /// `edit` says what to do with its copy.
    pub(crate) fn update(&self, edit: impl FnOnce(&mut T) -> Keep) -> io::Result<()> {
        let (path, mut value) = (self.path.lock(), T::clone(&self.get()));
        match edit(&mut value) {
            Keep::Nothing => return Ok(()),
            Keep::OnDisk => self.format.replace(&*self.disk, &path, &value)?,
            Keep::OnDiskIfPossible => drop(self.format.replace(&*self.disk, &path, &value)),
        }
        *self.current.write() = Arc::new(value);
        Ok(())
    }
}

pub(crate) fn missing(path: &Path) -> io::Error {
    let remedy = "put it back, or empty the data directory and replace the node";
    io::Error::new(
        ErrorKind::NotFound,
        format!("{} is missing, yet the node has run before: {remedy}", path.display()),
    )
}
