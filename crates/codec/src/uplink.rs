//! What a gateway and a node say to each other, as MQTT payloads.
//!
//! ```text
//! batch     version (1) | postcard: id, [keyspace, level, block]
//! receipt   version (1) | postcard: id, stamp, time, degraded, [expired, ahead, [device?, times, verdict, reason]]
//! ```
//!
//! A node answers each batch with one receipt, in order, with one outcome for each write. A batch with
//! no writes is a heartbeat.

use bytes::Bytes;
use longhaul_core::{Consistency, DeviceId, KeyspaceName, Stamp, TimeRange, Timestamp};
use serde::{Deserialize, Serialize};

use crate::wire::{DecodeError, put, take, take_version};

pub const BATCH_TOPIC: &str = "longhaul/batch";
pub const RECEIPT_TOPIC: &str = "longhaul/receipt";
/// The limit on an MQTT packet of the uplink, in either direction.
pub const MAX_PACKET_BYTES: u32 = 32 << 20;
pub const MAX_BATCH_WRITES: usize = 1024;

const VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub id: u64,
    pub writes: Vec<Write>,
}

/// Readings that go to one keyspace at one level.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Write {
    pub keyspace: KeyspaceName,
    pub level: Consistency,
    /// An encoded [`crate::Block`].
    pub block: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub id: u64,
    /// The node's hybrid clock, which the gateway's follows. It is zero while the node can store
    /// nothing, and the gateway then tries another.
    pub stamp: Stamp,
    /// The node's wall clock, which devices are told. It means nothing while the stamp is zero.
    pub time: Timestamp,
    /// Whether the node's datacenter lacks a quorum for some partitions. The gateway then looks for a better one.
    pub is_degraded: bool,
    pub outcomes: Vec<Outcome>,
}

/// What became of a write. Every reading that no refusal covers is on disk at the write's level.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// Readings that were past their TTL on arrival.
    pub expired: u64,
    /// Readings dated too far ahead to become latest.
    pub ahead: u64,
    pub refusals: Vec<Refusal>,
}

/// A part of a write that was not stored. Where two cover a reading, the first counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// `None` covers every device.
    pub device: Option<DeviceId>,
    pub times: TimeRange,
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Verdict {
    /// Time or an operator can mend the cause.
    Retry,
    /// Sending it again as it is would change nothing.
    Rejected,
}

impl Batch {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put(&mut bytes, &(VERSION, self.id, &self.writes));
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, DecodeError> {
        take_version(&mut bytes, VERSION)?;
        let (id, count): (u64, usize) = take(&mut bytes)?;
        if count > MAX_BATCH_WRITES {
            return Err(DecodeError::TooLarge { limit: MAX_BATCH_WRITES, unit: "writes in a batch" });
        }
        Ok(Self { id, writes: (0..count).map(|_| take(&mut bytes)).collect::<Result<_, _>>()? })
    }
}

impl Receipt {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        put(&mut bytes, self);
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, DecodeError> {
        take_version(&mut bytes, VERSION)?;
        take(&mut bytes)
    }
}

impl Outcome {
    /// Nothing of the write was stored.
    pub fn refused(verdict: Verdict, reason: impl ToString) -> Self {
        let refusal = Refusal { device: None, times: TimeRange::ALL, verdict, reason: reason.to_string() };
        Self { refusals: vec![refusal], ..Self::default() }
    }

    /// The refusal that covers the whole write, if that is how it went.
    pub fn whole_refusal(&self) -> Option<&Refusal> {
        self.refusals.first().filter(|refusal| refusal.device.is_none() && refusal.times == TimeRange::ALL)
    }
}

impl Refusal {
    pub fn covers(&self, device: &DeviceId, time: Timestamp) -> bool {
        self.device.as_ref().is_none_or(|refused| refused == device) && self.times.contains(time)
    }
}
