//! JSON payloads: an object of metrics, or an array of them.

use std::fmt::Write;

use jiter::{Jiter, JiterError, Peek};
use longhaul_core::{MAX_NAME_BYTES, Value};

use crate::WriteOptions;
use crate::message::{MAX_DEPTH, PayloadError};
use crate::reader::Reader;
use crate::routes::Sources;
use crate::scalar::{self, Scalar, Unstorable};
use crate::time::TimeError;

const NOT_OBJECTS: &str = "expected a JSON object of metrics, or an array of them";

impl From<JiterError> for PayloadError {
    #[cold]
    fn from(error: JiterError) -> Self {
        Self::Json(error.to_string())
    }
}

pub(crate) fn read(reader: &mut Reader<'_>, payload: &[u8], path: &mut String) -> Result<(), PayloadError> {
    mending_floats(reader, payload, |reader, payload| read_whole(reader, payload, path))
}

fn read_whole(reader: &mut Reader<'_>, payload: &[u8], path: &mut String) -> Result<(), PayloadError> {
    if !reader.route.is_keyed && reader.route.picks.is_empty() {
        reader.name_device(|_| None)?;
    }
    if scalar::is_absent(payload) {
        return Ok(());
    }
    let json = &mut Jiter::new(payload).with_allow_inf_nan();
    if reader.route.is_keyed {
        let mut key = json.next_object()?.map(str::to_owned);
        while let Some(name) = &key {
            let sources = Sources { key: name, ..reader.sources };
            read_rows(&mut Reader { message: reader.message, sources, ..*reader }, json, path)?;
            key = json.next_key()?.map(str::to_owned);
        }
    } else {
        read_rows(reader, json, path)?;
    }
    Ok(json.finish()?)
}

fn read_rows(reader: &mut Reader<'_>, json: &mut Jiter<'_>, path: &mut String) -> Result<(), PayloadError> {
    let mut read_one = |json: &mut Jiter<'_>, peek, is_whole: bool| {
        if peek == Peek::Object {
            return read_row(reader, json, path);
        }
        if scalar::from_json(json, peek)? != Err(Unstorable::Absent) {
            let misfit = reader.misfit(NOT_OBJECTS);
            if is_whole && !reader.route.is_keyed {
                return Err(misfit);
            }
            reader.message.note_problem(misfit);
        }
        Ok(())
    };
    let peek = json.peek()?;
    if peek != Peek::Array {
        return read_one(json, peek, true);
    }
    let mut element = json.known_array()?;
    while let Some(peek) = element {
        read_one(json, peek, false)?;
        element = json.array_step()?;
    }
    Ok(())
}

fn read_row(reader: &mut Reader<'_>, json: &mut Jiter<'_>, path: &mut String) -> Result<(), PayloadError> {
    let (route, mut stem) = (reader.route, String::new());
    if route.looks_ahead() && !name_row(reader, &mut json.clone(), path, &mut stem)? {
        return Ok(json.known_skip(Peek::Object)?);
    }
    let (mut options, mut is_sound, mut has_root) = (reader.options, true, route.roots.is_empty());
    // The best time field so far, by its place in the route's list.
    let mut time_field = None::<(usize, Result<Value<String>, Unstorable>)>;
    let rank_of = |path: &str| route.time.iter().position(|field| field == path);
    let option_of = |path: &str| path.strip_prefix('_').and_then(WriteOptions::canonical);
    let enters = |path: &str, peek| {
        option_of(path).is_none() && (peek == Peek::Object || rank_of(path).is_none()) && route.leads_on(path)
    };
    let stem_len = stem.len();
    let mut push = |reader: &mut Reader<'_>, path: &str, value: Scalar<'_>| {
        if route.is_plain {
            return reader.message.push_field(path, value);
        }
        let Some(mut name) = route.under_root(path) else { return Ok(()) };
        has_root = true;
        if stem_len > 0 {
            stem.truncate(stem_len);
            stem.extend([if name.is_empty() { "" } else { "." }, name]);
            name = &stem;
        }
        if !route.fields.wants(name) || route.picks.iter().any(|pick| pick == path) {
            return Ok(());
        }
        reader.message.push_field(name, route.refine(name, value))
    };
    path.clear();
    walk(json, Peek::Object, path, 0, &enters, &mut |path, value| {
        if let Some(rank) = rank_of(path) {
            if route.refine("", value) == Err(Unstorable::Absent) {
                return Ok(());
            }
            let mut other =
                time_field.replace((rank, value.map(|value| value.map_text(|&text| text.into()))));
            if other.as_ref().is_some_and(|(other, _)| *other < rank) {
                std::mem::swap(&mut other, &mut time_field);
            }
            let Some((rank, value)) = &other else { return Ok(()) };
            push(reader, &route.time[*rank], borrowed(value))
        } else if let Some(option) = option_of(path) {
            if let Err(problem) = set_option(&mut options, option, value) {
                is_sound = false;
                reader.message.note_problem(format_args!("_{problem}"));
            }
            Ok(())
        } else {
            push(reader, path, value)
        }
    })?;
    if !has_root && !route.roots.iter().any(String::is_empty) {
        reader.message.note_problem(reader.misfit(format_args!("there is no {}", route.roots[0])));
    }
    let time = time_field.map_or(Ok(None), |(rank, value)| {
        let name = &route.time[rank];
        let time =
            borrowed(&value).map_err(|_| TimeError::Unreadable).and_then(|time| reader.time(name, time));
        time.map_err(|error| reader.message.note_problem(format_args!("{name}: {error}")))
    });
    match time {
        Ok(time) if is_sound => reader.message.end_row(time, options),
        // Stored at another time or level than the device asked for, they would be wrong.
        _ => reader.message.drop_row(),
    }
    Ok(())
}

/// Why reading ahead ends early.
enum Stop {
    AllFound,
    Failed(PayloadError),
}

impl<E: Into<PayloadError>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Reads ahead for the fields that the route goes by, and names the row's device and the stem of its metrics.
/// `false` if the row is to be skipped.
fn name_row(
    reader: &mut Reader<'_>,
    json: &mut Jiter<'_>,
    path: &mut String,
    stem: &mut String,
) -> Result<bool, PayloadError> {
    let picks = &reader.route.picks;
    let mut picked = vec![None::<String>; picks.len()];
    if !picks.is_empty() {
        path.clear();
        let enters = |path: &str, _| picks.iter().any(|pick| pick.starts_with(path));
        let walked = walk(json, Peek::Object, path, 0, &enters, &mut |path, value| {
            if let Some(place) = picks.iter().position(|pick| pick == path) {
                picked[place] = value.ok().map(|value| match value {
                    Value::Text(text) => text.trim().into(),
                    Value::Int(int) => int.to_string(),
                    Value::Float(float) => float.to_string(),
                    Value::Bool(bool) => bool.to_string(),
                });
            }
            if picked.iter().all(Option::is_some) { Err(Stop::AllFound) } else { Ok(()) }
        });
        if let Err(Stop::Failed(error)) = walked {
            return Err(error);
        }
    }
    let field = |name: &str| picked[picks.iter().position(|pick| pick == name)?].as_deref();
    let is_met =
        |(name, allowed): (&String, &Vec<String>)| allowed.iter().any(|one| Some(&**one) == field(name));
    if !reader.route.when.iter().all(is_met) {
        reader.message.remark = Some("the route's `when` is not met");
        return Ok(false);
    }
    Ok(reader.name_part(field)?.is_some()
        && (!reader.route.has_stem()
            || reader.name_metric(field, stem).map_err(|error| reader.message.note_problem(error)).is_ok()))
}

fn set_option(options: &mut WriteOptions, option: &str, value: Scalar<'_>) -> Result<(), String> {
    match value {
        Err(Unstorable::Absent) => Ok(()),
        Ok(Value::Text(text)) => options.set(option, text),
        Ok(Value::Int(int)) => options.set(option, &int.to_string()),
        Ok(Value::Float(float)) => options.set(option, &float.to_string()),
        _ => Err(format!("{option} must be text or a number")),
    }
}

fn borrowed(value: &Result<Value<String>, Unstorable>) -> Scalar<'_> {
    value.as_ref().map(|value| value.map_text(String::as_str)).map_err(|&error| error)
}

/// Gives `leaf` each value in an object or array, under the keys and indexes that lead to it, joined with dots.
/// What it does not enter counts as one value.
fn walk<E: From<JiterError> + From<PayloadError>>(
    json: &mut Jiter<'_>,
    kind: Peek,
    path: &mut String,
    depth: usize,
    enters: &impl Fn(&str, Peek) -> bool,
    leaf: &mut impl FnMut(&str, Scalar<'_>) -> Result<(), E>,
) -> Result<(), E> {
    if depth == MAX_DEPTH {
        return Err(PayloadError::OverLimit(MAX_DEPTH, "levels of nesting").into());
    }
    if depth > 0 {
        path.push('.');
    }
    let stem_len = path.len();
    for index in 0usize.. {
        path.truncate(stem_len);
        let peek = if kind == Peek::Object {
            let Some(key) = (if index == 0 { json.known_object() } else { json.next_key() })? else { break };
            // No more of a key is taken than is needed to find it too long.
            path.push_str(&key[..key.ceil_char_boundary(MAX_NAME_BYTES + 1)]);
            json.peek()?
        } else {
            let Some(peek) = (if index == 0 { json.known_array() } else { json.array_step() })? else {
                break;
            };
            let _ = write!(path, "{index}");
            peek
        };
        if (peek == Peek::Object || peek == Peek::Array) && enters(path, peek) {
            walk(json, peek, path, depth + 1, enters, leaf)?;
        } else {
            leaf(path, scalar::from_json(json, peek)?)?;
        }
    }
    Ok(())
}

/// Firmware that prints its JSON writes `nan` and `inf`, and such a field must not cost the others.
#[inline]
pub(crate) fn mending_floats(
    reader: &mut Reader<'_>,
    payload: &[u8],
    mut read: impl FnMut(&mut Reader<'_>, &[u8]) -> Result<(), PayloadError>,
) -> Result<(), PayloadError> {
    let error = match read(reader, payload) {
        Err(error @ PayloadError::Json(_)) => error,
        other => return other,
    };
    let (mut mended, mut rest, mut is_quoted) = (Vec::new(), payload, false);
    while let Some(&first) = rest.first() {
        let is_word = |byte: &&u8| !is_quoted && (byte.is_ascii_alphabetic() || **byte == b'-');
        let len =
            if is_quoted && first == b'\\' { 2 } else { rest.iter().take_while(is_word).count().max(1) };
        let word;
        (word, rest) = rest.split_at(len.min(rest.len()));
        is_quoted ^= first == b'"';
        let is = |name: &[u8]| word.strip_prefix(b"-").unwrap_or(word).eq_ignore_ascii_case(name);
        mended.extend(if is(b"nan") {
            b"null"
        } else if is(b"inf") {
            &b"Infinity"[..]
        } else {
            word
        });
    }
    if mended == payload {
        return Err(error);
    }
    reader.message.drop_readings();
    read(reader, &mended)
}
