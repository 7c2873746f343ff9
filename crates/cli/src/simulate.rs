//! `longhaul simulate`, and the devices of `longhaul dev`: the real firmware, in simulated rooms and trucks.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use futures_util::future::Either;
use futures_util::stream::FuturesUnordered;
use longhaul_engine::simulated::Truck;
use longhaul_engine::{Addressing, Engine};
use longhaul_sensor::host::{OsRng, Tcp};
use longhaul_sensor::{
    Credentials, Device, Duration, Event, LinkError, RamFlash, Schedule, Sensor, Tls, WhenFull,
};
use longhaul_thermostat::Thermostat;
use longhaul_thermostat::simulated::Room;
use tokio_util::sync::CancellationToken;

use crate::{ClusterFile, GatewayEntry};
use longhaul_console::say;

const MOST_OF_A_KIND: i64 = 10_000;
const FLASH_BYTES: u32 = 16 << 10;
/// Handshakes take a core for milliseconds each, so a large fleet is switched on bit by bit.
const START_PAUSE: std::time::Duration = std::time::Duration::from_millis(4);
const SHOW_EVERY: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of thermostats, named thermostat-00001 and so on
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u16).range(..=MOST_OF_A_KIND))]
    thermostats: u16,
    /// The number of trucks, named truck-00001 and so on
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u16).range(..=MOST_OF_A_KIND))]
    trucks: u16,
    /// Milliseconds between a device's samples
    #[arg(long, value_name = "MS", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(10..))]
    period: u32,
    /// Put before each name, to keep the devices of two runs apart
    #[arg(long, value_name = "TEXT", default_value = "")]
    prefix: String,
    /// The gateway to publish to [default: the first]
    #[arg(long, value_name = "NAME")]
    gateway: Option<String>,
    /// The cluster.json that `init` or `dev` wrote. Devices use the certificate beside the CA that it names
    #[arg(long, value_name = "FILE", env = "LONGHAUL_CLUSTER", default_value = "longhaul-dev/cluster.json")]
    cluster: PathBuf,
}

/// The certificates that `init` writes for devices, as firmware takes them.
pub struct DeviceFiles {
    pub ca: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

pub(crate) struct Fleet<'a> {
    files: DeviceFiles,
    gateway: &'a GatewayEntry,
    period: Duration,
    connected: Cell<usize>,
    samples: Cell<u64>,
    delivered: Cell<u64>,
    last_error: Cell<Option<LinkError>>,
    lacks_time: Cell<bool>,
}

pub(crate) async fn run(args: Args, stop: CancellationToken) -> Result<()> {
    let (cluster, count) = (ClusterFile::read(&args.cluster)?, args.thermostats + args.trucks);
    ensure!(count > 0, "say how many devices: --thermostats N, --trucks N, or both");
    let gateway = cluster
        .gateways
        .iter()
        .find(|gateway| args.gateway.as_ref().is_none_or(|name| *name == gateway.name));
    let gateway = gateway.with_context(|| {
        format!("{} lists no gateway {}", args.cluster.display(), args.gateway.as_deref().unwrap_or("at all"))
    })?;
    let fleet = Fleet::new(&cluster, gateway, args.period)?;
    let names =
        |kind, count| Vec::from_iter((1..=count).map(|number| format!("{}{kind}-{number:05}", args.prefix)));
    let devices = fleet.run(names("thermostat", args.thermostats), names("truck", args.trucks));
    say(format!("Publishing to {} at {}. Ctrl-C stops.", gateway.name, gateway.mqtts))?;
    let show = async {
        loop {
            tokio::time::sleep(SHOW_EVERY).await;
            say(fleet.describe(count.into()))?;
        }
    };
    tokio::select! {
        result = devices => result,
        result = show => result,
        () = stop.cancelled() => say(fleet.describe(count.into())),
    }
}

impl DeviceFiles {
    pub fn read(dir: &Path) -> Result<Self> {
        let read = |name| {
            let path = dir.join(name);
            longhaul_tls::first_der(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self { ca: read("gateway-ca.pem")?, certificate: read("device.pem")?, key: read("device.key")? })
    }

    pub fn credentials<'a>(&'a self, gateway: &'a str) -> Credentials<'a> {
        Credentials { ca: &self.ca, gateway, certificate: &self.certificate, key: &self.key }
    }
}

impl<'a> Fleet<'a> {
    pub(crate) fn new(cluster: &ClusterFile, gateway: &'a GatewayEntry, period_ms: u32) -> Result<Self> {
        let files = DeviceFiles::read(cluster.ca.parent().context("the cluster file names no CA")?)?;
        let (connected, samples, delivered, last_error, lacks_time) = Default::default();
        Ok(Self {
            files,
            gateway,
            period: Duration::from_millis(period_ms.into()),
            connected,
            samples,
            delivered,
            last_error,
            lacks_time,
        })
    }

    fn describe(&self, count: usize) -> String {
        let (connected, samples, delivered) =
            (self.connected.get(), self.samples.get(), self.delivered.get());
        let cause = match self.last_error.get() {
            Some(error) if connected < count => format!(": {error}"),
            _ if self.lacks_time.take() => ": the gateway has not learned the time from a node".into(),
            _ => String::new(),
        };
        format!(
            "{samples} samples taken, {delivered} acknowledged, {connected} of {count} devices connected{cause}"
        )
    }

    /// Ends only if a device cannot be made.
    pub(crate) async fn run(&self, thermostats: Vec<String>, trucks: Vec<String>) -> Result<()> {
        let thermostats = thermostats.into_iter().map(async |name| {
            let (room, set_point) =
                (Room::new(fastrand::i32(1700..2200)), Cell::new(50 * fastrand::i32(36..46)));
            self.run_device(&name, &mut Thermostat::new(&room, &room, &set_point)).await
        });
        let trucks = trucks.into_iter().map(async |name| {
            let truck =
                Truck::new(fastrand::i32(48_000_000..53_000_000), fastrand::i32(7_000_000..14_000_000));
            self.run_device(&name, &mut Engine::new(&truck, Addressing::Standard, &truck)).await
        });
        let mut devices = FuturesUnordered::from_iter(
            thermostats.map(Either::Left).chain(trucks.map(Either::Right)).zip(0..).map(
                async |(device, index)| {
                    tokio::time::sleep(START_PAUSE * index).await;
                    Box::pin(device).await
                },
            ),
        );
        devices.next().await.unwrap_or(Ok(()))
    }

    async fn run_device(&self, name: &str, sensor: &mut impl Sensor) -> Result<()> {
        let is_connected = Cell::new(false);
        let set_connected = |now: bool| {
            let before = is_connected.replace(now);
            self.connected.update(|count| count + usize::from(now) - usize::from(before));
        };
        let observer = |event: Event<'_>| match event {
            Event::Queued { .. } | Event::NotQueued(_) => self.samples.update(|count| count + 1),
            Event::Delivered(samples) => self.delivered.update(|count| count + samples),
            Event::NoTime => self.lacks_time.set(true),
            Event::Connected => set_connected(true),
            Event::Disconnected(error) => {
                self.last_error.set(Some(error));
                set_connected(false);
            }
        };
        let mut device = Device::open(
            name,
            RamFlash::new(vec![0xFF; FLASH_BYTES as usize]),
            0..FLASH_BYTES,
            WhenFull::DropOldest,
        )?;
        device.observer = &observer;
        let mut link =
            Tls::new(Tcp(self.gateway.mqtts.clone()), OsRng, self.files.credentials(&self.gateway.name))?;
        device.run(sensor, Schedule::every(self.period), &mut link).await
    }
}
