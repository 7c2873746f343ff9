//! The figures as a Markdown table that is aligned, so that it reads in a terminal too.

use super::{Comparison, Side, Spread, Target, number};

const HEAD: [&str; 9] =
    ["Row", "Figure", "Server", "Median (range)", "CPU µs each", "Peak MB", "Times better", "Target", "Met"];
const TEXT_COLUMNS: usize = 3;

/// Each server has a line. Longhaul's comes first, with the verdict.
pub(super) fn of(comparisons: &[Comparison]) -> String {
    let mut lines = vec![HEAD.map(String::from).to_vec()];
    for comparison in comparisons {
        let figure = &comparison.figure;
        let verdict = [
            comparison.ratio().map(|ratio| ratio.to_string()),
            figure.target.map(|target| match target {
                Target::TimesBetter(ratio) => format!("{ratio}×"),
                Target::AtMost(limit) => format!("≤ {limit}"),
            }),
            comparison.is_met().map(|is_met| if is_met { "yes" } else { "**no**" }.into()),
        ];
        let (names, verdict) =
            ([figure.row.to_string(), figure.title.clone()], verdict.map(Option::unwrap_or_default));
        lines.extend(comparison.ours().map(|ours| [&names[..], &cells(ours, ""), &verdict].concat()));
        let best = comparison.best_peer().filter(|_| comparison.peers().count() > 1);
        for peer in comparison.peers() {
            let mark = if best.is_some_and(|best| best.server == peer.server) { " (best)" } else { "" };
            lines.push([&[String::new(), String::new()][..], &cells(peer, mark)].concat());
        }
    }
    aligned(&lines, TEXT_COLUMNS)
}

fn cells(side: &Side, mark: &str) -> [String; 4] {
    let costs: Option<Vec<_>> = side.rounds.iter().map(|round| round.cost).collect();
    let [cpu, memory] = costs.map_or_default(|costs| {
        let cpu = Spread::of(costs.iter().map(|cost| cost.cpu_micros_each)).median;
        [cpu, Spread::of(costs.iter().map(|cost| cost.peak_megabytes)).median].map(number)
    });
    [format!("{}{mark}", side.server), side.spread().to_string(), cpu, memory]
}

/// The first line is the head. The columns after those of text hold numbers, and are set to the right.
pub(crate) fn aligned(lines: &[Vec<String>], text_columns: usize) -> String {
    let width = |column: usize| {
        lines.iter().filter_map(|line| line.get(column)).map(|cell| cell.chars().count()).fold(3, usize::max)
    };
    let widths = Vec::from_iter((0..lines[0].len()).map(width));
    let join = |cell: &dyn Fn(usize, usize) -> String| {
        let cells = widths.iter().enumerate().map(|(column, &width)| cell(column, width));
        format!("| {} |\n", Vec::from_iter(cells).join(" | "))
    };
    let mut text = Vec::from_iter(lines.iter().map(|line| {
        join(&|column, width| {
            let cell = line.get(column).map_or("", String::as_str);
            if column < text_columns { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        })
    }));
    text.insert(
        1,
        join(&|column, width| format!("{:->width$}", if column < text_columns { "" } else { ":" })),
    );
    text.concat()
}
