//! Between the messages of the interface and the node's own types.

use longhaul_core::{Comparison, MICROS_PER_SECOND, Reading, Timestamp, Value};
use longhaul_formats::Rfc3339;
use longhaul_http::{Params, Problem};
use longhaul_proto::{self as proto, LatestRequest, RangeRequest, Selection, reading};

use crate::live::take_bytes;
use crate::query::Answer;

/// Clients take messages of up to 4 MiB, unless they are told otherwise.
const PAGE_BYTES: usize = 3 << 20;

/// What is empty is left out.
pub(super) fn params<const N: usize>(selection: Option<Selection>, more: [(&str, String); N]) -> Params {
    let Selection { keyspace, devices, prefix, metrics, filter } = selection.unwrap_or_default();
    let given = more.into_iter().chain([("keyspace", keyspace)]).filter(|(_, text)| !text.is_empty());
    let prefix = (devices.is_empty() || !prefix.is_empty()).then_some(("prefix", prefix));
    let named = devices
        .into_iter()
        .map(|name| ("device", name))
        .chain(metrics.into_iter().map(|name| ("metric", name)));
    let conditions = filter.into_iter().map(|(name, bound)| {
        let is_known = Comparison::NAMED.iter().any(|(known, _)| *known == name);
        (if is_known { name } else { format!("filter.{name}") }, bound)
    });
    Params::new(
        given.chain(prefix).chain(named).map(|(name, text)| (name.into(), text)).chain(conditions).collect(),
    )
}

pub(super) fn latest_params(
    LatestRequest { selection, consistency, limit, cursor }: LatestRequest,
) -> Params {
    let limit = if limit == 0 { String::new() } else { limit.to_string() };
    params(selection, [("consistency", consistency), ("limit", limit), ("cursor", cursor)])
}

pub(super) fn range_params(request: RangeRequest) -> Result<Params, Problem> {
    let RangeRequest { selection, consistency, start, end, newest_first, step, agg, zone, cursor, limit: _ } =
        request;
    let bound = |time: Option<_>| {
        let micros = time.map(micros).transpose().map_err(Problem::bad_request)?;
        Ok::<_, Problem>(
            micros
                .map(|micros| {
                    Rfc3339(Timestamp::from_micros(micros.max(longhaul_core::TimeRange::ALL.first.micros())))
                        .to_string()
                })
                .unwrap_or_default(),
        )
    };
    let order = if newest_first { "desc" } else { "asc" }.into();
    let (from, to) = (("from", bound(start)?), ("to", bound(end)?));
    Ok(params(
        selection,
        [
            ("consistency", consistency),
            from,
            to,
            ("order", order),
            ("step", step),
            ("agg", agg),
            ("zone", zone),
            ("cursor", cursor),
        ],
    ))
}

/// An answer as pages that any client takes. `after` gives the cursor that follows a reading.
pub(super) fn pages(
    Answer { readings, next, .. }: Answer,
    after: fn(&Reading) -> String,
) -> impl Iterator<Item = proto::Page> {
    let (mut readings, mut last_next) = (readings.into_iter(), Some(next.unwrap_or_default()));
    std::iter::from_fn(move || {
        let page = take_bytes(&mut readings, PAGE_BYTES);
        let next = page.last().filter(|_| readings.len() > 0).map(after).or_else(|| last_next.take())?;
        Some(proto::Page { readings: page.iter().map(reading).collect(), next })
    })
}

pub(super) fn reading(Reading { device, metric, time, value }: &Reading) -> proto::Reading {
    let (seconds, micros) =
        (time.micros().div_euclid(MICROS_PER_SECOND), time.micros().rem_euclid(MICROS_PER_SECOND));
    proto::Reading {
        device: device.to_string(),
        metric: metric.to_string(),
        time: Some(proto::Timestamp { seconds, nanos: 1000 * micros as i32 }),
        value: Some(match value {
            Value::Float(float) => reading::Value::Number(*float),
            Value::Int(int) => reading::Value::Integer(*int),
            Value::Bool(flag) => reading::Value::Flag(*flag),
            Value::Text(text) => reading::Value::Text(text.as_ref().into()),
        }),
    }
}

pub(super) fn value(value: &reading::Value) -> Value<&str> {
    match value {
        reading::Value::Number(float) => Value::Float(*float),
        reading::Value::Integer(int) => Value::Int(*int),
        reading::Value::Flag(flag) => Value::Bool(*flag),
        reading::Value::Text(text) => Value::Text(text),
    }
}

pub(super) fn micros(proto::Timestamp { seconds, nanos }: proto::Timestamp) -> Result<i64, &'static str> {
    if !(0..1_000_000_000).contains(&nanos) {
        return Err("a time's `nanos` must be from 0 to 999,999,999");
    }
    Ok(Timestamp::from_seconds(seconds).plus_micros(i64::from(nanos / 1000)).micros())
}
