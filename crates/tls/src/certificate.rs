//! What a certificate says. Nothing here verifies it.

use longhaul_core::{TimeRange, Timestamp};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::extensions::GeneralName;

use crate::{Identity, SecretHash};

#[derive(Clone, Debug)]
pub struct Certificate {
    pub common_name: Option<String>,
    pub identity: Option<Identity>,
    /// The names and addresses that it may serve as.
    pub hosts: Vec<String>,
    /// As a SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
    pub valid: TimeRange,
    pub(crate) is_self_signed: bool,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        let (mut identity, mut hosts) = (None, Vec::new());
        for name in
            parsed.subject_alternative_name().ok()?.iter().flat_map(|names| &names.value.general_names)
        {
            match *name {
                GeneralName::URI(uri) => identity = identity.or(Identity::from_uri(uri)),
                GeneralName::DNSName(host) => hosts.push(host.to_owned()),
                GeneralName::IPAddress(octets) => hosts.extend(
                    <[u8; 4]>::try_from(octets)
                        .map(std::net::IpAddr::from)
                        .or(<[u8; 16]>::try_from(octets).map(Into::into))
                        .map(|address| address.to_string()),
                ),
                _ => {}
            }
        }
        let common_name = parsed.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
        let [first, last] = [parsed.validity().not_before, parsed.validity().not_after]
            .map(|time| Timestamp::from_seconds(time.timestamp()));
        Some(Self {
            common_name: common_name.map(str::to_owned),
            identity,
            hosts,
            public_key: parsed.public_key().raw.to_vec(),
            valid: TimeRange { first, last },
            is_self_signed: parsed.subject() == parsed.issuer(),
        })
    }

    /// The first of a chain.
    pub fn from_pem(pem: &str) -> Option<Self> {
        Self::from_der(&CertificateDer::from_pem_slice(pem.as_bytes()).ok()?)
    }

    /// It stays the same through renewals.
    pub fn key_hash(&self) -> SecretHash {
        SecretHash::of(&self.public_key)
    }
}
