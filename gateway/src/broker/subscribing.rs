//! A subscriber's side: its subscriptions, its acks, and what it is sent.

use std::num::{NonZeroU16, NonZeroU32};
use std::ops::Bound;
use std::task::{Poll, Waker};

use bytestring::ByteString;
use longhaul_mqtt::{Control, Granted, Outgoing, Outlet, QoS, RetainHandling, SubscriptionOptions, topic};

use super::State;
use super::journal::Entry;
use super::message::Manner;
use super::queue::{Halt, ITEM_BYTES};
use super::snapshot::set;
use super::tree::{Filter, Subscription};

const MAX_FILTERS_A_PACKET: usize = 1000;
/// For all subscriptions together.
const SUBSCRIPTIONS_BYTES: usize = 64 << 20;
const MAX_SUBSCRIPTIONS_A_SESSION: usize = 50_000;
/// About what a level of a filter takes in the tree, if no other filter shares it.
const LEVEL_BYTES: usize = 128;
const MAX_UNSENT_ANSWERS: usize = 20_000;
/// A connection that has been woken and does not take its turn is not waited for longer than this.
const NUDGES: u16 = 4096;
const NUDGES_A_WRITE: u16 = 64;
/// How many retained messages one SUBSCRIBE may have compared with its filters, since all else waits meanwhile.
const MAX_COMPARISONS: usize = 5_000_000;

impl State {
    pub(super) fn control(&mut self, slot: usize, control: Control) -> Result<(), &'static str> {
        let (session, tally) = (&mut self.sessions[slot], &self.tally);
        let notes = &mut session.notes(&mut self.journal);
        if session.queue.as_ref().is_some_and(|queue| {
            queue.unsent_answers() > MAX_UNSENT_ANSWERS + usize::from(self.limits.in_flight)
        }) {
            return Err("the client asks on, and does not read the answers");
        }
        match control {
            Control::Done(packet_id) => session.queue(tally).complete(packet_id, notes),
            Control::Received(packet_id) => session.queue(tally).receive(packet_id, notes),
            Control::Subscribe { filters, .. } if filters.len() > MAX_FILTERS_A_PACKET => {
                return Err("a SUBSCRIBE may have up to 1000 filters");
            }
            Control::Subscribe { packet_id, id, filters } => self.subscribe(slot, packet_id, id, &filters),
            Control::Unsubscribe { packet_id, filters } => {
                let existed = Vec::from_iter(
                    filters.iter().map(|filter| self.change_subscription(slot, filter, None).is_some()),
                );
                self.answer(slot, existed.contains(&true), Outgoing::Unsubscribed(packet_id, existed));
            }
            Control::Disconnect { keeps_will, session_expiry_seconds } => {
                return self.say_goodbye(slot, keeps_will, session_expiry_seconds);
            }
        }
        Ok(())
    }

    pub(super) fn deliver(&mut self, slot: usize, waker: &Waker, outlet: &mut impl Outlet) -> Poll<()> {
        let session = &mut self.sessions[slot];
        let notes = &mut session.notes(&mut self.journal);
        let Some(link) = &mut session.link else { return Poll::Pending };
        let (has_sent, halt) = session.queue.as_mut().map_or((false, Halt::Empty), |queue| {
            queue.send(
                outlet,
                link.window,
                notes,
                || self.clock.now_ms(),
                |topic| session.rights.may_read(topic),
            )
        });
        // Publishers give way in step with what it takes, so one that is slow costs them next to nothing.
        link.nudges = match halt {
            Halt::Empty => NUDGES,
            _ if !outlet.has_room() => NUDGES.min(link.nudges + NUDGES_A_WRITE),
            _ => 0,
        };
        if has_sent {
            return Poll::Ready(());
        } else if halt == Halt::Commit {
            self.awaiting_commit.insert(slot);
        }
        link.waker.get_or_insert_with(|| waker.clone());
        Poll::Pending
    }

    /// Returns the one that it replaces. The journal is not told.
    pub(super) fn set_subscription(
        &mut self,
        slot: usize,
        text: &str,
        new: Option<Subscription>,
    ) -> Option<Subscription> {
        let filter = Filter::parse(text)?;
        let old = set(&mut self.sessions[slot].subscriptions, text.into(), new);
        self.tree.set(filter, slot, new);
        self.subscription_bytes += new.map_or(0, |_| bytes_of(text));
        self.subscription_bytes -= old.map_or(0, |_| bytes_of(text));
        old
    }

    fn change_subscription(
        &mut self,
        slot: usize,
        text: &str,
        subscription: Option<Subscription>,
    ) -> Option<Subscription> {
        let old = self.set_subscription(slot, text, subscription);
        if old != subscription {
            let entry = |session| Entry::Subscribed { session, filter: text.into(), subscription };
            self.sessions[slot].notes(&mut self.journal).record(entry);
        }
        old
    }

    /// As in Mosquitto, any filter is granted, and rights are checked message by message.
    fn subscribe(
        &mut self,
        slot: usize,
        packet_id: NonZeroU16,
        id: Option<NonZeroU32>,
        filters: &[(ByteString, SubscriptionOptions)],
    ) {
        let (mut has_changed, mut comparisons) = (false, 0);
        let mut grant = |(text, options): &(ByteString, SubscriptionOptions)| {
            let SubscriptionOptions { qos, no_local, retain_as_published, retain_handling } = *options;
            let Some(filter) = Filter::parse(text).filter(|filter| !(no_local && filter.group.is_some()))
            else {
                return Granted::TopicFilterInvalid;
            };
            let own = &self.sessions[slot].subscriptions;
            let is_full = own.len() >= MAX_SUBSCRIPTIONS_A_SESSION
                || self.subscription_bytes + bytes_of(text) > SUBSCRIPTIONS_BYTES;
            if (is_full && !own.contains_key(&**text)) || comparisons > MAX_COMPARISONS {
                return Granted::QuotaExceeded;
            }
            let subscription = Some(Subscription { qos, no_local, retain_as_published, id });
            let old = self.change_subscription(slot, text, subscription);
            has_changed |= old != subscription;
            let replays = retain_handling == RetainHandling::AtSubscribe
                || (retain_handling == RetainHandling::AtSubscribeNew && old.is_none());
            if replays && filter.group.is_none() {
                comparisons += self.replay(slot, filter.levels, qos, id);
            }
            [Granted::GrantedQos0, Granted::GrantedQos1, Granted::GrantedQos2][qos as usize]
        };
        let granted = filters.iter().map(&mut grant).collect();
        self.answer(slot, has_changed, Outgoing::Subscribed(packet_id, granted));
        self.keep_within_limit();
    }

    fn answer(&mut self, slot: usize, awaits_commit: bool, answer: Outgoing) {
        let session = &mut self.sessions[slot];
        let commit = if awaits_commit { session.notes(&mut self.journal).commit() } else { 0 };
        session.queue(&self.tally).answer(commit, answer);
    }

    /// Queues the retained messages that match, and returns how many it has compared.
    fn replay(&mut self, slot: usize, filter: &str, qos: QoS, id: Option<NonZeroU32>) -> usize {
        let (ending, mut compared) = (filter.rsplit(['+', '#']).next().unwrap_or_default(), 0);
        let stem = filter.find(['+', '#']).map(|wildcard| filter[..wildcard].trim_end_matches('/'));
        let candidates =
            self.retained.range::<str, _>((Bound::Included(stem.unwrap_or(filter)), Bound::Unbounded));
        let matching = candidates
            .take_while(|(topic, _)| stem.map_or(**topic == filter, |stem| topic.starts_with(stem)))
            .inspect(|_| compared += 1)
            .filter(|(topic, _)| {
                topic.ends_with(ending)
                    && topic::matches(filter, topic)
                    && self.sessions[slot].rights.may_read(topic)
            });
        for message in Vec::from_iter(matching.map(|(_, message)| message.clone())) {
            let manner = Manner {
                qos: qos.min(message.qos),
                retain: true,
                subscription_ids: id.into_iter().collect(),
            };
            // The message takes its room whether or not it is queued.
            self.enqueue(slot, &message, (manner, false), ITEM_BYTES, &mut true);
        }
        compared
    }
}

fn bytes_of(filter: &str) -> usize {
    2 * filter.len() + filter.split('/').count() * LEVEL_BYTES
}
