//! The three tables, and how latest and buckets follow from history.

use std::sync::LazyLock;

use longhaul_codec::{CellList, Series};
use longhaul_core::{Bucket, BucketWidth, Cell, MetricName, Stamp, Terms, Timestamp, Token, Ttl, Value};
use serde::{Deserialize, Serialize};

use crate::memtable::settle;

/// The one series that a device has in [`Table::Buckets`].
pub(crate) static BUCKET_METRIC: LazyLock<MetricName> =
    LazyLock::new(|| "bucket".parse().expect("a valid name"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Table {
    History,
    Latest,
    /// A cell at the start of each bucket that has readings. It has their highest stamp, and is kept for
    /// as long as any of them.
    Buckets,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::History, Self::Latest, Self::Buckets];

    /// The token of the partition that holds a device's cell at `time`.
    pub fn token(self, device: Token, time: Timestamp, width: BucketWidth) -> Token {
        if self == Self::History { device.in_bucket(Bucket::of(time, width)) } else { device }
    }

    /// Parts a series' cells by the tokens of their partitions.
    pub fn partitions(
        self,
        device: Token,
        cells: &[Cell],
        width: BucketWidth,
    ) -> impl Iterator<Item = (Token, &[Cell])> {
        let (by_bucket, whole) =
            if self == Self::History { (cells, None) } else { (&[][..], Some((device, cells))) };
        Series::by_bucket(by_bucket, width)
            .map(move |(bucket, cells)| (device.in_bucket(bucket), cells))
            .chain(whole)
    }
}

/// The newest cell that may be latest, kept for as long as any of the others.
pub(crate) fn latest_of(cells: &[Cell]) -> Option<Cell> {
    let eligible = || cells.iter().filter(|cell| !cell.terms.is_ahead());
    let mut newest = eligible().next_back()?.clone();
    newest.keep_until(eligible().map(Cell::lapse).max()?);
    Some(newest)
}

pub(crate) fn buckets_of(series: &[Series], width: BucketWidth) -> CellList {
    let moment = Ttl::from_seconds(1).expect("a valid TTL");
    let mut marks = CellList::new();
    for (bucket, cells) in series.iter().flat_map(|series| Series::by_bucket(&series.cells, width)) {
        let most =
            |(stamp, keep): (Stamp, Ttl), cell: &Cell| (stamp.max(cell.stamp), keep.max(cell.terms.keep()));
        let ((stamp, keep), times) = (cells.iter().fold((cells[0].stamp, moment), most), bucket.times(width));
        let terms = Terms::new(moment, moment, false)
            .kept_until(times.first, Terms::new(keep, keep, false).lapse(times.last));
        let mark = Cell { time: times.first, stamp, terms, value: Value::Bool(true) };
        match marks.last_mut() {
            Some(last) if last.time == mark.time => last.merge(&mark),
            _ => marks.push(mark),
        }
    }
    settle(&mut marks);
    marks
}
