//! From rows to readings. A row is taken whole or not at all.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use longhaul_codec::{MetricKey, Readings, ReadingsBuilder};
use longhaul_core::{Cell, Text, Value};

use super::columns::{Column, Columns};
use super::numbers;
use super::roles::{Device, Long};
use super::rows::{self, Kind, Row};
use super::times::Times;
use crate::csv::unguard;
use crate::excerpt;
use crate::scalar::{self, Scalar, Unstorable};

const BATCH_READINGS: usize = 250_000;
const BATCH_TEXT_BYTES: usize = 4 << 20;
/// Rows with no value, and bad ones, leave names behind.
const BATCH_NAMES: usize = 500_000;

#[derive(Default)]
pub(super) struct Batch {
    builder: ReadingsBuilder,
    /// By column.
    metrics: Vec<Option<MetricKey>>,
    count: usize,
    text_bytes: usize,
    values: Vec<(MetricKey, Value<Text>)>,
    joined_time: String,
}

impl Batch {
    #[inline]
    pub(super) fn add(&mut self, row: &Row, columns: &mut Columns, times: &mut Times) -> Result<(), String> {
        let is_exact = columns.long.is_some_and(|long| long.kind.is_some());
        let name_in = |column| match row.cell(column) {
            Some(cell) if cell.kind == Kind::Untyped && is_exact => unguard(row.text_of(cell)),
            Some(cell) if cell.kind == Kind::Text => row.text_of(cell).into(),
            _ => Cow::Borrowed(row.trimmed(column)),
        };
        let device = match &columns.device {
            Device::Given(name) => Cow::Borrowed(&**name),
            Device::InColumn(column) => name_in(*column),
        };
        let long = columns.long.filter(|long| row.cell(long.metric).or(row.cell(long.value)).is_some());
        let metric = long.map(|long| name_in(long.metric));
        let time = times.read(columns.time_of(row, &mut self.joined_time), || {
            FixedState::default().hash_one((&device, &metric))
        })?;
        let device = self.builder.device(&device).map_err(|error| error.to_string())?;
        self.values.clear();
        match long.zip(metric) {
            Some((long, metric)) => self.read_long(row, long, &metric, &mut columns.all)?,
            None => self.read_wide(row, &mut columns.all)?,
        }
        self.count += self.values.len();
        for (metric, value) in self.values.drain(..) {
            self.text_bytes += value.text_len();
            self.builder.push(device, metric, Cell::bare(time, value));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn is_full(&mut self) -> bool {
        if self.count == 0 && self.builder.name_count() >= BATCH_NAMES {
            *self = Self::default();
        }
        self.count >= BATCH_READINGS
            || self.text_bytes >= BATCH_TEXT_BYTES
            || self.builder.name_count() >= BATCH_NAMES
    }

    pub(super) fn finish(self) -> Readings {
        self.builder.finish()
    }

    #[inline]
    fn read_wide(&mut self, row: &Row, columns: &mut [Column]) -> Result<(), String> {
        self.metrics.resize(columns.len(), None);
        for cell in &row.cells {
            let column = &mut columns[cell.column];
            if !column.is_metric {
                continue;
            } else if column.name.is_empty() {
                column.was_left_out |= !row.trimmed(cell.column).is_empty();
            } else if let Some(value) = value_of(row, cell, column)? {
                let metric = match self.metrics[cell.column] {
                    Some(known) => known,
                    None => *self.metrics[cell.column]
                        .insert(self.builder.metric(&column.name).map_err(|error| about(column, error))?),
                };
                self.values.push((metric, value));
            }
        }
        Ok(())
    }

    #[inline]
    fn read_long(
        &mut self,
        row: &Row,
        long: Long,
        metric: &str,
        columns: &mut [Column],
    ) -> Result<(), String> {
        row.cells.iter().for_each(|cell| {
            columns[cell.column].was_left_out |= columns[cell.column].is_metric && !cell.span.is_empty()
        });
        let metric = self.builder.metric(metric).map_err(|error| error.to_string())?;
        let (Some(cell), column) = (row.cell(long.value), &mut columns[long.value]) else { return Ok(()) };
        let value = match long.kind.filter(|_| cell.kind == Kind::Untyped) {
            Some(kind) => {
                let (kind, text) = (row.trimmed(kind), unguard(row.text_of(cell)));
                let typed = typed(kind, &text)
                    .ok_or_else(|| format!("{} is not of the type {}", excerpt(&text), excerpt(kind)))?;
                scalar::storable(typed).map_err(|error| about(column, error))?
            }
            None => value_of(row, cell, column)?,
        };
        self.values.extend(value.map(|value| (metric, value)));
        Ok(())
    }
}

#[inline]
fn value_of(row: &Row, cell: &rows::Cell, column: &mut Column) -> Result<Option<Value<Text>>, String> {
    let text = row.text_of(cell);
    let value = match cell.kind {
        Kind::Text => scalar::text(text),
        _ if text.is_empty() => return Ok(None),
        _ if column.is_text => scalar::text(text.trim()),
        Kind::Literal => scalar::short_decimal(text.as_bytes()).map_or_else(|| scalar::from_bare(text), Ok),
        Kind::Untyped => {
            numbers::read(text, column.decimal_mark, column.is_numeric).ok_or_else(|| numbers::doubt(text))?
        }
    };
    match value {
        Ok(Value::Text(_)) => drop(column.first_text_line.get_or_insert(row.line)),
        Ok(_) => column.has_numbers = true,
        Err(Unstorable::Number) => {
            return Err(about(
                column,
                format!("{} is no number that can be stored. For ids, give --text", excerpt(text)),
            ));
        }
        Err(_) => {}
    }
    scalar::storable(value).map_err(|error| about(column, error))
}

/// A spreadsheet may have turned `20.0` into `20`, and `true` into `TRUE`.
#[inline]
fn typed<'a>(kind: &str, text: &'a str) -> Option<Scalar<'a>> {
    match kind {
        "float" => text.trim().parse().ok().map(scalar::float),
        "integer" => text.trim().parse().ok().map(|int| Ok(Value::Int(int))),
        "boolean" => Some(scalar::from_bare(text.trim())).filter(|flag| matches!(flag, Ok(Value::Bool(_)))),
        "text" => Some(scalar::text(text)),
        _ => None,
    }
}

#[cold]
fn about(column: &Column, problem: impl std::fmt::Display) -> String {
    format!("{}: {problem}", excerpt(&column.name))
}
