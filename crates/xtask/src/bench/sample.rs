//! What the simulated trucks report.

use fastrand::Rng;

pub(crate) const READINGS_A_MESSAGE: usize = 5;

/// One second of one truck: `seq` counts, and the other four values walk at random.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) truck: usize,
    pub(super) seq: usize,
    pub(super) ms: i64,
    pub(super) rpm: i64,
    pub(super) coolant: f64,
    pub(super) lat: f64,
    pub(super) lon: f64,
}

/// Makes a topic and a payload.
pub(super) type Encode = fn(Sample) -> (String, Vec<u8>);

pub(super) fn json(Sample { truck, seq, ms, rpm, coolant, lat, lon }: Sample) -> (String, Vec<u8>) {
    let payload =
        format!(r#"{{"ts":{ms},"seq":{seq},"rpm":{rpm},"coolant":{coolant},"lat":{lat},"lon":{lon}}}"#);
    (format!("sensors/truck-{truck}"), payload.into())
}

pub(super) fn line_protocol(Sample { truck, seq, ms, rpm, coolant, lat, lon }: Sample) -> String {
    format!("m,device=truck-{truck} seq={seq}i,rpm={rpm}i,coolant={coolant},lat={lat},lon={lon} {ms}\n")
}

/// One truck, without end. It has its own moment in each second, the first in the one that begins at `from_ms`.
pub(super) fn walk(truck: usize, from_ms: i64) -> impl Iterator<Item = Sample> {
    let mut rng = Rng::with_seed(truck as u64);
    let (mut rpm, mut coolant, mut lat, mut lon) =
        (1500, 880, rng.i64(47_000_000..54_000_000), rng.i64(6_000_000..14_000_000));
    let first_ms = from_ms + rng.i64(0..1000);
    (0..).map(move |seq| {
        (rpm, coolant, lat, lon) = (
            rpm + rng.i64(-40..=40),
            coolant + rng.i64(-1..=1),
            lat + rng.i64(-200..=200),
            lon + rng.i64(-200..=200),
        );
        Sample {
            truck,
            seq,
            ms: first_ms + 1000 * seq as i64,
            rpm,
            coolant: coolant as f64 / 10.0,
            lat: lat as f64 / 1e6,
            lon: lon as f64 / 1e6,
        }
    })
}

/// Some trucks' samples, in order of time.
pub(super) fn by_time(
    trucks: impl Iterator<Item = usize>,
    from_ms: i64,
    seconds: usize,
) -> impl Iterator<Item = Sample> {
    let mut trucks = Vec::from_iter(trucks);
    trucks.sort_by_cached_key(|&truck| moment_of(truck));
    let mut walks = Vec::from_iter(trucks.iter().map(|&truck| walk(truck, from_ms)));
    (0..trucks.len() * seconds).filter_map(move |turn| walks[turn % trucks.len()].next())
}

/// How many milliseconds into each second it reports.
pub(super) fn moment_of(truck: usize) -> i64 {
    walk(truck, 0).next().map_or(0, |first| first.ms)
}

/// In Unix milliseconds.
pub(super) fn seconds_ago(seconds: usize) -> i64 {
    now_ms() - 1000 * seconds as i64
}

pub(super) fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
