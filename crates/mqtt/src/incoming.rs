//! What a client may send, in either version.

use std::num::NonZeroU16;

use bytes::Bytes;
use rmqtt_codec::v5::DisconnectReasonCode as Code;
use rmqtt_codec::{v3, v5};

use crate::quirks::NO_EXPIRY;
use crate::{
    Control, Publish, PublishProperties, RetainHandling, SubscriptionOptions, Will, plain_publish, topic,
};

pub(crate) enum Incoming {
    Connect(Box<Connect>),
    Publish(Box<Publish>),
    Release(NonZeroU16),
    Control(Control),
    Ping,
}

pub(crate) struct Connect {
    pub(crate) client_id: String,
    pub(crate) username: Option<String>,
    pub(crate) password: Option<Bytes>,
    pub(crate) clean_start: bool,
    pub(crate) keep_alive_seconds: u16,
    pub(crate) session_expiry_seconds: u32,
    pub(crate) will: Option<Will>,
    pub(crate) receive_max: u16,
    pub(crate) has_auth_method: bool,
}

#[inline]
pub(crate) fn from_v3(packet: v3::Packet, is_bridge: bool) -> Option<Incoming> {
    Some(Incoming::Control(match packet {
        v3::Packet::Publish(publish) => return Some(Incoming::Publish(publish)),
        v3::Packet::PublishRelease { packet_id } => return Some(Incoming::Release(packet_id)),
        v3::Packet::PingRequest => return Some(Incoming::Ping),
        v3::Packet::Connect(connect) => {
            let will = |v3::LastWill { qos, retain, topic, message }| Will {
                publish: plain_publish(topic, message, qos, retain),
                delay_seconds: 0,
            };
            return Some(Incoming::Connect(Box::new(Connect {
                client_id: connect.client_id.to_string(),
                username: connect.username.as_ref().map(ToString::to_string),
                password: connect.password,
                clean_start: connect.clean_session,
                keep_alive_seconds: connect.keep_alive,
                session_expiry_seconds: if connect.clean_session { 0 } else { u32::MAX },
                will: connect.last_will.map(will),
                receive_max: u16::MAX,
                has_auth_method: false,
            })));
        }
        v3::Packet::PublishAck { packet_id } | v3::Packet::PublishComplete { packet_id } => {
            Control::Done(packet_id)
        }
        v3::Packet::PublishReceived { packet_id } => Control::Received(packet_id),
        v3::Packet::Subscribe { packet_id, topic_filters } => {
            let retain_handling = RetainHandling::AtSubscribe;
            let options = |qos| SubscriptionOptions {
                qos,
                no_local: is_bridge,
                retain_as_published: is_bridge,
                retain_handling,
            };
            let filters = topic_filters.into_iter().map(|(filter, qos)| (filter, options(qos))).collect();
            Control::Subscribe { packet_id, id: None, filters }
        }
        v3::Packet::Unsubscribe { packet_id, topic_filters } => {
            Control::Unsubscribe { packet_id, filters: topic_filters }
        }
        v3::Packet::Disconnect => Control::Disconnect { keeps_will: false, session_expiry_seconds: None },
        _ => return None,
    }))
}

#[inline]
pub(crate) fn from_v5(packet: v5::Packet, codec: &mut v5::Codec) -> Option<Incoming> {
    Some(Incoming::Control(match packet {
        v5::Packet::Publish(mut publish) => {
            let properties = publish.properties.as_mut()?;
            properties.message_expiry_interval.take_if(|seconds| seconds.get() == NO_EXPIRY);
            return properties
                .response_topic
                .as_deref()
                .is_none_or(topic::is_name)
                .then_some(Incoming::Publish(publish));
        }
        v5::Packet::PublishRelease(release) => return Some(Incoming::Release(release.packet_id)),
        v5::Packet::PingRequest => return Some(Incoming::Ping),
        v5::Packet::Connect(connect) => {
            codec.set_max_outbound_size(connect.max_packet_size.map_or(0, Into::into));
            return Some(Incoming::Connect(Box::new(Connect {
                client_id: connect.client_id.to_string(),
                username: connect.username.as_ref().map(ToString::to_string),
                password: connect.password,
                clean_start: connect.clean_start,
                keep_alive_seconds: connect.keep_alive,
                session_expiry_seconds: connect.session_expiry_interval_secs,
                will: connect.last_will.map(will_of),
                receive_max: connect.receive_max.map_or(u16::MAX, Into::into),
                has_auth_method: connect.auth_method.is_some(),
            })));
        }
        v5::Packet::PublishReceived(ack) if (ack.reason_code as u8) < 0x80 => {
            Control::Received(ack.packet_id)
        }
        v5::Packet::PublishAck(ack) | v5::Packet::PublishReceived(ack) => Control::Done(ack.packet_id),
        v5::Packet::PublishComplete(ack) => Control::Done(ack.packet_id),
        v5::Packet::Subscribe(ask) if !ask.topic_filters.is_empty() => {
            Control::Subscribe { packet_id: ask.packet_id, id: ask.id, filters: ask.topic_filters }
        }
        v5::Packet::Unsubscribe(ask) if !ask.topic_filters.is_empty() => {
            Control::Unsubscribe { packet_id: ask.packet_id, filters: ask.topic_filters }
        }
        v5::Packet::Disconnect(goodbye) => Control::Disconnect {
            keeps_will: goodbye.reason_code != Code::NormalDisconnection,
            session_expiry_seconds: goodbye.session_expiry_interval_secs,
        },
        _ => return None,
    }))
}

fn will_of(will: v5::LastWill) -> Will {
    let properties = Some(PublishProperties {
        correlation_data: will.correlation_data,
        message_expiry_interval: will.message_expiry_interval,
        content_type: will.content_type,
        user_properties: will.user_properties,
        is_utf8_payload: will.is_utf8_payload.unwrap_or(false),
        response_topic: will.response_topic,
        ..PublishProperties::default()
    });
    let publish = Publish { properties, ..plain_publish(will.topic, will.message, will.qos, will.retain) };
    Will { publish, delay_seconds: will.will_delay_interval_sec.unwrap_or(0) }
}
