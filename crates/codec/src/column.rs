//! Columns of numbers. A block has two streams, and a column lives in one or both.
//!
//! ```text
//! empty column     nothing
//! short integers   head: 0 | first | step | (difference / step) for each later value, unless step is 0
//! short floats     head: 0 | f64 LE for each value
//! long column      head: byte length (never 0);  packed: a standalone pco file
//! ```
//!
//! Numbers in the head are postcard varints. A constant column counts as short, however long it is, and so
//! do the metrics' numbers and every column of a hurried writer.

use pco::ChunkConfig;
use pco::data_types::Number;

use crate::wire::{DecodeError, ensure, put, take, take_bytes};

/// Below this many values, pco's header costs more than its coding saves.
const PACK_FROM: usize = 64;
/// Below this many values, pco gets a quarter of its usual bins. Choosing those takes time by their square, and a
/// reader builds a table for them, however short the column.
const ALL_BINS_FROM: usize = 8192;

#[derive(Default)]
pub(crate) struct ColumnWriter {
    pub(crate) is_hurried: bool,
    /// Small fields and text, which zstd compresses together.
    pub(crate) head: Vec<u8>,
    pub(crate) packed: Vec<u8>,
}

/// The head may have been decompressed, and so not live as long.
pub(crate) struct ColumnReader<'head, 'a> {
    pub(crate) head: &'head [u8],
    pub(crate) packed: &'a [u8],
}

/// A column that has been found. The costly part of reading it is left until it is wanted.
#[derive(Clone)]
pub(crate) enum Column<'a, T> {
    Constant(T, usize),
    Listed(Vec<T>),
    Packed(&'a [u8], usize),
}

impl ColumnWriter {
    pub(crate) fn integers(&mut self, values: &[i64]) {
        if self.packs(values.len()) && !is_constant(values) { self.pack(values) } else { self.list(values) }
    }

    /// As a short column, however long it is. zstd does better than pco with a pattern that repeats.
    pub(crate) fn list(&mut self, values: &[i64]) {
        let Some(&first) = values.first() else { return };
        let differences = values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
        let narrow =
            |step, difference: i64| Some(gcd(difference.unsigned_abs(), step)).filter(|&step| step != 1);
        let step = if is_constant(values) { 0 } else { differences.clone().try_fold(0, narrow).unwrap_or(1) };
        let step = i64::try_from(step).unwrap_or(1);
        put(&mut self.head, &(0u8, first, step));
        match step {
            0 => {}
            1 => differences.for_each(|difference| put(&mut self.head, &difference)),
            _ => differences.for_each(|difference| put(&mut self.head, &(difference / step))),
        }
    }

    pub(crate) fn floats(&mut self, values: &[f64]) {
        if self.packs(values.len()) {
            self.pack(values);
        } else if !values.is_empty() {
            put(&mut self.head, &0u8);
            values.iter().for_each(|value| put(&mut self.head, value));
        }
    }

    fn packs(&self, len: usize) -> bool {
        len >= PACK_FROM && !self.is_hurried
    }

    fn pack<T: Number>(&mut self, values: &[T]) {
        let start = self.packed.len();
        let level = pco::DEFAULT_COMPRESSION_LEVEL - if values.len() < ALL_BINS_FROM { 2 } else { 0 };
        let config = ChunkConfig::default().with_compression_level(level);
        pco::standalone::simple_compress_into(values, &config, &mut self.packed)
            .expect("the configuration suits any column");
        put(&mut self.head, &(self.packed.len() - start));
    }
}

impl<'a> ColumnReader<'_, 'a> {
    /// The caller bounds `count`.
    pub(crate) fn integers(&mut self, count: usize) -> Result<Column<'a, i64>, DecodeError> {
        if let Some(long) = self.long(count)? {
            return Ok(long);
        }
        let (mut last, step): (i64, i64) = take(&mut self.head)?;
        if step == 0 {
            return Ok(Column::Constant(last, count));
        }
        let mut values = vec![last; count];
        for value in &mut values[1..] {
            last = last.wrapping_add(step.wrapping_mul(take(&mut self.head)?));
            *value = last;
        }
        Ok(Column::Listed(values))
    }

    pub(crate) fn floats(&mut self, count: usize) -> Result<Column<'a, f64>, DecodeError> {
        match self.long(count)? {
            Some(long) => Ok(long),
            None => (0..count).map(|_| take(&mut self.head)).collect::<Result<_, _>>().map(Column::Listed),
        }
    }

    /// `None` for a short column, whose values follow in the head.
    fn long<T>(&mut self, count: usize) -> Result<Option<Column<'a, T>>, DecodeError> {
        if count == 0 {
            return Ok(Some(Column::Listed(Vec::new())));
        }
        let len: usize = take(&mut self.head)?;
        (len > 0)
            .then(|| take_bytes(&mut self.packed, len).map(|bytes| Column::Packed(bytes, count)))
            .transpose()
    }
}

impl<T: Number> Column<'_, T> {
    pub(crate) fn constant(&self) -> Option<T> {
        if let Self::Constant(value, _) = self { Some(*value) } else { None }
    }

    pub(crate) fn unpack(self) -> Result<Vec<T>, DecodeError> {
        match self {
            Self::Constant(value, count) => Ok(vec![value; count]),
            Self::Listed(values) => Ok(values),
            Self::Packed(bytes, count) => {
                let mut values = vec![T::default(); count];
                let progress = pco::standalone::simple_decompress_into(bytes, &mut values)
                    .map_err(|_| DecodeError::Malformed("a packed column does not decompress"))?;
                ensure(progress.n_processed == count, "a packed column is too short")?;
                Ok(values)
            }
        }
    }
}

fn is_constant(values: &[i64]) -> bool {
    values.iter().all(|&value| value == values[0])
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
