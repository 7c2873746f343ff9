//! Bearer tokens. They hold 256 random bits, so a fast hash is safe to store and to compare.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::{digest, rand};
use serde::Deserialize;

pub fn new_secret() -> String {
    format!("lh_{}", BASE64_URL_SAFE_NO_PAD.encode(random::<32>()))
}

pub(crate) fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    rand::SecureRandom::fill(&rand::SystemRandom::new(), &mut bytes).expect("the kernel gives random bytes");
    bytes
}

/// A token's SHA-256. Configs hold it in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretHash(pub [u8; 32]);

impl SecretHash {
    pub fn of(secret: &(impl AsRef<[u8]> + ?Sized)) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest::digest(&digest::SHA256, secret.as_ref()).as_ref());
        Self(hash)
    }
}

impl TryFrom<String> for SecretHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let hash = hex::FromHex::from_hex(text).map(Self);
        hash.map_err(|_| "give the token's hash as 64 hexadecimal digits: `printf %s TOKEN | sha256sum`")
    }
}

impl fmt::Display for SecretHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
