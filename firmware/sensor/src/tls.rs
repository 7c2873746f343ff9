//! Mutual TLS 1.3 with P-256 keys, to one gateway of one CA.

use embedded_io_async::{Read, Write};
use embedded_tls::pki::CertVerifier;
use embedded_tls::{
    Aes128GcmSha256, Certificate, CertificateRef, CertificateVerifyRef, CryptoProvider, NoClock, Sha256,
    SignatureScheme, TlsConfig, TlsConnection, TlsContext, TlsError, TlsVerifier,
};
use p256::ecdsa::signature::SignerMut;
use p256::ecdsa::{DerSignature, SigningKey};
use p256::pkcs8::DecodePrivateKey;
use rand_core::CryptoRngCore;

use crate::{Link, LinkError, Network};

const MAX_CERTIFICATE_BYTES: usize = 1024;
/// A gateway's longest record is its half of the handshake.
const READ_BYTES: usize = 4096;
const WRITE_BYTES: usize = 1536;

/// Certificates and the key are DER.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    /// The CA that signed the gateway's certificate, directly. It must sign no device's.
    pub ca: &'a [u8],
    /// A name in the gateway's certificate.
    pub gateway: &'a str,
    pub certificate: &'a [u8],
    /// PKCS #8.
    pub key: &'a [u8],
}

pub struct Tls<'a, N, R> {
    network: N,
    random: R,
    credentials: Credentials<'a>,
    key: SigningKey,
    read: [u8; READ_BYTES],
    write: [u8; WRITE_BYTES],
}

impl<'a, N: Network, R: CryptoRngCore> Tls<'a, N, R> {
    /// `random` must be unpredictable, and never repeat after a reset.
    pub fn new(network: N, random: R, credentials: Credentials<'a>) -> Result<Self, crate::Error> {
        let key = SigningKey::from_pkcs8_der(credentials.key).map_err(|_| crate::Error::Key)?;
        Ok(Self { network, random, credentials, key, read: [0; _], write: [0; _] })
    }
}

impl<N: Network, R: CryptoRngCore> Link for Tls<'_, N, R> {
    async fn open(&mut self) -> Result<impl Read + Write, LinkError> {
        let Credentials { ca, gateway, certificate, .. } = self.credentials;
        let stream = self.network.connect().await.map_err(LinkError::Network)?;
        let mut connection = TlsConnection::new(stream, &mut self.read, &mut self.write);
        let verifier = Verifier { inner: CertVerifier::new(Certificate::X509(ca)), proof: Proof::None };
        let mut provider = Provider { random: &mut self.random, key: &self.key, certificate, verifier };
        let opened = connection
            .open(TlsContext::new(&TlsConfig::new().with_server_name(gateway), &mut provider))
            .await;
        match (opened, provider.verifier.proof) {
            (Ok(()), Proof::Signature) => Ok(connection),
            // embedded-tls also finishes a handshake in which the server showed nothing.
            (Ok(()), _) | (_, Proof::Failed) => Err(LinkError::Untrusted),
            (Err(TlsError::Io(kind)), _) => Err(LinkError::Network(kind)),
            (Err(_), _) => Err(LinkError::Handshake),
        }
    }
}

/// How much the server has proved.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Proof {
    None,
    Certificate,
    Signature,
    Failed,
}

/// A device has no clock before it connects, so certificates' dates are not checked.
struct Verifier<'a> {
    inner: CertVerifier<'a, Aes128GcmSha256, NoClock, MAX_CERTIFICATE_BYTES>,
    proof: Proof,
}

impl Verifier<'_> {
    /// Takes the proof one step on. Out of order, the inner verifier would panic.
    fn prove(
        &mut self,
        [from, to]: [Proof; 2],
        check: impl FnOnce(&mut Self) -> Result<(), TlsError>,
    ) -> Result<(), TlsError> {
        if core::mem::replace(&mut self.proof, Proof::Failed) != from {
            return Err(TlsError::InvalidHandshake);
        }
        check(self).map(|()| self.proof = to)
    }
}

impl TlsVerifier<Aes128GcmSha256> for Verifier<'_> {
    fn set_hostname_verification(&mut self, hostname: &str) -> Result<(), TlsError> {
        self.inner.set_hostname_verification(hostname)
    }

    fn verify_certificate(&mut self, transcript: &Sha256, chain: CertificateRef<'_>) -> Result<(), TlsError> {
        self.prove([Proof::None, Proof::Certificate], |verifier| match chain.entries.len() {
            1 => verifier.inner.verify_certificate(transcript, chain),
            // It does not check that an issuer is a CA, so in a chain any gateway could vouch for any name.
            _ => Err(TlsError::InvalidCertificate),
        })
    }

    fn verify_signature(&mut self, signature: CertificateVerifyRef<'_>) -> Result<(), TlsError> {
        self.prove([Proof::Certificate, Proof::Signature], |verifier| {
            verifier.inner.verify_signature(signature)
        })
    }
}

struct Provider<'a, R> {
    random: &'a mut R,
    key: &'a SigningKey,
    certificate: &'a [u8],
    verifier: Verifier<'a>,
}

impl<R: CryptoRngCore> CryptoProvider for Provider<'_, R> {
    type CipherSuite = Aes128GcmSha256;
    type Signature = DerSignature;

    fn rng(&mut self) -> impl CryptoRngCore {
        &mut *self.random
    }

    fn verifier(&mut self) -> Result<&mut impl TlsVerifier<Aes128GcmSha256>, TlsError> {
        Ok(&mut self.verifier)
    }

    fn signer(&mut self) -> Result<(impl SignerMut<DerSignature>, SignatureScheme), TlsError> {
        Ok((self.key.clone(), SignatureScheme::EcdsaSecp256r1Sha256))
    }

    /// A stranger does not even learn the device's name.
    fn client_cert(&mut self) -> Option<Certificate<impl AsRef<[u8]>>> {
        (self.verifier.proof == Proof::Signature).then_some(Certificate::X509(self.certificate))
    }
}
