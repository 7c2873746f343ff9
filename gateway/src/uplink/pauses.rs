//! When to try again what the cluster has refused.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use longhaul_codec::uplink::{Outcome, Verdict};

use crate::spool::{Lane, Parcel, Target};

const RETRY_PAUSE: std::ops::RangeInclusive<Duration> = Duration::from_millis(500)..=Duration::from_secs(15);

/// For each target that was last refused: when to try again, and how long that pause is.
#[derive(Default)]
pub(super) struct Pauses(BTreeMap<Target, (Instant, Duration)>);

impl Pauses {
    /// `None` if the target's last parcel was stored.
    pub(super) fn end_of(&self, target: &Target) -> Option<Instant> {
        self.0.get(target).map(|(until, _)| *until)
    }

    pub(super) fn ends(&self) -> impl Iterator<Item = Instant> {
        self.0.values().map(|(until, _)| *until)
    }

    pub(super) fn note_receipt(&mut self, parcel: &Parcel, outcomes: &[Outcome], now: Instant) {
        let first_pause = (now + *RETRY_PAUSE.start(), *RETRY_PAUSE.start());
        match &parcel.lane {
            Lane::Held(target) if outcomes.iter().any(is_retried) => {
                let (until, pause) = self.0.entry(target.clone()).or_insert(first_pause);
                let got_nowhere = outcomes.iter().all(|outcome| outcome.whole_refusal().is_some());
                *pause = if got_nowhere { (*pause * 2).min(*RETRY_PAUSE.end()) } else { first_pause.1 };
                *until = now + *pause;
            }
            Lane::Held(target) => drop(self.0.remove(target)),
            _ => {
                for (part, outcome) in parcel.parts.iter().zip(outcomes) {
                    let Some(refusal) =
                        outcome.refusals.iter().find(|refusal| refusal.verdict == Verdict::Retry)
                    else {
                        continue;
                    };
                    self.0.entry(Target::of(&part.write)).or_insert_with(|| {
                        tracing::warn!(
                            "readings at {} wait in the spool: {}",
                            part.write.level,
                            refusal.reason
                        );
                        first_pause
                    });
                }
            }
        }
    }
}

fn is_retried(outcome: &Outcome) -> bool {
    outcome.refusals.iter().any(|refusal| refusal.verdict == Verdict::Retry)
}
