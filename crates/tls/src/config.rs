//! rustls configurations from PEM files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use longhaul_core::Timestamp;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject, SectionKind};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::CertifiedKey;
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, SupportedProtocolVersion, WantsVerifier,
};

use crate::renewing::Renewing;
use crate::verify::{OfClients, OfServers};
use crate::{Authority, Certificate, Demand, KeyAndCertificate};

/// `key` names the config key whose file is at fault.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct TlsError {
    pub key: &'static str,
    pub problem: String,
}

#[derive(Clone, Copy, Debug)]
pub enum Versions {
    /// Between Longhaul's own programs.
    Tls13,
    /// For devices, HTTP clients and databases, many of which have nothing newer than 1.2.
    Tls12And13,
}

/// The files of a certificate and its key.
#[derive(Clone)]
pub struct Own {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// It renews the certificate, if that is a node's.
    pub issuer: Option<Arc<Authority>>,
}

pub fn server_config(
    own: &Own,
    client_ca: Option<(&Path, Demand)>,
    versions: Versions,
) -> Result<Arc<ServerConfig>, TlsError> {
    let builder = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(versions.list())
        .expect("ring has them");
    let builder = match client_ca {
        Some((path, demand)) => {
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots("client_ca", path)?, provider()).build();
            builder.with_client_cert_verifier(Arc::new(OfClients(
                verifier.map_err(unusable("client_ca", path))?,
                demand,
            )))
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(builder.with_cert_resolver(own.load()?)))
}

/// Trusts `ca` alone.
pub fn client_config(
    ca: &Path,
    own: Option<&Own>,
    versions: Versions,
) -> Result<Arc<ClientConfig>, TlsError> {
    let builder = versions.client().with_root_certificates(roots("ca", ca)?);
    Ok(Arc::new(match own {
        Some(own) => builder.with_client_cert_resolver(own.load()?),
        None => builder.with_no_client_auth(),
    }))
}

/// For one connection to a node, from a machine whose clock says `now` and may be behind.
pub fn client_config_of_pem(
    ca: &str,
    own: &KeyAndCertificate,
    now: Timestamp,
) -> Result<Arc<ClientConfig>, Box<dyn std::error::Error + Send + Sync>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
    let chain = CertificateDer::pem_slice_iter(own.certificate.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes())?;
    let now = Certificate::from_pem(&own.certificate).map_or(now, |own| now.max(own.valid.first));
    let verifier =
        OfServers(WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?, now);
    let builder = Versions::Tls13.client().dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(builder.with_client_auth_cert(chain, key)?))
}

impl Own {
    pub fn new(cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { cert: cert.into(), key: key.into(), issuer: None }
    }

    /// The two files' texts.
    pub fn read(&self) -> Result<KeyAndCertificate, TlsError> {
        self.load()?;
        let read = |key, path| std::fs::read_to_string(path).map_err(unusable(key, path));
        Ok(KeyAndCertificate { certificate: read("cert", &self.cert)?, key: read("key", &self.key)? })
    }

    fn load(&self) -> Result<Arc<Renewing>, TlsError> {
        let pair =
            CertifiedKey::from_der(certificates("cert", &self.cert)?, private_key(&self.key)?, &provider());
        Ok(Arc::new(Renewing::new(pair.map_err(unusable("key", &self.key))?, self.issuer.clone())))
    }
}

impl Versions {
    fn client(self) -> ConfigBuilder<ClientConfig, WantsVerifier> {
        ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(self.list())
            .expect("ring has them")
    }

    fn list(self) -> &'static [&'static SupportedProtocolVersion] {
        static TLS13: [&SupportedProtocolVersion; 1] = [&rustls::version::TLS13];
        match self {
            Self::Tls13 => &TLS13,
            Self::Tls12And13 => rustls::ALL_VERSIONS,
        }
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is small and cross-compiles with only a C compiler"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The first certificate or key of a PEM file.
pub fn first_der(path: &Path) -> Result<Vec<u8>, pem::Error> {
    <(SectionKind, Vec<u8>)>::from_pem_file(path).map(|(_, der)| der)
}

fn roots(key: &'static str, path: &Path) -> Result<Arc<RootCertStore>, TlsError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(key, path)? {
        roots.add(certificate).map_err(unusable(key, path))?;
    }
    Ok(Arc::new(roots))
}

fn certificates(key: &'static str, path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unusable(key, path))?;
    if found.is_empty() { Err(unusable(key, path)("it holds no certificate")) } else { Ok(found) }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_file(path).map_err(unusable("key", path))
}

fn unusable<E: std::fmt::Display>(key: &'static str, path: &Path) -> impl FnOnce(E) -> TlsError {
    let wanted = if key == "key" { "the certificate's private key" } else { "a certificate" };
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    move |error| match error.to_string() {
        // rustls finds this out when it matches the key to the certificate.
        error if error.contains("UnsupportedCertVersion") => TlsError {
            key: if key == "key" { "cert" } else { key },
            problem: "the certificate is not X.509 version 3: issue it again, with a `subjectAltName`".into(),
        },
        error => TlsError {
            key,
            problem: format!("cannot use {}: {error}. Give a PEM file with {wanted}", path.display()),
        },
    }
}
