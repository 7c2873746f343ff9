//! Readings as CSV that a spreadsheet takes for data, and that `import` reads back bit for bit.
//!
//! A spreadsheet runs a cell that begins like a formula, so such text gets a `'` in front. It may be set to split
//! at `;` or tabs, where quotes do not help, so the same goes for what follows those, and line breaks.

use std::borrow::Cow;
use std::io::Write;

use longhaul_core::{Text, Timestamp, Untimed, Value};

use crate::Rfc3339;

pub const HEADER: &str = "time,device,metric,value,type\n";

const BREAKS: [char; 4] = [';', '\t', '\r', '\n'];
const GUARD: char = '\'';

/// A name, ready for any number of rows.
pub struct Name(Vec<u8>);

#[derive(Default)]
pub struct Rows {
    pub bytes: Vec<u8>,
    /// The metrics of one message share a time, which is then formatted once.
    time: Option<Timestamp>,
    formatted: Vec<u8>,
}

impl Name {
    pub fn new(name: &str) -> Self {
        let mut cell = Vec::with_capacity(name.len() + 1);
        push_text(&mut cell, name);
        cell.push(b',');
        Self(cell)
    }
}

impl Rows {
    #[inline]
    pub fn push(&mut self, time: Timestamp, device: &Name, metric: &Name, value: &Value<Text>) {
        if self.time.replace(time) != Some(time) {
            self.formatted.clear();
            let _ = match Untimed::at(time) {
                None => write!(self.formatted, "{},", Rfc3339(time)),
                Some(Untimed { boot, uptime_ms }) => {
                    write!(self.formatted, "{uptime_ms} ms into boot {boot},")
                }
            };
        }
        let out = &mut self.bytes;
        [&self.formatted, &device.0, &metric.0].into_iter().for_each(|cell| out.extend_from_slice(cell));
        match value {
            Value::Float(float) => out.extend_from_slice(zmij::Buffer::new().format(*float).as_bytes()),
            Value::Int(int) => out.extend_from_slice(itoa::Buffer::new().format(*int).as_bytes()),
            Value::Bool(flag) => out.extend_from_slice(if *flag { b"true" } else { b"false" }),
            Value::Text(text) => push_text(out, text.as_ref()),
        }
        out.extend_from_slice(match value {
            Value::Float(_) => b",float\n",
            Value::Int(_) => b",integer\n",
            Value::Bool(_) => b",boolean\n",
            Value::Text(_) => b",text\n",
        });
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
            assert_eq!(Name::new(text).0, format!("{cell},").as_bytes(), "{text:?}");
        }
    }
}
