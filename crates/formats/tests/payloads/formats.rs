//! SenML, Influx line protocol and Sparkplug B.

use super::*;

#[test]
fn senml_bases_carry_forward_and_a_bad_record_costs_no_other() {
    let senml = |payload, expected| check(&all_presets(), &[("senml/d", payload, expected)]);
    senml(
        r#"[{"n":"a","v":1,"bt":1798880400,"bn":"urn:x:7:"},{"n":"b","vb":false},{"n":"a","t":0.25,"v":2.0}]"#,
        "urn:x:7 1798880400: a=Int(1) b=Bool(false) | urn:x:7 1798880400.25: a=Float(2.0)",
    );
    senml(
        r#"[{"bv":10,"bs":1},{"n":"a","v":"-0.5","s":2,"t":-5},{"n":"b","vs":"3"}]"#,
        r#"now-5: a=Float(9.5) a.sum=Int(3) | now: b=Text("3")"#,
    );
    senml(r#"[{"bn":"probe","bu":"Cel","v":4},{"u":"%RH","v":60}]"#, "probe now: Cel=Int(4) %RH=Int(60)");
    senml(
        r#"[{"n":"a","v":null},{"n":"b","v":"x"},{"n":"c","v":1,"new_":1},7,{"n":"e","v":2}]"#,
        r#"now: e=Int(2) | ! "b": expected a number (and 2 more)"#,
    );
    senml(
        r#"[{"bt":"noon","n":"a","v":1},{"n":"b","v":1},{"bt":0,"n":"c","v":1}]"#,
        r#"now: c=Int(1) | ! "a": the time is no…"#,
    );
    senml(r#"[{"bver":11,"n":"a","v":1}]"#, "!! the pack's SenML version…");
    senml(r#"{"n":"a","v":1}"#, "!! expected a SenML pack…");
    senml("", "");
    let by_topic = routes(r#"routes = [{ topic = "s/{site}", format = "senml", device = "{site}" }]"#);
    check(&by_topic, &[("s/d", r#"[{"bn":"room1/","n":"t","v":1}]"#, "now: room1/t=Int(1)")]);
}

#[test]
fn influx_lines_keep_their_types_and_tags_and_a_bad_one_costs_no_other() {
    let routes = routes(r#"routes = [{ topic = "lines/{device}", format = "influx" }]"#);
    let influx = |payload, expected| check(&routes, &[("lines/d", payload, expected)]);
    influx(
        "m a=1,b=2i,c=3u,d=F,e=\"4\",f=-1e3",
        r#"now: m.a=Float(1.0) m.b=Int(2) m.c=Int(3) m.d=Bool(false) m.e=Text("4") m.f=Float(-1000.0)"#,
    );
    influx(
        "m,z=1,host=h,device=e,a=2 x=1i 1798880400000000000\r\n",
        "e 1798880400: m.x,a=2,host=h,z=1=Int(1)",
    );
    influx(
        r#"a\ b\,c,host=h\ 1,k=p\,q\=r f\=g="say \"x, y\" \\""#,
        r#"h 1 now: a b,c.f=g,k=p\,q\=r=Text("say \"x, y\" \\")"#,
    );
    influx(
        "\u{feff}# note\n\n  m  x=1i   1798880400  \nm s=\"two\nlines\"",
        r#"1798880400: m.x=Int(1) | now: m.s=Text("two\nlines")"#,
    );
    influx(
        "m a=nan,b=,c=high,d=1i,e",
        r#"now: m.d=Int(1) | ! "m.c": expected = and a number, a boolean or quoted text (and 1 more)"#,
    );
    influx("m x=1i noon\nm\nm,k x=1\nm x=2i", r#"now: m.x=Int(2) | ! the line "m x=1i noon": not a time…"#);
    influx("m s=\"open\nm x=2i", "now: m.x=Int(2) | ! the line…");
    influx("m x=18446744073709551615u,y=1i", r#"now: m.y=Int(1) | ! "m.x": the number fits no…"#);
    influx("null", "");
}

/// A protobuf field, spelled out so that the test shares no schema with the parser.
fn field(tag: u64, kind: u64, body: &[u8]) -> Vec<u8> {
    let length = if kind == 2 { varint(body.len() as u64) } else { Vec::new() };
    [varint(tag << 3 | kind), length, body.into()].concat()
}

fn varint(value: u64) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
}

/// Each part of a metric is a tag and a number: alias 2, time 3, type 4, historical 5, transient 6, null 7, values 10 on.
fn metric(name: &str, parts: &[(u64, u64)], more: &[u8]) -> Vec<u8> {
    let name = if name.is_empty() { Vec::new() } else { field(1, 2, name.as_bytes()) };
    let parts = parts.iter().flat_map(|&(tag, number)| field(tag, 0, &varint(number)));
    field(2, 2, &[name, parts.collect(), more.into()].concat())
}

fn payload(metrics: &[Vec<u8>]) -> Vec<u8> {
    [field(1, 0, &varint(1_798_880_400_000)), metrics.concat()].concat()
}

pub(super) fn birth() -> Vec<u8> {
    let motor = field(18, 2, &metric("amps", &[(4, 2), (10, 0xfffe)], &[]));
    payload(&[
        metric("bdSeq", &[(4, 4), (11, 8)], &[]),
        metric("tilt", &[(2, 1), (4, 1), (10, 0xffff_ffff)], &[]),
        metric("load", &[(2, 2), (4, 9)], &field(12, 5, &2.5f32.to_le_bytes())),
        metric("count", &[(2, 3), (4, 7), (7, 1)], &[]),
        metric("motor", &[(2, 4), (4, 19)], &motor),
    ])
}

#[test]
fn sparkplug_data_is_read_by_the_last_birth_and_a_missed_birth_is_asked_for_once() {
    let routes = all_presets();
    let send = |kind: &str, payload: &[u8]| {
        let (topic, mut message) = (format!("spBv1.0/g/{kind}"), Message::default());
        let found = routes.find(&topic).unwrap();
        found.read(payload, None, WriteOptions::default(), &mut message).unwrap();
        let notice = found.learn(payload, &mut message).map(|notice| notice.topic).unwrap_or_default();
        [describe(message), notice]
    };
    let data = payload(&[
        metric("", &[(2, 1), (3, 1_798_880_000_000), (5, 1), (10, 0xfb)], &[]),
        metric("", &[(2, 3), (10, 0xffff_ffff)], &[]),
        metric("", &[(2, 2), (6, 1)], &field(12, 5, &[0; 4])),
        metric("", &[(2, 4)], &field(18, 2, &metric("amps", &[(10, 0xfffd)], &[]))),
    ]);
    let read = "g/n 1798880000: tilt=Int(-5) | g/n 1798880400: count=Int(4294967295) motor/amps=Int(-3)";
    let unknown = "! the alias 1: no birth has told of it. A rebirth was asked for (and 3 more)";
    assert_eq!(send("DDATA/m/unit", &data), [unknown, "spBv1.0/g/NCMD/m"]);
    assert_eq!(send("DDATA/m/unit", &data), [unknown, ""]);
    let born = "g/n 1798880400: tilt=Int(-1) load=Float(2.5) motor/amps=Int(-2)";
    assert_eq!(send("NBIRTH/n", &birth()), [born, "$sparkplug/certificates/spBv1.0/g/NBIRTH/n"]);
    assert_eq!(send("NCMD/n", &data), ["", ""]);

    let death = |number| payload(&[metric("bdSeq", &[(4, 4), (11, number)], &[])]);
    assert_eq!([send("NDEATH/n", &death(7)), send("NDATA/n", &data)], [["", ""], [read, ""]]);
    send("DBIRTH/n/unit", &birth());
    assert_eq!(send("DDATA/n/unit", &data), [&read.replace("g/n", "g/n/unit"), ""]);
    assert_eq!(
        [send("NDEATH/n", &death(8)), send("NDATA/n", &data)],
        [["", ""], [unknown, "spBv1.0/g/NCMD/n"]]
    );
    assert_eq!(send("DDATA/n/unit", &data), [unknown, ""]);

    send("NBIRTH/n", &payload(&[metric("ää", &[(2, 1), (4, 5), (7, 1)], &[])]));
    let members = [metric("", &[(2, 1), (10, 1)], &[]), metric("b", &[(10, 2)], &[])].concat();
    let mixed = send("NDATA/n", &payload(&[metric("ab", &[], &field(18, 2, &members))]));
    assert_eq!(mixed[0], "g/n 1798880400: ää=Int(1) ab/b=Int(2)");
    send("NBIRTH/n", &payload(&[metric("other", &[(2, 1), (4, 5), (7, 1)], &[])]));
    assert!(send("NDATA/n", &data)[0].starts_with("g/n 1798880000: other=Int(251) | ! the alias 3"));
}
