//! Dates and times of day as people and spreadsheets spell them, with no pattern given.

use jiff::civil::{Date, Time};
use jiff::tz::Offset;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

pub(super) struct Spelled {
    /// With the day first, and with the month first. `None` where there is no such date.
    pub(super) dates: [Option<Date>; 2],
    /// Whether the spelling leaves that order open.
    pub(super) is_order_open: bool,
    pub(super) clock: Option<Time>,
    pub(super) offset: Option<Offset>,
}

#[derive(Clone, Copy)]
enum Part {
    /// With the count of its digits.
    Number(i32, usize),
    Month(i32),
}

struct Scanner<'a>(&'a [u8]);

pub(super) fn read(text: &str) -> Option<Spelled> {
    let mut rest = Scanner(text.as_bytes());
    rest.word_of(&WEEKDAYS);
    let date = |year: i32, month: i32, day: i32| {
        Date::new(year as i16, month.try_into().ok()?, day.try_into().ok()?).ok()
    };
    let full = |year: i32, digits| match digits {
        2 => Some(year + if year < 69 { 2000 } else { 1900 }),
        _ => (digits == 4).then_some(year),
    };
    let (mut is_order_open, is_dashed) =
        (false, rest.0.iter().find(|byte| !byte.is_ascii_digit()) == Some(&b'-'));
    let dates = match rest.part()? {
        Part::Number(all, 8) if (19_000_000..21_000_000).contains(&all) => {
            [date(all / 10_000, all / 100 % 100, all % 100); 2]
        }
        first => match (first, rest.part()?, rest.part()?) {
            (
                Part::Number(year, 4),
                Part::Number(month, ..=2) | Part::Month(month),
                Part::Number(day, ..=2),
            ) => [date(year, month, day); 2],
            (Part::Number(day, ..=2), Part::Month(month), Part::Number(year, digits))
            | (Part::Month(month), Part::Number(day, ..=2), Part::Number(year, digits)) => {
                [date(full(year, digits)?, month, day); 2]
            }
            // In 21-03-04, even the year could be first.
            (Part::Number(a, ..=2), Part::Number(b, ..=2), Part::Number(year, digits))
                if digits == 4 || !is_dashed =>
            {
                is_order_open = true;
                [date(full(year, digits)?, b, a), date(full(year, digits)?, a, b)]
            }
            _ => return None,
        },
    };
    rest.skip(b"Tt_ ,");
    rest.word_of(&["at"]);
    rest.skip(b" ");
    let (clock, offset) = if rest.0.is_empty() {
        (None, None)
    } else {
        rest.clock().map(|(clock, offset)| (Some(clock), offset))?
    };
    Some(Spelled { dates, is_order_open, clock, offset })
}

pub(super) fn is_clock(text: &str) -> bool {
    text.contains(':') && Scanner(text.as_bytes()).clock().is_some()
}

impl Scanner<'_> {
    fn part(&mut self) -> Option<Part> {
        self.skip(b" ,-/.");
        let Some((number, digits)) = self.number(8) else {
            return self.word_of(&MONTHS).map(|index| Part::Month(index as i32 + 1));
        };
        self.word_of(&["st", "nd", "rd", "th"]);
        Some(Part::Number(number, digits))
    }

    /// It must be all that is left.
    fn clock(&mut self) -> Option<(Time, Option<Offset>)> {
        let (mut hour, _) = self.number(2)?;
        let is_compact = self.0.first().is_some_and(u8::is_ascii_digit);
        let mut sixtieths = || {
            (is_compact || self.take(b":."))
                .then(|| self.number(2).filter(|(_, digits)| *digits == 2).map(|(number, _)| number))
        };
        let (minute, second) =
            (sixtieths()??, sixtieths().map_or(Some(0), |second| second.or(is_compact.then_some(0)))?);
        let mut micros = 0;
        if self.take(b".,") {
            let (fraction, digits) = self.number(6)?;
            micros = fraction * 10i32.pow(6 - digits as u32);
            self.skip(b"0123456789");
        }
        self.skip(" \u{202f}\u{a0}".as_bytes());
        if let Some(half) = self.word_of(&["am", "pm"]) {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * half as i32)?;
        }
        // A leap second counts as the second before it.
        let clock =
            Time::new(hour as i8, minute as i8, if second == 60 { 59 } else { second as i8 }, micros * 1000)
                .ok()?;
        self.skip(b" ");
        let mut offset = self.word_of(&["z", "utc", "gmt"]).map(|_| Offset::UTC);
        let sign = if self.0.starts_with(b"-") { -1 } else { 1 };
        if self.take(b"+-") {
            let (hours, _) = self.number(2).filter(|(hours, _)| *hours < 24)?;
            self.take(b":");
            let minutes =
                Some(self.number(2).map_or(0, |(minutes, _)| minutes)).filter(|minutes| *minutes < 60)?;
            offset = Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok();
        }
        self.0.is_empty().then_some((clock, offset))
    }

    #[inline]
    fn number(&mut self, most_digits: usize) -> Option<(i32, usize)> {
        let digits = self.0.iter().take(most_digits).take_while(|byte| byte.is_ascii_digit()).count();
        let number =
            self.0.split_off(..digits)?.iter().fold(0, |number, digit| 10 * number + i32::from(digit - b'0'));
        (digits > 0).then_some((number, digits))
    }

    /// Takes one of the words, or three or more of its first letters.
    #[inline]
    fn word_of(&mut self, words: &[&str]) -> Option<usize> {
        let len = self.0.iter().position(|byte| !byte.is_ascii_alphabetic()).unwrap_or(self.0.len());
        let is_it = |word: &&str| {
            (len >= 3 || len == word.len())
                && word.as_bytes().get(..len).is_some_and(|start| start.eq_ignore_ascii_case(&self.0[..len]))
        };
        let found = if len == 0 { None } else { words.iter().position(is_it) }?;
        self.0 = &self.0[len..];
        Some(found)
    }

    #[inline]
    fn take(&mut self, any_of: &[u8]) -> bool {
        self.0.first().is_some_and(|byte| any_of.contains(byte)) && self.0.split_off_first().is_some()
    }

    #[inline]
    fn skip(&mut self, any_of: &[u8]) {
        while self.take(any_of) {}
    }
}
