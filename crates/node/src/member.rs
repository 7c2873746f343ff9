//! The node as a member of a ring: its backend, and the port on which it answers the other nodes.

use std::sync::Arc;

use anyhow::Context;
use longhaul_daemon::{Clients, ConfigError, Reloading};
use longhaul_ring::Ring;
use longhaul_ring::tcp::{self, Caller, Dialer, RealHost};
use longhaul_tls::{Own, Versions, client_config};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Config;
use crate::enrol::Registrar;
use crate::issuer::Issuer;

pub(crate) struct Member {
    pub(crate) ring: Ring,
    pub(crate) registrar: Option<Arc<Registrar>>,
    stop: CancellationToken,
    server: TaskTracker,
}

impl Member {
    pub(crate) async fn start(config: &Config, issuer: Option<&Issuer>) -> anyhow::Result<Self> {
        let (settings, mut listener, mut dialer) = (config.ring_settings()?, None, None);
        if let Some(ring) = &config.ring {
            let (ca, authority) = (ring.ca.clone(), issuer.map(|issuer| issuer.authority.clone()));
            let own = Own { issuer: authority.clone(), ..Own::new(&ring.cert, &ring.key) };
            let paths = vec![ca.clone(), own.cert.clone(), own.key.clone()];
            let tls = Reloading::new(paths, move || client_config(&ca, Some(&own), Versions::Tls13));
            let tls = tls.map_err(|error| ConfigError::in_tls("ring", error))?;
            dialer = Some(Dialer::new(move || tls.get()));
            listener = Some(ring.listener().bind("ring", Clients::Nodes, authority)?);
        }
        let ring = Ring::open(Arc::new(RealHost(dialer)), &config.data_dir, settings)
            .context("cannot open the node's data")?;
        let registrar = issuer.cloned().map(|issuer| {
            Arc::new(Registrar { ring: ring.clone(), issuer, admin_token: config.admin_token_sha256 })
        });
        let member = Self {
            ring: ring.clone(),
            registrar: registrar.clone(),
            stop: CancellationToken::new(),
            server: TaskTracker::new(),
        };
        let answer = move |caller, message: bytes::Bytes| {
            let (ring, registrar) = (ring.clone(), registrar.clone());
            async move {
                match (caller, registrar) {
                    (Caller::Node(name), _) => ring.handle(&name, &message).await,
                    (Caller::Invited(name, token), Some(registrar)) => {
                        Box::pin(registrar.enrol(&name, token, &message)).await
                    }
                    (Caller::Invited(..), None) => Err("this node's config has no `ring.issuer`".into()),
                }
            }
        };
        if let Some(listener) = listener {
            member.server.spawn(tcp::serve(listener, member.stop.clone(), answer));
        }
        member.ring.start().await;
        Ok(member)
    }

    pub(crate) async fn drain(&self) {
        self.stop.cancel();
        self.server.close();
        self.server.wait().await;
        self.ring.drain().await;
    }
}
