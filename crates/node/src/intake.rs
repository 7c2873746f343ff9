//! Taking gateways' batches, and answering each with a receipt.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use longhaul_codec::greeting::{self, GREETING_TOPIC, HEALTH_TOPIC};
use longhaul_codec::uplink::{
    BATCH_TOPIC, Batch, MAX_PACKET_BYTES, Outcome, RECEIPT_TOPIC, Receipt, Verdict, Write,
};
use longhaul_codec::{Block, DecodeError};
use longhaul_core::Keyspaces;
use longhaul_mqtt::{Hello, Limits, Publish, Reply, Service, Session, Stall, Welcome};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use crate::gateways::Visitor;
use crate::{Shared, compute};

pub(crate) const LIMITS: Limits = Limits {
    max_packet_bytes: MAX_PACKET_BYTES,
    max_in_flight: NonZeroU16::new(8).unwrap(),
    max_large_packets: 1024,
    // Longer than a write may take, so that a node which stops answers every batch that it has taken.
    grace: Duration::from_secs(15),
};

pub(crate) struct GatewaySession {
    visitor: Arc<Visitor>,
    _watch: AbortOnDropHandle<()>,
}

impl Service for Shared {
    type Session = GatewaySession;

    async fn connect(self: Arc<Self>, hello: &Hello<'_>) -> Result<Welcome<GatewaySession>, String> {
        let visitor = Arc::new(Visitor::admit(self, hello.peer.certificate.as_deref())?);
        tracing::info!("gateway {} connected from {}", visitor.name(), hello.peer.address);
        let (watched, close) = (visitor.clone(), hello.close.clone());
        let watch = tokio::spawn(async move {
            watched.watch().await;
            close.cancel();
        });
        Ok(Welcome {
            session: GatewaySession { visitor, _watch: AbortOnDropHandle::new(watch) },
            session_present: false,
        })
    }
}

impl Session for GatewaySession {
    type Ticket = JoinHandle<Reply>;

    fn publish(&mut self, publish: &Publish) -> Result<Self::Ticket, Stall> {
        let (visitor, Publish { topic, payload, .. }) = (self.visitor.clone(), publish.clone());
        Ok(tokio::spawn(async move { answer(&visitor, &topic, payload).await.unwrap_or_else(Reply::Close) }))
    }

    fn release(&mut self, _: NonZeroU16) -> Result<Self::Ticket, Stall> {
        Ok(tokio::spawn(async { Reply::Accepted }))
    }

    async fn room(&self) {}

    async fn reply(&self, ticket: &mut Self::Ticket) -> Reply {
        ticket.await.unwrap_or_else(|error| Reply::Close(error.to_string()))
    }
}

async fn answer(visitor: &Visitor, topic: &str, payload: Bytes) -> Result<Reply, String> {
    let unreadable = |error| format!("a message on {topic} cannot be read: {error}");
    match topic {
        BATCH_TOPIC => {
            let granted = visitor.grant()?;
            let receipt = visitor.node.take(granted, Batch::decode(&payload).map_err(unreadable)?).await;
            Ok(Reply::Answer { topic: RECEIPT_TOPIC, payload: receipt.encode().into() })
        }
        GREETING_TOPIC => {
            let welcome = visitor.welcome(greeting::decode(&payload).map_err(unreadable)?).await;
            Ok(Reply::Answer {
                topic: GREETING_TOPIC,
                payload: greeting::encode(&welcome.map_err(|error| error.to_string())).into(),
            })
        }
        HEALTH_TOPIC => {
            visitor.grant()?;
            visitor.note(greeting::decode(&payload).map_err(unreadable)?).await;
            Ok(Reply::Accepted)
        }
        _ => Err(format!("a node takes only batches, on {BATCH_TOPIC}: publish readings to a gateway")),
    }
}

impl Shared {
    async fn take(&self, granted: &Keyspaces, batch: Batch) -> Receipt {
        let outcomes = join_all(
            batch
                .writes
                .into_iter()
                .map(async |write| self.store(granted, write).await.unwrap_or_else(|refused| refused)),
        );
        // The gateway lets go of what this receipt does not refuse, and the backend has all that on disk.
        Receipt {
            id: batch.id,
            outcomes: outcomes.await,
            stamp: self.backend.next_stamp().unwrap_or_default(),
            time: longhaul_daemon::now(),
            is_degraded: granted.iter().any(|keyspace| self.backend.is_degraded(keyspace)),
        }
    }

    async fn store(
        &self,
        granted: &Keyspaces,
        Write { keyspace, level, block }: Write,
    ) -> Result<Outcome, Outcome> {
        if !granted.contains(&keyspace) {
            let reason =
                format!("this gateway's certificate grants the keyspace \"{granted}\", not {keyspace:?}");
            return Err(Outcome::refused(Verdict::Retry, reason));
        }
        let retry = |error| Outcome::refused(Verdict::Retry, error);
        let unreadable = |error| {
            let verdict =
                if matches!(error, DecodeError::Newer(_)) { Verdict::Retry } else { Verdict::Rejected };
            Outcome::refused(verdict, error)
        };
        let catalog = self.backend.catalog().map_err(retry)?;
        let keyspace = catalog.keyspace(&keyspace).map_err(retry)?;
        let size = Block::decoded_size(&block).map_err(unreadable)?;
        let _reserved = self.batch_budget.reserve(size).await.map_err(retry)?;
        let block = compute(size, || Block::decode(block)).await.map_err(unreadable)?;
        self.received_readings.fetch_add(block.count() as u64, Ordering::Relaxed);
        self.write(keyspace, level, block).await.map_err(retry)
    }
}
