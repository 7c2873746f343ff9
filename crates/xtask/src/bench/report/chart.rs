//! The ratios as SVG bars on a logarithmic scale, each with its range and its target.

use super::{Comparison, Spread, number};

const WIDTH: f64 = 1000.0;
const PLOT_LEFT: f64 = 450.0;
const PLOT_RIGHT: f64 = 830.0;
const TOP: f64 = 92.0;
const ROW_HEIGHT: f64 = 38.0;
const MARGIN: f64 = 20.0;

/// It has a background of its own, since a page's theme need not be the reader's preferred one.
const STYLE: &str = "svg{--paper:#fff;--ink:#1f2328;--soft:#59636e;--grid:#d8dee4;--met:#2f81d6;--missed:#e8871e}\
@media(prefers-color-scheme:dark){svg{--paper:#0d1117;--ink:#f0f6fc;--soft:#9aa4af;--grid:#30363d}}\
text{font:13px system-ui,sans-serif;fill:var(--ink)}.soft{font-size:11px;fill:var(--soft)}.strong{font-weight:600}\
.paper{fill:var(--paper)}.grid{stroke:var(--grid)}.level{stroke:var(--soft)}.range{stroke:var(--ink)}\
.target{fill:var(--ink);stroke:var(--paper)}.met{fill:var(--met)}.missed{fill:var(--missed)}.free{fill:#8c959f}";

struct Scale {
    least: f64,
    most: f64,
}

impl Scale {
    fn x(&self, ratio: f64) -> f64 {
        let part = (ratio / self.least).ln() / (self.most / self.least).ln();
        (PLOT_LEFT + part * (PLOT_RIGHT - PLOT_LEFT)).round()
    }
}

/// Those with a target, or else all that have a peer.
pub(super) fn of(comparisons: &[Comparison]) -> String {
    let mut bars = Vec::from_iter(comparisons.iter().filter_map(|one| Some((one, one.ratio()?))));
    if bars.iter().any(|(one, _)| one.figure.target.is_some()) {
        bars.retain(|(one, _)| one.figure.target.is_some());
    }
    let marks =
        bars.iter().flat_map(|(one, ratio)| [ratio.least, ratio.most, one.target_ratio().unwrap_or(1.0)]);
    let marks = Spread::of(marks.chain([0.6, 2.0]));
    let scale = Scale { least: marks.least / 1.25, most: marks.most * 1.25 };
    let bottom = TOP + ROW_HEIGHT * bars.len() as f64;
    let (height, title) = (bottom + MARGIN, "How many times better Longhaul is than the best peer");
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img">"#
        ),
        format!("<title>{title}</title><style>{STYLE}</style>"),
        format!(r#"<rect class="paper" width="{WIDTH}" height="{height}" rx="8"/>"#),
        text("strong", MARGIN, 30.0, title),
        legend(52.0),
        grid(&scale, bottom),
    ];
    let middles = (0..).map(|index| TOP + ROW_HEIGHT * (f64::from(index) + 0.5));
    parts.extend(bars.iter().zip(middles).map(|(&(comparison, ratio), y)| bar(comparison, ratio, &scale, y)));
    parts.join("\n") + "\n</svg>\n"
}

fn bar(comparison: &Comparison, ratio: Spread, scale: &Scale, y: f64) -> String {
    let (class, verdict) = match (comparison.is_met(), comparison.target_ratio()) {
        (Some(true), Some(target)) => ("met", format!("meets {}×", short(target))),
        (Some(false), Some(target)) => ("missed", format!("misses {}×", short(target))),
        _ => ("free", String::new()),
    };
    let peer = comparison.best_peer().map_or("", |peer| &peer.server);
    let [level, end] = [1.0, ratio.median].map(|ratio| scale.x(ratio));
    [
        text("", MARGIN, y - 2.0, &comparison.figure.title),
        text("soft", MARGIN, y + 12.0, &format!("{} · beside {peer}", comparison.figure.row)),
        block(class, level.min(end), (end - level).abs().max(1.0), y),
        range(scale.x(ratio.least), scale.x(ratio.most), y),
        comparison.target_ratio().map_or_default(|ratio| target(scale.x(ratio), y)),
        text("strong", PLOT_RIGHT + 12.0, y + 4.0, &format!("{}×", number(ratio.median))),
        text("soft", PLOT_RIGHT + 72.0, y + 4.0, &verdict),
    ]
    .concat()
}

fn legend(y: f64) -> String {
    let keys = [
        (block("met", 20.0, 16.0, y), 42.0, "Target met"),
        (block("missed", 120.0, 16.0, y), 142.0, "Target missed"),
        (target(244.0, y), 254.0, "Target"),
        (range(310.0, 330.0, y), 336.0, "Range of the rounds. The scale is logarithmic"),
    ];
    keys.map(|(mark, x, label)| mark + &text("soft", x, y + 4.0, label)).concat()
}

fn grid(scale: &Scale, bottom: f64) -> String {
    let ticks = (-3..=4).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
    String::from_iter(ticks.filter(|tick| (scale.least..=scale.most).contains(tick)).map(|tick| {
        let (x, class) = (scale.x(tick), if tick == 1.0 { "level" } else { "grid" });
        format!(
            r#"<path class="{class}" d="M{x} {TOP}V{bottom}"/><text class="soft" x="{x}" y="{}" text-anchor="middle">{}×</text>"#,
            TOP - 6.0,
            short(tick)
        )
    }))
}

fn block(class: &str, x: f64, width: f64, y: f64) -> String {
    format!(r#"<rect class="{class}" x="{x}" y="{}" width="{width}" height="16"/>"#, y - 8.0)
}

fn range(from: f64, to: f64, y: f64) -> String {
    format!(r#"<path class="range" d="M{from} {y}H{to}m0-3v6M{from} {y}m0-3v6"/>"#)
}

fn target(x: f64, y: f64) -> String {
    format!(r#"<path class="target" d="M{x} {y}m-2-13h4v26h-4z"/>"#)
}

fn text(class: &str, x: f64, y: f64, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text class="{class}" x="{x}" y="{y}">{content}</text>"#)
}

/// With no zeros at the end of its decimals.
fn short(ratio: f64) -> String {
    let digits = number(ratio);
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.').into() } else { digits }
}
