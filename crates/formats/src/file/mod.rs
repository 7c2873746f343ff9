//! Files of readings as people have them: CSV or JSON Lines, with a column for each metric or one reading a row.
//!
//! ```text
//! input → records | json_lines → rows of cells → reading → batches
//! ```
//!
//! A sample from the file's start settles the layout, each column's role, and how times and numbers are spelled.
//! Whatever could be read in two ways is refused, with the flag that settles it.

mod columns;
mod input;
mod json_lines;
mod layout;
mod numbers;
mod reading;
mod records;
mod repeats;
mod roles;
mod rows;
mod spelling;
mod times;

use std::io::{self, Read};

use longhaul_codec::Readings;
use longhaul_core::{DeviceId, MetricName};

use crate::Zone;
use columns::Columns;
use input::Input;
use layout::Layout;
use reading::Batch;
use repeats::Repeats;
use rows::{Row, Rows};
use times::Times;
pub use {numbers::DecimalMark, times::TimeFormat};

const SAMPLE_ROWS: usize = 2000;

/// What the file does not say itself. Columns are named in any letter case.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub device: Option<DeviceId>,
    pub device_column: Option<String>,
    /// One, or a date and a time of day.
    pub time_columns: Vec<String>,
    pub metric: Option<MetricName>,
    pub metric_column: Option<String>,
    pub value_column: Option<String>,
    /// For a file with no header.
    pub columns: Vec<String>,
    pub ignored_columns: Vec<String>,
    pub text_columns: Vec<String>,
    pub time_format: Option<TimeFormat>,
    pub zone: Option<Zone>,
    pub delimiter: Option<u8>,
    pub decimal_mark: Option<DecimalMark>,
}

/// Why the file cannot be read any further.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Unclear(String),
}

/// A row of which nothing is stored.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct BadRow {
    pub line: u64,
    pub problem: String,
}

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Summary {
    pub rows: u64,
    pub bad_rows: u64,
    /// With those that a later row has replaced.
    pub readings: u64,
    pub devices: usize,
    /// Readings that have an earlier one's device, metric and time.
    pub repeated: u64,
    /// How the file was taken, where it could have been meant otherwise.
    pub notes: Vec<String>,
}

pub struct File<'a> {
    rows: Rows<'a>,
    columns: Columns,
    times: Times,
    repeats: Repeats,
    summary: Summary,
}

impl<'a> File<'a> {
    /// `again` reads the file once more, if that can be done. It is used to settle the order of day and month.
    pub fn open<R: Read>(
        reader: impl Read + 'a,
        again: impl FnOnce() -> Option<io::Result<R>>,
        options: &Options,
    ) -> Result<Self, FileError> {
        let (input, mut times) = (Input::open(reader)?, Times::new(options));
        let layout = Layout::of(input.sample(), options, &times)?;
        let (mut head, mut sample) = (layout.rows(Input::open(input.sample())?)?, Vec::new());
        let (mut row, mut first_problem) = (Row::default(), None);
        while sample.len() < SAMPLE_ROWS
            && let Some(read) = head.next(&mut row)?
        {
            match read {
                Ok(()) => sample.push(row.clone()),
                Err(problem) => drop(first_problem.get_or_insert(format!("line {}: {problem}", row.line))),
            }
        }
        if let Some(problem) = first_problem.filter(|_| sample.is_empty()) {
            return Err(FileError::Unclear(format!("no row can be read, starting with {problem}")));
        }
        let (names, columns) = (head.names().clone(), Columns::plan(head.names(), &sample, options, &times)?);
        let (mut dates, mut text) = (times::DateSurvey::default(), String::new());
        sample.iter().for_each(|row| dates.note(columns.time_of(row, &mut text), row.line));
        if times.is_order_open() && dates.has_met_any() {
            let whole = again().transpose()?;
            let has_seen_all = whole.is_some();
            if let Some(reader) = whole {
                let mut rows = layout.rows(Input::open(reader)?)?.knowing(names.clone());
                while let Some(read) = rows.next(&mut row)? {
                    read.iter().for_each(|()| dates.note(columns.time_of(&row, &mut text), row.line));
                }
            }
            times.settle_order(dates, has_seen_all).map_err(FileError::Unclear)?;
        }
        drop(head);
        let summary = Summary { notes: layout.notes(), ..Summary::default() };
        Ok(Self {
            rows: layout.rows(input)?.knowing(names),
            columns,
            times,
            repeats: Repeats::default(),
            summary,
        })
    }

    /// Later batches must be stored later, so that the later row wins.
    pub fn next_batch(&mut self, mut report: impl FnMut(BadRow)) -> Result<Option<Readings>, FileError> {
        let (mut batch, mut row) = (Batch::default(), Row::default());
        while !batch.is_full()
            && let Some(read) = self.rows.next(&mut row)?
        {
            self.columns.learn(self.rows.names());
            match read.and_then(|()| batch.add(&row, &mut self.columns, &mut self.times)) {
                Ok(()) => self.summary.rows += 1,
                Err(_) if self.rows.is_remark(&row) => {}
                Err(problem) => {
                    self.summary.bad_rows += 1;
                    report(BadRow { line: row.line, problem });
                }
            }
        }
        let mut readings = batch.finish();
        self.summary.readings += readings.count() as u64;
        self.summary.repeated += self.repeats.take_out(&mut readings);
        Ok(Some(readings).filter(|readings| !readings.devices.is_empty()))
    }

    pub fn finish(mut self) -> Summary {
        self.summary.notes.extend(self.times.notes().chain(self.columns.notes()).chain(self.repeats.note()));
        Summary { devices: self.repeats.devices(), ..self.summary }
    }
}
