//! The readings of one device's message, in buffers that the next message reuses.

use std::fmt::Display;
use std::ops::Range;

use jiter::{Jiter, Peek};
use longhaul_core::frame::FrameError;
use longhaul_core::{MetricName, Timestamp, Value};

use crate::scalar::{self, Scalar, Unstorable};
use crate::{WriteOptions, excerpt, trim};

/// How deep objects and arrays may nest inside one object of metrics, that one included.
pub const MAX_DEPTH: usize = 16;
/// Metrics in one object.
pub const MAX_METRICS: usize = 10_000;
/// Readings in one message.
pub const MAX_READINGS: usize = 250_000;
/// Nesting repeats a prefix in each name, so names can far outgrow the payload.
const MAX_TEXT_BYTES: usize = 8 << 20;

/// Why nothing of a payload can be stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PayloadError {
    #[error("the payload is not valid JSON: {0}")]
    Json(String),
    #[error(
        "expected a JSON object of metrics, or an array of them; a bare value goes to sensors/DEVICE/METRIC"
    )]
    NotObjects,
    #[error("expected one bare value; a JSON object of metrics goes to sensors/DEVICE")]
    NotBare,
    #[error("the payload is not UTF-8")]
    NotUtf8,
    #[error("the payload is over the limit of {0} {1}")]
    OverLimit(usize, &'static str),
    #[error(transparent)]
    Frame(#[from] FrameError),
}

#[derive(Default)]
pub struct Message {
    /// Names and text values, end to end.
    pub(crate) text: String,
    pub(crate) fields: Vec<Field>,
    pub(crate) rows: Vec<Row>,
    /// The name of the field that is being read.
    pub(crate) path: String,
    first_problem: Option<String>,
    problems: usize,
}

/// Readings that share a time.
#[derive(Clone, Debug)]
pub struct Row {
    /// `None` for the time of arrival.
    pub time: Option<Timestamp>,
    pub options: WriteOptions,
    pub(crate) fields: Range<usize>,
}

pub(crate) struct Field {
    name: Range<usize>,
    value: Value<Range<usize>>,
}

impl Message {
    /// Reads a JSON object of metrics, or an array of them. After an error the message is empty.
    pub fn read_json(&mut self, payload: &[u8], options: WriteOptions) -> Result<(), PayloadError> {
        self.clear();
        crate::json::read(self, trim(payload), options).inspect_err(|_| self.clear())
    }

    /// Reads a frame from firmware. After an error the message is empty.
    pub fn read_frame(&mut self, payload: &[u8], options: WriteOptions) -> Result<(), PayloadError> {
        self.clear();
        crate::frame::read(self, payload, options).inspect_err(|_| self.clear())
    }

    /// Reads one value of `metric`. After an error the message is empty.
    pub fn read_bare(
        &mut self,
        metric: &str,
        payload: &[u8],
        options: WriteOptions,
    ) -> Result<(), PayloadError> {
        self.clear();
        self.path.push_str(metric);
        let bare = str::from_utf8(trim(payload)).map_err(|_| PayloadError::NotUtf8)?;
        let is_whole_json = || {
            let mut json = Jiter::new(bare.as_bytes());
            json.next_skip().and_then(|()| json.finish()).is_ok()
        };
        let mut json = Jiter::new(bare.as_bytes());
        let value = match json.peek() {
            Ok(Peek::Object) => return Err(PayloadError::NotBare),
            Ok(Peek::Array) if is_whole_json() => return Err(PayloadError::NotBare),
            Ok(Peek::String) if is_whole_json() => {
                scalar::from_json(&mut json, Peek::String).map_err(|_| PayloadError::NotUtf8)?
            }
            _ => scalar::from_bare(bare),
        };
        self.push_field(value)?;
        self.end_row(0, None, options);
        Ok(())
    }

    /// Empties the message, and lets go of the buffers of an unusually large one.
    pub fn clear(&mut self) {
        if self.text.capacity() > 64 << 10 || self.fields.capacity() > 4096 {
            *self = Self::default();
        }
        self.text.clear();
        self.fields.clear();
        self.rows.clear();
        self.path.clear();
        (self.first_problem, self.problems) = (None, 0);
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// Each metric of a row with its value. The names are valid.
    #[inline]
    pub fn readings(&self, row: &Row) -> impl ExactSizeIterator<Item = (&str, Value<&str>)> {
        let text = |span: &Range<usize>| &self.text[span.clone()];
        self.fields[row.fields.clone()]
            .iter()
            .map(move |field| (text(&field.name), field.value.map_text(text)))
    }

    pub fn reading_count(&self) -> usize {
        self.fields.len()
    }

    /// The bytes of all names and text values together.
    pub fn text_len(&self) -> usize {
        self.text.len()
    }

    /// What was wrong with parts of the payload. Its other parts are in the message.
    pub fn problem(&self) -> Option<String> {
        let first = self.first_problem.as_ref()?;
        Some(if self.problems > 1 {
            format!("{first} (and {} more)", self.problems - 1)
        } else {
            first.clone()
        })
    }

    pub(crate) fn note_problem(&mut self, problem: impl FnOnce(&str) -> String) {
        self.problems += 1;
        self.first_problem.get_or_insert_with(|| problem(&self.path));
    }

    pub(crate) fn note_bad_field(&mut self, error: impl Display) {
        self.note_problem(|name| format!("{}: {error}", excerpt(name)));
    }

    /// Adds a value under the name in `path`.
    #[inline]
    pub(crate) fn push_field(&mut self, value: Scalar<'_>) -> Result<(), PayloadError> {
        match (value, MetricName::check(&self.path)) {
            (Err(Unstorable::Absent), _) => {}
            (Err(error), _) => self.note_bad_field(error),
            (_, Err(error)) => self.note_bad_field(error),
            (Ok(value), Ok(())) => {
                let mut store = |text: &str| {
                    self.text.push_str(text);
                    self.text.len() - text.len()..self.text.len()
                };
                let field = Field { name: store(&self.path), value: value.map_text(|text| store(text)) };
                self.fields.push(field);
            }
        }
        let in_row = self.fields.len() - self.rows.last().map_or(0, |row| row.fields.end);
        if in_row > MAX_METRICS {
            Err(PayloadError::OverLimit(MAX_METRICS, "metrics in an object"))
        } else if self.fields.len() > MAX_READINGS {
            Err(PayloadError::OverLimit(MAX_READINGS, "readings in a message"))
        } else if self.text.len() > MAX_TEXT_BYTES {
            Err(PayloadError::OverLimit(MAX_TEXT_BYTES, "bytes of names and text in a message"))
        } else {
            Ok(())
        }
    }

    /// Makes a row of the fields from `start` on, if there are any.
    pub(crate) fn end_row(&mut self, start: usize, time: Option<Timestamp>, options: WriteOptions) {
        if self.fields.len() > start {
            self.rows.push(Row { time, options, fields: start..self.fields.len() });
        }
    }
}
