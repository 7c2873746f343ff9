//! Routes as operators write them, and the presets.

use super::*;

#[test]
fn a_route_takes_device_metric_and_time_from_where_it_says() {
    let routes = routes(
        r#"
        defaults = { prefix = "{gateway}/", zone = "Europe/Berlin" }
        routes = [
            { topic = "plant/{hall}/+/{device...}/data", device = "{hall}:{device}", time = "$.meta.at", drop = "meta", when = { meta.fw = 3 } },
            { topic = "pairs", device = ["{$.serial}", "{client}"], metric = "{$.kind}", root = "value", prefix = "" },
            { topic = "kept/{device}", keep = ["t*", "*.max"], drop = "*p*x", when = { v = [2, 3] }, zone = "-03:00" },
            { topic = "sensors/test/#", format = "ignore" },
        ]"#,
    );
    let at = |time| format!(r#"{{"n":1,"meta":{{"at":"{time}","fw":3}}}}"#);
    check(
        &routes,
        &[
            ("plant/a/x/line/2/data", &at("2027-01-02 10:00:00"), "site/a:line/2 1798880400: n=Int(1)"),
            ("plant/a/x/b/data", &at("2027-07-01T12:00:00"), "site/a:b 1814436000: n=Int(1)"),
            ("plant/a/x/b/data", &at("2027-01-02T09:00:00Z"), "site/a:b 1798880400: n=Int(1)"),
            // The hour that comes twice, the one that is skipped, and a clock that was never set.
            ("plant/a/x/b/data", &at("2027-10-31T02:30:00"), "site/a:b now: n=Int(1)"),
            ("plant/a/x/b/data", &at("2027-03-28T02:30:00"), "site/a:b now: n=Int(1)"),
            ("plant/a/x/b/data", &at("1970-01-01T00:00:09"), "site/a:b now: n=Int(1)"),
            ("plant/a/x/b/data", &at("noon"), "! meta.at: not a time…"),
            (
                "pairs",
                r#"[{"value":2,"kind":"rh","serial":77},{"kind":"g","value":{"x":1}}]"#,
                "77 now: rh=Int(2) | sender now: g.x=Int(1)",
            ),
            (
                "pairs",
                r#"[{"value":2},{"kind":"t"},{"kind":"t","value":1}]"#,
                "sender now: t=Int(1) | ! there is no kind to name the metric by (and 1 more)",
            ),
            (
                "kept/k",
                r#"{"t":1,"a":{"max":2},"p":{"max":3},"b":4,"v":2,"ts":"2027-01-02T06:00"}"#,
                "site/k 1798880400: t=Int(1) a.max=Int(2)",
            ),
            ("kept/k", r#"{"t":1,"v":1}"#, ""),
            ("kept/", r#"{"t":1,"v":2}"#, "! the device name is empty"),
            ("sensors/main/t", "1", "site/main now: t=Int(1)"),
        ],
    );
    assert!(routes.find("sensors/test/t").unwrap().route.ignores());
    assert!(
        ["plant/a/x/data", "plant/a/x/b/data/c", "kept", "sensors"]
            .iter()
            .all(|topic| routes.find(topic).is_none())
    );
}

#[test]
fn numbers_as_text_are_numbers_but_ids_stay_text_and_no_value_is_never_zero() {
    let routes = routes(
        r##"routes = [
            { topic = "j/{device}", text = "fw", true = "open", null = "--" },
            { topic = "b/{device}/{metric}", format = "bare", text = "fw" },
            { topic = "#", device = "rest" },
        ]"##,
    );
    check(
        &routes,
        &[
            (
                "j/d",
                "\u{feff} {\"a\":\" 21.50 \",\"b\":\"-3\",\"c\":\"TRUE\",\"d\":\"Open\"}\r\n",
                "now: a=Float(21.5) b=Int(-3) c=Bool(true) d=Bool(true)",
            ),
            (
                "j/d",
                r#"{"a":"007","b":"12e4","fw":"1.10","c":"1.2.3"}"#,
                r#"now: a=Text("007") b=Text("12e4") fw=Text("1.10") c=Text("1.2.3")"#,
            ),
            (
                "j/d",
                r#"{"a":"nan","b":"","c":nan,"d":null,"e":"--","f":-nan,"g":1,"ts":""}"#,
                "now: g=Int(1)",
            ),
            (
                "j/d",
                r#"{"a":inf,"b":"nan, nan","c":[NAN, 2]}"#,
                r#"now: b=Text("nan, nan") c.1=Int(2) | ! "a": the number fits no…"#,
            ),
            ("j/d", " nan\n", ""),
            ("j/d", "NULL", ""),
            ("b/d/t", "\u{feff}\"21.5\" ", "now: t=Float(21.5)"),
            ("b/d/t", "-nan", ""),
            ("b/d/fw", "1.10", r#"now: fw=Text("1.10")"#),
            ("b/d/fw", "null", ""),
        ],
    );
    assert_eq!(json(r#"{"a":"21.5"}"#).unwrap(), r#"now: a=Text("21.5")"#);
    assert!(routes.find("$SYS/uptime").is_none());
    assert!(routes.find("longhaul/frames/d").unwrap().route.to_string().contains("built in"));
}

#[test]
fn a_mistake_in_a_route_is_named_with_its_key() {
    let cases = [
        ("presets = ['tasmot']", "`presets`: there is no preset \"tasmot\". There are esphome, "),
        ("defaults.topic = 'a'", "`defaults.topic`: unknown field"),
        ("defaults.zone = 'Berlin'", "`defaults.zone`: \"Berlin\" is no time zone"),
        ("routes = [{ device = 'd' }]", "`routes[0].topic`: a pattern is not empty"),
        ("routes = [{ topic = 'a/{x...}/#' }]", "`routes[0].topic`: only one"),
        ("routes = [{ topic = 'a/dev-{x}' }]", "`routes[0].topic`: in \"dev-{x}\""),
        (
            "routes = [{ topic = 'a', device = '$.id' }]",
            "`routes[0].device`: write a field in braces: {$.id}",
        ),
        ("routes = [{ topic = '{device}' }, { topic = '{device}' }]", "`routes[1].topic`: an earlier route"),
        ("routes = [{ topic = 'a/+' }]", "`routes[0].device`: say where"),
        ("routes = [{ topic = 'a/{x}', device = '{y}' }]", "`routes[0].device`: the topic captures no {y}"),
        ("routes = [{ topic = '{device}', format = 'bare' }]", "`routes[0].metric`: say what"),
        ("routes = [{ topic = '{device}', format = 'influx', root = 'x' }]", "`routes[0].root`: this format"),
        ("routes = [{ topic = '{device}', format = 'xml' }]", "`routes[0].format`: unknown variant"),
        ("routes = [{ topic = '{device}', repeats = 'b' }]", "`routes[0].repeats`: no other route"),
        ("routes = [{ preset = 'senml', tll = 5 }]", "`routes[0].tll`: unknown field"),
    ];
    for (toml, expected) in cases {
        let error = Routes::new(&toml::from_str(toml).unwrap()).err().expect(toml).to_string();
        assert!(error.starts_with(expected), "{toml} gave {error}");
    }
}

#[test]
fn a_preset_takes_changes_and_the_order_of_presets_does_not_matter() {
    let routes = routes(
        r#"presets = ["esphome", "tasmota", "home_assistant"]
        routes = [{ preset = "tasmota", zone = "UTC", drop = "*.Dew", keyspace = "heat", ttl = "7d", ack = "cluster" }]"#,
    );
    let payload = r#"{"Time":"2027-01-02T09:00:00","SHT":{"Dew":3,"Humidity":40},"TempUnit":"C"}"#;
    check(
        &routes,
        &[
            ("tele/d/SENSOR", payload, "1798880400: SHT.Humidity=Int(40)"),
            ("homeassistant/sensor/d/state", "4", "now: state=Int(4)"),
        ],
    );
    let route = routes.find("tele/d/SENSOR").unwrap().route;
    assert_eq!(
        (&*route.keyspace, route.options.ttl, route.options.ack),
        ("heat", "7d".parse().ok(), Ack::Cluster)
    );
}

#[test]
fn each_preset_reads_its_devices() {
    let routes = all_presets();
    check(
        &routes,
        &[
            (
                "tele/d/SENSOR",
                r#"{"Time":"2027-01-02T10:00:00","DS18B20":{"Id":"1234","Temperature":5.0},"Switch1":"ON"}"#,
                r#"now: DS18B20.Id=Text("1234") DS18B20.Temperature=Float(5.0) Switch1=Bool(true)"#,
            ),
            (
                "zigbee2mqtt/attic/north door",
                r#"{"contact":true,"last_seen":1798880400500,"voltage":null}"#,
                "attic/north door 1798880400.5: contact=Bool(true)",
            ),
            ("shellies/d/sensor/lux", "310", "now: lux=Int(310)"),
            ("shellies/d/emeter/1/power", "-20.5", "now: emeter.1.power=Float(-20.5)"),
            ("shellies/d/relay/1", "off", "now: relay.1=Bool(false)"),
            (
                "d/events/rpc",
                r#"{"params":{"ts":1798880400.07,"cover:0":{"id":0,"current_pos":40}},"method":"NotifyStatus"}"#,
                "1798880400.07: cover:0.current_pos=Int(40)",
            ),
            (
                "d/events/rpc",
                r#"{"method":"NotifyEvent","params":{"ts":1798880400,"events":[{"id":1}]}}"#,
                "",
            ),
            ("d/binary_sensor/leak/state", "ON", "now: leak=Bool(true)"),
            ("d/sensor/co2/state", "None", ""),
            ("rtl_433/pi/devices/Acme/4/rain_mm", "1.5", "Acme/4 now: rain_mm=Float(1.5)"),
            (
                "rtl_433/pi/events",
                r#"{"model":"Acme","id":4,"rain_mm":2.5,"mic":"CRC"}"#,
                "Acme/4 now: rain_mm=Float(2.5)",
            ),
            ("rtl_433/pi/devices/Acme/4/rain_mm", "2.5", ""),
            (
                "rtl_433/pi/events",
                r#"{"type":"TPMS","model":"Acme","id":"0a","kPa":200}"#,
                "TPMS/Acme/0a now: kPa=Int(200)",
            ),
            (
                "v3/app/devices/d/up",
                r#"{"uplink_message":{"f_cnt":3,"decoded_payload":{"mm":9}},"received_at":"2027-01-02T09:00:00Z"}"#,
                "1798880400: mm=Int(9)",
            ),
            (
                "v3/app/devices/d/up",
                r#"{"uplink_message":{"f_cnt":3}}"#,
                "! there is no uplink_message.decoded_payload; give the…",
            ),
            (
                "owntracks/u/p",
                r#"{"_type":"location","lat":1.5,"tid":"42","tst":1798880400,"bs":1}"#,
                r#"u/p 1798880400: lat=Float(1.5) tid=Text("42")"#,
            ),
            ("owntracks/u/p", r#"{"_type":"waypoint","lat":1.5}"#, ""),
            ("N/ab/tank/20/Level", r#"{"value":63.5,"max":100}"#, "ab/tank/20 now: Level=Float(63.5)"),
            ("N/ab/grid/30/Ac/L1/Power", r#"{"value":null}"#, ""),
            ("v1/devices/me/telemetry", r#"{"hours":9}"#, "sender now: hours=Int(9)"),
            (
                "v1/gateway/telemetry",
                r#"{"":[{"x":1}],"p q":[{"values":{"x":2},"ts":1798880400000}]}"#,
                "p q 1798880400: x=Int(2) | ! the device name is empty",
            ),
            ("te/device/d///m/", r#"{"flow":{"in":2},"properties":{"n":1}}"#, "now: flow.in=Int(2)"),
            ("homeassistant/sensor/d/state", r#"{"lux":3,"rh":"unknown"}"#, "now: lux=Int(3)"),
            ("homeassistant/sensor/d/rh/state", "41", "now: rh=Int(41)"),
            ("homeassistant/light/d/lamp/state", r#"{"brightness":9}"#, "now: lamp.brightness=Int(9)"),
            ("telegraf/x/disk", "disk,device=sda,host=d used=5i", "now: disk.used,device=sda=Int(5)"),
            ("telegraf/d/mem/used", "7", "now: mem.used=Int(7)"),
        ],
    );
    let plain = [
        "tele/d/LWT",
        "cmnd/d/POWER",
        "zigbee2mqtt/bridge/state",
        "zigbee2mqtt/a/b/set",
        "zigbee2mqtt/a/set/state",
        "zigbee2mqtt/a/availability",
        "shellies/d/online",
        "shellies/d/roller/0/command/pos",
        "shellies/announce",
        "d/status",
        "te/device/d///e/door",
        "homeassistant/sensor/d/config",
        "spBv1.0/STATE/host",
    ];
    for topic in plain {
        assert!(routes.find(topic).is_none_or(|found| found.route.ignores()), "{topic}");
    }
}
