//! The local MQTT broker: sessions, subscriptions, queues and retained messages.
//!
//! All of it is in memory, behind one lock, and touches no socket: a connection comes to take what is due to it. What
//! must outlive a restart goes to a log by group commit, and an ack that promises as much waits for that commit.

mod clock;
mod journal;
mod message;
mod publishing;
mod queue;
mod sessions;
mod snapshot;
mod subscribing;
mod tree;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use bytestring::ByteString;
use foldhash::HashMap;
use longhaul_log::{Disk, Log, Position, Tail};
use longhaul_mqtt::{Control, Outlet, Publish};
use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use slab::Slab;
use tokio::sync::watch;

use crate::Board;
use crate::access::Rights;
use clock::Clock;
use journal::{Entry, Journal, SLACK_BYTES};
use message::{Message, Tally};
pub(crate) use sessions::Arrival;
use sessions::Session;

/// How long changes that no ack waits for gather, and the pause after a failed write.
const LINGER: Duration = Duration::from_millis(500);
const SWEEP_EVERY_MS: u64 = 10_000;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// For all queued and retained messages, and wills.
    pub(crate) bytes: usize,
    pub(crate) queue_bytes: usize,
    pub(crate) in_flight: u16,
}

pub(crate) struct Broker {
    state: Mutex<State>,
    log: Mutex<Log>,
    has_work: Condvar,
    /// It spares each reading the lock while no one subscribes.
    has_subscriptions: AtomicBool,
    /// The number of the last commit that is on disk.
    synced: watch::Sender<u64>,
}

/// One connection's hold on its session.
#[derive(Clone, Copy)]
pub(crate) struct Handle {
    slot: usize,
    connection: u64,
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// Whether it was for someone, or to be retained.
    pub(crate) is_taken: bool,
    pub(crate) has_subscribers: bool,
    /// It asked to be retained, and there was no room.
    pub(crate) is_unretained: bool,
    /// A subscriber that keeps up has much waiting, and needs only its turn.
    pub(crate) should_yield: bool,
    /// What its ack waits for.
    pub(crate) commit: u64,
}

/// What the broker leaves to its caller.
pub(crate) enum Event {
    /// To be published, with its sender's name.
    Will(Box<Publish>, Option<Arc<str>>),
    /// The session with this key.
    Ended(Arc<str>),
}

#[derive(Debug, Serialize)]
pub(crate) struct Status {
    #[serde(skip)]
    pub(crate) connected: usize,
    pub(crate) sessions: usize,
    pub(crate) subscriptions: usize,
    pub(crate) retained: usize,
    pub(crate) bytes: usize,
    /// Since the start: deliveries that found a queue full, and messages that found no room to be retained.
    pub(crate) dropped: u64,
    pub(crate) unretained: u64,
}

struct State {
    limits: Limits,
    clock: Clock,
    journal: Journal,
    sessions: Slab<Session>,
    slots: HashMap<Arc<str>, usize>,
    /// When something is due to a session that is away, and its slot.
    timers: BTreeSet<(u64, usize)>,
    awaiting_commit: BTreeSet<usize>,
    tree: tree::Node,
    subscription_bytes: usize,
    retained: BTreeMap<ByteString, Arc<Message>>,
    tally: Tally,
    /// Of retained messages and wills.
    kept_bytes: usize,
    /// The configured one, or less while memory is short.
    queue_limit: usize,
    /// Of messages, sessions and connections alike.
    last_id: u64,
    has_expiring: bool,
    swept_at_ms: u64,
    /// Room that each publish reuses.
    targets: Vec<publishing::Target>,
    events: Vec<Event>,
    dropped: u64,
    unretained: u64,
    is_closed: bool,
}

impl Broker {
    pub(crate) fn open(
        disk: Arc<dyn Disk>,
        dir: &Path,
        (board, trusts_wall): (Arc<dyn Board>, bool),
        limits: Limits,
        rights_of: impl Fn(&str) -> Rights,
    ) -> io::Result<Self> {
        let log = Log::open(disk, dir, 4 * SLACK_BYTES, Tail::KeepAfter(Position::default()))?;
        let (journal, sessions, slots, timers, awaiting_commit, tree, subscription_bytes, retained, tally) =
            Default::default();
        let (kept_bytes, last_id, has_expiring, swept_at_ms, targets, events, dropped, unretained, is_closed) =
            Default::default();
        let mut state = State {
            limits,
            clock: Clock::new(board, trusts_wall),
            queue_limit: limits.queue_bytes,
            journal,
            sessions,
            slots,
            timers,
            awaiting_commit,
            tree,
            subscription_bytes,
            retained,
            tally,
            kept_bytes,
            last_id,
            has_expiring,
            swept_at_ms,
            targets,
            events,
            dropped,
            unretained,
            is_closed,
        };
        state.restore(log.view(), rights_of)?;
        // Each start begins a file, and a snapshot keeps small ones from piling up.
        state.journal.needs_snapshot |= (1..SLACK_BYTES).contains(&log.view().bytes());
        state.journal.snapshot_bytes = log.view().bytes().min(state.tally.bytes() as u64);
        Ok(Self {
            has_subscriptions: AtomicBool::new(!state.tree.is_empty()),
            state: Mutex::new(state),
            log: Mutex::new(log),
            has_work: Condvar::new(),
            synced: watch::Sender::new(0),
        })
    }

    /// Returns whether it resumes a session too. `has_will` is whether the client may publish its will.
    pub(crate) fn connect(&self, arrival: Arrival<'_>, has_will: bool) -> Result<(Handle, bool), String> {
        self.change(|state| state.connect(arrival, has_will))
    }

    pub(crate) fn disconnect(&self, handle: Handle) {
        self.change(|state| {
            state.slot_of(handle).inspect(|&slot| state.leave(slot));
            state.expire();
        });
    }

    pub(crate) fn is_current(&self, handle: Handle) -> bool {
        self.state.lock().slot_of(handle).is_some()
    }

    /// `exchange` is the packet id and digest of a QoS 2 message whose PUBREL will follow.
    #[inline]
    pub(crate) fn publish(
        &self,
        from: Option<Handle>,
        publish: &Publish,
        exchange: Option<(NonZeroU16, u64)>,
    ) -> Outcome {
        if !self.has_subscriptions.load(Ordering::Relaxed) && !publish.retain && exchange.is_none() {
            return Outcome::default();
        }
        self.change(|state| state.publish(from.and_then(|handle| state.slot_of(handle)), publish, exchange))
    }

    /// A PUBREL. Returns the commit that its PUBCOMP waits for.
    pub(crate) fn release(&self, handle: Handle, packet_id: NonZeroU16) -> u64 {
        self.change(|state| state.slot_of(handle).map_or(0, |slot| state.release(slot, packet_id)))
    }

    /// Call [`Self::deliver`] next, since this wakes no one.
    pub(crate) fn control(&self, handle: Handle, control: Control) -> Result<(), &'static str> {
        self.change(|state| state.slot_of(handle).map_or(Ok(()), |slot| state.control(slot, control)))
    }

    pub(crate) fn deliver(&self, handle: Handle, waker: &Waker, outlet: &mut impl Outlet) -> Poll<()> {
        self.change(|state| {
            state.slot_of(handle).map_or(Poll::Pending, |slot| state.deliver(slot, waker, outlet))
        })
    }

    /// Does what is due by the clock.
    pub(crate) fn tick(&self) {
        self.change(|state| {
            state.expire();
            if state.has_expiring && state.clock.now_ms() >= state.swept_at_ms + SWEEP_EVERY_MS {
                state.swept_at_ms = state.clock.now_ms();
                state.sweep();
            }
        });
    }

    pub(crate) fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.state.lock().events)
    }

    pub(crate) fn review(&self, rights_of: impl Fn(&str) -> Rights) {
        self.change(|state| state.review(rights_of));
    }

    pub(crate) fn revive(&self, key: &str, rights: Rights) {
        self.change(|state| state.revive(key, rights));
    }

    /// The retained messages whose topics begin with `prefix`, by the rest of the topic.
    pub(crate) fn retained_under(&self, prefix: &str) -> Vec<(String, Bytes)> {
        let state = self.state.lock();
        let onward = state.retained.range(ByteString::from(prefix)..);
        onward
            .map_while(|(topic, message)| Some((topic.strip_prefix(prefix)?.into(), message.payload.clone())))
            .collect()
    }

    #[inline]
    pub(crate) async fn wait_for(&self, commit: u64) {
        if commit > 0 && *self.synced.borrow() < commit {
            // Boxed, or it would weigh on every connection.
            Box::pin(async { self.synced.subscribe().wait_for(|&synced| synced >= commit).await.is_ok() })
                .await;
        }
    }

    pub(crate) fn status(&self) -> Status {
        let state = self.state.lock();
        let sessions = || state.sessions.iter().map(|(_, session)| session);
        Status {
            connected: sessions().filter(|session| session.link.is_some()).count(),
            sessions: state.sessions.len(),
            subscriptions: sessions().map(|session| session.subscriptions.len()).sum(),
            retained: state.retained.len(),
            bytes: state.tally.bytes(),
            dropped: state.dropped,
            unretained: state.unretained,
        }
    }

    pub(crate) fn problems(&self) -> Vec<String> {
        let state = self.state.lock();
        let failing = state.journal.error.as_ref().map(|error| {
            format!("the broker's log takes no writes, so acks of retained and queued messages are withheld: {error}")
        });
        let full = (state.unretained > 0 && state.kept_bytes > state.limits.bytes / 16 * 7).then(|| {
            "retained messages have used up their room: clear some, or raise `broker.max_bytes`".into()
        });
        failing.into_iter().chain(full).collect()
    }

    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        // The next boot counts on from the time that is written now.
        state.journal.is_dirty |= state.has_expiring && state.tally.bytes() > 0 || !state.timers.is_empty();
        state.is_closed = true;
        self.has_work.notify_one();
    }

    /// The commit thread.
    pub(crate) fn commit_until_closed(&self) {
        loop {
            let mut state = self.state.lock();
            self.has_work.wait_while(&mut state, |state| !state.journal.is_dirty && !state.is_closed);
            let may_linger = |state: &mut State| {
                !state.is_closed && (!state.journal.is_urgent || state.journal.error.is_some())
            };
            self.has_work.wait_while_for(&mut state, may_linger, LINGER);
            let is_closed = state.is_closed;
            drop(state);
            self.commit();
            if is_closed {
                return;
            }
        }
    }

    fn commit(&self) {
        let (mut log, mut state) = (self.log.lock(), self.state.lock());
        if !state.journal.is_dirty {
            return;
        }
        state.journal.needs_snapshot |= log.view().bytes() > SLACK_BYTES + 2 * state.journal.snapshot_bytes;
        let ((commit, changes), time) = (state.journal.begin(), Entry::Time(state.clock.moment()));
        let is_snapshot = changes.is_none();
        if is_snapshot {
            // Until it is written, cutting a queue would free nothing.
            state.journal.writing_bytes = state.tally.bytes();
        }
        let entries = [time].into_iter().chain(changes.unwrap_or_else(|| state.snapshot()));
        drop(state);
        let written = if is_snapshot {
            journal::replace(&mut log, entries)
        } else {
            journal::append(&mut log, entries)
        };
        let state = &mut *self.state.lock();
        if is_snapshot {
            // One more commit soon, or the log would take damage to the snapshot for a torn write, and cut it there.
            (state.journal.snapshot_bytes, state.journal.is_dirty) = (log.view().bytes(), true);
        }
        state.journal.end(commit, written);
        // The sync has returned, so whatever waited for this commit may be acknowledged or sent.
        self.synced.send_replace(state.journal.synced);
        for slot in std::mem::take(&mut state.awaiting_commit) {
            state.sessions.get_mut(slot).map(Session::wake);
        }
    }

    #[inline]
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let mood = |state: &State| (state.journal.is_dirty, state.journal.is_urgent);
        let (before, result) = (mood(&state), change(&mut state));
        self.has_subscriptions.store(!state.tree.is_empty(), Ordering::Relaxed);
        if mood(&state) != before {
            self.has_work.notify_one();
        }
        result
    }
}
