//! Storing what clients and gateways bring, and telling watchers of it.

use longhaul_backend::{Error, Keyspace};
use longhaul_codec::uplink::{Outcome, Refusal, Verdict};
use longhaul_codec::{Block, DecodeError, Readings, ReadingsBuilder};
use longhaul_core::{Cell, Consistency, Timestamp};
use longhaul_formats::Rfc3339;
use longhaul_http::Problem;

use crate::caller::Target;
use crate::{Shared, compute};

impl Shared {
    /// Every write goes through here.
    pub(crate) async fn write(
        &self,
        keyspace: &Keyspace,
        level: Consistency,
        block: Block,
    ) -> Result<Outcome, Error> {
        let bytes = block.bytes().clone();
        let outcome = self.backend.write(keyspace, level, block).await?;
        self.backend.feed().publish(&keyspace.name, &bytes, &outcome.refusals);
        Ok(outcome)
    }

    /// The time of a reading that brings none.
    pub(crate) fn arrival(&self) -> Timestamp {
        self.arrivals.lock().take(longhaul_daemon::now())
    }
}

impl Target {
    /// On success, the outcome's refusals are all final.
    pub(crate) async fn store(&self, readings: Readings) -> Result<Outcome, Error> {
        self.store_blocks(compute(readings.size(), || blocks_of(readings)).await).await
    }

    pub(crate) async fn store_blocks(&self, blocks: Vec<Block>) -> Result<Outcome, Error> {
        let mut total = Outcome::default();
        for block in blocks {
            self.store_block(block, &mut total).await?;
        }
        Ok(total)
    }

    /// A backend may take a large block in parts. A client cannot tell what is left, so the node sends that
    /// itself, for as long as it gets less.
    pub(crate) async fn store_block(&self, mut block: Block, total: &mut Outcome) -> Result<(), Error> {
        loop {
            let (bytes, count) = (block.bytes().clone(), block.count());
            let Outcome { expired, ahead, refusals } =
                self.node.write(&self.keyspace, self.level, block).await?;
            let (retries, rejected): (Vec<_>, Vec<_>) =
                refusals.into_iter().partition(|refusal| refusal.verdict == Verdict::Retry);
            (total.expired, total.ahead) = (total.expired + expired, total.ahead + ahead);
            total.refusals.extend(rejected);
            let Some(reason) = retries.first().map(|refusal| refusal.reason.clone()) else { return Ok(()) };
            let rest = move || {
                let (mut sent, mut rest) =
                    (Block::decode(bytes)?.into_readings(), ReadingsBuilder::default());
                retries
                    .iter()
                    .for_each(|refusal| rest.extend(sent.split_off(refusal.device.as_ref(), refusal.times)));
                Ok::<_, DecodeError>(Block::encode(rest.finish()))
            };
            block = compute(count * size_of::<Cell>(), rest)
                .await
                .map_err(|error| Error::Broken(error.to_string()))?;
            if block.count() == count {
                return Err(Error::Unavailable(reason));
            }
        }
    }
}

pub(crate) fn blocks_of(readings: Readings) -> Vec<Block> {
    readings.into_pieces().into_iter().map(Block::encode_quickly).collect()
}

pub(crate) fn require_no_refusals(refusals: &[Refusal]) -> Result<(), Problem> {
    let Some(Refusal { device, times, reason, .. }) = refusals.first() else { return Ok(()) };
    Err(Problem::bad_request(format!(
        "not stored: {} from {} to {}: {reason}. Parts refused: {}; the rest is stored",
        device.as_deref().unwrap_or("every device"),
        Rfc3339(times.first),
        Rfc3339(times.last),
        refusals.len()
    )))
}
