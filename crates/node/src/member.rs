//! The node as a member of a ring: its backend, and the port on which it answers the other nodes.

use std::sync::Arc;

use anyhow::Context;
use longhaul_daemon::{Clients, ConfigError};
use longhaul_ring::Ring;
use longhaul_ring::tcp::{self, Caller, Dialer, RealHost};
use longhaul_tls::{TlsError, Versions, client_config};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Config;
use crate::enrol::Registrar;

pub(crate) struct Member {
    pub(crate) ring: Ring,
    pub(crate) registrar: Option<Arc<Registrar>>,
    stop: CancellationToken,
    server: TaskTracker,
}

impl Member {
    pub(crate) async fn start(config: &Config) -> anyhow::Result<Self> {
        let (settings, mut listener, mut dialer) = (config.ring_settings()?, None, None);
        if let Some(ring) = &config.ring {
            let in_ring = |error: TlsError| ConfigError::in_tls("ring", error);
            dialer = Some(Dialer::new(
                client_config(&ring.ca, Some((&ring.cert, &ring.key)), Versions::Tls13).map_err(in_ring)?,
            ));
            listener = Some(ring.listener().bind("ring", Clients::ClusterMembers)?);
        }
        let ring = Ring::open(Arc::new(RealHost(dialer)), &config.data_dir, settings)
            .context("cannot open the node's data")?;
        let registrar = Registrar::open(config, &ring)?.map(Arc::new);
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

    pub(crate) async fn stop_answering(&self) {
        self.stop.cancel();
        self.server.close();
        self.server.wait().await;
    }
}
