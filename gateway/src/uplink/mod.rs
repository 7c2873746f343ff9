//! The connection to the cluster: MQTT 5 over mutual TLS, to the first node that answers. While a better
//! node may be had, the gateway keeps looking for it.

pub(crate) mod forwarder;
mod link;

use std::time::{Duration, Instant};

use anyhow::bail;
use futures_util::future::join_all;
use longhaul_codec::uplink::{Batch, Receipt};
use longhaul_core::Stamp;
use longhaul_daemon::{ConfigError, now, split_addresses};
use longhaul_tls::Versions;
use parking_lot::Mutex;
use rumqttc::TlsConfiguration;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::config::UplinkConfig;
use crate::intake::Intake;
use forwarder::Forwarder;
use link::Link;

const DEFAULT_LINGER_MS: u16 = 100;
const BACKOFF_MS: std::ops::RangeInclusive<u64> = 100..=8000;
/// Between looks for a better node. Each costs a TLS handshake with those that answer.
const LOOK_PAUSE_MS: std::ops::RangeInclusive<u64> = 2000..=30_000;
const LOOK_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Uplink {
    nodes: Vec<(String, u16)>,
    tls: TlsConfiguration,
    linger: Duration,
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
        Ok(Self {
            nodes,
            tls: TlsConfiguration::Rustls(tls.map_err(|error| ConfigError::in_tls("uplink", error))?),
            linger: Duration::from_millis(config.linger_ms.unwrap_or(DEFAULT_LINGER_MS).into()),
            state: Mutex::default(),
        })
    }

    pub(crate) fn state(&self) -> LinkState {
        self.state.lock().clone()
    }

    /// The uplink thread. It may wait for the disk, since the socket is served by a task of the runtime.
    pub(crate) fn run(&self, name: &str, intake: &Intake, stop: &CancellationToken) {
        let reconnect = async {
            let mut backoff_ms = *BACKOFF_MS.start();
            loop {
                let mut next = 0;
                while let Some((host, port)) = self.nodes.get(next) {
                    let mut has_worked = false;
                    let error = match self.converse(name, next, intake, &mut has_worked).await {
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
    async fn converse(
        &self,
        name: &str,
        node: usize,
        intake: &Intake,
        has_worked: &mut bool,
    ) -> anyhow::Result<usize> {
        let (host, port) = &self.nodes[node];
        let mut link = Link::open(name, host, *port, &self.tls).await?;
        let mut forwarder = Forwarder::new(&intake.spool, self.linger, Instant::now())?;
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
                                intake.observe(receipt.stamp);
            if receipt.stamp != Stamp::default() { intake.clock.hear(receipt.time); }
                                forwarder.handle_receipt(&receipt, Instant::now(), now())?;
                                intake.wake_stalled();
                                if receipt.stamp == Stamp::default() && self.nodes.len() > 1 {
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

/// Jitter keeps a fleet from returning all at once.
fn jittered(most_ms: u64) -> Duration {
    Duration::from_millis(fastrand::u64(most_ms / 2..=most_ms))
}
