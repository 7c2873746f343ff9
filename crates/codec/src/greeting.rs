//! What a gateway and a node say to each other beside batches and receipts, as MQTT payloads.
//!
//! ```text
//! greeting   version (1) | postcard: public key?
//! welcome    version (1) | postcard: time, certificate?; or why not
//! health     version (1) | postcard: release, ledger, the spool's figures, problems
//! ```
//!
//! A gateway opens with a greeting, which gets a welcome on the same topic. A health report gets no answer.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use longhaul_core::Timestamp;

use crate::wire::{DecodeError, put, take, take_version};

pub const GREETING_TOPIC: &str = "longhaul/greeting";
pub const HEALTH_TOPIC: &str = "longhaul/health";
pub const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// A connected gateway reports at least this often.
pub const HEALTH_EVERY_SECONDS: u64 = 30;

const VERSION: u8 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    /// From the bearer of a token: the key to certify, as a SubjectPublicKeyInfo.
    pub public_key: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    pub time: Timestamp,
    /// As PEM. The gateway connects again with it.
    pub certificate: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub version: String,
    pub readings: Ledger,
    pub spool: SpoolHealth,
    /// What an operator should look at.
    pub problems: Vec<String>,
}

/// Readings since the gateway's data directory was made. `accepted` is the sum of the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub accepted: u64,
    pub forwarded: u64,
    pub pending: u64,
    pub expired: u64,
    pub evicted: u64,
    pub rejected: u64,
    pub damaged: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpoolHealth {
    pub bytes: u64,
    pub max_bytes: u64,
    pub oldest_seconds: Option<u64>,
    pub hours_left: Option<f64>,
    pub full: bool,
    pub error: Option<String>,
}

impl Ledger {
    /// Readings that were acknowledged and did not reach the cluster.
    pub fn losses(&self) -> u64 {
        self.rejected + self.damaged + self.evicted
    }
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![VERSION];
    put(&mut bytes, message);
    bytes
}

pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, DecodeError> {
    if bytes.len() > MAX_MESSAGE_BYTES {
        return Err(DecodeError::TooLarge { limit: MAX_MESSAGE_BYTES, unit: "bytes" });
    }
    take_version(&mut bytes, VERSION)?;
    take(&mut bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_messages() {
        let welcome =
            Ok::<_, String>(Welcome { time: Timestamp::from_micros(2), certificate: Some("c".into()) });
        let health = Health {
            version: "v".into(),
            readings: Ledger {
                accepted: 1,
                forwarded: 2,
                pending: 3,
                expired: 4,
                evicted: 5,
                rejected: 6,
                damaged: 7,
            },
            spool: SpoolHealth {
                bytes: 8,
                max_bytes: 9,
                oldest_seconds: Some(10),
                hours_left: None,
                full: true,
                error: None,
            },
            problems: vec!["p".into()],
        };
        let bytes = [encode(&Greeting { public_key: Some(vec![9]) }), encode(&welcome), encode(&health)];
        assert_eq!(
            bytes.each_ref().map(hex::encode),
            ["01010109", "010004010163", "010176010203040506070809010a000100010170"]
        );
        assert_eq!((decode(&bytes[1]), decode(&bytes[2])), (Ok(welcome), Ok(health)));
    }
}
