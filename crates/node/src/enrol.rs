//! Join tokens, and trading one for a node's certificate.
//!
//! ```text
//! "lhj_" | base64url of zstd of: version (1) | postcard: name, addresses, CA, key and certificate
//! ```
//!
//! The token is a client certificate that may do nothing but enrol, so even this first contact is mutual
//! TLS. The charter holds its hash for a day, and binds it to the first key that it is used for.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::Path;

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use longhaul_backend::Error;
use longhaul_codec::wire;
use longhaul_core::Timestamp;
use longhaul_daemon::ConfigError;
use longhaul_ring::tcp::Dialer;
use longhaul_ring::{Charter, Lane, Ring};
use longhaul_tls::{
    Authority, CertificateError, Identity, KeyAndCertificate, NodeKey, Purpose, SecretHash,
    client_config_of_pem,
};
use serde::{Deserialize, Serialize};

use crate::Config;

const PREFIX: &str = "lhj_";
const VERSION: u8 = 1;
const MOST_SEEDS: usize = 6;
const MAX_TOKEN_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct JoinToken {
    pub name: String,
    seeds: Vec<String>,
    pub ca: String,
    credential: KeyAndCertificate,
}

#[derive(Serialize, Deserialize)]
struct Application {
    public_key: Vec<u8>,
    /// Only the holder of the private key can repeat it, and so use the token again.
    secret: [u8; 32],
    hosts: Vec<String>,
}

/// All that a new node's config needs.
#[derive(Serialize, Deserialize)]
pub struct Enrolment {
    pub dc: String,
    /// Those of the node that it replaces.
    pub rack_and_capacity: Option<(String, NonZeroU16)>,
    pub seeds: Vec<String>,
    pub certificate: String,
    pub issuer: KeyAndCertificate,
    pub admin_token_sha256: [u8; 32],
}

pub(crate) struct Registrar {
    ring: Ring,
    issuer: Authority,
    ca: String,
    admin_token: SecretHash,
}

impl JoinToken {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let bytes = || {
            zstd::bulk::decompress(
                &BASE64_URL_SAFE_NO_PAD.decode(text.trim().strip_prefix(PREFIX)?).ok()?,
                MAX_TOKEN_BYTES,
            )
            .ok()
        };
        let bytes =
            bytes().context("this is no whole join token: copy all that `longhaul ring invite` printed")?;
        let mut bytes = &bytes[..];
        wire::take_version(&mut bytes, VERSION)?;
        Ok(wire::take(&mut bytes)?)
    }

    /// Whether the cluster is all on one machine.
    pub fn is_for_loopback(&self) -> bool {
        self.seeds.iter().all(|seed| {
            seed.parse::<SocketAddr>().map_or(seed.starts_with("localhost:"), |seed| seed.ip().is_loopback())
        })
    }

    /// Asks the token's nodes in turn. It may be repeated with the same key.
    pub async fn enrol(&self, key: &NodeKey, hosts: Vec<String>) -> anyhow::Result<Enrolment> {
        let dialer =
            Dialer::new(client_config_of_pem(&self.ca, &self.credential).map_err(|error| anyhow!(error))?);
        let application = Application { public_key: key.public().into(), secret: key.secret().0, hosts };
        let (message, mut failures) = (wire::encode(&application), Vec::new());
        for address in &self.seeds {
            match dialer.call(address, None, Lane::Control, message.clone()).await {
                Ok(answer) => match wire::take::<Result<Enrolment, Error>>(&mut &answer[..])? {
                    Err(Error::Unavailable(cause)) => failures.push(format!("{address}: {cause}")),
                    answer => return Ok(answer?),
                },
                Err(cause) => failures.push(format!("{address}: {cause}")),
            }
        }
        Err(anyhow!("no node of the cluster has let this one in. {}", failures.join("; ")))
    }
}

impl Registrar {
    /// `None` if the config names no issuer.
    pub(crate) fn open(config: &Config, ring: &Ring) -> Result<Option<Self>, ConfigError> {
        let Some((ca, issuer)) =
            config.ring.as_ref().and_then(|ring| Some((&ring.ca, ring.issuer.as_ref()?)))
        else {
            return Ok(None);
        };
        let read = |key: &str, path: &Path| {
            std::fs::read_to_string(path)
                .map_err(|error| ConfigError::new(key, format!("cannot read {}: {error}", path.display())))
        };
        let pair = KeyAndCertificate {
            key: read("ring.issuer.key", &issuer.key)?,
            certificate: read("ring.issuer.cert", &issuer.cert)?,
        };
        let issuer =
            Authority::intermediate(pair).map_err(|error| ConfigError::new("ring.issuer.key", error))?;
        Ok(Some(Self {
            ring: ring.clone(),
            issuer,
            ca: read("ring.ca", ca)?,
            admin_token: config.admin_token_sha256,
        }))
    }

    /// The token, and when it ends.
    pub(crate) async fn invite(
        &self,
        name: &str,
        dc: Option<&str>,
        replaces: Option<&str>,
    ) -> Result<(String, Timestamp), Error> {
        longhaul_ring::check_name(name).map_err(Error::Invalid)?;
        let identity = Identity::Invited { name: name.into() };
        let credential =
            self.issuer.issue(&Purpose::Member { identity: &identity, hosts: &[] }).map_err(unusable)?;
        let fingerprint = credential.fingerprint().expect("a certificate that was just made");
        let expires = self.ring.invite(name, dc, replaces, Some(fingerprint.0)).await?;
        let (charter, mut bytes) = (self.ring.charter()?, vec![VERSION]);
        wire::put(
            &mut bytes,
            &JoinToken {
                name: name.into(),
                seeds: seeds_for(&charter, name),
                ca: self.ca.clone(),
                credential,
            },
        );
        let bytes = zstd::bulk::compress(&bytes, 19).expect("zstd compresses any bytes");
        Ok((PREFIX.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(bytes), expires))
    }

    pub(crate) async fn enrol(
        &self,
        name: &str,
        token: SecretHash,
        mut message: &[u8],
    ) -> Result<Bytes, String> {
        let application = wire::take(&mut message).map_err(|error| error.to_string())?;
        Ok(wire::encode(&self.consider(name, token, application).await))
    }

    async fn consider(
        &self,
        name: &str,
        token: SecretHash,
        Application { public_key, secret, hosts }: Application,
    ) -> Result<Enrolment, Error> {
        let (identity, hosts) =
            (Identity::Node { name: name.into() }, Vec::from_iter(hosts.iter().map(String::as_str)));
        let certificate = self
            .issuer
            .certify(&Purpose::Member { identity: &identity, hosts: &hosts }, &public_key)
            .map_err(unusable)?;
        let charter =
            self.ring.claim(name, token.0, SecretHash::of(&[&public_key[..], &secret].concat()).0).await?;
        let invitation = &charter.invitations[name];
        let replaced = invitation.replaces.and_then(|node| charter.seat(node));
        Ok(Enrolment {
            dc: invitation.dc.clone(),
            rack_and_capacity: replaced.map(|seat| (seat.rack.clone(), seat.capacity)),
            seeds: seeds_for(&charter, name),
            certificate,
            issuer: self.issuer.own(),
            admin_token_sha256: self.admin_token.0,
        })
    }
}

/// A few members, those of the invited node's datacenter first.
fn seeds_for(charter: &Charter, name: &str) -> Vec<String> {
    let invitation = &charter.invitations[name];
    let mut seats = Vec::from_iter(
        charter.seats().filter(|(node, _)| Some(*node) != invitation.replaces).map(|(_, seat)| seat),
    );
    seats.sort_by_key(|seat| (seat.dc != invitation.dc, &seat.name));
    seats.into_iter().take(MOST_SEEDS).map(|seat| seat.address.clone()).collect()
}

fn unusable(error: CertificateError) -> Error {
    Error::Invalid(format!("cannot make the certificate: {error}"))
}
