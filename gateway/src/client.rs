//! One MQTT client of the gateway. Each of its messages goes to the intake, and then to the broker.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use longhaul_core::frame::TIME_TOPIC;
use longhaul_mqtt::{Control, Hello, Outlet, Publish, QoS, Reason, Reply, Service, Session, Stall, Welcome};

use crate::Shared;
use crate::access::{Rights, client_id_of, stand_in_for};
use crate::broker::{Arrival, Handle};
use crate::intake::{self, Feed, Sender, Taken, digest_of};

pub(crate) struct Client {
    gateway: Arc<Shared>,
    feed: Feed,
    handle: Handle,
    has_reason_codes: bool,
    /// Until then, the broker need not be asked for deliveries.
    may_have_queue: bool,
    hold_up: Option<HoldUp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HoldUp {
    /// Subscribers get a turn before its next message.
    Yield,
    Yielding,
    /// Its connection is to end. What it has sent since would get no ack, and so would come again.
    CutOff,
}

#[derive(Default)]
pub(crate) struct Ticket {
    intake: intake::Ticket,
    broker_commit: u64,
    verdict: Option<Verdict>,
}

#[derive(Clone, Copy)]
enum Verdict {
    /// No route and no subscriber wanted it.
    Unheard,
    Unretained,
    /// An MQTT 3.1.1 client would take any ack to mean that its readings are safe.
    NoAck,
}

impl Service for Shared {
    type Session = Client;

    async fn connect(self: Arc<Self>, hello: &Hello<'_>) -> Result<Welcome<Client>, String> {
        let (key, rights) = self.access.log_in(hello).await?;
        let (name, key, rights) = (name_of(hello, &key, &rights), Arc::<str>::from(key), Arc::new(rights));
        let arrival = Arrival { key: key.clone(), name: name.clone(), rights: rights.clone(), hello };
        let feed = Feed::new(
            self.intake.clone(),
            Sender { key, name, rights, must_store_session: hello.session_expiry_seconds > 0 },
        );
        let has_will = hello.will.is_some_and(|will| feed.allows(&will.publish));
        if let Some(will) = hello.will.filter(|_| !has_will) {
            tracing::warn!(
                "{:?} may not publish on {:?}, so its will is ignored",
                client_id_of(&feed.sender.key),
                &*will.publish.topic
            );
        }
        let (handle, session_present) = self.broker.connect(arrival, has_will)?;
        self.follow_broker();
        let (has_reason_codes, may_have_queue) = (hello.has_reason_codes, session_present);
        let mut session =
            Client { gateway: self, feed, handle, has_reason_codes, may_have_queue, hold_up: None };
        // From here on a change closes the connection. One may have come while the password was checked.
        let Sender { key, rights, .. } = &session.feed.sender;
        if session.gateway.access.roster().rights_of(key) != **rights {
            session.control(Control::Disconnect { keeps_will: false, session_expiry_seconds: None })?;
            return Err("the client's credentials have just changed".into());
        }
        Ok(Welcome { session, session_present })
    }
}

/// What routes call a client.
fn name_of(hello: &Hello<'_>, key: &str, rights: &Rights) -> Option<Arc<str>> {
    let given = rights.device_name().or((!hello.is_id_assigned).then(|| client_id_of(key)));
    given.map(Into::into).or_else(|| Some(stand_in_for(hello.username?).into()))
}

impl Drop for Client {
    fn drop(&mut self) {
        self.gateway.broker.disconnect(self.handle);
        self.gateway.follow_broker();
    }
}

impl Session for Client {
    type Ticket = Ticket;

    fn publish(&mut self, publish: &Publish) -> Result<Ticket, Stall> {
        // Its session could not hold the packet id, and the client will send the message again.
        if publish.qos == QoS::ExactlyOnce && self.is_displaced() {
            self.hold_up = Some(HoldUp::CutOff);
        }
        self.check_hold_up()?;
        if publish.topic == TIME_TOPIC {
            return Ok(Ticket { intake: intake::Ticket::for_time(), ..Ticket::default() });
        }
        let Taken { ticket, is_routed, is_allowed, refuses_readings, notice } = self.feed.take(publish)?;
        let mut ticket = Ticket { intake: ticket, ..Ticket::default() };
        if !is_allowed {
            if refuses_readings && publish.packet_id.is_some() && !self.has_reason_codes {
                (ticket.verdict, self.hold_up) = (Some(Verdict::NoAck), Some(HoldUp::CutOff));
            }
            return Ok(ticket);
        }
        let code = ticket.intake.problem().map(|(code, _)| code);
        // No PUBREL follows an ack that refuses.
        let is_refused = matches!(code, Some(Reason::ImplementationSpecificError | Reason::QuotaExceeded));
        let exchange = publish
            .packet_id
            .filter(|_| publish.qos == QoS::ExactlyOnce && !(is_refused && self.has_reason_codes));
        let outcome = self.gateway.broker.publish(
            Some(self.handle),
            publish,
            exchange.map(|id| (id, digest_of(publish))),
        );
        // A payload that holds no readings may be just what its subscribers expect.
        if let Some(code) = code.filter(|_| outcome.is_taken && !is_refused) {
            *code = Reason::Success;
        }
        ticket.verdict = match publish.qos {
            _ if outcome.is_unretained => Some(Verdict::Unretained),
            QoS::AtLeastOnce if !is_routed && !outcome.has_subscribers => Some(Verdict::Unheard),
            _ => None,
        };
        let noticed = notice.map_or(0, |notice| self.gateway.publish_notice(*notice));
        ticket.broker_commit = publish.packet_id.map_or(0, |_| outcome.commit.max(noticed));
        self.hold_up = outcome.should_yield.then_some(HoldUp::Yield);
        Ok(ticket)
    }

    fn release(&mut self, packet_id: NonZeroU16) -> Result<Ticket, Stall> {
        let commit = self.gateway.intake.release(&self.feed.sender.key, packet_id.get());
        let broker_commit = self.gateway.broker.release(self.handle, packet_id);
        Ok(Ticket { intake: intake::Ticket::after(commit), broker_commit, verdict: None })
    }

    async fn room(&self) {
        match self.hold_up {
            Some(HoldUp::CutOff) => std::future::pending().await,
            Some(_) => tokio::task::yield_now().await,
            None => self.feed.room().await,
        }
    }

    async fn reply(&self, ticket: &mut Ticket) -> Reply {
        self.gateway.broker.wait_for(ticket.broker_commit).await;
        // Both the readings and what the broker keeps of the message are synced.
        match (self.feed.reply(&mut ticket.intake).await, ticket.verdict) {
            (Reply::Explained(_, reason), Some(Verdict::NoAck)) => Reply::Close(reason),
            (Reply::Accepted, Some(Verdict::Unheard)) => {
                Reply::Explained(Reason::NoMatchingSubscribers, String::new())
            }
            (Reply::Accepted, Some(Verdict::Unretained)) => Reply::Explained(
                Reason::Success,
                "there is no room to retain it: raise `broker.max_bytes`".into(),
            ),
            (reply, _) => reply,
        }
    }

    #[inline]
    fn try_reply(&self, ticket: &mut Ticket) -> Option<Reply> {
        match ticket {
            Ticket { intake, broker_commit: 0, verdict: None } if intake.is_plain() => {
                self.feed.is_synced(intake).then_some(Reply::Accepted)
            }
            _ => self.reply(ticket).now_or_never(),
        }
    }

    fn is_spent(&self, ticket: &Ticket) -> bool {
        ticket.intake.is_plain()
    }

    fn control(&mut self, control: Control) -> Result<(), &'static str> {
        self.may_have_queue = true;
        self.gateway.broker.control(self.handle, control)
    }

    fn poll_deliver(&self, context: &Context<'_>, outlet: &mut impl Outlet) -> Poll<()> {
        if self.may_have_queue {
            self.gateway.broker.deliver(self.handle, context.waker(), outlet)
        } else {
            Poll::Pending
        }
    }

    fn is_displaced(&self) -> bool {
        !self.gateway.broker.is_current(self.handle)
    }
}

impl Client {
    #[inline]
    fn check_hold_up(&mut self) -> Result<(), Stall> {
        let (next, result) = match self.hold_up {
            None | Some(HoldUp::Yielding) => (None, Ok(())),
            Some(HoldUp::Yield) => (Some(HoldUp::Yielding), Err(Stall::Busy)),
            Some(HoldUp::CutOff) => (self.hold_up, Err(Stall::Full)),
        };
        self.hold_up = next;
        result
    }
}
