//! When each boot of the board began, and repairing what was dated before that was known.
//!
//! The gateway's time is the boot's beginning plus the uptime. Until the beginning is confirmed, each record
//! carries the [`Guess`] that it was dated under, and nothing is sent. The confirmation goes into the
//! checkpoint and never changes, so a record is repaired in the same way however often it is read.

use longhaul_codec::Readings;
use longhaul_core::{CLOCK_TOLERANCE_MICROS, Cell, MICROS_PER_SECOND, Stamp, Timestamp, Untimed};
use serde::{Deserialize, Serialize};

/// A clock that is no further off than this is left alone.
const SLACK_MICROS: u64 = 2 * MICROS_PER_SECOND as u64;
/// As many as fit in the checkpoint. Of an older boot, only its guess is known.
const MOST_STARTS: usize = 64;

/// One life of the gateway's process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Run {
    number: u32,
    boot_id: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Guess {
    run: Run,
    pub(crate) booted_at: Timestamp,
    /// Whether the board's clock gave it, and nothing spoke against that.
    pub(crate) is_plausible: bool,
}

/// The stamps of some readings rest on this guess, and with `on_arrival` so do their times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Dating {
    pub(crate) guess: Guess,
    pub(crate) on_arrival: bool,
}

/// A stamp as it lies in the intake, and the guess that it rests on.
pub(crate) type RawStamp = (Stamp, Option<Guess>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Timeline {
    run: Run,
    /// When this boot's first run began.
    first_uptime_micros: i64,
    /// When the board's clock last said that this boot began. It changes only if someone sets that clock.
    by_wall: Timestamp,
    /// Oldest first. Each holds for its boot's runs up to its own.
    starts: Vec<Start>,
    #[serde(skip)]
    is_guessing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Start {
    run: Run,
    booted_at: Timestamp,
    witness: Witness,
    /// Of a boot that has ended unconfirmed, until a later one learns the time.
    last_stamp: Option<Stamp>,
    /// How far that stamp then proved to lie past the next boot's beginning.
    overshoot_micros: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Witness {
    Nobody,
    Wall,
    Confirmed,
}

/// What makes readings of one [`Dating`] right. The default changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Repair {
    stamp_shift: i64,
    time_shift: i64,
    /// If set, the shift leaves the uptime, and the readings are untimed under this boot.
    untimed_boot: Option<u32>,
}

pub(crate) fn agree(a: Timestamp, b: Timestamp) -> bool {
    a.micros().abs_diff(b.micros()) <= SLACK_MICROS
}

impl Timeline {
    /// Begins a run. `by_wall` is when the board's clock says that the boot began.
    pub(crate) fn begin(
        &mut self,
        boot_id: u32,
        by_wall: Timestamp,
        uptime_micros: i64,
        last: RawStamp,
    ) -> Guess {
        let is_new_boot = self.run.number == 0 || self.run.boot_id != boot_id;
        if is_new_boot {
            self.end_boot(last);
            self.first_uptime_micros = uptime_micros;
        }
        (self.run, self.is_guessing) = (Run { number: self.run.number + 1, boot_id }, true);
        // A clock that was restored from a file says that this boot began before the last one ended.
        if is_new_boot && by_wall < self.stamp(last).0 {
            self.by_wall = by_wall;
        } else if is_new_boot || self.is_step(by_wall) {
            self.see_wall(by_wall);
        }
        match self.starts.last().filter(|start| start.run.boot_id == boot_id) {
            Some(start) => Guess { run: self.run, booted_at: start.booted_at, is_plausible: true },
            // Stamps must rise, and must keep step with the uptime to be repaired by it.
            None => {
                let booted_at = by_wall.max(self.stamp(last).next().0.plus_micros(-uptime_micros));
                Guess { run: self.run, booted_at, is_plausible: false }
            }
        }
    }

    pub(crate) fn is_step(&self, by_wall: Timestamp) -> bool {
        !agree(self.by_wall, by_wall)
    }

    /// The board's clock has been set. Its word counts if the boot ends with no better one.
    pub(crate) fn see_wall(&mut self, by_wall: Timestamp) {
        self.by_wall = by_wall;
        if !by_wall.is_unset() {
            self.record(by_wall, Witness::Wall);
        }
    }

    pub(crate) fn confirm(&mut self, booted_at: Timestamp) {
        // The boots that ended unconfirmed must have ended, each before the next began.
        let mut next_began = booted_at.plus_micros(self.first_uptime_micros);
        for start in self.starts.iter_mut().rev() {
            if let Some(last) = start.last_stamp.take() {
                start.overshoot_micros = (last.0.micros() - next_began.micros()).max(0);
                if start.witness != Witness::Nobody || start.overshoot_micros > 0 {
                    next_began = start.booted_at.plus_micros(-start.overshoot_micros);
                }
            }
        }
        self.is_guessing = false;
        self.record(booted_at, Witness::Confirmed);
    }

    /// Whether repairs may still change, so that none may be stored or sent.
    pub(crate) fn is_guessing(&self) -> bool {
        self.is_guessing
    }

    /// Whether the guess is no good, and nothing has come to replace it.
    pub(crate) fn doubts(&self, guess: Guess) -> bool {
        self.start_of(guess.run).map_or(!guess.is_plausible, |start| start.witness == Witness::Nobody)
    }

    /// As far as it can be repaired now.
    pub(crate) fn stamp(&self, (stamp, guess): RawStamp) -> Stamp {
        self.repair(guess.map(|guess| Dating { guess, on_arrival: false })).stamp(stamp)
    }

    pub(crate) fn repair(&self, dating: Option<Dating>) -> Repair {
        let Some(Dating { guess, on_arrival }) = dating else { return Repair::default() };
        let start = self.start_of(guess.run);
        let differs = |start: &&Start| {
            start.witness != Witness::Nobody
                && !(guess.is_plausible && agree(start.booted_at, guess.booted_at))
        };
        let shift =
            start.filter(differs).map_or(0, |start| start.booted_at.micros() - guess.booted_at.micros());
        let overshoot = start.map_or(0, |start| start.overshoot_micros);
        let has_ended = guess.run.boot_id != self.run.boot_id || !self.is_guessing;
        let is_untimed = overshoot > CLOCK_TOLERANCE_MICROS || (self.doubts(guess) && has_ended);
        let (time_shift, untimed_boot) = match (on_arrival, is_untimed) {
            (false, _) => (0, None),
            (true, false) => (shift, None),
            (true, true) => (-guess.booted_at.micros(), Some(guess.run.number)),
        };
        Repair { stamp_shift: shift - overshoot, time_shift, untimed_boot }
    }

    /// If its last reading was taken under a guess that nothing has confirmed, notes how far its stamps went.
    fn end_boot(&mut self, last: RawStamp) {
        let Some(guess) = last.1.filter(|guess| guess.run.boot_id == self.run.boot_id) else { return };
        match self.start_of(guess.run).map(|start| start.witness) {
            Some(Witness::Confirmed) => return,
            Some(_) => {}
            None => {
                self.record(guess.booted_at, if guess.is_plausible { Witness::Wall } else { Witness::Nobody })
            }
        }
        let last_stamp = Some(self.stamp(last));
        self.starts.last_mut().into_iter().for_each(|start| start.last_stamp = last_stamp);
    }

    fn start_of(&self, run: Run) -> Option<&Start> {
        self.starts.iter().find(|start| start.run.boot_id == run.boot_id && start.run.number >= run.number)
    }

    fn record(&mut self, booted_at: Timestamp, witness: Witness) {
        let (run, is_same_boot) = (self.run, |start: &Start| start.run.boot_id == self.run.boot_id);
        self.starts.pop_if(|last| is_same_boot(last) && last.witness != Witness::Confirmed);
        match self.starts.last_mut().filter(|last| is_same_boot(last) && agree(last.booted_at, booted_at)) {
            Some(last) if witness == Witness::Confirmed => last.run = run,
            _ => self.starts.push(Start { run, booted_at, witness, last_stamp: None, overshoot_micros: 0 }),
        }
        self.starts.drain(..self.starts.len().saturating_sub(MOST_STARTS));
    }
}

impl Repair {
    pub(crate) fn time(&self, time: Timestamp) -> Timestamp {
        let time = time.plus_micros(self.time_shift);
        self.untimed_boot
            .map_or(time, |boot| Untimed::place_of_arrival(boot, time.micros().max(0).cast_unsigned()))
    }

    pub(crate) fn stamp(&self, stamp: Stamp) -> Stamp {
        Stamp(stamp.0.plus_micros(self.stamp_shift))
    }

    pub(crate) fn mend(&self, cell: &mut Cell) {
        (cell.time, cell.stamp) = (self.time(cell.time), self.stamp(cell.stamp));
    }

    pub(crate) fn mend_all(&self, readings: &mut Readings) {
        if *self != Self::default() {
            for series in readings.devices.iter_mut().flat_map(|device| &mut device.series) {
                series.cells.iter_mut().for_each(|cell| self.mend(cell));
                // An untimed uptime may wrap.
                series.cells.sort_by_key(|cell| cell.time);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000;
    const HOUR: i64 = 3600;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_seconds(seconds)
    }

    /// The last reading came `seconds` into the boot of this guess.
    fn after(guess: Guess, seconds: i64) -> RawStamp {
        (Stamp(guess.booted_at.plus_micros(seconds * MICROS_PER_SECOND)), Some(guess))
    }

    fn begin(timeline: &mut Timeline, boot_id: u32, by_wall: i64, highest: i64) -> Guess {
        timeline.begin(boot_id, at(by_wall), 0, (Stamp(at(highest)), None))
    }

    /// What becomes of a reading that arrived a minute into the boot.
    fn dated(timeline: &Timeline, guess: Guess) -> Result<Timestamp, Untimed> {
        let time = timeline
            .repair(Some(Dating { guess, on_arrival: true }))
            .time(guess.booted_at.plus_micros(60_000_000));
        Untimed::at(time).map_or(Ok(time), Err)
    }

    #[test]
    fn every_run_of_a_boot_is_repaired_and_stays_so() {
        let mut timeline = Timeline::default();
        let guesses = [begin(&mut timeline, 7, 0, 0), begin(&mut timeline, 7, 0, 50)];
        timeline.confirm(at(NOW));
        let drifted = begin(&mut timeline, 7, 0, NOW + HOUR);
        timeline.confirm(at(NOW + 9));
        begin(&mut timeline, 8, 0, NOW + 2 * HOUR);
        assert_eq!(guesses.map(|guess| dated(&timeline, guess)), [Ok(at(NOW + 60)); 2]);
        assert_eq!(dated(&timeline, drifted), Ok(at(NOW + 69)));
    }

    #[test]
    fn a_boot_that_ends_unconfirmed_keeps_its_times_only_if_nothing_speaks_against_them() {
        let outcome = |by_wall, step: Option<i64>| {
            let mut timeline = Timeline::default();
            let guess = begin(&mut timeline, 1, by_wall, NOW - 1);
            step.inspect(|&step| timeline.see_wall(at(step)));
            timeline.begin(2, at(0), 0, after(guess, HOUR - 1));
            timeline.confirm(at(NOW + HOUR));
            let [first, last] = [0, HOUR - 1].map(|seconds| timeline.stamp(after(guess, seconds)).0);
            assert!(
                at(NOW - 1) < first
                    && first.plus_micros(at(HOUR - 1).micros()) == last
                    && last <= at(NOW + HOUR)
            );
            dated(&timeline, guess)
        };
        let untimed = Err(Untimed { boot: 1, uptime_ms: 60_000 });
        assert_eq!([outcome(NOW, None), outcome(0, Some(NOW))], [Ok(at(NOW + 60)); 2]);
        assert_eq!(
            [
                outcome(0, None),
                outcome(NOW - 30, None),
                outcome(2 * NOW, None),
                outcome(NOW + HOUR / 2, None)
            ],
            [untimed; 4]
        );
    }

    #[test]
    fn stamps_come_back_with_a_clock_that_is_put_right_between_two_runs() {
        let mut timeline = Timeline::default();
        let ahead = begin(&mut timeline, 1, NOW + 72 * HOUR, 0);
        let right = timeline.begin(1, at(NOW), at(90).micros(), after(ahead, 60));
        assert_eq!((right.booted_at, timeline.stamp(after(ahead, 60))), (at(NOW), Stamp(at(NOW + 60))));
        assert!(timeline.begin(2, at(NOW + HOUR), 0, after(ahead, 60)).is_plausible);
    }

    #[test]
    fn a_clock_that_proves_right_costs_no_repair() {
        let mut timeline = Timeline::default();
        let guess = begin(&mut timeline, 1, NOW, 0);
        timeline.confirm(at(NOW + 1));
        assert_eq!(timeline.repair(Some(Dating { guess, on_arrival: true })), Repair::default());
    }

    #[test]
    fn restarts_take_no_room_and_boots_a_bounded_amount() {
        let mut timeline = Timeline::default();
        for boot_id in (0..3000).map(|run| u32::MAX - run / 20) {
            begin(&mut timeline, boot_id, NOW, 0);
            timeline.confirm(at(NOW));
        }
        assert_eq!(timeline.starts[0].run.number, 3000 - 63 * 20);
        assert!(longhaul_codec::wire::encode(&timeline).len() < 1500);
    }
}
