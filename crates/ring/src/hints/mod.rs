//! Hinted handoff: writes that are kept on disk for replicas that could not take them.
//!
//! ```text
//! hints/node.ID/   hints/dc.NAME/   other copies exist, so these are bounded by age and size
//! hints/anyone/                     these met ANY and may be the only copy, so they are never dropped
//! ```
//!
//! A hint is the whole write. It is cut into shares when it is delivered, by the layout of that time.

mod queue;
mod replay;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use longhaul_backend::Error;
use longhaul_log::{Disk, Record};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::node::Node;
use crate::tasks::GroupCommit;
use crate::write::Parcel;
use crate::{Charter, NodeId, State};
use queue::Queue;

/// For hints on their way to the disk.
const QUEUE_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug)]
pub struct HintLimits {
    /// Without them, a replica that missed a write gets it through repair. `ANY` keeps its hints regardless.
    pub are_on: bool,
    /// For ordinary hints, and again for those that met `ANY`.
    pub max_bytes: u64,
    pub max_age: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Addressee {
    Node(NodeId),
    Datacenter(String),
    Anyone,
}

type Queued = (Addressee, Record, OwnedSemaphorePermit);

pub(crate) struct Hints {
    queues: Arc<Queues>,
    appends: Arc<GroupCommit<Queued>>,
    room: Arc<Semaphore>,
    limits: HintLimits,
    /// Readings that were left to repair since the node started.
    pub(crate) dropped: AtomicU64,
    /// Readings that met `ANY` and were lost to damage.
    pub(crate) damaged: AtomicU64,
}

struct Queues {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    open: Mutex<BTreeMap<Addressee, Arc<Queue>>>,
}

impl Default for HintLimits {
    fn default() -> Self {
        Self { are_on: true, max_bytes: 1 << 30, max_age: Duration::from_secs(3 * 3600) }
    }
}

impl Addressee {
    pub(crate) fn includes(&self, node: NodeId, charter: &Charter) -> bool {
        charter.seat(node).is_some_and(|seat| match self {
            Self::Node(addressee) => node == *addressee,
            Self::Datacenter(dc) => seat.dc == *dc,
            Self::Anyone => false,
        })
    }

    fn dir_name(&self) -> String {
        match self {
            Self::Node(node) => format!("node.{node:016x}"),
            Self::Datacenter(dc) => format!("dc.{dc}"),
            Self::Anyone => "anyone".into(),
        }
    }

    fn from_dir_name(name: &str) -> Option<Self> {
        match name.split_once('.') {
            Some(("node", node)) => NodeId::from_str_radix(node, 16).ok().map(Self::Node),
            Some(("dc", dc)) => Some(Self::Datacenter(dc.into())),
            _ => (name == "anyone").then_some(Self::Anyone),
        }
    }
}

impl Queues {
    /// Only one thread at a time calls this.
    fn get_or_open(&self, to: &Addressee) -> io::Result<Arc<Queue>> {
        if let Some(queue) = self.open.lock().get(to) {
            return Ok(queue.clone());
        }
        let queue = Arc::new(Queue::open(self.disk.clone(), &self.dir.join(to.dir_name()))?);
        self.open.lock().insert(to.clone(), queue.clone());
        Ok(queue)
    }
}

impl Hints {
    pub(crate) fn open(disk: Arc<dyn Disk>, dir: &Path, limits: HintLimits) -> io::Result<Self> {
        disk.create_dir(dir)?;
        let queues = Arc::new(Queues { disk: disk.clone(), dir: dir.to_owned(), open: Mutex::default() });
        for to in disk.list(dir)?.iter().filter_map(|name| Addressee::from_dir_name(name)) {
            queues.get_or_open(&to)?;
        }
        let written = queues.clone();
        let appends = GroupCommit::new(move |queued: Vec<Queued>| {
            let mut by_addressee = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
            queued
                .into_iter()
                .for_each(|(to, record, room)| by_addressee.entry(to).or_default().extend([(record, room)]));
            by_addressee.iter().try_for_each(|(to, (records, _))| written.get_or_open(to)?.append(records))
        });
        let (room, (dropped, damaged)) = (Arc::new(Semaphore::new(QUEUE_BYTES)), Default::default());
        Ok(Self { queues, appends, room, limits, dropped, damaged })
    }

    /// The readings that wait for each addressee.
    pub(crate) fn waiting(&self) -> BTreeMap<Addressee, u64> {
        let open = self.queues.open.lock();
        open.iter().map(|(to, queue)| (to.clone(), queue.count())).filter(|(_, count)| *count > 0).collect()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.queues.open.lock().values().map(|queue| queue.bytes()).sum()
    }

    /// `None` if the hint would pass a limit.
    fn room_for(&self, to: &Addressee, record: &Record) -> Option<OwnedSemaphorePermit> {
        let is_alike = |other: &Addressee| (*other == Addressee::Anyone) == (*to == Addressee::Anyone);
        let stored: u64 = self
            .queues
            .open
            .lock()
            .iter()
            .filter(|(other, _)| is_alike(other))
            .map(|(_, queue)| queue.bytes())
            .sum();
        let room =
            self.room.clone().try_acquire_many_owned(record.payload.len().min(QUEUE_BYTES) as u32).ok()?;
        (stored + (QUEUE_BYTES - self.room.available_permits()) as u64 <= self.limits.max_bytes)
            .then_some(room)
    }
}

impl Node {
    /// Nothing is acknowledged on the strength of this, and repair makes up for a hint that is dropped.
    pub(crate) fn hint(self: &Arc<Self>, to: Addressee, parcel: &Parcel) {
        let (hints, count) = (&self.hints, u64::from(parcel.count));
        let record = hints.limits.are_on.then(|| queue::record_of(parcel));
        let Some((room, record)) = record.and_then(|record| Some((hints.room_for(&to, &record)?, record)))
        else {
            hints.dropped.fetch_add(count, Ordering::Relaxed);
            return;
        };
        let (node, appended) = (self.clone(), hints.appends.submit(&self.tasks, (to, record, room)));
        self.tasks.spawn(async move {
            if node.tasks.report("keep hints", appended.await).is_none() {
                node.hints.dropped.fetch_add(count, Ordering::Relaxed);
            }
        });
    }

    pub(crate) async fn keep_only_copy(&self, parcel: &Parcel) -> Result<(), Error> {
        let refusal = |cause: &str| {
            Error::Unavailable(format!("ANY cannot be met: replicas needed 1, alive 0, and {cause}"))
        };
        let require_staying = || match self.charter()?.members[&self.id].state {
            State::Active => Ok(()),
            _ => Err(refusal("this node is leaving, so it keeps no hints")),
        };
        require_staying()?;
        let record = queue::record_of(parcel);
        let room = self
            .hints
            .room_for(&Addressee::Anyone, &record)
            .ok_or_else(|| refusal("this node's hints are full"))?;
        self.hints.appends.submit(&self.tasks, (Addressee::Anyone, record, room)).await?;
        // A node that began to leave meanwhile may have said already that it has no hints.
        require_staying()
    }
}
