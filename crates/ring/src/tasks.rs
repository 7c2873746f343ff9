//! A node's work in the background: tasks that end with it, jobs for the disk, and what keeps failing.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use longhaul_backend::Error;
use longhaul_daemon::vital;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Host;

/// Less than this is encoded or decoded in place, which is quicker than handing it to another thread.
const INLINE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct Tasks {
    host: Arc<dyn Host>,
    tracker: TaskTracker,
    stop: CancellationToken,
    turns: Arc<Semaphore>,
    /// By task, while that task keeps failing.
    problems: Arc<Mutex<BTreeMap<&'static str, String>>>,
}

/// Whatever queues up during one sync shares the next. The caller bounds the queue.
pub(crate) struct GroupCommit<T> {
    /// `None` while no job is running.
    queue: Mutex<Option<Vec<Queued<T>>>>,
    commit: Box<dyn Fn(Vec<T>) -> io::Result<()> + Send + Sync>,
}

type Queued<T> = (T, oneshot::Sender<Result<(), Error>>);

impl Tasks {
    pub(crate) fn new(host: Arc<dyn Host>) -> Self {
        Self {
            host,
            tracker: TaskTracker::new(),
            stop: CancellationToken::new(),
            turns: longhaul_daemon::turns_to_compute().into(),
            problems: Arc::default(),
        }
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// For a loop that the node cannot do without. If it panics, the process ends.
    pub(crate) fn spawn_vital(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut task = Box::pin(task);
        self.spawn(std::future::poll_fn(move |context| vital(|| task.as_mut().poll(context))));
    }

    /// The job runs to its end even if the caller stops waiting.
    pub(crate) async fn on_disk<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let ((done, result), running) = (oneshot::channel(), self.tracker.token());
        self.host.run_blocking(Box::new(move || drop((done.send(job()), running))));
        result
            .await
            .map_err(|_| Error::Broken("a job of the node has failed: see its log".into()))?
            .map_err(storage_error)
    }

    /// Runs `job` on about `bytes` of data.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        bytes: usize,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        if bytes <= INLINE_BYTES {
            return job().map_err(storage_error);
        }
        let _turn = self.turns.acquire().await;
        self.on_disk(job).await
    }

    /// Logs a failure once, and shows it in status until the task succeeds.
    pub(crate) fn report<T, E: Display>(&self, task: &'static str, result: Result<T, E>) -> Option<T> {
        let mut problems = self.problems.lock();
        match &result {
            Err(error) if !self.stop.is_cancelled() => {
                if problems.insert(task, format!("cannot {task}: {error}")).is_none() {
                    tracing::warn!("cannot {task}: {error}");
                }
            }
            _ => drop(problems.remove(task)),
        }
        result.ok()
    }

    pub(crate) fn problems(&self) -> Vec<String> {
        self.problems.lock().values().cloned().collect()
    }

    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

impl<T: Send + 'static> GroupCommit<T> {
    pub(crate) fn new(commit: impl Fn(Vec<T>) -> io::Result<()> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { queue: Mutex::default(), commit: Box::new(commit) })
    }

    /// Queues the item at once. The future ends when it is synced.
    pub(crate) fn submit(
        self: &Arc<Self>,
        tasks: &Tasks,
        item: T,
    ) -> impl Future<Output = Result<(), Error>> + use<T> {
        let ((done, result), mut queue) = (oneshot::channel(), self.queue.lock());
        let is_idle = queue.is_none();
        queue.get_or_insert_default().push((item, done));
        drop(queue);
        if is_idle {
            let (group, running) = (self.clone(), tasks.tracker.token());
            tasks.host.run_blocking(Box::new(move || {
                vital(|| group.drain());
                drop(running);
            }));
        }
        async { result.await.unwrap_or_else(|_| Err(storage_error(ErrorKind::Interrupted.into()))) }
    }

    fn drain(&self) {
        while let Some(queued) = self.take() {
            let (items, waiters): (Vec<_>, Vec<_>) = queued.into_iter().unzip();
            let result = (self.commit)(items).map_err(storage_error);
            waiters.into_iter().for_each(|waiter| drop(waiter.send(result.clone())));
        }
    }

    fn take(&self) -> Option<Vec<Queued<T>>> {
        let mut queue = self.queue.lock();
        let queued = queue.take().filter(|queued| !queued.is_empty())?;
        *queue = Some(Vec::new());
        Some(queued)
    }
}

pub(crate) fn storage_error(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidData | ErrorKind::UnexpectedEof => Error::Broken(error.to_string()),
        ErrorKind::Interrupted => Error::Unavailable("the node is stopping".into()),
        _ => Error::Unavailable(format!("the node cannot use its disk: {error}")),
    }
}
