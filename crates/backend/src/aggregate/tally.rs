//! An aggregate of some readings of one series, to which more can be added in any order.

use std::borrow::Borrow;
use std::str::FromStr;

use longhaul_core::{Text, Timestamp, Value};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Error;

const LANES: usize = 8;

/// The first four take booleans as 0 and 1, and pass over text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aggregate {
    Min,
    Max,
    Avg,
    Sum,
    Count,
    First,
    Last,
}

impl FromStr for Aggregate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match &*text.to_ascii_lowercase() {
            "min" => Self::Min,
            "max" => Self::Max,
            "avg" => Self::Avg,
            "sum" => Self::Sum,
            "count" => Self::Count,
            "first" => Self::First,
            "last" => Self::Last,
            _ => return Err("use min, max, avg, sum, count, first or last"),
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// Of the readings that a count, sum or average has taken.
    count: u64,
    integers: i128,
    floats: Option<FloatSum>,
    pick: Option<(Timestamp, Value<Text>)>,
    /// Of the readings' times and values, if it was asked for.
    pub digest: u64,
}

/// It carries what rounding has lost, so the way in which readings are split up does not show in the result.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct FloatSum {
    rounded: f64,
    lost: f64,
}

impl Tally {
    /// Takes readings that are in order of time.
    #[inline]
    pub(super) fn add<V: Borrow<Value<Text>>>(
        &mut self,
        aggregate: Aggregate,
        mut readings: impl DoubleEndedIterator<Item = (Timestamp, V)>,
    ) {
        let picked = match aggregate {
            Aggregate::Count => return self.count += readings.count() as u64,
            Aggregate::Avg | Aggregate::Sum => return self.sum(readings.map(|(_, value)| value)),
            Aggregate::First => readings.next().map(|(time, value)| (time, value.borrow().clone())),
            Aggregate::Last => readings.next_back().map(|(time, value)| (time, value.borrow().clone())),
            Aggregate::Min => extreme(readings, |a, b| a < b, |a, b| a < b, Ord::min),
            Aggregate::Max => extreme(readings, |a, b| a > b, |a, b| a > b, Ord::max),
        };
        self.offer(aggregate, picked);
    }

    /// As [`Self::add`] for a sum or an average. Separate sums do not wait for each other.
    pub(super) fn sum_floats(&mut self, floats: &[f64]) {
        let ((groups, rest), mut rounded, mut lost) =
            (floats.as_chunks::<LANES>(), [0.0; LANES], [0.0; LANES]);
        for group in groups {
            for lane in 0..LANES {
                let mut sum = FloatSum { rounded: rounded[lane], lost: lost[lane] };
                sum.add(group[lane]);
                (rounded[lane], lost[lane]) = (sum.rounded, sum.lost);
            }
        }
        let sum = self.floats.get_or_insert_default();
        rounded.iter().chain(rest).for_each(|&term| sum.add(term));
        sum.lost += lost.iter().sum::<f64>();
        self.count += floats.len() as u64;
    }

    pub(super) fn digest<V: Borrow<Value<Text>>>(&mut self, readings: impl Iterator<Item = (Timestamp, V)>) {
        for (time, value) in readings {
            let hash =
                |kind: u64, bytes: &[u8]| xxh3_64_with_seed(bytes, time.micros().cast_unsigned() << 2 | kind);
            self.digest = self.digest.wrapping_add(match value.borrow() {
                Value::Float(float) => hash(0, &float.to_le_bytes()),
                Value::Int(int) => hash(1, &int.to_le_bytes()),
                Value::Bool(flag) => hash(2, &[u8::from(*flag)]),
                Value::Text(text) => hash(3, text.as_ref().as_bytes()),
            });
        }
    }

    pub fn merge(&mut self, aggregate: Aggregate, other: Self) {
        self.count += other.count;
        self.integers += other.integers;
        if let Some(FloatSum { rounded, lost }) = other.floats {
            let sum = self.floats.get_or_insert_default();
            sum.add(rounded);
            sum.lost += lost;
        }
        self.offer(aggregate, other.pick);
    }

    /// `None` if no reading counts for this aggregate.
    pub fn finish(self, aggregate: Aggregate) -> Result<Option<Value<Text>>, Error> {
        let mut sum = self.floats.unwrap_or_default();
        let whole = self.integers as f64;
        sum.add(whole);
        let total = sum.rounded + (sum.lost + (self.integers - whole as i128) as f64);
        if !total.is_finite() {
            return Err(Error::Invalid(
                "a window's sum is too large for a float: leave such values out with `lt` and `gt`".into(),
            ));
        }
        Ok(match aggregate {
            Aggregate::Min | Aggregate::Max | Aggregate::First | Aggregate::Last => {
                self.pick.map(|(_, value)| value)
            }
            _ if self.count == 0 => None,
            Aggregate::Count => Some(Value::Int(self.count.cast_signed())),
            Aggregate::Avg => Some(Value::Float(total / self.count as f64)),
            Aggregate::Sum => Some(
                i64::try_from(self.integers)
                    .ok()
                    .filter(|_| self.floats.is_none())
                    .map_or(Value::Float(total), Value::Int),
            ),
        })
    }

    pub(super) fn text_len(&self) -> usize {
        self.pick.as_ref().map_or(0, |(_, value)| value.text_len())
    }

    #[inline]
    fn sum<V: Borrow<Value<Text>>>(&mut self, values: impl Iterator<Item = V>) {
        let (mut floats, mut has_floats, mut integers, mut count) =
            (self.floats.unwrap_or_default(), self.floats.is_some(), 0, 0);
        for value in values {
            match *value.borrow() {
                Value::Float(float) => {
                    floats.add(float);
                    has_floats = true;
                }
                Value::Int(int) => integers += i128::from(int),
                Value::Bool(flag) => integers += i128::from(flag),
                Value::Text(_) => continue,
            }
            count += 1;
        }
        (self.floats, self.integers, self.count) =
            (has_floats.then_some(floats), self.integers + integers, self.count + count);
    }

    fn offer(&mut self, aggregate: Aggregate, new: Option<(Timestamp, Value<Text>)>) {
        let Some(new) = new else { return };
        let is_better = |held: &(Timestamp, Value<Text>)| match aggregate {
            Aggregate::Min => new.1 < held.1,
            Aggregate::Max => new.1 > held.1,
            Aggregate::First => new.0 < held.0,
            _ => new.0 > held.0,
        };
        if self.pick.as_ref().is_none_or(is_better) {
            self.pick = Some(new);
        }
    }
}

/// Integers and floats are searched apart, since a comparison across the two costs more.
#[inline]
fn extreme<V: Borrow<Value<Text>>>(
    readings: impl Iterator<Item = (Timestamp, V)>,
    float_wins: impl Fn(f64, f64) -> bool,
    int_wins: impl Fn(i64, i64) -> bool,
    choose: impl Fn(Value<Text>, Value<Text>) -> Value<Text>,
) -> Option<(Timestamp, Value<Text>)> {
    let (mut best_float, mut best_int) = (None, None);
    for (_, value) in readings {
        let int = match *value.borrow() {
            Value::Float(float) => {
                // Adding zero makes the two zeros one, so that it does not matter which comes first.
                best_float = best_float.filter(|&best| !float_wins(float, best)).or(Some(float + 0.0));
                continue;
            }
            Value::Int(int) => int,
            Value::Bool(flag) => flag.into(),
            Value::Text(_) => continue,
        };
        best_int = best_int.filter(|&best| !int_wins(int, best)).or(Some(int));
    }
    let best = best_float.map(Value::Float).into_iter().chain(best_int.map(Value::Int)).reduce(choose);
    best.map(|value| (Timestamp::default(), value))
}

impl FloatSum {
    /// Knuth's two-sum.
    #[inline]
    fn add(&mut self, term: f64) {
        let sum = self.rounded + term;
        let taken = sum - self.rounded;
        self.lost += (self.rounded - (sum - taken)) + (term - taken);
        self.rounded = sum;
    }
}

#[cfg(test)]
mod tests {
    use super::Aggregate::*;
    use super::Value::{Bool, Float, Int};
    use super::*;

    /// The result, which must be the same wherever the values are parted.
    fn of(aggregate: Aggregate, values: &[Value<Text>]) -> Result<Option<Value<Text>>, Error> {
        let readings = Vec::from_iter((0..).map(Timestamp::from_micros).zip(values));
        let mut results = Vec::from_iter((0..=values.len()).map(|cut| {
            let [early, mut late] = [&readings[..cut], &readings[cut..]].map(|part| {
                let mut tally = Tally::default();
                tally.add(aggregate, part.iter().copied());
                tally
            });
            late.merge(aggregate, early);
            late.finish(aggregate)
        }));
        results.dedup();
        assert_eq!(results.len(), 1, "{aggregate:?}: {results:?}");
        results.remove(0)
    }

    #[test]
    fn each_aggregate_of_a_mixed_series() {
        let text = || Value::Text("off".into());
        let values = [text(), Int(20), Float(20.5), Bool(true), Float(-1.5), Int(30)];
        let expected = [
            (Min, Float(-1.5)),
            (Max, Int(30)),
            (Avg, Float(14.0)),
            (Sum, Float(70.0)),
            (Count, Int(6)),
            (First, text()),
            (Last, Int(30)),
        ];
        for (aggregate, value) in expected {
            assert_eq!(of(aggregate, &values), Ok(Some(value)));
        }
        assert_eq!(
            [Min, Max, Avg, Sum].map(|aggregate| of(aggregate, &[text()]).unwrap()),
            [None, None, None, None]
        );
    }

    #[test]
    fn sums_lose_nothing_on_the_way() {
        assert_eq!(of(Sum, &[Int(i64::MAX), Int(5), Int(-6)]), Ok(Some(Int(i64::MAX - 1))));
        assert_eq!(of(Sum, &[Int(i64::MAX), Int(1)]), Ok(Some(Float(2f64.powi(63)))));
        assert_eq!(of(Sum, &[Float(1e16), Float(1.0), Float(-1e16)]), Ok(Some(Float(1.0))));
        assert_eq!(of(Sum, &[const { Float(0.1) }; 10]), Ok(Some(Float(1.0))));
        let mut in_lanes = Tally::default();
        in_lanes.sum_floats(&[[1e16; 9], [0.5; 9], [-1e16; 9]].concat());
        assert_eq!(in_lanes.finish(Sum), Ok(Some(Float(4.5))));
        assert!(of(Avg, &[Float(f64::MAX), Float(f64::MAX)]).is_err());
    }
}
