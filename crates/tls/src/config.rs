//! rustls configurations from PEM files.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject, SectionKind};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, SupportedProtocolVersion};

use crate::KeyAndCertificate;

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

/// With `client_ca`, a client must show a certificate that it signed.
pub fn server_config(
    cert: &Path,
    key: &Path,
    client_ca: Option<&Path>,
    versions: Versions,
) -> Result<Arc<ServerConfig>, TlsError> {
    let builder = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(versions.list())
        .expect("ring has them");
    let builder = match client_ca {
        Some(path) => {
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots("client_ca", path)?, provider()).build();
            builder.with_client_cert_verifier(verifier.map_err(unusable("client_ca", path))?)
        }
        None => builder.with_no_client_auth(),
    };
    let config = builder.with_single_cert(certificates("cert", cert)?, private_key(key)?);
    config.map(Arc::new).map_err(unusable("key", key))
}

/// Trusts `ca` alone. `own` is a certificate and its key.
pub fn client_config(
    ca: &Path,
    own: Option<(&Path, &Path)>,
    versions: Versions,
) -> Result<Arc<ClientConfig>, TlsError> {
    let builder = versions.client(roots("ca", ca)?);
    let Some((cert, key)) = own else { return Ok(Arc::new(builder.with_no_client_auth())) };
    let config = builder.with_client_auth_cert(certificates("cert", cert)?, private_key(key)?);
    config.map(Arc::new).map_err(unusable("key", key))
}

/// As [`client_config`] with TLS 1.3, from the texts themselves.
pub fn client_config_of_pem(
    ca: &str,
    own: &KeyAndCertificate,
) -> Result<Arc<ClientConfig>, Box<dyn std::error::Error + Send + Sync>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
    let chain = CertificateDer::pem_slice_iter(own.certificate.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes())?;
    Ok(Arc::new(Versions::Tls13.client(roots.into()).with_client_auth_cert(chain, key)?))
}

impl Versions {
    fn client(self, roots: Arc<RootCertStore>) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(self.list());
        builder.expect("ring has them").with_root_certificates(roots)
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
    move |error| TlsError {
        key,
        problem: format!("cannot use {}: {error}. Give a PEM file with {wanted}", path.display()),
    }
}
