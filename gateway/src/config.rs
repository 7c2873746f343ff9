//! The gateway's config file.

use std::num::NonZeroU16;
use std::path::PathBuf;

use longhaul_core::KeyspaceName;
use longhaul_daemon::{ConfigArgs, ConfigError, ListenerConfig, Size};
use longhaul_formats::{RouteError, Routes, RoutesConfig};
use longhaul_tls::{Own, SecretHash};
use serde::Deserialize;

use crate::source::{Source, SourceConfig};
use crate::{Board, RealBoard, broker};

/// Beside the config, unless that names another.
pub const DEVICES_FILE: &str = "devices.toml";
/// For each listener.
const LARGE_PACKETS_BYTES: u64 = 32 << 20;
const LOCAL_TOKEN_MICROS: i64 = 10_000_000;
const MAX_IN_FLIGHT: NonZeroU16 = NonZeroU16::new(4096).unwrap();

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub(crate) name: String,
    pub(crate) data_dir: PathBuf,
    pub(crate) admin_token_sha256: SecretHash,
    #[serde(default)]
    pub(crate) keyspace: KeyspaceName,
    #[serde(default)]
    defaults: toml::Table,
    #[serde(default)]
    presets: Vec<String>,
    #[serde(default)]
    routes: Vec<toml::Table>,
    #[serde(default)]
    pub(crate) trust_clock: bool,
    #[serde(default)]
    pub(crate) devices_file: PathBuf,
    pub(crate) http: ListenerConfig,
    mqtt: Option<ListenerConfig>,
    mqtts: Option<ListenerConfig>,
    #[serde(default)]
    pub(crate) broker: BrokerConfig,
    source: Option<SourceConfig>,
    pub(crate) uplink: UplinkConfig,
    #[serde(default)]
    spool: SpoolConfig,
    #[serde(default)]
    limits: LimitsConfig,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct UplinkConfig {
    pub(crate) nodes: Vec<String>,
    pub(crate) ca: PathBuf,
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
    pub(crate) linger_ms: Option<u16>,
    #[serde(default)]
    pub(crate) max_bytes_per_second: Size,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BrokerConfig {
    pub(crate) password_file: Option<PathBuf>,
    pub(crate) acl_file: Option<PathBuf>,
    max_bytes: Size,
    max_queued_bytes: Size,
    max_in_flight: Option<NonZeroU16>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SpoolConfig {
    max_bytes: Size,
    when_full: WhenFull,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum WhenFull {
    #[default]
    WithholdAcks,
    DropOldest,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LimitsConfig {
    max_packet_bytes: Size,
}

/// The config that `longhaul init` and `enroll` write.
pub struct GatewayToml<'a> {
    pub name: &'a str,
    pub keyspace: &'a KeyspaceName,
    pub hash: SecretHash,
    pub data_dir: &'a str,
    /// HTTP, and MQTT over TLS.
    pub listen: [&'a str; 2],
    /// Of MQTT with neither TLS nor credentials.
    pub plain: Option<&'a str>,
    /// The way from the config to the authorities' files.
    pub authorities: &'a str,
    pub uplink: &'a [&'a str],
}

impl GatewayToml<'_> {
    pub fn text(&self) -> String {
        let Self { name, keyspace, hash, data_dir, listen: [http, mqtts], plain, authorities, uplink } = self;
        let plain = plain.map(|plain| {
            format!("# Plain and anonymous, which only loopback allows.\n[mqtt]\nlisten = \"{plain}\"\n\n")
        });
        format!(
            include_str!("gateway.toml.in"),
            name = name,
            keyspace = keyspace,
            hash = hash,
            data_dir = toml::Value::from(*data_dir),
            http = http,
            plain = plain.unwrap_or_default(),
            mqtts = mqtts,
            authorities = authorities,
            uplink = uplink
        )
    }
}

impl Config {
    pub fn load(args: &ConfigArgs) -> anyhow::Result<Self> {
        let mut config: Self = args.load()?;
        if config.devices_file.as_os_str().is_empty() {
            config.devices_file = args.config.with_file_name(DEVICES_FILE);
        }
        // As in Mosquitto, passwords shut out those who have none, on loopback too.
        for listener in [&mut config.mqtt, &mut config.mqtts].into_iter().flatten() {
            listener.allow_anonymous =
                listener.allow_anonymous.or(config.broker.password_file.as_ref().map(|_| false));
        }
        Ok(config)
    }

    pub(crate) fn routes(&self) -> Result<Routes, ConfigError> {
        let Self { name, keyspace, defaults, presets, routes, .. } = self;
        let written = RoutesConfig {
            name: name.clone(),
            keyspace: keyspace.clone(),
            defaults: defaults.clone(),
            presets: presets.clone(),
            routes: routes.clone(),
        };
        Routes::new(&written).map_err(|RouteError { key, problem }| ConfigError::new(key, problem))
    }

    pub(crate) fn broker_limits(&self) -> Result<broker::Limits, ConfigError> {
        let BrokerConfig { max_bytes, max_queued_bytes, max_in_flight, .. } = self.broker;
        Ok(broker::Limits {
            bytes: max_bytes.within("broker.max_bytes", 1 << 20..=2 << 30, 64 << 20)? as usize,
            queue_bytes: max_queued_bytes.within("broker.max_queued_bytes", 1 << 10..=2 << 30, 16 << 20)?
                as usize,
            in_flight: max_in_flight.map_or(8192, Into::into),
        })
    }

    pub(crate) fn source(&self) -> Result<Option<Source>, ConfigError> {
        let Some(source) = &self.source else { return Ok(None) };
        if self.device_listeners()?.iter().any(|(_, own)| own.listen.to_string() == source.address) {
            return Err(ConfigError::new(
                "source.address",
                "the gateway itself listens there: move or remove that listener",
            ));
        }
        Source::new(source, &self.name, self.mqtt_limits()?.max_packet_bytes).map(Some)
    }

    /// What the gateway's own commands call its API with: for now, and for a moment ago. Only whoever can read its key can work
    /// them out. They soon end, since another program may have the port while the gateway is stopped.
    pub(crate) fn local_tokens(&self) -> Result<[String; 2], ConfigError> {
        let own = Own::new(&self.uplink.cert, &self.uplink.key)
            .read()
            .map_err(|error| ConfigError::in_tls("uplink", error))?;
        let (boot_id, period) = (RealBoard.boot_id(), RealBoard.uptime_micros() / LOCAL_TOKEN_MICROS);
        Ok([period, period - 1]
            .map(|period| SecretHash::of(&format!("{boot_id} {period} {}", own.key)).to_string()))
    }

    pub(crate) fn spool_bytes(&self) -> Result<u64, ConfigError> {
        self.spool.max_bytes.within("spool.max_bytes", 64 << 10..=1 << 50, 1 << 30)
    }

    pub(crate) fn drops_oldest(&self) -> bool {
        self.spool.when_full == WhenFull::DropOldest
    }

    pub(crate) fn mqtt_limits(&self) -> Result<longhaul_mqtt::Limits, ConfigError> {
        let size =
            self.limits.max_packet_bytes.within("limits.max_packet_bytes", 1 << 10..=8 << 20, 1 << 20)?;
        Ok(longhaul_mqtt::Limits {
            grace: std::time::Duration::from_secs(2),
            max_packet_bytes: size as u32,
            max_in_flight: MAX_IN_FLIGHT,
            max_large_packets: (LARGE_PACKETS_BYTES / size) as usize,
        })
    }

    /// Each with its section's name.
    pub(crate) fn device_listeners(&self) -> Result<Vec<(&'static str, &ListenerConfig)>, ConfigError> {
        if self.mqtt.is_none() && self.mqtts.is_none() && self.source.is_none() {
            return Err(ConfigError::new(
                "mqtt.listen",
                "devices need a port: add `[mqtt]` or `[mqtts]`, or a `[source]`",
            ));
        }
        if self.mqtts.as_ref().is_some_and(|mqtts| mqtts.cert.is_none()) {
            return Err(ConfigError::new("mqtts.cert", "this listener is always TLS: set `cert` and `key`"));
        }
        let sections = [("mqtt", &self.mqtt), ("mqtts", &self.mqtts)];
        let mut taken = vec![self.http.listen];
        for (name, section) in sections {
            if let Some(ListenerConfig { listen, .. }) =
                section.as_ref().filter(|section| taken.contains(&section.listen))
            {
                return Err(ConfigError::new(
                    format_args!("{name}.listen"),
                    format_args!("another listener has {listen}: choose another port"),
                ));
            }
            taken.extend(section.as_ref().map(|section| section.listen));
        }
        Ok(sections.into_iter().filter_map(|(name, section)| Some((name, section.as_ref()?))).collect())
    }
}
