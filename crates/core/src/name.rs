//! Names, checked once when they are made. Most are short enough to lie in place, and the others are shared.

use alloc::{vec, vec::Vec};
use core::{borrow::Borrow, fmt, marker::PhantomData, ops::Deref, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smol_str::SmolStr;

use crate::{NameError, check_text};

/// Parses a name where it lies, so that reading one makes no copy first.
struct Parsing<N>(PhantomData<N>);

impl<N: FromStr<Err = NameError>> de::Visitor<'_> for Parsing<N> {
    type Value = N;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<N, E> {
        text.parse().map_err(E::custom)
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(SmolStr);

        impl $name {
            /// Says whether `text` would make a name, without allocating one.
            #[inline]
            pub fn check(text: &str) -> Result<(), NameError> {
                $check(text)
            }
        }

        impl FromStr for $name {
            type Err = NameError;

            #[inline]
            fn from_str(text: &str) -> Result<Self, NameError> {
                Self::check(text).map(|()| Self(text.into()))
            }
        }

        impl Deref for $name {
            type Target = str;

            #[inline]
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            #[inline]
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.serialize_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_str(Parsing(PhantomData))
            }
        }
    };
}

name!(
    /// Any UTF-8 text without control characters, spaces and slashes included.
    DeviceId,
    |text| check_text("device", text)
);
name!(
    /// Any UTF-8 text without control characters, spaces and slashes included.
    MetricName,
    |text| check_text("metric", text)
);
name!(
    /// A narrow name, because it also appears in file names and certificates.
    KeyspaceName,
    check_keyspace
);

impl Default for KeyspaceName {
    fn default() -> Self {
        Self("default".into())
    }
}

/// Those that a gateway may write to, its main one first. They are written with commas between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keyspaces(Vec<KeyspaceName>);

impl Keyspaces {
    pub const MOST: usize = 16;

    pub fn main(&self) -> &KeyspaceName {
        &self.0[0]
    }
}

impl Default for Keyspaces {
    fn default() -> Self {
        Self(vec![KeyspaceName::default()])
    }
}

impl Deref for Keyspaces {
    type Target = [KeyspaceName];

    fn deref(&self) -> &[KeyspaceName] {
        &self.0
    }
}

impl FromStr for Keyspaces {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let names: Vec<_> = text.split(',').map(|name| name.trim().parse()).collect::<Result<_, _>>()?;
        if names.len() <= Self::MOST { Ok(Self(names)) } else { Err(NameError::Keyspaces(Self::MOST)) }
    }
}

impl fmt::Display for Keyspaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.main())?;
        self.0[1..].iter().try_for_each(|name| write!(f, ",{name}"))
    }
}

impl Serialize for Keyspaces {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Keyspaces {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_str(Parsing(PhantomData))
    }
}

fn check_keyspace(text: &str) -> Result<(), NameError> {
    let valid = text.len() <= 48
        && text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'));
    if valid { Ok(()) } else { Err(NameError::Keyspace) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_hold_any_printable_text_up_to_the_limit() {
        assert_eq!(DeviceId::check("First floor/Büro radiator"), Ok(()));
        assert_eq!(DeviceId::check(&"x".repeat(256)), Ok(()));
        assert_eq!(DeviceId::check(&"x".repeat(257)), Err(NameError::TooLong("device")));
        assert_eq!(MetricName::check(""), Err(NameError::Empty("metric")));
        for text in ["a\nb", "a\0", "\u{9b}31m"] {
            assert_eq!(MetricName::check(text), Err(NameError::Control("metric")));
        }
    }

    #[test]
    fn keyspace_names_are_safe_in_paths() {
        assert_eq!(KeyspaceName::check("fleet_eu-2"), Ok(()));
        for text in ["", "../x", "a.b", "Fleet", "2a", &"a".repeat(49)] {
            assert_eq!(KeyspaceName::check(text), Err(NameError::Keyspace), "{text}");
        }
    }
}
