//! The figures of a run, and how they compare with the peers' and with their targets.

mod chart;
mod spread;
pub(super) mod table;

use std::path::Path;

use anyhow::{Context, Result};

use super::meter::Measurement;
use super::rows::Row;
pub(crate) use spread::{Spread, number, percentile};

pub(crate) const LONGHAUL: &str = "Longhaul";

#[derive(Clone, PartialEq)]
pub(crate) struct Figure {
    pub(super) row: Row,
    title: String,
    more_is_better: bool,
    target: Option<Target>,
}

#[derive(Clone, Copy, PartialEq)]
enum Target {
    TimesBetter(f64),
    AtMost(f64),
}

#[derive(Default)]
pub(super) struct Report {
    comparisons: Vec<Comparison>,
    notes: Vec<String>,
}

struct Comparison {
    figure: Figure,
    sides: Vec<Side>,
}

struct Side {
    server: String,
    rounds: Vec<Measurement>,
}

impl Figure {
    /// One of which more is better.
    pub(crate) fn more(row: Row, title: impl Into<String>) -> Self {
        Self { row, title: title.into(), more_is_better: true, target: None }
    }

    pub(crate) fn less(row: Row, title: impl Into<String>) -> Self {
        Self { more_is_better: false, ..Self::more(row, title) }
    }

    /// Sets the target: so many times better than the best peer.
    pub(crate) fn times_better(self, ratio: f64) -> Self {
        Self { target: Some(Target::TimesBetter(ratio)), ..self }
    }

    pub(crate) fn at_most(self, limit: f64) -> Self {
        Self { target: Some(Target::AtMost(limit)), ..self }
    }

    fn ratio(&self, ours: f64, theirs: f64) -> f64 {
        if self.more_is_better { ours / theirs } else { theirs / ours }
    }
}

impl Report {
    pub(super) fn record(&mut self, figure: &Figure, server: &str, measurement: Measurement) {
        eprintln!("  {}: {server} {}", figure.title, number(measurement.value));
        let new = Comparison { figure: figure.clone(), sides: Vec::new() };
        let comparison = find_or_add(&mut self.comparisons, |known| known.figure == *figure, new);
        let new = Side { server: server.into(), rounds: Vec::new() };
        find_or_add(&mut comparison.sides, |known| known.server == server, new).rounds.push(measurement);
    }

    /// For under the table. It is said once, however often it is noted.
    pub(super) fn note(&mut self, text: String) {
        if !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }

    pub(super) fn skip(&mut self, row: Row, remedy: &str) {
        self.warn(format!("Skipped {row}: {remedy}."));
    }

    /// Figures that were taken before a check failed do not count.
    pub(super) fn fail(&mut self, rows: &str, error: &anyhow::Error) {
        self.comparisons.clear();
        self.warn(format!("**Failed** {rows}: {error:#}"));
    }

    pub(super) fn append(&mut self, later: Self) {
        self.comparisons.extend(later.comparisons);
        self.notes.extend(later.notes);
    }

    pub(super) fn markdown(&self) -> String {
        format!("{}\n{}\n", table::of(&self.comparisons), self.notes.join("\n\n"))
    }

    pub(super) fn save(&self, dir: &Path) -> Result<()> {
        std::fs::write(dir.join("benchmarks.md"), self.markdown())
            .and_then(|()| std::fs::write(dir.join("benchmarks.svg"), chart::of(&self.comparisons)))
            .with_context(|| format!("cannot write to {}", dir.display()))
    }

    /// Says it at once too, since the table may be minutes away.
    fn warn(&mut self, text: String) {
        eprintln!("{text}");
        self.note(text);
    }
}

impl Comparison {
    fn ours(&self) -> Option<&Side> {
        self.sides.iter().find(|side| side.server == LONGHAUL)
    }

    fn peers(&self) -> impl Iterator<Item = &Side> {
        self.sides.iter().filter(|side| side.server != LONGHAUL)
    }

    fn best_peer(&self) -> Option<&Side> {
        let merit = |side: &Side| self.figure.ratio(side.spread().median, 1.0);
        self.peers().max_by(|one, other| merit(one).total_cmp(&merit(other)))
    }

    /// How many times better than the best peer. Rounds are paired, since a machine's speed drifts.
    fn ratio(&self) -> Option<Spread> {
        let rounds = self.ours()?.rounds.iter().zip(&self.best_peer()?.rounds);
        Some(Spread::of(rounds.map(|(ours, theirs)| self.figure.ratio(ours.value, theirs.value))))
    }

    /// The ratio at which the target is met.
    fn target_ratio(&self) -> Option<f64> {
        Some(match self.figure.target? {
            Target::TimesBetter(ratio) => ratio,
            Target::AtMost(limit) => self.best_peer()?.spread().median / limit,
        })
    }

    /// By the median.
    fn is_met(&self) -> Option<bool> {
        Some(match self.figure.target? {
            Target::TimesBetter(ratio) => self.ratio()?.median >= ratio,
            Target::AtMost(limit) => self.ours()?.spread().median <= limit,
        })
    }
}

impl Side {
    fn spread(&self) -> Spread {
        Spread::of(self.rounds.iter().map(|round| round.value))
    }
}

fn find_or_add<T>(items: &mut Vec<T>, is_wanted: impl Fn(&T) -> bool, new: T) -> &mut T {
    match items.iter().position(is_wanted) {
        Some(index) => &mut items[index],
        None => items.push_mut(new),
    }
}
