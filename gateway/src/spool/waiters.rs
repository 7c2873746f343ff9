//! Messages with `ack=cluster`, which follow their readings from lane to lane until those are stored.

use std::collections::{BTreeMap, VecDeque};

use longhaul_codec::uplink::{Outcome, Verdict};
use longhaul_core::{DeviceId, Timestamp};
use tokio::sync::oneshot;

use super::{Lane, Parcel, Part, Source, Target};

/// A waiter takes far more memory than its row takes spool, so the quota does not bound them.
const MAX_WAITERS: usize = 50_000;

/// The error is the reason for a rejection. A waiter that is dropped unanswered was lost to damage, or evicted.
pub(crate) type Fate = Result<(), String>;

/// One row of a message.
pub(crate) struct Waiter {
    pub(crate) seq: u64,
    pub(crate) source: Source,
    pub(crate) device: DeviceId,
    pub(crate) time: Timestamp,
    pub(crate) fate: oneshot::Sender<Fate>,
}

/// By lane, and then in order of seq.
#[derive(Default)]
pub(super) struct Waiters(BTreeMap<Lane, VecDeque<Waiter>>);

impl Waiters {
    pub(super) fn add(&mut self, waiter: Waiter) {
        self.0.entry(Lane::Intake).or_default().push_back(waiter);
    }

    pub(super) fn has_room(&self) -> bool {
        self.0.values().map(VecDeque::len).sum::<usize>() < MAX_WAITERS
    }

    pub(super) fn any_in_intake(&self) -> bool {
        self.0.get(&Lane::Intake).is_some_and(|waiters| !waiters.is_empty())
    }

    /// Forgets those whose connections are gone.
    pub(super) fn prune(&mut self) {
        self.0.values_mut().for_each(|waiters| waiters.retain(|waiter| !waiter.fate.is_closed()));
    }

    /// `held_at` gives, for each part, the lane and seq at which its readings to be retried now lie.
    pub(super) fn settle(&mut self, parcel: &Parcel, outcomes: &[Outcome], held_at: &[(Lane, u64)]) {
        let Some(waiters) = self.0.get_mut(&parcel.lane) else { return };
        let passed: Vec<_> =
            waiters.drain(..waiters.partition_point(|waiter| waiter.seq < parcel.end.seq)).collect();
        for waiter in
            passed.into_iter().filter(|waiter| !parcel.lost.iter().any(|lost| lost.contains(&waiter.seq)))
        {
            let time_in = |part: &Part| part.repair.unwrap_or_default().time(waiter.time);
            let carries = |part: &Part| {
                part.seqs.contains(&waiter.seq)
                    && (Target::of(&part.write), part.dating) == waiter.source
                    && part
                        .first
                        .as_ref()
                        .is_none_or(|(device, time)| (device, *time) <= (&waiter.device, time_in(part)))
            };
            let Some(index) = parcel.parts.iter().rposition(carries) else { continue };
            let (source, time) = (parcel.parts[index].source(), time_in(&parcel.parts[index]));
            match outcomes[index].refusals.iter().find(|refusal| refusal.covers(&waiter.device, time)) {
                // The receipt does not refuse the row, so it is stored at its level.
                None => drop(waiter.fate.send(Ok(()))),
                Some(refusal) if refusal.verdict == Verdict::Rejected => {
                    drop(waiter.fate.send(Err(refusal.reason.clone())))
                }
                Some(_) => {
                    let (lane, seq) = held_at[index].clone();
                    let waiters = self.0.entry(lane).or_default();
                    waiters.insert(
                        waiters.partition_point(|earlier| earlier.seq <= seq),
                        Waiter { seq, source, time, ..waiter },
                    );
                }
            }
        }
    }
}
