//! Readings as CSV that a spreadsheet takes for data, and that `import` reads back bit for bit.
//!
//! A spreadsheet runs a cell that begins like a formula, so such text gets a `'` in front. It may be set to split
//! at `;` or tabs, where quotes do not help, so the same goes for what follows those, and line breaks.

use std::borrow::Cow;
use std::io::Write;

use longhaul_codec::DeviceReadings;
use longhaul_core::{Text, Timestamp, Untimed, Value};

use crate::TimePrinter;

pub const HEADER: &str = "time,device,metric,value,type\n";

const BREAKS: [char; 4] = [';', '\t', '\r', '\n'];
const GUARD: char = '\'';

/// The names of a series, ready for any number of rows.
pub struct Names(Vec<u8>);

#[derive(Default)]
pub struct Rows {
    pub bytes: Vec<u8>,
    times: TimePrinter,
}

impl Names {
    pub fn new(device: &str, metric: &str) -> Self {
        let mut cells = Vec::with_capacity(device.len() + metric.len() + 3);
        for name in [device, metric] {
            cells.push(b',');
            push_text(&mut cells, name);
        }
        cells.push(b',');
        Self(cells)
    }
}

impl Rows {
    /// In order of time and metric.
    pub fn push_all(&mut self, DeviceReadings { device, series }: &DeviceReadings) {
        let names = Vec::from_iter(series.iter().map(|series| Names::new(device, &series.metric)));
        let mut rows = Vec::with_capacity(series.iter().map(|series| series.cells.len()).sum());
        for (series, names) in series.iter().zip(&names) {
            rows.extend(series.cells.iter().map(|cell| (cell.time, names, &cell.value)));
        }
        rows.sort_by_key(|&(time, ..)| time);
        rows.into_iter().for_each(|(time, names, value)| self.push(time, names, value));
    }

    #[inline]
    pub fn push(&mut self, time: Timestamp, names: &Names, value: &Value<Text>) {
        let out = &mut self.bytes;
        match Untimed::at(time) {
            None => out.extend_from_slice(self.times.print(time)),
            Some(Untimed { boot, uptime_ms }) => _ = write!(out, "{uptime_ms} ms into boot {boot}"),
        }
        out.extend_from_slice(&names.0);
        let mut end = |text: &str, kind: &[u8]| {
            out.extend_from_slice(text.as_bytes());
            out.extend_from_slice(kind);
        };
        match value {
            Value::Float(float) => end(zmij::Buffer::new().format(*float), b",float\n"),
            Value::Int(int) => end(itoa::Buffer::new().format(*int), b",integer\n"),
            Value::Bool(flag) => end(if *flag { "true" } else { "false" }, b",boolean\n"),
            Value::Text(text) => {
                push_text(out, text.as_ref());
                out.extend_from_slice(b",text\n");
            }
        }
    }
}

/// The text that a cell of [`Rows`] stands for.
#[inline]
pub(crate) fn unguard(cell: &str) -> Cow<'_, str> {
    if !cell.contains(GUARD) {
        return cell.into();
    }
    cell.split_inclusive(BREAKS).map(|part| part.strip_prefix(GUARD).unwrap_or(part)).collect()
}

fn push_text(out: &mut Vec<u8>, text: &str) {
    let needs_quotes =
        text.is_empty() || text.contains([',', '"']) || text.contains(BREAKS) || text.trim() != text;
    let quote = if needs_quotes { &b"\""[..] } else { b"" };
    out.extend_from_slice(quote);
    for (index, part) in text.split_inclusive(BREAKS).enumerate() {
        let is_formula = part
            .trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_formula || part.starts_with(GUARD) || (index == 0 && part.starts_with(['\t', '\r', '\n'])) {
            out.push(GUARD as u8);
        }
        for byte in part.bytes() {
            out.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b'"')));
        }
    }
    out.extend_from_slice(quote);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_reads_as_a_formula() {
        let cases = [
            ("plain-1", "plain-1"),
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "\"' @SUM(A1)\""),
            ("-5", "'-5"),
            ("'quoted'", "''quoted'"),
            ("a;=b\n+c", "\"a;'=b\n'+c\""),
            ("\t=b", "\"'\t'=b\""),
            ("a;\"=b\"", "\"a;'\"\"=b\"\"\""),
        ];
        for (text, cell) in cases {
            assert_eq!(Names::new(text, text).0, format!(",{cell},{cell},").as_bytes(), "{text:?}");
        }
    }
}
