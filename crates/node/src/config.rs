//! The node's config file.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use longhaul_core::Ttl;
use longhaul_daemon::{ConfigError, ListenerConfig, Size, split_addresses};
use longhaul_ring::{HintLimits, Limits, Seat, Settings, check_name};
use longhaul_tls::SecretHash;
use serde::Deserialize;

/// Each of the other nodes makes one connection for each lane.
const RING_CONNECTIONS: usize = 4096;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub(crate) name: String,
    pub(crate) dc: String,
    pub(crate) data_dir: PathBuf,
    pub(crate) admin_token_sha256: SecretHash,
    pub(crate) http: ListenerConfig,
    pub(crate) mqtt: ListenerConfig,
    /// Without it, the node stays alone.
    pub(crate) ring: Option<RingConfig>,
    #[serde(default)]
    pub(crate) storage: Storage,
    #[serde(default)]
    pub(crate) backend: BackendConfig,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BackendConfig {
    pub(crate) cassandra: Option<longhaul_cassandra::Config>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Storage {
    memtable_bytes: Size,
    cache_bytes: Size,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RingConfig {
    listen: SocketAddr,
    /// What other nodes dial, if that is not `listen`.
    address: Option<String>,
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
    pub(crate) ca: PathBuf,
    /// The authority that admits nodes and gateways, and renews their certificates.
    pub(crate) issuer: Option<IssuerConfig>,
    #[serde(default)]
    founders: Vec<String>,
    #[serde(default)]
    seeds: Vec<String>,
    rack: Option<String>,
    capacity: Option<NonZeroU16>,
    hints: Option<bool>,
    #[serde(default)]
    hint_max_bytes: Size,
    hint_max_age: Option<Ttl>,
    repair_interval: Option<Ttl>,
    #[serde(default)]
    stream_bytes_per_second: Size,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct IssuerConfig {
    pub(crate) lifetime: Option<Ttl>,
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
}

impl Config {
    pub(crate) fn ring_settings(&self) -> Result<Settings, ConfigError> {
        for (key, name) in [("name", &self.name), ("dc", &self.dc)] {
            check_name(name).map_err(|problem| ConfigError::new(key, problem))?;
        }
        let plain =
            Settings { store: self.storage.limits()?, ..Settings::new(Seat::new(&self.name, &self.dc, "")) };
        self.ring.as_ref().map_or(Ok(plain.clone()), |ring| ring.settings(plain))
    }
}

impl RingConfig {
    pub(crate) fn listener(&self) -> ListenerConfig {
        let [cert, key, client_ca] = [&self.cert, &self.key, &self.ca].map(|path| Some(path.clone()));
        ListenerConfig {
            listen: self.listen,
            cert,
            key,
            client_ca,
            allow_plaintext: false,
            allow_anonymous: None,
            max_connections: RING_CONNECTIONS,
        }
    }

    fn settings(&self, plain: Settings) -> Result<Settings, ConfigError> {
        let address = self.address.clone().unwrap_or_else(|| self.listen.to_string());
        let refuse = |key: &str, problem: String| Err(ConfigError::new(key, problem));
        for (key, addresses) in [
            ("ring.address", std::slice::from_ref(&address)),
            ("ring.founders", &self.founders),
            ("ring.seeds", &self.seeds),
        ] {
            if !addresses.is_empty() {
                split_addresses(key, addresses)?;
            }
        }
        if self.address.is_none() && self.listen.ip().is_unspecified() {
            return refuse(
                "ring.address",
                format!("other nodes cannot dial {address}: name this node's \"host:port\""),
            );
        } else if self.seeds.is_empty() && !self.founders.contains(&address) {
            let remedy =
                "list the nodes that begin the cluster, this one among them, or set `ring.seeds` to join one";
            return refuse("ring.founders", format!("{address} is not among them: {remedy}"));
        }
        let duration = |key, given: Option<Ttl>, default| match given.map(Ttl::duration) {
            Some(None) => Err(ConfigError::new(key, "it must have an end")),
            given => Ok(given.flatten().unwrap_or(default)),
        };
        let hints = HintLimits {
            are_on: self.hints.unwrap_or(plain.hints.are_on),
            max_bytes: self.hint_max_bytes.within(
                "ring.hint_max_bytes",
                4 << 10..=1 << 40,
                plain.hints.max_bytes,
            )?,
            max_age: duration("ring.hint_max_age", self.hint_max_age, plain.hints.max_age)?,
        };
        let (rack, capacity) =
            (self.rack.clone().unwrap_or(plain.seat.rack), self.capacity.unwrap_or(plain.seat.capacity));
        Ok(Settings {
            seat: Seat { address, rack, capacity, ..plain.seat },
            founders: self.founders.clone(),
            seeds: self.seeds.clone(),
            hints,
            repair_interval: duration("ring.repair_interval", self.repair_interval, plain.repair_interval)?,
            stream_bytes_a_second: self.stream_bytes_per_second.within(
                "ring.stream_bytes_per_second",
                1 << 10..=1 << 40,
                plain.stream_bytes_a_second,
            )?,
            ..plain
        })
    }
}

impl Storage {
    fn limits(&self) -> Result<Limits, ConfigError> {
        let (defaults, allowed) = (Limits::default(), 64 << 10..=64 << 30);
        let memtable_bytes = self.memtable_bytes.within(
            "storage.memtable_bytes",
            allowed.clone(),
            defaults.memtable_bytes as u64,
        )?;
        let cache_bytes = self.cache_bytes.within("storage.cache_bytes", allowed, defaults.cache_bytes)?;
        Ok(Limits { memtable_bytes: memtable_bytes as usize, cache_bytes, ..defaults })
    }
}
