//! The intermediate authority that a node holds. It signs tokens, and the certificates of nodes and gateways.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::Error;
use longhaul_core::Ttl;
use longhaul_daemon::ConfigError;
use longhaul_tls::{Authority, CertificateError, Own, SecretHash, Token};

use crate::Config;

const DEFAULT_LIFETIME: Duration = Duration::from_secs(90 * 86_400);
/// Certificates count in whole seconds, and are renewed after two thirds.
const LIFETIMES: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(3)..=Duration::from_secs(3650 * 86_400);

#[derive(Clone)]
pub(crate) struct Issuer {
    pub(crate) authority: Arc<Authority>,
    /// The root, as PEM.
    ca: String,
    /// Whether this node would let in a gateway with one of its certificates.
    pub(crate) serves_gateways: bool,
}

impl Issuer {
    /// `None` if the config names none.
    pub(crate) fn open(config: &Config) -> Result<Option<Self>, ConfigError> {
        let Some((ca, issuer)) =
            config.ring.as_ref().and_then(|ring| Some((&ring.ca, ring.issuer.as_ref()?)))
        else {
            return Ok(None);
        };
        let read = |key: &str, path: &Path| {
            std::fs::read_to_string(path)
                .map_err(|error| ConfigError::new(key, format!("cannot read {}: {error}", path.display())))
        };
        let lifetime = issuer.lifetime.map_or(Some(DEFAULT_LIFETIME), Ttl::duration);
        let lifetime = lifetime
            .filter(|lifetime| LIFETIMES.contains(lifetime))
            .ok_or_else(|| ConfigError::new("ring.issuer.lifetime", "give from 3s to 3650d"))?;
        let pair = Own::new(&issuer.cert, &issuer.key)
            .read()
            .map_err(|error| ConfigError::in_tls("ring.issuer", error))?;
        let authority = Authority::open(pair).map_err(|error| ConfigError::new("ring.issuer.key", error))?;
        let (ca, trusted) = (
            read("ring.ca", ca)?,
            config.mqtt.client_ca.as_ref().map(|path| read("mqtt.client_ca", path)).transpose()?,
        );
        let serves_gateways = trusted.is_some_and(|trusted| trusted.contains(ca.trim()));
        Ok(Some(Self { authority: Arc::new(authority.with_lifetime(lifetime)), ca, serves_gateways }))
    }

    pub(crate) fn token(&self, name: &str) -> Result<(Token, SecretHash), Error> {
        Token::new(name, &self.authority, &self.ca).map_err(unusable)
    }
}

pub(crate) fn unusable(error: CertificateError) -> Error {
    Error::Invalid(format!("cannot make the certificate: {error}"))
}
