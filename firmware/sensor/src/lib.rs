//! Firmware that keeps readings in flash until a Longhaul gateway has them. It needs no allocator.
//!
//! Open a [`Device`] on a flash, and [run](Device::run) it with a [`Sensor`] and a [`Link`].
//! `docs/firmware.md` walks through it.

#![no_std]
#![expect(async_fn_in_trait, reason = "a device's futures stay on one thread")]

#[cfg(any(test, feature = "host"))]
extern crate std;

mod device;
mod forward;
#[cfg(feature = "host")]
pub mod host;
mod link;
mod outbox;
mod queue;
mod ram_flash;
mod sampling;
#[cfg(feature = "tls")]
mod tls;

pub use device::{Device, Event, MAX_NAME_BYTES};
pub use embassy_time::Duration;
pub use link::{Link, LinkError, Network, Plain};
pub use longhaul_core::frame::{Metric, Options, Values};
pub use longhaul_core::{Consistency, Ttl};
pub use queue::{Error, Losses, WhenFull};
pub use ram_flash::RamFlash;
pub use sampling::{Sample, Schedule, Sensor};
#[cfg(feature = "tls")]
pub use tls::{Credentials, Tls};
