//! Readings in bulk: their shape in memory, the compressed columnar block that carries and stores them,
//! and the messages of the uplink.

mod admission;
mod block;
mod column;
mod decode;
pub mod greeting;
mod readings;
mod values;

pub mod uplink;
pub mod wire;

pub use block::{BLOCK_MEDIA_TYPE, Block, MAX_BLOCK_BYTES, MAX_BLOCK_READINGS};
pub use decode::{Columns, Run};
pub use readings::{DeviceKey, DeviceReadings, MetricKey, Readings, ReadingsBuilder, Series};
pub use wire::DecodeError;
