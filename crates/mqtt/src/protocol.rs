//! The differences between MQTT 3.1.1 and 5, hidden behind the few packets that a server deals in.

use std::num::NonZeroU16;

use bytes::{Bytes, BytesMut};
use rmqtt_codec::error::DecodeError;
use rmqtt_codec::v5::DisconnectReasonCode as Code;
use rmqtt_codec::version::{ProtocolVersion, VersionCodec};
use rmqtt_codec::{v3, v5};
use tokio_util::codec::{Decoder, Encoder};

use crate::{Limits, Publish, QoS, Reason};

pub(crate) enum Protocol {
    V3(v3::Codec),
    V5(v5::Codec),
}

pub(crate) enum Incoming {
    Connect(Box<Connect>),
    Publish(Box<Publish>),
    Release(NonZeroU16),
    Subscribe { packet_id: NonZeroU16, filters: usize },
    Unsubscribe { packet_id: NonZeroU16, filters: usize },
    Ping,
    Disconnect,
}

pub(crate) struct Connect {
    pub(crate) client_id: String,
    pub(crate) username: Option<String>,
    pub(crate) password: Option<Bytes>,
    pub(crate) clean_start: bool,
    pub(crate) keep_alive_seconds: u16,
    pub(crate) session_expiry_seconds: u32,
}

/// What a ticket is answered with.
#[derive(Clone, Copy)]
pub(crate) enum Ack {
    None,
    Puback(NonZeroU16),
    Pubrec(NonZeroU16),
    Pubcomp(NonZeroU16),
}

/// Why the server ends a connection.
pub(crate) struct Goodbye {
    pub(crate) code: Code,
    pub(crate) reason: String,
}

impl Goodbye {
    pub(crate) fn new(code: Code, reason: impl ToString) -> Self {
        Self { code, reason: reason.to_string() }
    }
}

impl From<DecodeError> for Goodbye {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::MaxSizeExceeded { size, max } => Self::new(
                Code::PacketTooLarge,
                format!("a packet of {size} bytes is over the limit of {max}"),
            ),
            error => Self::new(Code::MalformedPacket, format!("a packet is broken: {error}")),
        }
    }
}

impl Protocol {
    /// `None` until enough of the CONNECT has come.
    pub(crate) fn detect(input: &mut BytesMut, limits: Limits) -> Result<Option<Self>, Goodbye> {
        Ok(VersionCodec.decode(input)?.map(|version| match version {
            ProtocolVersion::MQTT3 => Self::V3(v3::Codec::new(limits.max_packet_bytes)),
            ProtocolVersion::MQTT5 => Self::V5(v5::Codec::new(limits.max_packet_bytes, 0)),
        }))
    }

    /// The next whole packet, and its size.
    #[inline]
    pub(crate) fn decode(&mut self, input: &mut BytesMut) -> Result<Option<(Incoming, u32)>, Goodbye> {
        let decoded = match self {
            Self::V3(codec) => codec.decode(input)?.map(|(packet, size)| (from_v3(packet), size)),
            Self::V5(codec) => codec.decode(input)?.map(|(packet, size)| (from_v5(packet, codec), size)),
        };
        match decoded {
            None => Ok(None),
            Some((None, _)) => {
                Err(Goodbye::new(Code::ProtocolError, "a client may not send this packet here"))
            }
            Some((Some(packet), size)) => Ok(Some((packet, size))),
        }
    }

    /// `outcome` is whether a session was present, or why the client is refused.
    pub(crate) fn connack(
        &mut self,
        outcome: Result<bool, &str>,
        assigned_id: Option<&str>,
        limits: Limits,
        out: &mut BytesMut,
    ) {
        let session_present = outcome == Ok(true);
        let (old_code, reason_code) = match outcome {
            Ok(_) => (v3::ConnectAckReason::ConnectionAccepted, v5::ConnectAckReason::Success),
            Err(_) => (v3::ConnectAckReason::NotAuthorized, v5::ConnectAckReason::NotAuthorized),
        };
        let new = || v5::ConnectAck {
            session_present,
            reason_code,
            reason_string: outcome.err().map(Into::into),
            assigned_client_id: assigned_id.map(Into::into),
            receive_max: limits.max_in_flight,
            max_packet_size: Some(limits.max_packet_bytes),
            ..Default::default()
        };
        let old = || Some(v3::Packet::ConnectAck(v3::ConnectAck { return_code: old_code, session_present }));
        self.encode(out, old, || v5::Packet::ConnectAck(Box::new(new())));
    }

    #[inline]
    pub(crate) fn ack(&mut self, ack: Ack, reason_code: Reason, reason: Option<String>, out: &mut BytesMut) {
        let new = |packet_id| v5::PublishAck {
            packet_id,
            reason_code,
            reason_string: reason.map(Into::into),
            properties: Vec::new(),
        };
        match ack {
            Ack::None => {}
            Ack::Puback(packet_id) => {
                self.encode(
                    out,
                    || Some(v3::Packet::PublishAck { packet_id }),
                    || v5::Packet::PublishAck(new(packet_id)),
                );
            }
            Ack::Pubrec(packet_id) => {
                self.encode(
                    out,
                    || Some(v3::Packet::PublishReceived { packet_id }),
                    || v5::Packet::PublishReceived(new(packet_id)),
                );
            }
            Ack::Pubcomp(packet_id) => {
                let reason_code = v5::PublishAck2Reason::Success;
                let new =
                    v5::PublishAck2 { packet_id, reason_code, reason_string: None, properties: Vec::new() };
                self.encode(
                    out,
                    || Some(v3::Packet::PublishComplete { packet_id }),
                    || v5::Packet::PublishComplete(new),
                );
            }
        }
    }

    pub(crate) fn publish(&mut self, topic: &'static str, payload: Bytes, out: &mut BytesMut) {
        let (topic, qos) = (topic.into(), QoS::AtMostOnce);
        let publish = Box::new(Publish {
            dup: false,
            retain: false,
            qos,
            topic,
            packet_id: None,
            payload,
            properties: None,
        });
        self.encode(
            out,
            || Some(v3::Packet::Publish(publish.clone())),
            || v5::Packet::Publish(publish.clone()),
        );
    }

    pub(crate) fn refuse_subscription(&mut self, packet_id: NonZeroU16, filters: usize, out: &mut BytesMut) {
        let old = || {
            Some(v3::Packet::SubscribeAck {
                packet_id,
                status: vec![v3::SubscribeReturnCode::Failure; filters],
            })
        };
        let status = vec![v5::SubscribeAckReason::ImplementationSpecificError; filters];
        let reason_string = Some("this server takes publishes only: read over HTTP".into());
        self.encode(out, old, || {
            v5::Packet::SubscribeAck(v5::SubscribeAck {
                packet_id,
                status,
                reason_string,
                properties: Vec::new(),
            })
        });
    }

    pub(crate) fn unsuback(&mut self, packet_id: NonZeroU16, filters: usize, out: &mut BytesMut) {
        let status = vec![v5::UnsubscribeAckReason::NoSubscriptionExisted; filters];
        let new = v5::UnsubscribeAck { packet_id, status, reason_string: None, properties: Vec::new() };
        self.encode(
            out,
            || Some(v3::Packet::UnsubscribeAck { packet_id }),
            || v5::Packet::UnsubscribeAck(new),
        );
    }

    pub(crate) fn pong(&mut self, out: &mut BytesMut) {
        self.encode(out, || Some(v3::Packet::PingResponse), || v5::Packet::PingResponse);
    }

    pub(crate) fn disconnect(&mut self, Goodbye { code, reason }: Goodbye, out: &mut BytesMut) {
        let new = v5::Disconnect { reason_string: Some(reason.into()), ..v5::Disconnect::new(code) };
        self.encode(out, || None, || v5::Packet::Disconnect(new));
    }

    #[inline]
    fn encode(
        &mut self,
        out: &mut BytesMut,
        old: impl FnOnce() -> Option<v3::Packet>,
        new: impl FnOnce() -> v5::Packet,
    ) {
        let encoded = match self {
            Self::V3(codec) => old().map_or(Ok(()), |packet| codec.encode(packet, out)),
            Self::V5(codec) => codec.encode(new(), out),
        };
        // A packet over the client's own limit is to be dropped [MQTT-3.1.2-25].
        if let Err(error) = encoded {
            tracing::debug!("a packet was not sent: {error}");
        }
    }
}

#[inline]
fn from_v3(packet: v3::Packet) -> Option<Incoming> {
    Some(match packet {
        v3::Packet::Publish(publish) => Incoming::Publish(publish),
        v3::Packet::Connect(connect) => Incoming::Connect(Box::new(Connect {
            client_id: connect.client_id.to_string(),
            username: connect.username.as_ref().map(ToString::to_string),
            password: connect.password.clone(),
            clean_start: connect.clean_session,
            keep_alive_seconds: connect.keep_alive,
            session_expiry_seconds: if connect.clean_session { 0 } else { u32::MAX },
        })),
        v3::Packet::PublishRelease { packet_id } => Incoming::Release(packet_id),
        v3::Packet::Subscribe { packet_id, topic_filters } => {
            Incoming::Subscribe { packet_id, filters: topic_filters.len() }
        }
        v3::Packet::Unsubscribe { packet_id, topic_filters } => {
            Incoming::Unsubscribe { packet_id, filters: topic_filters.len() }
        }
        v3::Packet::PingRequest => Incoming::Ping,
        v3::Packet::Disconnect => Incoming::Disconnect,
        _ => return None,
    })
}

#[inline]
fn from_v5(packet: v5::Packet, codec: &mut v5::Codec) -> Option<Incoming> {
    Some(match packet {
        // The CONNACK offers no topic aliases.
        v5::Packet::Publish(publish)
            if publish.properties.as_ref().is_none_or(|p| p.topic_alias.is_none()) =>
        {
            Incoming::Publish(publish)
        }
        v5::Packet::Connect(connect) => {
            codec.set_max_outbound_size(connect.max_packet_size.map_or(0, Into::into));
            Incoming::Connect(Box::new(Connect {
                client_id: connect.client_id.to_string(),
                username: connect.username.as_ref().map(ToString::to_string),
                password: connect.password.clone(),
                clean_start: connect.clean_start,
                keep_alive_seconds: connect.keep_alive,
                session_expiry_seconds: connect.session_expiry_interval_secs,
            }))
        }
        v5::Packet::PublishRelease(release) => Incoming::Release(release.packet_id),
        v5::Packet::Subscribe(ask) => {
            Incoming::Subscribe { packet_id: ask.packet_id, filters: ask.topic_filters.len() }
        }
        v5::Packet::Unsubscribe(ask) => {
            Incoming::Unsubscribe { packet_id: ask.packet_id, filters: ask.topic_filters.len() }
        }
        v5::Packet::PingRequest => Incoming::Ping,
        v5::Packet::Disconnect(_) => Incoming::Disconnect,
        _ => return None,
    })
}
