//! The edge gateway: devices publish to it, it keeps their readings on disk, and it forwards them.
//!
//! ```text
//! another broker ─▶ source ─┐
//! devices ─▶ client ────────┴▶ intake ─▶ spool ─▶ uplink ─▶ a node
//!              └▶ broker ─▶ subscribers    └────▶ local state ─▶ HTTP
//! ```
//!
//! Sockets are served by tokio. Each job that waits for the disk has a thread of its own: committing
//! the spool, committing the broker's log, forwarding and upkeep.

mod access;
mod api;
mod board;
mod broker;
mod client;
mod commands;
mod config;
mod forecast;
mod health;
mod intake;
mod local;
mod relay;
#[cfg(feature = "simulated")]
pub mod simulated;
mod source;
mod spool;
mod upkeep;
mod uplink;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use longhaul_daemon::{Clients, ConfigArgs, DataDir, Listener, spawn_vital};
use longhaul_log::{Disk, RealDisk};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use access::Access;
pub use board::{Board, RealBoard};
use broker::Broker;
pub use commands::main;
pub use config::{Config, DEVICES_FILE, GatewayToml};
use forecast::Forecast;
use intake::Intake;
use local::Local;
use source::Source;
use spool::Spool;
use uplink::Uplink;

/// A gateway that has its data open and its ports bound.
pub struct Gateway {
    shared: Arc<Shared>,
    http: Listener,
    mqtt: Vec<Listener>,
    mqtt_limits: longhaul_mqtt::Limits,
    _data_dir: DataDir,
}

struct Shared {
    config: Config,
    spool: Arc<Spool>,
    intake: Arc<Intake>,
    access: Access,
    broker: Broker,
    source: Option<Source>,
    local: Mutex<Local>,
    uplink: Uplink,
    forecast: Mutex<Forecast>,
}

impl Gateway {
    /// Must be called inside a tokio runtime.
    pub fn from_args(args: &ConfigArgs) -> anyhow::Result<Self> {
        Self::open(Arc::new(RealDisk), Arc::new(RealBoard), Config::load(args)?)
            .map_err(|error| args.explain(error))
    }

    /// Opens a gateway whose spool is on `disk`.
    pub fn open(disk: Arc<dyn Disk>, board: Arc<dyn Board>, config: Config) -> anyhow::Result<Self> {
        let (mqtt_limits, max_bytes) = (config.mqtt_limits()?, config.spool_bytes()?);
        let (routes, broker_limits, mut source) =
            (Arc::new(config.routes()?), config.broker_limits()?, config.source()?);
        let (uplink, access) = (Uplink::new(&config)?, Access::open(&config, routes.clone())?);
        let data_dir = DataDir::lock(&config.data_dir)?;
        let http = config.http.bind("http", Clients::WithTokens { may_speak_http2: false }, None)?;
        let mqtt = config
            .device_listeners()?
            .into_iter()
            .map(|(name, section)| section.bind(name, access.as_clients(), None));
        let mqtt = mqtt.collect::<Result<_, _>>()?;

        let spool = Arc::new(
            Spool::open(disk.clone(), &config.data_dir.join("spool"), max_bytes)
                .context("cannot open the spool")?,
        );
        let mut local = Local::new(config.data_dir.join("state"), spool.clone());
        let sessions = local.sessions().unwrap_or_else(|error| {
            tracing::warn!("going on without the sessions that the spool knew: {error}");
            Vec::new()
        });
        source.iter_mut().for_each(|source| source.remember_filters(&*disk, &config.data_dir.join("source")));
        let (dir, clock, roster) =
            (config.data_dir.join("broker"), (board.clone(), config.trust_clock), access.roster());
        let broker = Broker::open(disk, &dir, clock, broker_limits, |key| roster.rights_of(key))
            .context("cannot open the broker's log")?;
        // The spool may have been synced just before a power cut, and the broker's log not yet.
        sessions.iter().for_each(|(key, _)| broker.revive(key, roster.rights_of(key)));
        let intake = Arc::new(Intake::new(spool.clone(), board, routes, sessions, config.trust_clock));
        let (forecast, local) = (Mutex::new(Forecast::new(&spool, Instant::now())), Mutex::new(local));
        let shared =
            Arc::new(Shared { config, spool, intake, access, broker, source, local, uplink, forecast });
        shared.recall_births();
        data_dir.mark_format();
        Ok(Self { shared, http, mqtt, mqtt_limits, _data_dir: data_dir })
    }

    pub async fn run(self, stop: CancellationToken) -> anyhow::Result<()> {
        let shared = self.shared;
        let spawn = |name, work: fn(&Shared, &CancellationToken)| {
            let (shared, stop, runtime) = (shared.clone(), stop.clone(), tokio::runtime::Handle::current());
            spawn_vital(name, move || {
                let _inside = runtime.enter();
                work(&shared, &stop);
            })
        };
        let threads = [
            spawn("commit", |shared, _| shared.intake.commit_until_closed())?,
            spawn("broker", |shared, _| shared.broker.commit_until_closed())?,
            spawn("uplink", |shared, stop| shared.uplink.run(shared, stop))?,
            spawn("upkeep", upkeep::run)?,
        ];
        let mut servers = JoinSet::new();
        servers.spawn(longhaul_http::serve(self.http, api::routes(shared.clone()), stop.clone()));
        for listener in self.mqtt {
            servers.spawn(longhaul_mqtt::serve(listener, shared.clone(), self.mqtt_limits, stop.clone()));
        }
        servers.spawn(shared.clone().tick_until(stop.clone()));
        servers.spawn(source::run(shared.clone(), stop.clone()));
        tracing::info!(
            "{} is serving, with {} readings pending",
            shared.config.name,
            shared.spool.ledger().pending
        );
        tokio::select! {
            _ = servers.join_all() => {}
            never = shared.intake.announce_commits() => never,
        }

        shared.intake.close();
        shared.broker.close();
        let finish = move || {
            threads.into_iter().for_each(|thread| drop(thread.join()));
            upkeep::finish(&shared);
            tracing::info!("{} has stopped", shared.config.name);
        };
        Ok(tokio::task::spawn_blocking(finish).await?)
    }
}
