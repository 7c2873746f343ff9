//! The readings of one device's message, in buffers that the next message reuses.

use std::fmt::Display;
use std::ops::Range;

use longhaul_core::frame::FrameError;
use longhaul_core::{DeviceId, MetricName, NameError, Timestamp, Value};

use crate::scalar::{Scalar, Unstorable};
use crate::sparkplug::Lesson;
use crate::{WriteOptions, excerpt};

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
    /// It is not what its route expects.
    #[error("{0}")]
    Shape(String),
    #[error(transparent)]
    Device(#[from] NameError),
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
    /// Each device that the message speaks for. Rows are of the last so far.
    devices: Vec<Range<usize>>,
    /// The route's share of each device's name.
    pub(crate) prefix_len: usize,
    /// Room for the name of the field that is being read.
    pub(crate) path: String,
    pub(crate) lesson: Option<Box<Lesson>>,
    pub(crate) remark: Option<&'static str>,
    first_problem: Option<String>,
    problems: usize,
}

/// Readings that share a device and a time.
#[derive(Clone, Debug)]
pub struct Row {
    /// `None` for the time of arrival.
    pub time: Option<Timestamp>,
    /// What to add to the time of arrival.
    pub offset_micros: i64,
    pub options: WriteOptions,
    device: Range<usize>,
    fields: Range<usize>,
}

pub(crate) struct Field {
    name: Range<usize>,
    value: Value<Range<usize>>,
}

impl Message {
    /// Empties the message, and lets go of the buffers of an unusually large one.
    pub fn clear(&mut self) {
        if self.text.capacity() > 64 << 10 || self.fields.capacity() > 4096 {
            *self = Self::default();
        }
        self.text.clear();
        self.fields.clear();
        self.rows.clear();
        self.devices.clear();
        (self.lesson, self.remark, self.first_problem, self.problems) = (None, None, None, 0);
    }

    /// It still knows whom it speaks for.
    pub fn drop_readings(&mut self) {
        self.rows.clear();
        self.fields.clear();
        (self.lesson, self.first_problem, self.problems) = (None, None, 0);
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The name is valid.
    #[inline]
    pub fn device(&self, row: &Row) -> &str {
        &self.text[row.device.clone()]
    }

    /// The devices that it speaks for, with readings or without, less the route's prefix. One may come twice.
    pub fn speakers(&self) -> impl ExactSizeIterator<Item = &str> {
        self.devices.iter().map(|span| &self.text[span.start + self.prefix_len..span.end])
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

    /// Why a sound message gave no readings, or is timed on arrival, where that is not plain to see.
    pub fn remark(&self) -> Option<&'static str> {
        self.remark
    }

    #[cold]
    pub(crate) fn note_problem(&mut self, problem: impl Display) {
        self.problems += 1;
        self.first_problem.get_or_insert_with(|| problem.to_string());
    }

    #[cold]
    pub(crate) fn note_bad_field(&mut self, name: &str, error: impl Display) {
        self.problems += 1;
        self.first_problem.get_or_insert_with(|| format!("{}: {error}", excerpt(name)));
    }

    /// Makes the text from `start` on the device of the rows to come.
    #[inline]
    pub(crate) fn end_device(&mut self, start: usize) -> Result<(), NameError> {
        let name = &self.text[start..];
        let checked = DeviceId::check(if name.len() == self.prefix_len { "" } else { name });
        if checked.is_ok() && self.devices.last().is_none_or(|last| self.text[last.clone()] != *name) {
            self.devices.push(start..self.text.len());
        } else {
            self.text.truncate(start);
        }
        checked
    }

    #[inline(always)]
    pub(crate) fn push_field(&mut self, name: &str, value: Scalar<'_>) -> Result<(), PayloadError> {
        match (value, MetricName::check(name)) {
            (Err(Unstorable::Absent), _) => {}
            (Err(error), _) => self.note_bad_field(name, error),
            (_, Err(error)) => self.note_bad_field(name, error),
            (Ok(value), Ok(())) => {
                let mut store = |text: &str| {
                    self.text.push_str(text);
                    self.text.len() - text.len()..self.text.len()
                };
                let field = Field { name: store(name), value: value.map_text(|text| store(text)) };
                self.fields.push(field);
            }
        }
        if self.fields.len() - self.row_start() > MAX_METRICS {
            Err(PayloadError::OverLimit(MAX_METRICS, "metrics in an object"))
        } else if self.fields.len() > MAX_READINGS {
            Err(PayloadError::OverLimit(MAX_READINGS, "readings in a message"))
        } else {
            self.check_text_len()
        }
    }

    #[inline]
    pub(crate) fn check_text_len(&self) -> Result<(), PayloadError> {
        match self.text.len() {
            ..=MAX_TEXT_BYTES => Ok(()),
            _ => Err(PayloadError::OverLimit(MAX_TEXT_BYTES, "bytes of names and text in a message")),
        }
    }

    /// Makes a row of the fields since the last, if there are any.
    #[inline]
    pub(crate) fn end_row(&mut self, time: Option<Timestamp>, options: WriteOptions) {
        let fields = self.row_start()..self.fields.len();
        if !fields.is_empty() {
            let device = self.devices.last().expect("a device is named before its fields").clone();
            self.rows.push(Row { time, offset_micros: 0, options, device, fields });
        }
    }

    /// The same, for formats that date each value: neighbours of one device and time share a row.
    pub(crate) fn end_value(&mut self, time: Option<Timestamp>, offset_micros: i64, options: WriteOptions) {
        let (count, end, device) = (self.rows.len(), self.fields.len(), self.devices.last());
        match self.rows.last_mut() {
            Some(last)
                if (last.time, last.offset_micros, Some(&last.device)) == (time, offset_micros, device)
                    && end - last.fields.start <= MAX_METRICS =>
            {
                last.fields.end = end
            }
            _ => self.end_row(time, options),
        }
        self.rows[count..].iter_mut().for_each(|row| row.offset_micros = offset_micros);
    }

    /// Takes back the fields since the last row.
    pub(crate) fn drop_row(&mut self) {
        self.fields.truncate(self.row_start());
    }

    #[inline]
    fn row_start(&self) -> usize {
        self.rows.last().map_or(0, |row| row.fields.end)
    }
}
