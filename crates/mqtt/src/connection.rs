//! One client's connection, from CONNECT to close.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use longhaul_daemon::{Peer, Stream};
use rmqtt_codec::v5::DisconnectReasonCode as Code;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::protocol::{Ack, Connect, Goodbye, Incoming, Protocol};
use crate::wire::Wire;
use crate::{
    Hello, Limits, MAX_CLIENT_ID_BYTES, Publish, QoS, Reason, Reply, Service, Session, Stall, Welcome,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an ending connection waits for the acks that it still owes.
const GRACE: Duration = Duration::from_secs(2);
/// While its session stalls, a connection reads on this far, so that pings are still answered.
const PARKED_BYTES: usize = 64 << 10;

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
    let greeting =
        Box::pin(close.run_until_cancelled(greet(&mut wire, &peer, service, limits, &close))).await;
    if let Some((mut state, client_id, patience)) = greeting.flatten() {
        state.converse(&mut wire, patience, &close).await;
        if let Some(Ending::Goodbye(goodbye)) = state.ending {
            if !close.is_cancelled() {
                tracing::warn!("closing {client_id:?} at {}: {}", peer.address, goodbye.reason);
            }
            state.protocol.disconnect(goodbye, &mut wire.output);
        }
    }
    let _ = timeout(GRACE, async { wire.flush().await && wire.stream.shutdown().await.is_ok() }).await;
}

/// Reads the CONNECT and answers it. Returns the client's id too, and how long it may stay silent.
async fn greet<S: Service>(
    wire: &mut Wire,
    peer: &Peer,
    service: Arc<S>,
    limits: Limits,
    close: &CancellationToken,
) -> Option<(Box<State<S::Session>>, String, Option<Duration>)> {
    let refuse = |reason: &str| tracing::warn!("refused {}: {reason}", peer.address);
    let connect = timeout(CONNECT_TIMEOUT, wire.read_connect(limits)).await.ok()?;
    let (mut protocol, connect) = connect.inspect_err(|goodbye| refuse(&goodbye.reason)).ok()??;
    let assigned_id = connect.client_id.is_empty().then(|| format!("longhaul-{:032x}", fastrand::u128(..)));
    let client_id = assigned_id.as_ref().unwrap_or(&connect.client_id);
    let Connect { clean_start, session_expiry_seconds, keep_alive_seconds, .. } = connect;
    let (username, password) = (connect.username.as_deref(), connect.password.as_deref());
    let has_reason_codes = matches!(protocol, Protocol::V5(_));
    let hello = Hello {
        peer,
        client_id,
        username,
        password,
        has_reason_codes,
        clean_start,
        session_expiry_seconds,
        close,
    };
    let welcome = if client_id.len() > MAX_CLIENT_ID_BYTES || client_id.contains('\0') {
        Err(format!("the client id is longer than {MAX_CLIENT_ID_BYTES} bytes, or holds a NUL"))
    } else {
        timeout(CONNECT_TIMEOUT, service.connect(&hello)).await.ok()?
    };
    let outcome = welcome.as_ref().map(|welcome| welcome.session_present).map_err(String::as_str);
    protocol.connack(outcome, assigned_id.as_deref(), limits, &mut wire.output);
    let Welcome { session, .. } = welcome.inspect_err(|reason| refuse(reason)).ok()?;
    let (parked, tickets) = Default::default();
    let state =
        State { protocol, session, limits, parked, parked_bytes: 0, stall: None, tickets, ending: None };
    let patience =
        (keep_alive_seconds > 0).then(|| Duration::from_millis(u64::from(keep_alive_seconds) * 1500));
    Some((Box::new(state), client_id.clone(), patience))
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
    /// Read, but not yet taken by the session. Each has its size.
    parked: VecDeque<(Request, usize)>,
    parked_bytes: usize,
    stall: Option<Stall>,
    tickets: VecDeque<(Ack, S::Ticket)>,
    /// Once set, nothing more is read.
    ending: Option<Ending>,
}

impl<S: Session> State<S> {
    async fn converse(&mut self, wire: &mut Wire, patience: Option<Duration>, close: &CancellationToken) {
        let (mut closed, mut alarm) =
            (pin!(close.cancelled().fuse()), pin!(sleep(patience.unwrap_or(Duration::MAX))));
        let (mut last_heard, mut in_grace) = (Instant::now(), false);
        loop {
            self.take_input(wire);
            while let Some(reply) =
                self.tickets.front_mut().and_then(|(_, ticket)| self.session.reply(ticket).now_or_never())
            {
                self.answer(reply, &mut wire.output);
            }
            if !wire.output.is_empty() {
                let sent = tokio::select! {
                    biased;
                    sent = timeout(if in_grace { GRACE } else { WRITE_TIMEOUT }, wire.flush()) => sent == Ok(true),
                    () = &mut closed => false,
                };
                if !sent {
                    // No ack can reach the client now, but what it sent at QoS 0 is still taken.
                    wire.output.clear();
                    self.tickets.clear();
                    self.ending.get_or_insert(Ending::ClientLeft);
                }
            }
            if self.ending.is_some() {
                if self.tickets.is_empty() && (self.parked.is_empty() || self.stall == Some(Stall::Full)) {
                    return;
                }
                if !std::mem::replace(&mut in_grace, true) {
                    alarm.as_mut().reset(Instant::now() + GRACE);
                }
            }
            if self.can_offer() && !self.parked.is_empty() {
                continue;
            }
            let (session, next_ticket) = (&self.session, self.tickets.front_mut());
            tokio::select! {
                Some(reply) = async { Some(session.reply(&mut next_ticket?.1).await) } => self.answer(reply, &mut wire.output),
                // Boxed, since few connections ever stall.
                () = async { Box::pin(session.room()).await }, if self.stall.is_some() => self.stall = None,
                more = wire.fill(), if self.ending.is_none() && self.parked_bytes < PARKED_BYTES => {
                    last_heard = Instant::now();
                    if !more {
                        self.ending = Some(Ending::ClientLeft);
                    }
                }
                () = &mut closed => self.end(Code::AdministrativeAction, "the server is stopping, the client connected again, or its credentials have changed"),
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
            let (request, size) = match self.protocol.decode(input) {
                Ok(Some((Incoming::Publish(publish), size))) => (Request::Publish(publish), size),
                Ok(Some((Incoming::Release(packet_id), size))) => (Request::Release(packet_id), size),
                Ok(Some((other, _))) => {
                    self.take_control(&other, output);
                    continue;
                }
                Ok(None) => return,
                Err(goodbye) => return self.ending = Some(Ending::Goodbye(goodbye)),
            };
            let size = size as usize + size_of::<Publish>();
            self.parked_bytes += size;
            self.parked.push_back((request, size));
        }
    }

    fn take_control(&mut self, packet: &Incoming, output: &mut BytesMut) {
        match *packet {
            Incoming::Ping => self.protocol.pong(output),
            Incoming::Subscribe { packet_id, filters } => {
                self.protocol.refuse_subscription(packet_id, filters, output)
            }
            Incoming::Unsubscribe { packet_id, filters } => {
                self.protocol.unsuback(packet_id, filters, output)
            }
            Incoming::Disconnect => self.ending = Some(Ending::ClientLeft),
            _ => self.end(Code::ProtocolError, "a second CONNECT"),
        }
    }

    fn offer_parked(&mut self) {
        while let Some((request, size)) = self.parked.front().filter(|_| self.can_offer()) {
            let (ack, ticket) = match request {
                Request::Release(packet_id) => (Ack::Pubcomp(*packet_id), self.session.release(*packet_id)),
                Request::Publish(publish) => {
                    let ack = if publish.qos == QoS::ExactlyOnce { Ack::Pubrec } else { Ack::Puback };
                    (publish.packet_id.map_or(Ack::None, ack), self.session.publish(publish))
                }
            };
            match ticket {
                Err(stall) => self.stall = Some(stall),
                Ok(ticket) => {
                    self.tickets.push_back((ack, ticket));
                    self.parked_bytes -= size;
                    self.parked.pop_front();
                }
            }
        }
    }

    /// Answers the oldest ticket.
    fn answer(&mut self, reply: Reply, output: &mut BytesMut) {
        let Some((ack, _)) = self.tickets.pop_front() else { return };
        // The session replies only once the message is as safe as the ack says.
        match reply {
            Reply::Accepted => self.protocol.ack(ack, Reason::Success, None, output),
            Reply::Explained(code, reason) => self.protocol.ack(ack, code, Some(reason), output),
            Reply::Answer { topic, payload } => {
                self.protocol.publish(topic, payload, output);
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
