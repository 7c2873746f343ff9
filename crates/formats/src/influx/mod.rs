//! Influx line protocol, in a device's message or in the body of a write.
//!
//! ```text
//! measurement,tag=value,… field=value,… timestamp
//! ```
//!
//! A metric is `measurement.field`, and then `,tag=value` for each tag that does not name the device, sorted.

pub(crate) mod body;
pub(crate) mod payload;

use std::borrow::Cow;

use longhaul_core::{MAX_NAME_BYTES, Value};
use smallvec::SmallVec;

use crate::scalar::{self, Scalar, Unstorable};

const NO_VALUE: &str = "expected = and a number, a boolean or quoted text";

type Tags<'a> = SmallVec<(Cow<'a, str>, Cow<'a, str>), 8>;

/// The text that is still to be read.
struct Lines<'a> {
    rest: &'a str,
    /// From the start of the current line on.
    line: &'a str,
}

struct Head<'a> {
    measurement: Cow<'a, str>,
    tags: Tags<'a>,
}

struct Field<'a> {
    key: Cow<'a, str>,
    /// `None` if there is no `=`.
    written: Option<Cow<'a, str>>,
    is_quoted: bool,
    is_last: bool,
}

impl<'a> Lines<'a> {
    fn new(text: &'a str) -> Self {
        Self { rest: text, line: text }
    }

    /// Moves to the next line that is no comment, and says whether there is one.
    fn advance(&mut self) -> bool {
        loop {
            self.rest = self.rest.trim_ascii_start();
            self.line = self.rest;
            if !self.rest.starts_with('#') {
                return !self.rest.is_empty();
            }
            self.abandon();
        }
    }

    /// Passes over the current line, whatever its quotes, and returns it.
    fn abandon(&mut self) -> &'a str {
        self.rest = self.line;
        self.take_rest()
    }

    fn take_head(&mut self) -> Result<Head<'a>, &'static str> {
        let rest = &mut self.rest;
        let (measurement, mut tags) = (take_word(rest, false), Tags::new());
        while skip(rest, ',') {
            let (key, has_value) = (take_word(rest, true), skip(rest, '='));
            tags.push((key, has_value.then(|| take_word(rest, false)).ok_or("a tag has no value")?));
        }
        *rest = rest.trim_start_matches([' ', '\t']);
        if measurement.is_empty() || rest.is_empty() || rest.starts_with(['\r', '\n']) {
            return Err("expected a measurement, a space and fields");
        }
        Ok(Head { measurement, tags })
    }

    #[inline(always)]
    fn take_field(&mut self) -> Result<Field<'a>, &'static str> {
        let rest = &mut self.rest;
        let (key, has_value) = (take_word(rest, true), skip(rest, '='));
        let is_quoted = has_value && skip(rest, '"');
        let written = if is_quoted {
            let text = take_until(rest, |byte| byte == b'"', |byte| matches!(byte, b'"' | b'\\'));
            skip(rest, '"').then_some(text).ok_or("a quote is not closed")?
        } else {
            take_word(rest, false)
        };
        Ok(Field { key, written: has_value.then_some(written), is_quoted, is_last: !skip(rest, ',') })
    }

    /// After the last field, this is the timestamp.
    fn take_rest(&mut self) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find('\n').unwrap_or(self.rest.len()));
        taken.trim_ascii()
    }
}

impl Head<'_> {
    fn tag(&self, key: &str) -> Option<&str> {
        self.tags.iter().find(|tag| tag.0 == key).map(|tag| &*tag.1)
    }

    /// Writes the end of each metric's name. Escapes keep two sets of tags from ever giving one name.
    fn list_tags(&mut self, names_device: impl Fn(&str) -> bool, list: &mut String) -> Result<(), String> {
        self.tags.retain(|(key, _)| !names_device(key));
        self.tags.sort_unstable();
        list.clear();
        for (lead, text) in self.tags.iter().flat_map(|(key, value)| [(',', key), ('=', value)]) {
            list.push(lead);
            for character in text.chars() {
                if matches!(character, ',' | '=' | '\\') {
                    list.push('\\');
                }
                list.push(character);
            }
        }
        if self.measurement.len() + list.len() > MAX_NAME_BYTES {
            return Err(format!("its tags make names of over {MAX_NAME_BYTES} bytes"));
        }
        Ok(())
    }

    /// Writes a metric's name, without its tags.
    fn name(&self, field: &Field<'_>, name: &mut String) {
        name.clear();
        name.extend([&self.measurement, ".", &field.key]);
    }
}

impl Field<'_> {
    #[inline]
    fn value(&self) -> Option<Scalar<'_>> {
        let written = self.written.as_ref()?;
        if self.is_quoted { Some(scalar::text(written)) } else { value_of(written) }
    }
}

#[inline]
fn value_of(written: &str) -> Option<Scalar<'_>> {
    let short = match written.as_bytes() {
        [digits @ .., b'i'] => scalar::short_decimal(digits).filter(|number| matches!(number, Value::Int(_))),
        digits => scalar::short_decimal(digits).filter(|number| matches!(number, Value::Float(_))),
    };
    short.map(Ok).or_else(|| uncommon_value_of(written))
}

fn uncommon_value_of(written: &str) -> Option<Scalar<'_>> {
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

#[inline]
fn skip(rest: &mut &str, character: char) -> bool {
    rest.strip_prefix(character).map(|after| *rest = after).is_some()
}

#[inline(always)]
fn take_word<'a>(rest: &mut &'a str, is_key: bool) -> Cow<'a, str> {
    let ends = |byte| matches!(byte, b',' | b' ' | b'\r' | b'\n') || (is_key && byte == b'=');
    take_until(rest, ends, |byte| matches!(byte, b',' | b' ' | b'=' | b'\\'))
}

// Returned through memory, the text stalls the caller's first read of it.
#[inline(always)]
fn take_until<'a>(
    rest: &mut &'a str,
    ends: impl Fn(u8) -> bool,
    is_escaped: impl Fn(u8) -> bool,
) -> Cow<'a, str> {
    let end = rest.bytes().position(|byte| ends(byte) || byte == b'\\').unwrap_or(rest.len());
    if rest.as_bytes().get(end) == Some(&b'\\') {
        return take_escaped(rest, ends, is_escaped);
    }
    let taken;
    (taken, *rest) = rest.split_at(end);
    taken.into()
}

#[cold]
fn take_escaped<'a>(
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
