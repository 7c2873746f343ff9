//! Counting the readings that a file has twice, in memory that does not grow with its length.

use foldhash::HashMap;
use longhaul_codec::{Readings, Series};
use longhaul_core::{DeviceId, MetricName, TimeRange, Timestamp};

const MOST_REMEMBERED: usize = 4_000_000;

#[derive(Default)]
pub(super) struct Repeats {
    seen: HashMap<DeviceId, HashMap<MetricName, Seen>>,
    remembered: usize,
    may_have_missed: bool,
}

struct Seen {
    /// In order.
    times: Vec<Timestamp>,
    /// Bounds on the times that are no longer in the list. A file in order of time never returns to them.
    forgotten: TimeRange,
}

impl Repeats {
    /// Leaves the later of two readings in a batch, and counts those and the ones that earlier batches had.
    pub(super) fn take_out(&mut self, readings: &mut Readings) -> u64 {
        if self.remembered > MOST_REMEMBERED {
            self.forget();
        }
        let mut repeats = 0;
        for held in &mut readings.devices {
            let of_device = self.seen.entry(held.device.clone()).or_default();
            for Series { metric, cells } in &mut held.series {
                let Seen { times, forgotten } = of_device
                    .entry(metric.clone())
                    .or_insert(Seen { times: Vec::new(), forgotten: TimeRange::EMPTY });
                let (known, offered) = (times.len(), cells.len());
                cells.dedup_by(|later, kept| {
                    let is_repeat = later.time == kept.time;
                    if is_repeat {
                        std::mem::swap(later, kept);
                    }
                    is_repeat
                });
                self.may_have_missed |= !Series::span(cells, *forgotten).is_empty();
                let is_onward = times.last() < cells.first().map(|cell| &cell.time);
                times.extend(cells.iter().map(|cell| cell.time));
                if !is_onward {
                    times.sort();
                    times.dedup();
                }
                self.remembered += times.len() - known;
                repeats += offered - (times.len() - known);
            }
        }
        repeats as u64
    }

    pub(super) fn devices(&self) -> usize {
        self.seen.len()
    }

    pub(super) fn note(&self) -> Option<String> {
        self.may_have_missed.then(|| "The file is large and not in order of time, so it may repeat more readings than were counted.".into())
    }

    fn forget(&mut self) {
        for seen in self.seen.values_mut().flat_map(HashMap::values_mut) {
            let times = std::mem::take(&mut seen.times);
            seen.forgotten = times
                .first()
                .into_iter()
                .chain(times.last())
                .fold(seen.forgotten, |bounds, &time| bounds.union(TimeRange::at(time)));
        }
        self.remembered = 0;
    }
}
