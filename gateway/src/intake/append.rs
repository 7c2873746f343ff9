//! Appending one message for the next commit, if there is room: its readings, its packet id and its problem.

use longhaul_core::KeyspaceName;
use longhaul_formats::{Ack, Message, Row};
use longhaul_mqtt::{Publish, QoS, Stall};
use tokio::sync::oneshot;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::ticket::{More, Original, Problem, Ticket};
use super::{Buffer, Intake, Sender};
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

/// What the last message needed.
#[derive(Clone, Copy, Default)]
pub(super) struct Need {
    bytes: u64,
    waiters: bool,
    /// A message with no ack or no readings waits for a sync, but not for an outage to end.
    pub(super) may_drop: bool,
    pub(super) cannot_wait: bool,
}

impl Need {
    pub(super) fn check(self, intake: &Intake, buffer: &mut Buffer) -> Result<(), Stall> {
        let lacks_waiters = self.waiters && !intake.spool.has_room_for_waiters();
        match intake.check_room(buffer, self.bytes) {
            _ if lacks_waiters => Err(Stall::Full),
            Err(Stall::Busy) if self.cannot_wait => Ok(()),
            room => room,
        }
    }
}

pub(super) struct Appending<'a> {
    pub(super) intake: &'a Intake,
    pub(super) sender: &'a mut Sender,
    pub(super) publish: &'a Publish,
    pub(super) listed_until_micros: &'a mut i64,
    pub(super) need: &'a mut Need,
}

impl Appending<'_> {
    #[inline]
    pub(super) fn append(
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
pub(super) fn spool_bytes(message: &Message) -> u64 {
    let rows = message.rows();
    let target_changes = rows.windows(2).filter(|pair| pair[0].options != pair[1].options).count();
    let readings = message.text_len() + (message.reading_count() + rows.len()) * READING_BYTES;
    ((1 + target_changes) * TARGET_BYTES + readings) as u64
}
