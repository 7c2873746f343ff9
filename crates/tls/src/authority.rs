//! A certificate authority, with P-256 keys.

use std::time::Duration;

use longhaul_core::{MICROS_PER_SECOND, Timestamp};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData, SanType, SignatureAlgorithm, SubjectPublicKeyInfo,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use crate::{Certificate, Identity, NODE_HOST, SecretHash};

pub use rcgen::Error as CertificateError;

const ALGORITHM: &SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;
/// Certificates begin this much early, for peers whose clocks lag.
const DAY: Duration = Duration::from_secs(86_400);
/// For authorities, and for what nobody renews.
const TEN_YEARS: Duration = Duration::from_secs(3653 * 86_400);
const INTERMEDIATE_NAME: &str = "Longhaul node CA";

#[derive(Debug)]
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
    is_root: bool,
    /// A clock that shows an earlier time is wrong.
    made_at: Timestamp,
    lifetime: Duration,
}

/// Both as PEM. An intermediate's certificate follows the one that it signed.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyAndCertificate {
    pub key: String,
    pub certificate: String,
}

/// The key of a node that joins or a gateway that enrols. It never leaves that machine.
pub struct OwnKey(KeyPair);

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
    pub fn new(name: &str, now: Timestamp) -> Result<Self, rcgen::Error> {
        let (params, key) =
            (ca_params(name, BasicConstraints::Unconstrained, now)?, KeyPair::generate_for(ALGORITHM)?);
        Self::open(KeyAndCertificate {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// The authority of a gateway's listener, and that of its devices.
    pub fn new_for_gateway(now: Timestamp) -> Result<(Self, Self), rcgen::Error> {
        Ok((Self::new("Longhaul gateway CA", now)?, Self::new("Longhaul device CA", now)?))
    }

    /// The authority that nodes hold to admit others, so that the root's key can stay offline.
    pub fn new_intermediate(&self) -> Result<KeyAndCertificate, rcgen::Error> {
        let (params, key) = (
            ca_params(INTERMEDIATE_NAME, BasicConstraints::Constrained(0), self.now())?,
            KeyPair::generate_for(ALGORITHM)?,
        );
        Ok(KeyAndCertificate {
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }

    pub fn open(KeyAndCertificate { key, certificate }: KeyAndCertificate) -> Result<Self, rcgen::Error> {
        let own = Certificate::from_pem(&certificate).ok_or(rcgen::Error::CouldNotParseCertificate)?;
        let issuer = Issuer::from_ca_cert_pem(&certificate, KeyPair::from_pem(&key)?)?;
        let made_at = own.valid.first.plus_micros(DAY.as_micros() as i64);
        Ok(Self { issuer, certificate, is_root: own.is_self_signed, made_at, lifetime: TEN_YEARS })
    }

    /// Sets how long the certificates of nodes and gateways last.
    #[must_use]
    pub fn with_lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }

    /// When less than a third of a new certificate's life is left of this one.
    pub fn renewal_time(&self, certificate: &Certificate) -> Timestamp {
        certificate.valid.last.plus_micros(-(self.lifetime.as_micros() as i64) / 3)
    }

    /// The same certificate of a node or a gateway, for the same key, from now.
    pub fn renew(&self, old: &Certificate) -> Result<String, rcgen::Error> {
        let identity = old.identity.as_ref().ok_or(rcgen::Error::CouldNotParseCertificate)?;
        let hosts = Vec::from_iter(old.hosts.iter().map(String::as_str).filter(|&host| host != NODE_HOST));
        self.certify(&Purpose::Member { identity, hosts: &hosts }, &old.public_key)
    }

    pub fn own(&self) -> KeyAndCertificate {
        KeyAndCertificate { key: self.issuer.key().serialize_pem(), certificate: self.certificate.clone() }
    }

    pub fn issue(&self, purpose: &Purpose<'_>) -> Result<KeyAndCertificate, rcgen::Error> {
        let key = KeyPair::generate_for(ALGORITHM)?;
        Ok(KeyAndCertificate {
            certificate: self.certify(purpose, &key.subject_public_key_info())?,
            key: key.serialize_pem(),
        })
    }

    /// `public_key` is a SubjectPublicKeyInfo.
    pub fn certify(&self, purpose: &Purpose<'_>, public_key: &[u8]) -> Result<String, rcgen::Error> {
        let is_renewed = matches!(
            purpose,
            Purpose::Member { identity: Identity::Node { .. } | Identity::Gateway { .. }, .. }
        );
        let params =
            |name, hosts| params(name, hosts, self.now(), if is_renewed { self.lifetime } else { TEN_YEARS });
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
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(public_key)?, &self.issuer)?.pem() + own)
    }

    fn now(&self) -> Timestamp {
        crate::wall_clock().max(self.made_at)
    }
}

impl KeyAndCertificate {
    /// The hash of the first certificate, as TLS shows it.
    pub fn fingerprint(&self) -> Option<SecretHash> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok().map(|first| SecretHash::of(&first))
    }
}

impl OwnKey {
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

    /// As a SubjectPublicKeyInfo.
    pub fn public(&self) -> Vec<u8> {
        self.0.subject_public_key_info()
    }
}

fn ca_params(
    name: &str,
    constraints: BasicConstraints,
    now: Timestamp,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = params(name, &[], now, TEN_YEARS)?;
    params.is_ca = IsCa::Ca(constraints);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn params(
    name: &str,
    hosts: &[&str],
    now: Timestamp,
    lifetime: Duration,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts.iter().map(|&host| host.to_owned()).collect::<Vec<_>>())?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = rcgen::date_time_ymd(1970, 1, 1)
        + Duration::from_secs((now.micros() / MICROS_PER_SECOND).max(0) as u64);
    (params.not_before, params.not_after) = (now - DAY, now + lifetime);
    Ok(params)
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::{CertificateDer, pem::PemObject};

    use super::*;

    #[test]
    fn a_certificate_carries_its_identity_and_a_device_has_none() {
        let authority = Authority::new("test", crate::wall_clock()).unwrap();
        let identity_for = |purpose| {
            let issued = authority.issue(&purpose).unwrap();
            Identity::of(&CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap())
        };
        let gateway = Identity::Gateway { name: "gateway-1".into(), keyspace: "fleet".parse().unwrap() };
        assert_eq!(identity_for(Purpose::Member { identity: &gateway, hosts: &[] }), Some(gateway.clone()));
        assert_eq!(identity_for(Purpose::Device { name: "longhaul://node/eu-1" }), None);
    }

    #[test]
    fn a_renewal_keeps_the_key_the_identity_and_the_hosts() {
        let root = Authority::new("test", crate::wall_clock()).unwrap();
        let issuer = Authority::open(root.new_intermediate().unwrap()).unwrap().with_lifetime(90 * DAY);
        let purpose = Purpose::Member {
            identity: &Identity::Node { name: "n".into() },
            hosts: &["::1", "10.0.0.1", "n.example"],
        };
        let old = Certificate::from_pem(&root.issue(&purpose).unwrap().certificate).unwrap();
        let new = Certificate::from_pem(&issuer.renew(&old).unwrap()).unwrap();
        assert_eq!(
            (&new.public_key, &new.identity, &new.hosts),
            (&old.public_key, &old.identity, &old.hosts)
        );
        assert_eq!(issuer.renewal_time(&new), new.valid.first.plus_micros((61 * DAY).as_micros() as i64));
    }
}
