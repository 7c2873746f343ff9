//! A certificate authority, with P-256 keys.

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData, SanType, SignatureAlgorithm,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use crate::{Identity, NODE_HOST, SecretHash};

pub use rcgen::Error as CertificateError;

const ALGORITHM: &SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;
const VALID_YEARS: i16 = 10;
const INTERMEDIATE_NAME: &str = "Longhaul node CA";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
    is_root: bool,
}

/// Both as PEM. An intermediate's certificate follows the one that it signed.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyAndCertificate {
    pub key: String,
    pub certificate: String,
}

/// The key of a node that joins. It never leaves that node.
pub struct NodeKey(KeyPair);

/// A P-256 point.
struct PublicKey<'a>(&'a [u8]);

pub enum Purpose<'a> {
    /// A node, which serves as `hosts`, or a gateway's uplink. Only a node's certificate is good for a
    /// server, so a gateway cannot pass for one.
    Member {
        identity: &'a Identity,
        hosts: &'a [&'a str],
    },
    /// A gateway's listener for devices.
    Listener {
        name: &'a str,
        hosts: &'a [&'a str],
    },
    Device {
        name: &'a str,
    },
}

impl Authority {
    pub fn new(name: &str) -> Result<Self, rcgen::Error> {
        let (params, key) =
            (ca_params(name, BasicConstraints::Unconstrained)?, KeyPair::generate_for(ALGORITHM)?);
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            issuer: Issuer::new(params, key),
            is_root: true,
        })
    }

    /// The authority that nodes hold to admit others, so that the root's key can stay offline.
    pub fn new_intermediate(&self) -> Result<KeyAndCertificate, rcgen::Error> {
        let (params, key) = (
            ca_params(INTERMEDIATE_NAME, BasicConstraints::Constrained(0))?,
            KeyPair::generate_for(ALGORITHM)?,
        );
        Ok(KeyAndCertificate {
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// Opens what [`Self::new_intermediate`] made.
    pub fn intermediate(
        KeyAndCertificate { key, certificate }: KeyAndCertificate,
    ) -> Result<Self, rcgen::Error> {
        let params = ca_params(INTERMEDIATE_NAME, BasicConstraints::Constrained(0))?;
        Ok(Self { issuer: Issuer::new(params, KeyPair::from_pem(&key)?), certificate, is_root: false })
    }

    pub fn own(&self) -> KeyAndCertificate {
        KeyAndCertificate { key: self.issuer.key().serialize_pem(), certificate: self.certificate.clone() }
    }

    pub fn issue(&self, purpose: &Purpose<'_>) -> Result<KeyAndCertificate, rcgen::Error> {
        let key = KeyPair::generate_for(ALGORITHM)?;
        Ok(KeyAndCertificate {
            certificate: self.certify(purpose, key.public_key_raw())?,
            key: key.serialize_pem(),
        })
    }

    pub fn certify(&self, purpose: &Purpose<'_>, public_key: &[u8]) -> Result<String, rcgen::Error> {
        let (mut params, usages) = match *purpose {
            Purpose::Member { identity, hosts } => {
                let mut params = params(identity.name(), hosts)?;
                params.subject_alt_names.push(SanType::URI(identity.to_string().try_into()?));
                let is_node = matches!(identity, Identity::Node { .. });
                params.subject_alt_names.extend(is_node.then_some(SanType::DnsName(NODE_HOST.try_into()?)));
                (params, if is_node { vec![ServerAuth, ClientAuth] } else { vec![ClientAuth] })
            }
            Purpose::Listener { name, hosts } => (params(name, hosts)?, vec![ServerAuth]),
            Purpose::Device { name } => (params(name, &[])?, vec![ClientAuth]),
        };
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = usages;
        params.use_authority_key_identifier_extension = true;
        let own = if self.is_root { "" } else { &self.certificate };
        Ok(params.signed_by(&PublicKey(public_key), &self.issuer)?.pem() + own)
    }
}

impl KeyAndCertificate {
    /// The hash of the first certificate, as TLS shows it.
    pub fn fingerprint(&self) -> Option<SecretHash> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok().map(|first| SecretHash::of(&first))
    }
}

impl NodeKey {
    pub fn new_pem() -> Result<String, rcgen::Error> {
        Ok(KeyPair::generate_for(ALGORITHM)?.serialize_pem())
    }

    pub fn from_pem(pem: &str) -> Result<Self, rcgen::Error> {
        KeyPair::from_pem(pem).map(Self)
    }

    /// What only its holder can know, and which gives nothing away.
    pub fn secret(&self) -> SecretHash {
        SecretHash::of(self.0.serialized_der())
    }

    pub fn public(&self) -> &[u8] {
        self.0.public_key_raw()
    }
}

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        ALGORITHM
    }
}

fn ca_params(name: &str, constraints: BasicConstraints) -> Result<CertificateParams, rcgen::Error> {
    let mut params = params(name, &[])?;
    params.is_ca = IsCa::Ca(constraints);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn params(name: &str, hosts: &[&str]) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts.iter().map(|&host| host.to_owned()).collect::<Vec<_>>())?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // From yesterday, for peers whose clocks lag.
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    [params.not_before, params.not_after] = [today - 1.day(), today + VALID_YEARS.years()]
        .map(|date| rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8));
    Ok(params)
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::{CertificateDer, pem::PemObject};

    use super::*;

    #[test]
    fn a_certificate_carries_its_identity_and_a_device_has_none() {
        let authority = Authority::new("test").unwrap();
        let identity_for = |purpose| {
            let issued = authority.issue(&purpose).unwrap();
            Identity::of(&CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap())
        };
        let gateway = Identity::Gateway { name: "gateway-1".into(), keyspace: "fleet".parse().unwrap() };
        assert_eq!(identity_for(Purpose::Member { identity: &gateway, hosts: &[] }), Some(gateway.clone()));
        assert_eq!(identity_for(Purpose::Device { name: "longhaul://node/eu-1" }), None);
    }
}
