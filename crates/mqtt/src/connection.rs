//! One client's connection, from its greeting to its close.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::num::NonZeroU16;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use bytestring::ByteString;
use futures_util::FutureExt;
use longhaul_daemon::{Peer, Stream};
use rmqtt_codec::v5::DisconnectReasonCode as Code;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::greeting::{Greeted, greet};
use crate::incoming::Incoming;
use crate::protocol::{Ack, Goodbye, MAX_TOPIC_ALIASES, Protocol};
use crate::wire::{Transfer, Wire};
use crate::{
    Control, Limits, Outgoing, Outlet, Publish, QoS, Reason, Reply, Service, Session, Stall, plain_publish,
    topic,
};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// While its session stalls, a connection reads on this far, so that pings are still answered.
const PARKED_BYTES: usize = 64 << 10;
/// Deliveries are sent in writes of about this size.
const DELIVERY_BYTES: usize = 32 << 10;

pub(crate) async fn run<S: Service>(
    stream: Stream,
    peer: Peer,
    service: Arc<S>,
    limits: Limits,
    turns: Arc<Semaphore>,
    close: CancellationToken,
) {
    let mut wire = Wire::new(stream, turns);
    // Boxed, so that only what conversing needs weighs on a connection for life.
    let greeting = Box::pin(close.run_until_cancelled(greet(&mut wire, &peer, service, limits, &close)));
    let opened = greeting.await.flatten().map(|Greeted { protocol, session, shown_id, patience }| {
        let (aliases, parked, parked_bytes, stall, tickets, ending) = Default::default();
        (
            Box::new(State {
                protocol,
                session,
                limits,
                aliases,
                parked,
                parked_bytes,
                stall,
                tickets,
                ending,
            }),
            shown_id,
            patience,
        )
    });
    if let Some((mut state, client_id, patience)) = opened {
        state.converse(&mut wire, patience, &close).await;
        if let Some(Ending::Goodbye(goodbye)) = state.ending {
            if !close.is_cancelled() {
                tracing::warn!("closing {client_id:?} at {}: {}", peer.address, goodbye.reason);
            }
            state.protocol.disconnect(goodbye, &mut wire.output);
        }
    }
    let finish =
        async { poll_fn(|context| wire.poll_flush(context)).await && wire.stream.shutdown().await.is_ok() };
    let _ = timeout(CLOSE_TIMEOUT, finish).await;
}

enum Request {
    Publish(Box<Publish>),
    Release(NonZeroU16),
}

enum Ending {
    ClientLeft,
    Goodbye(Goodbye),
}

struct State<S: Session> {
    protocol: Protocol,
    session: S,
    limits: Limits,
    /// The topics that the client has given aliases, from 1 on.
    aliases: Vec<ByteString>,
    /// Read, but not yet taken by the session. Each has its size.
    parked: VecDeque<(Request, usize)>,
    parked_bytes: usize,
    stall: Option<Stall>,
    tickets: VecDeque<(Ack, S::Ticket)>,
    /// Once set, nothing more is read.
    ending: Option<Ending>,
}

struct Deliveries<'a> {
    protocol: &'a mut Protocol,
    packets: BytesMut,
    /// A large one is sent from where it lies, or each slow subscriber would hold a copy.
    last_payload: Bytes,
}

impl Outlet for Deliveries<'_> {
    #[inline]
    fn has_room(&self) -> bool {
        self.packets.len() + self.last_payload.len() < DELIVERY_BYTES
    }

    #[inline]
    fn send(&mut self, packet: Outgoing) -> bool {
        let large = match &packet {
            Outgoing::Publish(publish) if publish.payload.len() >= DELIVERY_BYTES => {
                Some(publish.payload.clone())
            }
            _ => None,
        };
        let is_sent = self.protocol.send(packet, &mut self.packets);
        if let Some(payload) = large.filter(|_| is_sent) {
            (self.packets, self.last_payload) =
                (self.packets[..self.packets.len() - payload.len()].into(), payload);
        }
        is_sent
    }
}

impl<S: Session> State<S> {
    async fn converse(&mut self, wire: &mut Wire, patience: Option<Duration>, close: &CancellationToken) {
        let (mut closed, mut alarm) =
            (pin!(close.cancelled().fuse()), pin!(sleep(patience.unwrap_or(Duration::MAX))));
        let (mut last_heard, mut in_grace) = (Instant::now(), false);
        loop {
            self.take_input(wire);
            while let Some(reply) =
                self.tickets.front_mut().and_then(|(_, ticket)| self.session.try_reply(ticket))
            {
                self.answer(reply, &mut wire.output);
            }
            if wire.is_sending()
                && poll_fn(|context| Poll::Ready(wire.poll_flush(context))).await == Poll::Ready(false)
            {
                self.stop_answering();
            }
            if self.ending.is_some() {
                if self.tickets.is_empty() && (self.parked.is_empty() || self.stall == Some(Stall::Full)) {
                    return;
                }
                if !std::mem::replace(&mut in_grace, true) {
                    alarm.as_mut().reset(Instant::now() + self.limits.grace);
                }
            }
            if self.can_offer() && !self.parked.is_empty() {
                continue;
            }
            let (session, next_ticket, protocol) =
                (&self.session, self.tickets.front_mut(), &mut self.protocol);
            let may_read = self.ending.is_none() && self.parked_bytes < PARKED_BYTES;
            let may_deliver = self.ending.is_none() && !wire.is_sending();
            let deliveries = poll_fn(|context| {
                let mut outlet =
                    Deliveries { protocol, packets: BytesMut::new(), last_payload: Bytes::new() };
                session
                    .poll_deliver(context, &mut outlet)
                    .map(|()| outlet.packets.freeze().chain(outlet.last_payload))
            });
            tokio::select! {
                Some(reply) = async { Some(session.reply(&mut next_ticket?.1).await) } => self.answer(reply, &mut wire.output),
                // Boxed, since few connections ever stall.
                () = async { Box::pin(session.room()).await }, if self.stall.is_some() => self.stall = None,
                packets = deliveries, if may_deliver => wire.add_deliveries(packets),
                transfer = poll_fn(|context| wire.poll_transfer(context, may_read)) => match transfer {
                    Transfer::Received => last_heard = Instant::now(),
                    Transfer::Sent => {}
                    Transfer::ClientLeft => self.ending = Some(Ending::ClientLeft),
                    Transfer::CannotSend => self.stop_answering(),
                },
                () = &mut closed => match self.session.is_displaced() {
                    true => self.end(Code::SessionTakenOver, "the client has connected again"),
                    false => self.end(Code::AdministrativeAction, "the server is stopping, or the client's credentials have changed"),
                },
                () = &mut alarm => match patience {
                    Some(patience) if !in_grace && last_heard.elapsed() < patience => alarm.as_mut().reset(last_heard + patience),
                    _ => return self.end(Code::KeepAliveTimeout, "nothing came within one and a half keep-alive periods"),
                },
            }
        }
    }

    fn end(&mut self, code: Code, reason: &str) {
        self.ending.get_or_insert_with(|| Ending::Goodbye(Goodbye::new(code, reason)));
    }

    /// No ack can reach the client now, but what it sent at QoS 0 is still taken.
    fn stop_answering(&mut self) {
        self.tickets.clear();
        self.ending.get_or_insert(Ending::ClientLeft);
    }

    fn can_offer(&self) -> bool {
        self.stall.is_none() && self.tickets.len() < usize::from(self.limits.max_in_flight.get())
    }

    /// Decodes all that has been read, and hands the session as much as it takes.
    fn take_input(&mut self, Wire { input, output, .. }: &mut Wire) {
        loop {
            self.offer_parked();
            if self.ending.is_some() {
                return;
            }
            match self.take_packet(input, output) {
                Ok(true) => {}
                Ok(false) => return,
                Err(goodbye) => return self.ending = Some(Ending::Goodbye(goodbye)),
            }
        }
    }

    /// `false` if no whole packet is there.
    #[inline]
    fn take_packet(&mut self, input: &mut BytesMut, output: &mut BytesMut) -> Result<bool, Goodbye> {
        let Some((packet, size)) = self.protocol.decode(input)? else { return Ok(false) };
        let request = match packet {
            Incoming::Publish(mut publish) => {
                self.resolve_topic(&mut publish)?;
                Request::Publish(publish)
            }
            Incoming::Release(packet_id) => Request::Release(packet_id),
            Incoming::Ping => {
                self.protocol.pong(output);
                return Ok(true);
            }
            Incoming::Control(control) => {
                self.ending = matches!(control, Control::Disconnect { .. }).then_some(Ending::ClientLeft);
                return self
                    .session
                    .control(control)
                    .map(|()| true)
                    .map_err(|why| Goodbye::new(Code::ProtocolError, why));
            }
            Incoming::Connect(_) => return Err(Goodbye::new(Code::ProtocolError, "a second CONNECT")),
        };
        let size = size as usize + size_of::<Publish>();
        self.parked_bytes += size;
        self.parked.push_back((request, size));
        Ok(true)
    }

    #[inline]
    fn resolve_topic(&mut self, publish: &mut Publish) -> Result<(), Goodbye> {
        if let Some(alias) = publish.properties.as_mut().and_then(|properties| properties.topic_alias.take())
        {
            if alias.get() > MAX_TOPIC_ALIASES {
                return Err(Goodbye::new(
                    Code::TopicAliasInvalid,
                    format!("topic aliases go up to {MAX_TOPIC_ALIASES}"),
                ));
            }
            self.aliases.resize(self.aliases.len().max(alias.get().into()), ByteString::new());
            let known = &mut self.aliases[usize::from(alias.get()) - 1];
            if !publish.topic.is_empty() {
                // A copy, or it would keep the whole read buffer.
                *known = ByteString::from(&*publish.topic);
            } else if known.is_empty() {
                return Err(Goodbye::new(
                    Code::ProtocolError,
                    format!("the topic alias {alias} has not been set"),
                ));
            }
            publish.topic = known.clone();
        }
        let problem = "a topic is empty, or holds a wildcard or a NUL";
        topic::is_name(&publish.topic)
            .then_some(())
            .ok_or_else(|| Goodbye::new(Code::TopicNameInvalid, problem))
    }

    fn offer_parked(&mut self) {
        while self.can_offer() && !self.parked.is_empty() {
            self.stall = self.offer(0).err();
        }
        // QoS 0 is owed no ack, so it need not wait out an outage behind a message that is.
        let is_unacked = |(request, _): &(Request, _)| matches!(request, Request::Publish(publish) if publish.packet_id.is_none());
        while self.stall == Some(Stall::Full)
            && self.tickets.len() < usize::from(self.limits.max_in_flight.get())
            && let Some(place) = self.parked.iter().position(is_unacked)
            && self.offer(place).is_ok()
        {}
    }

    #[inline]
    fn offer(&mut self, place: usize) -> Result<(), Stall> {
        let (request, size) = &self.parked[place];
        let ticket = match request {
            Request::Release(packet_id) => (Ack::Pubcomp(*packet_id), self.session.release(*packet_id)?),
            Request::Publish(publish) => {
                let ack = if publish.qos == QoS::ExactlyOnce { Ack::Pubrec } else { Ack::Puback };
                (publish.packet_id.map_or(Ack::None, ack), self.session.publish(publish)?)
            }
        };
        if !matches!(&ticket, (Ack::None, ticket) if self.session.is_spent(ticket)) {
            self.tickets.push_back(ticket);
        }
        self.parked_bytes -= size;
        self.parked.remove(place);
        Ok(())
    }

    /// Answers the oldest ticket.
    fn answer(&mut self, reply: Reply, output: &mut BytesMut) {
        let Some((ack, _)) = self.tickets.pop_front() else { return };
        // The session replies only once the message is as safe as the ack says.
        match reply {
            Reply::Accepted => self.protocol.ack(ack, Reason::Success, None, output),
            Reply::Explained(code, reason) => self.protocol.ack(ack, code, Some(reason), output),
            Reply::Answer { topic, payload } => {
                let publish = plain_publish(ByteString::from_static(topic), payload, QoS::AtMostOnce, false);
                self.protocol.send(Outgoing::Publish(Box::new(publish)), output);
                self.protocol.ack(ack, Reason::Success, None, output);
            }
            Reply::Close(reason) => {
                // Acks keep their order, so none may follow the one that is left out.
                self.tickets.clear();
                self.parked.clear();
                self.end(Code::ImplementationSpecificError, &reason);
            }
        }
    }
}
