//! Devices' passwords, as they are stored: `pbkdf2-sha256$ROUNDS$SALT$HASH`, the last two in hexadecimal.
//! Mosquitto's are `$6$SALT$HASH` and `$7$ROUNDS$SALT$HASH`, in Base64.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::digest::{SHA512, digest};
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256, PBKDF2_HMAC_SHA512};
use serde::{Deserialize, Serialize};

use crate::secret::random;

const SCHEME: &str = "pbkdf2-sha256";
/// For a password that a person chose. A small board takes about a third of a second for it.
const SLOW_ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PasswordHash {
    kind: Kind,
    rounds: NonZeroU32,
    salt: Box<[u8]>,
    hash: Box<[u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Own,
    MosquittoSha512,
    MosquittoPbkdf2,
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

    pub fn of_mosquitto(text: &str) -> Option<Self> {
        let (kind, rounds, salt, hash) = match text.split('$').collect::<Vec<_>>()[..] {
            ["", "6", salt, hash] => (Kind::MosquittoSha512, NonZeroU32::MIN, salt, hash),
            ["", "7", rounds, salt, hash] => (Kind::MosquittoPbkdf2, rounds.parse().ok()?, salt, hash),
            _ => return None,
        };
        let [salt, hash] = [salt, hash].map(|text| BASE64_STANDARD.decode(text).ok().map(Box::<[u8]>::from));
        Some(Self { kind, rounds, salt: salt?, hash: hash.filter(|hash| hash.len() == SHA512.output_len())? })
    }

    pub fn is_slow(&self) -> bool {
        self.rounds > NonZeroU32::MIN
    }

    pub fn matches(&self, password: &[u8]) -> bool {
        let verify =
            |algorithm| pbkdf2::verify(algorithm, self.rounds, &self.salt, password, &self.hash).is_ok();
        match self.kind {
            Kind::Own => verify(PBKDF2_HMAC_SHA256),
            Kind::MosquittoPbkdf2 => verify(PBKDF2_HMAC_SHA512),
            // Timing tells nothing of a hash whose salt is secret.
            Kind::MosquittoSha512 => {
                *digest(&SHA512, &[password, &self.salt].concat()).as_ref() == *self.hash
            }
        }
    }

    fn with_rounds(password: &[u8], rounds: NonZeroU32) -> Self {
        let (salt, mut hash) = (random::<16>(), [0; 32]);
        pbkdf2::derive(PBKDF2_HMAC_SHA256, rounds, &salt, password, &mut hash);
        Self { kind: Kind::Own, rounds, salt: salt.into(), hash: hash.into() }
    }
}

impl TryFrom<String> for PasswordHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = || {
            let [SCHEME, rounds, salt, hash] = text.split('$').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                kind: Kind::Own,
                rounds: rounds.parse().ok()?,
                salt: hex::decode(salt).ok().filter(|salt| salt.len() == 16)?.into(),
                hash: hex::decode(hash).ok().filter(|hash| hash.len() == 32)?.into(),
            })
        };
        parse().ok_or("this is no password's hash")
    }
}

impl From<PasswordHash> for String {
    /// Mosquitto's are never written.
    fn from(PasswordHash { rounds, salt, hash, .. }: PasswordHash) -> Self {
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
