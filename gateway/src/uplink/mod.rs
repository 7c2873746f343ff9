//! The connection to the cluster: MQTT 5 over mutual TLS, to the first node that answers. While a better
//! node may be had, the gateway keeps looking for it.

pub(crate) mod forwarder;
mod link;
mod pace;
mod pauses;
#[cfg(test)]
mod tests;

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::bail;
use futures_util::future::join_all;
use longhaul_codec::uplink::{Batch, Receipt, Write};
use longhaul_core::{Consistency, Stamp};
use longhaul_daemon::{ConfigError, split_addresses};
use longhaul_tls::Versions;
use parking_lot::Mutex;
use rumqttc::TlsConfiguration;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Shared;
use crate::config::UplinkConfig;
use crate::spool::Lane;
use forwarder::{BACKLOG_FROM_READINGS, Forwarder, Settings};
use link::Link;

const DEFAULT_LINGER_MS: u16 = 100;
const UNCAPPED: u64 = 1 << 40;
/// In each block of newest values.
const NEWEST_READINGS: usize = 2048;
const BACKOFF_MS: std::ops::RangeInclusive<u64> = 100..=8000;
/// Between looks for a better node. Each costs a TLS handshake with those that answer.
const LOOK_PAUSE_MS: std::ops::RangeInclusive<u64> = 2000..=30_000;
const LOOK_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Uplink {
    nodes: Vec<(String, u16)>,
    tls: TlsConfiguration,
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
    pub(crate) fn new(config: &UplinkConfig) -> Result<Self, ConfigError> {
        let nodes = split_addresses("uplink.nodes", &config.nodes)?;
        let tls = longhaul_tls::client_config(&config.ca, Some((&config.cert, &config.key)), Versions::Tls13);
        let cap =
            config.max_bytes_per_second.within("uplink.max_bytes_per_second", 100..=UNCAPPED, UNCAPPED)?;
        let settings = Settings {
            linger: Duration::from_millis(config.linger_ms.unwrap_or(DEFAULT_LINGER_MS).into()),
            max_bytes_a_second: NonZeroU64::new(cap).filter(|_| cap < UNCAPPED),
        };
        Ok(Self {
            nodes,
            tls: TlsConfiguration::Rustls(tls.map_err(|error| ConfigError::in_tls("uplink", error))?),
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
            let mut backoff_ms = *BACKOFF_MS.start();
            loop {
                let mut next = 0;
                while let Some((host, port)) = self.nodes.get(next) {
                    let mut has_worked = false;
                    let error = match self.converse(gateway, next, &mut has_worked).await {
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
                        backoff_ms = *BACKOFF_MS.start();
                        break;
                    }
                }
                sleep(jittered(backoff_ms)).await;
                backoff_ms = (backoff_ms * 2).min(*BACKOFF_MS.end());
            }
        };
        tokio::runtime::Handle::current().block_on(stop.run_until_cancelled(reconnect));
    }

    /// Forwards to one node, until the link fails or there is a better node. It returns that one.
    async fn converse(&self, gateway: &Shared, node: usize, has_worked: &mut bool) -> anyhow::Result<usize> {
        let ((host, port), name, intake) = (&self.nodes[node], &gateway.config.name, &gateway.intake);
        let mut link = Link::open(name, host, *port, &self.tls).await?;
        let mut forwarder = Forwarder::new(&intake.spool, self.settings, Instant::now())?;
        match newest_waiting(gateway) {
            Ok(newest) => forwarder.send_first(newest),
            Err(error) => tracing::warn!("the newest values cannot go ahead of the backlog: {error}"),
        }
        let (mut commits, is_degraded) = (intake.watch_progress(), std::cell::Cell::new(false));
        *self.state.lock() = LinkState { node: Some(format!("{host}:{port}")), error: None };
        tracing::info!("the uplink is connected to {host}:{port}");
        let mut better = std::pin::pin!(self.find_better(name, node, &is_degraded));
        loop {
            while let Some(batch) = forwarder.poll_batch(Instant::now())? {
                link.send(batch).await;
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
    async fn find_better(&self, name: &str, current: usize, is_degraded: &std::cell::Cell<bool>) -> usize {
        let mut pause_ms = *LOOK_PAUSE_MS.start();
        loop {
            sleep(jittered(pause_ms)).await;
            let others = (0..if is_degraded.get() { self.nodes.len() } else { current })
                .filter(|&node| node != current);
            let looks = join_all(others.map(async |node| {
                timeout(LOOK_TIMEOUT, self.is_sound(name, node))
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

    async fn is_sound(&self, name: &str, node: usize) -> bool {
        let (host, port) = &self.nodes[node];
        let Ok(mut link) = Link::open(name, host, *port, &self.tls).await else { return false };
        link.send(Batch { id: 0, writes: Vec::new() }.encode()).await;
        link.receipt()
            .await
            .is_ok_and(|Receipt { stamp, is_degraded, .. }| stamp != Stamp::default() && !is_degraded)
    }
}

/// The newest value of each series in the backlog. They go at `ONE`, since their own levels are met when
/// they go again in their turn.
fn newest_waiting(Shared { spool, local, config, .. }: &Shared) -> anyhow::Result<Vec<(Write, usize)>> {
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
    let blocks = local.lock().latest_since(&config.keyspace, since, NEWEST_READINGS)?;
    let write = |(block, readings)| {
        (Write { keyspace: config.keyspace.clone(), level: Consistency::One, block }, readings)
    };
    Ok(blocks.into_iter().map(write).collect())
}

/// Jitter keeps a fleet from returning all at once.
fn jittered(most_ms: u64) -> Duration {
    Duration::from_millis(fastrand::u64(most_ms / 2..=most_ms))
}
