//! An image through cut links and resets, and then every sample that it queued beside what the node has.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use longhaul::DeviceFiles;
use longhaul_core::frame::Kind;
use longhaul_core::{MICROS_PER_SECOND, Timestamp};
use longhaul_tests::{Cluster, Proxy};
use serde_json::{Value, json};

use super::Image;
use super::emulator::{Emulator, Queued};

/// The device takes an answer whose round trip was a second, and the gateway's own time came over a link too.
const CLOCK_ERROR_MICROS: i64 = MICROS_PER_SECOND;

pub(super) struct Outcome {
    pub(super) readings: usize,
    pub(super) untimed: usize,
    pub(super) untouched_stack_bytes: u64,
}

pub(super) fn run(cluster: &Cluster, files: &DeviceFiles, image: &Image) -> Result<Outcome> {
    let gateway = &cluster.file.gateways[0];
    let link = Proxy::to(if image.has_tls { &gateway.mqtts } else { &gateway.mqtt });
    let set_down = |is_down| {
        link.set_down(is_down);
        link.cut();
    };
    set_down(true);
    let mut starts = vec![longhaul_daemon::now()];
    let mut chip = Emulator::start(cluster, image, files.credentials(&gateway.name), &link.address)?;
    let mut reset = |chip: &mut Emulator| {
        starts.push(longhaul_daemon::now());
        chip.reset()
    };
    let arrives = |chip: &mut Emulator| {
        let from = longhaul_daemon::now().micros() + CLOCK_ERROR_MICROS;
        let path = format!("/v1/readings?device={}&metric={}&from={from}", image.name, image.metrics[0].name);
        // Only one newest sample goes ahead of the backlog, so these came behind it.
        chip.read_until("the backlog is drained", |_, _| cluster.node.readings(&path).len() > 20)
    };

    // Boot 1 samples with no time, and learns it. Then the gateway's acks are lost, and then the link.
    chip.take_samples(40)?;
    set_down(false);
    chip.wait_for("connected")?;
    arrives(&mut chip)?;
    link.swallow_replies();
    chip.read_until("an ack is lost", |_, _| link.swallowed_bytes() > 0)?;
    set_down(true);
    chip.take_samples(150)?;
    // Boot 2 never learns the time.
    reset(&mut chip)?;
    chip.take_samples(30)?;
    // Boot 3 is reset as it drains all that, and boot 4 takes over the connection that it left.
    reset(&mut chip)?;
    set_down(false);
    chip.wait_for("connected")?;
    reset(&mut chip)?;
    chip.wait_for("connected")?;
    let owed = chip.samples.len();
    arrives(&mut chip)?;
    let flagged = format!("/v1/latest?device={}&metric=longhaul.untimed", image.name);
    chip.read_until("the boot with no time is reported", |_, _| {
        cluster.node.values(&flagged)[0].as_u64() >= Some(30)
    })?;
    link.cut();
    chip.wait_for("disconnected")?;

    let (readings, untimed) = compare(cluster, image, &chip.samples[..owed], &starts)?;
    Ok(Outcome { readings, untimed, untouched_stack_bytes: chip.untouched_stack_bytes })
}

/// Returns how many readings there are, and how many of them have no time.
fn compare(
    cluster: &Cluster,
    image: &Image,
    queued: &[Queued],
    starts: &[Timestamp],
) -> Result<(usize, usize)> {
    let rows = |params: &str| {
        let readings = cluster.node.readings(&format!("/v1/readings?device={}{params}", image.name));
        let own = Vec::from_iter(
            readings
                .into_iter()
                .filter(|reading| image.metrics.iter().any(|metric| reading["metric"] == metric.name)),
        );
        let same_moment =
            |a: &Value, b: &Value| ["time", "boot", "uptime_ms"].iter().all(|key| a[key] == b[key]);
        Vec::from_iter(own.chunk_by(same_moment).map(<[Value]>::to_vec)).into_iter()
    };
    let (mut dated, mut untimed, mut counts, mut booted_at) =
        (rows("").peekable(), rows("&untimed=true").peekable(), (0, 0), BTreeMap::new());
    // A torn write may make the count of boots skip.
    let boots = Vec::from_iter(queued.chunk_by(|a, b| a.boot == b.boot).map(|boot| boot[0].boot));
    let start_of = BTreeMap::from_iter(boots.iter().zip(starts).map(|(&boot, start)| (boot, start.micros())));
    for (index, sample) in queued.iter().enumerate() {
        let Queued { boot, uptime_ms, seen, .. } = *sample;
        let rows = if boot == boots[1] { &mut untimed } else { &mut dated };
        let row = rows.next().with_context(|| format!("boot {boot} at {uptime_ms} ms is missing"))?;
        let stored = BTreeMap::from_iter(
            row.iter()
                .map(|reading| (reading["metric"].as_str().unwrap_or_default(), reading["value"].clone())),
        );
        ensure!(
            stored == expected(image, sample)?,
            "boot {boot} at {uptime_ms} ms queued {:?}, but the node has {row:?}",
            sample.values
        );
        if boot == boots[1] {
            ensure!(
                (&row[0]["boot"], &row[0]["uptime_ms"]) == (&json!(boot), &json!(uptime_ms)),
                "{row:?} is not at {uptime_ms} ms"
            );
            counts.1 += row.len();
        } else {
            let time = time_of(&row)?;
            // It was taken no sooner than its uptime after the reset was asked for, and before the console showed it.
            let earliest = start_of[&boot] + 1000 * uptime_ms.cast_signed();
            ensure!(
                (earliest - CLOCK_ERROR_MICROS..=seen.micros() + CLOCK_ERROR_MICROS).contains(&time),
                "{row:?} was seen at {seen:?}"
            );
            let boot_time = time - 1000 * uptime_ms.cast_signed();
            ensure!(
                *booted_at.entry(boot).or_insert(boot_time) == boot_time,
                "{row:?} is not {uptime_ms} ms into boot {boot}"
            );
        }
        counts.0 += row.len();
        // A reset may come between a sample's write and its line on the console.
        if let Some(next) = queued.get(index + 1).filter(|next| next.boot != boot) {
            let next_boot = start_of[&next.boot];
            let is_unshown = |row: &Vec<Value>| {
                boot == boots[1]
                    || time_of(row).is_ok_and(|time| {
                        time < next_boot + CLOCK_ERROR_MICROS && (time - booted_at[&boot]) % 1000 == 0
                    })
            };
            rows.next_if(is_unshown);
        }
    }
    ensure!(untimed.next().is_none() && booted_at.len() == 3, "the node has other boots than the device had");
    Ok(counts)
}

fn expected<'a>(image: &'a Image, sample: &Queued) -> Result<BTreeMap<&'a str, Value>> {
    let reading = |&[place, raw]: &[i64; 2]| {
        let metric = image.metrics[usize::try_from(place)?];
        let value = match metric.kind {
            Kind::Bool => json!(raw != 0),
            Kind::Int => json!(raw),
            Kind::Decimal(decimals) => {
                json!(format!("{raw}e-{decimals}").parse::<f64>()?)
            }
        };
        Ok((metric.name, value))
    };
    sample.values.iter().map(reading).collect()
}

fn time_of(row: &[Value]) -> Result<i64> {
    Ok(longhaul_formats::parse_bound(row[0]["time"].as_str().context("no time")?)?.micros())
}
