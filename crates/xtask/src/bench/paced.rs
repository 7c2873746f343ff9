//! Trucks that report once a second in real time, and probes that time some of their messages until a node has them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use longhaul_tests::{Api, PATIENCE};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::load::{self, Publisher};
use super::sample::{self, now_ms};

/// For connecting, before the first message is due.
const LEAD_MS: i64 = 1000;
/// After the last message is due, what is late has this long.
const GRACE_MS: i64 = 5000;
/// A shared connection gathers its trucks' messages for so long.
const GATHER_MS: u64 = 10;
const MOST_IN_FLIGHT: usize = 8192;
const PROBES_A_SECOND: usize = 20;
/// With messages over four seconds late, all are busy, and the delays found are upper bounds.
const PROBERS: usize = 100;

pub(super) struct Paced {
    trucks: usize,
    seconds: usize,
    from_ms: i64,
    acknowledged: AtomicUsize,
    is_stopped: AtomicBool,
}

impl Paced {
    pub(super) fn new(trucks: usize, seconds: usize) -> Self {
        Self {
            trucks,
            seconds,
            from_ms: now_ms() + LEAD_MS,
            acknowledged: 0.into(),
            is_stopped: false.into(),
        }
    }

    /// Trucks are dealt out to the connections, and those to the brokers. Returns once all that was sent is acknowledged.
    pub(super) fn publish(&self, brokers: &[&str], connections: usize) -> Result<()> {
        load::block_on(try_join_all((0..connections).map(async |number| {
            let publisher = Publisher::connect(brokers[number % brokers.len()], &format!("trucks-{number}"))?;
            self.drive(publisher, (number..self.trucks).step_by(connections)).await
        })))
        .map(drop)
        .inspect_err(|_| self.stop())
    }

    /// Milliseconds from when messages were due until a query found them, and infinity if none did. Counting from when
    /// they were sent would hide a broker that holds its trucks up. `nodes` has one for each broker.
    pub(super) fn probe(&self, nodes: &[Api]) -> Vec<f64> {
        let prober = |first: usize| {
            let probes = (first..self.seconds * PROBES_A_SECOND).step_by(PROBERS);
            Vec::from_iter(probes.filter_map(|probe| {
                let truck = fastrand::usize(..self.trucks);
                self.delay(&nodes[truck % nodes.len()], truck, probe / PROBES_A_SECOND)
            }))
        };
        thread::scope(|scope| {
            let probers = Vec::from_iter((0..PROBERS).map(|first| scope.spawn(move || prober(first))));
            probers.into_iter().flat_map(joined).collect()
        })
    }

    pub(super) fn acknowledged(&self) -> usize {
        self.acknowledged.load(Relaxed)
    }

    /// About how many messages should have been sent by now.
    pub(super) fn due(&self) -> usize {
        (now_ms() - self.from_ms).clamp(0, 1000 * self.seconds as i64) as usize * self.trucks / 1000
    }

    pub(super) fn elapsed_seconds(&self) -> usize {
        (now_ms() - self.from_ms).max(0) as usize / 1000
    }

    /// Returns false if it is stopped before that second.
    pub(super) fn sleep_until_second(&self, second: usize) -> bool {
        self.sleep_until(self.from_ms + 1000 * second as i64)
    }

    pub(super) fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    fn is_over(&self) -> bool {
        self.is_stopped.load(Relaxed) || now_ms() > self.from_ms + 1000 * self.seconds as i64 + GRACE_MS
    }

    fn sleep_until(&self, ms: i64) -> bool {
        while let left @ 1.. = ms - now_ms() {
            if self.is_stopped.load(Relaxed) {
                return false;
            }
            thread::sleep(Duration::from_millis(left.min(1000).cast_unsigned()));
        }
        true
    }

    async fn drive(&self, mut publisher: Publisher, trucks: impl Iterator<Item = usize>) -> Result<()> {
        let (mut samples, mut packets) =
            (sample::by_time(trucks, self.from_ms, self.seconds).peekable(), Vec::new());
        while let Some(next) = samples.peek().filter(|_| !self.is_over()) {
            let wait_ms = (next.ms - now_ms()).max(0).cast_unsigned();
            tokio::time::sleep(Duration::from_millis(wait_ms.max(GATHER_MS))).await;
            let (now, before) = (now_ms(), publisher.acknowledged);
            let mut sent = before;
            packets.clear();
            for due in std::iter::from_fn(|| samples.next_if(|sample| sample.ms <= now)).take(MOST_IN_FLIGHT)
            {
                packets.extend(load::packet(1, sent, sample::json(due)));
                sent += 1;
            }
            let exchange = async {
                publisher.socket.write_all(&packets).await?;
                while publisher.acknowledged < sent {
                    publisher.read_acks().await?;
                }
                anyhow::Ok(())
            };
            tokio::time::timeout(PATIENCE, exchange).await.context("the broker stopped acknowledging")??;
            self.acknowledged.fetch_add(sent - before, Relaxed);
        }
        Ok(())
    }

    /// `None` if the trucks were stopped before that message.
    fn delay(&self, node: &Api, truck: usize, seq: usize) -> Option<f64> {
        let due_ms = self.from_ms + sample::moment_of(truck) + 1000 * seq as i64;
        self.sleep_until(due_ms).then_some(())?;
        // The reading itself, since a newer one can overtake it as the latest.
        let path = format!(
            "/v1/readings?device=truck-{truck}&metric=seq&from={due_ms}&to={}&consistency=LOCAL_QUORUM",
            due_ms + 1
        );
        let is_there = || {
            let (_, page) = node.try_call("GET", &path, "")?;
            Some(serde_json::from_slice::<Value>(&page).ok()?["readings"][0]["value"] == seq)
        };
        while !self.is_over() {
            // Asking ever less often keeps the probes' load small, and adds a tenth at most to a long delay.
            thread::sleep(Duration::from_millis(((now_ms() - due_ms) / 10).max(10).cast_unsigned()));
            if is_there() == Some(true) {
                return Some((now_ms() - due_ms) as f64);
            }
        }
        Some(f64::INFINITY)
    }
}

/// A thread's result. Its panic goes on in this one.
pub(super) fn joined<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
