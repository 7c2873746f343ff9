//! Reading a sensor on a schedule.

use embassy_futures::select::select;
use embassy_time::{Duration, Instant, Timer};
use embedded_storage::nor_flash::NorFlash;
use longhaul_core::frame::{Metric, Options, Values};

use crate::Device;

pub trait Sensor {
    /// A sample's values come in this order. An update may change them: what is queued keeps its names.
    const METRICS: &'static [Metric<'static>];

    async fn read(&mut self) -> Sample;

    /// Runs between samples, and is dropped when the next is due.
    async fn idle(&mut self) {}
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub values: Values,
    /// The consistency level and TTL of these readings.
    pub options: Options,
    /// How many frames, sentences or measurements the sensor has had to skip since the sample before.
    pub garbled: u32,
}

impl Sample {
    /// `None` for a metric that has no value now.
    pub fn new<const N: usize>(values: [Option<i64>; N]) -> Self {
        Self { values: Values::new(values), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Schedule<'a> {
    period: Duration,
    deadbands: &'a [u64],
    longest_silence: Duration,
}

impl<'a> Schedule<'a> {
    pub const fn every(period: Duration) -> Self {
        Self { period, deadbands: &[], longest_silence: Duration::MIN }
    }

    /// Leaves a sample out if no value is further than its metric's width from the last one queued, unless
    /// that was `longest_silence` ago. A metric with no width has 0.
    #[must_use]
    pub const fn deadband(self, widths: &'a [u64], longest_silence: Duration) -> Self {
        Self { deadbands: widths, longest_silence, ..self }
    }

    fn leaves_out(&self, sample: &Sample, last: &Sample, silence: Duration) -> bool {
        let is_near = |(place, value): (usize, i64)| {
            let width = self.deadbands.get(place).copied().unwrap_or(0);
            last.values.get(place).is_some_and(|last| last.abs_diff(value) <= width)
        };
        silence < self.longest_silence && sample.options == last.options && sample.values.iter().all(is_near)
    }
}

impl<F: NorFlash, S: Sensor> Device<'_, F, S> {
    /// Queues the sensor's samples for ever.
    pub async fn sample(&self, sensor: &mut S, schedule: Schedule<'_>) -> ! {
        let (mut due, mut last) = (Instant::now(), None::<(Sample, Instant)>);
        loop {
            let mut sample = sensor.read().await;
            if last.as_ref().is_some_and(|(last, at)| schedule.leaves_out(&sample, last, due - *at)) {
                sample.values = Values::default();
            }
            if self.push(&sample).is_ok() && sample.values.present() != 0 {
                last = Some((sample, due));
            }
            // Samples that were missed are not made up in a burst.
            due = due.saturating_add(schedule.period).max(Instant::now());
            select(sensor.idle(), Timer::at(due)).await;
            Timer::at(due).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use longhaul_core::Consistency;

    use super::*;

    #[test]
    fn a_deadband_leaves_out_only_what_says_nothing_new() {
        let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
        let (schedule, last) =
            (Schedule::every(second).deadband(&[10], minute), Sample::new([Some(100), Some(0), None]));
        let left_out = |values, silence| schedule.leaves_out(&Sample::new(values), &last, silence);
        assert!(left_out([Some(110), Some(0), None], second) && left_out([Some(90), None, None], second));
        for moved in [
            [Some(111), Some(0), None],
            [Some(i64::MIN), None, None],
            [None, Some(1), None],
            [None, None, Some(0)],
        ] {
            assert!(!left_out(moved, second), "{moved:?}");
        }
        assert!(!left_out([Some(100), Some(0), None], minute));
        let urgent = Sample { options: Options { consistency: Some(Consistency::All), ttl: None }, ..last };
        assert!(!schedule.leaves_out(&urgent, &last, second));
        assert!(!Schedule::every(second).leaves_out(&last, &last, Duration::MIN));
    }
}
