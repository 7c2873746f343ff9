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

use std::collections::BTreeMap;

use bytes::Bytes;
use longhaul_core::{Cell, DeviceId, MetricName, Stamp, Terms, TimeRange, Timestamp};

use crate::column::{ColumnReader, ColumnWriter};
use crate::readings::{DeviceReadings, Readings, Row, Series, row_of};
use crate::values;
use crate::wire::{DecodeError, ensure, put, take, take_bytes, take_version};

/// Over HTTP, for `import` and `export`.
pub const BLOCK_MEDIA_TYPE: &str = "application/vnd.longhaul.block";
pub const MAX_BLOCK_READINGS: usize = 1 << 20;
/// The limit on a block's names, text and short columns, once decompressed.
pub const MAX_BLOCK_BYTES: usize = 64 << 20;

const VERSION: u8 = 1;
const ZSTD_FROM_BYTES: usize = 128;
const ZSTD_LEVEL: i32 = 3;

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
        Self { bytes: encode(&readings).into(), readings }
    }

    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        Ok(Self { readings: decode(&bytes)?, bytes })
    }

    /// About how much memory decoding `bytes` would take, learned without doing it.
    pub fn decoded_size(mut bytes: &[u8]) -> Result<usize, DecodeError> {
        let header = Header::take(&mut bytes)?;
        Ok(header.readings * size_of::<Cell>() + header.head_len)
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

struct Header {
    readings: usize,
    head_len: usize,
    stored_len: usize,
}

impl Header {
    fn take(input: &mut &[u8]) -> Result<Self, DecodeError> {
        take_version(input, VERSION)?;
        let (readings, head_len, stored_len) = take(input)?;
        if readings > MAX_BLOCK_READINGS {
            return Err(DecodeError::TooLarge { limit: MAX_BLOCK_READINGS, unit: "readings in a block" });
        }
        if head_len > MAX_BLOCK_BYTES {
            return Err(DecodeError::TooLarge {
                limit: MAX_BLOCK_BYTES,
                unit: "bytes in a decompressed block",
            });
        }
        Ok(Self { readings, head_len, stored_len })
    }
}

#[derive(Default)]
struct MetricColumns<'a> {
    number: i64,
    steps: Vec<i64>,
    series: Vec<&'a [Cell]>,
}

fn encode(readings: &Readings) -> Vec<u8> {
    let mut metrics = BTreeMap::<&MetricName, MetricColumns<'_>>::new();
    let (mut times, mut stamps, mut terms) = (Vec::new(), Vec::new(), Vec::new());
    let mut row_counts = Vec::new();
    for device in &readings.devices {
        let rows = shared_rows(&device.series);
        for Series { metric, cells } in &device.series {
            let columns = metrics.entry(metric).or_default();
            push_steps(cells, &rows, &mut columns.steps);
            columns.series.push(cells);
        }
        row_counts.push(rows.len() as i64);
        times.extend(rows.iter().map(|row| row.0.micros()));
        stamps.extend(rows.iter().map(|row| row.1.0.micros()));
        terms.extend(rows.iter().map(|row| row.2.to_bits().cast_signed()));
    }
    metrics.values_mut().zip(0..).for_each(|(columns, number)| columns.number = number);

    let mut out = ColumnWriter::default();
    put(&mut out.head, &metrics.keys().collect::<Vec<_>>());
    put(&mut out.head, &readings.devices.iter().map(|device| &device.device).collect::<Vec<_>>());
    out.integers(&readings.devices.iter().map(|device| device.series.len() as i64).collect::<Vec<_>>());
    out.integers(&row_counts);
    out.integers(&readings.series().map(|series| metrics[&series.metric].number).collect::<Vec<_>>());
    out.integers(&readings.series().map(|series| series.cells.len() as i64).collect::<Vec<_>>());
    for column in [times, stamps, terms] {
        out.integers(&column);
    }
    for columns in metrics.values() {
        out.integers(&columns.steps);
        values::encode(&columns.series, &mut out);
    }

    let count = readings.count();
    assert!(count <= MAX_BLOCK_READINGS && out.head.len() <= MAX_BLOCK_BYTES, "the block is too large");
    let squeezed = (out.head.len() >= ZSTD_FROM_BYTES)
        .then(|| zstd::bulk::compress(&out.head, ZSTD_LEVEL).expect("zstd compresses any bytes"));
    let stored = squeezed.as_ref().filter(|squeezed| squeezed.len() < out.head.len()).unwrap_or(&out.head);
    let mut bytes = Vec::with_capacity(16 + stored.len() + out.packed.len());
    put(&mut bytes, &(VERSION, count, out.head.len(), stored.len()));
    bytes.extend_from_slice(stored);
    bytes.extend_from_slice(&out.packed);
    bytes
}

/// The distinct rows of a device's series, in order.
fn shared_rows(series: &[Series]) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut previous: &[Cell] = &[];
    for Series { cells, .. } in series {
        // Metrics that arrive together have the same rows, and one copy of them needs no sorting.
        if !cells.iter().map(row_of).eq(previous.iter().map(row_of)) {
            rows.extend(cells.iter().map(row_of));
        }
        previous = cells;
    }
    rows.sort();
    rows.dedup();
    rows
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

fn decode(mut input: &[u8]) -> Result<Readings, DecodeError> {
    let header = Header::take(&mut input)?;
    let stored = take_bytes(&mut input, header.stored_len)?;
    let inflated;
    let head = if stored.len() == header.head_len {
        stored
    } else {
        inflated = zstd::bulk::decompress(stored, header.head_len)
            .map_err(|_| DecodeError::Malformed("the head does not decompress"))?;
        &inflated
    };
    let input = &mut ColumnReader { head, packed: input };

    // Every device, metric, series and row has a reading, so `header.readings` bounds them all.
    let metrics: Vec<MetricName> = take_names(&mut input.head, header.readings)?;
    let devices: Vec<DeviceId> = take_names(&mut input.head, header.readings)?;
    let (series_counts, series_total) = take_counts(input, devices.len(), header.readings)?;
    let (row_counts, row_total) = take_counts(input, devices.len(), header.readings)?;
    let metric_numbers = input.integers(series_total)?;
    let (cell_counts, cell_total) = take_counts(input, series_total, header.readings)?;
    ensure(cell_total == header.readings, "the count of readings is wrong")?;
    let rows = take_rows(input, row_total)?;

    let mut metric_totals = vec![0; metrics.len()];
    for (&number, count) in metric_numbers.iter().zip(&cell_counts) {
        let total = usize::try_from(number).ok().and_then(|number| metric_totals.get_mut(number));
        *total.ok_or(DecodeError::Malformed("no such metric"))? += count;
    }
    let mut columns = Vec::with_capacity(metrics.len());
    for total in metric_totals {
        columns.push(input.integers(total)?.into_iter().zip(values::decode(total, input)?));
    }

    let (mut rows, mut metric_numbers) = (&rows[..], &metric_numbers[..]);
    let mut cell_counts = cell_counts.into_iter();
    let mut readings = Readings { devices: Vec::with_capacity(devices.len()) };
    for (device, (series_count, row_count)) in
        devices.into_iter().zip(series_counts.into_iter().zip(row_counts))
    {
        let (own_rows, numbers);
        (own_rows, rows) = rows.split_at(row_count);
        (numbers, metric_numbers) = metric_numbers.split_at(series_count);
        ensure(own_rows.is_sorted() && numbers.is_sorted_by(|a, b| a < b), "a device is out of order")?;
        let mut series = Vec::with_capacity(series_count);
        for (&number, count) in numbers.iter().zip(&mut cell_counts) {
            let mut cells = Vec::with_capacity(count);
            let mut passed = 0usize;
            for (step, value) in columns[number as usize].by_ref().take(count) {
                passed = passed.saturating_add(usize::try_from(step).unwrap_or(usize::MAX));
                let row = own_rows.get(passed.wrapping_sub(1));
                let &(time, stamp, terms) = row.ok_or(DecodeError::Malformed("a reading has no row"))?;
                cells.push(Cell { time, stamp, terms, value });
            }
            series.push(Series { metric: metrics[number as usize].clone(), cells });
        }
        readings.devices.push(DeviceReadings { device, series });
    }
    Ok(readings)
}

fn take_names<N: std::str::FromStr + Ord>(head: &mut &[u8], most: usize) -> Result<Vec<N>, DecodeError> {
    let count: usize = take(head)?;
    ensure(count <= most, "more names than readings")?;
    let name = |_| take::<&str>(head)?.parse().map_err(|_| DecodeError::Malformed("a name is not valid"));
    let names: Vec<N> = (0..count).map(name).collect::<Result<_, _>>()?;
    ensure(names.is_sorted_by(|a, b| a < b), "names are out of order")?;
    Ok(names)
}

/// A column of `len` counts, each at least 1, and their sum, which is at most `most`.
fn take_counts(
    input: &mut ColumnReader<'_>,
    len: usize,
    most: usize,
) -> Result<(Vec<usize>, usize), DecodeError> {
    let counts: Vec<_> = input.integers(len)?.into_iter().map(|n| usize::try_from(n).unwrap_or(0)).collect();
    let total = counts.iter().fold(0usize, |sum, &count| sum.saturating_add(count));
    ensure(total <= most && !counts.contains(&0), "a count is out of range")?;
    Ok((counts, total))
}

fn take_rows(input: &mut ColumnReader<'_>, count: usize) -> Result<Vec<Row>, DecodeError> {
    let (times, stamps, terms) = (input.integers(count)?, input.integers(count)?, input.integers(count)?);
    let at = Timestamp::from_micros;
    ensure(times.iter().all(|&time| TimeRange::ALL.contains(at(time))), "a time is out of range")?;
    let row = |((time, stamp), terms): (_, i64)| {
        (at(time), Stamp(at(stamp)), Terms::from_bits(terms.cast_unsigned()))
    };
    Ok(times.into_iter().zip(stamps).zip(terms).map(row).collect())
}
