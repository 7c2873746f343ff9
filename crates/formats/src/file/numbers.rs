//! Numbers as spreadsheets write them: with a decimal comma, or with their thousands apart.

use std::net::Ipv4Addr;
use std::str::FromStr;

use longhaul_core::Value;

use crate::excerpt;
use crate::scalar::{self, Scalar, Unstorable};

const NO_VALUE: [&str; 9] = ["", "na", "n/a", "#n/a", "none", "null", "-", "--", "\\n"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

/// What a sample of one column shows.
#[derive(Clone, Default)]
pub(super) struct Survey {
    /// The numbers that can be read with a point alone, and with a comma alone.
    only: [usize; 2],
    numbers: usize,
    texts: usize,
    /// The first such as `1,234`, and its line.
    pub(super) doubtful: Option<(u64, String)>,
}

impl FromStr for DecimalMark {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "." | "point" | "dot" => Ok(Self::Point),
            "," | "comma" => Ok(Self::Comma),
            _ => Err("use point or comma"),
        }
    }
}

/// A cell's value. `None` if that depends on the mark, and there is none.
#[inline]
pub(super) fn read(cell: &str, mark: Option<DecimalMark>, is_numeric: bool) -> Option<Scalar<'_>> {
    if let Some(plain) = scalar::short_decimal(cell.as_bytes()).filter(|_| mark != Some(DecimalMark::Comma)) {
        return Some(Ok(plain));
    }
    let cell = cell.trim();
    if mark != Some(DecimalMark::Comma)
        && let Some(plain) = scalar::number(cell)
    {
        return Some(plain);
    }
    Some(match (both_ways(cell), mark) {
        ([Some(point), Some(comma)], None) if point != comma => return None,
        ([_, Some(number)], Some(DecimalMark::Comma)) | ([Some(number), _], _) => number,
        ([_, Some(number)], _) if cell.contains(',') => number,
        _ if is_numeric && stands_for_none(cell) => Err(Unstorable::Absent),
        _ => scalar::from_bare(cell),
    })
}

pub(super) fn doubt(cell: &str) -> String {
    format!(
        "in {}, the comma may mark decimals or thousands: give --decimal comma or --decimal point",
        excerpt(cell)
    )
}

impl Survey {
    pub(super) fn note(&mut self, cell: &str, line: u64) {
        match both_ways(cell) {
            [None, None] if matches!(scalar::from_bare(cell), Ok(Value::Bool(_))) => {}
            [None, None] => return self.texts += usize::from(!stands_for_none(cell)),
            [Some(_), None] => self.only[0] += 1,
            [None, Some(_)] => self.only[1] += usize::from(cell.contains(',')),
            _ if cell.contains(',') => drop(self.doubtful.get_or_insert_with(|| (line, cell.into()))),
            _ => {}
        }
        self.numbers += 1;
    }

    pub(super) fn is_numeric(&self) -> bool {
        self.numbers >= self.texts
    }

    pub(super) fn mark_of(surveys: &[Self]) -> Option<DecimalMark> {
        let [points, commas] =
            [0, 1].map(|mark| surveys.iter().map(|survey| survey.only[mark]).sum::<usize>());
        (points != commas).then_some(if points > commas { DecimalMark::Point } else { DecimalMark::Comma })
    }
}

fn stands_for_none(cell: &str) -> bool {
    NO_VALUE.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// With a decimal point, and with a decimal comma.
fn both_ways(cell: &str) -> [Option<Scalar<'static>>; 2] {
    let unsigned = cell.strip_prefix(['-', '+', '−']).unwrap_or(cell);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.' || c == ',')
        || cell.parse::<Ipv4Addr>().is_ok()
    {
        return [None, None];
    }
    let sign = if cell.starts_with(['-', '−']) { "-" } else { "" };
    [('.', ','), (',', '.')].map(|(mark, other)| {
        let (whole, fraction) =
            unsigned.split_once(mark).map_or((unsigned, None), |(whole, fraction)| (whole, Some(fraction)));
        let groups = || whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '’']);
        let is_grouped = groups().enumerate().all(|(place, group)| {
            if place == 0 {
                (1..=3).contains(&group.len()) && !group.starts_with('0')
            } else {
                group.len() == 3
            }
        });
        let plain = String::from_iter(
            [sign]
                .into_iter()
                .chain(groups())
                .chain(fraction.into_iter().flat_map(|fraction| [".", fraction])),
        );
        scalar::number(&plain).filter(|_| is_grouped || groups().count() == 1)
    })
}

#[cfg(test)]
mod tests {
    use longhaul_core::Value::{Float, Int, Text};

    use super::DecimalMark::*;

    use super::*;

    #[test]
    fn a_number_that_could_be_two_goes_by_the_mark() {
        let cases = [
            ("1,234", [Some(Int(1234)), Some(Float(1.234)), None]),
            ("1.234", [Some(Float(1.234)), Some(Int(1234)), Some(Float(1.234))]),
            ("0,125", [Some(Float(0.125)); 3]),
            ("−1.234,5", [Some(Float(-1234.5)); 3]),
            ("1,234,567.5", [Some(Float(1_234_567.5)); 3]),
            ("12\u{a0}000", [Some(Int(12_000)); 3]),
            ("1,5E-3", [Some(Float(0.0015)); 3]),
            (" 20.0 ", [Some(Float(20.0)); 3]),
            ("1.2.3", [Some(Text("1.2.3")); 3]),
            ("192.168.178.101", [Some(Text("192.168.178.101")); 3]),
            ("1.234.567", [Some(Text("1.234.567")), Some(Int(1_234_567)), Some(Text("1.234.567"))]),
            ("-", [Some(Text("-")); 3]),
        ];
        for (cell, expected) in cases {
            assert_eq!(
                [Some(Point), Some(Comma), None].map(|mark| read(cell, mark, false).map(Result::unwrap)),
                expected,
                "{cell}"
            );
        }
        assert_eq!(read("N/A", None, true), Some(Err(Unstorable::Absent)));
    }
}
