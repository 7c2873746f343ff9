//! The time that devices are told.
//!
//! After a power cut, a board with no clock chip shows a time that looks right and is hours old. A device
//! would date its readings by it for good. So the wall clock counts only if the operator vouches for it.

use std::time::Instant;

use longhaul_core::Timestamp;
use parking_lot::Mutex;

pub(crate) struct Clock {
    trusts_wall: bool,
    /// What a node last said, and when.
    told: Mutex<Option<(Timestamp, Instant)>>,
}

impl Clock {
    pub(crate) fn new(trusts_wall: bool) -> Self {
        Self { trusts_wall, told: Mutex::default() }
    }

    pub(crate) fn hear(&self, cluster: Timestamp) {
        if !cluster.is_unset() {
            *self.told.lock() = Some((cluster, Instant::now()));
        }
    }

    /// `None` while the gateway is unsure.
    pub(crate) fn now(&self) -> Option<Timestamp> {
        let wall = self.trusts_wall.then(longhaul_daemon::now).filter(|wall| !wall.is_unset());
        wall.or_else(|| {
            self.told.lock().map(|(told, since)| told.plus_micros(since.elapsed().as_micros() as i64))
        })
    }
}
