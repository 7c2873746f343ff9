//! What a coordinator does to a write before any backend stores it.

use longhaul_core::{Admission, Cell, TimeRange, Timestamp, Ttl};

use crate::uplink::{Outcome, Refusal, Verdict};
use crate::{Readings, Series};

const MISDATED: &str = "dated before 2000 and so past its TTL: is the device's clock set?";

impl Readings {
    /// Fixes each cell's terms, takes out what must be set aside, and leaves one cell for each time.
    /// The result depends on nothing but the arguments, so a replay of the commit log repeats it.
    pub fn admit(&mut self, default_ttl: Ttl, now: Timestamp) -> Outcome {
        let mut outcome = Outcome::default();
        let admit = |cell: &Cell| cell.terms.admit(cell.time, default_ttl, now);
        self.devices.retain_mut(|held| {
            let early =
                held.series.iter().flat_map(|series| series.cells.iter().take_while(|c| c.time.is_unset()));
            let misdated = early.filter(|cell| admit(cell).1 == Admission::Misdated);
            let times = misdated.fold(TimeRange::EMPTY, |times, cell| times.union(TimeRange::at(cell.time)));
            if !times.is_empty() {
                let (device, reason) = (Some(held.device.clone()), MISDATED.into());
                outcome.refusals.push(Refusal { device, times, verdict: Verdict::Rejected, reason });
                held.split_off(times);
            }
            for Series { cells, .. } in &mut held.series {
                for cell in cells.iter_mut() {
                    let admission;
                    (cell.terms, admission) = admit(cell);
                    outcome.expired += u64::from(admission == Admission::Expired);
                    outcome.ahead += u64::from(admission == Admission::Ahead);
                }
                cells.dedup_by(|later, earlier| {
                    // Stamps rise along a series, and under one stamp the later write wins.
                    let same_reading = later.time == earlier.time;
                    if same_reading {
                        later.keep_until(earlier.lapse());
                        std::mem::swap(later, earlier);
                    }
                    same_reading
                });
            }
            !held.series.is_empty()
        });
        outcome
    }
}
