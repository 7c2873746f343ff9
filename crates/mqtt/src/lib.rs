//! The server side of MQTT 3.1.1 and 5, for gateway and node alike.
//!
//! A connection hands each PUBLISH to its [`Session`] and gets a ticket back. It goes on reading while
//! tickets are open, and answers them strictly in order, each when the session says so. Nothing here
//! acknowledges by itself. What a client is sent, it takes from its session as fast as its socket allows.

mod connection;
mod greeting;
mod incoming;
mod protocol;
mod quirks;
mod subscriber;
pub mod topic;
mod wire;

use std::num::NonZeroU16;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use bytestring::ByteString;
use futures_util::FutureExt;
use longhaul_daemon::{Listener, Peer};
pub use rmqtt_codec::types::{Publish, QoS};
pub use rmqtt_codec::v5::{
    PublishAckReason as Reason, PublishProperties, RetainHandling, SubscribeAckReason as Granted,
    SubscriptionOptions,
};
pub use subscriber::{Control, Outgoing, Outlet};
use tokio_util::sync::CancellationToken;

pub const MAX_CLIENT_ID_BYTES: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_packet_bytes: u32,
    /// A connection with this many open tickets is not read from until one is answered.
    pub max_in_flight: NonZeroU16,
    /// So many connections may hold a packet of over 64 KiB at a time. Others with one wait their turn.
    pub max_large_packets: usize,
    /// How long an ending connection waits for the answers that it still owes.
    pub grace: Duration,
}

pub struct Hello<'a> {
    pub peer: &'a Peer,
    pub client_id: &'a str,
    /// Whether the client gave none, and the server made it up.
    pub is_id_assigned: bool,
    pub username: Option<&'a str>,
    pub password: Option<&'a [u8]>,
    /// Whether an ack can refuse a message. In MQTT 3.1.1 it cannot.
    pub has_reason_codes: bool,
    pub clean_start: bool,
    /// How long the session outlives the connection. `u32::MAX` is forever.
    pub session_expiry_seconds: u32,
    pub will: Option<&'a Will>,
    /// How many messages the client takes before it has acknowledged one.
    pub receive_max: u16,
    /// Cancelling this ends the connection.
    pub close: &'a CancellationToken,
}

pub struct Will {
    pub publish: Publish,
    pub delay_seconds: u32,
}

pub struct Welcome<S> {
    pub session: S,
    pub session_present: bool,
}

pub trait Service: Send + Sync + 'static {
    type Session: Session;

    /// The error says why the client is not authorised.
    fn connect(
        self: Arc<Self>,
        hello: &Hello<'_>,
    ) -> impl Future<Output = Result<Welcome<Self::Session>, String>> + Send;
}

pub trait Session: Send + Sync {
    type Ticket: Send;

    fn publish(&mut self, publish: &Publish) -> Result<Self::Ticket, Stall>;

    /// The PUBREL of a QoS 2 exchange.
    fn release(&mut self, packet_id: NonZeroU16) -> Result<Self::Ticket, Stall>;

    /// Resolves when the call that stalled is worth repeating.
    fn room(&self) -> impl Future<Output = ()> + Send;

    /// May be dropped and called again with the same ticket.
    fn reply(&self, ticket: &mut Self::Ticket) -> impl Future<Output = Reply> + Send;

    /// The reply, if it is there already.
    fn try_reply(&self, ticket: &mut Self::Ticket) -> Option<Reply> {
        self.reply(ticket).now_or_never()
    }

    /// Whether the ticket of a QoS 0 message needs no reply, and so no place in the line.
    fn is_spent(&self, _: &Self::Ticket) -> bool {
        false
    }

    /// An error ends the connection, and says why.
    fn control(&mut self, control: Control) -> Result<(), &'static str> {
        matches!(control, Control::Disconnect { .. }).then_some(()).ok_or("this server takes only publishes")
    }

    /// Sends what is due to the client. Ready if there was any.
    fn poll_deliver(&self, _: &Context<'_>, _: &mut impl Outlet) -> Poll<()> {
        Poll::Pending
    }

    /// Whether another connection has taken the session over.
    fn is_displaced(&self) -> bool {
        false
    }
}

/// "Try later". MQTT has no way to say that, since a negative ack ends delivery, so the ack is withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// For about as long as a sync takes.
    Busy,
    /// For as long as an outage lasts.
    Full,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Accepted,
    /// An ack with a reason. MQTT 3.1.1 has none, so there it is a plain ack.
    Explained(Reason, String),
    /// An ack, after a QoS 0 message to the client.
    Answer {
        topic: &'static str,
        payload: Bytes,
    },
    /// No ack, and the connection ends, so that the client sends the message again.
    Close(String),
}

/// A message with no packet id yet, and no properties.
pub fn plain_publish(topic: ByteString, payload: Bytes, qos: QoS, retain: bool) -> Publish {
    Publish { dup: false, retain, qos, topic, packet_id: None, payload, properties: None }
}

/// Serves until `stop`, and then answers what it can before it closes each connection.
pub async fn serve(listener: Listener, service: Arc<impl Service>, limits: Limits, stop: CancellationToken) {
    let handle = {
        let (stop, turns) = (stop.clone(), Arc::new(tokio::sync::Semaphore::new(limits.max_large_packets)));
        move |stream, peer| {
            connection::run(stream, peer, service.clone(), limits, turns.clone(), stop.child_token())
        }
    };
    listener.serve(stop, handle).await;
}
