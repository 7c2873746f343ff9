//! Bytes that survive a power cut: the segment log behind the gateway's spool and the node's commit
//! log, small checksummed files, and the disk that both are written to.

mod damaged;
mod disk;
#[cfg(any(test, feature = "fake"))]
mod fake;
mod frame;
mod log;
mod reader;
mod recovery;
mod scanner;
mod segment;
mod unreadable;

pub mod sealed;

#[cfg(test)]
mod tests;

pub use disk::{Disk, File, RealDisk, Space, if_found};
#[cfg(any(test, feature = "fake"))]
pub use fake::{FakeDisk, Fault, ReadFault};
pub use frame::RECORD_OVERHEAD_BYTES;
pub use log::{Log, Position, Record, Tail};
pub use reader::{Item, Reader, View};
pub use unreadable::is_damage;
