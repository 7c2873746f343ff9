//! The records of a CSV file. A stray quote costs the line that it is on, and not the lines that it would swallow.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::FileError;
use super::input::{Input, MAX_ROW_BYTES};
use super::rows::{Cell, Kind, MAX_COLUMNS, NOT_UTF8, Row};

/// Each stray quote has what follows it read twice.
const MOST_REREAD_BYTES: usize = 256 << 20;

pub(super) struct Records {
    /// Empty while the header is being looked for, when a record may have any width.
    pub(super) names: Vec<String>,
    delimiter: u8,
    quoted: Reader,
    unquoted: Vec<u8>,
    ends: Vec<usize>,
    reread_bytes: usize,
}

impl Records {
    pub(super) fn new(delimiter: u8, names: Vec<String>) -> Self {
        let quoted = ReaderBuilder::new().delimiter(delimiter).build();
        Self {
            names,
            delimiter,
            quoted,
            unquoted: vec![0; 1024],
            ends: vec![0; MAX_COLUMNS + 1],
            reread_bytes: 0,
        }
    }

    /// Reads the record that begins with a line of `len` bytes.
    #[inline]
    pub(super) fn read(
        &mut self,
        input: &mut Input<'_>,
        len: usize,
        row: &mut Row,
    ) -> Result<Result<(), String>, FileError> {
        let line = &input.pending()[..len];
        if memchr::memchr(b'"', line).is_some() {
            return self.read_quoted(input, len, row);
        }
        let read = self.fill(row, line, memchr::memchr_iter(self.delimiter, line).chain([len]), 1);
        input.consume_in_line(len);
        Ok(read)
    }

    fn read_quoted(
        &mut self,
        input: &mut Input<'_>,
        line_len: usize,
        row: &mut Row,
    ) -> Result<Result<(), String>, FileError> {
        let (mut taken, mut written, mut cells) = (0, 0, 0);
        self.quoted.reset();
        let read = loop {
            if taken == input.pending().len() && (taken > MAX_ROW_BYTES || !input.fill()?) {
                break Err("a quote is not closed".into());
            }
            let (result, bytes_in, bytes_out, ends) = self.quoted.read_record(
                &input.pending()[taken..],
                &mut self.unquoted[written..],
                &mut self.ends[cells..],
            );
            (taken, written, cells) = (taken + bytes_in, written + bytes_out, cells + ends);
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.unquoted.resize(2 * self.unquoted.len(), 0),
                ReadRecordResult::OutputEndsFull => break Err(too_wide()),
                _ if taken > line_len + 1 && !self.closes_well(&input.pending()[..taken]) => {
                    break Err("a quote is not closed".into());
                }
                ReadRecordResult::Record | ReadRecordResult::End => {
                    break self.fill(row, &self.unquoted[..written], self.ends[..cells].iter().copied(), 0);
                }
            }
        };
        if read.is_ok() || taken <= line_len + 1 {
            input.consume(taken.max(line_len));
            return Ok(read);
        }
        self.reread_bytes += taken;
        if self.reread_bytes > MOST_REREAD_BYTES {
            return Err(FileError::Unclear(format!(
                "line {}: too many quotes are not closed. Is the file CSV?",
                row.line
            )));
        }
        input.consume_in_line(line_len);
        Ok(read.map_err(|problem| if problem == NOT_UTF8 { problem } else { "a quote is not closed".into() }))
    }

    /// Whether each quote that closes a cell is at its end. If not, it is rather another line's stray one.
    fn closes_well(&self, record: &[u8]) -> bool {
        let mut closing = memchr::memchr_iter(b'"', record).skip(1).step_by(2);
        closing.all(|place| {
            record.get(place + 1).is_none_or(|next| [b'"', b'\r', b'\n', self.delimiter].contains(next))
        })
    }

    /// `gap` bytes lie between a cell's end and the next one's start.
    #[inline]
    fn fill(
        &self,
        row: &mut Row,
        bytes: &[u8],
        ends: impl Iterator<Item = usize>,
        gap: usize,
    ) -> Result<(), String> {
        row.text.push_str(str::from_utf8(bytes).map_err(|_| NOT_UTF8)?);
        let mut start = 0;
        for (column, end) in ends.enumerate() {
            if column == MAX_COLUMNS || !row.text.is_char_boundary(end) {
                row.cells.clear();
                return Err(if column == MAX_COLUMNS { too_wide() } else { NOT_UTF8.into() });
            }
            row.cells.push(Cell { column, span: start..end, kind: Kind::Untyped });
            start = end + gap;
        }
        let (found, named) = (row.cells.len(), self.names.len());
        // Spreadsheets add empty cells at the end. Any other difference may have shifted values.
        let fits = match found {
            _ if found == named || named == 0 => return Ok(()),
            _ if found > named => row.texts().skip(named).all(str::is_empty),
            _ => self.names[found..].iter().all(String::is_empty),
        };
        if !fits {
            return Err(format!("it has {found} cells, and there are {named} columns"));
        }
        row.cells.truncate(named);
        Ok(())
    }
}

fn too_wide() -> String {
    format!("it has more than {MAX_COLUMNS} cells")
}
