//! The token with which a node joins or a gateway enrols.
//!
//! ```text
//! prefix | base64url of zstd, with its checksum, of: version (1) | postcard: name, addresses, CA, key and certificate
//! ```
//!
//! It is a client certificate that may do nothing but ask for a real one, so even this first contact is
//! mutual TLS. The cluster holds its hash, and binds it to the first key that it is used for.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::{Authority, CertificateError, Identity, KeyAndCertificate, Purpose, SecretHash};

const VERSION: u8 = 1;
const MAX_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    /// Of nodes, as `host:port`.
    pub addresses: Vec<String>,
    pub ca: String,
    pub credential: KeyAndCertificate,
}

impl Token {
    pub const FOR_NODE: &str = "lhj_";
    pub const FOR_GATEWAY: &str = "lhg_";

    /// A token with no addresses yet, and the hash that the cluster knows it by.
    pub fn new(name: &str, issuer: &Authority, ca: &str) -> Result<(Self, SecretHash), CertificateError> {
        let credential = issuer
            .issue(&Purpose::Member { identity: &Identity::Invited { name: name.into() }, hosts: &[] })?;
        let hash = credential.fingerprint().ok_or(CertificateError::CouldNotParseCertificate)?;
        Ok((Self { name: name.into(), addresses: Vec::new(), ca: ca.into(), credential }, hash))
    }

    pub fn text(&self, prefix: &str) -> String {
        let bytes = postcard::to_vec(&(VERSION, self)).expect("a vector takes any value of ours");
        let compress = |mut zstd: zstd::bulk::Compressor<'_>| {
            zstd.include_checksum(true).and_then(|()| zstd.compress(&bytes))
        };
        let bytes = zstd::bulk::Compressor::new(19).and_then(compress).expect("zstd compresses any bytes");
        prefix.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    /// A mail or a terminal may have broken the text into lines.
    pub fn parse(text: &str, prefix: &str) -> Option<Self> {
        let text: String = text.split_whitespace().collect();
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.strip_prefix(prefix)?).ok()?;
        postcard::from_bytes(zstd::bulk::decompress(&bytes, MAX_BYTES).ok()?.strip_prefix(&[VERSION])?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_token() {
        // zstd's frame, with the bytes as they are.
        let frame = hex::decode("28b52ffd200c61000001016e0101610163016b0170").unwrap();
        let text = format!(" lhg_\n{}\n", BASE64_URL_SAFE_NO_PAD.encode(frame));
        let token = Token::parse(&text, Token::FOR_GATEWAY).unwrap();
        let Token { name, addresses, ca, credential } = Token::parse(&token.text("x"), "x").unwrap();
        assert_eq!(
            [name, addresses.concat(), ca, credential.key, credential.certificate],
            ["n", "a", "c", "k", "p"]
        );
        assert!(Token::parse(&text, Token::FOR_NODE).is_none());
        let mut mistyped = token.text("");
        mistyped.replace_range(16..17, if &mistyped[16..17] == "X" { "Y" } else { "X" });
        assert!(Token::parse(&mistyped, "").is_none());
    }
}
