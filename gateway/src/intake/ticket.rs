//! What a message's ack waits for, and what it then says.

use std::time::Duration;

use bytes::Bytes;
use longhaul_core::frame::{MAX_TIME_BYTES, TIME_TOPIC, write_time};
use longhaul_mqtt::{Reason, Reply};
use tokio::sync::oneshot;

use super::Feed;
use crate::spool::{Fate, Lane, Target};

#[derive(Default)]
pub(crate) struct Ticket {
    pub(super) commit: u64,
    /// Most messages have none of this.
    pub(super) more: Option<Box<More>>,
}

#[derive(Default)]
pub(super) struct More {
    pub(super) asks_time: bool,
    pub(super) problem: Option<Problem>,
    pub(super) rows_in_flight: Vec<oneshot::Receiver<Fate>>,
    pub(super) original: Option<Original>,
}

/// What the repeat of a QoS 2 message with `ack=cluster` knows of the first copy, whose waiters are gone.
pub(super) struct Original {
    pub(super) packet_id: u16,
    pub(super) before_seq: u64,
    pub(super) targets: Vec<Target>,
    pub(super) losses: u64,
}

pub(super) type Problem = (Reason, String);

impl Ticket {
    pub(crate) fn after(commit: u64) -> Self {
        Self { commit, more: None }
    }

    pub(crate) fn for_time() -> Self {
        Self { commit: 0, more: Some(Box::new(More { asks_time: true, ..More::default() })) }
    }

    /// Whether its sync is all that it waits for, and its ack says no more.
    pub(crate) fn is_plain(&self) -> bool {
        self.more.is_none()
    }

    /// What the ack will say, if that is not plain success.
    pub(crate) fn problem(&mut self) -> Option<&mut Problem> {
        self.more.as_mut()?.problem.as_mut()
    }
}

impl Feed {
    #[inline]
    pub(crate) fn is_synced(&self, ticket: &Ticket) -> bool {
        self.intake.has_synced(ticket.commit)
    }

    /// May be dropped and called again with the same ticket.
    pub(crate) async fn reply(&self, ticket: &mut Ticket) -> Reply {
        self.intake.wait_for(ticket.commit).await;
        // The message is synced to the spool, which is all that a plain ack promises.
        let Some(more) = &mut ticket.more else { return Reply::Accepted };
        // Boxed, or it would weigh on every connection.
        Box::pin(self.reply_with(more)).await
    }

    async fn reply_with(&self, more: &mut More) -> Reply {
        if more.asks_time {
            let payload =
                Bytes::copy_from_slice(write_time(self.intake.sure_time(), &mut [0; MAX_TIME_BYTES]));
            return Reply::Answer { topic: TIME_TOPIC, payload };
        }
        while let Some(row) = more.rows_in_flight.last_mut() {
            match row.await {
                Ok(Ok(())) => {}
                Ok(Err(reason)) => {
                    more.problem = Some((Reason::ImplementationSpecificError, format!("set aside: {reason}")))
                }
                Err(_) => {
                    return Reply::Close(
                        "the message was damaged or evicted in the spool: send it again".into(),
                    );
                }
            }
            more.rows_in_flight.pop();
        }
        while let Some(Original { packet_id, before_seq, targets, losses }) = &more.original {
            let status = self.intake.spool.status();
            if status.ledger.losses() != *losses {
                // The first copy may be among them, so the next is taken as new.
                self.intake.release(&self.sender.key, *packet_id);
                return Reply::Close(
                    "the first copy of this message may not be stored: send it again".into(),
                );
            }
            if status.settled_seq >= *before_seq
                && !status.waiting.contains_key(&Lane::Backlog)
                && !status.held().any(|(target, _)| targets.contains(target))
            {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        more.problem.take().map_or(Reply::Accepted, |(code, reason)| Reply::Explained(code, reason))
    }
}
