//! Printing for people.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde_json::Value;

/// Whoever read standard output has closed it.
#[derive(Debug)]
struct ReaderLeft;

impl Display for ReaderLeft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output was closed")
    }
}

/// `longhaul query … | head` is no failure.
pub fn unless_reader_left(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.is::<ReaderLeft>() { Ok(()) } else { Err(error) })
}

pub fn say(text: impl Display) -> Result<()> {
    put(format_args!("{text}\n"))
}

pub fn put(text: impl Display) -> Result<()> {
    put_bytes(text.to_string().as_bytes())
}

pub fn put_bytes(bytes: &[u8]) -> Result<()> {
    std::io::stdout().write_all(bytes).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => anyhow::Error::msg(ReaderLeft),
        _ => error.into(),
    })
}

/// One row for each object. A column is a JSON pointer, and is headed by its last name. One that
/// no row has is left out.
pub fn table(rows: &[Value], columns: &[&str]) -> Result<()> {
    let is_used = |column: &&&str| rows.is_empty() || rows.iter().any(|row| row.pointer(column).is_some());
    let columns: Vec<_> = columns.iter().filter(is_used).collect();
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(columns.iter().filter_map(|column| column.rsplit('/').next()).map(str::to_uppercase));
    table.add_rows(
        rows.iter().map(|row| columns.iter().map(|column| row.pointer(column).map(cell).unwrap_or_default())),
    );
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    say(table.trim_fmt())
}

/// A value as text that cannot steer a terminal.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text
            .chars()
            .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
            .collect(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| format!("{name}:{}", cell(value)))
            .collect::<Vec<_>>()
            .join(", "),
        _ => value.to_string(),
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}
