//! Who is at the other end of an uplink: letting it in, enrolling it, renewing its certificate, and noting its health.

use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::{Change, Error, GatewayChange, GatewayReport};
use longhaul_codec::greeting::{Greeting, Health, Welcome};
use longhaul_core::{Keyspaces, Timestamp};
use longhaul_daemon::now;
use longhaul_formats::Rfc3339;
use longhaul_tls::{Certificate, Identity, Purpose, SecretHash};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::Shared;
use crate::issuer::{Issuer, unusable};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const ADOPT_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// Receipts wait behind a report.
const NOTE_PATIENCE: Duration = Duration::from_secs(1);
const REVOKED: &str = "this gateway has been revoked";

pub(crate) struct Visitor {
    pub(crate) node: Arc<Shared>,
    name: String,
    /// TLS has verified it, all but its end.
    certificate: Certificate,
    key: [u8; 32],
    role: Role,
    last_report: Mutex<Option<GatewayReport>>,
}

enum Role {
    /// With the keyspaces that it is granted.
    Gateway(Keyspaces),
    /// With the hash of its token.
    Invited(SecretHash),
}

impl Visitor {
    pub(crate) fn admit(node: Arc<Shared>, der: Option<&[u8]>) -> Result<Self, String> {
        let known = der.and_then(|der| {
            let certificate = Certificate::from_der(der)?;
            match certificate.identity.clone()? {
                Identity::Gateway { name, keyspace } => Some((name, Role::Gateway(keyspace), certificate)),
                Identity::Invited { name } => Some((name, Role::Invited(SecretHash::of(der)), certificate)),
                Identity::Node { .. } => None,
            }
        });
        let (name, role, certificate) =
            known.ok_or("this port is for gateways, and the certificate is not a gateway's")?;
        let visitor = Self {
            node,
            name,
            key: certificate.key_hash().0,
            certificate,
            role,
            last_report: Mutex::default(),
        };
        if visitor.is_revoked() {
            Err(format!("the gateway {} has been revoked", visitor.name))
        } else {
            Ok(visitor)
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The keyspaces that it may write to now. Any other visitor may only greet.
    pub(crate) fn grant(&self) -> Result<&Keyspaces, String> {
        match &self.role {
            Role::Invited(_) => Err("a token is good only for `longhaul-gateway enroll`".into()),
            _ if self.is_revoked() => Err(REVOKED.into()),
            _ if self.has_ended() => Err(self.ended("it must be renewed first")),
            Role::Gateway(keyspace) => Ok(keyspace),
        }
    }

    pub(crate) async fn welcome(&self, Greeting { public_key }: Greeting) -> Result<Welcome, Error> {
        // The gateway will date its whole backlog by this answer.
        while self.node.backend.is_checking_clock() {
            sleep(LOOK_EVERY / 10).await;
        }
        // A node that has no catalog, or doubts its own clock, hands out neither certificates nor the time.
        self.node.backend.next_stamp()?;
        let certificate = match (&self.role, public_key) {
            (Role::Invited(token), Some(public_key)) => Some(self.enrol(*token, &public_key).await?),
            _ => self.renew()?,
        };
        Ok(Welcome { time: now(), certificate })
    }

    pub(crate) async fn note(&self, health: Health) {
        let (name, node, certificate_ends) =
            (self.name.clone(), self.node.name.clone(), self.certificate.valid.last);
        let report = GatewayReport { name, node, heard: now(), is_connected: true, certificate_ends, health };
        *self.last_report.lock() = Some(report.clone());
        let _ = tokio::time::timeout(NOTE_PATIENCE, self.node.backend.note_gateway(report)).await;
    }

    /// Returns when the connection should end: the gateway is revoked, or is due to greet again for a renewal.
    pub(crate) async fn watch(&self) {
        let due = self.renewal_time().filter(|&due| now() < due).unwrap_or(Timestamp::NEVER);
        let look = async {
            while !self.is_revoked() && now() < due {
                sleep(LOOK_EVERY).await;
            }
        };
        // The catalog must hold its key before its certificate ends.
        let adopt = async {
            while let Ok(keyspace) = self.grant().cloned()
                && !self.is_key_known()
                && self.change(GatewayChange::Adopt { keyspace, key: self.key }).await.is_err()
            {
                sleep(ADOPT_AGAIN_AFTER).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            () = look => {}
            () = adopt => {}
        }
    }

    async fn enrol(&self, token: SecretHash, public_key: &[u8]) -> Result<String, Error> {
        let issuer = self.node.gateway_issuer().map_err(|error| Error::Unavailable(error.to_string()))?;
        self.change(GatewayChange::Enrol { token: token.0, key: SecretHash::of(public_key).0, now: now() })
            .await?;
        // The token is spent, and this node's catalog is as new as that change.
        let keyspace = self.node.backend.catalog()?.gateways.0[&self.name].keyspace.clone();
        let identity = Identity::Gateway { name: self.name.clone(), keyspace };
        tracing::info!("gateway {} has enrolled", self.name);
        issuer
            .authority
            .certify(&Purpose::Member { identity: &identity, hosts: &[] }, public_key)
            .map_err(unusable)
    }

    fn renew(&self) -> Result<Option<String>, Error> {
        let may_renew = !self.is_revoked() && (!self.has_ended() || self.is_key_known());
        match self.node.gateway_issuer() {
            Ok(issuer) if may_renew && self.renewal_time().is_some_and(|due| now() >= due) => {
                tracing::info!("gateway {} gets a new certificate", self.name);
                issuer.authority.renew(&self.certificate).map(Some).map_err(unusable)
            }
            Ok(_) if self.has_ended() => {
                Err(Error::Invalid(self.ended("the cluster does not know its key: enroll the gateway")))
            }
            Err(cause) if self.has_ended() => Err(Error::Invalid(self.ended(&cause.to_string()))),
            _ => self.grant().map(|_| None).map_err(Error::Invalid),
        }
    }

    async fn change(&self, change: GatewayChange) -> Result<(), Error> {
        self.node.backend.change(Change::Gateway(self.name.clone(), change)).await
    }

    fn renewal_time(&self) -> Option<Timestamp> {
        let issuer = self.node.gateway_issuer().ok().filter(|_| matches!(self.role, Role::Gateway(_)))?;
        Some(issuer.authority.renewal_time(&self.certificate))
    }

    /// A node with no catalog cannot tell, and stores nothing either.
    fn is_revoked(&self) -> bool {
        matches!(self.role, Role::Gateway(_))
            && self.node.backend.catalog().is_ok_and(|catalog| !catalog.gateways.admits(&self.name, self.key))
    }

    fn is_key_known(&self) -> bool {
        self.node.backend.catalog().is_ok_and(|catalog| catalog.gateways.holds_key(&self.name, self.key))
    }

    fn has_ended(&self) -> bool {
        now() > self.certificate.valid.last
    }

    fn ended(&self, and: &str) -> String {
        format!("the gateway's certificate ended at {}, and {and}", Rfc3339(self.certificate.valid.last))
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        if let (Some(report), Ok(runtime)) =
            (self.last_report.get_mut().take(), tokio::runtime::Handle::try_current())
        {
            let node = self.node.clone();
            runtime.spawn(async move {
                node.backend.note_gateway(GatewayReport { is_connected: false, ..report }).await
            });
        }
    }
}

impl Shared {
    pub(crate) fn gateway_issuer(&self) -> Result<&Issuer, Error> {
        self.issuer.as_ref().filter(|issuer| issuer.serves_gateways).ok_or_else(|| {
            Error::Invalid("this node signs no gateway's certificate: its config has no `ring.issuer` under `mqtt.client_ca`".into())
        })
    }
}
