//! A write, and its record in the commit log.
//!
//! ```text
//! version (1) | postcard: keyspace, bucket width, time of commit, highest stamp, mutation
//!
//! mutation   0, block, default TTL, time of arrival
//!            1, [table, block], [device, first and last time, stamp]
//! ```
//!
//! A replica of all partitions stores a block as it arrived, so it is never encoded a second time.

use std::collections::BTreeMap;

use bytes::Bytes;
use longhaul_codec::uplink::Outcome;
use longhaul_codec::{Block, DecodeError, DeviceReadings, Readings, Series, wire};
use longhaul_core::{
    BucketWidth, Cell, Deletion, DeviceId, KeyspaceName, MICROS_PER_SECOND, MetricName, Stamp, TimeRange,
    Timestamp, Token, Ttl,
};
use longhaul_log::Record;
use serde::{Deserialize, Serialize};

use crate::Table;
use crate::tables::{BUCKET_METRIC, buckets_of, latest_of};

const VERSION: u8 = 1;
/// Spans of history that are nearer than this count as one.
const SPAN_GAP_MICROS: i64 = 4 * MICROS_PER_SECOND;

/// What the store needs to know of a keyspace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Destination {
    pub keyspace: KeyspaceName,
    pub bucket: BucketWidth,
}

/// A write as it is sent and logged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Mutation {
    /// A writer's block, and all that its admission depends on.
    Arrived {
        block: Bytes,
        default_ttl: Ttl,
        arrival: Timestamp,
    },
    Cells {
        blocks: Vec<(Table, Bytes)>,
        deletions: Vec<(DeviceId, Deletion)>,
    },
}

/// Cells that have been admitted before, for each table.
#[derive(Debug, Default)]
pub struct Cells {
    pub tables: BTreeMap<Table, Readings>,
    pub deletions: Vec<(DeviceId, Deletion)>,
}

/// What is ready for [`crate::Store::commit`].
pub struct Write {
    pub(crate) destination: Destination,
    pub(crate) mutation: Mutation,
    pub(crate) content: Content,
    survey: Survey,
}

/// What is asked of a write again and again. It is learned in one pass, since with many devices each is slow.
#[derive(Default)]
struct Survey {
    count: usize,
    highest_stamp: Stamp,
    history_spans: Vec<TimeRange>,
}

pub(crate) enum Content {
    /// History, from which the other tables follow.
    Arrived(Readings),
    Tables(Vec<(Table, Readings)>),
}

impl Mutation {
    pub fn deletions(&self) -> &[(DeviceId, Deletion)] {
        if let Self::Cells { deletions, .. } = self { deletions } else { &[] }
    }

    pub fn encoded_size(&self) -> usize {
        self.blocks().map(Bytes::len).sum::<usize>() + size_of_val(self.deletions())
    }

    /// About how much memory it takes as a [`Write`].
    pub fn decoded_size(&self) -> usize {
        self.encoded_size() + self.blocks().filter_map(|block| Block::decoded_size(block).ok()).sum::<usize>()
    }

    fn blocks(&self) -> impl Iterator<Item = &Bytes> {
        let (one, many) = match self {
            Self::Arrived { block, .. } => (Some(block), &[][..]),
            Self::Cells { blocks, .. } => (None, &blocks[..]),
        };
        one.into_iter().chain(many.iter().map(|(_, block)| block))
    }
}

impl Cells {
    /// Takes cells that come after all earlier ones of their table, by device, metric and time.
    fn push(&mut self, table: Table, device: &DeviceId, metric: &MetricName, cells: &[Cell]) {
        let devices = &mut self.tables.entry(table).or_default().devices;
        if devices.last().is_none_or(|last| last.device != *device) {
            devices.push(DeviceReadings { device: device.clone(), series: Vec::new() });
        }
        let series = &mut devices.last_mut().expect("it was just pushed").series;
        match series.last_mut() {
            Some(last) if last.metric == *metric => last.cells.extend(cells),
            _ => series.push(Series { metric: metric.clone(), cells: cells.into() }),
        }
    }
}

impl Survey {
    fn of(content: &Content) -> Self {
        let mut survey = Self::default();
        for (table, readings) in content.tables() {
            for held in &readings.devices {
                survey.count += held.count();
                let stamps = held.series.iter().flat_map(|series| &series.cells[..]).map(|cell| cell.stamp);
                survey.highest_stamp = stamps.fold(survey.highest_stamp, Stamp::max);
                let times = held.times();
                match survey.history_spans.last_mut() {
                    _ if table != Table::History => {}
                    Some(last) if last.overlaps(times.widened(SPAN_GAP_MICROS)) => *last = last.union(times),
                    _ => survey.history_spans.push(times),
                }
            }
        }
        survey
    }
}

impl Content {
    fn tables(&self) -> impl Iterator<Item = (Table, &Readings)> {
        let (arrived, tables) = match self {
            Self::Arrived(readings) => (Some((Table::History, readings)), &[][..]),
            Self::Tables(tables) => (None, &tables[..]),
        };
        arrived.into_iter().chain(tables.iter().map(|(table, readings)| (*table, readings)))
    }
}

impl Write {
    fn new(destination: Destination, mutation: Mutation, content: Content) -> Self {
        Self { destination, mutation, survey: Survey::of(&content), content }
    }

    /// Admits a block. The outcome holds once the write is committed.
    pub fn admit(
        destination: Destination,
        block: Block,
        default_ttl: Ttl,
        arrival: Timestamp,
    ) -> (Self, Outcome) {
        let mutation = Mutation::Arrived { block: block.bytes().clone(), default_ttl, arrival };
        let mut readings = block.into_readings();
        let outcome = readings.admit(default_ttl, arrival);
        (Self::new(destination, mutation, Content::Arrived(readings)), outcome)
    }

    pub fn encode(destination: Destination, Cells { tables, deletions }: Cells) -> Self {
        let (mut blocks, mut pieces) = (Vec::new(), Vec::new());
        for (table, readings) in tables.into_iter().filter(|(_, readings)| !readings.devices.is_empty()) {
            for block in readings.into_pieces().into_iter().map(Block::encode) {
                blocks.push((table, block.bytes().clone()));
                pieces.push((table, block.into_readings()));
            }
        }
        Self::new(destination, Mutation::Cells { blocks, deletions }, Content::Tables(pieces))
    }

    pub fn decode(destination: Destination, mutation: Mutation) -> Result<Self, DecodeError> {
        match &mutation {
            Mutation::Arrived { block, default_ttl, arrival } => {
                Ok(Self::admit(destination, Block::decode(block.clone())?, *default_ttl, *arrival).0)
            }
            Mutation::Cells { blocks, .. } => {
                let decode = |(table, block): &(Table, Bytes)| {
                    Ok((*table, Block::decode(block.clone())?.into_readings()))
                };
                let content = Content::Tables(blocks.iter().map(decode).collect::<Result<_, DecodeError>>()?);
                Ok(Self::new(destination, mutation, content))
            }
        }
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    pub fn mutation(&self) -> &Mutation {
        &self.mutation
    }

    /// The devices that it adds history to.
    pub fn history(&self) -> impl Iterator<Item = &DeviceReadings> {
        self.content
            .tables()
            .filter(|(table, _)| *table == Table::History)
            .flat_map(|(_, readings)| &readings.devices)
    }

    /// How many cells it holds.
    pub fn count(&self) -> usize {
        self.survey.count
    }

    /// They cover all times that it adds history at.
    pub fn history_spans(&self) -> &[TimeRange] {
        &self.survey.history_spans
    }

    /// Each owner's share of a write that [`Self::admit`] made.
    pub fn split<O: Ord, I: Iterator<Item = O>>(&self, owners: impl Fn(Token) -> I) -> BTreeMap<O, Self> {
        let (Destination { keyspace, bucket }, mut shares) = (&self.destination, BTreeMap::<O, Cells>::new());
        for DeviceReadings { device, series } in self.history() {
            let mut give = |table, token, metric: &MetricName, cells: &[Cell]| {
                owners(token)
                    .for_each(|owner| shares.entry(owner).or_default().push(table, device, metric, cells));
            };
            let token = Token::of_device(keyspace, device);
            for Series { metric, cells } in series {
                for (token, cells) in Table::History.partitions(token, cells, *bucket) {
                    give(Table::History, token, metric, cells);
                }
                if let Some(latest) = latest_of(cells) {
                    give(Table::Latest, token, metric, &[latest]);
                }
            }
            give(Table::Buckets, token, &BUCKET_METRIC, &buckets_of(series, *bucket));
        }
        shares
            .into_iter()
            .map(|(owner, cells)| (owner, Self::encode(self.destination.clone(), cells)))
            .collect()
    }

    /// The highest stamp that is believable. One writer's wrong clock must not drag all stamps along.
    pub(crate) fn highest_stamp(&self, now: Timestamp) -> Stamp {
        let is_believable = |stamp: &Stamp| !stamp.0.is_far_ahead_of(now);
        let of_cells = Some(self.survey.highest_stamp).filter(is_believable).or_else(|| {
            let cells = self.content.tables().flat_map(|(_, readings)| readings.cells());
            cells.map(|cell| cell.stamp).filter(is_believable).max()
        });
        let of_deletions = self.mutation.deletions().iter().map(|(_, deletion)| deletion.stamp);
        of_deletions.filter(is_believable).chain(of_cells).max().unwrap_or_default()
    }

    pub(crate) fn to_record(&self, highest_stamp: Stamp, now: Timestamp) -> Record {
        let mut payload = Vec::with_capacity(self.mutation.encoded_size() + 128);
        wire::put(&mut payload, &(VERSION, &self.destination, now, highest_stamp, &self.mutation));
        Record { count: self.count() as u32, payload }
    }

    /// The write, the highest stamp so far, and the time of its commit.
    pub(crate) fn from_record(mut payload: &[u8]) -> Result<(Self, Stamp, Timestamp), DecodeError> {
        wire::take_version(&mut payload, VERSION)?;
        let (destination, now, highest_stamp, mutation) = wire::take(&mut payload)?;
        Ok((Self::decode(destination, mutation)?, highest_stamp, now))
    }
}
