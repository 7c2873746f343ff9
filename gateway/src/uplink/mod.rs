//! The connection to the cluster: MQTT 5 over mutual TLS, to the first node that answers. While a better
//! node may be had, the gateway keeps looking for it.

pub(crate) mod credentials;
pub(crate) mod forwarder;
mod linger;
pub(crate) mod link;
mod pace;
mod pauses;
#[cfg(test)]
mod tests;

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use futures_util::future::join_all;
use longhaul_codec::greeting::{Greeting, HEALTH_EVERY_SECONDS, Welcome};
use longhaul_codec::uplink::{Batch, Receipt, Write};
use longhaul_core::{Consistency, Stamp, Timestamp};
use longhaul_daemon::{ConfigError, split_addresses};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::intake::Intake;
use crate::spool::Lane;
use crate::{Config, Shared};
use credentials::Credentials;
use forwarder::{BACKLOG_FROM_READINGS, Forwarder, Settings};
use link::Link;

/// As long as may be, if a reading is to be in the cluster within a second.
const DEFAULT_LINGER_MS: u16 = 800;
const UNCAPPED: u64 = 1 << 40;
/// In each block of newest values.
const NEWEST_READINGS: usize = 2048;
const BACKOFF_MS: std::ops::RangeInclusive<u64> = 100..=8000;
/// Between looks for a better node. Each costs a TLS handshake with those that answer.
const LOOK_PAUSE_MS: std::ops::RangeInclusive<u64> = 2000..=30_000;
/// A certificate or a time that a node gave may itself be why handshakes fail, so every so many rounds go without.
const AFRESH_EVERY_ROUNDS: u32 = 4;
const LOOK_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Uplink {
    name: String,
    pub(crate) nodes: Vec<(String, u16)>,
    pub(crate) credentials: Credentials,
    settings: Settings,
    state: Mutex<LinkState>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct LinkState {
    /// The node that it is connected to.
    pub(crate) node: Option<String>,
    /// Why it is not.
    pub(crate) error: Option<String>,
}

impl Uplink {
    pub(crate) fn new(Config { name, data_dir, uplink: config, .. }: &Config) -> Result<Self, ConfigError> {
        let nodes = split_addresses("uplink.nodes", &config.nodes)?;
        let cap =
            config.max_bytes_per_second.within("uplink.max_bytes_per_second", 100..=UNCAPPED, UNCAPPED)?;
        let settings = Settings {
            linger: Duration::from_millis(config.linger_ms.unwrap_or(DEFAULT_LINGER_MS).into()),
            max_bytes_a_second: NonZeroU64::new(cap).filter(|_| cap < UNCAPPED),
        };
        Ok(Self {
            nodes,
            name: name.clone(),
            credentials: Credentials::open(config, data_dir)?,
            settings,
            state: Mutex::default(),
        })
    }

    pub(crate) fn state(&self) -> LinkState {
        self.state.lock().clone()
    }

    /// The uplink thread. It may wait for the disk, since the socket is served by a task of the runtime.
    pub(crate) fn run(&self, gateway: &Shared, stop: &CancellationToken) {
        let reconnect = async {
            let (mut backoff_ms, mut failed_rounds) = (*BACKOFF_MS.start(), 0);
            loop {
                let mut next = 0;
                failed_rounds += 1;
                while let Some((host, port)) = self.nodes.get(next) {
                    let mut has_worked = false;
                    let is_afresh = failed_rounds % AFRESH_EVERY_ROUNDS == 0;
                    let error = match self.converse(gateway, next, is_afresh, &mut has_worked).await {
                        Ok(better) => {
                            next = better;
                            continue;
                        }
                        Err(error) => error,
                    };
                    next += 1;
                    let error = format!("{host}:{port}: {error}");
                    let before = std::mem::replace(
                        &mut *self.state.lock(),
                        LinkState { node: None, error: Some(error.clone()) },
                    );
                    if before.error.is_none()
                        || (self.nodes.len() == 1 && before.error.as_ref() != Some(&error))
                    {
                        tracing::warn!("the uplink is down, and readings wait in the spool: {error}");
                    }
                    if has_worked {
                        (backoff_ms, failed_rounds) = (*BACKOFF_MS.start(), 0);
                        break;
                    }
                }
                sleep(jittered(backoff_ms)).await;
                backoff_ms = (backoff_ms * 2).min(*BACKOFF_MS.end());
            }
        };
        tokio::runtime::Handle::current().block_on(stop.run_until_cancelled(reconnect));
    }

    /// Connects to a node and greets it.
    pub(crate) async fn greet(
        &self,
        node: usize,
        now: Timestamp,
        may_be_renewed: bool,
    ) -> anyhow::Result<(Link, Welcome, Duration)> {
        let (host, port) = &self.nodes[node];
        let mut link =
            Link::open(&self.name, host, *port, &self.credentials.tls(now, may_be_renewed)?).await?;
        let (asked, welcome) = (Instant::now(), link.greet(&Greeting::default()).await?);
        Ok((link, welcome, asked.elapsed()))
    }

    /// A link that takes batches. By then the gateway knows the time, and has a certificate that is valid.
    async fn connect(&self, intake: &Intake, node: usize, is_afresh: bool) -> anyhow::Result<Link> {
        let now = if is_afresh { intake.board.wall() } else { intake.time_for_certificates() };
        let (link, welcome, round_trip) = self.greet(node, now, !is_afresh).await?;
        intake.hear_time(welcome.time, round_trip);
        let Some(renewed) = welcome.certificate else { return Ok(link) };
        self.credentials.keep(renewed);
        tracing::info!("the uplink's certificate is renewed");
        Ok(self.greet(node, intake.time_for_certificates(), true).await?.0)
    }

    /// Forwards to one node, until the link fails or there is a better node. It returns that one.
    async fn converse(
        &self,
        gateway: &Shared,
        node: usize,
        is_afresh: bool,
        has_worked: &mut bool,
    ) -> anyhow::Result<usize> {
        let ((host, port), intake) = (&self.nodes[node], &gateway.intake);
        let mut link = self.connect(intake, node, is_afresh).await?;
        ensure!(!intake.spool.timeline().is_guessing(), "the node's clock is not set");
        let mut forwarder = Forwarder::new(&intake.spool, self.settings, Instant::now())?;
        match newest_waiting(gateway) {
            Ok(newest) => forwarder.send_first(newest),
            Err(error) => tracing::warn!("the newest values cannot go ahead of the backlog: {error}"),
        }
        let (mut commits, is_degraded) = (intake.watch_progress(), std::cell::Cell::new(false));
        *self.state.lock() = LinkState { node: Some(format!("{host}:{port}")), error: None };
        tracing::info!("the uplink is connected to {host}:{port}");
        let mut better = std::pin::pin!(self.find_better(intake, node, &is_degraded));
        // Soon at first, while a backlog drains.
        let (mut report_at, mut report_pause) = (Instant::now(), Duration::from_secs(1));
        loop {
            while let Some(batch) = forwarder.poll_batch(Instant::now())? {
                link.send(batch).await;
            }
            if Instant::now() >= report_at {
                link.report(&gateway.health(gateway.oldest_waiting())).await;
                report_at = Instant::now() + report_pause;
                report_pause = (2 * report_pause).min(Duration::from_secs(HEALTH_EVERY_SECONDS));
            }
            tokio::select! {
                receipt = link.receipt() => {
                    let receipt = receipt?;
                    let can_store = receipt.stamp != Stamp::default();
                    if let Some(sent) = forwarder.oldest_sent().filter(|_| can_store) {
                        intake.hear_time(receipt.time, sent.elapsed());
                        intake.observe(receipt.stamp);
                    }
                    forwarder.handle_receipt(&receipt, Instant::now(), intake.now())?;
                    intake.wake_stalled();
                    if !can_store && self.nodes.len() > 1 {
                        bail!("the node can store nothing now: see its status");
                    }
                    is_degraded.set(receipt.is_degraded);
                    *has_worked = true;
                }
                // What has no receipt yet is sent again there.
                better = &mut better => return Ok(better),
                _ = commits.changed() => {}
                () = tokio::time::sleep_until(forwarder.next_poll(Instant::now()).into()) => {}
            }
        }
    }

    /// The first sound node that is preferred to `current`, or while that one is degraded, any other.
    async fn find_better(
        &self,
        intake: &Intake,
        current: usize,
        is_degraded: &std::cell::Cell<bool>,
    ) -> usize {
        let mut pause_ms = *LOOK_PAUSE_MS.start();
        loop {
            sleep(jittered(pause_ms)).await;
            let others = (0..if is_degraded.get() { self.nodes.len() } else { current })
                .filter(|&node| node != current);
            let looks = join_all(others.map(async |node| {
                timeout(LOOK_TIMEOUT, self.is_sound(intake, node))
                    .await
                    .is_ok_and(|is_sound| is_sound)
                    .then_some(node)
            }))
            .await;
            if let Some(&better) = looks.iter().flatten().next() {
                return better;
            }
            pause_ms = if looks.is_empty() {
                *LOOK_PAUSE_MS.start()
            } else {
                (pause_ms * 3 / 2).min(*LOOK_PAUSE_MS.end())
            };
        }
    }

    async fn is_sound(&self, intake: &Intake, node: usize) -> bool {
        let Ok((mut link, ..)) = self.greet(node, intake.time_for_certificates(), true).await else {
            return false;
        };
        link.send(Batch { id: 0, writes: Vec::new() }.encode()).await;
        link.receipt()
            .await
            .is_ok_and(|Receipt { stamp, is_degraded, .. }| stamp != Stamp::default() && !is_degraded)
    }
}

/// The newest value of each series in the backlog. They go at `ONE`, since their own levels are met when
/// they go again in their turn.
fn newest_waiting(Shared { spool, local, intake, .. }: &Shared) -> anyhow::Result<Vec<(Write, usize)>> {
    let is_unsent = |lane: &Lane| matches!(lane, Lane::Intake | Lane::Backlog);
    let unsent: u64 = spool
        .status()
        .waiting
        .iter()
        .filter(|(lane, _)| is_unsent(lane))
        .map(|(_, (readings, _))| readings)
        .sum();
    let Some(since) = spool.waiting_since(is_unsent)?.filter(|_| unsent > BACKLOG_FROM_READINGS) else {
        return Ok(Vec::new());
    };
    // What an eviction has spared lies behind newer readings.
    let since = if spool.ledger().evicted > 0 { Stamp::default() } else { Stamp(since) };
    let mut writes = Vec::new();
    for keyspace in intake.routes.keyspaces() {
        let write = |(block, readings)| {
            (Write { keyspace: keyspace.clone(), level: Consistency::One, block }, readings)
        };
        writes.extend(local.lock().latest_since(keyspace, since, NEWEST_READINGS)?.into_iter().map(write));
    }
    Ok(writes)
}

/// Jitter keeps a fleet from returning all at once.
fn jittered(most_ms: u64) -> Duration {
    Duration::from_millis(fastrand::u64(most_ms / 2..=most_ms))
}
