//! Devices that empty their flash after an outage, beside the same trucks publishing JSON to Mosquitto.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use longhaul_sensor::host::Tcp;
use longhaul_sensor::{Device, Metric, Plain, RamFlash, Sample, Sensor, WhenFull};
use longhaul_tests::Cluster;

use super::Bench;
use super::load::{self, Shape, Trucks};
use super::meter::Meter;
use super::mosquitto;
use super::peers::Peer;
use super::report::{Figure, LONGHAUL};
use super::rows::Row;

const FLASH_BYTES_A_SAMPLE: usize = 40;

struct Truck;

impl Sensor for Truck {
    const METRICS: &'static [Metric<'static>] = &[
        Metric::int("seq"),
        Metric::int("rpm"),
        Metric::decimal("coolant", 1),
        Metric::decimal("lat", 6),
        Metric::decimal("lon", 6),
    ];

    async fn read(&mut self) -> Sample {
        Sample::default()
    }
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let shape = bench.shape(100, 16, 1_000_000);
    let (trucks, figure) = (Trucks::new(shape), Figure::more(Row::Firmware, "Samples acknowledged a second"));
    for _ in 0..bench.rounds() {
        let cluster = bench.cluster(&["eu:1"]);
        if let Some(program) = bench.peer(Peer::Mosquitto) {
            bench.record(&figure, mosquitto::NAME, mosquitto::acknowledge(&cluster, program, &trucks)?);
        }
        let gateway = cluster.start_gateway(&["trust_clock=true"]);
        let rate = Meter::start([&gateway]).rate(shape.messages(), load::block_on(drain(&cluster, shape))?);
        let accepted = cluster.gateway.ledger()["accepted"].as_u64();
        ensure!(accepted >= Some(shape.readings() as u64), "the gateway has only {accepted:?}");
        bench.record(&figure, LONGHAUL, rate);
    }
    Ok(())
}

async fn drain(cluster: &Cluster, shape: Shape) -> Result<Duration> {
    let (samples, names) =
        (shape.messages_each, Vec::from_iter((0..shape.devices).map(|number| format!("truck-{number}"))));
    let (flash_bytes, mut devices) = (samples * FLASH_BYTES_A_SAMPLE + (8 << 10), Vec::new());
    for name in &names {
        let device = Device::<_, Truck>::open(
            name,
            RamFlash::new(vec![0xFF; flash_bytes]),
            0..flash_bytes.try_into()?,
            WhenFull::Refuse,
        )?;
        for seq in 0..samples as i64 {
            let near = |middle: i64| middle + fastrand::i64(-200..200);
            device.push(&Sample::new(
                [seq, near(1480), near(881), near(52_520_027), near(13_404_812)].map(Some),
            ))?;
        }
        devices.push(device);
    }
    let start = Instant::now();
    let forwards = devices
        .iter()
        .map(async |device| device.forward(&mut Plain(Tcp(cluster.file.gateways[0].mqtt.clone()))).await);
    let drained = async {
        while devices.iter().any(|device| device.pending() > 0) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        _ = join_all(forwards) => unreachable!("devices forward for ever"),
        drained = tokio::time::timeout(longhaul_tests::PATIENCE, drained) => Ok(drained.map(|()| start.elapsed())?),
    }
}
