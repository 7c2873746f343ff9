//! Readings in memory, grouped by device and metric.

use longhaul_core::{Bucket, BucketWidth, Cell, DeviceId, MetricName, Stamp, Terms, TimeRange, Timestamp};
use smallvec::SmallVec;

use crate::ReadingsBuilder;

/// Devices in order of name. None is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readings {
    pub devices: Vec<DeviceReadings>,
}

/// One device's series, in order of metric. None is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceReadings {
    pub device: DeviceId,
    pub series: Vec<Series>,
}

/// Cells in order of time, stamp and terms. Cells that tie keep the order in which they were written.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Series {
    pub metric: MetricName,
    pub cells: CellList,
}

/// With many devices, most series of a write have one cell, which then needs no allocation.
pub type CellList = SmallVec<Cell, 1>;

/// What the cells of one message share, and what a series is sorted by.
pub(crate) type Row = (Timestamp, Stamp, Terms);

#[inline]
pub(crate) fn row_of(cell: &Cell) -> Row {
    (cell.time, cell.stamp, cell.terms)
}

impl Readings {
    pub fn count(&self) -> usize {
        self.devices.iter().map(DeviceReadings::count).sum()
    }

    pub fn series(&self) -> impl Iterator<Item = &Series> {
        self.devices.iter().flat_map(|device| &device.series)
    }

    pub fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.series().flat_map(|series| &series.cells)
    }

    /// About how much memory these readings hold.
    pub fn size(&self) -> usize {
        self.devices.iter().map(DeviceReadings::size).sum()
    }

    /// Cuts the readings into pieces that each fit a block. Most readings are one piece.
    pub fn into_pieces(self) -> Vec<Self> {
        const PIECE_BYTES: usize = 16 << 20;
        if self.size() <= PIECE_BYTES {
            return vec![self];
        }
        let (mut pieces, mut piece, mut size) = (Vec::new(), ReadingsBuilder::default(), 0);
        for DeviceReadings { device, series } in self.devices {
            for Series { metric, cells } in series {
                size += device.len() + metric.len();
                let mut cells = cells.into_iter().peekable();
                while let Some(cell) = cells.next() {
                    // Of two cells in one row the later wins, which two pieces could not show.
                    if cells.peek().is_some_and(|next| row_of(next) == row_of(&cell)) {
                        continue;
                    }
                    size += size_of::<Cell>() + cell.value.text_len();
                    let (device, metric) = piece.keys(device.clone(), metric.clone());
                    piece.push(device, metric, cell);
                    if size >= PIECE_BYTES {
                        size = 0;
                        pieces.push(std::mem::take(&mut piece).finish());
                    }
                }
            }
        }
        pieces.extend(Some(piece.finish()).filter(|rest| !rest.devices.is_empty()));
        pieces
    }

    /// Cuts the readings, in order of device and time, into runs of about `most`. No row is parted.
    pub fn into_runs(self, most: usize) -> Vec<Self> {
        let (mut runs, mut room) = (Vec::<Self>::new(), 0);
        for held in self.devices {
            let (count, longest) = (
                held.count(),
                held.series.iter().map(|series| &series.cells).max_by_key(|cells| cells.len()),
            );
            let cuts = longest.map_or_else(Vec::new, |cells| {
                let step = cells.len().div_ceil(count.div_ceil(most));
                cells.iter().skip(step).step_by(step).map(|cell| cell.time).collect()
            });
            match runs.last_mut() {
                Some(run) if count <= room => run.devices.push(held),
                _ => {
                    let mut rest = Self { devices: vec![held] };
                    let before = |cut: Timestamp| TimeRange { last: cut.plus_micros(-1), ..TimeRange::ALL };
                    runs.extend(
                        cuts.into_iter()
                            .map(|cut| rest.split_off(None, before(cut)))
                            .filter(|run| !run.devices.is_empty()),
                    );
                    runs.push(rest);
                    room = most;
                }
            }
            room = room.saturating_sub(count);
        }
        runs
    }

    /// Moves out the cells of `device` in `times`, or those of every device.
    pub fn split_off(&mut self, device: Option<&DeviceId>, times: TimeRange) -> Self {
        let chosen = match device {
            None => 0..self.devices.len(),
            Some(name) => {
                let found = self.devices.binary_search_by(|held| held.device.cmp(name));
                found.map_or(0..0, |index| index..index + 1)
            }
        };
        let mut taken = Self::default();
        let emptied = self.devices.extract_if(chosen, |held| {
            let series = held.split_off(times);
            if !series.is_empty() {
                taken.devices.push(DeviceReadings { device: held.device.clone(), series });
            }
            held.series.is_empty()
        });
        emptied.for_each(drop);
        taken
    }
}

impl DeviceReadings {
    pub(crate) fn split_off(&mut self, times: TimeRange) -> Vec<Series> {
        let mut taken = Vec::new();
        self.series.retain_mut(|Series { metric, cells }| {
            let span = Series::span(cells, times);
            if !span.is_empty() {
                taken.push(Series { metric: metric.clone(), cells: cells.drain(span).collect() });
            }
            !cells.is_empty()
        });
        taken
    }

    pub fn count(&self) -> usize {
        self.series.iter().map(|series| series.cells.len()).sum()
    }

    pub fn times(&self) -> TimeRange {
        self.series.iter().map(Series::times).fold(TimeRange::EMPTY, TimeRange::union)
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.device.len() + self.series.iter().map(Series::size).sum::<usize>()
    }
}

impl Series {
    pub fn size(&self) -> usize {
        let text: usize = self.cells.iter().map(|cell| cell.value.text_len()).sum();
        size_of::<Self>() - size_of::<Cell>() + self.metric.len() + size_of_val(&self.cells[..]) + text
    }

    /// Where the cells with a time in `times` lie.
    pub fn span(cells: &[Cell], times: TimeRange) -> std::ops::Range<usize> {
        let start = cells.partition_point(|cell| cell.time < times.first);
        start..start + cells[start..].partition_point(|cell| cell.time <= times.last)
    }

    /// Parts cells that are in order of time by their buckets.
    pub fn by_bucket(mut cells: &[Cell], width: BucketWidth) -> impl Iterator<Item = (Bucket, &[Cell])> {
        std::iter::from_fn(move || {
            let bucket = Bucket::of(cells.first()?.time, width);
            let last = bucket.times(width).last;
            Some((bucket, cells.split_off(..cells.partition_point(|cell| cell.time <= last).max(1))?))
        })
    }

    pub fn times(&self) -> TimeRange {
        match (self.cells.first(), self.cells.last()) {
            (Some(first), Some(last)) => TimeRange { first: first.time, last: last.time },
            _ => TimeRange::EMPTY,
        }
    }
}
