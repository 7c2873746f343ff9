//! The block: any readings, in compressed columns. The uplink, the commit log and segments all hold it.
//!
//! ```text
//! version (1) | readings | head length | stored head length | head (zstd, if that is shorter) | packed
//!
//! head, and the columns that it leads to (see `column`):
//!   metric names, sorted | device names, sorted
//!   for each device   series, rows                 two columns
//!   for each series   metric number, readings      two columns
//!   for each row      time, stamp, terms           three columns
//!   for each metric   steps (a column), values (see `values`)
//! ```
//!
//! A row is a time, stamp and terms that a device's series share, so a message of five values pays for
//! them once. A step says how many rows lie between a reading and the one before it in its series. Each
//! column runs through all devices, so a block of many devices with one message each is compact too.

use bytes::Bytes;
use foldhash::HashMap;
use longhaul_core::{Cell, MetricName};

use crate::column::ColumnWriter;
use crate::decode::{Columns, Header};
use crate::readings::{Readings, Row, Series, row_of};
use crate::wire::{DecodeError, put};
use crate::{head, values};

/// Over HTTP, for `import` and `export`.
pub const BLOCK_MEDIA_TYPE: &str = "application/vnd.longhaul.block";
pub const MAX_BLOCK_READINGS: usize = 1 << 20;
/// The limit on a block's names, text and short columns, once decompressed.
pub const MAX_BLOCK_BYTES: usize = 64 << 20;

pub(crate) const VERSION: u8 = 1;
const ZSTD_FROM_BYTES: usize = 128;

/// Readings together with their encoding, so that whoever has both never encodes twice.
#[derive(Clone, Debug)]
pub struct Block {
    readings: Readings,
    bytes: Bytes,
}

impl Block {
    /// # Panics
    /// If the readings exceed [`MAX_BLOCK_READINGS`] or [`MAX_BLOCK_BYTES`]: no reader would take them.
    pub fn encode(readings: Readings) -> Self {
        Self { bytes: encode(&readings, false).into(), readings }
    }

    /// Several times as fast and somewhat larger, for blocks that are soon decoded and not kept.
    pub fn encode_quickly(readings: Readings) -> Self {
        Self { bytes: encode(&readings, true).into(), readings }
    }

    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        Ok(Self { readings: Columns::find(&bytes)?.into_readings()?, bytes })
    }

    /// About how much memory decoding `bytes` would take, learned without doing it.
    pub fn decoded_size(mut bytes: &[u8]) -> Result<usize, DecodeError> {
        let header = Header::take(&mut bytes)?;
        Ok(header.readings * size_of::<Cell>() + header.head_len)
    }

    /// Of its readings, with no pass over them.
    pub fn count(&self) -> usize {
        Header::take(&mut &self.bytes[..]).map_or(0, |header| header.readings)
    }

    pub fn readings(&self) -> &Readings {
        &self.readings
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn into_readings(self) -> Readings {
        self.readings
    }
}

struct MetricColumns<'a> {
    name: &'a MetricName,
    /// How many other metrics were met before it.
    arrival: usize,
    steps: Vec<i64>,
    series: Vec<&'a [Cell]>,
}

fn encode(readings: &Readings, is_hurried: bool) -> Vec<u8> {
    let (mut metrics, mut arrivals) = (Vec::<MetricColumns<'_>>::new(), HashMap::default());
    let (mut row_counts, mut numbered, mut cell_counts) = (Vec::new(), Vec::new(), Vec::new());
    let mut rows = Vec::with_capacity(readings.devices.len());
    for device in &readings.devices {
        let (start, mut likely) = (rows.len(), 0);
        push_shared_rows(&device.series, &mut rows);
        for Series { metric: name, cells } in &device.series {
            // Most devices have the metrics of the first.
            if metrics.get(likely).is_none_or(|columns| columns.name != name) {
                likely = *arrivals.entry(name).or_insert_with(|| {
                    let arrival = metrics.len();
                    metrics.push(MetricColumns { name, arrival, steps: Vec::new(), series: Vec::new() });
                    arrival
                });
            }
            push_steps(cells, &rows[start..], &mut metrics[likely].steps);
            metrics[likely].series.push(cells);
            numbered.push(likely);
            cell_counts.push(cells.len() as i64);
            likely += 1;
        }
        row_counts.push((rows.len() - start) as i64);
    }
    metrics.sort_unstable_by_key(|columns| columns.name);
    let mut numbers = vec![0; metrics.len()];
    metrics.iter().zip(0..).for_each(|(columns, number)| numbers[columns.arrival] = number);

    let mut out = ColumnWriter { is_hurried, ..ColumnWriter::default() };
    put(&mut out.head, &metrics.iter().map(|columns| columns.name).collect::<Vec<_>>());
    put(&mut out.head, &readings.devices.iter().map(|device| &device.device).collect::<Vec<_>>());
    out.integers(&readings.devices.iter().map(|device| device.series.len() as i64).collect::<Vec<_>>());
    out.integers(&row_counts);
    out.list(&Vec::from_iter(numbered.into_iter().map(|arrival| numbers[arrival])));
    out.integers(&cell_counts);
    out.integers(&Vec::from_iter(rows.iter().map(|row| row.0.micros())));
    out.integers(&Vec::from_iter(rows.iter().map(|row| row.1.0.micros())));
    out.integers(&Vec::from_iter(rows.iter().map(|row| row.2.to_bits().cast_signed())));
    for columns in &metrics {
        out.integers(&columns.steps);
        values::encode(&columns.series, &mut out);
    }

    let count = cell_counts.iter().sum::<i64>() as usize;
    assert!(count <= MAX_BLOCK_READINGS && out.head.len() <= MAX_BLOCK_BYTES, "the block is too large");
    let squeezed = (out.head.len() >= ZSTD_FROM_BYTES).then(|| head::compress(&out.head, is_hurried));
    let stored = squeezed.as_ref().filter(|squeezed| squeezed.len() < out.head.len()).unwrap_or(&out.head);
    let mut bytes = Vec::with_capacity(16 + stored.len() + out.packed.len());
    put(&mut bytes, &(VERSION, count, out.head.len(), stored.len()));
    bytes.extend_from_slice(stored);
    bytes.extend_from_slice(&out.packed);
    bytes
}

/// Adds the distinct rows of a device's series, in order.
fn push_shared_rows(series: &[Series], rows: &mut Vec<Row>) {
    let start = rows.len();
    let mut previous: &[Cell] = &[];
    for Series { cells, .. } in series {
        // Metrics that arrive together have the same rows, and one copy of them needs no sorting.
        if !cells.iter().map(row_of).eq(previous.iter().map(row_of)) {
            rows.extend(cells.iter().map(row_of));
        }
        previous = cells;
    }
    if !rows[start..].is_sorted_by(|a, b| a < b) {
        let mut own = rows.split_off(start);
        own.sort();
        own.dedup();
        rows.append(&mut own);
    }
}

fn push_steps(cells: &[Cell], rows: &[Row], steps: &mut Vec<i64>) {
    let mut passed = 0;
    steps.extend(cells.iter().map(|cell| {
        let row = row_of(cell);
        let step =
            if rows.get(passed) == Some(&row) { 1 } else { rows[passed..].partition_point(|r| *r <= row) };
        passed += step;
        debug_assert!(rows[passed - 1] == row, "a series is out of order");
        step as i64
    }));
}
