//! One node's storage: commit log → memtable → immutable segments, merged in the background.
//!
//! A keyspace has three tables. History holds every reading. Latest holds each series' newest, so that
//! the commonest question costs the same however much history there is. Buckets says where in time a
//! device has readings, so that a coordinator asks only the nodes that hold them.
//!
//! The store has no threads and reads no clock. Its owner passes the time in, and calls
//! [`Store::flush`] and [`Store::merge_once`] when they are due.

mod commit;
mod deleted;
mod erase;
mod flush;
mod manifest;
mod memtable;
mod merge;
mod read;
mod scan;
mod scrub;
mod segment;
mod shed;
mod shelf;
mod store;
mod summary;
mod sweep;
mod tables;

pub use commit::{Cells, Destination, Mutation, Write};
pub use read::{Reader, Wait};
pub use scrub::{Damage, Loss, Part, Reach, Scrub};
pub use store::{Limits, Stats, Store};
pub use sweep::Sweep;
pub use tables::Table;
