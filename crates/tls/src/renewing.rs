//! A node's certificate, which it renews by itself with the cluster's intermediate.
//!
//! That happens at a handshake and costs one signature, so nothing needs to be stored, and a node that was
//! off past its certificate's end comes back like any other.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::{Authority, Certificate, Identity};

#[derive(Debug)]
pub(crate) struct Renewing {
    issuer: Option<Arc<Authority>>,
    /// With what it says, if it is a node's.
    current: Mutex<(Arc<CertifiedKey>, Option<Certificate>)>,
}

impl Renewing {
    pub(crate) fn new(own: CertifiedKey, issuer: Option<Arc<Authority>>) -> Self {
        Self { issuer, current: Mutex::new(described(own)) }
    }

    fn get(&self) -> Arc<CertifiedKey> {
        let (mut current, now) = (self.current.lock(), crate::wall_clock());
        // One that was renewed under a clock that had jumped ahead is no use once that is put right.
        if let (Some(issuer), (own, Some(old))) = (&self.issuer, &*current)
            && !(old.valid.first..issuer.renewal_time(old)).contains(&now)
        {
            match issuer.renew(old) {
                Ok(pem) => {
                    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
                    *current = described(CertifiedKey::new(chain, own.key.clone()));
                }
                Err(error) => tracing::warn!("cannot renew the node's certificate: {error}"),
            }
        }
        current.0.clone()
    }
}

fn described(own: CertifiedKey) -> (Arc<CertifiedKey>, Option<Certificate>) {
    let first = own.cert.first().and_then(|first| Certificate::from_der(first));
    (Arc::new(own), first.filter(|first| matches!(first.identity, Some(Identity::Node { .. }))))
}

impl ResolvesServerCert for Renewing {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.get())
    }
}

impl ResolvesClientCert for Renewing {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.get())
    }

    fn has_certs(&self) -> bool {
        true
    }
}
