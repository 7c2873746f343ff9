//! Each preset's topics and formats. The input is a topic, a NUL and a payload.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use longhaul_formats::{Routes, RoutesConfig, preset_names};
use longhaul_fuzz::{mutate, read_message};

static PRESETS: LazyLock<Routes> = LazyLock::new(|| {
    let defaults = [("zone".into(), "Europe/Berlin".into())].into_iter().collect();
    Routes::new(&RoutesConfig { presets: preset_names(), defaults, ..RoutesConfig::default() })
        .expect("presets are sound")
});

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let seeds: [(&str, &[u8]); 11] = [
        ("tele/d/SENSOR", br#"{"Time":"2027-10-31T02:30:00","A":{"Id":"12","T":"1.5","H":nan},"Switch":"ON"}"#),
        ("a/b/events/rpc", br#"{"method":"NotifyStatus","params":{"ts":1.8e9,"s:0":{"id":0,"on":true}}}"#),
        ("rtl_433/x/events", br#"[{"model":"M","id":7,"channel":"A","t":1}]"#),
        ("rtl_433/x/devices/M/A/8/t", b"1.5"),
        ("N/p/tank/1/A/B", br#"{"value":[1,{"x":2}]}"#),
        ("v1/gateway/telemetry", br#"{"a":[{"ts":1800000000,"values":{"x":1}}],"b":{"y":2}}"#),
        ("homeassistant/sensor/a/b/state", b"None"),
        ("senml/d", br#"[{"bn":"a:","bt":1.8e9,"bv":1,"bs":2,"bver":10,"n":"x","v":2,"t":-1},{"u":"V","s":1,"vs":"on"}]"#),
        ("telegraf/d/p", b"m\\ 1,host=a,k=v\\,w x=1i,y=\"a\\\"b\",z=t,u=2u 1800000000\n# note\nm x=2"),
        ("spBv1.0/g/NBIRTH/n", b"\x12\x0d\x0a\x05level\x10\x01\x20\x02\x50\x05\x12\x0f\x0a\x01t\x10\x02\x92\x01\x07\x12\x05\x0a\x01a\x70\x01"),
        ("spBv1.0/g/NDATA/n", b"\x08\x80\xa0\xbf\xc5\xb1\x34\x12\x06\x10\x01\x50\xfe\xff\x03"),
    ];
    seeds.iter().map(|(topic, payload)| [topic.as_bytes(), b"\0", payload].concat()).collect()
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    mutate(&SEEDS, data, size, max_size, random)
});

fuzz_target!(|data: &[u8]| {
    let mut parts = data.splitn(2, |&byte| byte == 0);
    if let (Some(Ok(topic)), Some(payload)) = (parts.next().map(str::from_utf8), parts.next())
        && PRESETS.find(topic).is_some()
    {
        let _ = read_message(&PRESETS, topic, payload);
    }
});
