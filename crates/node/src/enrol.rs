//! Inviting a node, and trading its token for a certificate.

use std::net::SocketAddr;
use std::num::NonZeroU16;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use longhaul_backend::Error;
use longhaul_codec::wire;
use longhaul_core::Timestamp;
use longhaul_ring::tcp::Dialer;
use longhaul_ring::{Charter, Lane, Ring};
use longhaul_tls::{Identity, KeyAndCertificate, OwnKey, Purpose, SecretHash, Token, client_config_of_pem};
use serde::{Deserialize, Serialize};

use crate::issuer::{Issuer, unusable};

const MOST_SEEDS: usize = 6;

pub struct JoinToken(pub Token);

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
    pub(crate) ring: Ring,
    pub(crate) issuer: Issuer,
    pub(crate) admin_token: SecretHash,
}

impl JoinToken {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Token::parse(text, Token::FOR_NODE)
            .map(Self)
            .context("this is no whole join token: copy all that `longhaul ring invite` printed")
    }

    /// Whether the cluster is all on one machine.
    pub fn is_for_loopback(&self) -> bool {
        self.0.addresses.iter().all(|seed| {
            seed.parse::<SocketAddr>().map_or(seed.starts_with("localhost:"), |seed| seed.ip().is_loopback())
        })
    }

    /// Asks the token's nodes in turn. It may be repeated with the same key.
    pub async fn enrol(&self, key: &OwnKey, hosts: Vec<String>) -> anyhow::Result<Enrolment> {
        let tls = client_config_of_pem(&self.0.ca, &self.0.credential, longhaul_daemon::now())
            .map_err(|error| anyhow!(error))?;
        let dialer = Dialer::new(move || tls.clone());
        let application = Application { public_key: key.public(), secret: key.secret().0, hosts };
        let (message, mut failures) = (wire::encode(&application), Vec::new());
        for address in &self.0.addresses {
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
    /// The token, and when it ends.
    pub(crate) async fn invite(
        &self,
        name: &str,
        dc: Option<&str>,
        replaces: Option<&str>,
    ) -> Result<(String, Timestamp), Error> {
        longhaul_ring::check_name(name).map_err(Error::Invalid)?;
        let (token, hash) = self.issuer.token(name)?;
        let expires = self.ring.invite(name, dc, replaces, Some(hash.0)).await?;
        let addresses = seeds_for(&*self.ring.charter()?, name);
        Ok((Token { addresses, ..token }.text(Token::FOR_NODE), expires))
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
            .authority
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
            issuer: self.issuer.authority.own(),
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
