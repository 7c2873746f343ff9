//! Devices' JSON and bare payloads, options, times and HTTP bodies, against a second JSON parser and
//! against their own printed forms.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use longhaul_codec::Readings;
use longhaul_core::{Stamp, Terms, TimeRange, Timestamp, Value};
use longhaul_formats::{BodyError, PayloadError, Rfc3339, WriteOptions, parse_bound, read_body};
use longhaul_fuzz::{BUILT_IN, check_readings, mutate, read_message};
use serde_json::{Value as Json, json};

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let seeds = [
        (0, r#"{"ts": 1800000000, "t": 21.53, "n": -7, "on": true, "state": "Küche \u00e9\n", "no": null}"#),
        (0, r#"[{"time":"2027-01-02T09:00:00.5+01:00","timestamp":1.8e12,"a":{"b":[1,{"c":NaN}]}},3]"#),
        (0, "\u{feff}{\"_ttl\":\"90d\",\"_consistency\":\"quorum\",\"_ack\":\"cluster\",\"x\":-Infinity}"),
        (0, r#"{"a": [[[[[[[[[[[[[[[9223372036854775807]]]]]]]]]]]]]]], "ts": "2027-01-02 09:00"}"#),
        (1, "21.5e-3"),
        (1, r#" "quoted \ud83d\ude00" "#),
        (1, "TRUE"),
        (2, "1h30m"),
        (2, "local_quorum"),
        (2, "forever"),
        (3, "2027-01-02T09:00:00.123456789Z"),
        (3, "-000001-12-31T23:59:60-23:59[Europe/Berlin]"),
        (3, "1800000000123456789"),
        (
            4,
            r#"{"readings": [{"device": "d", "metric": "m", "time": "2027-01-02T09:00:00Z", "value": 1.5},
               {"metric": "m", "device": "d", "time": null, "value": "on"}], "next": [null]}"#,
        ),
    ];
    seeds.iter().map(|(mode, text)| [&[*mode], text.as_bytes()].concat()).collect()
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    mutate(&SEEDS, data, size, max_size, random)
});

fuzz_target!(|data: &[u8]| {
    let Some((mode, rest)) = data.split_first() else { return };
    match mode % 5 {
        0 => object(rest),
        1 => bare(rest),
        2 => options(&String::from_utf8_lossy(rest)),
        3 => time(&String::from_utf8_lossy(rest)),
        _ => body(rest),
    }
});

fn object(payload: &[u8]) {
    let read = read_message(&BUILT_IN, "sensors/d", payload);
    let times = read.iter().flat_map(|(rows, _)| rows).filter_map(|row| row.time);
    times.for_each(|time| assert!(TimeRange::DATED.contains(time)));
    let Ok(parsed) = serde_json::from_slice::<Json>(payload) else { return };
    assert!(!matches!(read, Err(PayloadError::Json(_))), "valid JSON is refused: {read:?}");
    // Unless a problem is reported, no value may be dropped or changed.
    let Ok((rows, None)) = read else { return };
    let values: Vec<_> = rows.into_iter().flat_map(|row| row.values).collect();
    let objects = parsed.as_array().map_or(std::slice::from_ref(&parsed), Vec::as_slice);
    for (name, json) in objects.iter().filter_map(Json::as_object).flatten() {
        let is_option = ["_ttl", "_ack", "_consistency"].contains(&&*name.to_ascii_lowercase());
        if !is_option && !["ts", "time", "timestamp"].contains(&&**name) {
            check_present(&values, name, json);
        }
    }
}

fn check_present(values: &[(String, Value<String>)], path: &str, json: &Json) {
    let check = |key: &str, inner| check_present(values, &format!("{path}.{key}"), inner);
    match json {
        Json::Null => {}
        Json::Object(fields) => fields.iter().for_each(|(key, inner)| check(key, inner)),
        Json::Array(items) => {
            items.iter().zip(0..).for_each(|(inner, index)| check(&index.to_string(), inner))
        }
        _ => {
            assert!(values.iter().any(|(name, value)| name == path && is_same(value, json)), "{path}: {json}")
        }
    }
}

fn is_same(value: &Value<String>, json: &Json) -> bool {
    // The other parser takes `-0` for a float.
    to_json(value) == *json || (*value == Value::Int(0) && json.as_f64() == Some(0.0))
}

fn to_json(value: &Value<impl AsRef<str>>) -> Json {
    match value {
        Value::Float(float) => json!(float),
        Value::Int(int) => json!(int),
        Value::Bool(flag) => json!(flag),
        Value::Text(text) => json!(text.as_ref()),
    }
}

fn bare(payload: &[u8]) {
    let read = |payload: &[u8]| read_message(&BUILT_IN, "sensors/d/m", payload);
    let Ok((rows, problem)) = read(payload) else { return };
    let values: Vec<_> = rows.iter().flat_map(|row| row.values.clone()).collect();
    assert!(values.len() <= 1);
    if let (Ok(json), None) = (serde_json::from_slice(payload), problem) {
        check_present(&values, "m", &json);
    }
    if let Some((_, value)) = values.first() {
        assert_eq!(read(to_json(value).to_string().as_bytes()), Ok((rows, None)));
    }
}

fn options(text: &str) {
    for name in ["Consistency", "ttl", "ACK"] {
        let (mut options, mut again) = (WriteOptions::default(), WriteOptions::default());
        if options.set(name, text).is_err() {
            assert_eq!(options, WriteOptions::default());
        }
        again.set("consistency", &options.consistency.to_string()).expect("a printed level is read");
        again.set("ack", &format!("{:?}", options.ack)).expect("a printed ack is read");
        options.ttl.iter().for_each(|ttl| again.set("ttl", &ttl.to_string()).expect("a printed TTL is read"));
        assert_eq!(again, options);
    }
}

fn time(text: &str) {
    let Ok(time) = parse_bound(text) else { return };
    assert!(TimeRange::DATED.contains(time) || time == TimeRange::DATED.last.plus_micros(1));
    assert_eq!(parse_bound(&Rfc3339(time).to_string()), Ok(time));
}

fn body(body: &[u8]) {
    let Ok(readings) = post(body) else { return };
    check_readings(&readings);
    let mut printed = Vec::new();
    for device in &readings.devices {
        for series in &device.series {
            printed.extend(series.cells.iter().map(|cell| {
                let (time, value) = (Rfc3339(cell.time), to_json(&cell.value));
                json!({"device": device.device, "metric": series.metric, "time": time, "value": value})
            }));
        }
    }
    assert_eq!(post(json!({"readings": printed}).to_string().as_bytes()), Ok(readings));
}

fn post(body: &[u8]) -> Result<Readings, BodyError> {
    let now = Timestamp::from_seconds(1_800_000_000);
    read_body(body, Stamp(now), Terms::default(), || now)
}
