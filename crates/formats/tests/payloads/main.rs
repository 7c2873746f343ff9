//! Payloads and request bodies: what each gives, and that none can do harm.

#![cfg(test)]

mod formats;
mod routes;

use fastrand::Rng;
use longhaul_core::{Consistency, DeviceId, MetricName, Stamp, Terms, Timestamp};
use longhaul_formats::{
    Ack, Message, PayloadError, Routes, RoutesConfig, WriteOptions, preset_names, read_body,
};

fn routes(toml: &str) -> Routes {
    Routes::new(&toml::from_str(&format!("name = 'site'\n{toml}")).unwrap()).unwrap()
}

fn all_presets() -> Routes {
    Routes::new(&RoutesConfig { presets: preset_names(), ..RoutesConfig::default() }).unwrap()
}

fn read(routes: &Routes, topic: &str, payload: &[u8]) -> Result<Message, PayloadError> {
    let (found, mut message) = (routes.find(topic).expect(topic), Message::default());
    found.read(payload, Some("sender"), found.route.options, &mut message)?;
    found.learn(payload, &mut message);
    Ok(message)
}

/// Each row as `device seconds: metric=value …`, and then the problem after a `!`. The device `d` is left out.
fn describe(message: Message) -> String {
    let rows = message.rows().iter().map(|row| {
        let time = match (row.time, row.offset_micros) {
            (Some(time), _) => (time.micros() as f64 / 1e6).to_string(),
            (None, 0) => "now".into(),
            (None, micros) => format!("now{:+}", micros as f64 / 1e6),
        };
        let head = if message.device(row) == "d" { time } else { format!("{} {time}", message.device(row)) };
        message.readings(row).fold(head + ":", |text, (name, value)| format!("{text} {name}={value:?}"))
    });
    rows.chain(message.problem().map(|problem| format!("! {problem}"))).collect::<Vec<_>>().join(" | ")
}

/// Each case is a topic, a payload and what it gives. An expectation that ends with `…` is only the beginning.
#[track_caller]
fn check(routes: &Routes, cases: &[(&str, &str, &str)]) {
    let failures = cases.iter().filter_map(|(topic, payload, expected)| {
        let found =
            read(routes, topic, payload.as_bytes()).map_or_else(|error| format!("!! {error}"), describe);
        let fits = expected.strip_suffix('…').map_or(found == *expected, |start| found.starts_with(start));
        (!fits).then(|| format!("{topic} {payload}\n  gave     {found}\n  expected {expected}\n"))
    });
    let failures: String = failures.collect();
    assert!(failures.is_empty(), "\n{failures}");
}

fn json(payload: &str) -> Result<String, PayloadError> {
    read(&Routes::default(), "sensors/d", payload.as_bytes()).map(describe)
}

fn bare(payload: &[u8]) -> Result<String, PayloadError> {
    read(&Routes::default(), "sensors/d/m", payload).map(describe)
}

#[test]
fn objects_give_their_metrics_with_their_types() {
    let cases = [
        (
            r#"{"a":20,"b":20.0,"c":true,"d":"é\n","e":null,"ts":5}"#,
            r#"5: a=Int(20) b=Float(20.0) c=Bool(true) d=Text("é\n")"#,
        ),
        (
            r#"{"gps":{"lat":1.5,"ts":2},"xy":[1,[2]]}"#,
            "now: gps.lat=Float(1.5) gps.ts=Int(2) xy.0=Int(1) xy.1.0=Int(2)",
        ),
        (r#"[{"time":1,"a":1},{"a":2},{}]"#, "1: a=Int(1) | now: a=Int(2)"),
        (r#"{"timestamp":7,"ts":5,"time":6}"#, "5: timestamp=Int(7) time=Int(6)"),
        (
            r#"{"ts":1798880400250000999,"a":-9223372036854775808}"#,
            "1798880400.25: a=Int(-9223372036854775808)",
        ),
        ("\u{feff} {\"a\":NaN,\"b\":-0.0,\"ts\":null}\r\n", "now: b=Float(-0.0)"),
        ("", ""),
        ("null", ""),
    ];
    for (payload, expected) in cases {
        assert_eq!(json(payload).unwrap(), expected, "{payload}");
    }
}

#[test]
fn decimals_of_every_length_round_as_the_standard_library_does() {
    let (routes, rng) = (Routes::default(), &mut Rng::with_seed(1));
    for _ in 0..100_000 {
        let [whole, decimals] = [0, 1].map(|least| rng.u32(least..11));
        let (whole, part) = (rng.u64(..10u64.pow(whole)), rng.u64(..10u64.pow(decimals)));
        let text = format!("{}{whole}.{part:0width$}", ["", "-"][rng.usize(..2)], width = decimals as usize);
        let found = read(&routes, "sensors/d", format!(r#"{{"a":{text}}}"#).as_bytes()).map(describe);
        assert_eq!(found.unwrap(), format!("now: a=Float({:?})", text.parse::<f64>().unwrap()));
    }
}

#[test]
fn a_bad_part_is_named_and_costs_no_good_one() {
    let cases = [
        (
            r#"{"a":1e999,"b":1,"":2}"#,
            r#"now: b=Int(1) | ! "a": the number fits no signed 64-bit integer or float (and 1 more)"#,
        ),
        (r#"{"a":18446744073709551615}"#, r#"! "a": the number fits no signed 64-bit integer or float"#),
        (r#"[{"a":1,"ts":"soon"},{"a":2,"ts":2}]"#, "2: a=Int(2) | ! ts: not a time"),
        (
            r#"[{"a":1,"_consistency":"most"},{"a":2}]"#,
            r#"now: a=Int(2) | ! _consistency is "most": not a consistency level"#,
        ),
        (r#"{"a":1,"ts":"2027-01-02T09:00:00"}"#, "now: a=Int(1) | ! ts: the time has no zone"),
        (r#"[1,{"a":2}]"#, "now: a=Int(2) | ! expected a JSON object"),
    ];
    for (payload, expected) in cases {
        assert!(json(payload).unwrap().starts_with(expected), "{payload} gave {:?}", json(payload));
    }
}

#[test]
fn options_hold_for_their_own_object() {
    let payload = br#"[{"a":1,"_consistency":"each_quorum","_TTL":90,"_ack":"Cluster"},{"a":2,"_other":3}]"#;
    let message = read(&Routes::default(), "sensors/d", payload).unwrap();
    let asked =
        WriteOptions { consistency: Consistency::EachQuorum, ttl: "90s".parse().ok(), ack: Ack::Cluster };
    assert_eq!(
        message.rows().iter().map(|row| row.options).collect::<Vec<_>>(),
        [asked, WriteOptions::default()]
    );
    assert_eq!(describe(message), "now: a=Int(1) | now: a=Int(2) _other=Int(3)");
}

#[test]
fn each_limit_admits_its_own_size_and_refuses_one_more() {
    let nested = |depth| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    let wide = |count| format!(r#"{{"a":[{}]}}"#, vec!["1"; count].join(","));
    let long = |count| format!("[{}]", vec![r#"{"a":1}"#; count].join(","));
    let builders: [(&dyn Fn(usize) -> String, usize); 3] = [(&nested, 16), (&wide, 10_000), (&long, 250_000)];
    for (build, limit) in builders {
        let read = |size| read(&Routes::default(), "sensors/d", build(size).as_bytes()).map(drop);
        assert_eq!(read(limit), Ok(()));
        assert!(matches!(read(limit + 1), Err(PayloadError::OverLimit(stated, _)) if stated == limit));
    }
    let named = |len| json(&format!(r#"{{"{}":1}}"#, "é".repeat(len))).unwrap();
    assert!(named(128).starts_with("now:") && named(129).ends_with("longer than 256 bytes"));
    assert!(json(&"[".repeat(1_000_000)).is_err());
}

#[test]
fn bare_values_keep_their_types() {
    let cases: [(&[u8], &str); 9] = [
        (b"21.5\n", "now: m=Float(21.5)"),
        (b" +021", "now: m=Int(21)"),
        (b"True", "now: m=Bool(true)"),
        (b"heating", r#"now: m=Text("heating")"#),
        (br#""21""#, r#"now: m=Text("21")"#),
        (b"[warn] low", r#"now: m=Text("[warn] low")"#),
        (b"nan", ""),
        (b"null", ""),
        (b"", ""),
    ];
    for (payload, expected) in cases {
        assert_eq!(bare(payload).unwrap(), expected);
    }
    assert_eq!(bare(b"\xff\xfe"), Err(PayloadError::NotUtf8));
    assert!(bare(br#"{"a":1}"#).unwrap_err().to_string().ends_with("goes to sensors/DEVICE"));
    assert!(json("21.5").unwrap_err().to_string().ends_with("goes to sensors/DEVICE/METRIC"));
}

fn body(text: &[u8]) -> Result<usize, String> {
    let readings = read_body(text, Stamp::default(), Terms::default(), Timestamp::default);
    readings.map(|readings| readings.count()).map_err(|error| error.to_string())
}

#[test]
fn a_body_is_taken_whole_or_refused_with_the_place() {
    let with = |reading: &str| {
        body(
            format!(r#"{{"readings":[{{"device":"a","metric":"b","value":1}},{reading}],"next":null}}"#)
                .as_bytes(),
        )
    };
    assert_eq!(with(r#"{"value":"x","time":5,"metric":"b","device":"c"}"#), Ok(2));
    assert_eq!(with(r#"{"device":"a","metric":"b","value":null}"#), Ok(1));
    assert_eq!(with(r#"{"device":"a","value":1}"#).unwrap_err(), "readings[1]: `metric` is missing");
    assert!(
        with(r#"{"device":"a","metric":"b","value":1,"ts":5}"#)
            .unwrap_err()
            .contains(r#"unknown field "ts""#)
    );
    assert!(with(r#"{"device":"a","metric":"b","value":[1]}"#).unwrap_err().contains("expected a number"));
    assert!(body(b"{}").unwrap_err().starts_with("the body must be"));
}

#[test]
fn mangled_input_never_panics_and_yields_only_valid_names() {
    let samples: [(&str, &[u8]); 8] = [
        ("sensors/d", br#"[{"ts":"2027-01-02T09:00:00Z","a":{"b":[1,2.5e3,"x\u00e9"]},"_ttl":"30d","time":17e8},{"c":NaN,"d":true}]"#),
        ("sensors/d", br#"{"readings":[{"device":"a","metric":"b","time":1798880400,"value":-1.5}],"next":null}"#),
        ("sensors/d/m", b"\"-21.5e1\""),
        ("rtl_433/x/events", br#"[{"model":"A","id":7,"time":"2027-01-02 09:00:00","t":"1.5"}]"#),
        ("v1/gateway/telemetry", br#"{"a":[{"ts":1798880400,"values":{"x":1}}],"b":{"y":2}}"#),
        ("senml/d", br#"[{"bn":"a:","bt":1.8e9,"bv":1,"n":"x","v":2,"t":-1},{"u":"V","s":1,"vs":"on"}]"#),
        ("telegraf/d/p", "m\\ é,host=a,k=v\\,é x=1i,y=\"a\\\"b\",z=t 1798880400\nm x=2".as_bytes()),
        ("spBv1.0/g/NBIRTH/n", &formats::birth()),
    ];
    let (routes, mut accepted) = (all_presets(), 0);
    for seed in 0..100_000 {
        let rng = &mut Rng::with_seed(seed);
        let (topic, mut bytes) = rng.choice(samples).map(|(topic, bytes)| (topic, bytes.to_vec())).unwrap();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            match rng.u8(..3) {
                0 => bytes[at] = rng.u8(..),
                1 => bytes.insert(at, *rng.choice(b"{}[]\",:\\9e-.\0").unwrap()),
                _ => drop(bytes.remove(at)),
            }
        }
        let (_, Ok(message)) = (body(&bytes), read(&routes, topic, &bytes)) else { continue };
        accepted += 1;
        let rows = message.rows().iter().filter(|row| DeviceId::check(message.device(row)).is_ok());
        let names = rows.flat_map(|row| message.readings(row));
        assert_eq!(
            names.filter(|(name, _)| MetricName::check(name).is_ok()).count(),
            message.reading_count(),
            "seed {seed}"
        );
    }
    assert!(accepted > 1000, "only {accepted} reached the end of the parser");
}
