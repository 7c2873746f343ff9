//! Taking devices' messages in, and group commit.
//!
//! Connections append to one buffer. The commit thread takes all that is in it, syncs it, and announces
//! that commit's number, while the next buffer fills. A slow disk thus costs latency and not throughput.

mod append;
mod clock;
mod feed;
mod sessions;
mod ticket;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use longhaul_core::{ArrivalClock, HybridClock, Stamp, Timestamp};
use longhaul_formats::Routes;
use longhaul_log::{RECORD_OVERHEAD_BYTES, Record};
use longhaul_mqtt::Stall;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

use crate::Board;
use crate::spool::Spool;
use crate::spool::record::RecordWriter;
use crate::spool::timeline::Guess;
pub(crate) use append::digest_of;
use clock::Witnesses;
pub(crate) use feed::{Feed, Sender, Taken};
use sessions::Sessions;
pub(crate) use sessions::StoredSession;
pub(crate) use ticket::Ticket;

/// A record is lost whole if it is damaged, so this bounds what one bad sector costs.
const RECORD_BYTES: usize = 16 << 10;
/// How much may wait for a sync before devices are made to wait. A small spool allows less, since one
/// commit goes into one file, and room comes back by the file.
const UNSYNCED_BYTES: u64 = 2 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Intake {
    pub(crate) spool: Arc<Spool>,
    pub(crate) board: Arc<dyn Board>,
    witnesses: Mutex<Witnesses>,
    pub(crate) routes: Arc<Routes>,
    buffer: Mutex<Buffer>,
    has_work: Condvar,
    /// The number of the last commit that is on disk.
    synced: AtomicU64,
    /// From the commit thread to [`Self::announce_commits`].
    has_synced: Notify,
    /// For the acks of commits with even and odd numbers, since no more than two are ever awaited.
    acks: [Notify; 2],
    /// Signals each commit, and each time that the spool shrinks.
    progress: watch::Sender<()>,
}

struct Buffer {
    open: RecordWriter,
    sealed: Vec<Record>,
    /// The number of the commit that will carry these.
    commit: u64,
    /// The seq that the next reading will have. Commits are retried until they work, so it is certain.
    next_seq: u64,
    /// In `sealed`, and in the commit that is under way.
    sealed_bytes: u64,
    stamps: HybridClock,
    arrivals: ArrivalClock,
    board: Arc<dyn Board>,
    /// Readings are dated by this plus the uptime.
    booted_at: Timestamp,
    /// Set until the time is confirmed.
    guess: Option<Guess>,
    /// Devices are told this plus the uptime, once it is sure.
    told_booted_at: Option<Timestamp>,
    sessions: Sessions,
    health: Health,
    is_closed: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Health {
    /// Whether a message has found the quota used up since the spool last shrank.
    pub(crate) is_full: bool,
    pub(crate) disk_error: Option<String>,
    /// QoS 0 messages that found the spool full, since the start.
    pub(crate) dropped_messages: u64,
}

impl Intake {
    pub(crate) fn new(
        spool: Arc<Spool>,
        board: Arc<dyn Board>,
        routes: Arc<Routes>,
        sessions: Vec<StoredSession>,
        trusts_wall: bool,
    ) -> Self {
        let by_wall = clock::by_wall(&*board);
        let guess = spool.change_timeline(|timeline, last| {
            timeline.begin(board.boot_id(), by_wall, board.uptime_micros(), last)
        });
        let buffer = Buffer {
            open: RecordWriter::default(),
            sealed: Vec::new(),
            commit: 1,
            next_seq: spool.intake().end().seq,
            sealed_bytes: 0,
            stamps: HybridClock::after(spool.highest_stamp()),
            arrivals: ArrivalClock::default(),
            board: board.clone(),
            booted_at: guess.booted_at,
            guess: Some(guess),
            told_booted_at: None,
            sessions: Sessions::restore(sessions, spool.ledger().losses()),
            health: Health::default(),
            is_closed: false,
        };
        let (has_work, synced, has_synced, acks, progress) = Default::default();
        let buffer = Mutex::new(buffer);
        let witnesses = Mutex::new(Witnesses { trusts_wall, by_cluster: None });
        let intake =
            Self { spool, board, witnesses, routes, buffer, has_work, synced, has_synced, acks, progress };
        intake.check_clock();
        intake
    }

    pub(crate) fn health(&self) -> Health {
        self.buffer.lock().health.clone()
    }

    pub(crate) fn watch_progress(&self) -> watch::Receiver<()> {
        self.progress.subscribe()
    }

    pub(crate) fn announce_trim(&self) {
        self.buffer.lock().health.is_full = false;
        self.wake_stalled();
    }

    /// Makes the devices that wait for room look again.
    pub(crate) fn wake_stalled(&self) {
        self.progress.send_replace(());
    }

    /// Makes later writes here win over all that the cluster had accepted by `stamp`.
    pub(crate) fn observe(&self, stamp: Stamp) {
        self.buffer.lock().stamps.observe(stamp);
    }

    /// Releases a packet id, and returns the commit that makes this durable. The room for the note was counted with
    /// the message, so this never stalls.
    pub(crate) fn release(&self, client: &str, packet_id: u16) -> u64 {
        self.note(|buffer| buffer.sessions.release(client, packet_id, &mut buffer.open))
    }

    pub(crate) fn forget_session(&self, client: &str) {
        self.note(|buffer| buffer.sessions.forget(client, &mut buffer.open));
    }

    pub(crate) fn close(&self) {
        self.buffer.lock().is_closed = true;
        self.has_work.notify_one();
    }

    /// The commit thread.
    pub(crate) fn commit_until_closed(&self) {
        let mut buffer = self.buffer.lock();
        loop {
            buffer.seal();
            if buffer.sealed.is_empty() {
                if buffer.is_closed {
                    return;
                }
                self.has_work.wait(&mut buffer);
                continue;
            }
            let (records, bytes) = (std::mem::take(&mut buffer.sealed), buffer.sealed_bytes);
            let number = buffer.commit;
            buffer.commit += 1;
            while let Err(error) = MutexGuard::unlocked(&mut buffer, || self.spool.commit(&records)) {
                if buffer.health.disk_error.replace(error.to_string()).is_none() {
                    tracing::error!("cannot write to the spool, so acks are withheld: {error}");
                    self.progress.send_replace(());
                }
                if buffer.is_closed {
                    return;
                }
                MutexGuard::unlocked(&mut buffer, || std::thread::sleep(RETRY_PAUSE));
            }
            if buffer.health.disk_error.take().is_some() {
                tracing::info!("the spool takes writes again");
            }
            buffer.sealed_bytes -= bytes;
            MutexGuard::unlocked(&mut buffer, || {
                // The sync has returned, so every message of this commit may be acknowledged.
                self.synced.store(number, Ordering::Release);
                self.has_synced.notify_one();
                drop(records);
            });
        }
    }

    /// Wakes those who wait for commits. It runs on their own thread, since each wake from another is a system call.
    pub(crate) async fn announce_commits(&self) -> ! {
        let mut announced = 0;
        loop {
            self.has_synced.notified().await;
            let synced = self.synced.load(Ordering::Acquire);
            (announced + 1..=synced).take(2).for_each(|commit| self.acks_of(commit).notify_waiters());
            announced = synced;
            self.progress.send_replace(());
        }
    }

    fn acks_of(&self, commit: u64) -> &Notify {
        &self.acks[(commit % 2) as usize]
    }

    #[inline]
    fn has_synced(&self, commit: u64) -> bool {
        self.synced.load(Ordering::Acquire) >= commit
    }

    async fn wait_for(&self, commit: u64) {
        // It is made before the look, and so hears of any commit that the look has missed.
        while let announced = self.acks_of(commit).notified()
            && !self.has_synced(commit)
        {
            announced.await;
        }
    }

    fn note(&self, append: impl FnOnce(&mut Buffer)) -> u64 {
        let mut buffer = self.buffer.lock();
        append(&mut buffer);
        self.end_message(buffer)
    }

    /// Whether `bytes` more may be appended now.
    fn check_room(&self, buffer: &mut Buffer, bytes: u64) -> Result<(), Stall> {
        let is_full = self.spool.bytes() + buffer.unsynced_bytes() + bytes > self.spool.intake_bytes();
        buffer.health.is_full |= is_full;
        if is_full || buffer.health.disk_error.is_some() {
            Err(Stall::Full)
        } else if buffer.unsynced_bytes() >= UNSYNCED_BYTES.min(self.spool.segment_bytes()) {
            Err(Stall::Busy)
        } else {
            Ok(())
        }
    }

    /// Ends one message's appends, and returns the number of the commit that will make them durable.
    fn end_message(&self, mut buffer: MutexGuard<'_, Buffer>) -> u64 {
        if buffer.open.len() >= RECORD_BYTES.min((self.spool.max_bytes() / 32) as usize) {
            buffer.seal();
        }
        // With nothing appended, what is already under way is all that there is to wait for.
        let commit = buffer.commit - u64::from(buffer.open.len() == 0 && buffer.sealed.is_empty());
        drop(buffer);
        self.has_work.notify_one();
        commit
    }

    async fn wait_until(&self, holds: impl Fn() -> bool) {
        if holds() {
            return;
        }
        let mut progress = self.progress.subscribe();
        while !holds() {
            let _ = progress.changed().await;
        }
    }
}

impl Buffer {
    fn unsynced_bytes(&self) -> u64 {
        self.sealed_bytes + self.open.len() as u64
    }

    fn now(&self) -> Timestamp {
        self.booted_at.plus_micros(self.board.uptime_micros())
    }

    fn seal(&mut self) {
        let now = self.now();
        if let Some(record) = self.open.seal(&mut self.stamps, now) {
            self.sealed_bytes += (record.payload.len() + RECORD_OVERHEAD_BYTES) as u64;
            self.sealed.push(record);
        }
    }
}
