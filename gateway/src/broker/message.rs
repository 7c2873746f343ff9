//! A message as the broker holds it, once for all its subscribers, and the count of what that takes.

use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use bytestring::ByteString;
use longhaul_mqtt::{Publish, PublishProperties, QoS};
use serde::{Deserialize, Serialize};

/// About what a message takes beside its text, with its place in a map.
const OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Default)]
pub(super) struct Tally(Arc<AtomicUsize>);

/// Bytes that count in a tally until this is dropped.
#[derive(Default)]
pub(super) struct Charge {
    tally: Option<Tally>,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Message {
    pub(super) id: u64,
    pub(super) topic: ByteString,
    pub(super) payload: Bytes,
    pub(super) qos: QoS,
    pub(super) retain: bool,
    /// By the broker's clock.
    pub(super) expires_at_ms: Option<u64>,
    properties: Option<Box<Properties>>,
    #[serde(skip)]
    charge: Charge,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Properties {
    is_utf8: bool,
    content_type: Option<ByteString>,
    response_topic: Option<ByteString>,
    correlation_data: Option<Bytes>,
    user: Vec<(ByteString, ByteString)>,
}

/// How one subscriber gets a message.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Manner {
    pub(super) qos: QoS,
    pub(super) retain: bool,
    pub(super) subscription_ids: Box<[NonZeroU32]>,
}

impl Tally {
    pub(super) fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { tally: Some(self.clone()), bytes: 0 };
        charge.set(bytes);
        charge
    }
}

impl Charge {
    #[inline]
    pub(super) fn set(&mut self, bytes: usize) {
        if let Some(tally) = self.tally.as_ref().filter(|_| bytes != self.bytes) {
            tally.0.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl Message {
    /// It copies, since each part of a packet would keep its connection's whole read buffer.
    pub(super) fn new(id: u64, publish: &Publish, now_ms: impl FnOnce() -> u64, tally: &Tally) -> Self {
        let text = |text: &ByteString| ByteString::from(&**text);
        let given = publish.properties.as_ref();
        let properties = given.map(|given| Properties {
            is_utf8: given.is_utf8_payload,
            content_type: given.content_type.as_ref().map(text),
            response_topic: given.response_topic.as_ref().map(text),
            correlation_data: given.correlation_data.as_deref().map(Bytes::copy_from_slice),
            user: given.user_properties.iter().map(|(name, value)| (text(name), text(value))).collect(),
        });
        let lifetime = given.and_then(|given| given.message_expiry_interval);
        let mut payload = Bytes::from([publish.topic.as_bytes(), &publish.payload[..]].concat());
        let mut message = Self {
            id,
            topic: payload.split_to(publish.topic.len()).try_into().expect("it was text"),
            payload,
            qos: publish.qos,
            retain: publish.retain,
            expires_at_ms: lifetime.map(|seconds| now_ms() + u64::from(seconds.get()) * 1000),
            properties: properties.filter(|properties| *properties != Properties::default()).map(Box::new),
            charge: Charge::default(),
        };
        message.count_in(tally);
        message
    }

    pub(super) fn count_in(&mut self, tally: &Tally) {
        let properties = self.properties.as_deref().map_or(0, |properties| {
            let user = properties.user.iter().flat_map(|(name, value)| [name, value]);
            let texts = user.chain(&properties.content_type).chain(&properties.response_topic);
            size_of::<Properties>()
                + texts.map(|text| text.len() + 2 * size_of::<ByteString>()).sum::<usize>()
                + properties.correlation_data.as_ref().map_or(0, Bytes::len)
        });
        self.charge = tally.charge(OVERHEAD_BYTES + self.topic.len() + self.payload.len() + properties);
    }

    pub(super) fn bytes(&self) -> usize {
        self.charge.bytes
    }

    #[inline]
    pub(super) fn has_expired(&self, now_ms: impl FnOnce() -> u64) -> bool {
        self.expires_at_ms.is_some_and(|end| now_ms() >= end)
    }

    #[inline]
    pub(super) fn to_publish(
        &self,
        manner: &Manner,
        packet_id: Option<NonZeroU16>,
        now_ms: impl FnOnce() -> u64,
    ) -> Publish {
        let seconds_left =
            |end: u64| NonZeroU32::new(end.saturating_sub(now_ms()).div_ceil(1000).max(1) as u32);
        let mut properties = PublishProperties {
            message_expiry_interval: self.expires_at_ms.and_then(seconds_left),
            subscription_ids: manner.subscription_ids.to_vec(),
            ..PublishProperties::default()
        };
        if let Some(own) = &self.properties {
            properties.is_utf8_payload = own.is_utf8;
            properties.content_type.clone_from(&own.content_type);
            properties.response_topic.clone_from(&own.response_topic);
            properties.correlation_data.clone_from(&own.correlation_data);
            properties.user_properties.clone_from(&own.user);
        }
        let (topic, payload, properties) = (self.topic.clone(), self.payload.clone(), Some(properties));
        Publish { dup: false, retain: manner.retain, qos: manner.qos, topic, packet_id, payload, properties }
    }
}
