//! The body of `POST /v1/readings`: `{"readings": [{"device", "metric", "time", "value"}, …]}`, or a block.

use bytes::Bytes;
use jiter::{Jiter, JiterError, Peek};
use longhaul_codec::{Block, Readings, ReadingsBuilder};
use longhaul_core::{Cell, Stamp, Terms, Timestamp, Value};

use crate::{excerpt, scalar, time, trim};

/// A client can mend its request and send it again, so one bad reading refuses the whole body.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BodyError(String);

impl From<JiterError> for BodyError {
    fn from(error: JiterError) -> Self {
        Self(format!("the JSON is not valid here: {error}"))
    }
}

/// `arrival` gives the time for each reading that has none.
pub fn read_body(
    body: &[u8],
    stamp: Stamp,
    terms: Terms,
    mut arrival: impl FnMut() -> Timestamp,
) -> Result<Readings, BodyError> {
    let wrong_shape =
        || BodyError(r#"the body must be {"readings": [{"device", "metric", "time", "value"}, …]}"#.into());
    let (json, mut builder) = (&mut Jiter::new(trim(body)).with_allow_inf_nan(), ReadingsBuilder::default());
    let (mut key, mut has_readings) = (json.next_object().map_err(|_| wrong_shape())?, false);
    while let Some(name) = key {
        if name == "readings" {
            let (mut element, mut index) = (json.next_array()?, 0);
            while element.is_some() {
                read_reading(json, &mut builder, stamp, terms, &mut arrival)
                    .map_err(|error| BodyError(format!("readings[{index}]: {error}")))?;
                (element, index) = (json.array_step()?, index + 1);
            }
            has_readings = true;
        } else if name == "next" {
            // So that a page of a query can be posted as it is.
            json.next_skip()?;
        } else {
            return Err(BodyError(format!("unknown field {}: {}", excerpt(name), wrong_shape())));
        }
        key = json.next_key()?;
    }
    json.finish()?;
    if has_readings { Ok(builder.finish()) } else { Err(wrong_shape()) }
}

/// A client has no say in stamps, so the block's own are replaced.
pub fn read_block(body: Bytes, stamp: Stamp, terms: Terms) -> Result<Readings, BodyError> {
    let invalid = |error: &dyn std::fmt::Display| BodyError(format!("the block: {error}"));
    let mut readings = Block::decode(body).map_err(|error| invalid(&error))?.into_readings();
    for cell in
        readings.devices.iter_mut().flat_map(|held| &mut held.series).flat_map(|series| &mut series.cells)
    {
        time::in_range(cell.time.micros()).map_err(|error| invalid(&error))?;
        if matches!(cell.value, Value::Float(float) if !float.is_finite()) {
            return Err(invalid(&"a number is not finite"));
        }
        (cell.stamp, cell.terms) = (stamp, terms);
    }
    Ok(readings)
}

fn read_reading(
    json: &mut Jiter<'_>,
    builder: &mut ReadingsBuilder,
    stamp: Stamp,
    terms: Terms,
    arrival: impl FnOnce() -> Timestamp,
) -> Result<(), BodyError> {
    let invalid = |error: &dyn std::fmt::Display| BodyError(error.to_string());
    let (mut device, mut metric, mut time, mut value) = (None, None, None, None);
    let mut key = json.next_object()?;
    while let Some(name) = key {
        match name {
            "device" => device = Some(builder.device(json.next_str()?).map_err(|error| invalid(&error))?),
            "metric" => metric = Some(builder.metric(json.next_str()?).map_err(|error| invalid(&error))?),
            "time" => match json.peek()? {
                Peek::Null => json.known_null()?,
                peek => {
                    let written = scalar::from_json(json, peek)?.map_err(|_| time::TimeError::Unreadable);
                    time = Some(written.and_then(time::from_value).map_err(|error| invalid(&error))?);
                }
            },
            "value" => {
                let peek = json.peek()?;
                value =
                    Some(scalar::storable(scalar::from_json(json, peek)?).map_err(|error| invalid(&error))?);
            }
            _ => {
                return Err(BodyError(format!(
                    "unknown field {}: use device, metric, time and value",
                    excerpt(name)
                )));
            }
        }
        key = json.next_key()?;
    }
    let missing = |field| BodyError(format!("`{field}` is missing"));
    let (device, metric) =
        (device.ok_or_else(|| missing("device"))?, metric.ok_or_else(|| missing("metric"))?);
    if let Some(value) = value.ok_or_else(|| missing("value"))? {
        builder.push(device, metric, Cell { time: time.unwrap_or_else(arrival), stamp, terms, value });
    }
    Ok(())
}
