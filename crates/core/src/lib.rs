//! The words that every part of Longhaul shares: times, values, names, consistency levels, partitions
//! and the rule that settles two writes of one reading. [`frame`] is how firmware sends them.
//!
//! The crate is `no_std`. Without the `alloc` feature it needs no allocator either.

#![no_std]

#[cfg(any(test, feature = "alloc"))]
extern crate alloc;

mod clock;
mod consistency;
mod duration;
pub mod frame;
mod name_rules;
mod partition;
mod terms;
mod time;
mod untimed;
mod value;

#[cfg(any(test, feature = "alloc"))]
mod cell;
#[cfg(any(test, feature = "alloc"))]
mod deletion;
#[cfg(any(test, feature = "alloc"))]
mod filter;
#[cfg(any(test, feature = "alloc"))]
mod name;
#[cfg(any(test, feature = "alloc"))]
mod query;

pub use clock::{ArrivalClock, HybridClock, Stamp};
pub use consistency::{Consistency, ReplicaCount, Shortfall, UnknownLevel};
pub use duration::{BucketWidth, DurationError, Ttl};
pub use name_rules::{MAX_NAME_BYTES, NameError, check_text};
pub use partition::{Bucket, Token};
pub use terms::{Admission, Terms};
pub use time::{CLOCK_TOLERANCE_MICROS, MICROS_PER_SECOND, TimeRange, Timestamp};
pub use untimed::Untimed;
pub use value::{MAX_TEXT_BYTES, Value};

#[cfg(any(test, feature = "alloc"))]
pub use {
    cell::{Cell, Text},
    deletion::{Deletion, Deletions},
    filter::{Comparison, Filter},
    name::{DeviceId, KeyspaceName, Keyspaces, MetricName},
    query::{
        DeviceQuery, Devices, Held, LatestQuery, Metrics, Order, PAGE_TEXT_BYTES, Page, RangeQuery, Reading,
    },
};
