//! What the targets share.

use std::sync::LazyLock;

use longhaul_codec::{Readings, Series};
use longhaul_core::{DeviceId, MAX_TEXT_BYTES, MetricName, TimeRange, Timestamp, Value};
use longhaul_formats::{MAX_METRICS, MAX_READINGS, Message, PayloadError, Routes, WriteOptions};

pub static BUILT_IN: LazyLock<Routes> = LazyLock::new(Routes::default);

/// A message's row, in a form that can be compared.
#[derive(Debug, PartialEq, Eq)]
pub struct Row {
    pub time: Option<Timestamp>,
    pub options: WriteOptions,
    pub values: Vec<(String, Value<String>)>,
}

/// Mutates as libFuzzer does, but now and then offers one of `seeds` instead. Seeds that code makes keep up
/// with the formats, and need no files.
pub fn mutate(seeds: &[Vec<u8>], data: &mut [u8], size: usize, max_size: usize, random: u32) -> usize {
    match seeds.get(random as usize % (seeds.len() * 200)) {
        Some(seed) if seed.len() <= max_size => {
            data[..seed.len()].copy_from_slice(seed);
            seed.len()
        }
        _ => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

/// Reads a message, and checks what holds for any: it can be stored, it is empty after an error, and it
/// does not depend on what its buffers held before. The routes then learn from it.
pub fn read_message(
    routes: &Routes,
    topic: &str,
    payload: &[u8],
) -> Result<(Vec<Row>, Option<String>), PayloadError> {
    let (mut fresh, mut used, options) = (Message::default(), Message::default(), WriteOptions::default());
    let (found, other) = routes.find(topic).zip(BUILT_IN.find("sensors/old")).expect("each has a route");
    other.read(br#"{"old": "text", "": 1}"#, None, options, &mut used).expect("it is JSON");
    let read = |message: &mut Message| found.read(payload, Some("client"), options, message);
    let result = read(&mut fresh);
    let (rows, problem) = (rows_of(&fresh), fresh.problem());
    assert_eq!((&read(&mut used), &rows_of(&used), &used.problem()), (&result, &rows, &problem));
    assert_eq!(fresh.reading_count(), rows.iter().map(|row| row.values.len()).sum::<usize>());
    assert!(fresh.reading_count() <= MAX_READINGS && (result.is_ok() || rows.is_empty()));
    for row in &rows {
        assert!((1..=MAX_METRICS).contains(&row.values.len()));
        assert!(row.time.is_none_or(|time| TimeRange::ALL.contains(time)));
        for (name, value) in &row.values {
            assert!(MetricName::check(name).is_ok() && value.text_len() <= MAX_TEXT_BYTES);
            assert!(!matches!(value, Value::Float(float) if !float.is_finite()));
        }
    }
    assert!(fresh.rows().iter().all(|row| DeviceId::check(fresh.device(row)).is_ok()));
    found.learn(payload, &mut fresh);
    result.map(|()| (rows, problem))
}

fn rows_of(message: &Message) -> Vec<Row> {
    let own = |(name, value): (&str, Value<&str>)| (name.to_owned(), value.map_text(|&text| text.to_owned()));
    let rows = message.rows().iter();
    rows.map(|row| Row {
        time: row.time,
        options: row.options,
        values: message.readings(row).map(own).collect(),
    })
    .collect()
}

/// Checks what stores and encoders take for granted: all is in order, and nothing is empty.
pub fn check_readings(readings: &Readings) {
    assert!(readings.devices.is_sorted_by(|a, b| a.device < b.device));
    for device in &readings.devices {
        assert!(!device.series.is_empty() && device.series.is_sorted_by(|a, b| a.metric < b.metric));
    }
    for Series { cells, .. } in readings.series() {
        assert!(!cells.is_empty() && cells.is_sorted_by_key(|cell| (cell.time, cell.stamp, cell.terms)));
    }
    assert!(
        readings
            .cells()
            .all(|cell| TimeRange::ALL.contains(cell.time) && cell.value.text_len() <= MAX_TEXT_BYTES)
    );
}
