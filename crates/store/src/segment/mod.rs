//! An immutable file of one table's cells, in order of device and time.
//!
//! ```text
//! chunk | chunk | … | footer | footer's length (u32 LE)
//!
//! chunk    postcard: a list of blocks, nearly always one
//! footer   sealed "LHSG", version 1: keyspace, bucket width, table, generation, summary, readings,
//!          Bloom filter, and for each chunk: its first and last (device, time), times, last lapse,
//!          offset, length, CRC-32
//! ```
//!
//! A busy device fills many chunks, and quiet devices share one. The Bloom filter holds the tokens of
//! the devices, and in history also those of their partitions and series.

mod writer;

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fastbloom::BloomFilter;
use longhaul_codec::{Columns, DecodeError, Readings, ReadingsBuilder, wire};
use longhaul_core::{Bucket, BucketWidth, DeviceId, KeyspaceName, Metrics, TimeRange, Timestamp, Token};
use longhaul_log::sealed::Format;
use longhaul_log::{Disk, File, is_damage};
use serde::{Deserialize, Serialize};

use crate::Table;
use crate::summary::Summary;
pub(crate) use writer::Output;

pub(crate) const EXTENSION: &str = "seg";
const FORMAT: Format = Format { magic: *b"LHSG", version: 1 };
/// Past this many buckets, one of them would give a false positive anyway.
const MOST_BUCKETS_PROBED: i64 = 16;

/// What a segment is part of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Home {
    pub(crate) keyspace: KeyspaceName,
    pub(crate) bucket: BucketWidth,
    pub(crate) table: Table,
}

#[derive(Serialize, Deserialize)]
struct Footer {
    home: Home,
    generation: u64,
    summary: Summary,
    readings: u64,
    bloom_hashes: u32,
    bloom_bits: Vec<u64>,
    chunks: Vec<Chunk>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub(crate) first: (DeviceId, Timestamp),
    pub(crate) last: (DeviceId, Timestamp),
    pub(crate) times: TimeRange,
    pub(crate) last_lapse: Timestamp,
    offset: u64,
    len: u64,
    crc: u32,
}

pub(crate) struct Segment {
    pub(crate) number: u64,
    pub(crate) home: Home,
    /// Of the newest flush that any of its cells came from.
    pub(crate) generation: u64,
    pub(crate) summary: Summary,
    pub(crate) readings: u64,
    pub(crate) bytes: u64,
    pub(crate) chunks: Vec<Chunk>,
    /// A read has met damage in it.
    pub(crate) is_suspect: AtomicBool,
    bloom: BloomFilter,
    path: PathBuf,
    /// Stays open, so that a read that is under way outlives the file's removal.
    file: Arc<dyn File>,
}

pub(crate) fn path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:010}.{EXTENSION}"))
}

pub(crate) fn number_of(name: &str, extension: &str) -> Option<u64> {
    name.strip_suffix(extension)?.strip_suffix('.')?.parse().ok()
}

/// Whether a segment has failed to open because it is damaged or missing.
pub(crate) fn is_lost(error: &io::Error) -> bool {
    is_damage(error) || error.kind() == ErrorKind::NotFound
}

impl Segment {
    pub(crate) fn open(disk: &dyn Disk, dir: &Path, number: u64) -> io::Result<Self> {
        let path = path(dir, number);
        let file: Arc<dyn File> = disk.open(&path)?.into();
        let bytes = file.size()?;
        let read_footer = || {
            let (mut len, end) = ([0; 4], bytes.checked_sub(4).ok_or_else(cut_short)?);
            file.read_at(&mut len, end)?;
            let start = end.checked_sub(u32::from_le_bytes(len).into()).ok_or_else(cut_short)?;
            let mut sealed = vec![0; (end - start) as usize];
            file.read_at(&mut sealed, start)?;
            FORMAT.unseal::<Footer>(&sealed)
        };
        let Footer { home, generation, summary, readings, bloom_hashes, bloom_bits, chunks } =
            read_footer().map_err(|error| named(&path, &error))?;
        let bloom = BloomFilter::from_vec(bloom_bits).seed(&0).hashes(bloom_hashes);
        let is_suspect = AtomicBool::new(false);
        Ok(Self { number, home, generation, summary, readings, bytes, chunks, is_suspect, bloom, path, file })
    }

    /// The same file, as if it lacked these chunks.
    pub(crate) fn without(&self, left_out: &[usize]) -> Self {
        let kept = self.chunks.iter().enumerate().filter(|(index, _)| left_out.binary_search(index).is_err());
        Self {
            home: self.home.clone(),
            chunks: kept.map(|(_, chunk)| chunk.clone()).collect(),
            is_suspect: AtomicBool::new(false),
            bloom: self.bloom.clone(),
            path: self.path.clone(),
            file: self.file.clone(),
            ..*self
        }
    }

    pub(crate) fn forget_cached(&self) {
        self.file.forget_cached();
    }

    /// `false` if the segment certainly has none of these readings.
    pub(crate) fn may_hold(&self, device: Token, metrics: &Metrics, times: TimeRange) -> bool {
        let holds = |token: Token| self.bloom.contains_hash(token.0);
        let times = times.intersection(self.summary.times);
        if times.is_empty() || !holds(device) {
            return false;
        }
        let (first, last) =
            (Bucket::of(times.first, self.home.bucket).0, Bucket::of(times.last, self.home.bucket).0);
        let in_buckets = || {
            last - first >= MOST_BUCKETS_PROBED
                || (first..=last).any(|bucket| holds(device.in_bucket(Bucket(bucket))))
        };
        let in_series =
            || metrics.0.is_empty() || metrics.0.iter().any(|metric| holds(device.of_metric(metric)));
        self.home.table != Table::History || (in_buckets() && in_series())
    }

    /// The chunks whose devices span this one.
    pub(crate) fn chunks_around(&self, device: &DeviceId) -> Range<usize> {
        let start = self.chunks.partition_point(|chunk| chunk.last.0 < *device);
        start..self.chunks.partition_point(|chunk| chunk.first.0 <= *device)
    }

    /// Of the chunks `among`, those that may hold the device's cells in `times`, each with bounds on those cells.
    pub(crate) fn chunks_of<'a>(
        &'a self,
        device: &'a DeviceId,
        times: TimeRange,
        among: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, TimeRange)> + 'a {
        let (offset, chunks) = (among.start, &self.chunks[among]);
        let start =
            offset + chunks.partition_point(|chunk| (&chunk.last.0, chunk.last.1) < (device, times.first));
        let end =
            offset + chunks.partition_point(|chunk| (&chunk.first.0, chunk.first.1) <= (device, times.last));
        (start..end).filter_map(move |index| {
            let chunk = &self.chunks[index];
            let first = if chunk.first.0 == *device { chunk.first.1 } else { chunk.times.first };
            let last = if chunk.last.0 == *device { chunk.last.1 } else { chunk.times.last };
            Some((index, TimeRange { first, last })).filter(|(_, span)| span.overlaps(times))
        })
    }

    pub(crate) fn read_chunk(&self, index: usize) -> io::Result<Readings> {
        self.with_blocks(index, |blocks| {
            if let [only] = blocks {
                return Columns::find(only)?.into_readings();
            }
            let mut whole = ReadingsBuilder::default();
            for block in blocks {
                whole.extend(Columns::find(block)?.into_readings()?);
            }
            Ok(whole.finish())
        })
    }

    pub(crate) fn with_blocks<T>(
        &self,
        index: usize,
        decode: impl FnOnce(&[&[u8]]) -> Result<T, DecodeError>,
    ) -> io::Result<T> {
        let bytes = self.checked_bytes(index).map_err(|error| with_remedy(&error))?;
        let decoded = wire::take(&mut &bytes[..]).and_then(|blocks: Vec<&[u8]>| decode(&blocks));
        decoded.map_err(|error| named(&self.path, &error.into()))
    }

    pub(crate) fn checked_bytes(&self, index: usize) -> io::Result<Vec<u8>> {
        let chunk = &self.chunks[index];
        let mut bytes = vec![0; chunk.len as usize];
        let error = match self.file.read_at(&mut bytes, chunk.offset) {
            Ok(()) if crc32fast::hash(&bytes) == chunk.crc => return Ok(bytes),
            Ok(()) => io::Error::new(ErrorKind::InvalidData, "a chunk's checksum does not match"),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => cut_short(),
            Err(error) => error,
        };
        self.is_suspect.fetch_or(is_damage(&error), Ordering::Relaxed);
        Err(named(&self.path, &error))
    }
}

fn cut_short() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the file is cut short")
}

/// All kinds of damage become [`ErrorKind::InvalidData`].
fn named(path: &Path, error: &io::Error) -> io::Error {
    let kind = if is_damage(error) { ErrorKind::InvalidData } else { error.kind() };
    let (path, cause) = (format!("{}: ", path.display()), error.to_string());
    io::Error::new(kind, format!("{path}{}", cause.trim_start_matches(&path)))
}

pub(crate) fn with_remedy(error: &io::Error) -> io::Error {
    let remedy = if is_damage(error) { ". Run `longhaul verify`" } else { "" };
    io::Error::new(error.kind(), format!("{error}{remedy}"))
}
