//! One JSON object a line, as cells. Nested keys join with a dot, as in a device's message.

use std::fmt::Write;

use foldhash::HashMap;
use jiter::{Jiter, JiterError, Peek};

use super::input::Input;
use super::rows::{Cell, Kind, MAX_COLUMNS, NOT_UTF8, Row};
use crate::{MAX_DEPTH, excerpt};

/// Longer than any metric's name, so that the error is about that.
const MAX_PATH_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct JsonLines {
    pub(super) names: Vec<String>,
    columns: HashMap<String, usize>,
    path: String,
}

struct Problem(String);

impl From<JiterError> for Problem {
    fn from(error: JiterError) -> Self {
        Self(format!("it is not valid JSON: {error}"))
    }
}

impl JsonLines {
    pub(super) fn knowing(names: Vec<String>) -> Self {
        Self { columns: names.iter().cloned().zip(0..).collect(), names, path: String::new() }
    }

    pub(super) fn read(&mut self, input: &mut Input<'_>, len: usize, row: &mut Row) -> Result<(), String> {
        let read = match crate::trim(&input.pending()[..len]) {
            [] => Ok(()),
            line if str::from_utf8(line).is_err() => Err(NOT_UTF8.into()),
            line @ [b'{', ..] => {
                let mut json = Jiter::new(line).with_allow_inf_nan();
                self.path.clear();
                self.flatten(&mut json, Peek::Object, 0, row)
                    .and_then(|()| Ok(json.finish()?))
                    .map_err(|Problem(problem)| problem)
            }
            _ => Err("it is no JSON object".into()),
        };
        input.consume_in_line(len);
        read
    }

    fn flatten(
        &mut self,
        json: &mut Jiter<'_>,
        peek: Peek,
        depth: usize,
        row: &mut Row,
    ) -> Result<(), Problem> {
        let (stem, dot) = (self.path.len(), if depth == 0 { "" } else { "." });
        if depth > MAX_DEPTH || stem > MAX_PATH_BYTES {
            return Err(Problem(format!(
                "{} is nested more than {MAX_DEPTH} deep, or its name is too long",
                excerpt(&self.path)
            )));
        }
        match peek {
            Peek::Object => {
                let mut key = json.next_object()?;
                while let Some(name) = key {
                    self.path.truncate(stem);
                    self.path.extend([dot, name]);
                    let peek = json.peek()?;
                    self.flatten(json, peek, depth + 1, row)?;
                    key = json.next_key()?;
                }
                Ok(())
            }
            Peek::Array => {
                let (mut element, mut index) = (json.known_array()?, 0);
                while let Some(peek) = element {
                    self.path.truncate(stem);
                    let _ = write!(self.path, ".{index}");
                    self.flatten(json, peek, depth + 1, row)?;
                    (element, index) = (json.array_step()?, index + 1);
                }
                Ok(())
            }
            Peek::Null => Ok(json.known_null()?),
            Peek::String => self.push(json.known_str()?, Kind::Text, row),
            Peek::True | Peek::False => {
                self.push(if json.known_bool(peek)? { "true" } else { "false" }, Kind::Literal, row)
            }
            _ => self.push(
                str::from_utf8(json.known_number_bytes(peek)?).unwrap_or_default(),
                Kind::Literal,
                row,
            ),
        }
    }

    #[inline]
    fn push(&mut self, text: &str, kind: Kind, row: &mut Row) -> Result<(), Problem> {
        let column = match self.names.get(row.cells.len()) {
            Some(name) if *name == self.path => row.cells.len(),
            _ => self.column()?,
        };
        row.cells.push(Cell { column, span: row.text.len()..row.text.len() + text.len(), kind });
        row.text.push_str(text);
        Ok(())
    }

    fn column(&mut self) -> Result<usize, Problem> {
        if let Some(&column) = self.columns.get(&self.path) {
            return Ok(column);
        } else if self.names.len() == MAX_COLUMNS {
            return Err(Problem(format!(
                "with {}, the file has more than {MAX_COLUMNS} different keys",
                excerpt(&self.path)
            )));
        }
        self.columns.insert(self.path.clone(), self.names.len());
        self.names.push(self.path.clone());
        Ok(self.names.len() - 1)
    }
}
