//! Taking gateways' batches, and answering each with a receipt.

use std::num::NonZeroU16;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use longhaul_codec::uplink::{
    BATCH_TOPIC, Batch, MAX_PACKET_BYTES, Outcome, RECEIPT_TOPIC, Receipt, Verdict, Write,
};
use longhaul_codec::{Block, DecodeError};
use longhaul_core::KeyspaceName;
use longhaul_mqtt::{Hello, Limits, Publish, Reply, Service, Session, Stall, Welcome};
use longhaul_tls::Identity;
use tokio::task::JoinHandle;

use crate::{Shared, compute};

pub(crate) const LIMITS: Limits =
    Limits { max_packet_bytes: MAX_PACKET_BYTES, max_in_flight: NonZeroU16::new(8).unwrap() };

#[derive(Clone)]
pub(crate) struct GatewaySession {
    node: Arc<Shared>,
    /// The one keyspace that the gateway's certificate grants.
    granted: KeyspaceName,
}

impl Service for Shared {
    type Session = GatewaySession;

    fn connect(self: Arc<Self>, hello: &Hello<'_>) -> Result<Welcome<GatewaySession>, String> {
        let Some(Identity::Gateway { name, keyspace }) =
            hello.peer.certificate.as_ref().and_then(Identity::of)
        else {
            return Err("this port is for gateways, and the certificate is not a gateway's".into());
        };
        tracing::info!("gateway {name} connected from {}", hello.peer.address);
        Ok(Welcome { session: GatewaySession { node: self, granted: keyspace }, session_present: false })
    }
}

impl Session for GatewaySession {
    type Ticket = JoinHandle<Reply>;

    fn publish(&mut self, publish: &Publish) -> Result<Self::Ticket, Stall> {
        let batch = (publish.topic == BATCH_TOPIC).then(|| publish.payload.clone());
        Ok(tokio::spawn(self.clone().take(batch)))
    }

    fn release(&mut self, _: NonZeroU16) -> Result<Self::Ticket, Stall> {
        Ok(tokio::spawn(async { Reply::Accepted }))
    }

    async fn room(&self) {}

    async fn reply(&self, ticket: &mut Self::Ticket) -> Reply {
        ticket.await.unwrap_or_else(|error| Reply::Close(error.to_string()))
    }
}

impl GatewaySession {
    async fn take(self, batch: Option<Bytes>) -> Reply {
        let batch = match batch.map(|bytes| Batch::decode(&bytes)) {
            Some(Ok(batch)) => batch,
            Some(Err(error)) => return Reply::Close(format!("a batch cannot be read: {error}")),
            None => {
                return Reply::Close(format!(
                    "a node takes only batches, on {BATCH_TOPIC}: publish readings to a gateway"
                ));
            }
        };
        let outcomes = join_all(
            batch
                .writes
                .into_iter()
                .map(async |write| self.store(write).await.unwrap_or_else(|refused| refused)),
        );
        // The gateway lets go of what this receipt does not refuse, and the backend has all that on disk.
        let receipt = Receipt {
            id: batch.id,
            outcomes: outcomes.await,
            stamp: self.node.backend.next_stamp().unwrap_or_default(),
            time: longhaul_daemon::now(),
            is_degraded: self.node.backend.is_degraded(&self.granted),
        };
        Reply::Answer { topic: RECEIPT_TOPIC, payload: receipt.encode().into() }
    }

    async fn store(&self, Write { keyspace, level, block }: Write) -> Result<Outcome, Outcome> {
        if keyspace != self.granted {
            let reason = format!(
                "this gateway's certificate grants the keyspace {:?}, not {keyspace:?}",
                self.granted
            );
            return Err(Outcome::refused(Verdict::Retry, reason));
        }
        let retry = |error| Outcome::refused(Verdict::Retry, error);
        let unreadable = |error| {
            let verdict =
                if matches!(error, DecodeError::Newer(_)) { Verdict::Retry } else { Verdict::Rejected };
            Outcome::refused(verdict, error)
        };
        let catalog = self.node.backend.catalog().map_err(retry)?;
        let keyspace = catalog.keyspace(&keyspace).map_err(retry)?;
        let size = Block::decoded_size(&block).map_err(unreadable)?;
        let _reserved = self.node.batch_budget.reserve(size).await.map_err(retry)?;
        let block = compute(size, || Block::decode(block)).await.map_err(unreadable)?;
        self.node.backend.write(keyspace, level, block).await.map_err(retry)
    }
}
