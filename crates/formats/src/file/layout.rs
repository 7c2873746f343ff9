//! Telling a file's format, its separator, and where its header is.

use std::cmp::Reverse;

use super::input::Input;
use super::json_lines::JsonLines;
use super::records::Records;
use super::roles::is_time_name;
use super::rows::{Format, NOT_UTF8, Row, Rows};
use super::times::Times;
use super::{FileError, Options};
use crate::{excerpt, scalar};

const DELIMITERS: [u8; 4] = *b",;\t|";
const LOOK_AT_RECORDS: usize = 200;
/// A title may hold a date or two. More such rows are data.
const MOST_DATED_TITLES: usize = 2;

pub(super) enum Layout {
    Json,
    Csv { delimiter: u8, header: Header },
}

pub(super) struct Header {
    names: Vec<String>,
    /// The lines above the header, or above the first row if there is none.
    lines_above: u64,
    /// The line at which the rows may begin.
    first_line: u64,
}

struct Record {
    row: Row,
    has_time: bool,
    next_line: u64,
}

impl Layout {
    pub(super) fn of(sample: &[u8], options: &Options, times: &Times) -> Result<Self, FileError> {
        let unclear = |problem: &str| Err(FileError::Unclear(problem.into()));
        match crate::trim(sample) {
            [] => return unclear("it is empty"),
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, ..] => {
                return unclear("it is a spreadsheet or an archive: save it as CSV");
            }
            [0x1f, 0x8b, ..] => return unclear("it is compressed: use `zcat FILE | longhaul import -`"),
            [b'P', b'A', b'R', b'1', 0x15, ..] => {
                return unclear("it is Parquet: only CSV and JSON Lines can be imported");
            }
            [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => {
                return unclear("it is one JSON array: make it one object a line, as `jq -c '.[]'` does");
            }
            [b'{', ..] => return Ok(Self::Json),
            _ => {}
        }
        // A header that is no UTF-8 must be found all the same, or a row would be taken for it.
        let text = String::from_utf8_lossy(sample);
        let mut best: Option<((usize, usize, usize), u8, Header)> = None;
        for delimiter in options.delimiter.map_or(DELIMITERS.into(), |given| vec![given]) {
            let records = records_of(text.as_bytes(), delimiter, times)?;
            let Some(header) = find_header(&records, options) else { continue };
            let fitting = records.iter().filter(|record| {
                record.row.line >= header.first_line && record.row.cells.len() >= filled_width(&header.names)
            });
            let score = (
                fitting.clone().filter(|record| record.has_time).count(),
                filled_width(&header.names),
                fitting.count(),
            );
            if best.as_ref().is_none_or(|(best, ..)| score > *best) {
                best = Some((score, delimiter, header));
            }
        }
        let Some((_, delimiter, header)) = best else {
            let first = excerpt(text.trim_start().lines().next().unwrap_or_default());
            return unclear(&match &options.time_columns[..] {
                _ if !options.columns.is_empty() => format!(
                    "no row has a time and the {} cells that --columns names. The file begins with {first}",
                    options.columns.len()
                ),
                [] => format!(
                    "it has no header with a column of times, and begins with {first}. Name its columns in order, as in \
                     --columns time,temperature, or if it has a header, give --time-column or --delimiter"
                ),
                [name, ..] => format!("no header has a column {name:?}. The file begins with {first}"),
            });
        };
        if str::from_utf8(sample).is_err()
            && header.names.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER))
        {
            return unclear(&format!("the header, on line {}: {NOT_UTF8}", header.lines_above + 1));
        }
        Ok(Self::Csv { delimiter, header })
    }

    pub(super) fn rows<'a>(&self, mut input: Input<'a>) -> Result<Rows<'a>, FileError> {
        let Self::Csv { delimiter, header } = self else {
            return Ok(Rows { input, format: Format::Json(JsonLines::default()) });
        };
        while input.next_line()?.is_some() && input.line < header.first_line {
            input.skip_line()?;
        }
        Ok(Rows { input, format: Format::Csv(Box::new(Records::new(*delimiter, header.names.clone()))) })
    }

    pub(super) fn notes(&self) -> Vec<String> {
        match self {
            Self::Csv { header: Header { lines_above: above @ 1.., .. }, .. } => {
                vec![format!("The table begins on line {}.", above + 1)]
            }
            _ => Vec::new(),
        }
    }
}

fn records_of(sample: &[u8], delimiter: u8, times: &Times) -> Result<Vec<Record>, FileError> {
    let format = Format::Csv(Box::new(Records::new(delimiter, Vec::new())));
    let (mut rows, mut row, mut records) =
        (Rows { input: Input::open(sample)?, format }, Row::default(), Vec::new());
    while records.len() < LOOK_AT_RECORDS
        && let Some(read) = rows.next(&mut row)?
    {
        rows.input.next_line()?;
        if read.is_ok() && row.cells.len() >= 2 {
            records.push(Record {
                has_time: row.texts().any(|text| times.shape_of(text).is_some()),
                row: row.clone(),
                next_line: rows.input.line,
            });
        }
    }
    Ok(records)
}

fn find_header(records: &[Record], options: &Options) -> Option<Header> {
    let filled = |record: &Record| record.row.texts().filter(|text| !text.is_empty()).count();
    if !options.columns.is_empty() {
        let names = Vec::from_iter(options.columns.iter().map(|name| name.trim().to_owned()));
        let first = records.iter().find(|record| record.has_time && record.row.cells.len() >= names.len())?;
        // What is above is a title or the header that is being replaced, unless it holds numbers.
        let is_data = |record: &&Record| record.row.cells.len() >= names.len() && has_number(&record.row);
        let first = records
            .iter()
            .take_while(|record| record.row.line < first.row.line)
            .find(is_data)
            .unwrap_or(first);
        return Some(Header { names, lines_above: first.row.line - 1, first_line: first.row.line });
    }
    let names_time = |text: &str| {
        options
            .time_columns
            .first()
            .map_or_else(|| is_time_name(text), |given| given.trim().eq_ignore_ascii_case(text))
    };
    // A date beside the word `Date` is a title's. A long number is rather a sensor's name.
    let is_dated = |record: &Record| {
        record.has_time
            && record.row.texts().any(|text| {
                text.starts_with(|c: char| c.is_ascii_digit()) && text.contains(['-', '/', '.', ':'])
            })
    };
    let named = records
        .iter()
        .filter(|record| filled(record) >= 2 && !is_dated(record) && record.row.texts().any(names_time));
    let by_place = || {
        let is_above_data = |pair: &[Record]| {
            !pair[0].has_time
                && !has_number(&pair[0].row)
                && pair[1].has_time
                && pair[0].row.cells.len() == pair[1].row.cells.len()
                && filled(&pair[0]) + 1 >= filled(&pair[1])
        };
        let place = records.windows(2).position(is_above_data).filter(|_| options.time_columns.is_empty())?;
        (records[..place].iter().filter(|record| record.has_time).count() <= MOST_DATED_TITLES)
            .then(|| &records[place])
    };
    let header = named.min_by_key(|record| Reverse(filled(record))).or_else(by_place)?;
    let names = header.row.texts().map(|name| name.replace(['\r', '\n'], " ")).collect();
    Some(Header { names, lines_above: header.row.line - 1, first_line: header.next_line })
}

fn has_number(row: &Row) -> bool {
    row.texts().any(|text| scalar::number::<&str>(text).is_some())
}

fn filled_width(names: &[String]) -> usize {
    names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
}
