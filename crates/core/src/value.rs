//! What a reading measures.

use core::cmp::Ordering;

use serde::{Deserialize, Serialize};

pub const MAX_TEXT_BYTES: usize = 64 * 1024;

/// A value whose text is held as `T`. Two values are equal only if they are bit for bit: `20` is not
/// `20.0`, and `0.0` is not `-0.0`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Value<T> {
    Float(f64),
    Int(i64),
    Bool(bool),
    Text(T),
}

impl<T> Value<T> {
    #[inline]
    pub fn map_text<'a, U>(&'a self, convert: impl FnOnce(&'a T) -> U) -> Value<U> {
        match self {
            Self::Float(float) => Value::Float(*float),
            Self::Int(int) => Value::Int(*int),
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Text(text) => Value::Text(convert(text)),
        }
    }

    /// `None` unless it is a number. A large integer is rounded.
    #[inline]
    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float(float) => Some(float),
            Self::Int(int) => Some(int as f64),
            Self::Bool(_) | Self::Text(_) => None,
        }
    }
}

impl<T: AsRef<str>> Value<T> {
    #[inline]
    pub fn text_len(&self) -> usize {
        if let Self::Text(text) = self { text.as_ref().len() } else { 0 }
    }
}

/// Booleans, then numbers by size, then text. Of two numbers of one size, the float is the larger.
impl<T: Ord> Ord for Value<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => a.total_cmp(b),
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Int(a), Self::Float(b)) => (*a as f64).total_cmp(b).then(Ordering::Less),
            (Self::Float(a), Self::Int(b)) => a.total_cmp(&(*b as f64)).then(Ordering::Greater),
            (Self::Bool(_), _) | (_, Self::Text(_)) => Ordering::Less,
            (_, Self::Bool(_)) | (Self::Text(_), _) => Ordering::Greater,
        }
    }
}

impl<T: Ord> PartialOrd for Value<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Ord> PartialEq for Value<T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<T: Ord> Eq for Value<T> {}

#[cfg(test)]
mod tests {
    use super::Value::*;

    #[test]
    fn values_of_all_types_have_one_order() {
        let rising = [
            Bool(false),
            Bool(true),
            Float(-1.5),
            Float(-0.0),
            Int(0),
            Float(0.0),
            Int(20),
            Float(20.0),
            Float(20.5),
            Int(i64::MAX - 1),
            Int(i64::MAX),
            Float(1e30),
            Text(""),
            Text("a"),
        ];
        for (i, a) in rising.iter().enumerate() {
            for (j, b) in rising.iter().enumerate() {
                assert_eq!(a.cmp(b), i.cmp(&j), "{a:?} against {b:?}");
            }
        }
    }
}
