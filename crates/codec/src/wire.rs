//! Appending postcard values to a buffer, and taking them off its front.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A later release can read it.
    #[error("format version {0} is newer than this release reads: upgrade it")]
    Newer(u8),
    #[error("the data is malformed: {0}")]
    Malformed(&'static str),
    #[error("the data is over the limit of {limit} {unit}")]
    TooLarge { limit: usize, unit: &'static str },
}

impl From<DecodeError> for std::io::Error {
    fn from(error: DecodeError) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, error)
    }
}

#[inline]
pub fn put<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    postcard::to_extend(value, out).expect("a vector takes any value of ours");
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Bytes {
    let mut bytes = Vec::with_capacity(256);
    put(&mut bytes, value);
    bytes.into()
}

#[inline]
pub fn take<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Result<T, DecodeError> {
    let (value, rest) = postcard::take_from_bytes(input)
        .map_err(|_| DecodeError::Malformed("a field is cut short or invalid"))?;
    *input = rest;
    Ok(value)
}

pub(crate) fn take_bytes<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], DecodeError> {
    input.split_off(..len).ok_or(DecodeError::Malformed("a length points past the end"))
}

/// Takes the byte that leads every format.
pub fn take_version(input: &mut &[u8], supported: u8) -> Result<(), DecodeError> {
    match take::<u8>(input)? {
        version if version == supported => Ok(()),
        version if version > supported => Err(DecodeError::Newer(version)),
        _ => Err(DecodeError::Malformed("no such format version")),
    }
}

pub(crate) fn ensure(holds: bool, problem: &'static str) -> Result<(), DecodeError> {
    if holds { Ok(()) } else { Err(DecodeError::Malformed(problem)) }
}
