//! A publisher's side: finding who gets a message, queueing and retaining it, and the limits on both.
//!
//! A full queue turns the newest message away. So a session that was abandoned soon costs nothing more.

use std::num::NonZeroU16;
use std::sync::Arc;

use longhaul_mqtt::{Publish, QoS, topic};

use super::journal::Entry;
use super::message::{Manner, Message};
use super::queue::{ITEM_BYTES, Item, Queue, Stage};
use super::tree::{Filter, Group, Subscription};
use super::{Outcome, State};
use crate::access::client_id_of;

/// However short memory is, a queue may hold this much, and one message of any size.
const LEAST_QUEUE_BYTES: usize = 64 << 10;
/// With this much waiting for a subscriber that keeps up, publishers let it have its turn.
const TURN_BYTES: usize = 256 << 10;

pub(super) struct Target {
    slot: usize,
    is_shared: bool,
    subscription: Subscription,
}

impl State {
    /// `exchange` is the packet id and digest of a QoS 2 message whose PUBREL will follow.
    #[inline]
    pub(super) fn publish(
        &mut self,
        from: Option<usize>,
        publish: &Publish,
        exchange: Option<(NonZeroU16, u64)>,
    ) -> Outcome {
        let exchange = from.zip(exchange).map(|(slot, (packet_id, digest))| (slot, packet_id.get(), digest));
        if let Some((slot, packet_id, digest)) = exchange
            && self.sessions[slot].held.get(&packet_id) == Some(&digest)
        {
            return Outcome { is_taken: true, commit: self.journal.commit(), ..Outcome::default() };
        }
        let mut targets = std::mem::take(&mut self.targets);
        self.find_targets(from, &publish.topic, &mut targets);
        let outcome =
            (publish.retain || !targets.is_empty()).then(|| self.spread(publish, &targets, exchange));
        targets.clear();
        self.targets = targets;
        outcome.unwrap_or_default()
    }

    /// A PUBREL. Returns the commit that its PUBCOMP waits for.
    pub(super) fn release(&mut self, slot: usize, packet_id: NonZeroU16) -> u64 {
        let (session, packet_id) = (&mut self.sessions[slot], packet_id.get());
        let mut notes = session.notes(&mut self.journal);
        if session.held.remove(&packet_id).is_none() {
            return 0;
        }
        notes.record(|session| Entry::Held { session, packet_id, digest: None });
        notes.commit()
    }

    /// `is_stored` says whether the journal has the message, and is set if that becomes so.
    #[inline]
    pub(super) fn enqueue(
        &mut self,
        slot: usize,
        message: &Arc<Message>,
        (manner, is_shared): (Manner, bool),
        bytes: usize,
        is_stored: &mut bool,
    ) {
        let (session, is_numbered) = (&mut self.sessions[slot], manner.qos != QoS::AtMostOnce);
        if session.link.is_none() && !is_numbered {
            return;
        }
        let (mut notes, queue) = (session.notes(&mut self.journal), session.queue(&self.tally));
        if queue.bytes() >= self.queue_limit {
            self.dropped += 1;
            if !std::mem::replace(&mut queue.has_overflowed, true) {
                tracing::warn!(
                    "the queue of {:?} is full, so it misses messages",
                    client_id_of(&session.key)
                );
            }
            return;
        }
        let (number, message) = (queue.next_number(), message.clone());
        let mut item =
            Item { message, manner, number, stage: Stage::New, is_shared, commit: 0, bytes: bytes as u32 };
        if is_numbered && notes.session.is_some() {
            if !std::mem::replace(is_stored, true) {
                notes.journal.record(Entry::Message(item.message.clone()));
            }
            notes.record(|session| item.entry(session));
            // If a power cut lost it once it was sent, the client would hold its id, and miss the next to have that.
            item.commit = if item.manner.qos == QoS::ExactlyOnce { notes.commit() } else { 0 };
        }
        queue.push(item);
        session.wake();
    }

    /// Gives what a session that has ended got as a member of a group to another member. At QoS 2 that is only what
    /// it was never sent.
    pub(super) fn hand_on(&mut self, queue: &Queue, filters: &[Arc<str>]) {
        let shared = Vec::from_iter(
            filters.iter().filter_map(|text| Filter::parse(text)).filter(|filter| filter.group.is_some()),
        );
        let is_owed = |item: &&Item| {
            item.is_shared && (item.stage == Stage::New || item.manner.qos == QoS::AtLeastOnce)
        };
        for Item { message, .. } in queue.numbered().filter(is_owed) {
            let mut matching = shared.iter().filter(|filter| topic::matches(filter.levels, &message.topic));
            // With several, it is not known which group it was for.
            let group = matching
                .next()
                .filter(|_| matching.next().is_none())
                .and_then(|&filter| self.tree.group(filter));
            let may_read = |slot: usize| self.sessions[slot].rights.may_read(&message.topic);
            if let Some((slot, subscription)) = group.and_then(|group| self.next_member(group, may_read)) {
                let manner = manner_of(message, &[Target { slot, is_shared: true, subscription }]);
                self.enqueue(slot, message, (manner, true), message.bytes() + ITEM_BYTES, &mut false);
            }
        }
    }

    /// If all together take too much, the longest queues are cut, and held to that length until there is room.
    #[inline]
    pub(super) fn keep_within_limit(&mut self) {
        if self.tally.bytes() <= self.limits.bytes / 2 + self.kept_bytes / 2 {
            self.queue_limit = self.limits.queue_bytes;
        } else if self.held_bytes() > self.limits.bytes {
            self.cut_queues();
        }
    }

    /// Lets go of messages that have expired.
    pub(super) fn sweep(&mut self) {
        let (now_ms, mut has_expiring) = (self.clock.now_ms(), false);
        let mut has_expired = |message: &Message| {
            has_expiring |= message.expires_at_ms > Some(now_ms);
            message.has_expired(|| now_ms)
        };
        for (topic, message) in self.retained.extract_if(.., |_, message| has_expired(message)) {
            self.kept_bytes -= message.bytes();
            self.journal.record(Entry::Cleared { topic });
        }
        for (_, session) in &mut self.sessions {
            let mut notes = session.notes(&mut self.journal);
            session
                .queue
                .as_mut()
                .map(|queue| queue.drop_unsent(&mut notes, |item| has_expired(&item.message)));
        }
        self.has_expiring = has_expiring;
    }

    fn find_targets(&self, from: Option<usize>, topic: &str, targets: &mut Vec<Target>) {
        let may_read = |slot: usize| self.sessions[slot].rights.may_read(topic);
        self.tree.visit(topic, &mut |node| {
            let own = node
                .subscribers
                .iter()
                .filter(|&&(slot, own)| !(own.no_local && Some(slot) == from) && may_read(slot));
            targets.extend(own.map(|&(slot, subscription)| Target { slot, is_shared: false, subscription }));
            let shared = node.groups.values().filter_map(|group| self.next_member(group, may_read));
            targets.extend(shared.map(|(slot, subscription)| Target { slot, is_shared: true, subscription }));
        });
        targets.sort_by_key(|target| (target.slot, target.is_shared));
    }

    /// Members take turns. One that lags is passed over for one that does not, and so is one that is away.
    fn next_member(&self, group: &Group, may_read: impl Fn(usize) -> bool) -> Option<(usize, Subscription)> {
        let (count, mut best) = (group.members.len(), None);
        for place in (0..count).map(|step| (group.next.get() + step) % count) {
            let slot = group.members[place].0;
            let bytes = self.sessions[slot].queue.as_ref().map_or(0, |queue| queue.bytes());
            let burden = (bytes >= self.queue_limit, self.sessions[slot].link.is_none(), bytes >= TURN_BYTES);
            if may_read(slot) && best.is_none_or(|(least, _)| burden < least) {
                best = Some((burden, place));
                if burden == (false, false, false) {
                    break;
                }
            }
        }
        best.map(|(_, place)| {
            group.next.set(place + 1);
            group.members[place]
        })
    }

    fn spread(
        &mut self,
        publish: &Publish,
        targets: &[Target],
        exchange: Option<(usize, u16, u64)>,
    ) -> Outcome {
        self.last_id += 1;
        let message = Arc::new(Message::new(self.last_id, publish, || self.clock.now_ms(), &self.tally));
        self.has_expiring |= message.expires_at_ms.is_some();
        let (mut outcome, mut is_stored) = (Outcome { is_taken: true, ..Outcome::default() }, false);
        let mut has_changed = publish.retain && self.retain(&message, &mut is_stored);
        (outcome.is_unretained, outcome.has_subscribers) =
            (publish.retain && !publish.payload.is_empty() && !is_stored, !targets.is_empty());
        // A session gets one copy for all its own subscriptions, and one for each group whose turn it has.
        for same in targets.chunk_by(|one, next| one.slot == next.slot && !next.is_shared) {
            let (slot, manner) = (same[0].slot, manner_of(&message, same));
            self.enqueue(
                slot,
                &message,
                (manner, same[0].is_shared),
                message.bytes() + ITEM_BYTES,
                &mut is_stored,
            );
            let session = &mut self.sessions[slot];
            if let Some(link) = session.link.as_mut().filter(|link| link.nudges > 0)
                && session.queue.as_ref().is_some_and(|queue| {
                    (TURN_BYTES.min(self.queue_limit / 2)..self.queue_limit).contains(&queue.bytes())
                })
            {
                (link.nudges, outcome.should_yield) = (link.nudges - 1, true);
            }
        }
        if let Some((slot, packet_id, digest)) = exchange {
            let session = &mut self.sessions[slot];
            session.held.insert(packet_id, digest);
            session.notes(&mut self.journal).record(|session| Entry::Held {
                session,
                packet_id,
                digest: Some(digest),
            });
            has_changed |= session.lasting_id().is_some();
        }
        if (has_changed || is_stored) && publish.qos != QoS::AtMostOnce {
            outcome.commit = self.journal.commit();
        }
        self.keep_within_limit();
        outcome
    }

    /// Returns whether that changes anything. If the message does not fit, the one before it is still outdated.
    fn retain(&mut self, message: &Arc<Message>, is_stored: &mut bool) -> bool {
        let old = self.retained.remove(&message.topic);
        let old_bytes = old.as_ref().map_or(0, |old| old.bytes());
        self.kept_bytes -= old_bytes;
        // There is some room over, so that a topic's value may grow a little while new topics are refused.
        let most = self.limits.bytes / 2 + old.as_ref().map_or(0, |_| self.limits.bytes / 16);
        if message.payload.is_empty() || self.kept_bytes + message.bytes() > most {
            self.unretained += u64::from(!message.payload.is_empty());
            return old.map(|old| self.journal.record(Entry::Cleared { topic: old.topic.clone() })).is_some();
        }
        self.kept_bytes += message.bytes();
        self.retained.insert(message.topic.clone(), message.clone());
        self.journal.record(Entry::Message(message.clone()));
        self.journal.record(Entry::Retained { message: message.id });
        *is_stored = true;
        true
    }

    /// Messages that only the journal still holds are no reason to cut a queue.
    fn held_bytes(&self) -> usize {
        self.tally.bytes().saturating_sub(self.journal.message_bytes())
    }

    #[cold]
    fn cut_queues(&mut self) {
        while self.held_bytes() > self.limits.bytes / 8 * 7 && self.queue_limit > LEAST_QUEUE_BYTES {
            let longest =
                self.sessions.iter().filter_map(|(_, session)| Some(session.queue.as_ref()?.bytes())).max();
            self.queue_limit = (longest.unwrap_or(0).min(self.queue_limit) / 8 * 7).max(LEAST_QUEUE_BYTES);
            for (_, session) in &mut self.sessions {
                let mut notes = session.notes(&mut self.journal);
                let Some(queue) = session.queue.as_mut().filter(|queue| queue.bytes() > self.queue_limit)
                else {
                    continue;
                };
                let mut room = self.queue_limit as i64;
                let is_over = |item: &Item| {
                    room -= i64::from(item.bytes);
                    room + i64::from(item.bytes) <= 0
                };
                self.dropped += queue.drop_unsent(&mut notes, is_over) as u64;
            }
        }
    }
}

/// For one session's subscriptions that match.
#[inline]
fn manner_of(message: &Message, targets: &[Target]) -> Manner {
    let subscriptions = || targets.iter().map(|target| target.subscription);
    Manner {
        qos: subscriptions().fold(QoS::AtMostOnce, |qos, own| qos.max(own.qos)).min(message.qos),
        retain: message.retain && subscriptions().any(|own| own.retain_as_published),
        subscription_ids: subscriptions().filter_map(|own| own.id).collect(),
    }
}
