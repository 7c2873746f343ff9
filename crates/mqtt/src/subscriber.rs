//! The packets that pass between a server and a client that subscribes.

use std::num::{NonZeroU16, NonZeroU32};

use bytestring::ByteString;

use crate::{Granted, Publish, SubscriptionOptions};

/// These do not wait behind the client's own messages.
pub enum Control {
    Subscribe {
        packet_id: NonZeroU16,
        id: Option<NonZeroU32>,
        filters: Vec<(ByteString, SubscriptionOptions)>,
    },
    Unsubscribe {
        packet_id: NonZeroU16,
        filters: Vec<ByteString>,
    },
    /// A PUBREC that accepts.
    Received(NonZeroU16),
    /// A PUBACK, a PUBCOMP, or a PUBREC that refuses.
    Done(NonZeroU16),
    Disconnect {
        keeps_will: bool,
        session_expiry_seconds: Option<u32>,
    },
}

#[derive(Debug)]
pub enum Outgoing {
    Publish(Box<Publish>),
    Release(NonZeroU16),
    Subscribed(NonZeroU16, Vec<Granted>),
    /// With whether there was such a subscription, for each filter.
    Unsubscribed(NonZeroU16, Vec<bool>),
}

pub trait Outlet {
    /// Once it has none, nothing more may be sent.
    fn has_room(&self) -> bool;

    /// `false` if the packet is over the client's own limit.
    fn send(&mut self, packet: Outgoing) -> bool;
}
