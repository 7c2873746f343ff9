//! Line protocol into one empty node, beside VictoriaMetrics.

use std::ops::Range;

use anyhow::Result;

use super::load::Shape;
use super::report::Figure;
use super::rows::Row;
use super::sample::{self, Sample};
use super::store::{Bodies, Store};
use super::{Bench, queries};

/// Of the newest reading. VictoriaMetrics gives no true answer for a window that has not ended.
const AGE_SECONDS: usize = 2 * 3600;

pub(super) fn trucks(bench: &Bench) -> Result<()> {
    let shape = bench.shape(10_000, 1, 2_000_000);
    let title = format!("Readings written a second, {} trucks", shape.devices);
    let (figure, (bodies, _)) = (Figure::more(Row::Ingest, title).times_better(2.0), history(shape));
    take_turns(bench, &figure, &bodies)
}

pub(super) fn one_series(bench: &Bench) -> Result<()> {
    let readings = bench.scaled(10_000_000);
    let span = span_ms(readings);
    let line = |Sample { lat, ms, .. }| format!("one,device=meter lat={lat} {ms}\n");
    let bodies = Bodies::new(sample::walk(0, span.start).take(readings).map(line), readings);
    take_turns(bench, &Figure::more(Row::OneSeries, "Readings written a second, one series"), &bodies)?;
    let figure = Figure::more(Row::OneSeries, "Readings averaged a second, one series");
    queries::Loaded::new(bench, &bodies, span)?.hourly(&figure, ["device=meter", "one_lat"], readings)
}

/// The trucks' lines in order of time, and the milliseconds that they lie in.
pub(super) fn history(shape: Shape) -> (Bodies, Range<i64>) {
    let span = span_ms(shape.messages_each);
    let lines = sample::by_time(0..shape.devices, span.start, shape.messages_each).map(sample::line_protocol);
    (Bodies::new(lines, shape.readings()), span)
}

pub(super) fn span_ms(seconds: usize) -> Range<i64> {
    let end = sample::seconds_ago(AGE_SECONDS) / 1000 * 1000;
    end - 1000 * seconds as i64..end
}

/// Only one runs at a time, so that what it does behind its answers does not slow the other.
fn take_turns(bench: &Bench, figure: &Figure, bodies: &Bodies) -> Result<()> {
    for store in (0..bench.rounds()).flat_map(|_| Store::each(bench)) {
        bench.record(figure, store.name(), store.fill(bodies)?);
    }
    Ok(())
}
