//! The board's clocks, as the kernel gives them.

use longhaul_core::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

pub trait Board: Send + Sync + 'static {
    /// The same for as long as the uptime counts on, and then another.
    fn boot_id(&self) -> u32;
    fn uptime_micros(&self) -> i64;
    /// It may be anything.
    fn wall(&self) -> Timestamp;
}

pub struct RealBoard;

impl Board for RealBoard {
    /// Where the kernel names no boot, each start counts as one.
    fn boot_id(&self) -> u32 {
        std::fs::read("/proc/sys/kernel/random/boot_id")
            .map_or_else(|_| fastrand::u32(..), |id| xxh3_64(&id) as u32)
    }

    fn uptime_micros(&self) -> i64 {
        longhaul_daemon::uptime_micros()
    }

    fn wall(&self) -> Timestamp {
        longhaul_daemon::now()
    }
}
