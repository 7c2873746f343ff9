//! One device's connection: reading its messages, and appending them for the next commit.

use std::cell::RefCell;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use longhaul_core::DeviceId;
use longhaul_core::frame::{FRAME_TOPIC, TIME_TOPIC};
use longhaul_formats::{Ack, Message, Row};
use longhaul_mqtt::{Hello, Publish, QoS, Reason, Reply, Service, Session, Stall, Welcome};
use tokio::sync::oneshot;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::ticket::{More, Original, Problem, Ticket};
use super::{Buffer, Intake};
use crate::devices::Login;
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

pub(crate) struct Device {
    pub(super) intake: Arc<Intake>,
    client_id: String,
    login: Option<Arc<Login>>,
    connection: u64,
    has_published: bool,
    pub(super) has_reason_codes: bool,
    /// Its connection is to end. What it has sent since would get no ack, and so would come again.
    is_cut_off: bool,
    /// The uptime until which its allowance of listed messages is spent.
    listed_until_micros: i64,
    /// Of the call that stalled.
    need: Need,
}

#[derive(Clone, Copy, Default)]
struct Need {
    bytes: u64,
    waiters: bool,
    /// A QoS 0 message waits for a sync, but not for an outage to end.
    may_drop: bool,
}

/// What a topic says of its payload.
enum Payload<'a> {
    Json,
    /// A value of this metric.
    Bare(&'a str),
    Frame,
}

impl Service for Intake {
    type Session = Device;

    async fn connect(self: Arc<Self>, hello: &Hello<'_>) -> Result<Welcome<Device>, String> {
        let login = self.devices.log_in(hello).await?.map(Arc::new);
        // One device cannot take over another's session.
        let client_id = login
            .as_ref()
            .map_or(hello.client_id.into(), |login| format!("{}\0{}", login.name, hello.client_id));
        let mut guard = self.buffer.lock();
        let buffer = &mut *guard;
        let (connection, session_present) =
            buffer.sessions.connect(&client_id, hello, login.clone(), &mut buffer.open);
        self.end_message(guard);
        let session = Device {
            intake: self,
            client_id,
            login,
            connection,
            has_published: false,
            has_reason_codes: hello.has_reason_codes,
            is_cut_off: false,
            listed_until_micros: i64::MIN,
            need: Need::default(),
        };
        // From here on a change closes the connection. One may have come while the password was checked.
        if session.login.as_ref().is_some_and(|login| !login.stands_in(&session.intake.devices.list())) {
            return Err("the device's credentials have just changed".into());
        }
        Ok(Welcome { session, session_present })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let mut guard = self.intake.buffer.lock();
        let buffer = &mut *guard;
        buffer.sessions.disconnect(&self.client_id, self.connection, &mut buffer.open);
        self.intake.end_message(guard);
    }
}

impl Session for Device {
    type Ticket = Ticket;

    fn publish(&mut self, publish: &Publish) -> Result<Ticket, Stall> {
        if self.is_cut_off {
            return Err(Stall::Full);
        } else if publish.topic == TIME_TOPIC {
            return Ok(Ticket {
                commit: 0,
                more: Some(Box::new(More { asks_time: true, ..More::default() })),
            });
        }
        MESSAGE.with_borrow_mut(|message| {
            let (device, problem) = match self.read(publish, message) {
                Ok(device) if message.reading_count() > 0 => {
                    (device, message.problem().map(|why| (Reason::Success, why)))
                }
                Ok(device) => (device, message.problem().map(|why| (Reason::PayloadFormatInvalid, why))),
                Err(problem) => {
                    message.clear();
                    ("", Some(problem))
                }
            };
            let ticket = self.append(publish, device, message, problem);
            message.clear();
            ticket
        })
    }

    fn release(&mut self, packet_id: NonZeroU16) -> Result<Ticket, Stall> {
        Ok(Ticket { commit: self.forget(packet_id.get()), more: None })
    }

    async fn room(&self) {
        let check = || self.check_room(&self.intake.buffer.lock());
        self.intake
            .wait_until(|| {
                !self.is_cut_off
                    && check().err().is_none_or(|stall| stall == Stall::Full && self.need.may_drop)
            })
            .await;
    }

    async fn reply(&self, ticket: &mut Ticket) -> Reply {
        let commit = ticket.commit;
        self.intake.wait_until(|| self.intake.synced.load(Ordering::Acquire) >= commit).await;
        // The message is synced to the spool, which is all that a plain ack promises.
        let Some(more) = &mut ticket.more else { return Reply::Accepted };
        // Boxed, or it would weigh on every connection.
        Box::pin(self.reply_with(more)).await
    }
}

impl Device {
    /// Reads a message, and returns its device.
    fn read<'a>(&self, publish: &'a Publish, message: &mut Message) -> Result<&'a str, Problem> {
        let bad_topic = |why: &dyn ToString| (Reason::TopicNameInvalid, why.to_string());
        let (device, payload) =
            match (publish.topic.strip_prefix("sensors/"), publish.topic.strip_prefix(FRAME_TOPIC)) {
                (Some(path), _) => path
                    .split_once('/')
                    .map_or((path, Payload::Json), |(device, metric)| (device, Payload::Bare(metric))),
                (_, Some(device)) => (device, Payload::Frame),
                _ => return Err(bad_topic(&"publish to sensors/DEVICE or sensors/DEVICE/METRIC")),
            };
        DeviceId::check(device).map_err(|error| bad_topic(&error))?;
        if let Some(Login { name, .. }) = self.login.as_deref().filter(|login| !login.may_publish_as(device))
        {
            return Err((
                Reason::NotAuthorized,
                format!("{name:?} may not publish as {device:?}: see `device add --publish-as`"),
            ));
        }

        let mut options = self.intake.defaults;
        for (name, value) in publish.properties.iter().flat_map(|properties| &properties.user_properties) {
            options.set(name, value).map_err(|why| (Reason::ImplementationSpecificError, why))?;
        }
        let read = match payload {
            Payload::Json => message.read_json(&publish.payload, options),
            Payload::Bare(metric) => message.read_bare(metric, &publish.payload, options),
            Payload::Frame => message.read_frame(&publish.payload, options),
        };
        read.map_err(|error| (Reason::PayloadFormatInvalid, error.to_string()))?;
        // Waiting would never make room for it, and would block all that the device sends after it.
        if spool_bytes(message) > self.intake.spool.intake_bytes() / 4 * 3 {
            return Err((
                Reason::QuotaExceeded,
                "the message is too large for the spool: raise spool.max_bytes".into(),
            ));
        }
        Ok(device)
    }

    fn check_room(&self, buffer: &Buffer) -> Result<(), Stall> {
        let lacks_waiters = self.need.waiters && !self.intake.spool.has_room_for_waiters();
        if lacks_waiters { Err(Stall::Full) } else { self.intake.check_room(buffer, self.need.bytes) }
    }

    /// Releases a packet id. The room for the note was counted with the message, so this never stalls.
    pub(super) fn forget(&self, packet_id: u16) -> u64 {
        let mut guard = self.intake.buffer.lock();
        let buffer = &mut *guard;
        buffer.sessions.release(&self.client_id, packet_id, &mut buffer.open);
        self.intake.end_message(guard)
    }

    fn append(
        &mut self,
        publish: &Publish,
        device: &str,
        message: &Message,
        problem: Option<Problem>,
    ) -> Result<Ticket, Stall> {
        let (intake, client, is_acked) =
            (&*self.intake, self.client_id.as_str(), publish.qos != QoS::AtMostOnce);
        // A message with no readings holds no id: a negative PUBREC frees it, and no PUBREL follows.
        let exchange =
            publish.packet_id.filter(|_| publish.qos == QoS::ExactlyOnce && message.reading_count() > 0);
        let exchange = exchange.map(|id| (id.get(), digest_of(publish)));
        let topic = &publish.topic[..publish.topic.floor_char_boundary(EXCERPT_BYTES)];
        let payload = &publish.payload[..publish.payload.len().min(EXCERPT_BYTES)];
        let note_bytes =
            3 * client.len() + problem.as_ref().map_or(0, |(_, why)| why.len() + topic.len() + payload.len());
        let awaited_rows = || message.rows().iter().filter(|row| is_acked && row.options.ack == Ack::Cluster);
        let bytes = spool_bytes(message) + (device.len() + note_bytes) as u64;
        self.need = Need { bytes, waiters: awaited_rows().next().is_some(), may_drop: !is_acked };
        let mut more = More::default();

        let mut guard = intake.buffer.lock();
        let buffer = &mut *guard;
        if let Some((packet_id, digest)) = exchange
            && let Some(losses) = buffer.sessions.original(client, packet_id, digest, publish.dup)
        {
            let target_of =
                |row: &Row| Target { keyspace: intake.keyspace.clone(), level: row.options.consistency };
            let targets = awaited_rows().map(target_of).collect();
            more.original = self.need.waiters.then_some(Original {
                packet_id,
                before_seq: buffer.next_seq,
                targets,
                losses,
            });
        } else {
            if let Err(stall) = self.check_room(buffer) {
                buffer.health.is_full |= !intake.fits_quota(buffer, bytes);
                let is_dropped = stall == Stall::Full && !is_acked;
                buffer.health.dropped_messages += u64::from(is_dropped);
                return if is_dropped { Ok(Ticket::default()) } else { Err(stall) };
            }
            if !std::mem::replace(&mut self.has_published, true) {
                buffer.sessions.store(client, &mut buffer.open);
            }
            append_rows(intake, buffer, device, message, is_acked.then_some(&mut more.rows_in_flight));
            if let Some((_, reason)) = &problem {
                let (time, uptime) = (buffer.now(), intake.board.uptime_micros());
                let spent_until =
                    self.listed_until_micros.max(uptime - LISTING_BURST_MICROS) + LISTING_PAUSE_MICROS;
                if spent_until <= uptime {
                    self.listed_until_micros = spent_until;
                    buffer.open.push_note(Note::Unreadable { time, topic, reason, payload });
                } else {
                    buffer.open.push_note(Note::Unlisted);
                }
            }
            if let Some((id, digest)) = exchange {
                buffer.sessions.hold(client, id, digest, intake.spool.ledger().losses(), &mut buffer.open);
            }
        }
        let commit = intake.end_message(guard);
        self.is_cut_off =
            is_acked && !self.has_reason_codes && matches!(problem, Some((Reason::NotAuthorized, _)));
        more.problem = problem;
        let is_plain = more.problem.is_none() && !self.need.waiters;
        Ok(if is_acked {
            Ticket { commit, more: (!is_plain).then(|| Box::new(more)) }
        } else {
            Ticket::default()
        })
    }
}

fn digest_of(publish: &Publish) -> u64 {
    let properties = publish.properties.iter().flat_map(|properties| &properties.user_properties);
    let texts = properties.flat_map(|(name, value)| [name, value]).chain([&publish.topic]);
    texts.fold(xxh3_64(&publish.payload), |digest, text| xxh3_64_with_seed(text.as_bytes(), digest))
}

fn append_rows(
    intake: &Intake,
    buffer: &mut Buffer,
    device: &str,
    message: &Message,
    mut in_flight: Option<&mut Vec<oneshot::Receiver<Fate>>>,
) {
    for row in message.rows() {
        let time = row.time.unwrap_or_else(|| {
            let now = buffer.now();
            buffer.arrivals.take(now)
        });
        let (dating, level) = (
            buffer.guess.map(|guess| Dating { guess, on_arrival: row.time.is_none() }),
            row.options.consistency,
        );
        dating.inspect(|&dating| buffer.open.push_dating(dating));
        if let Some(in_flight) = in_flight.as_mut().filter(|_| row.options.ack == Ack::Cluster) {
            let ((fate, answer), target) =
                (oneshot::channel(), Target { keyspace: intake.keyspace.clone(), level });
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
        buffer.open.push_row((&intake.keyspace, level, row.options.ttl), device, time, readings);
    }
}

/// At most this much is appended for a message's readings.
fn spool_bytes(message: &Message) -> u64 {
    let rows = message.rows();
    let target_changes = rows.windows(2).filter(|pair| pair[0].options != pair[1].options).count();
    let readings = message.text_len() + (message.reading_count() + rows.len()) * READING_BYTES;
    (MESSAGE_BYTES + (1 + target_changes) * TARGET_BYTES + readings) as u64
}
