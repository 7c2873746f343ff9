//! All that a node needs of the world, so that a simulator can stand in for it. Time passes by tokio's clock.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use longhaul_core::Timestamp;
use longhaul_log::Disk;

/// Each has a connection of its own, so that a small message never waits behind a large one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Control,
    Read,
    Write,
    Repair,
}

#[async_trait]
pub trait Host: Send + Sync + 'static {
    fn disk(&self) -> Arc<dyn Disk>;

    /// The wall time, and the uptime in microseconds.
    fn clocks(&self) -> (Timestamp, i64);

    /// Runs a job that waits for the disk or computes for long, without holding up others.
    fn run_blocking(&self, job: Box<dyn FnOnce() + Send>);

    /// Takes a message to [`crate::Ring::handle`] at `address`, and brings its answer or the cause of a
    /// failure. If there is a `name`, the node must prove it. This may take for ever.
    async fn call(
        &self,
        address: &str,
        name: Option<&str>,
        lane: Lane,
        message: Bytes,
    ) -> Result<Bytes, String>;
}
