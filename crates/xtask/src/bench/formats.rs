//! The same samples in each format, from the first PUBLISH to the last ack. Mosquitto reads none of them.

use anyhow::{Result, ensure};
use longhaul_core::Timestamp;
use longhaul_core::frame::{Clock, FrameWriter, Head, MAX_VALUES_BYTES, Metric, Options, Values, Writer};
use longhaul_formats::preset_names;
use longhaul_tests::{eventually, protobuf};

use super::load::Trucks;
use super::meter::Meter;
use super::mosquitto;
use super::peers::Peer;
use super::report::{Figure, LONGHAUL};
use super::rows::Row;
use super::sample::{self, Encode, READINGS_A_MESSAGE, Sample};
use super::{Bench, backlog};

/// Each with the readings in one message.
const FORMATS: [(&str, Encode, usize); 7] = [
    ("JSON", sample::json, READINGS_A_MESSAGE),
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

pub(super) fn run(bench: &Bench) -> Result<()> {
    let shape = bench.shape(100, 16, 500_000);
    for (title, encode, readings) in FORMATS {
        let (trucks, figure) = (
            Trucks::encoded(shape, 0, 1, encode),
            Figure::more(Row::Formats, format!("Acks a second, {title}")),
        );
        for _ in 0..bench.rounds() {
            let cluster = bench.cluster(&["eu:1"]);
            if let Some(program) = bench.peer(Peer::Mosquitto) {
                bench.record(&figure, mosquitto::NAME, mosquitto::acknowledge(&cluster, program, &trucks)?);
            }
            let gateway =
                cluster.start_gateway(&[backlog::LARGE_SPOOL, &format!("presets={:?}", preset_names())]);
            let rate = Meter::start([&gateway])
                .rate(shape.messages(), trucks.publish(&cluster.file.gateways[0].mqtt)?);
            bench.record(&figure, LONGHAUL, rate);
            eventually("every reading is counted", || {
                cluster.gateway.ledger()["accepted"] == shape.messages() * readings
            });
            ensure!(cluster.gateway.get("/v1/unreadable")["count"] == 0, "{title} was not read whole");
        }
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
