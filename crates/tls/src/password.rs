//! Devices' passwords, as they are stored: `pbkdf2-sha256$ROUNDS$SALT$HASH`, the last two in hexadecimal.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use serde::{Deserialize, Serialize};

use crate::secret::random;

const SCHEME: &str = "pbkdf2-sha256";
/// For a password that a person chose. A small board takes about a third of a second for it.
const SLOW_ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PasswordHash {
    rounds: NonZeroU32,
    salt: [u8; 16],
    hash: [u8; 32],
}

impl PasswordHash {
    /// 144 random bits need no slow hash, and their 24 characters fit any device's settings page.
    pub fn generate() -> (String, Self) {
        let password = BASE64_URL_SAFE_NO_PAD.encode(random::<18>()).replace(['-', '_'], "x");
        let hash = Self::with_rounds(password.as_bytes(), NonZeroU32::MIN);
        (password, hash)
    }

    pub fn of(password: &[u8]) -> Self {
        Self::with_rounds(password, SLOW_ROUNDS)
    }

    pub fn is_slow(&self) -> bool {
        self.rounds > NonZeroU32::MIN
    }

    pub fn matches(&self, password: &[u8]) -> bool {
        pbkdf2::verify(PBKDF2_HMAC_SHA256, self.rounds, &self.salt, password, &self.hash).is_ok()
    }

    fn with_rounds(password: &[u8], rounds: NonZeroU32) -> Self {
        let (salt, mut hash) = (random(), [0; 32]);
        pbkdf2::derive(PBKDF2_HMAC_SHA256, rounds, &salt, password, &mut hash);
        Self { rounds, salt, hash }
    }
}

impl TryFrom<String> for PasswordHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = || {
            let [SCHEME, rounds, salt, hash] = text.split('$').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                rounds: rounds.parse().ok()?,
                salt: hex::FromHex::from_hex(salt).ok()?,
                hash: hex::FromHex::from_hex(hash).ok()?,
            })
        };
        parse().ok_or("this is no password's hash")
    }
}

impl From<PasswordHash> for String {
    fn from(PasswordHash { rounds, salt, hash }: PasswordHash) -> Self {
        format!("{SCHEME}${rounds}${}${}", hex::encode(salt), hex::encode(hash))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_hash() {
        let text = "pbkdf2-sha256$2$07070707070707070707070707070707$4bcf9c9869b1f51660e29c8d42a80383feb00a8ecd122970e6b847a0b8cbd29e";
        let hash = PasswordHash::try_from(text.to_owned()).unwrap();
        assert_eq!([hash.matches(b"secret"), hash.matches(b"Secret")], [true, false]);
        assert_eq!(String::from(hash), text);
    }
}
