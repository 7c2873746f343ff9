//! Conditions on a reading's value.

use alloc::vec::Vec;
use core::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::{Text, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Above,
    AtLeast,
    Below,
    AtMost,
    Equal,
    Unequal,
}

impl Comparison {
    /// With the names that users give them.
    pub const NAMED: [(&str, Self); 6] = [
        ("gt", Self::Above),
        ("ge", Self::AtLeast),
        ("lt", Self::Below),
        ("le", Self::AtMost),
        ("eq", Self::Equal),
        ("ne", Self::Unequal),
    ];
}

/// All of the conditions must hold. Numbers compare by size, so `20` equals `20.0`, and values of
/// different kinds are only ever unequal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter(pub Vec<(Comparison, Value<Text>)>);

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn passes(&self, value: &Value<Text>) -> bool {
        self.0.iter().all(|(comparison, bound)| {
            let order = compare(value, bound);
            match comparison {
                Comparison::Above => order.is_some_and(Ordering::is_gt),
                Comparison::AtLeast => order.is_some_and(Ordering::is_ge),
                Comparison::Below => order.is_some_and(Ordering::is_lt),
                Comparison::AtMost => order.is_some_and(Ordering::is_le),
                Comparison::Equal => order.is_some_and(Ordering::is_eq),
                Comparison::Unequal => !order.is_some_and(Ordering::is_eq),
            }
        })
    }
}

#[inline]
fn compare(a: &Value<Text>, b: &Value<Text>) -> Option<Ordering> {
    // A large integer may round to the very float that it is compared with.
    let mixed = |int: i64, float: f64| {
        Some((int as f64).partial_cmp(&float)?.then_with(|| i128::from(int).cmp(&(float as i128))))
    };
    match (a, b) {
        (Value::Float(a), Value::Float(b)) => a.partial_cmp(b),
        (Value::Int(a), Value::Float(b)) => mixed(*a, *b),
        (Value::Float(a), Value::Int(b)) => mixed(*b, *a).map(Ordering::reverse),
        _ => (core::mem::discriminant(a) == core::mem::discriminant(b)).then(|| a.cmp(b)),
    }
}

#[cfg(test)]
mod tests {
    use super::Value::{Bool, Float, Int};
    use super::*;

    #[test]
    fn numbers_compare_by_size_and_other_kinds_only_differ() {
        let holding = |value: Value<Text>, bound: Value<Text>| {
            let holds =
                |(_, comparison): &(_, _)| Filter([(*comparison, bound.clone())].into()).passes(&value);
            Vec::from_iter(Comparison::NAMED.into_iter().filter(holds).map(|(name, _)| name))
        };
        assert_eq!(holding(Float(20.0), Int(20)), ["ge", "le", "eq"]);
        assert_eq!(holding(Int(0), Float(-0.0)), ["ge", "le", "eq"]);
        assert_eq!(holding(Float(100.5), Int(100)), ["gt", "ge", "ne"]);
        assert_eq!(holding(Int(i64::MAX), Float(i64::MAX as f64)), ["lt", "le", "ne"]);
        assert_eq!(holding(Value::Text("200".into()), Int(100)), ["ne"]);
        assert_eq!(holding(Bool(true), Int(1)), ["ne"]);
    }
}
