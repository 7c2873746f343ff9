//! The differences between MQTT 3.1.1 and 5, hidden behind the few packets that a server deals in.

use std::num::NonZeroU16;

use bytes::BytesMut;
use rmqtt_codec::error::DecodeError;
use rmqtt_codec::v5::DisconnectReasonCode as Code;
use rmqtt_codec::version::{ProtocolVersion, VersionCodec};
use rmqtt_codec::{v3, v5};
use tokio_util::codec::{Decoder, Encoder};

use crate::incoming::{Incoming, from_v3, from_v5};
use crate::{Limits, Outgoing, QoS, Reason, quirks};

pub(crate) const MAX_TOPIC_ALIASES: u16 = 32;

pub(crate) struct Protocol {
    codec: Codec,
    max_packet_bytes: u32,
    /// Another broker's, which must not be sent its own messages back.
    is_bridge: bool,
}

enum Codec {
    V3(v3::Codec),
    V5(v5::Codec),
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
    /// What to answer, if it was a CONNECT that could not be read.
    pub(crate) refusal: Option<Refusal>,
}

impl Goodbye {
    pub(crate) fn new(code: Code, reason: impl ToString) -> Self {
        Self { code, reason: reason.to_string(), refusal: None }
    }
}

impl From<DecodeError> for Goodbye {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::MaxSizeExceeded { size, max } => Self::new(
                Code::PacketTooLarge,
                format!("a packet of {size} bytes is over the limit of {max}"),
            ),
            DecodeError::InvalidClientId => Self {
                refusal: Some(Refusal::ClientId),
                ..Self::new(Code::ProtocolError, "a client that resumes a session must give its id")
            },
            DecodeError::InvalidProtocol | DecodeError::UnsupportedProtocolLevel => Self {
                refusal: Some(Refusal::Version),
                ..Self::new(Code::ProtocolError, "the client speaks neither MQTT 3.1, 3.1.1 nor 5")
            },
            error => Self::new(Code::MalformedPacket, format!("a packet is broken: {error}")),
        }
    }
}

/// Why a CONNECT is refused.
#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    Version,
    ClientId,
    AuthMethod,
    WillTopic,
    NotAuthorized,
}

impl Protocol {
    /// What to refuse a client in whose own version is not known.
    pub(crate) fn oldest() -> Self {
        Self { codec: Codec::V3(v3::Codec::new(0)), max_packet_bytes: 0, is_bridge: false }
    }

    pub(crate) fn has_reason_codes(&self) -> bool {
        matches!(self.codec, Codec::V5(_))
    }

    /// `None` until enough of the CONNECT has come.
    pub(crate) fn detect(input: &mut BytesMut, limits: Limits) -> Result<Option<Self>, Goodbye> {
        let (is_bridge, max_packet_bytes) =
            (quirks::take_bridge_mark(input) == Some(true), limits.max_packet_bytes);
        let codec = VersionCodec.decode(input)?.map(|version| match version {
            ProtocolVersion::MQTT3 => Codec::V3(v3::Codec::new(max_packet_bytes)),
            ProtocolVersion::MQTT5 => Codec::V5(v5::Codec::new(max_packet_bytes, 0)),
        });
        Ok(codec.map(|codec| Self { codec, max_packet_bytes, is_bridge }))
    }

    /// The next whole packet, and its size.
    #[inline]
    pub(crate) fn decode(&mut self, input: &mut BytesMut) -> Result<Option<(Incoming, u32)>, Goodbye> {
        let Some(body) = quirks::body_of(input) else { return Ok(None) };
        let is_acceptable = body.len() <= self.max_packet_bytes as usize && input[body.start - 1] < 0x80;
        match (&self.codec, input.get_mut(..body.end)) {
            (Codec::V3(_), Some(packet)) => quirks::mend_v3(&mut packet[0]),
            (Codec::V5(_), Some(packet)) => _ = quirks::mend_v5(packet[0], &mut packet[body]),
            // The codec sees only whole packets, and the header of one that it will refuse.
            (_, None) if is_acceptable => return Ok(None),
            (_, None) => {}
        }
        let decoded = match &mut self.codec {
            Codec::V3(codec) => {
                codec.decode(input)?.map(|(packet, size)| (from_v3(packet, self.is_bridge), size))
            }
            Codec::V5(codec) => codec.decode(input)?.map(|(packet, size)| (from_v5(packet, codec), size)),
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
        outcome: Result<bool, (Refusal, &str)>,
        assigned_id: Option<&str>,
        limits: Limits,
        out: &mut BytesMut,
    ) {
        use {v3::ConnectAckReason as Old, v5::ConnectAckReason as New};
        let session_present = matches!(outcome, Ok(true));
        let (old_code, reason_code) = match outcome.map_err(|(refusal, _)| refusal) {
            Ok(_) => (Old::ConnectionAccepted, New::Success),
            Err(Refusal::Version) => (Old::UnacceptableProtocolVersion, New::UnsupportedProtocolVersion),
            Err(Refusal::ClientId) => (Old::IdentifierRejected, New::ClientIdentifierNotValid),
            Err(Refusal::AuthMethod) => (Old::NotAuthorized, New::BadAuthenticationMethod),
            Err(Refusal::WillTopic) => (Old::NotAuthorized, New::TopicNameInvalid),
            Err(Refusal::NotAuthorized) => (Old::NotAuthorized, New::NotAuthorized),
        };
        let new = || v5::ConnectAck {
            session_present,
            reason_code,
            reason_string: outcome.err().map(|(_, reason)| reason.into()),
            topic_alias_max: MAX_TOPIC_ALIASES,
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
            reason_string: reason.filter(|reason| !reason.is_empty()).map(Into::into),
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
                self.encode(
                    out,
                    || Some(v3::Packet::PublishComplete { packet_id }),
                    || v5::Packet::PublishComplete(second_ack(packet_id)),
                );
            }
        }
    }

    /// `false` if it is over the client's limit.
    #[inline]
    pub(crate) fn send(&mut self, packet: Outgoing, out: &mut BytesMut) -> bool {
        let before = out.len();
        match packet {
            Outgoing::Publish(publish) => {
                _ = match &mut self.codec {
                    Codec::V3(codec) => codec.encode(v3::Packet::Publish(publish), out),
                    Codec::V5(codec) => codec.encode(v5::Packet::Publish(publish), out),
                }
            }
            Outgoing::Release(packet_id) => self.encode(
                out,
                || Some(v3::Packet::PublishRelease { packet_id }),
                || v5::Packet::PublishRelease(second_ack(packet_id)),
            ),
            Outgoing::Subscribed(packet_id, status) => {
                use v3::SubscribeReturnCode::{Failure, Success};
                let old = status.iter().map(|&granted| QoS::try_from(granted as u8).map_or(Failure, Success));
                let old = v3::Packet::SubscribeAck { packet_id, status: old.collect() };
                let new = v5::SubscribeAck { packet_id, status, reason_string: None, properties: Vec::new() };
                self.encode(out, || Some(old), || v5::Packet::SubscribeAck(new));
            }
            Outgoing::Unsubscribed(packet_id, existed) => {
                use v5::UnsubscribeAckReason::{NoSubscriptionExisted, Success};
                let status =
                    existed.into_iter().map(|existed| if existed { Success } else { NoSubscriptionExisted });
                let (status, properties) = (status.collect(), Vec::new());
                let new = v5::UnsubscribeAck { packet_id, status, reason_string: None, properties };
                self.encode(
                    out,
                    || Some(v3::Packet::UnsubscribeAck { packet_id }),
                    || v5::Packet::UnsubscribeAck(new),
                );
            }
        }
        out.len() > before
    }

    pub(crate) fn pong(&mut self, out: &mut BytesMut) {
        self.encode(out, || Some(v3::Packet::PingResponse), || v5::Packet::PingResponse);
    }

    pub(crate) fn disconnect(&mut self, Goodbye { code, reason, .. }: Goodbye, out: &mut BytesMut) {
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
        let encoded = match &mut self.codec {
            Codec::V3(codec) => old().map_or(Ok(()), |packet| codec.encode(packet, out)),
            Codec::V5(codec) => codec.encode(new(), out),
        };
        // A packet over the client's own limit is to be dropped [MQTT-3.1.2-25].
        if let Err(error) = encoded {
            tracing::debug!("a packet was not sent: {error}");
        }
    }
}

fn second_ack(packet_id: NonZeroU16) -> v5::PublishAck2 {
    let reason_code = v5::PublishAck2Reason::Success;
    v5::PublishAck2 { packet_id, reason_code, reason_string: None, properties: Vec::new() }
}
