//! A node: gateways' batches over MQTT, the HTTP API and gRPC, all in front of one [`Backend`].

mod api;
mod backup;
mod caller;
mod config;
pub mod enrol;
mod gateways;
mod grpc;
mod intake;
mod issuer;
mod live;
mod member;
mod query;
mod store;

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use longhaul_backend::{Backend, Error};
use longhaul_cassandra::Cassandra;
use longhaul_core::ArrivalClock;
use longhaul_daemon::{Clients, DataDir, Listener};
use longhaul_http::Problem;
use longhaul_tls::SecretHash;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

pub use backup::{COUNT_HEADER, PIECE_MEDIA_TYPE};
pub use config::Config;
use issuer::Issuer;
pub use longhaul_http::NEXT_HEADER;
use member::Member;

const BUDGET_BYTES: usize = 128 << 20;
/// Shorter than a gateway waits for a receipt, so that its resends cannot pile up behind a stalled disk.
const BUDGET_PATIENCE: Duration = Duration::from_secs(10);
/// Smaller inputs are decoded in place, which is quicker than handing them to another thread.
const INLINE_BYTES: usize = 256 << 10;

/// A node that has its data open and its ports bound.
pub struct Node {
    shared: Arc<Shared>,
    http: Listener,
    mqtt: Listener,
    _data_dir: DataDir,
}

struct Shared {
    name: String,
    backend: Box<dyn Backend>,
    /// If the backend is the ring.
    member: Option<Member>,
    issuer: Option<Issuer>,
    mqtt_address: SocketAddr,
    admin_token: SecretHash,
    /// From gateways, since the start.
    received_readings: AtomicU64,
    arrivals: Mutex<ArrivalClock>,
    /// Apart, so that slow uploads cannot hold up gateways.
    batch_budget: Budget,
    upload_budget: Budget,
    body_budget: Budget,
    live: live::Live,
    /// Ends the streams.
    stop: CancellationToken,
}

impl Node {
    pub async fn open(config: Config) -> anyhow::Result<Self> {
        let data_dir = DataDir::lock(&config.data_dir)?;
        let issuer = Issuer::open(&config)?;
        let authority = issuer.as_ref().map(|issuer| issuer.authority.clone());
        let http =
            config.http.bind("http", Clients::WithTokens { may_speak_http2: true }, authority.clone())?;
        let mqtt = config.mqtt.bind("mqtt", Clients::Gateways, authority)?;
        let (backend, member) = open_backend(&config, issuer.as_ref()).await?;
        if member.is_some() {
            data_dir.mark_format();
        }
        let shared = Shared {
            issuer,
            mqtt_address: config.mqtt.listen,
            received_readings: AtomicU64::default(),
            name: config.name,
            arrivals: Mutex::default(),
            backend,
            member,
            admin_token: config.admin_token_sha256,
            batch_budget: Budget(Semaphore::new(BUDGET_BYTES)),
            upload_budget: Budget(Semaphore::new(BUDGET_BYTES)),
            body_budget: Budget(Semaphore::new(BUDGET_BYTES)),
            live: Default::default(),
            stop: CancellationToken::new(),
        };
        Ok(Self { shared: Arc::new(shared), http, mqtt, _data_dir: data_dir })
    }

    pub async fn run(self, stop: CancellationToken) {
        match self.shared.backend.catalog() {
            Ok(_) => tracing::info!("node {} is serving", self.shared.name),
            Err(cause) => {
                tracing::warn!("node {} has started, and serves no data now: {cause}", self.shared.name)
            }
        }
        let routes = api::routes(self.shared.clone())
            .merge(grpc::routes(self.shared.clone()).await)
            .merge(longhaul_dashboard::routes());
        tokio::join!(
            longhaul_http::serve_with_http2(self.http, routes, stop.clone()),
            longhaul_mqtt::serve(self.mqtt, self.shared.clone(), intake::LIMITS, stop.clone()),
            async {
                stop.cancelled().await;
                self.shared.stop.cancel();
            }
        );
        if let Some(member) = &self.shared.member {
            member.drain().await;
        }
        self.shared.backend.close().await;
        tracing::info!("node {} has stopped", self.shared.name);
    }
}

async fn open_backend(
    config: &Config,
    issuer: Option<&Issuer>,
) -> anyhow::Result<(Box<dyn Backend>, Option<Member>)> {
    let Config { name, dc, data_dir, .. } = config;
    if let Some(cassandra) = &config.backend.cassandra {
        if data_dir.read_dir()?.next().is_some() {
            tracing::warn!(
                "{} holds data of the embedded store, which is not moved to Cassandra",
                data_dir.display()
            );
        }
        return Ok((Box::new(Cassandra::open(cassandra.clone(), name, dc).await?), None));
    }
    let member = Member::start(config, issuer).await?;
    Ok((Box::new(member.ring.clone()), Some(member)))
}

fn stopping() -> Problem {
    caller::problem(Error::Unavailable("the node is stopping".into()))
}

/// The memory that writes under way may hold together.
struct Budget(Semaphore);

impl Budget {
    async fn reserve(&self, bytes: usize) -> Result<SemaphorePermit<'_>, Error> {
        let permit =
            tokio::time::timeout(BUDGET_PATIENCE, self.0.acquire_many(bytes.min(BUDGET_BYTES) as u32)).await;
        permit
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| Error::Unavailable("the node has too many writes under way".into()))
    }
}

/// Runs `work` on about `bytes` of data without holding up other connections.
async fn compute<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= INLINE_BYTES {
        return work();
    }
    static TURNS: LazyLock<Semaphore> = LazyLock::new(longhaul_daemon::turns_to_compute);
    let _turn = TURNS.acquire().await;
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) => std::panic::resume_unwind(Box::new(error)),
    }
}
