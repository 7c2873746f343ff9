//! What is made from files, and made again when one of them changes.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

/// For each file that is there: its inode, its size, and when it last changed.
type Marks = Vec<Option<(u64, u64, i64, i64)>>;
type Make<T> = Box<dyn Fn() -> Result<Arc<T>, String> + Send + Sync>;

pub struct Reloading<T> {
    paths: Vec<PathBuf>,
    make: Make<T>,
    current: Mutex<(Marks, Arc<T>)>,
}

impl<T> Reloading<T> {
    pub fn new<E: Display>(
        paths: Vec<PathBuf>,
        make: impl Fn() -> Result<Arc<T>, E> + Send + Sync + 'static,
    ) -> Result<Self, E> {
        let current = Mutex::new((marks_of(&paths), make()?));
        Ok(Self { paths, make: Box::new(move || make().map_err(|error| error.to_string())), current })
    }

    /// While the files cannot be used, as between the writes of a certificate and its key, the last good value stays.
    pub fn get(&self) -> Arc<T> {
        let mut current = self.current.lock();
        let marks = marks_of(&self.paths);
        if marks != current.0 {
            current.0 = marks;
            match (self.make)() {
                Ok(value) => current.1 = value,
                Err(error) => tracing::warn!("going on with what was loaded before: {error}"),
            }
        }
        current.1.clone()
    }
}

fn marks_of(paths: &[PathBuf]) -> Marks {
    let mark = |file: std::fs::Metadata| (file.ino(), file.size(), file.ctime(), file.ctime_nsec());
    paths.iter().map(|path| path.metadata().ok().map(mark)).collect()
}
