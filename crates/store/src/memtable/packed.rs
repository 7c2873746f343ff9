//! One device's small writes, in the order of their arrival and at about ten bytes a reading.
//!
//! ```text
//! for each cell, postcard: metric number and feed, how its time, stamp and terms differ from the last cell's, value
//! ```

use foldhash::HashMap;
use longhaul_codec::{CellList, Series, wire};
use longhaul_core::{BucketWidth, Cell, MetricName, Stamp, Terms, Text, Timestamp, Value};
use smallvec::SmallVec;

use super::Feed;
use crate::Table;
use crate::tables::{BUCKET_METRIC, buckets_of, latest_of};

/// Every read of the device unpacks up to this much.
const FULL_BYTES: usize = 4 << 10;
const MOST_CELLS_A_WRITE: usize = 128;
const USUAL_CELL_BYTES: usize = 12;
const FEEDS: [Feed; 4] =
    [Feed::Only(Table::History), Feed::Only(Table::Latest), Feed::Only(Table::Buckets), Feed::All];

/// Time, stamp and terms.
type Row = [i64; 3];
type Entry<'a> = (usize, Option<Row>, Value<&'a str>);

#[derive(Default)]
pub(super) struct Packed {
    bytes: Vec<u8>,
    last: Row,
}

#[derive(Default)]
pub(super) struct MetricNumbers {
    names: Vec<MetricName>,
    numbers: HashMap<MetricName, usize>,
}

/// A device's cells for each table. Each run is in order of time, and a metric may have several.
#[derive(Default)]
pub(crate) struct Unpacked {
    tables: [Vec<Series>; Table::ALL.len()],
}

impl Packed {
    pub(super) fn suits(series: &[Series]) -> bool {
        let weight = |cell: &Cell| 1 + cell.value.text_len() / USUAL_CELL_BYTES;
        let mut weights = series.iter().flat_map(|series| &series.cells[..]).map(weight);
        weights.try_fold(MOST_CELLS_A_WRITE, usize::checked_sub).is_some()
    }

    pub(super) fn push(
        &mut self,
        feed: Feed,
        series: &[Series],
        metrics: &mut MetricNumbers,
        bytes: &mut usize,
    ) {
        *bytes -= self.bytes.capacity();
        self.bytes
            .reserve((USUAL_CELL_BYTES * series.len()).next_power_of_two().saturating_sub(self.bytes.len()));
        let feed = if let Feed::Only(table) = feed { table as usize } else { Table::ALL.len() };
        for Series { metric, cells } in series {
            let tag = metrics.number_of(metric, bytes) * FEEDS.len() + feed;
            for Cell { time, stamp, terms, value } in cells {
                let row = [time.micros(), stamp.0.micros(), terms.to_bits().cast_signed()];
                let change = (row != self.last).then(|| [0, 1, 2].map(|i| row[i].wrapping_sub(self.last[i])));
                let entry: Entry<'_> = (tag, change, value.map_text(Text::as_ref));
                wire::put(&mut self.bytes, &entry);
                self.last = row;
            }
        }
        *bytes += self.bytes.capacity();
    }

    pub(super) fn take_if_full(&mut self, metrics: &MetricNumbers) -> Vec<(Feed, Series)> {
        // Some room is left, so that the next write seldom doubles the buffer.
        if self.bytes.len() < FULL_BYTES - FULL_BYTES / 8 {
            return Vec::new();
        }
        let runs = self.runs(metrics);
        self.bytes.clear();
        self.last = Row::default();
        runs
    }

    pub(super) fn unpack(&self, metrics: &MetricNumbers, width: BucketWidth, into: &mut Unpacked) {
        let ([history, latest, buckets], mut arrived) = (&mut into.tables, Vec::new());
        for (feed, series) in self.runs(metrics) {
            if let Some(newest) = feed.reaches(Table::Latest).then(|| latest_of(&series.cells)).flatten() {
                latest.push(Series { metric: series.metric.clone(), cells: [newest].into() });
            }
            match feed {
                Feed::All => arrived.push(series),
                Feed::Only(Table::History) => history.push(series),
                Feed::Only(Table::Latest) => {}
                Feed::Only(Table::Buckets) => buckets.push(series),
            }
        }
        if !arrived.is_empty() {
            buckets.push(Series { metric: BUCKET_METRIC.clone(), cells: buckets_of(&arrived, width) });
            history.append(&mut arrived);
        }
    }

    /// A cell that is no later than the last of its series begins a new run.
    fn runs(&self, metrics: &MetricNumbers) -> Vec<(Feed, Series)> {
        let (mut rest, mut row) = (&self.bytes[..], Row::default());
        let (mut tags, mut open, mut ended, mut place) =
            (SmallVec::<_, 16>::new(), Vec::<CellList>::with_capacity(8), Vec::new(), 0);
        while !rest.is_empty() {
            let (tag, change, value): Entry<'_> = wire::take(&mut rest).expect("it was packed here");
            row = change.map_or(row, |change| [0, 1, 2].map(|i| row[i].wrapping_add(change[i])));
            let [time, stamp] = [row[0], row[1]].map(Timestamp::from_micros);
            // Metrics mostly come round in the same order.
            place =
                (place..tags.len()).chain(0..place).find(|&place| tags[place] == tag).unwrap_or_else(|| {
                    tags.push(tag);
                    open.push(CellList::new());
                    tags.len() - 1
                });
            if open[place].last().is_some_and(|last| last.time >= time) {
                ended.push((tag, std::mem::take(&mut open[place])));
            }
            let (terms, value) =
                (Terms::from_bits(row[2].cast_unsigned()), value.map_text(|&text| text.into()));
            if open[place].len() == 1 {
                // The other series take the rest in equal parts, if it goes on as it began.
                let more = rest.len() / (tags.len() * USUAL_CELL_BYTES);
                open[place].reserve(1 + more.min(MOST_CELLS_A_WRITE));
            }
            open[place].push(Cell { time, stamp: Stamp(stamp), terms, value });
        }
        let run = |(tag, cells): (usize, CellList)| {
            (FEEDS[tag % FEEDS.len()], Series { metric: metrics.names[tag / FEEDS.len()].clone(), cells })
        };
        ended.into_iter().chain(tags.into_iter().zip(open)).map(run).collect()
    }
}

impl MetricNumbers {
    fn number_of(&mut self, metric: &MetricName, bytes: &mut usize) -> usize {
        self.numbers.get(metric).copied().unwrap_or_else(|| {
            *bytes += 4 * size_of::<MetricName>() + metric.len();
            self.numbers.insert(metric.clone(), self.names.len());
            self.names.push(metric.clone());
            self.names.len() - 1
        })
    }
}

impl Unpacked {
    pub(crate) fn runs(&self, table: Table) -> impl Iterator<Item = (&MetricName, &[Cell])> {
        self.tables[table as usize].iter().map(|series| (&series.metric, &series.cells[..]))
    }
}
