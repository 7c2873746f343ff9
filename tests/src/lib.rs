//! A harness for real processes on loopback. Anything unexpected panics.

mod api;
mod cluster;
mod device;
mod load;
mod process;
pub mod protobuf;
mod proxy;

use std::time::{Duration, Instant};

pub use api::Api;
pub use cluster::{Cluster, Programs, claim_ports, run};
pub use device::{Device, Version, connect_packet, publish_packet};
pub use load::{Acknowledged, Load};
pub use process::Process;
pub use proxy::Proxy;

/// Long enough that only a fault reaches it, however slow the machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(PATIENCE, what, holds);
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}

#[track_caller]
fn within(patience: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < patience, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
