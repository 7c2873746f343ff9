//! What a piece of work costs the servers that do it.

use std::time::{Duration, Instant};

use anyhow::Result;
use longhaul_tests::Process;

/// One round of one server.
#[derive(Clone, Copy)]
pub(crate) struct Measurement {
    pub(crate) value: f64,
    pub(crate) cost: Option<Cost>,
}

/// Of all its processes together.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    /// For each message, reading or call, since a faster server does more of them in a round that is timed.
    pub(crate) cpu_micros_each: f64,
    /// Since they started.
    pub(crate) peak_megabytes: f64,
}

pub(crate) struct Meter<'a> {
    servers: Vec<&'a Process>,
    cpu_before: Duration,
}

impl<'a> Meter<'a> {
    pub(crate) fn start(servers: impl IntoIterator<Item = &'a Process>) -> Self {
        let servers = Vec::from_iter(servers);
        Self { cpu_before: servers.iter().map(|server| server.cpu_time()).sum(), servers }
    }

    pub(crate) fn cost(&self, count: usize) -> Cost {
        let cpu = self.servers.iter().map(|server| server.cpu_time()).sum::<Duration>() - self.cpu_before;
        Cost {
            cpu_micros_each: cpu.as_secs_f64() * 1e6 / count as f64,
            peak_megabytes: megabytes(self.servers.iter().map(|server| server.peak_memory()).sum()),
        }
    }

    pub(crate) fn rate(&self, count: usize, took: Duration) -> Measurement {
        Measurement { value: count as f64 / took.as_secs_f64(), cost: Some(self.cost(count)) }
    }

    /// Times `work`, which returns how many things it did.
    pub(crate) fn time(self, work: impl FnOnce() -> Result<usize>) -> Result<Measurement> {
        let start = Instant::now();
        work().map(|count| self.rate(count, start.elapsed()))
    }

    /// Makes numbered calls, one after another. Each returns how many things it did.
    pub(crate) fn repeat(
        self,
        duration: Duration,
        call: impl Fn(usize) -> Result<usize>,
    ) -> Result<Measurement> {
        let start = Instant::now();
        self.time(|| (0..).take_while(|_| start.elapsed() < duration).map(call).sum())
    }
}

impl From<f64> for Measurement {
    fn from(value: f64) -> Self {
        Self { value, cost: None }
    }
}

pub(crate) fn megabytes(bytes: u64) -> f64 {
    bytes as f64 / 1e6
}
