//! Single values, in JSON or bare.

use jiter::{Jiter, JiterError, Peek};
use longhaul_core::{MAX_TEXT_BYTES, Text, Value};

/// A value that can be read but not stored as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unstorable {
    /// `null` or NaN: the sender has no value. This is no error.
    #[error("there is no value")]
    Absent,
    #[error("the number fits no signed 64-bit integer or float")]
    Number,
    #[error("the text is longer than {MAX_TEXT_BYTES} bytes")]
    Text,
    #[error("expected a number, a boolean or text")]
    Nested,
    #[error("expected a number")]
    NoNumber,
}

pub(crate) type Scalar<'a> = Result<Value<&'a str>, Unstorable>;

/// `None` if the sender has no value.
#[inline]
pub(crate) fn storable(scalar: Scalar<'_>) -> Result<Option<Value<Text>>, Unstorable> {
    match scalar {
        Ok(value) => Ok(Some(value.map_text(|&text| text.into()))),
        Err(Unstorable::Absent) => Ok(None),
        Err(error) => Err(error),
    }
}

/// A value that comes with its type. `None` for NaN.
#[inline]
pub fn check_value(value: Value<&str>) -> Result<Option<Value<Text>>, Unstorable> {
    storable(match value {
        Value::Float(number) => float(number),
        Value::Text(written) => text(written),
        _ => Ok(value),
    })
}

/// A value as people type it. Double quotes make it text.
pub fn parse_value(typed: &str) -> Result<Value<Text>, Unstorable> {
    let quoted = typed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    storable(quoted.map_or_else(|| from_bare(typed), text))?.ok_or(Unstorable::Absent)
}

/// `None` if the text is no number. Digits alone make an integer, and all else a float.
#[inline]
pub(crate) fn number<T>(text: &str) -> Option<Result<Value<T>, Unstorable>> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(text.parse().map(Value::Int).map_err(|_| Unstorable::Number));
    }
    text.parse().ok().map(float)
}

#[inline]
pub(crate) fn float<T>(float: f64) -> Result<Value<T>, Unstorable> {
    match float {
        _ if float.is_finite() => Ok(Value::Float(float)),
        _ if float.is_nan() => Err(Unstorable::Absent),
        _ => Err(Unstorable::Number),
    }
}

// Returned through memory, the value stalls the caller's first read of it.
#[inline(always)]
pub(crate) fn from_json<'a>(json: &'a mut Jiter<'_>, peek: Peek) -> Result<Scalar<'a>, JiterError> {
    Ok(match peek {
        Peek::Null => json.known_null().map(|()| Err(Unstorable::Absent))?,
        Peek::True | Peek::False => Ok(Value::Bool(json.known_bool(peek)?)),
        Peek::String => text(json.known_str()?),
        Peek::Array | Peek::Object => json.known_skip(peek).map(|()| Err(Unstorable::Nested))?,
        _ => {
            let written = json.known_number_bytes(peek)?;
            let long = || str::from_utf8(written).ok().and_then(number).unwrap_or(Err(Unstorable::Number));
            short_decimal(written).map_or_else(long, Ok)
        }
    })
}

/// Most numbers, in one pass. Up to 15 digits and their power of ten are exact as floats, so the one division rounds
/// just as a full parser would.
#[inline]
pub(crate) fn short_decimal<T>(json: &[u8]) -> Option<Value<T>> {
    const TENS: [f64; 15] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let digits = json.strip_prefix(b"-").unwrap_or(json);
    digits.last().filter(|last| last.is_ascii_digit())?;
    let (mut whole, mut decimals, sign) = (0, None, if digits.len() < json.len() { -1 } else { 1 });
    for (place, &byte) in digits.iter().enumerate() {
        match byte {
            _ if place == TENS.len() => return None,
            b'0'..=b'9' => whole = whole * 10 + i64::from(byte - b'0'),
            b'.' if decimals.is_none() => decimals = Some(TENS.get(digits.len() - place - 1)?),
            _ => return None,
        }
    }
    Some(decimals.map_or(Value::Int(sign * whole), |ten| Value::Float(sign as f64 * (whole as f64 / ten))))
}

/// An unquoted payload: a number or a boolean if it reads as one, and otherwise text.
pub(crate) fn from_bare(bare: &str) -> Scalar<'_> {
    let is = |word: &str| bare.eq_ignore_ascii_case(word);
    match number(bare) {
        Some(number) => number,
        None if bare.is_empty() || is("null") => Err(Unstorable::Absent),
        None if is("true") || is("false") => Ok(Value::Bool(is("true"))),
        None => text(bare),
    }
}

/// Whether a whole payload says only that there is no value.
#[inline]
pub(crate) fn is_absent(payload: &[u8]) -> bool {
    payload.len() <= 4 && str::from_utf8(payload).is_ok_and(|bare| from_bare(bare) == Err(Unstorable::Absent))
}

/// Text as devices write values that are none. Digits with a leading zero or an exponent are rather an id.
pub(crate) fn from_quoted(quoted: &str) -> Scalar<'_> {
    let trimmed = quoted.trim();
    let digits = trimmed.strip_prefix(['-', '+']).unwrap_or(trimmed).as_bytes();
    let is_plain = !matches!(digits, [b'0', b'0'..=b'9', ..])
        && digits.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    match from_bare(trimmed) {
        Ok(number @ (Value::Int(_) | Value::Float(_))) if is_plain => Ok(number),
        word @ (Ok(Value::Bool(_)) | Err(Unstorable::Absent)) => word,
        _ => text(quoted),
    }
}

pub(crate) fn text(text: &str) -> Scalar<'_> {
    if text.len() <= MAX_TEXT_BYTES { Ok(Value::Text(text)) } else { Err(Unstorable::Text) }
}
