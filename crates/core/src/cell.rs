//! One version of a reading, and the rules that choose between versions.

use alloc::{string::String, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Stamp, Terms, Timestamp, Value};

/// Shared text behind one thin pointer, which keeps a [`Cell`] at 40 bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text(Arc<String>);

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(Arc::new(text.into()))
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input).map(|text| Self(Arc::new(text)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cell {
    pub time: Timestamp,
    pub stamp: Stamp,
    pub terms: Terms,
    pub value: Value<Text>,
}

impl Cell {
    /// A reading outside the cluster, where it has no stamp and no terms.
    #[inline]
    pub fn bare(time: Timestamp, value: Value<Text>) -> Self {
        Self { time, value, stamp: Stamp::default(), terms: Terms::default() }
    }

    #[inline]
    pub fn is_live(&self, now: Timestamp) -> bool {
        now < self.terms.expiry(self.time)
    }

    /// Whether this cell of a latest partition can be shown without a look at history. One that was
    /// written long before its own time may have been corrected by one too far ahead for latest to take.
    #[inline]
    pub fn stands_as_latest(&self, now: Timestamp) -> bool {
        self.is_live(now) && !self.time.is_far_ahead_of(self.stamp.0)
    }

    /// When the cell neither shows nor masks anything any more.
    #[inline]
    pub fn lapse(&self) -> Timestamp {
        self.terms.lapse(self.time)
    }

    #[inline]
    pub fn keep_until(&mut self, lapse: Timestamp) {
        self.terms = self.terms.kept_until(self.time, lapse);
    }

    /// The merge rule. The later time wins, which matters for latest alone; then the later stamp; then
    /// the larger value. The winner is kept for as long as the loser would have been.
    ///
    /// Among versions of one reading, neither order nor repetition changes the result. That is what
    /// makes a resend harmless.
    pub fn merge(&mut self, other: &Self) {
        let lapse = self.lapse().max(other.lapse());
        if other.rank() > self.rank() {
            self.clone_from(other);
        }
        self.keep_until(lapse);
    }

    fn rank(&self) -> impl Ord {
        (self.time, self.stamp, &self.value, self.terms.ttl(), self.terms.is_ahead())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell(stamp: i64, value: i64, ttl: &str) -> Cell {
        Cell {
            time: Timestamp::from_seconds(100),
            stamp: Stamp(Timestamp::from_micros(stamp)),
            terms: Terms::asking(Some(ttl.parse().unwrap())),
            value: Value::Int(value),
        }
    }

    fn merged(mut a: Cell, b: &Cell) -> Cell {
        a.merge(b);
        a
    }

    #[test]
    fn the_later_stamp_wins_and_then_the_larger_value() {
        assert_eq!(merged(cell(1, 9, "5s"), &cell(2, -3, "5s")), cell(2, -3, "5s"));
        assert_eq!(merged(cell(2, 9, "5s"), &cell(2, -3, "5s")), cell(2, 9, "5s"));
    }

    #[test]
    fn an_expired_correction_is_kept_as_long_as_what_it_replaced() {
        let winner = merged(cell(1, 9, "1h"), &cell(2, 3, "5s"));
        assert!(!winner.is_live(Timestamp::from_seconds(105)));
        assert_eq!(winner.lapse(), Timestamp::from_seconds(3700));
        assert_eq!(merged(winner, &cell(0, 1, "forever")).lapse(), Timestamp::NEVER);
    }

    #[test]
    fn order_and_repetition_do_not_matter() {
        let mut cells = alloc::vec::Vec::new();
        for ttl in ["5s", "1h", "forever"] {
            cells.extend([cell(1, 1, ttl), cell(1, 2, ttl), cell(2, 1, ttl)]);
        }
        for a in &cells {
            for b in &cells {
                let ab = merged(a.clone(), b);
                assert_eq!(ab, merged(b.clone(), a));
                assert_eq!(ab, merged(ab.clone(), a));
                for c in &cells {
                    assert_eq!(merged(ab.clone(), c), merged(a.clone(), &merged(b.clone(), c)));
                }
            }
        }
    }
}
