//! Lines in a device's message, which a route leads here.

use std::fmt::Display;

use longhaul_core::{Timestamp, Value};

use super::{Lines, NO_VALUE};
use crate::reader::Reader;
use crate::{PayloadError, excerpt, scalar};

/// Why a line gives nothing.
enum Failure {
    Line(String),
    Payload(PayloadError),
}

impl From<PayloadError> for Failure {
    fn from(error: PayloadError) -> Self {
        Self::Payload(error)
    }
}

pub(crate) fn read(reader: &mut Reader<'_>, payload: &[u8], name: &mut String) -> Result<(), PayloadError> {
    if scalar::is_absent(payload) {
        return Ok(());
    }
    let (mut lines, mut tag_list) =
        (Lines::new(str::from_utf8(payload).map_err(|_| PayloadError::NotUtf8)?), String::new());
    while lines.advance() {
        match read_line(reader, &mut lines, name, &mut tag_list) {
            Ok(time) => reader.message.end_row(time, reader.options),
            Err(Failure::Payload(error)) => return Err(error),
            Err(Failure::Line(problem)) => {
                reader.message.drop_row();
                reader.message.note_problem(format_args!("the line {}: {problem}", excerpt(lines.abandon())));
            }
        }
    }
    Ok(())
}

/// Returns the line's time.
fn read_line(
    reader: &mut Reader<'_>,
    lines: &mut Lines<'_>,
    name: &mut String,
    tag_list: &mut String,
) -> Result<Option<Timestamp>, Failure> {
    let mut head = lines.take_head().map_err(broken)?;
    reader.message.check_text_len()?;
    let template = reader.name_device(|key| head.tag(key)).map_err(broken)?;
    head.list_tags(|key| template.fields().any(|field| field == key), tag_list).map_err(broken)?;
    loop {
        let field = lines.take_field().map_err(broken)?;
        head.name(&field, name);
        if reader.route.fields.wants(name) {
            name.push_str(tag_list);
            match field.value() {
                Some(value) => reader.message.push_field(name, value)?,
                None => reader.message.note_bad_field(name, NO_VALUE),
            }
        }
        if field.is_last {
            break;
        }
    }
    match lines.take_rest() {
        "" => Ok(None),
        time => reader.time("time", Value::Text(time)).map_err(broken),
    }
}

#[cold]
fn broken(problem: impl Display) -> Failure {
    Failure::Line(problem.to_string())
}
