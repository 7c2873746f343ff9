//! One node with data unlike the trucks': very many short series. VictoriaMetrics takes the same writes.

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::queries::exported_readings;
use super::report::{Figure, LONGHAUL, number};
use super::rows::Row;
use super::store::{Bodies, Store};
use super::{Bench, sample};

const DAY_MS: usize = 86_400_000;
const RANGE_SECONDS: usize = 2;

/// Each series reports so many times, at any moments of so many days.
#[derive(Clone, Copy)]
struct Series {
    devices: usize,
    metrics: usize,
    readings_each: usize,
    days: usize,
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let many = Series { devices: bench.scaled(1_000_000), metrics: 1, readings_each: 3, days: 1 };
    let sparse = Series { devices: bench.scaled(500), metrics: 200, readings_each: 10, days: 365 };
    let many_devices = format!("{} devices", number(many.devices as f64));
    for (name, series) in [(many_devices.as_str(), many), ("sparse series", sparse)] {
        let (bodies, figure) =
            (series.bodies(), Figure::more(Row::Shapes, format!("Readings written a second, {name}")));
        for store in (0..bench.rounds()).flat_map(|_| Store::each(bench)) {
            bench.record(&figure, store.name(), store.fill(&bodies)?);
            if store.is_longhaul() {
                read_back(bench, &store, name, series)?;
            }
        }
    }
    Ok(())
}

/// As CSV, from one client.
fn read_back(bench: &Bench, store: &Store, name: &str, series: Series) -> Result<()> {
    store.compact()?;
    let bytes_each = crate::bytes_under(&store.data)? as f64 / series.readings() as f64;
    bench.record(&Figure::less(Row::Shapes, format!("Disk bytes a reading, {name}")), LONGHAUL, bytes_each);

    let fetch = |path: &str, readings: usize| {
        let counted = exported_readings(&store.fetch(path)?)?;
        ensure!(counted == readings, "{path} gives {counted} of {readings} readings");
        Ok(readings)
    };
    let latest = store.meter().time(|| fetch("/v1/latest?format=csv", series.count()))?;
    bench.record(
        &Figure::more(Row::Shapes, format!("Latest of all, series a second, {name}")),
        LONGHAUL,
        latest,
    );
    let range = store.meter().repeat(bench.duration(RANGE_SECONDS), |_| {
        let path = format!("/v1/readings?device=meter-{}&format=csv", fastrand::usize(..series.devices));
        fetch(&path, series.metrics * series.readings_each)
    })?;
    bench.record(
        &Figure::more(Row::Shapes, format!("All of a device, readings a second, {name}")),
        LONGHAUL,
        range,
    );
    Ok(())
}

impl Series {
    fn count(self) -> usize {
        self.devices * self.metrics
    }

    fn readings(self) -> usize {
        self.count() * self.readings_each
    }

    /// In order of time. The days are whole ones, so that every run fills as many buckets.
    fn bodies(self) -> Bodies {
        let (mut rng, span_ms) = (Rng::with_seed(0), self.days * DAY_MS);
        let from_ms = sample::now_ms() as usize / DAY_MS * DAY_MS - span_ms;
        let mut turns = Vec::from_iter(0..self.count()).repeat(self.readings_each);
        rng.shuffle(&mut turns);
        // Each reading has a slot of time to itself, so that none overwrites another.
        let slot_ms = (span_ms / turns.len()).max(1);
        let lines = turns.iter().enumerate().map(|(turn, series)| {
            let (device, metric) = (series / self.metrics, series % self.metrics);
            let (ms, value) =
                (from_ms + turn * slot_ms + rng.usize(..slot_ms), f64::from(rng.u16(..1000)) / 10.0);
            format!("m,device=meter-{device} v{metric}={value} {ms}\n")
        });
        Bodies::new(lines, self.readings())
    }
}
