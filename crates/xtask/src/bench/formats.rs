//! The same samples in each format, from the first PUBLISH to the last ack. Mosquitto reads none of them.

use anyhow::{Result, ensure};
use longhaul_core::Timestamp;
use longhaul_core::frame::{Clock, FrameWriter, Head, MAX_VALUES_BYTES, Metric, Options, Values, Writer};
use longhaul_formats::preset_names;
use longhaul_tests::{Cluster, Programs, eventually, protobuf};

use super::load::{self, Encode, READINGS_A_MESSAGE, Sample};
use super::{Args, mosquitto, print_head, print_rates};

/// Each with the readings in one message.
const FORMATS: [(&str, Encode, usize); 7] = [
    ("JSON", load::json, READINGS_A_MESSAGE),
    ("JSON by a preset", shelly, READINGS_A_MESSAGE),
    (
        "bare, by a preset",
        |Sample { truck, lat, .. }| (format!("truck-{truck}/sensor/lat/state"), lat.to_string().into()),
        1,
    ),
    ("postcard", postcard, READINGS_A_MESSAGE),
    ("SenML", senml, READINGS_A_MESSAGE),
    ("Influx line protocol", influx, READINGS_A_MESSAGE),
    ("Sparkplug B", sparkplug, READINGS_A_MESSAGE),
];

pub(super) fn run(programs: &Programs, args: &Args) -> Result<()> {
    print_head("acks a second");
    for (title, encode, readings) in FORMATS {
        let trucks = load::trucks_as(args.devices, args.messages / args.devices, 0, 1, encode);
        let measure = |address: &str| {
            Ok(args.total() as f64 / load::publish(address, &trucks, args.in_flight)?.as_secs_f64())
        };
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..args.rounds {
            let cluster = Cluster::in_dir(programs, &programs.longhaul.with_file_name(""));
            theirs.extend(mosquitto::alone(&cluster, args, measure)?);
            let _gateway =
                cluster.start_gateway(&["spool.max_bytes=16GiB", &format!("presets={:?}", preset_names())]);
            ours.push(measure(&cluster.file.gateways[0].mqtt)?);
            eventually("every reading is counted", || {
                cluster.gateway.ledger()["accepted"] == args.total() * readings
            });
            ensure!(cluster.gateway.get("/v1/unreadable")["count"] == 0, "{title} was not read whole");
        }
        print_rates(title, ours, theirs);
    }
    Ok(())
}

/// Its route looks ahead, has a root and drops fields, which is the most that any preset asks.
fn shelly(Sample { truck, seq, ms, rpm, coolant, lat, lon }: Sample) -> (String, Vec<u8>) {
    let (ts, values) = (
        ms as f64 / 1e3,
        format!(r#""id":0,"seq":{seq},"rpm":{rpm},"coolant":{coolant},"lat":{lat},"lon":{lon}"#),
    );
    let payload = format!(
        r#"{{"src":"truck-{truck}","method":"NotifyStatus","params":{{"ts":{ts},"engine:0":{{{values}}}}}}}"#
    );
    (format!("truck-{truck}/events/rpc"), payload.into())
}

fn senml(Sample { truck, seq, ms, rpm, coolant, lat, lon }: Sample) -> (String, Vec<u8>) {
    let first = format!(r#"{{"bn":"truck-{truck}/","bt":{},"n":"seq","v":{seq}}}"#, ms as f64 / 1e3);
    let payload = format!(
        r#"[{first},{{"n":"rpm","v":{rpm}}},{{"n":"coolant","v":{coolant}}},{{"n":"lat","v":{lat}}},{{"n":"lon","v":{lon}}}]"#
    );
    ("senml/fleet".into(), payload.into())
}

fn influx(Sample { truck, seq, ms, rpm, coolant, lat, lon }: Sample) -> (String, Vec<u8>) {
    let line = format!(
        "engine,host=truck-{truck},bus=1 seq={seq}i,rpm={rpm}i,coolant={coolant},lat={lat},lon={lon} {ms}000000\n"
    );
    (format!("telegraf/truck-{truck}/engine"), line.into())
}

fn postcard(Sample { truck, seq, ms, rpm, coolant, lat, lon }: Sample) -> (String, Vec<u8>) {
    let (mut schema, mut values, mut frame) = ([0; 64], [0; MAX_VALUES_BYTES], [0; 256]);
    let (mut schema, mut values) = (Writer::new(&mut schema), Writer::new(&mut values));
    for (name, decimals) in [("seq", 0), ("rpm", 0), ("coolant", 1), ("lat", 6), ("lon", 6)] {
        schema
            .put(&if decimals == 0 { Metric::int(name) } else { Metric::decimal(name, decimals) })
            .expect("it fits");
    }
    let raw = [seq as f64, rpm as f64, coolant * 10.0, lat * 1e6, lon * 1e6]
        .map(|value| Some(value.round() as i64));
    Values::new(raw).put(&mut values).expect("it fits");
    let head = Head {
        clock: Clock::BootedAt(Timestamp::from_micros(ms * 1000)),
        options: Options::default(),
        schema: schema.finish(),
    };
    let mut frame = FrameWriter::new(&mut frame, &head).expect("it fits");
    frame.push(0, values.finish()).expect("it fits");
    (format!("longhaul/frames/truck-{truck}"), frame.finish().expect("it fits").to_vec())
}

/// The first is the birth, and the others have only aliases.
fn sparkplug(Sample { truck, seq, ms, rpm, coolant, lat, lon }: Sample) -> (String, Vec<u8>) {
    let (int, double) = (
        |value: i64| (4, protobuf::number(11, value as u64)),
        |value: f64| (10, protobuf::fixed(13, &value.to_le_bytes())),
    );
    let values = [
        ("seq", int(seq as i64)),
        ("rpm", int(rpm)),
        ("coolant", double(coolant)),
        ("lat", double(lat)),
        ("lon", double(lon)),
    ];
    let metrics = (1..).zip(values).flat_map(|(alias, (name, (datatype, value)))| {
        let told = if seq == 0 {
            [protobuf::bytes(1, name.as_bytes()), protobuf::number(4, datatype)].concat()
        } else {
            Vec::new()
        };
        protobuf::bytes(2, &[told, protobuf::number(2, alias), value].concat())
    });
    let topic = format!("spBv1.0/fleet/{}/truck-{truck}", if seq == 0 { "NBIRTH" } else { "NDATA" });
    (topic, protobuf::number(1, ms as u64).into_iter().chain(metrics).collect())
}
