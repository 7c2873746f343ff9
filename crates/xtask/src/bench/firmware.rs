//! Devices that empty their flash after an outage, beside the same trucks publishing JSON to Mosquitto.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use longhaul_sensor::host::Tcp;
use longhaul_sensor::{Device, Metric, Plain, RamFlash, Sample, Sensor, WhenFull};
use longhaul_tests::{Cluster, Programs};

use super::load::{self, READINGS_A_MESSAGE};
use super::{Args, mosquitto, spread};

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

pub(super) fn run(programs: &Programs, args: &Args) -> Result<()> {
    let (trucks, mut rounds) = (load::trucks(args.devices, args.messages / args.devices), Vec::new());
    let rate = |took: Duration| args.total() as f64 / took.as_secs_f64();
    for _ in 0..args.rounds {
        let cluster = Cluster::in_dir(programs, &programs.longhaul.with_file_name(""));
        let theirs = (!args.no_peer).then(|| mosquitto::acknowledge(&cluster, args, &trucks)).transpose()?;
        let _gateway = cluster.start_gateway(&["trust_clock=true"]);
        let ours = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(drain(&cluster, args))?;
        let accepted = cluster.gateway.ledger()["accepted"].as_u64();
        ensure!(
            accepted >= Some((args.total() * READINGS_A_MESSAGE) as u64),
            "the gateway has only {accepted:?}"
        );
        rounds.push((rate(ours), theirs.map(rate)));
    }
    println!("samples acknowledged a second, median (range)");
    println!("  firmware to a gateway, fsync on  {}", spread(rounds.iter().map(|(ours, _)| *ours).collect()));
    println!(
        "  JSON to Mosquitto, no fsync      {}",
        spread(rounds.iter().filter_map(|(_, theirs)| *theirs).collect())
    );
    println!(
        "  times better                     {}",
        spread(rounds.iter().filter_map(|(ours, theirs)| Some(ours / (*theirs)?)).collect())
    );
    Ok(())
}

async fn drain(cluster: &Cluster, args: &Args) -> Result<Duration> {
    let (samples, names) = (
        args.messages / args.devices,
        Vec::from_iter((0..args.devices).map(|number| format!("truck-{number}"))),
    );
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
