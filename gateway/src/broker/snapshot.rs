//! The whole state as entries of the journal, and entries as the state again.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytestring::ByteString;
use foldhash::{HashMap, HashSet};
use longhaul_codec::DecodeError;
use longhaul_codec::wire::{take, take_version};
use longhaul_log::{Item as Read, View};

use super::State;
use super::clock::Moment;
use super::journal::{Entry, VERSION};
use super::message::{Manner, Message, Tally};
use super::queue::{ITEM_BYTES, Item, Stage};
use super::sessions::{Session, Will};
use super::tree::Subscription;
use crate::access::Rights;

/// What entries add up to. One whose session or message was lost to damage is passed over.
#[derive(Default)]
struct Image {
    messages: HashMap<u64, Arc<Message>>,
    retained: BTreeMap<ByteString, Arc<Message>>,
    sessions: BTreeMap<u64, Stored>,
    time: Option<Moment>,
    last_id: u64,
    is_damaged: bool,
}

#[derive(Default)]
struct Stored {
    key: Arc<str>,
    expiry_seconds: u32,
    left_at_ms: Option<u64>,
    will: Option<Arc<Will>>,
    subscriptions: BTreeMap<Arc<str>, Subscription>,
    queued: BTreeMap<u64, (Arc<Message>, Manner, bool)>,
    last_sent: Option<u64>,
    held: BTreeMap<u16, u64>,
}

impl State {
    pub(super) fn snapshot(&self) -> Vec<Entry> {
        let (mut entries, mut written) = (Vec::new(), HashSet::default());
        let mut introduce =
            |message: &Arc<Message>| written.insert(message.id).then(|| Entry::Message(message.clone()));
        for message in self.retained.values() {
            entries.extend(introduce(message).into_iter().chain([Entry::Retained { message: message.id }]));
        }
        for (_, own) in self.sessions.iter().filter(|(_, session)| session.is_stored()) {
            entries.push(own.entry());
            let Some(session) = own.lasting_id() else { continue };
            entries.extend(own.subscriptions.iter().map(|(filter, &subscription)| Entry::Subscribed {
                session,
                filter: filter.clone(),
                subscription: Some(subscription),
            }));
            entries.extend(own.held.iter().map(|(&packet_id, &digest)| Entry::Held {
                session,
                packet_id,
                digest: Some(digest),
            }));
            for item @ &Item { number, stage, .. } in own.queue.iter().flat_map(|queue| queue.numbered()) {
                entries.extend(introduce(&item.message).into_iter().chain([item.entry(session)]));
                entries.extend((stage != Stage::New).then_some(Entry::Sent { session, number }));
                entries.extend((stage == Stage::Received).then_some(Entry::Received { session, number }));
            }
        }
        entries
    }

    /// Takes on what the log holds.
    pub(super) fn restore(&mut self, log: &View, rights_of: impl Fn(&str) -> Rights) -> io::Result<()> {
        let (image @ Image { is_damaged, .. }, is_tidy) = read(log, &self.tally)?;
        if is_damaged {
            tracing::warn!(
                "the broker's log is damaged: some retained or queued messages, or subscriptions, are lost"
            );
        }
        image.time.inspect(|&last| self.clock.resume_after(last));
        (self.last_id, self.has_expiring) = (image.last_id, true);
        self.kept_bytes = image.retained.values().map(|message| message.bytes()).sum();
        self.retained = image.retained;
        let now_ms = self.clock.now_ms();
        // Of two with one key, the older has ended, and damage has cost the word of that.
        for (id, stored) in image.sessions.into_iter().rev() {
            if self.slots.contains_key(&stored.key) {
                continue;
            }
            let mut session = Session::new(id, stored.key.clone(), Arc::new(rights_of(&stored.key)));
            (session.expiry_seconds, session.left_at_ms) =
                (stored.expiry_seconds, stored.left_at_ms.unwrap_or(now_ms));
            // Damage may have cost a release, and then a new message would pass for a repeat.
            session.held = if is_damaged { BTreeMap::new() } else { stored.held };
            self.kept_bytes += stored.will.as_ref().map_or(0, |will| will.bytes());
            session.will = stored.will;
            for (number, (message, manner, is_received)) in stored.queued {
                let sent = if Some(number) <= stored.last_sent { Stage::Sent } else { Stage::New };
                let (stage, bytes) =
                    (if is_received { Stage::Received } else { sent }, message.bytes() + ITEM_BYTES);
                session.queue(&self.tally).push(Item {
                    message,
                    manner,
                    number,
                    stage,
                    is_shared: false,
                    commit: 0,
                    bytes: bytes as u32,
                });
            }
            if stored.left_at_ms.is_none() && session.due_ms().is_some() {
                self.journal.record(session.entry());
            }
            let slot = self.add(session);
            self.set_timer(slot);
            for (filter, subscription) in stored.subscriptions {
                self.set_subscription(slot, &filter, Some(subscription));
            }
        }
        self.journal.needs_snapshot |= !is_tidy;
        Ok(())
    }
}

/// Returns too whether it is all as a snapshot and the commits after it left it.
fn read(log: &View, tally: &Tally) -> io::Result<(Image, bool)> {
    // A snapshot counts once it is whole, unless there is nothing older to fall back on.
    let (mut image, mut draft, mut is_first) = (Image::default(), None::<Image>, true);
    let (mut reader, mut has_remains) = (log.read_from(log.start()), false);
    while let Some(read) = reader.read()? {
        let mut apply = |mut payload| {
            take_version(&mut payload, VERSION)?;
            while !payload.is_empty() {
                match take(&mut payload)? {
                    Entry::Begin if !is_first => (draft, has_remains) = (Some(Image::default()), true),
                    Entry::End => image = draft.take().unwrap_or_else(|| std::mem::take(&mut image)),
                    entry => _ = draft.as_mut().unwrap_or(&mut image).apply(entry, tally),
                }
                is_first = false;
            }
            Ok(())
        };
        let is_sound = match if let Read::Record { payload, .. } = read { Some(apply(payload)) } else { None }
        {
            Some(Err(newer @ DecodeError::Newer(_))) => return Err(newer.into()),
            applied => applied == Some(Ok(())),
        };
        draft.as_mut().unwrap_or(&mut image).is_damaged |= !is_sound;
    }
    let is_tidy = !image.is_damaged && !has_remains;
    Ok((image, is_tidy))
}

impl Image {
    fn apply(&mut self, entry: Entry, tally: &Tally) -> Option<()> {
        match entry {
            Entry::Begin | Entry::End => {}
            Entry::Time(moment) => self.time = Some(moment),
            Entry::Message(mut message) => {
                Arc::get_mut(&mut message)?.count_in(tally);
                self.last_id = self.last_id.max(message.id);
                self.messages.insert(message.id, message);
            }
            Entry::Retained { message } => {
                let message = self.messages.get(&message)?;
                self.retained.insert(message.topic.clone(), message.clone());
            }
            Entry::Cleared { topic } => _ = self.retained.remove(&topic),
            Entry::Session { session, key, expiry_seconds, left_at_ms, mut will } => {
                if let Some(will) = &mut will {
                    Arc::get_mut(will)?.message.count_in(tally);
                }
                let stored = self.sessions.entry(session).or_default();
                (stored.key, stored.expiry_seconds, stored.left_at_ms, stored.will) =
                    (key, expiry_seconds, left_at_ms, will);
                self.last_id = self.last_id.max(session);
            }
            Entry::Closed { session } => _ = self.sessions.remove(&session),
            Entry::Subscribed { session, filter, subscription } => {
                _ = set(&mut self.sessions.get_mut(&session)?.subscriptions, filter, subscription)
            }
            Entry::Queued { session, number, message, manner } => {
                let stored = self.sessions.get_mut(&session)?;
                // Numbers begin again where a restart has found the queue empty.
                stored.last_sent = stored.last_sent.min(number.checked_sub(1));
                stored.queued.insert(number, (self.messages.get(&message)?.clone(), manner, false));
            }
            Entry::Sent { session, number } => self.sessions.get_mut(&session)?.last_sent = Some(number),
            Entry::Received { session, number } => {
                self.sessions.get_mut(&session)?.queued.get_mut(&number)?.2 = true
            }
            Entry::Done { session, number } => _ = self.sessions.get_mut(&session)?.queued.remove(&number),
            Entry::Held { session, packet_id, digest } => {
                _ = set(&mut self.sessions.get_mut(&session)?.held, packet_id, digest)
            }
        }
        Some(())
    }
}

/// `None` removes. Returns what was there.
pub(super) fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
