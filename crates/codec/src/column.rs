//! Columns of numbers. A block has two streams, and a column lives in one or both.
//!
//! ```text
//! empty column     nothing
//! short integers   head: 0 | first | step | (difference / step) for each later value, unless step is 0
//! short floats     head: 0 | f64 LE for each value
//! long column      head: byte length (never 0);  packed: a standalone pco file
//! ```
//!
//! Numbers in the head are postcard varints. A constant column counts as short, however long it is.

use pco::data_types::Number;
use pco::{ChunkConfig, DeltaSpec, ModeSpec};

use crate::wire::{DecodeError, ensure, put, take, take_bytes};

/// Below this many values, pco's header costs more than its coding saves.
const PACK_FROM: usize = 96;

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
        let Some(&first) = values.first() else { return };
        let constant = values.iter().all(|&value| value == first);
        if !constant && values.len() >= PACK_FROM {
            return self.pack(values);
        }
        let differences = values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
        let step = if constant { 0 } else { differences.clone().map(i64::unsigned_abs).fold(0, gcd) };
        let step = i64::try_from(step).unwrap_or(1);
        put(&mut self.head, &(0u8, first, step));
        if step != 0 {
            differences.for_each(|difference| put(&mut self.head, &(difference / step)));
        }
    }

    pub(crate) fn floats(&mut self, values: &[f64]) {
        if values.len() >= PACK_FROM {
            self.pack(values);
        } else if !values.is_empty() {
            put(&mut self.head, &0u8);
            values.iter().for_each(|value| put(&mut self.head, value));
        }
    }

    fn pack<T: Number>(&mut self, values: &[T]) {
        let start = self.packed.len();
        let mut config = ChunkConfig::default();
        if self.is_hurried {
            // Most of pco's time goes into choosing these.
            config = config
                .with_compression_level(3)
                .with_mode_spec(ModeSpec::Classic)
                .with_delta_spec(DeltaSpec::TryConsecutive(1));
        }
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

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
