//! Delivering hints, and giving up those that are too old.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use longhaul_backend::Error;
use longhaul_core::Consistency;
use longhaul_log::Position;
use tokio::time::{Instant, sleep};

use super::{Addressee, Queue};
use crate::node::Node;
use crate::write::{Parcel, WRITE_TIMEOUT};

const TRY_EVERY: Duration = Duration::from_millis(500);
/// Hints that are delivered together share their replica's syncs.
const MOST_AT_ONCE: usize = 256;

impl Node {
    /// Gives each queue a task of its own, so that one slow addressee holds up no other.
    pub(crate) async fn keep_delivering_hints(self: Arc<Self>) {
        let mut served = BTreeSet::new();
        loop {
            let queues = self.hints.queues.open.lock().clone();
            for (to, queue) in queues.into_iter().filter(|(to, _)| served.insert(to.clone())) {
                self.tasks.spawn_vital(self.clone().keep_replaying(to, queue));
            }
            sleep(TRY_EVERY).await;
        }
    }

    /// Waits for as long as `bytes` may take in one stream of hints, repair or handover.
    pub(crate) async fn throttle(&self, bytes: usize) {
        sleep(Duration::from_secs_f64(bytes as f64 / self.settings.stream_bytes_a_second as f64)).await;
    }

    async fn keep_replaying(self: Arc<Self>, to: Addressee, queue: Arc<Queue>) {
        let mut delivered = BTreeSet::new();
        loop {
            let start = Instant::now();
            if queue.count() > 0 {
                self.tasks.report("deliver hints", self.replay(&to, &queue, &mut delivered).await);
            }
            // A pass that leaves only copies behind has read them all, which must not go on without a break.
            let is_stuck = to == Addressee::Anyone && queue.count() > 0;
            sleep(if is_stuck { TRY_EVERY.max(start.elapsed()) } else { TRY_EVERY }).await;
        }
    }

    /// One pass over a queue. `delivered` holds the ends of the hints that have got past one that waits.
    async fn replay(
        self: &Arc<Self>,
        to: &Addressee,
        queue: &Arc<Queue>,
        delivered: &mut BTreeSet<Position>,
    ) -> Result<(), Error> {
        let (mut position, mut is_stuck, mut most) = (queue.cursor(), false, 1);
        // Hints that met ANY are for many replica sets, so one that waits must not hold up the rest.
        while !is_stuck || *to == Addressee::Anyone {
            let read = queue.clone();
            let hints = self.tasks.on_disk(move || read.read(position, most)).await?;
            if hints.is_empty() {
                break;
            }
            let (mut sends, mut bytes, mut settled) = (Vec::new(), 0, None);
            for (end, parcel) in hints {
                let (count, is_new) = (end.seq - position.seq, !delivered.contains(&end));
                (position, bytes) =
                    (end, bytes + parcel.as_ref().map_or(0, |parcel| parcel.mutation.encoded_size()));
                sends.push(async move { (end, !is_new || self.dispose_of(to, parcel, count).await) });
            }
            for (end, is_done) in join_all(sends).await {
                is_stuck |= !is_done;
                if !is_stuck {
                    settled = Some(end);
                } else if is_done {
                    delivered.insert(end);
                }
            }
            if let Some(until) = settled {
                delivered.retain(|end| *end > until);
                // Each hint before this is synced on a replica, or has other copies that repair will spread.
                let queue = queue.clone();
                self.tasks.on_disk(move || queue.settle(until)).await?;
            }
            most = MOST_AT_ONCE;
            self.throttle(bytes).await;
        }
        Ok(())
    }

    /// Says whether the hint is needed no longer.
    async fn dispose_of(self: &Arc<Self>, to: &Addressee, parcel: Option<Parcel>, count: u64) -> bool {
        let (Ok(now), is_only_copy) = (self.clock.now(), *to == Addressee::Anyone) else { return false };
        let is_fresh =
            |parcel: &Parcel| now <= parcel.now.plus_micros(self.hints.limits.max_age.as_micros() as i64);
        match parcel.filter(|parcel| is_only_copy || is_fresh(parcel)).map(|parcel| Parcel { now, ..parcel })
        {
            Some(parcel) if is_only_copy => {
                let unmet =
                    self.replicate(&parcel, None, Consistency::One, Instant::now() + WRITE_TIMEOUT).await;
                unmet.and_then(|unmet| unmet.require_none()).is_ok()
            }
            Some(parcel) => self.redeliver(to, parcel).await.is_ok(),
            None if is_only_copy => {
                tracing::error!(
                    "the hints are damaged: {count} readings that were written at ANY may be lost"
                );
                self.hints.damaged.fetch_add(count, Ordering::Relaxed);
                true
            }
            None => {
                self.hints.dropped.fetch_add(count, Ordering::Relaxed);
                true
            }
        }
    }
}
