//! One piece of a backup. Each can be restored alone, and any number of times.
//!
//! ```text
//! version (1) | postcard:  0, catalog
//!                          1, keyspace, [device, first and last time, stamp]
//!                          2, keyspace, block
//! ```
//!
//! Cells keep their stamps and terms, and deletions their stamps. So a resend from a gateway changes no more in a
//! restored cluster than it would have in the first.

use bytes::Bytes;
use longhaul_backend::Catalog;
use longhaul_codec::{DecodeError, wire};
use longhaul_core::{Deletion, DeviceId, KeyspaceName};
use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) enum Piece {
    Catalog(Catalog),
    Deletions(KeyspaceName, Vec<(DeviceId, Deletion)>),
    Readings(KeyspaceName, Bytes),
}

impl Piece {
    pub(crate) fn encode(&self) -> Bytes {
        wire::encode(&(VERSION, self))
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Result<Self, DecodeError> {
        wire::take_version(&mut bytes, VERSION)?;
        wire::take(&mut bytes)
    }
}
