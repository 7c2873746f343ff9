//! What is on its way to one subscriber.
//!
//! Messages at QoS 1 and 2 are numbered as they are queued, and a packet id is that number, wrapped. So it is the
//! same after a restart, with nothing more to store.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::sync::Arc;

use longhaul_mqtt::{Outgoing, Outlet, QoS};

use super::journal::{Entry, Notes};
use super::message::{Charge, Manner, Message, Tally};

pub(super) const ITEM_BYTES: usize = size_of::<Item>();
const PACKET_IDS: u64 = u16::MAX as u64;
/// An empty queue keeps room for this many.
const KEPT_ITEMS: usize = 256;

pub(super) struct Queue {
    /// Sent and not yet acknowledged, by number. All of these are older than all that wait.
    in_flight: VecDeque<Item>,
    waiting: VecDeque<Item>,
    /// Answers, each with the commit that it waits for.
    answers: VecDeque<(u64, Outgoing)>,
    next_number: u64,
    bytes: usize,
    charge: Charge,
    /// Whether it has turned a message away since it was last empty.
    pub(super) has_overflowed: bool,
}

pub(super) struct Item {
    pub(super) message: Arc<Message>,
    pub(super) manner: Manner,
    pub(super) number: u64,
    pub(super) stage: Stage,
    /// Whether it came by a shared subscription. A restart forgets that.
    pub(super) is_shared: bool,
    /// It is not sent before this commit.
    pub(super) commit: u64,
    /// What it counts for in its queue.
    pub(super) bytes: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    New,
    Sent,
    /// The PUBREC has come.
    Received,
}

/// Why a queue has stopped sending.
#[derive(PartialEq, Eq)]
pub(super) enum Halt {
    Empty,
    Commit,
    Client,
}

impl Queue {
    pub(super) fn new(tally: &Tally) -> Self {
        let (in_flight, waiting, answers, next_number, bytes, has_overflowed) = Default::default();
        Self { in_flight, waiting, answers, next_number, bytes, charge: tally.charge(0), has_overflowed }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn next_number(&self) -> u64 {
        self.next_number
    }

    pub(super) fn unsent_answers(&self) -> usize {
        self.answers.len()
    }

    /// Those at QoS 1 and 2, by number.
    pub(super) fn numbered(&self) -> impl Iterator<Item = &Item> {
        self.in_flight.iter().chain(&self.waiting).filter(|item| item.is_numbered())
    }

    #[inline]
    pub(super) fn push(&mut self, item: Item) {
        if item.is_numbered() {
            self.next_number = item.number + 1;
        }
        self.bytes += item.bytes as usize;
        self.waiting.push_back(item);
        self.recount();
    }

    pub(super) fn answer(&mut self, commit: u64, answer: Outgoing) {
        self.answers.push_back((commit, answer));
    }

    /// Sends what is due, in order, and returns whether there was any. `window` is how many may be in flight.
    pub(super) fn send(
        &mut self,
        outlet: &mut impl Outlet,
        window: u16,
        notes: &mut Notes<'_>,
        now_ms: impl Fn() -> u64,
        may_read: impl Fn(&str) -> bool,
    ) -> (bool, Halt) {
        let (mut has_sent, mut last_new) = (false, None);
        while let Some((_, answer)) = self
            .answers
            .pop_front_if(|(commit, answer)| outlet.has_room() && notes.has_passed(*commit, answer))
        {
            has_sent |= outlet.send(answer);
        }
        let halt = loop {
            // A message is not to overtake the SUBACK that it follows from.
            if self.answers.front().is_some_and(|(_, answer)| matches!(answer, Outgoing::Subscribed(..))) {
                break Halt::Commit;
            }
            let Some(next) = self.waiting.front() else {
                break if self.answers.is_empty() { Halt::Empty } else { Halt::Commit };
            };
            let oldest = self.in_flight.front().map_or(next.number, |oldest| oldest.number);
            let is_held_back = || self.in_flight.len() >= window.into() || next.number - oldest >= PACKET_IDS;
            if !notes.is_synced(next.commit) {
                break Halt::Commit;
            } else if !outlet.has_room() || (next.is_numbered() && is_held_back()) {
                break if self.answers.is_empty() { Halt::Client } else { Halt::Commit };
            }
            let Some(mut item) = self.waiting.pop_front() else { continue };
            let is_sent = match item.stage {
                Stage::Received => outlet.send(Outgoing::Release(item.packet_id())),
                Stage::New if item.message.has_expired(&now_ms) || !may_read(&item.message.topic) => false,
                _ => {
                    let packet_id = item.is_numbered().then(|| item.packet_id());
                    let mut publish = Box::new(item.message.to_publish(&item.manner, packet_id, &now_ms));
                    publish.dup = item.stage == Stage::Sent;
                    outlet.send(Outgoing::Publish(publish))
                }
            };
            has_sent |= is_sent;
            if !is_sent || !item.is_numbered() {
                self.bytes -= item.finish(notes);
                continue;
            } else if item.stage == Stage::New {
                (item.stage, last_new) = (Stage::Sent, Some(item.number));
            }
            self.in_flight.push_back(item);
        };
        last_new.inspect(|&number| notes.record(|session| Entry::Sent { session, number }));
        self.recount();
        (has_sent, halt)
    }

    /// A PUBREC.
    pub(super) fn receive(&mut self, packet_id: NonZeroU16, notes: &mut Notes<'_>) {
        let mut commit = 0;
        if let Some(place) = self.place_of(packet_id) {
            let Item { number, .. } = self.in_flight[place];
            notes.record(|session| Entry::Received { session, number });
            // After the PUBREL the client forgets the id, and would take the message again as a new one.
            commit = notes.commit();
            (self.in_flight[place].stage, self.in_flight[place].commit) = (Stage::Received, commit);
        }
        self.answer(commit, Outgoing::Release(packet_id));
    }

    /// The client has the message, so the broker may let go of it.
    #[inline]
    pub(super) fn complete(&mut self, packet_id: NonZeroU16, notes: &mut Notes<'_>) {
        if let Some(item) = self.place_of(packet_id).and_then(|place| self.in_flight.remove(place)) {
            self.bytes -= item.finish(notes);
            self.recount();
        }
    }

    /// The connection is gone. What was in flight goes first on the next.
    pub(super) fn rewind(&mut self, notes: &mut Notes<'_>) {
        self.answers = VecDeque::new();
        self.drop_unsent(notes, |item| !item.is_numbered());
        std::mem::take(&mut self.in_flight).into_iter().rev().for_each(|item| self.waiting.push_front(item));
        self.recount();
    }

    /// Returns how many were dropped.
    pub(super) fn drop_unsent(
        &mut self,
        notes: &mut Notes<'_>,
        mut is_dropped: impl FnMut(&Item) -> bool,
    ) -> usize {
        let before = self.waiting.len();
        self.waiting.retain(|item| {
            let is_dropped = item.stage == Stage::New && is_dropped(item);
            self.bytes -= if is_dropped { item.finish(notes) } else { 0 };
            !is_dropped
        });
        if self.waiting.len() < before {
            self.waiting.shrink_to_fit();
        }
        self.recount();
        before - self.waiting.len()
    }

    #[inline]
    fn place_of(&self, packet_id: NonZeroU16) -> Option<usize> {
        let oldest = self.in_flight.front()?;
        let ahead =
            (PACKET_IDS + u64::from(packet_id.get()) - u64::from(oldest.packet_id().get())) % PACKET_IDS;
        if ahead == 0 {
            return Some(0);
        }
        self.in_flight.binary_search_by_key(&(oldest.number + ahead), |item| item.number).ok()
    }

    #[inline]
    fn recount(&mut self) {
        if self.bytes == 0 {
            self.has_overflowed = false;
            [&mut self.in_flight, &mut self.waiting]
                .into_iter()
                .for_each(|items| items.shrink_to(KEPT_ITEMS));
        }
        self.charge.set((self.in_flight.len() + self.waiting.len()).next_multiple_of(16) * ITEM_BYTES);
    }
}

impl Item {
    pub(super) fn is_numbered(&self) -> bool {
        self.manner.qos != QoS::AtMostOnce
    }

    pub(super) fn entry(&self, session: u64) -> Entry {
        Entry::Queued { session, number: self.number, message: self.message.id, manner: self.manner.clone() }
    }

    fn packet_id(&self) -> NonZeroU16 {
        NonZeroU16::MIN.saturating_add((self.number % PACKET_IDS) as u16)
    }

    /// Returns the bytes that this frees.
    #[inline]
    fn finish(&self, notes: &mut Notes<'_>) -> usize {
        if self.is_numbered() {
            notes.record(|session| Entry::Done { session, number: self.number });
        }
        self.bytes as usize
    }
}
