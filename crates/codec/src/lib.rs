//! Readings in bulk: their shape in memory, the compressed columnar block that carries and stores them,
//! and the messages of the uplink.

mod admission;
mod block;
mod builder;
mod column;
mod decode;
pub mod greeting;
mod head;
mod readings;
mod values;

pub mod uplink;
pub mod wire;

pub use block::{BLOCK_MEDIA_TYPE, Block, MAX_BLOCK_BYTES, MAX_BLOCK_READINGS};
pub use builder::{DeviceKey, MetricKey, ReadingsBuilder};
pub use decode::{Columns, Run};
pub use readings::{CellList, DeviceReadings, Readings, Series};
pub use wire::DecodeError;
