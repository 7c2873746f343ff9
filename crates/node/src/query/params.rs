//! The parameters of queries.

use longhaul_backend::{Aggregate, Period, Windows};
use longhaul_core::{Comparison, Devices, Filter, Metrics, Order, TimeRange, Value};
use longhaul_formats::{Zone, parse_value};
use longhaul_http::{Params, Problem};

use super::history::{CURSOR, Form, HistoryQuery, Part};

const MOST_PARTS: u16 = 1024;

pub(crate) fn filter(params: &mut Params) -> Result<Filter, Problem> {
    let mut filter = Filter::default();
    for (name, comparison) in Comparison::NAMED {
        let bound = params.optional_with(name, |text| match parse_value(text) {
            Ok(number @ (Value::Float(_) | Value::Int(_))) => Ok(number),
            other if matches!(comparison, Comparison::Equal | Comparison::Unequal) => {
                other.map_err(|error| error.to_string())
            }
            _ => Err("give a number, such as 100 or 21.5".into()),
        })?;
        filter.0.extend(bound.map(|bound| (comparison, bound)));
    }
    Ok(filter)
}

pub(super) fn history_query(params: &mut Params) -> Result<HistoryQuery, Problem> {
    let unnamed = || Problem::bad_request("`device` is required, or `prefix`, which may be empty");
    let (devices, metrics) = (params.devices()?.ok_or_else(unnamed)?, params.metrics()?);
    let (times, summary) = (params.times(TimeRange::DATED)?, summary(params)?);
    if summary.is_some() && times == TimeRange::UNTIMED {
        return Err(Problem::bad_request("untimed readings fall in no window: leave out `step` and `agg`"));
    }
    let order = params.optional_with("order", |text| match &*text.to_ascii_lowercase() {
        "asc" => Ok(Order::OldestFirst),
        "desc" => Ok(Order::NewestFirst),
        _ => Err("use asc or desc"),
    })?;
    let (order, filter) = (order.unwrap_or_default(), filter(params)?);
    Ok(HistoryQuery {
        devices,
        metrics,
        times,
        order,
        filter,
        summary,
        form: Form::Rows,
        ..cells_query(params)?
    })
}

/// Takes only what says which page of which part is wanted.
pub(super) fn cells_query(params: &mut Params) -> Result<HistoryQuery, Problem> {
    let part = params.optional_with("part", |text| {
        let numbers = text
            .split_once('/')
            .and_then(|(number, count)| number.parse::<u16>().ok().zip(count.parse().ok()));
        let part = numbers.filter(|&(number, count)| 0 < number && number <= count && count <= MOST_PARTS);
        part.map(|(number, count)| Part { index: number - 1, count })
            .ok_or(format!("give one of up to {MOST_PARTS} parts, as in 1/4"))
    })?;
    let start: (_, Option<super::Mark>) = params.cursor(CURSOR)?.unwrap_or_default();
    if start.1.as_ref().is_some_and(|(time, _)| !TimeRange::ALL.contains(*time)) {
        return Err(Problem::bad_request("`cursor` is not one that this call gave"));
    }
    Ok(HistoryQuery {
        devices: Devices::Prefix(String::new()),
        part: part.unwrap_or(Part::WHOLE),
        metrics: Metrics::default(),
        times: TimeRange::ALL,
        order: Order::OldestFirst,
        filter: Filter::default(),
        summary: None,
        start,
        limit: params.limit()?,
        form: Form::Cells,
    })
}

fn summary(params: &mut Params) -> Result<Option<(Windows, Aggregate)>, Problem> {
    let zone: Option<Zone> = params.optional("zone")?;
    let windows = params.optional_with("step", |text| {
        let period = match (&*text.trim().to_ascii_lowercase(), &zone) {
            ("day", _) | ("1d", Some(_)) => Period::Day,
            ("week", _) | ("1w", Some(_)) => Period::Week,
            ("month" | "1mo", _) => Period::Month,
            ("year", _) | ("1y", Some(_)) => Period::Year,
            (_, Some(_)) => return Err("with a `zone`, use day, week, month or year"),
            (_, None) => {
                let advice = "give up to 50y, as in 100ms, 90s, 15m or 1h, or use day, week, month or year";
                return text.parse().map(Windows::Every).map_err(|_| advice);
            }
        };
        Ok(Windows::Calendar(period, zone.clone().unwrap_or_default()))
    })?;
    match (windows, params.optional("agg")?) {
        (Some(windows), Some(aggregate)) => Ok(Some((windows, aggregate))),
        (None, None) if zone.is_none() => Ok(None),
        _ => Err(Problem::bad_request("an aggregate needs both `step` and `agg`, as in step=1h&agg=avg")),
    }
}
