//! Influx line protocol.
//!
//! ```text
//! measurement,tag=value,… field=value,… timestamp
//! ```
//!
//! A metric is `measurement.field`, and then `,tag=value` for each tag that does not name the device, sorted.

use std::borrow::Cow;

use longhaul_core::{MAX_NAME_BYTES, Timestamp, Value};
use smallvec::SmallVec;

use crate::reader::Reader;
use crate::scalar::{self, Scalar, Unstorable};
use crate::{PayloadError, excerpt};

type Tags<'a> = SmallVec<[(Cow<'a, str>, Cow<'a, str>); 8]>;

/// Why a line gives nothing.
enum Failure {
    Line(Cow<'static, str>),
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
    let (mut rest, mut tag_list) =
        (str::from_utf8(payload).map_err(|_| PayloadError::NotUtf8)?, String::new());
    while let line = rest.trim_ascii_start()
        && !line.is_empty()
    {
        rest = line;
        if !line.starts_with('#') {
            match read_line(reader, &mut rest, name, &mut tag_list) {
                Ok(time) => reader.message.end_row(time, reader.options),
                Err(Failure::Payload(error)) => return Err(error),
                Err(Failure::Line(problem)) => {
                    reader.message.drop_row();
                    rest = &line[line.find('\n').unwrap_or(line.len())..];
                    let line = excerpt(&line[..line.len() - rest.len()]);
                    reader.message.note_problem(format_args!("the line {line}: {problem}"));
                }
            }
        }
        rest = rest.split_once('\n').map_or("", |(_, next)| next);
    }
    Ok(())
}

/// Returns the line's time.
fn read_line(
    reader: &mut Reader<'_>,
    rest: &mut &str,
    name: &mut String,
    tag_list: &mut String,
) -> Result<Option<Timestamp>, Failure> {
    let broken = |problem: &'static str| Failure::Line(problem.into());
    let (measurement, mut tags) = (take_word(rest, false), Tags::new());
    while skip(rest, ',') {
        let (key, has_value) = (take_word(rest, true), skip(rest, '='));
        tags.push((key, has_value.then(|| take_word(rest, false)).ok_or(broken("a tag has no value"))?));
    }
    *rest = rest.trim_start_matches([' ', '\t']);
    if measurement.is_empty() || rest.is_empty() || rest.starts_with(['\r', '\n']) {
        return Err(broken("expected a measurement, a space and fields"));
    }
    reader.message.check_text_len()?;
    let tag = |key: &str| tags.iter().find(|tag| tag.0 == key).map(|tag| &*tag.1);
    let template = reader.name_device(tag).map_err(|error| Failure::Line(error.to_string().into()))?;
    tags.retain(|(key, _)| !template.fields().any(|field| field == key));
    tags.sort_unstable();
    list_tags(&tags, tag_list);
    if measurement.len() + tag_list.len() > MAX_NAME_BYTES {
        return Err(Failure::Line(format!("its tags make names of over {MAX_NAME_BYTES} bytes").into()));
    }
    loop {
        name.clear();
        name.extend([&measurement, ".", &take_word(rest, true)]);
        let (is_wanted, has_value) = (reader.route.fields.wants(name), skip(rest, '='));
        name.push_str(tag_list);
        let is_quoted = has_value && skip(rest, '"');
        let written = if is_quoted {
            let text = take_until(rest, |byte| byte == b'"', |byte| matches!(byte, b'"' | b'\\'));
            skip(rest, '"').then_some(text).ok_or(broken("a quote is not closed"))?
        } else {
            take_word(rest, false)
        };
        match if is_quoted { Some(scalar::text(&written)) } else { value_of(&written).filter(|_| has_value) }
        {
            _ if !is_wanted => {}
            Some(value) => reader.message.push_field(name, value)?,
            None => reader.message.note_bad_field(name, "expected = and a number, a boolean or quoted text"),
        }
        if !skip(rest, ',') {
            break;
        }
    }
    match rest[..rest.find('\n').unwrap_or(rest.len())].trim_ascii() {
        "" => Ok(None),
        time => {
            reader.time("time", Value::Text(time)).map_err(|error| Failure::Line(error.to_string().into()))
        }
    }
}

/// Escapes keep two sets of tags from ever giving one name.
fn list_tags(tags: &Tags<'_>, list: &mut String) {
    list.clear();
    for (lead, text) in tags.iter().flat_map(|(key, value)| [(',', key), ('=', value)]) {
        list.push(lead);
        for character in text.chars() {
            if matches!(character, ',' | '=' | '\\') {
                list.push('\\');
            }
            list.push(character);
        }
    }
}

fn value_of(written: &str) -> Option<Scalar<'_>> {
    match written {
        "t" | "T" => Some(Ok(Value::Bool(true))),
        "f" | "F" => Some(Ok(Value::Bool(false))),
        _ => match written.strip_suffix(['i', 'u']) {
            Some(digits) => scalar::number(digits).filter(|number| !matches!(number, Ok(Value::Float(_)))),
            // A number with no suffix is a float, even if it is whole.
            None => match written.parse::<f64>() {
                Ok(float) => Some(scalar::float(float)),
                Err(_) => Some(scalar::from_bare(written))
                    .filter(|word| matches!(word, Ok(Value::Bool(_)) | Err(Unstorable::Absent))),
            },
        },
    }
}

fn skip(rest: &mut &str, character: char) -> bool {
    rest.strip_prefix(character).map(|after| *rest = after).is_some()
}

fn take_word<'a>(rest: &mut &'a str, is_key: bool) -> Cow<'a, str> {
    let ends = |byte| matches!(byte, b',' | b' ' | b'\r' | b'\n') || (is_key && byte == b'=');
    take_until(rest, ends, |byte| matches!(byte, b',' | b' ' | b'=' | b'\\'))
}

#[inline]
fn take_until<'a>(
    rest: &mut &'a str,
    ends: impl Fn(u8) -> bool,
    is_escaped: impl Fn(u8) -> bool,
) -> Cow<'a, str> {
    let (bytes, mut unescaped, mut start, mut end) = (rest.as_bytes(), String::new(), 0, 0);
    while let Some(&byte) = bytes.get(end).filter(|&&byte| !ends(byte)) {
        if byte == b'\\' && bytes.get(end + 1).is_some_and(|&next| is_escaped(next)) {
            unescaped.push_str(&rest[start..end]);
            (start, end) = (end + 1, end + 1);
        }
        end += 1;
    }
    let last = &rest[start..end];
    *rest = &rest[end..];
    if start == 0 { last.into() } else { (unescaped + last).into() }
}
