//! The spool: every reading that the gateway has acknowledged and the cluster has not.
//!
//! ```text
//! spool/intake/                 all that devices send, in one log, so that one sync serves all
//! spool/backlog/                what has had to wait, as compressed columns
//! spool/held.KEYSPACE.LEVEL/    what the cluster said to retry, so that it blocks nothing else
//! spool/rejected/               what the cluster refused for good, until an operator decides
//! spool/*/damaged               the lane's last damaged file, until its room is needed
//! spool/checkpoint-0, -1        how far each lane is settled
//! ```
//!
//! Each lane's seq counts readings, so the ledger is arithmetic on positions. A move between lanes is
//! an append to one and a step of the other's cursor. One checkpoint records both, and a restart takes
//! back appends that it does not cover, so a crash neither loses a reading nor counts it twice.

mod backlog;
mod checkpoint;
mod eviction;
mod lanes;
mod parcel;
pub(crate) mod record;
pub(crate) mod timeline;
mod waiters;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use longhaul_codec::greeting::Ledger;
use longhaul_codec::uplink::{Outcome, Write};
use longhaul_core::{Consistency, KeyspaceName, Stamp, Timestamp};
use longhaul_log::{Disk, Position, Reader, Record, Space, View};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use backlog::RECORD_READINGS;
use lanes::{Lanes, Queue};
pub(crate) use parcel::{Parcel, Part};
use timeline::{Dating, RawStamp, Timeline};
use waiters::Waiters;
pub(crate) use waiters::{Fate, Waiter};

const MAX_SEGMENT_BYTES: u64 = 16 << 20;
const CHECKPOINTS_BYTES: u64 = 2 * checkpoint::PADDED_BYTES as u64;
/// Less than this is not worth the syncs that freeing it costs.
const TRIM_FROM_BYTES: u64 = 256 << 10;

/// Where readings go, and what the cluster must reach before the gateway lets go of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) keyspace: KeyspaceName,
    pub(crate) level: Consistency,
}

/// What readings have in common if they share a block.
pub(crate) type Source = (Target, Option<Dating>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Lane {
    Intake,
    Held(Target),
    Rejected,
    Backlog,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    pub(crate) ledger: Ledger,
    /// All of the intake lane before this is settled.
    pub(crate) settled_seq: u64,
    /// The readings of each lane that has some to send, and the cluster's last reason to refuse them.
    pub(crate) waiting: BTreeMap<Lane, (u64, Option<String>)>,
    /// What those lanes take, but for the intake.
    pub(crate) shelved_bytes: u64,
    /// Of the rejected readings, those that are still in the spool.
    pub(crate) kept_rejected: u64,
    pub(crate) backlog_end_seq: u64,
    pub(crate) backlog_bytes_a_reading: f64,
    timeline: Arc<Timeline>,
}

pub(crate) struct Spool {
    /// Held while the disk is written. What others need often is copied out below.
    lanes: Mutex<Lanes>,
    status: Mutex<Status>,
    bytes: AtomicU64,
    intake: View,
    waiters: Mutex<Waiters>,
    max_bytes: u64,
}

impl Status {
    /// The targets whose readings wait for a retry.
    pub(crate) fn held(&self) -> impl Iterator<Item = (&Target, &(u64, Option<String>))> {
        self.waiting.iter().filter_map(|(lane, waiting)| {
            if let Lane::Held(target) = lane { Some((target, waiting)) } else { None }
        })
    }
}

impl Target {
    pub(crate) fn of(write: &Write) -> Self {
        Self { keyspace: write.keyspace.clone(), level: write.level }
    }
}

impl Spool {
    pub(crate) fn open(disk: Arc<dyn Disk>, dir: &Path, max_bytes: u64) -> io::Result<Self> {
        let lanes = Lanes::open(disk, dir, segment_bytes_of(max_bytes))?;
        let intake = lanes.queues[&Lane::Intake].log.view().clone();
        let (status, bytes, waiters) = Default::default();
        let spool = Self { lanes: Mutex::new(lanes), status, bytes, intake, waiters, max_bytes };
        spool.change(|_| ());
        Ok(spool)
    }

    pub(crate) fn intake(&self) -> &View {
        &self.intake
    }

    pub(crate) fn status(&self) -> Status {
        self.status.lock().clone()
    }

    pub(crate) fn ledger(&self) -> Ledger {
        self.status.lock().ledger
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// How far intake may fill the spool. The rest is for checkpoints, and for moves between lanes.
    pub(crate) fn intake_bytes(&self) -> u64 {
        self.max_bytes - (self.max_bytes / 8).min(4 * MAX_SEGMENT_BYTES) - CHECKPOINTS_BYTES
    }

    pub(crate) fn disk_room(&self) -> u64 {
        self.lanes.lock().disk_room()
    }

    pub(crate) fn highest_stamp(&self) -> Stamp {
        let lanes = self.lanes.lock();
        lanes.timeline.stamp(lanes.last_stamp)
    }

    pub(crate) fn timeline(&self) -> Arc<Timeline> {
        self.status.lock().timeline.clone()
    }

    /// The change is on disk before any reader goes by it. A disk that takes no write must still drain,
    /// although a resend after a restart may then be dated a little differently.
    pub(crate) fn change_timeline<T>(&self, change: impl FnOnce(&mut Timeline, RawStamp) -> T) -> T {
        self.change(|lanes| {
            let result = change(Arc::make_mut(&mut lanes.timeline), lanes.last_stamp);
            if let Err(error) = lanes.save() {
                tracing::warn!("cannot write the time to the spool's checkpoint: {error}");
            }
            result
        })
    }

    /// Appends to the intake lane and syncs. After an error, call it again with the same records.
    pub(crate) fn commit(&self, records: &[Record]) -> io::Result<()> {
        self.change(|lanes| {
            lanes.require_room_to_drain()?;
            if let Some(last) = records.iter().rfind(|record| record.count > 0) {
                lanes.last_stamp = record::last_stamp(&last.payload)?.unwrap_or(lanes.last_stamp);
            }
            lanes.queue(&Lane::Intake)?.log.append(records)
        })
    }

    pub(crate) fn add_waiter(&self, waiter: Waiter) {
        self.waiters.lock().add(waiter);
    }

    pub(crate) fn has_waiters(&self) -> bool {
        self.waiters.lock().any_in_intake()
    }

    pub(crate) fn has_room_for_waiters(&self) -> bool {
        self.waiters.lock().has_room()
    }

    pub(crate) fn prune_waiters(&self) {
        self.waiters.lock().prune();
    }

    /// The lane's first unsettled record.
    pub(crate) fn cursor(&self, lane: &Lane) -> Position {
        self.lanes.lock().queues.get(lane).map_or_else(Position::default, |queue| queue.cursor)
    }

    pub(crate) fn reader(&self, lane: &Lane) -> io::Result<Reader> {
        self.reader_from(lane, self.cursor(lane))
    }

    /// Reads whole records until it has about `most` readings, or the lane ends.
    pub(crate) fn read(&self, lane: Lane, reader: &mut Reader, most: usize) -> io::Result<Parcel> {
        Parcel::read(lane, reader, &self.timeline(), most, usize::MAX)
    }

    /// Applies a receipt to the lane's oldest unsettled parcel. False if it is that no longer, since its
    /// readings were shelved or evicted meanwhile. Then, and after an error, nothing has changed.
    pub(crate) fn settle(&self, parcel: &Parcel, outcomes: &[Outcome], now: Timestamp) -> io::Result<bool> {
        self.settle_into(parcel, outcomes, Lane::Held, now)
    }

    pub(crate) fn note_refusal(&self, lane: &Lane, reason: &str) {
        self.change(|lanes| lanes.queues.get_mut(lane).map(|queue| queue.last_refusal = Some(reason.into())));
    }

    /// Sends what was rejected again, or with `discard` gives it up. Returns the number of readings.
    pub(crate) fn release_rejected(&self, discard: bool, now: Timestamp) -> io::Result<u64> {
        let (end, mut released) = (self.lanes.lock().queue(&Lane::Rejected)?.log.view().end(), 0);
        while let Some(count) = self.change(|lanes| lanes.release_rejected(end, discard, now))? {
            released += count;
        }
        self.change(Lanes::save).map(|()| released)
    }

    /// Whether [`Self::trim`] would free enough to be worth it.
    pub(crate) fn is_trim_due(&self, keep_from: Option<Position>) -> bool {
        let lanes = self.lanes.lock();
        let trimmable: u64 = lanes
            .queues
            .iter()
            .map(|(lane, queue)| queue.log.trimmable_bytes(trim_limit(lane, queue, keep_from)))
            .sum();
        trimmable >= TRIM_FROM_BYTES.min(lanes.segment_bytes / 2) || (trimmable > 0 && lanes.disk_room() == 0)
    }

    /// Writes nothing if nothing has changed.
    pub(crate) fn checkpoint(&self) -> io::Result<()> {
        self.lanes.lock().save()
    }

    /// Frees what is settled, but keeps the intake lane from `keep_from` on.
    pub(crate) fn trim(&self, keep_from: Option<Position>) -> io::Result<()> {
        self.change(|lanes| {
            lanes.save()?;
            // Both checkpoints now lie at these cursors, and all before them is stored in the cluster
            // or synced in another lane.
            lanes
                .queues
                .iter_mut()
                .try_for_each(|(lane, queue)| queue.log.trim(trim_limit(lane, queue, keep_from)))
        })
    }

    /// Deletes the damaged files that were set aside. What could be read of them has been forwarded.
    pub(crate) fn remove_damaged(&self) -> io::Result<()> {
        self.change(|lanes| {
            let mut keepers = lanes.queues.values_mut().filter(|queue| queue.log.damaged_bytes() > 0);
            keepers.try_for_each(|queue| queue.log.remove_damaged())
        })
    }

    pub(crate) fn segment_bytes(&self) -> u64 {
        segment_bytes_of(self.max_bytes)
    }

    fn reader_from(&self, lane: &Lane, position: Position) -> io::Result<Reader> {
        self.lanes.lock().queue(lane).map(|queue| queue.log.view().read_from(position))
    }

    fn settle_into(
        &self,
        parcel: &Parcel,
        outcomes: &[Outcome],
        retry_in: fn(Target) -> Lane,
        now: Timestamp,
    ) -> io::Result<bool> {
        self.change(|lanes| {
            let is_next = lanes.is_next(parcel);
            if is_next {
                let held_at = lanes.settle(parcel, outcomes, retry_in, now)?;
                self.waiters.lock().settle(parcel, outcomes, &held_at);
            }
            Ok(is_next)
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Lanes) -> T) -> T {
        let mut lanes = self.lanes.lock();
        let result = change(&mut lanes);
        self.bytes.store(
            lanes.queues.values().map(|queue| queue.log.view().bytes() + queue.log.damaged_bytes()).sum(),
            Ordering::Relaxed,
        );
        *self.status.lock() = lanes.status();
        result
    }
}

/// Whether a spool with this bound takes nothing more on such a file system.
pub(crate) fn lacks_room(space: Space, max_bytes: u64) -> bool {
    lanes::room_in(space, segment_bytes_of(max_bytes)) == 0
}

fn segment_bytes_of(max_bytes: u64) -> u64 {
    (max_bytes / 16).min(MAX_SEGMENT_BYTES)
}

fn trim_limit(lane: &Lane, queue: &Queue, keep_from: Option<Position>) -> Position {
    match lane {
        Lane::Intake => keep_from.map_or(queue.cursor, |keep_from| keep_from.min(queue.cursor)),
        // After a restart, a file goes on a little past its last record.
        _ if queue.unsettled() == 0 => queue.log.view().end(),
        _ => queue.cursor,
    }
}
