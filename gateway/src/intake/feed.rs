//! One sender's messages: reading each by its route, and appending it for the next commit.

use std::cell::RefCell;
use std::sync::Arc;

use longhaul_core::KeyspaceName;
use longhaul_formats::{Ack, Found, Message, Notice, PayloadError, Row};
use longhaul_mqtt::{Publish, QoS, Reason, Stall};
use tokio::sync::oneshot;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::ticket::{More, Original, Problem, Ticket};
use super::{Buffer, Intake};
use crate::access::Rights;
use crate::spool::record::Note;
use crate::spool::timeline::Dating;
use crate::spool::{Fate, Target, Waiter};

/// How much of an unreadable message's topic and payload is kept.
const EXCERPT_BYTES: usize = 1024;
/// A connection has 1,000 of its unreadable messages listed, and then ten a second. So a flood of them neither fills
/// the spool nor pushes those of other devices off the list.
const LISTING_PAUSE_MICROS: i64 = 100_000;
const LISTING_BURST_MICROS: i64 = 1000 * LISTING_PAUSE_MICROS;
/// Upper bounds on what the spool's record takes beside names and text.
const READING_BYTES: usize = 16;
const TARGET_BYTES: usize = 72;
const MESSAGE_BYTES: usize = 128;

thread_local! {
    static MESSAGE: RefCell<Message> = RefCell::default();
}

pub(crate) struct Feed {
    pub(super) intake: Arc<Intake>,
    pub(crate) sender: Sender,
    /// The uptime until which its allowance of listed messages is spent.
    listed_until_micros: i64,
    /// Of the call that stalled.
    need: Need,
}

pub(crate) struct Sender {
    /// Of its session.
    pub(crate) key: Arc<str>,
    /// What routes call it.
    pub(crate) name: Option<Arc<str>>,
    pub(crate) rights: Arc<Rights>,
    /// Set if its session outlives its connection, until its first message. So mere connecting costs no sync.
    pub(crate) must_store_session: bool,
}

#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) ticket: Ticket,
    pub(crate) is_routed: bool,
    pub(crate) is_allowed: bool,
    /// It had readings, and the sender may not publish them.
    pub(crate) refuses_readings: bool,
    pub(crate) notice: Option<Box<Notice>>,
}

#[derive(Clone, Copy, Default)]
struct Need {
    bytes: u64,
    waiters: bool,
    /// A message with no ack or no readings waits for a sync, but not for an outage to end.
    may_drop: bool,
    cannot_wait: bool,
}

impl Sender {
    /// The gateway itself, passing on what was checked elsewhere.
    pub(crate) fn trusted(name: Option<Arc<str>>) -> Self {
        Self { key: "".into(), name, rights: Arc::new(Rights::ALL), must_store_session: false }
    }
}

impl Feed {
    pub(crate) fn new(intake: Arc<Intake>, sender: Sender) -> Self {
        Self { intake, sender, listed_until_micros: i64::MIN, need: Need::default() }
    }

    /// A message with no packet id gets no ack, so it is dropped if the spool is full.
    #[inline]
    pub(crate) fn take(&mut self, publish: &Publish) -> Result<Taken, Stall> {
        let Self { intake, sender, listed_until_micros, need } = self;
        MESSAGE.with_borrow_mut(|message| {
            let found = intake.routes.find(&publish.topic).filter(|found| !found.route.ignores());
            let (mut taken, problem) = judge(intake, sender, found.as_ref(), publish, message);
            let keyspace = found.as_ref().filter(|_| taken.is_allowed && message.reading_count() > 0);
            let keyspace = keyspace.map(|found| &found.route.keyspace);
            let mut appended = Ok(Ticket::default());
            if keyspace.is_some() || problem.is_some() {
                let appending = Appending { intake, sender, publish, listed_until_micros, need };
                appended = appending.append(keyspace.map(|keyspace| (keyspace, &*message)), problem);
            }
            if let Some(found) = found.filter(|_| taken.is_allowed && appended.is_ok()) {
                taken.notice = found.learn(&publish.payload, message).map(Box::new);
            }
            message.clear();
            appended.map(|ticket| Taken { ticket, ..taken })
        })
    }

    /// For a message with no packet id and no connection to hold back. It may go past the limit on what is unsynced.
    pub(crate) fn take_now(mut self, publish: &Publish) -> Taken {
        self.need.cannot_wait = true;
        self.take(publish).unwrap_or_default()
    }

    /// Whether the sender may publish this. Nothing is stored.
    pub(crate) fn allows(&self, publish: &Publish) -> bool {
        let found = self.intake.routes.find(&publish.topic).filter(|found| !found.route.ignores());
        judge(&self.intake, &self.sender, found.as_ref(), publish, &mut Message::default()).0.is_allowed
    }

    /// Resolves when the call that stalled is worth repeating.
    pub(crate) async fn room(&self) {
        let check = || self.need.check(&self.intake, &mut self.intake.buffer.lock());
        self.intake
            .wait_until(|| check().err().is_none_or(|stall| stall == Stall::Full && self.need.may_drop))
            .await;
    }
}

/// Reads a message, which is left with no readings if they cannot be stored.
#[inline]
fn judge(
    intake: &Intake,
    sender: &Sender,
    found: Option<&Found<'_>>,
    publish: &Publish,
    message: &mut Message,
) -> (Taken, Option<Problem>) {
    let mut problem = found.and_then(|found| read(intake, found, sender, publish, message).err());
    let mut taken = Taken { is_routed: found.is_some(), is_allowed: true, ..Taken::default() };
    if let Err(why) = sender.rights.check_write(&publish.topic, message.speakers()) {
        (taken.is_allowed, taken.refuses_readings) = (false, message.reading_count() > 0);
        // Where not even the device can be read, that is the cause to name.
        problem = problem.filter(|_| message.speakers().len() == 0).or(Some((Reason::NotAuthorized, why)));
    }
    if problem.is_some() {
        message.drop_readings();
    }
    let code = if message.reading_count() > 0 { Reason::Success } else { Reason::PayloadFormatInvalid };
    (taken, problem.or_else(|| Some((code, message.problem()?))))
}

#[inline]
fn read(
    intake: &Intake,
    found: &Found<'_>,
    sender: &Sender,
    publish: &Publish,
    message: &mut Message,
) -> Result<(), Problem> {
    let (mut options, mut properties) =
        (found.route.options, publish.properties.iter().flat_map(|all| &all.user_properties));
    let set = properties.try_for_each(|(name, value)| options.set(name, value));
    found.read(&publish.payload, sender.name.as_deref(), options, message).map_err(|error| {
        let is_name = matches!(error, PayloadError::Device(_));
        (if is_name { Reason::TopicNameInvalid } else { Reason::PayloadFormatInvalid }, error.to_string())
    })?;
    set.map_err(|why| (Reason::ImplementationSpecificError, why))?;
    // Waiting would never make room for it, and would block all that the device sends after it.
    if spool_bytes(message) > intake.spool.intake_bytes() / 4 * 3 {
        return Err((
            Reason::QuotaExceeded,
            "the message is too large for the spool: raise spool.max_bytes".into(),
        ));
    }
    Ok(())
}

impl Need {
    fn check(self, intake: &Intake, buffer: &mut Buffer) -> Result<(), Stall> {
        let lacks_waiters = self.waiters && !intake.spool.has_room_for_waiters();
        match intake.check_room(buffer, self.bytes) {
            _ if lacks_waiters => Err(Stall::Full),
            Err(Stall::Busy) if self.cannot_wait => Ok(()),
            room => room,
        }
    }
}

struct Appending<'a> {
    intake: &'a Intake,
    sender: &'a mut Sender,
    publish: &'a Publish,
    listed_until_micros: &'a mut i64,
    need: &'a mut Need,
}

impl Appending<'_> {
    #[inline]
    fn append(
        self,
        readings: Option<(&KeyspaceName, &Message)>,
        problem: Option<Problem>,
    ) -> Result<Ticket, Stall> {
        let Self { intake, sender, publish, listed_until_micros, need } = self;
        let (client, is_acked) = (&*sender.key, publish.packet_id.is_some());
        // A message with no readings holds no id: a negative PUBREC frees it, and no PUBREL follows.
        let exchange = publish.packet_id.filter(|_| publish.qos == QoS::ExactlyOnce && readings.is_some());
        let exchange = exchange.map(|id| (id.get(), digest_of(publish)));
        let topic = &publish.topic[..publish.topic.floor_char_boundary(EXCERPT_BYTES)];
        let payload = &publish.payload[..publish.payload.len().min(EXCERPT_BYTES)];
        let note_bytes =
            3 * client.len() + problem.as_ref().map_or(0, |(_, why)| why.len() + topic.len() + payload.len());
        let rows = readings.map_or(&[][..], |(_, message)| message.rows());
        let awaited_rows = || rows.iter().filter(|row| is_acked && row.options.ack == Ack::Cluster);
        let bytes =
            (MESSAGE_BYTES + note_bytes) as u64 + readings.map_or(0, |(_, message)| spool_bytes(message));
        let (waiters, may_drop) = (awaited_rows().next().is_some(), !is_acked || readings.is_none());
        *need = Need { bytes, waiters, may_drop, ..*need };
        let mut more = More::default();

        let mut guard = intake.buffer.lock();
        let buffer = &mut *guard;
        if let Some(((packet_id, digest), (keyspace, _))) = exchange.zip(readings)
            && let Some(losses) = buffer.sessions.original(client, packet_id, digest, publish.dup)
        {
            let target_of = |row: &Row| Target { keyspace: keyspace.clone(), level: row.options.consistency };
            let targets = awaited_rows().map(target_of).collect();
            more.original =
                waiters.then_some(Original { packet_id, before_seq: buffer.next_seq, targets, losses });
        } else if let Err(stall) = need.check(intake, buffer) {
            if stall == Stall::Busy || !may_drop {
                return Err(stall);
            }
            buffer.health.dropped_messages += 1;
            let more =
                problem.filter(|_| is_acked).map(|problem| Box::new(More { problem: Some(problem), ..more }));
            return Ok(Ticket { commit: 0, more });
        } else {
            if std::mem::take(&mut sender.must_store_session) {
                buffer.sessions.store(&sender.key, &mut buffer.open);
            }
            if let Some((keyspace, message)) = readings {
                append_rows(intake, buffer, keyspace, message, is_acked.then_some(&mut more.rows_in_flight));
            }
            if let Some((_, reason)) = &problem {
                let (time, uptime) = (buffer.now(), intake.board.uptime_micros());
                let spent_until =
                    (*listed_until_micros).max(uptime - LISTING_BURST_MICROS) + LISTING_PAUSE_MICROS;
                if spent_until <= uptime {
                    *listed_until_micros = spent_until;
                    buffer.open.push_note(Note::Unreadable { time, topic, reason, payload });
                } else {
                    buffer.open.push_note(Note::Unlisted);
                }
            }
            if let Some((id, digest)) = exchange {
                buffer.sessions.hold(
                    &sender.key,
                    id,
                    digest,
                    intake.spool.ledger().losses(),
                    &mut buffer.open,
                );
            }
        }
        let commit = intake.end_message(guard);
        more.problem = problem;
        let is_plain = more.problem.is_none() && !waiters;
        Ok(if is_acked {
            Ticket { commit, more: (!is_plain).then(|| Box::new(more)) }
        } else {
            Ticket::default()
        })
    }
}

/// Tells the repeat of a QoS 2 message from a new one with the same id.
pub(crate) fn digest_of(publish: &Publish) -> u64 {
    let properties = publish.properties.iter().flat_map(|properties| &properties.user_properties);
    let texts = properties.flat_map(|(name, value)| [name, value]).chain([&publish.topic]);
    texts.fold(xxh3_64(&publish.payload), |digest, text| xxh3_64_with_seed(text.as_bytes(), digest))
}

fn append_rows(
    intake: &Intake,
    buffer: &mut Buffer,
    keyspace: &KeyspaceName,
    message: &Message,
    mut in_flight: Option<&mut Vec<oneshot::Receiver<Fate>>>,
) {
    for row in message.rows() {
        let device = message.device(row);
        let time = row.time.unwrap_or_else(|| {
            let now = buffer.now();
            buffer.arrivals.take(now).plus_micros(row.offset_micros)
        });
        let (dating, level) = (
            buffer.guess.map(|guess| Dating { guess, on_arrival: row.time.is_none() }),
            row.options.consistency,
        );
        dating.inspect(|&dating| buffer.open.push_dating(dating));
        if let Some(in_flight) = in_flight.as_mut().filter(|_| row.options.ack == Ack::Cluster) {
            let ((fate, answer), target) = (oneshot::channel(), Target { keyspace: keyspace.clone(), level });
            let device = device.parse().expect("the name was checked");
            intake.spool.add_waiter(Waiter {
                seq: buffer.next_seq,
                source: (target, dating),
                device,
                time,
                fate,
            });
            in_flight.push(answer);
        }
        let readings = message.readings(row);
        buffer.next_seq += readings.len() as u64;
        buffer.open.push_row((keyspace, level, row.options.ttl), device, time, readings);
    }
}

/// At most this much is appended for a message's readings.
fn spool_bytes(message: &Message) -> u64 {
    let rows = message.rows();
    let target_changes = rows.windows(2).filter(|pair| pair[0].options != pair[1].options).count();
    let readings = message.text_len() + (message.reading_count() + rows.len()) * READING_BYTES;
    ((1 + target_changes) * TARGET_BYTES + readings) as u64
}
