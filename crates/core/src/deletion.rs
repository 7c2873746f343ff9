//! Deletes, as permanent records that every backend applies to what it stores and what it reads.

use alloc::{collections::BTreeMap, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::{Cell, Stamp, TimeRange, Timestamp};

/// Takes away a device's readings in `times` that were written up to `stamp`, whenever they arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    pub times: TimeRange,
    pub stamp: Stamp,
}

impl Deletion {
    /// A delete at `now` of readings whose stamps go up to `highest`. Its stamp is no higher than they need,
    /// since it also takes what is written later under a lower one. So one far ahead is left standing.
    pub fn new(times: TimeRange, highest: Stamp, now: Timestamp) -> Self {
        Self {
            times,
            stamp: if highest.0.is_far_ahead_of(now) { Stamp(now) } else { highest.max(Stamp(now)) },
        }
    }
}

/// All of one device's deletions. Neither their order nor repetition matters.
#[derive(Clone, Debug, Default)]
pub struct Deletions {
    /// Spans that do not overlap, by their first time, each with the highest stamp that reaches it.
    spans: BTreeMap<Timestamp, Deletion>,
}

impl Deletions {
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// How many separate spans of time there are.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn add(&mut self, new: Deletion) {
        let mut unplaced = new.times;
        for old in self.within(new.times).collect::<Vec<_>>().into_iter().rev() {
            let (before, after) = around(old.times);
            if old.stamp > new.stamp {
                self.place(unplaced.intersection(before), new.stamp);
                unplaced = unplaced.intersection(after);
            } else {
                let (before, after) = around(new.times);
                self.spans.remove(&old.times.first);
                self.place(old.times.intersection(before), old.stamp);
                self.place(old.times.intersection(after), old.stamp);
            }
        }
        self.place(unplaced, new.stamp);
    }

    #[inline]
    pub fn cover(&self, cell: &Cell) -> bool {
        !self.is_empty() && self.cover_all(TimeRange::at(cell.time), cell.stamp)
    }

    /// Whether all that was written in `times` up to `stamp` is deleted.
    pub fn cover_all(&self, times: TimeRange, stamp: Stamp) -> bool {
        let mut uncovered = times;
        for span in self.within(times) {
            if span.stamp < stamp || span.times.last < uncovered.last {
                return false;
            }
            uncovered = uncovered.intersection(around(span.times).0);
        }
        uncovered.is_empty()
    }

    /// The spans that overlap `times`, newest first.
    pub fn within(&self, times: TimeRange) -> impl Iterator<Item = Deletion> {
        let spans = self.spans.range(..=times.last).rev().map(|(_, span)| *span);
        spans.take_while(move |span| span.times.overlaps(times))
    }

    /// The spans, oldest first. Equal deletions give equal lists, in whatever order they were added.
    pub fn to_vec(&self) -> Vec<Deletion> {
        let mut spans: Vec<_> = self.spans.values().copied().collect();
        spans.dedup_by(|next, kept| {
            let continues = next.stamp == kept.stamp && next.times.first == kept.times.last.plus_micros(1);
            if continues {
                kept.times.last = next.times.last;
            }
            continues
        });
        spans
    }

    fn place(&mut self, times: TimeRange, stamp: Stamp) {
        if !times.is_empty() {
            self.spans.insert(times.first, Deletion { times, stamp });
        }
    }
}

impl FromIterator<Deletion> for Deletions {
    fn from_iter<I: IntoIterator<Item = Deletion>>(deletions: I) -> Self {
        let mut all = Self::default();
        deletions.into_iter().for_each(|deletion| all.add(deletion));
        all
    }
}

/// All that lies before `times`, and all that lies after.
fn around(times: TimeRange) -> (TimeRange, TimeRange) {
    (
        TimeRange { last: times.first.plus_micros(-1), ..TimeRange::ALL },
        TimeRange { first: times.last.plus_micros(1), ..TimeRange::ALL },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_three_deletions_cover_what_one_of_them_does() {
        let at = Timestamp::from_micros;
        let ranges = || (0..4).flat_map(|first| (first..4).map(move |last| (first, last)));
        let times = |(first, last)| TimeRange { first: at(first), last: at(last) };
        let with_stamps =
            |range| [1, 2].map(|stamp| Deletion { times: times(range), stamp: Stamp(at(stamp)) });
        let all: Vec<_> = ranges().flat_map(with_stamps).collect();
        for number in 0..all.len().pow(3) {
            let three = [0, 1, 2].map(|digit| all[number / all.len().pow(digit) % all.len()]);
            let deletions = Deletions::from_iter(three);
            for asked in &all {
                let is_deleted =
                    |time| three.iter().any(|d| d.times.contains(at(time)) && d.stamp >= asked.stamp);
                let expected = (asked.times.first.micros()..=asked.times.last.micros()).all(is_deleted);
                assert_eq!(
                    deletions.cover_all(asked.times, asked.stamp),
                    expected,
                    "{asked:?} under {three:?}"
                );
            }
        }
    }
}
