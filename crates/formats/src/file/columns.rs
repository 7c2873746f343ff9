//! The columns of a file, and what has been seen in them.

use longhaul_core::MetricName;

use super::numbers::{self, DecimalMark};
use super::roles::{Choice, Device, Long};
use super::rows::{Kind, Row};
use super::times::Times;
use super::{FileError, Options};
use crate::excerpt;

pub(super) struct Columns {
    pub(super) all: Vec<Column>,
    /// With the time of day, if that has a column of its own.
    time: (usize, Option<usize>),
    pub(super) device: Device,
    /// For one reading a row.
    pub(super) long: Option<Long>,
    options: Options,
}

#[derive(Default)]
pub(super) struct Column {
    pub(super) name: String,
    /// Whether it is a metric of its own, with its name.
    pub(super) is_metric: bool,
    pub(super) is_text: bool,
    /// Whether marks such as `N/A` in it stand for no value.
    pub(super) is_numeric: bool,
    pub(super) decimal_mark: Option<DecimalMark>,
    pub(super) has_numbers: bool,
    pub(super) first_text_line: Option<u64>,
    pub(super) was_left_out: bool,
}

impl Columns {
    pub(super) fn plan(
        names: &[String],
        sample: &[Row],
        options: &Options,
        times: &Times,
    ) -> Result<Self, FileError> {
        let mut choice = Choice::new(names, sample);
        let planned = choice.roles(options, times).and_then(|(time, device, long)| {
            let mut columns = Self { all: Vec::new(), time, device, long, options: options.clone() };
            columns.learn(names);
            columns.name_metrics(&choice)?;
            columns.settle_numbers(sample).map(|()| columns)
        });
        planned.map_err(FileError::Unclear)
    }

    /// Takes in the columns that are new.
    #[inline]
    pub(super) fn learn(&mut self, names: &[String]) {
        for name in names.iter().skip(self.all.len()) {
            let is_in = |given: &[String]| given.iter().any(|given| given.trim().eq_ignore_ascii_case(name));
            let (is_metric, is_text) =
                (!is_in(&self.options.ignored_columns), is_in(&self.options.text_columns));
            self.all.push(Column { name: name.clone(), is_metric, is_text, ..Column::default() });
        }
    }

    /// `joined` is room for a time that has two columns.
    #[inline]
    pub(super) fn time_of<'a>(&self, row: &'a Row, joined: &'a mut String) -> &'a str {
        let (date, Some(clock)) = (row.trimmed(self.time.0), self.time.1) else {
            return row.trimmed(self.time.0);
        };
        joined.clear();
        if !date.is_empty() && !row.trimmed(clock).is_empty() {
            // Spreadsheets and pandas print a date with its midnight.
            let bare = ["T00:00:00", " 00:00:00", " 00:00", " 0:00"]
                .into_iter()
                .find_map(|midnight| date.strip_suffix(midnight));
            joined.extend([bare.unwrap_or(date), " ", row.trimmed(clock)]);
        }
        joined
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let listed = |lead: &str, describe: &dyn Fn(&Column) -> Option<String>| {
            let names = Vec::from_iter(self.all.iter().filter_map(describe));
            let more =
                if names.len() > 20 { format!(" and {} more", names.len() - 20) } else { String::new() };
            (!names.is_empty()).then(|| format!("{lead}: {}{more}.", names[..names.len().min(20)].join(", ")))
        };
        let text_line =
            |column: &Column| column.first_text_line.filter(|_| column.is_metric && !column.is_text);
        let has_commas = self.options.decimal_mark.is_none()
            && self.all.iter().any(|column| column.decimal_mark == Some(DecimalMark::Comma));
        [
            self.time.1.map(|clock| {
                format!(
                    "Times come from {} and {}.",
                    excerpt(&self.all[self.time.0].name),
                    excerpt(&self.all[clock].name)
                )
            }),
            has_commas.then(|| "Numbers have a decimal comma, so 1.234 is more than a thousand.".into()),
            listed("Stored as text", &|column| {
                text_line(column).filter(|_| !column.has_numbers).map(|_| excerpt(&column.name))
            }),
            listed("Text among numbers, which aggregates pass over", &|column| {
                text_line(column)
                    .filter(|_| column.has_numbers)
                    .map(|line| format!("{} from line {line}", excerpt(&column.name)))
            }),
            listed("Columns left out", &|column| {
                column.was_left_out.then(|| {
                    if column.name.is_empty() { "one with no name".into() } else { excerpt(&column.name) }
                })
            }),
        ]
        .into_iter()
        .flatten()
    }

    fn name_metrics(&mut self, choice: &Choice<'_>) -> Result<(), String> {
        let mut is_free = vec![false; self.all.len()];
        choice.free.iter().for_each(|&index| is_free[index] = true);
        self.all.iter_mut().zip(is_free).for_each(|(column, is_free)| column.is_metric &= is_free);
        if self.long.is_some() {
            return Ok(());
        }
        let mut metrics =
            Vec::from_iter(self.all.iter_mut().filter(|column| column.is_metric && !column.name.is_empty()));
        match (&self.options.metric, &mut metrics[..]) {
            (_, []) => return Err(format!("no column is left for values: it has {}", choice.list())),
            (Some(name), [only]) => only.name = name.to_string(),
            (Some(_), _) => {
                return Err(format!(
                    "--metric names one column of values, and it has several: {}. Choose with --value-column",
                    choice.list()
                ));
            }
            (None, _) => {}
        }
        metrics.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(twice) = metrics.windows(2).find(|pair| pair[0].name == pair[1].name) {
            return Err(format!(
                "two columns are named {}: name them all with --columns",
                excerpt(&twice[0].name)
            ));
        }
        metrics.iter().try_for_each(|column| {
            MetricName::check(&column.name)
                .map_err(|error| format!("the column {}: {error}", excerpt(&column.name)))
        })
    }

    /// A column goes by its own numbers, or else by those of the others.
    fn settle_numbers(&mut self, sample: &[Row]) -> Result<(), String> {
        let (long, mut surveys) = (self.long, vec![numbers::Survey::default(); self.all.len()]);
        let holds_values = |index: usize| {
            long.map_or(self.all[index].is_metric, |long| index == long.value && long.kind.is_none())
                && !self.all[index].is_text
        };
        for row in sample {
            for cell in
                row.cells.iter().filter(|cell| cell.kind == Kind::Untyped && holds_values(cell.column))
            {
                surveys[cell.column].note(row.text_of(cell).trim(), row.line);
            }
        }
        let of_file = numbers::Survey::mark_of(&surveys);
        for (column, survey) in self.all.iter_mut().zip(&surveys) {
            column.is_numeric = survey.is_numeric();
            column.decimal_mark = self
                .options
                .decimal_mark
                .or(numbers::Survey::mark_of(std::slice::from_ref(survey)))
                .or(of_file);
            if let Some((line, text)) = survey.doubtful.as_ref().filter(|_| column.decimal_mark.is_none()) {
                return Err(format!("line {line}: {}", numbers::doubt(text)));
            }
        }
        Ok(())
    }
}
