//! Medians and ranges, and numbers as people read them.

use std::fmt;

#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) least: f64,
    pub(crate) most: f64,
}

impl Spread {
    /// There must be a value.
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self {
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            least: values[0],
            most: values[last],
        }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median, self.least, self.most].map(number);
        if least == most { f.write_str(&median) } else { write!(f, "{median} ({least}–{most})") }
    }
}

/// The least value that so many percent of them do not exceed. There must be one.
pub(crate) fn percentile(values: &mut [f64], percent: usize) -> f64 {
    *values.select_nth_unstable_by((values.len() * percent).div_ceil(100) - 1, f64::total_cmp).1
}

/// To three significant digits, which is all that a benchmark has.
pub(crate) fn number(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    let decimals = 2 - value.abs().log10().floor() as i32;
    if decimals > 0 {
        return format!("{value:.*}", decimals as usize);
    }
    let step = 10f64.powi(-decimals);
    let mut digits = ((value / step).round() * step).to_string();
    for comma in (1..digits.len() - 2).rev().step_by(3) {
        digits.insert(comma, ',');
    }
    digits
}
