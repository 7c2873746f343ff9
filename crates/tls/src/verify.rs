//! Verifying chains on machines whose clocks may be wrong. Signatures, names and uses are always checked.
//!
//! A certificate that a trusted CA has signed proves that its first day has come. So a clock that is
//! before that day is not believed, and only the certificate's end is held against the clock.

use std::sync::Arc;
use std::time::Duration;

use longhaul_core::Timestamp;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use crate::Certificate;

/// What a listener asks of a client, beside a chain that leads to its CA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    Valid,
    /// It may show none, and log in some other way.
    ValidIfAny,
    /// The caller must check the end itself.
    EverValid,
}

#[derive(Debug)]
pub(crate) struct OfClients(pub(crate) Arc<dyn ClientCertVerifier>, pub(crate) Demand);

/// It takes this time for the present.
#[derive(Debug)]
pub(crate) struct OfServers(pub(crate) Arc<WebPkiServerVerifier>, pub(crate) Timestamp);

fn time_to_check(certificate: &[u8], now: Timestamp, may_have_ended: bool) -> UnixTime {
    let time = Certificate::from_der(certificate).map_or(now, |Certificate { valid, .. }| {
        if may_have_ended { now.min(valid.last) } else { now }.max(valid.first)
    });
    UnixTime::since_unix_epoch(Duration::from_micros(time.micros().max(0) as u64))
}

macro_rules! signatures_as_usual {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.0.verify_tls12_signature(message, certificate, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.0.verify_tls13_signature(message, certificate, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.0.supported_verify_schemes()
        }
    };
}

impl ClientCertVerifier for OfClients {
    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let now = Timestamp::from_seconds(now.as_secs() as i64);
        self.0.verify_client_cert(own, chain, time_to_check(own, now, self.1 == Demand::EverValid))
    }

    fn client_auth_mandatory(&self) -> bool {
        self.1 != Demand::ValidIfAny
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    signatures_as_usual!();
}

impl ServerCertVerifier for OfServers {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.verify_server_cert(own, chain, name, ocsp, time_to_check(own, self.1, false))
    }

    signatures_as_usual!();
}
