//! Sessions: their coming and going, their expiry, and their wills.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use longhaul_mqtt::{Hello, Publish};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::journal::{Entry, Journal, Notes};
use super::message::{Manner, Message, Tally};
use super::queue::Queue;
use super::tree::Subscription;
use super::{Event, Handle, State};
use crate::access::Rights;

/// Past this, the sessions that have been away longest are forgotten.
const MAX_SESSIONS: usize = 100_000;
const FOREVER: u32 = u32::MAX;

pub(super) struct Session {
    id: u64,
    pub(super) key: Arc<str>,
    pub(super) rights: Arc<Rights>,
    pub(super) expiry_seconds: u32,
    pub(super) link: Option<Link>,
    pub(super) left_at_ms: u64,
    pub(super) will: Option<Arc<Will>>,
    pub(super) subscriptions: BTreeMap<Arc<str>, Subscription>,
    /// Most sessions only publish, and never have one.
    pub(super) queue: Option<Box<Queue>>,
    /// The digest of each QoS 2 message from the client that has been delivered, and awaits its PUBREL.
    pub(super) held: BTreeMap<u16, u64>,
}

pub(super) struct Link {
    connection: u64,
    close: CancellationToken,
    pub(super) window: u16,
    pub(super) waker: Option<Waker>,
    /// How often publishers may still be asked to let this connection have its turn first.
    pub(super) nudges: u16,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Will {
    /// As if it had come at the time 0.
    pub(super) message: Message,
    delay_seconds: u32,
    /// What routes call the client.
    sender: Option<Arc<str>>,
}

/// A client that has logged in.
pub(crate) struct Arrival<'a> {
    pub(crate) key: Arc<str>,
    pub(crate) name: Option<Arc<str>>,
    pub(crate) rights: Arc<Rights>,
    pub(crate) hello: &'a Hello<'a>,
}

impl Will {
    pub(super) fn bytes(&self) -> usize {
        self.message.bytes()
    }

    fn to_publish(&self) -> Publish {
        let manner =
            Manner { qos: self.message.qos, retain: self.message.retain, subscription_ids: [].into() };
        self.message.to_publish(&manner, None, || 0)
    }
}

impl Session {
    pub(super) fn new(id: u64, key: Arc<str>, rights: Arc<Rights>) -> Self {
        let (expiry_seconds, link, left_at_ms, will, subscriptions, queue, held) = Default::default();
        Self { id, key, rights, expiry_seconds, link, left_at_ms, will, subscriptions, queue, held }
    }

    /// If it outlives its connection.
    #[inline]
    pub(super) fn lasting_id(&self) -> Option<u64> {
        (self.expiry_seconds > 0).then_some(self.id)
    }

    /// A will is owed even if it was the gateway that fell.
    pub(super) fn is_stored(&self) -> bool {
        self.expiry_seconds > 0 || self.will.is_some()
    }

    #[inline]
    pub(super) fn notes<'a>(&self, journal: &'a mut Journal) -> Notes<'a> {
        Notes { journal, session: self.lasting_id() }
    }

    #[inline]
    pub(super) fn queue(&mut self, tally: &Tally) -> &mut Queue {
        self.queue.get_or_insert_with(|| Box::new(Queue::new(tally)))
    }

    #[inline]
    pub(super) fn wake(&mut self) {
        if let Some(waker) = self.link.as_mut().and_then(|link| link.waker.take()) {
            waker.wake();
        }
    }

    pub(super) fn entry(&self) -> Entry {
        let (session, key, will) = (self.id, self.key.clone(), self.will.clone());
        // Where nothing depends on it, coming and going write nothing.
        let left_at_ms = self.due_ms().map(|_| self.left_at_ms);
        Entry::Session { session, key, expiry_seconds: self.expiry_seconds, left_at_ms, will }
    }

    /// When its will is sent, or else when it ends.
    pub(super) fn due_ms(&self) -> Option<u64> {
        let seconds = self.will.as_ref().map_or(FOREVER, |will| will.delay_seconds).min(self.expiry_seconds);
        (self.link.is_none() && seconds != FOREVER).then(|| self.left_at_ms + u64::from(seconds) * 1000)
    }

    fn has_expired(&self, now_ms: u64) -> bool {
        self.expiry_seconds != FOREVER && now_ms >= self.left_at_ms + u64::from(self.expiry_seconds) * 1000
    }
}

impl State {
    /// Returns whether it resumes a session too.
    pub(super) fn connect(&mut self, arrival: Arrival<'_>, has_will: bool) -> Result<(Handle, bool), String> {
        let Arrival { key, name, rights, hello } = arrival;
        let will = hello.will.filter(|_| has_will).map(|will| Will {
            message: Message::new(0, &will.publish, || 0, &self.tally),
            delay_seconds: will.delay_seconds,
            sender: name,
        });
        let old = self.slots.get(&key).copied();
        let old_will_bytes = old.and_then(|slot| self.sessions[slot].will.as_deref()).map_or(0, Will::bytes);
        // Retained messages cannot keep a client out, since wills have room beyond theirs.
        if will
            .as_ref()
            .is_some_and(|will| self.kept_bytes + will.bytes() > self.limits.bytes / 4 * 3 + old_will_bytes)
        {
            return Err("there is no room for the will: raise `broker.max_bytes`".into());
        }
        if let Some(slot) = old {
            self.leave(slot);
            self.expire();
        }
        let mut resumed = self.slots.get(&key).copied();
        if let Some(slot) = resumed.take_if(|_| hello.clean_start) {
            self.end(slot);
            self.journal.commit();
        }
        self.last_id += 1;
        let (connection, close) = (self.last_id, hello.close.clone());
        let slot = resumed.unwrap_or_else(|| {
            self.make_room_for_session();
            self.add(Session::new(connection, key, rights.clone()))
        });
        self.clear_timer(slot);
        let (expiry_seconds, session) = (hello.session_expiry_seconds, &mut self.sessions[slot]);
        let has_changed =
            (session.expiry_seconds, session.due_ms()) != (expiry_seconds, None) || will.is_some();
        if expiry_seconds == 0 {
            session.notes(&mut self.journal).record(|session| Entry::Closed { session });
        }
        let window = hello.receive_max.min(self.limits.in_flight);
        session.link = Some(Link { connection, close, window, waker: None, nudges: 0 });
        (session.rights, session.expiry_seconds) = (rights, expiry_seconds);
        let had_will = self.replace_will(slot, will.map(Arc::new)).is_some();
        if (has_changed || had_will) && self.sessions[slot].is_stored() {
            self.journal.record(self.sessions[slot].entry());
        }
        Ok((Handle { slot, connection }, resumed.is_some()))
    }

    /// `None` once another connection has taken the session.
    #[inline]
    pub(super) fn slot_of(&self, handle: Handle) -> Option<usize> {
        let link = self.sessions.get(handle.slot)?.link.as_ref()?;
        (link.connection == handle.connection).then_some(handle.slot)
    }

    /// A DISCONNECT.
    pub(super) fn say_goodbye(
        &mut self,
        slot: usize,
        keeps_will: bool,
        expiry_seconds: Option<u32>,
    ) -> Result<(), &'static str> {
        let before = self.sessions[slot].expiry_seconds;
        if before == 0 && expiry_seconds > Some(0) {
            return Err("a session that was to end with its connection cannot be given an expiry");
        }
        let had_will = !keeps_will && self.replace_will(slot, None).is_some();
        let session = &mut self.sessions[slot];
        session.expiry_seconds = expiry_seconds.unwrap_or(before);
        if had_will || session.expiry_seconds != before {
            self.journal.record(if session.is_stored() {
                session.entry()
            } else {
                Entry::Closed { session: session.id }
            });
        }
        Ok(())
    }

    /// The session's connection is over. Call [`Self::expire`] next.
    pub(super) fn leave(&mut self, slot: usize) {
        let session = &mut self.sessions[slot];
        let Some(link) = session.link.take() else { return };
        link.close.cancel();
        session.left_at_ms = self.clock.now_ms();
        let mut notes = session.notes(&mut self.journal);
        session.queue.iter_mut().for_each(|queue| queue.rewind(&mut notes));
        if session.due_ms() > Some(session.left_at_ms) {
            self.journal.record(session.entry());
        }
        self.set_timer(slot);
    }

    /// Sends the wills and ends the sessions whose time has come.
    pub(super) fn expire(&mut self) {
        let now_ms = self.clock.now_ms();
        while let Some(&(_, slot)) = self.timers.first().filter(|&&(due_ms, _)| due_ms <= now_ms) {
            if self.sessions[slot].has_expired(now_ms) {
                self.end(slot);
            } else {
                self.clear_timer(slot);
                self.send_will(slot);
                self.journal.record(self.sessions[slot].entry());
                self.set_timer(slot);
            }
        }
    }

    /// Gives each session the rights that it has now. A client whose rights have changed must log in again, and its
    /// will, which was checked against the old ones, is dropped.
    pub(super) fn review(&mut self, rights_of: impl Fn(&str) -> Rights) {
        let current =
            self.sessions.iter().map(|(slot, session)| (slot, rights_of(&session.key), &session.rights));
        let changed = current.filter_map(|(slot, new, old)| (new != **old).then_some((slot, new)));
        for (slot, rights) in Vec::from_iter(changed) {
            self.clear_timer(slot);
            let _ = self.say_goodbye(slot, false, None);
            self.set_timer(slot);
            self.sessions[slot].rights = Arc::new(rights);
            self.sessions[slot].link.as_ref().inspect(|link| link.close.cancel());
        }
    }

    /// Begins a session that the spool knows of, unless there is one.
    pub(super) fn revive(&mut self, key: &str, rights: Rights) {
        if !self.slots.contains_key(key) {
            self.last_id += 1;
            let session = Session {
                expiry_seconds: FOREVER,
                ..Session::new(self.last_id, key.into(), Arc::new(rights))
            };
            self.journal.record(session.entry());
            self.add(session);
        }
    }

    pub(super) fn add(&mut self, session: Session) -> usize {
        self.slots.insert(session.key.clone(), self.sessions.vacant_key());
        self.sessions.insert(session)
    }

    pub(super) fn set_timer(&mut self, slot: usize) {
        self.timers.extend(self.sessions[slot].due_ms().map(|due_ms| (due_ms, slot)));
    }

    fn clear_timer(&mut self, slot: usize) {
        self.sessions[slot].due_ms().map(|due_ms| self.timers.remove(&(due_ms, slot)));
    }

    fn replace_will(&mut self, slot: usize, will: Option<Arc<Will>>) -> Option<Arc<Will>> {
        self.kept_bytes += will.as_deref().map_or(0, Will::bytes);
        std::mem::replace(&mut self.sessions[slot].will, will).inspect(|old| self.kept_bytes -= old.bytes())
    }

    fn send_will(&mut self, slot: usize) {
        let will = self.replace_will(slot, None);
        self.events.extend(will.map(|will| Event::Will(Box::new(will.to_publish()), will.sender.clone())));
    }

    /// For a session with no connection.
    fn end(&mut self, slot: usize) {
        if self.sessions[slot].is_stored() {
            self.journal.record(Entry::Closed { session: self.sessions[slot].id });
        }
        self.clear_timer(slot);
        self.send_will(slot);
        let filters = Vec::from_iter(self.sessions[slot].subscriptions.keys().cloned());
        filters.iter().for_each(|filter| _ = self.set_subscription(slot, filter, None));
        let Session { key, queue, .. } = self.sessions.remove(slot);
        queue.inspect(|queue| self.hand_on(queue, &filters));
        self.slots.remove(&key);
        self.events.push(Event::Ended(key));
    }

    fn make_room_for_session(&mut self) {
        if self.sessions.len() >= MAX_SESSIONS {
            let away = self.sessions.iter().filter(|(_, session)| session.link.is_none());
            // A client that makes up an id each time leaves many behind, and must not cost a subscriber its queue.
            let mut away = Vec::from_iter(
                away.map(|(slot, session)| (!session.subscriptions.is_empty(), session.left_at_ms, slot)),
            );
            away.sort_unstable();
            away.into_iter().take(MAX_SESSIONS / 100).for_each(|(.., slot)| self.end(slot));
        }
    }
}
