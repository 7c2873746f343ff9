//! Writing cells to new segments, one for each shelf that they belong on.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::sync::atomic::Ordering;

use fastbloom::BloomFilter;
use longhaul_codec::{Block, DeviceReadings, Readings, Series, wire};
use longhaul_core::{BucketWidth, DeviceId, Terms, TimeRange, Timestamp, Token};
use longhaul_log::File;
use smallvec::SmallVec;

use super::{Chunk, FORMAT, Footer, Home, Segment, path};
use crate::shelf::Shelf;
use crate::summary::Summary;
use crate::{Store, Table};

const BLOOM_FALSE_POSITIVES: f64 = 0.01;

/// The segments that one flush or merge writes to one table. Dropped unfinished, it removes them.
pub(crate) struct Output<'a> {
    store: &'a Store,
    pub(crate) home: Home,
    generation: u64,
    now: Timestamp,
    writers: BTreeMap<Shelf, Writer>,
    unfinished: Vec<u64>,
    /// Whether a deleted cell was left out.
    pub(crate) has_erased: bool,
}

struct Writer {
    number: u64,
    file: Box<dyn File>,
    len: u64,
    chunks: Vec<Chunk>,
    summary: Summary,
    readings: u64,
    tokens: Vec<u64>,
    /// The chunk that is being filled.
    pending: Readings,
    pending_bytes: usize,
}

impl<'a> Output<'a> {
    pub(crate) fn new(store: &'a Store, home: Home, generation: u64, now: Timestamp) -> Self {
        Self {
            store,
            home,
            generation,
            now,
            writers: BTreeMap::new(),
            unfinished: Vec::new(),
            has_erased: false,
        }
    }

    pub(crate) fn bucket_width(&self) -> BucketWidth {
        self.home.bucket
    }

    pub(crate) fn revised_table(&self) -> Option<Table> {
        Some(self.home.table).filter(|&table| self.has_erased || table != Table::History)
    }

    /// Takes cells that come after all earlier ones, by device and then time.
    pub(crate) fn push(&mut self, device: &DeviceId, mut series: Vec<Series>) -> io::Result<()> {
        let Home { table, bucket, .. } = self.home;
        let now = self.now;
        let shelf_at = |time, terms: Terms| Shelf::of(table, bucket, time, terms.keep(), now);
        // A shelf is one span of time for each TTL, so two ends on it put all between there too.
        let common_shelf = |series: &[Series]| {
            let times = series.iter().map(Series::times).fold(TimeRange::EMPTY, TimeRange::union);
            let terms = series.first()?.cells[0].terms;
            let is_alike = series.iter().all(|series| series.cells.iter().all(|cell| cell.terms == terms));
            Some(shelf_at(times.first, terms))
                .filter(|&shelf| is_alike && shelf == shelf_at(times.last, terms))
        };
        series.retain(|series| !series.cells.is_empty());
        if let Some(shelf) = common_shelf(&series) {
            return self.push_onto(shelf, device, series);
        }
        let mut shelved = BTreeMap::<Shelf, Vec<Series>>::new();
        for series in series {
            if let Some(shelf) = common_shelf(std::slice::from_ref(&series)) {
                shelved.entry(shelf).or_default().push(series);
                continue;
            }
            let Series { metric, cells } = series;
            for cell in cells {
                let on_shelf = shelved.entry(shelf_at(cell.time, cell.terms)).or_default();
                match on_shelf.last_mut() {
                    Some(last) if last.metric == metric => last.cells.push(cell),
                    _ => on_shelf.push(Series { metric: metric.clone(), cells: [cell].into() }),
                }
            }
        }
        shelved.into_iter().try_for_each(|(shelf, series)| self.push_onto(shelf, device, series))
    }

    fn push_onto(&mut self, shelf: Shelf, device: &DeviceId, series: Vec<Series>) -> io::Result<()> {
        let Store { disk, segment_dir, next_segment, limits, .. } = self.store;
        let writer = match self.writers.entry(shelf) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let number = next_segment.fetch_add(1, Ordering::Relaxed);
                self.unfinished.push(number);
                entry.insert(Writer::new(number, disk.create(&path(segment_dir, number))?))
            }
        };
        writer.push(&self.home, limits.chunk_bytes, DeviceReadings { device: device.clone(), series })
    }

    /// Makes the files durable. They count once the manifest lists them.
    pub(crate) fn finish(&mut self) -> io::Result<Vec<Segment>> {
        let Store { disk, segment_dir, .. } = self.store;
        let mut segments = Vec::new();
        for writer in std::mem::take(&mut self.writers).into_values() {
            let number = writer.number;
            writer.finish(&self.home, self.generation)?;
            segments.push(Segment::open(&**disk, segment_dir, number)?);
        }
        if !segments.is_empty() {
            disk.sync_dir(segment_dir)?;
        }
        Ok(segments)
    }

    /// Leaves the files in place, for a manifest that may list them.
    pub(crate) fn keep(mut self) {
        self.unfinished.clear();
    }
}

impl Drop for Output<'_> {
    fn drop(&mut self) {
        // No manifest lists these. What cannot be removed now goes at the next start.
        for &number in &self.unfinished {
            let _ = self.store.disk.remove(&path(&self.store.segment_dir, number));
        }
    }
}

impl Writer {
    fn new(number: u64, file: Box<dyn File>) -> Self {
        let (chunks, tokens, summary, pending) = Default::default();
        Self { number, file, len: 0, chunks, summary, readings: 0, tokens, pending, pending_bytes: 0 }
    }

    fn push(&mut self, home: &Home, chunk_bytes: usize, readings: DeviceReadings) -> io::Result<()> {
        // Long chunks compress best, but a reader of one quiet device decodes all its neighbours too.
        let shared_chunk_bytes = chunk_bytes / if home.table == Table::History { 8 } else { 32 };
        let same_device = self.pending.devices.last().is_some_and(|last| last.device == readings.device);
        if self.pending_bytes >= if same_device { chunk_bytes } else { shared_chunk_bytes } {
            self.write_chunk(home)?;
        }
        self.pending_bytes += readings.size();
        match self.pending.devices.last_mut().filter(|last| last.device == readings.device) {
            Some(last) => append(&mut last.series, readings.series),
            None => self.pending.devices.push(readings),
        }
        Ok(())
    }

    fn write_chunk(&mut self, home: &Home) -> io::Result<()> {
        let readings = std::mem::take(&mut self.pending);
        self.pending_bytes = 0;
        let (Some(first), Some(last)) = (readings.devices.first(), readings.devices.last()) else {
            return Ok(());
        };
        let (first, last) =
            ((first.device.clone(), first.times().first), (last.device.clone(), last.times().last));
        let mut summary = Summary::default();
        readings.series().for_each(|series| summary.add(&series.cells));
        self.summary.absorb(&summary);
        self.readings += readings.count() as u64;
        readings.devices.iter().for_each(|device| self.note_tokens(home, device));

        // The other tables are rewritten often, and their columns are too short to gain much.
        let encode = if home.table == Table::History { Block::encode } else { Block::encode_quickly };
        let blocks = readings.into_pieces().into_iter().map(|piece| encode(piece).bytes().clone());
        let mut bytes = Vec::new();
        wire::put(&mut bytes, &blocks.collect::<Vec<_>>());
        let (offset, len, crc) = (self.len, bytes.len() as u64, crc32fast::hash(&bytes));
        self.chunks.push(Chunk {
            first,
            last,
            times: summary.times,
            last_lapse: summary.lapses.last,
            offset,
            len,
            crc,
        });
        self.len += len;
        self.file.write_at(&bytes, offset)
    }

    fn note_tokens(&mut self, home: &Home, readings: &DeviceReadings) {
        let device = Token::of_device(&home.keyspace, &readings.device);
        let mut tokens = SmallVec::<_, 16>::inline([device]);
        for Series { metric, cells } in readings.series.iter().filter(|_| home.table == Table::History) {
            tokens.push(device.of_metric(metric));
            tokens.extend(Series::by_bucket(cells, home.bucket).map(|(bucket, _)| device.in_bucket(bucket)));
        }
        tokens.sort_unstable();
        tokens.dedup();
        self.tokens.extend(tokens.into_iter().map(|token| token.0));
    }

    fn finish(mut self, home: &Home, generation: u64) -> io::Result<()> {
        self.write_chunk(home)?;
        self.tokens.sort_unstable();
        self.tokens.dedup();
        let mut bloom =
            BloomFilter::with_false_pos(BLOOM_FALSE_POSITIVES).seed(&0).expected_items(self.tokens.len());
        for &token in &self.tokens {
            bloom.insert_hash(token);
        }
        let mut bytes = FORMAT.seal(&Footer {
            home: home.clone(),
            generation,
            summary: self.summary,
            readings: self.readings,
            bloom_hashes: bloom.num_hashes(),
            bloom_bits: bloom.as_slice().to_vec(),
            chunks: self.chunks,
        });
        bytes.extend((bytes.len() as u32).to_le_bytes());
        self.file.write_at(&bytes, self.len)?;
        self.file.sync()
    }
}

/// Adds later cells to a device's series. Both lists are in order of metric.
fn append(held: &mut Vec<Series>, later: Vec<Series>) {
    let known = held.len();
    for mut series in later {
        match held[..known].binary_search_by(|held| held.metric.cmp(&series.metric)) {
            Ok(index) => held[index].cells.append(&mut series.cells),
            Err(_) => held.push(series),
        }
    }
    if held.len() > known {
        held.sort_by(|a, b| a.metric.cmp(&b.metric));
    }
}
