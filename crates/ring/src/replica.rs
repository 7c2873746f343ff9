//! This node's own copy of its partitions: committing to it, and keeping it flushed and merged.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::Error;
use longhaul_core::Timestamp;
use longhaul_daemon::vital;
use longhaul_log::Disk;
use longhaul_store::{Destination, Limits, Mutation, Store, Write};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use crate::node::Node;
use crate::repair::{Digests, Touch};
use crate::tasks::{GroupCommit, Tasks};

/// For writes between their decoding and their commit.
const QUEUE_BYTES: usize = 64 << 20;
/// A write counts as at least this, which bounds their number.
const LEAST_WRITE_BYTES: usize = 4 << 10;
/// More would only take the threads that commits need.
const READS_AT_ONCE: usize = 12;
/// Repair and handover read far more at a time, so they have a queue of their own.
const SWEEPS_AT_ONCE: usize = 2;
const IDLE_PAUSE: Duration = Duration::from_secs(1);
const FAILURE_PAUSE: Duration = Duration::from_secs(10);

type Queued = (Write, Timestamp, OwnedSemaphorePermit);

pub(crate) struct Replica {
    pub(crate) store: Arc<Store>,
    pub(crate) digests: Arc<Digests>,
    commits: Arc<GroupCommit<Queued>>,
    queue_room: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    sweeps: Arc<Semaphore>,
    flush_due: Arc<Notify>,
}

/// What a replica is to store. The coordinator's own share needs no decoding.
pub(crate) enum Share {
    Encoded(Mutation),
    Decoded(Write),
}

impl Share {
    pub(crate) fn mutation(&self) -> &Mutation {
        match self {
            Self::Encoded(mutation) => mutation,
            Self::Decoded(write) => write.mutation(),
        }
    }

    pub(crate) async fn decode(self, destination: Destination, tasks: &Tasks) -> Result<Write, Error> {
        match self {
            Self::Encoded(mutation) => {
                tasks.compute(mutation.decoded_size(), || Ok(Write::decode(destination, mutation)?)).await
            }
            Self::Decoded(write) => Ok(write),
        }
    }
}

/// What a write counts as in a queue of `room` bytes.
pub(crate) fn weight(mutation: &Mutation, room: usize) -> u32 {
    mutation.decoded_size().clamp(LEAST_WRITE_BYTES, room) as u32
}

impl Replica {
    pub(crate) fn open(disk: Arc<dyn Disk>, dir: &Path, limits: Limits, tasks: &Tasks) -> io::Result<Self> {
        let (store, digests, flush_due) =
            (Arc::new(Store::open(disk, dir, limits)?), Arc::<Digests>::default(), Arc::<Notify>::default());
        let shared = (store.clone(), digests.clone(), flush_due.clone(), tasks.clone());
        let commits = GroupCommit::new(move |queued: Vec<Queued>| {
            let (store, digests, flush_due, tasks) = &shared;
            let now = queued.iter().map(|(_, now, _)| *now).min().unwrap_or_default();
            let touches = Vec::from_iter(queued.iter().map(|(write, ..)| Touch::of(write)));
            let (writes, _room): (_, Vec<_>) =
                queued.into_iter().map(|(write, _, room)| (write, room)).unzip();
            let result = store.commit(writes, now);
            digests.forget(&touches);
            tasks.report("commit", result.as_ref());
            if store.is_flush_due(now) {
                flush_due.notify_one();
            }
            result
        });
        let [queue_room, reads, sweeps] =
            [QUEUE_BYTES, READS_AT_ONCE, SWEEPS_AT_ONCE].map(|permits| Arc::new(Semaphore::new(permits)));
        Ok(Self { store, digests, commits, queue_room, reads, sweeps, flush_due })
    }
}

impl Node {
    /// Returns once the share is synced. `now` is the coordinator's, so a replica needs no clock of its own.
    pub(crate) async fn commit(
        &self,
        destination: Destination,
        share: Share,
        now: Timestamp,
    ) -> Result<(), Error> {
        let room =
            self.replica.queue_room.clone().acquire_many_owned(weight(share.mutation(), QUEUE_BYTES)).await;
        let write = share.decode(destination, &self.tasks).await?;
        self.replica.commits.submit(&self.tasks, (write, now, room.expect("it is never closed"))).await
    }

    pub(crate) async fn read_store<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = self.replica.reads.clone().acquire_owned().await;
        self.in_store(move |store| (read(store), turn).0).await
    }

    pub(crate) async fn sweep_store<T: Send + 'static>(
        &self,
        sweep: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = self.replica.sweeps.clone().acquire_owned().await;
        self.in_store(move |store| (sweep(store), turn).0).await
    }

    pub(crate) async fn in_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.replica.store.clone();
        self.tasks.on_disk(move || work(&store)).await
    }

    pub(crate) async fn flush(&self) -> Result<(), Error> {
        let now = self.clock.now()?;
        self.in_store(move |store| vital(|| store.flush(now))).await
    }

    /// The time by which data may be dropped.
    pub(crate) fn expiry_time(&self) -> Result<Timestamp, Error> {
        self.clock.confirmed_now(&*self.charter()?)
    }

    pub(crate) async fn keep_flushing(self: Arc<Self>) {
        loop {
            let _ = timeout(IDLE_PAUSE, self.replica.flush_due.notified()).await;
            let is_due = self.clock.now().is_ok_and(|now| self.replica.store.is_flush_due(now));
            if is_due && self.tasks.report("flush", self.flush().await).is_none() {
                sleep(FAILURE_PAUSE).await;
            }
        }
    }

    pub(crate) async fn keep_merging(self: Arc<Self>) {
        loop {
            let merged = match self.expiry_time() {
                Ok(now) => self.in_store(move |store| vital(|| store.merge_once(now))).await,
                Err(_) => Ok(false),
            };
            match self.tasks.report("merge", merged) {
                Some(true) => {}
                Some(false) => sleep(IDLE_PAUSE).await,
                None => sleep(FAILURE_PAUSE).await,
            }
        }
    }
}
