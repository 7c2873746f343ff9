//! Reading a block: whole, into cells, or only the columns that an aggregate needs.

use std::borrow::Cow;
use std::ops::Range;

use longhaul_core::{Cell, DeviceId, MetricName, Metrics, Stamp, Terms, Text, TimeRange, Timestamp, Value};

use crate::block::{MAX_BLOCK_BYTES, MAX_BLOCK_READINGS, VERSION};
use crate::column::{Column, ColumnReader};
use crate::readings::{CellList, DeviceReadings, Readings, Row, Series};
use crate::values::{Packed, Values};
use crate::wire::{DecodeError, ensure, take, take_bytes, take_version};

/// A device with less than this part of a block shares it with so many that it is better decoded once for all.
const LEAST_SHARE: usize = 8;

/// A block whose columns have been found.
pub struct Columns<'a> {
    metrics: Vec<MetricName>,
    devices: Vec<Device>,
    /// Those of all devices.
    series: Vec<Place>,
    times: Column<'a, i64>,
    stamps: Column<'a, i64>,
    terms: Column<'a, i64>,
    /// By metric: its steps and its values.
    columns: Vec<(Column<'a, i64>, Packed<'a>)>,
}

/// Readings of one series in order of time, which is in microseconds where it has a list of its own.
pub enum Run<'a> {
    Cells(&'a [Cell]),
    Floats(&'a [i64], &'a [f64]),
    Ints(&'a [i64], &'a [i64]),
    Mixed(&'a [i64], &'a [Value<Text>]),
}

struct Device {
    name: DeviceId,
    series: Range<usize>,
    rows: Range<usize>,
}

/// Where a series lies in its metric's columns.
struct Place {
    metric: usize,
    cells: Range<usize>,
}

pub(crate) struct Header {
    pub(crate) readings: usize,
    pub(crate) head_len: usize,
    stored_len: usize,
}

impl Header {
    pub(crate) fn take(input: &mut &[u8]) -> Result<Self, DecodeError> {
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

impl<'a> Columns<'a> {
    pub fn find(mut input: &'a [u8]) -> Result<Self, DecodeError> {
        let header = Header::take(&mut input)?;
        let stored = take_bytes(&mut input, header.stored_len)?;
        let inflated;
        let head = if stored.len() == header.head_len {
            stored
        } else {
            inflated = crate::head::decompress(stored, header.head_len)?;
            &inflated
        };
        let input = &mut ColumnReader { head, packed: input };

        // Every device, metric, series and row has a reading, so `header.readings` bounds them all.
        let metrics: Vec<MetricName> = take_names(&mut input.head, header.readings)?;
        let names: Vec<DeviceId> = take_names(&mut input.head, header.readings)?;
        let (series_counts, series_total) = take_counts(input, names.len(), header.readings)?;
        let (row_counts, row_total) = take_counts(input, names.len(), header.readings)?;
        let numbers = input.integers(series_total)?.unpack()?;
        let (cell_counts, cell_total) = take_counts(input, series_total, header.readings)?;
        ensure(cell_total == header.readings, "the count of readings is wrong")?;
        let (times, stamps, terms) =
            (input.integers(row_total)?, input.integers(row_total)?, input.integers(row_total)?);

        let (mut totals, mut series) = (vec![0; metrics.len()], Vec::with_capacity(series_total));
        for (&number, count) in numbers.iter().zip(cell_counts) {
            let metric = usize::try_from(number)
                .ok()
                .filter(|&number| number < totals.len())
                .ok_or(DecodeError::Malformed("no such metric"))?;
            series.push(Place { metric, cells: advance(&mut totals[metric], count) });
        }
        let columns = totals
            .into_iter()
            .map(|total| Ok((input.integers(total)?, Packed::take(total, input)?)))
            .collect::<Result<_, _>>()?;
        let (mut series_passed, mut rows_passed) = (0, 0);
        let devices = Vec::from_iter(names.into_iter().zip(series_counts.into_iter().zip(row_counts)).map(
            |(name, (series, rows))| Device {
                name,
                series: advance(&mut series_passed, series),
                rows: advance(&mut rows_passed, rows),
            },
        ));
        ensure(
            devices.iter().all(|device| numbers[device.series.clone()].is_sorted_by(|a, b| a < b)),
            "a device is out of order",
        )?;
        Ok(Self { metrics, devices, series, times, stamps, terms, columns })
    }

    pub fn into_readings(self) -> Result<Readings, DecodeError> {
        let (times, stamps, terms, at) =
            (self.times.unpack()?, self.stamps.unpack()?, self.terms.unpack()?, Timestamp::from_micros);
        ensure(times.iter().all(|&time| TimeRange::ALL.contains(at(time))), "a time is out of range")?;
        let row = |((time, stamp), terms): (_, i64)| {
            (at(time), Stamp(at(stamp)), Terms::from_bits(terms.cast_unsigned()))
        };
        let rows = Vec::from_iter(times.into_iter().zip(stamps).zip(terms).map(row));
        let unpacked =
            self.columns.into_iter().map(|(steps, values)| Ok((Steps::unpack(steps)?, values.unpack()?)));
        let columns: Vec<_> = unpacked.collect::<Result<_, _>>()?;

        let mut readings = Readings { devices: Vec::with_capacity(self.devices.len()) };
        for device in self.devices {
            let (rows, mut series) = (&rows[device.rows], Vec::with_capacity(device.series.len()));
            ensure(rows.is_sorted(), "a device is out of order")?;
            for Place { metric, cells } in &self.series[device.series] {
                let (steps, values) = &columns[*metric];
                let (rows, span) = (steps.pick(rows, cells.clone())?, cells.clone());
                let cells = match values {
                    Values::Floats(all) => cells_of(&rows, &all[span], |float| Value::Float(*float)),
                    Values::Ints(all) => cells_of(&rows, &all[span], |int| Value::Int(*int)),
                    Values::Mixed(all) => cells_of(&rows, &all[span], Value::clone),
                };
                series.push(Series { metric: self.metrics[*metric].clone(), cells });
            }
            readings.devices.push(DeviceReadings { device: device.name, series });
        }
        Ok(readings)
    }

    /// Shows `visit` the device's readings in `span` that are live at `now`, and unpacks nothing else. It does
    /// nothing and returns `false` unless all readings have the same terms, and the device has a fair share.
    pub fn visit_live(
        self,
        (device, metrics): (&DeviceId, &Metrics),
        span: TimeRange,
        now: Timestamp,
        mut visit: impl FnMut(&MetricName, Run<'_>),
    ) -> Result<bool, DecodeError> {
        let Ok(found) = self.devices.binary_search_by(|held| held.name.cmp(device)) else { return Ok(false) };
        let (device, all_rows) = (&self.devices[found], self.devices[self.devices.len() - 1].rows.end);
        let Some(terms) = self.terms.constant().filter(|_| LEAST_SHARE * device.rows.len() >= all_rows)
        else {
            return Ok(false);
        };
        let (terms, times, mut columns) = (
            Terms::from_bits(terms.cast_unsigned()),
            self.times.unpack()?,
            self.columns.into_iter().enumerate(),
        );
        for Place { metric, cells } in self.series[device.series.clone()]
            .iter()
            .filter(|place| metrics.wants(&self.metrics[place.metric]))
        {
            let Some((_, (steps, values))) = columns.find(|(number, _)| number == metric) else { break };
            let times = Steps::unpack(steps)?.pick(&times[device.rows.clone()], cells.clone())?;
            let first = times.partition_point(|&time| {
                time < span.first.micros() || terms.expiry(Timestamp::from_micros(time)) <= now
            });
            let end = times.partition_point(|&time| time <= span.last.micros());
            if first < end {
                let (times, shown) = (&times[first..end], cells.start + first..cells.start + end);
                visit(
                    &self.metrics[*metric],
                    match &values.unpack()? {
                        Values::Floats(all) => Run::Floats(times, &all[shown]),
                        Values::Ints(all) => Run::Ints(times, &all[shown]),
                        Values::Mixed(all) => Run::Mixed(times, &all[shown]),
                    },
                );
            }
        }
        Ok(true)
    }
}

impl Run<'_> {
    pub fn count(&self) -> usize {
        match self {
            Self::Cells(cells) => cells.len(),
            Self::Floats(times, _) | Self::Ints(times, _) | Self::Mixed(times, _) => times.len(),
        }
    }

    /// As cells with no stamps or terms.
    pub fn add_to(&self, cells: &mut Vec<Cell>) {
        let cell = |&micros: &i64, value| Cell::bare(Timestamp::from_micros(micros), value);
        match *self {
            Self::Cells(own) => {
                cells.extend(own.iter().map(|cell| Cell::bare(cell.time, cell.value.clone())))
            }
            Self::Floats(times, all) => {
                cells.extend(times.iter().zip(all).map(|(time, float)| cell(time, Value::Float(*float))))
            }
            Self::Ints(times, all) => {
                cells.extend(times.iter().zip(all).map(|(time, int)| cell(time, Value::Int(*int))))
            }
            Self::Mixed(times, all) => {
                cells.extend(times.iter().zip(all).map(|(time, value)| cell(time, value.clone())))
            }
        }
    }
}

/// `None` if each reading has the row after the last one's, as where all messages have all metrics.
struct Steps(Option<Vec<i64>>);

impl Steps {
    fn unpack(column: Column<'_, i64>) -> Result<Self, DecodeError> {
        (column.constant() != Some(1)).then(|| column.unpack()).transpose().map(Self)
    }

    /// The rows of a series, out of its device's.
    fn pick<'r, T: Copy>(&self, rows: &'r [T], cells: Range<usize>) -> Result<Cow<'r, [T]>, DecodeError> {
        let mut passed = 0usize;
        let row = |&step: &i64| {
            passed = passed.saturating_add(usize::try_from(step).unwrap_or(usize::MAX));
            rows.get(passed.wrapping_sub(1)).copied()
        };
        let picked = match &self.0 {
            None => rows.get(..cells.len()).map(Cow::Borrowed),
            Some(steps) => steps[cells].iter().map(row).collect::<Option<Vec<_>>>().map(Cow::Owned),
        };
        picked.ok_or(DecodeError::Malformed("a reading has no row"))
    }
}

fn cells_of<T>(rows: &[Row], values: &[T], value_of: impl Fn(&T) -> Value<Text>) -> CellList {
    let cell =
        |(&(time, stamp, terms), value): (&Row, &T)| Cell { time, stamp, terms, value: value_of(value) };
    match (rows, values) {
        ([row], [value]) => CellList::inline([cell((row, value))]),
        _ => Vec::from_iter(rows.iter().zip(values).map(cell)).into(),
    }
}

fn advance(passed: &mut usize, count: usize) -> Range<usize> {
    *passed += count;
    *passed - count..*passed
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
    input: &mut ColumnReader<'_, '_>,
    len: usize,
    most: usize,
) -> Result<(Vec<usize>, usize), DecodeError> {
    let counts: Vec<_> =
        input.integers(len)?.unpack()?.into_iter().map(|n| usize::try_from(n).unwrap_or(0)).collect();
    let total = counts.iter().fold(0usize, |sum, &count| sum.saturating_add(count));
    ensure(total <= most && !counts.contains(&0), "a count is out of range")?;
    Ok((counts, total))
}
