//! The edge gateway: devices publish to it, it keeps their readings on disk, and it forwards them.
//!
//! ```text
//! devices ─▶ intake ─▶ spool ─▶ uplink ─▶ a node
//!                        └────▶ local state ─▶ HTTP
//! ```
//!
//! Sockets are served by tokio. Each job that waits for the disk has a thread of its own: committing,
//! forwarding and upkeep.

mod api;
mod board;
mod config;
mod forecast;
mod intake;
mod local;
#[cfg(feature = "simulated")]
pub mod simulated;
mod spool;
mod upkeep;
mod uplink;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use clap::Parser;
use longhaul_daemon::{Clients, ConfigArgs, DataDir, Listener, spawn_vital};
use longhaul_log::{Disk, RealDisk};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use board::{Board, RealBoard};
pub use config::Config;
use forecast::Forecast;
use intake::Intake;
use local::Local;
use spool::Spool;
use uplink::Uplink;

/// Takes readings from devices over MQTT, keeps them on disk, and forwards them to a Longhaul cluster.
#[derive(Parser)]
#[command(name = "longhaul-gateway", version)]
struct Cli {
    #[command(flatten)]
    config: ConfigArgs,
}

/// The `longhaul-gateway` program.
pub fn main() -> ExitCode {
    let Cli { config: args } = Cli::parse();
    let run = async {
        let stop = longhaul_daemon::become_daemon()?;
        Gateway::from_args(&args)?.run(stop).await
    };
    // One thread serves all sockets, which leaves a small board's other cores to the disk and the uplink.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build();
    longhaul_daemon::exit_code(runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run)))
}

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
    local: Mutex<Local>,
    uplink: Uplink,
    forecast: Mutex<Forecast>,
}

impl Gateway {
    /// Must be called inside a tokio runtime.
    pub fn from_args(args: &ConfigArgs) -> anyhow::Result<Self> {
        Self::open(Arc::new(RealDisk), Arc::new(RealBoard), args.load()?).map_err(|error| args.explain(error))
    }

    /// Opens a gateway whose spool is on `disk`.
    pub fn open(disk: Arc<dyn Disk>, board: Arc<dyn Board>, config: Config) -> anyhow::Result<Self> {
        let (mqtt_limits, max_bytes) = (config.mqtt_limits()?, config.spool_bytes()?);
        let uplink = Uplink::new(&config.uplink)?;
        let data_dir = DataDir::lock(&config.data_dir)?;
        let http = config.http.bind("http", Clients::WithTokens)?;
        let mqtt = config.device_listeners()?;

        let spool = Arc::new(
            Spool::open(disk, &config.data_dir.join("spool"), max_bytes).context("cannot open the spool")?,
        );
        let mut local = Local::new(config.data_dir.join("state"), spool.clone());
        let sessions = local.sessions().unwrap_or_else(|error| {
            tracing::warn!("going on without stored MQTT sessions: {error}");
            Vec::new()
        });
        let intake = Arc::new(Intake::new(spool.clone(), board, sessions, &config));
        let forecast = Mutex::new(Forecast::new(&spool, Instant::now()));
        let shared = Arc::new(Shared { config, spool, intake, local: Mutex::new(local), uplink, forecast });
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
            spawn("uplink", |shared, stop| shared.uplink.run(shared, stop))?,
            spawn("upkeep", upkeep::run)?,
        ];
        let mut servers = JoinSet::new();
        servers.spawn(longhaul_http::serve(self.http, api::routes(shared.clone()), stop.clone()));
        for listener in self.mqtt {
            servers.spawn(longhaul_mqtt::serve(
                listener,
                shared.intake.clone(),
                self.mqtt_limits,
                stop.clone(),
            ));
        }
        tracing::info!(
            "{} is serving, with {} readings pending",
            shared.config.name,
            shared.spool.ledger().pending
        );
        servers.join_all().await;

        shared.intake.close();
        let finish = move || {
            threads.into_iter().for_each(|thread| drop(thread.join()));
            upkeep::finish(&shared);
            tracing::info!("{} has stopped", shared.config.name);
        };
        Ok(tokio::task::spawn_blocking(finish).await?)
    }
}
