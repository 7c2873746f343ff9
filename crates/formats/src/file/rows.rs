//! Rows of cells, whichever format they come from.

use std::ops::Range;

use super::FileError;
use super::input::{Input, MAX_ROW_BYTES};
use super::json_lines::JsonLines;
use super::records::Records;

pub(super) const MAX_COLUMNS: usize = 10_000;
pub(super) const NOT_UTF8: &str = "it is not UTF-8: name the file's encoding, as in --encoding windows-1252";

#[derive(Clone, Default)]
pub(super) struct Row {
    pub(super) line: u64,
    pub(super) text: String,
    pub(super) cells: Vec<Cell>,
}

#[derive(Clone)]
pub(super) struct Cell {
    pub(super) column: usize,
    pub(super) span: Range<usize>,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Of CSV, which has no types.
    Untyped,
    /// A JSON number or boolean.
    Literal,
    Text,
}

pub(super) struct Rows<'a> {
    pub(super) input: Input<'a>,
    pub(super) format: Format,
}

pub(super) enum Format {
    Csv(Box<Records>),
    Json(JsonLines),
}

/// `None` at the end, and otherwise whether the row can be read.
pub(super) type Next = Result<Option<Result<(), String>>, FileError>;

impl Row {
    #[inline]
    pub(super) fn text_of(&self, cell: &Cell) -> &str {
        &self.text[cell.span.clone()]
    }

    #[inline]
    pub(super) fn cell(&self, column: usize) -> Option<&Cell> {
        let in_place = self.cells.get(column).filter(|cell| cell.column == column);
        in_place.or_else(|| self.cells.iter().rfind(|cell| cell.column == column))
    }

    /// Empty if the row has no such cell.
    #[inline]
    pub(super) fn trimmed(&self, column: usize) -> &str {
        self.cell(column).map_or("", |cell| self.text_of(cell).trim())
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells.iter().map(|cell| self.text_of(cell).trim())
    }
}

impl Rows<'_> {
    /// By column. JSON's are added as they turn up.
    pub(super) fn names(&self) -> &Vec<String> {
        match &self.format {
            Format::Csv(records) => &records.names,
            Format::Json(lines) => &lines.names,
        }
    }

    /// Numbers its columns as an earlier pass over the file did.
    pub(super) fn knowing(mut self, names: Vec<String>) -> Self {
        if let Format::Json(lines) = &mut self.format {
            *lines = JsonLines::knowing(names);
        }
        self
    }

    /// Passes over rows that are empty.
    #[inline]
    pub(super) fn next(&mut self, row: &mut Row) -> Next {
        loop {
            let Some(len) = self.input.next_line()? else { return Ok(None) };
            row.line = self.input.line;
            row.text.clear();
            row.cells.clear();
            let read = match &mut self.format {
                _ if len > MAX_ROW_BYTES => self
                    .input
                    .skip_line()
                    .map(|()| Err(format!("it is longer than {MAX_ROW_BYTES} bytes")))?,
                Format::Csv(records) => records.read(&mut self.input, len, row)?,
                Format::Json(lines) => lines.read(&mut self.input, len, row),
            };
            let is_blank = row.texts().all(str::is_empty)
                && (read.is_ok() || !row.cells.is_empty() && matches!(self.format, Format::Csv(_)));
            if !is_blank {
                return Ok(Some(read));
            }
        }
    }

    /// Whether a row that gives no reading is a comment, or the header of another file that was appended.
    pub(super) fn is_remark(&self, row: &Row) -> bool {
        let (texts, Format::Csv(records)) =
            (row.texts().map(|text| text.trim_start_matches('\u{feff}')), &self.format)
        else {
            return false;
        };
        row.text.starts_with("# ") || texts.eq(&records.names)
    }
}
