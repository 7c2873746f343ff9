//! What is made from files, and made again when one of them changes.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The cause may pass with no change to the files, as a lack of file descriptors does.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// For each file that is there: its inode, its size, and when it last changed.
type Marks = Vec<Option<(u64, u64, i64, i64)>>;
type Make<T> = Box<dyn Fn() -> Result<Arc<T>, String> + Send + Sync>;

pub struct Reloading<T> {
    paths: Vec<PathBuf>,
    make: Make<T>,
    current: Mutex<Current<T>>,
}

struct Current<T> {
    value: Arc<T>,
    /// At the last attempt.
    marks: Marks,
    failure: Option<(Instant, String)>,
}

impl<T> Reloading<T> {
    pub fn new<E: Display>(
        paths: Vec<PathBuf>,
        make: impl Fn() -> Result<Arc<T>, E> + Send + Sync + 'static,
    ) -> Result<Self, E> {
        let current = Mutex::new(Current { marks: marks_of(&paths), value: make()?, failure: None });
        Ok(Self { paths, make: Box::new(move || make().map_err(|error| error.to_string())), current })
    }

    /// While the files cannot be used, as between the writes of a certificate and its key, the last good value stays.
    pub fn get(&self) -> Arc<T> {
        let mut current = self.current.lock();
        let marks = marks_of(&self.paths);
        let has_changed = marks != current.marks;
        if has_changed || current.failure.as_ref().is_some_and(|(at, _)| at.elapsed() >= RETRY_PAUSE) {
            let made = (self.make)();
            (current.marks, current.failure) =
                (marks, made.as_ref().err().map(|error| (Instant::now(), error.clone())));
            match made {
                Ok(value) => current.value = value,
                Err(error) if has_changed => tracing::warn!("going on with what was loaded before: {error}"),
                Err(_) => {}
            }
        }
        current.value.clone()
    }

    /// Why the files could not be used at the last attempt.
    pub fn failure(&self) -> Option<String> {
        self.current.lock().failure.as_ref().map(|(_, error)| error.clone())
    }
}

fn marks_of(paths: &[PathBuf]) -> Marks {
    let mark = |file: std::fs::Metadata| (file.ino(), file.size(), file.ctime(), file.ctime_nsec());
    paths.iter().map(|path| path.metadata().ok().map(mark)).collect()
}
