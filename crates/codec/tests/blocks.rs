//! Blocks and uplink messages: round trips, golden bytes, size, and hostile input.

#![cfg(test)]

use fastrand::Rng;
use longhaul_codec::uplink::{Batch, Outcome, Receipt, Verdict, Write};
use longhaul_codec::{Block, DecodeError, Readings, ReadingsBuilder, wire};
use longhaul_core::{Cell, Consistency, KeyspaceName, Stamp, Terms, Text, TimeRange, Timestamp, Ttl, Value};

fn cell(seconds: i64, stamp: i64, value: Value<Text>) -> Cell {
    let (time, stamp) = (Timestamp::from_seconds(seconds), Stamp(Timestamp::from_micros(stamp)));
    Cell { time, stamp, terms: Terms::default(), value }
}

fn build(cells: impl IntoIterator<Item = (String, String, Cell)>) -> Readings {
    let mut builder = ReadingsBuilder::default();
    for (device, metric, cell) in cells {
        let (device, metric) = (builder.device(&device).unwrap(), builder.metric(&metric).unwrap());
        builder.push(device, metric, cell);
    }
    builder.finish()
}

fn random_value(rng: &mut Rng, style: u8) -> Value<Text> {
    match if rng.u8(..20) == 0 { rng.u8(..8) } else { style } {
        0 => Value::Int(rng.i64(-50..50)),
        1 => Value::Float(rng.i64(-5000..5000) as f64 / 100.0),
        2 => Value::Float(f64::from_bits(rng.u64(..))),
        3 => Value::Int(rng.choice([i64::MIN, i64::MAX, 0, 1 << 53 | 1]).unwrap()),
        4 => Value::Bool(rng.bool()),
        5 => Value::Text(rng.choice(["", "on", "Küche"]).unwrap().into()),
        6 => Value::Float(
            rng.choice([-0.0, 0.0, 20.0, 1e300, 5e-324, 9.223372036854776e18, f64::NAN]).unwrap(),
        ),
        _ => Value::Int(rng.i64(..)),
    }
}

fn random_readings(rng: &mut Rng) -> Readings {
    let (devices, metrics) = (rng.u8(1..20), rng.u8(1..9));
    let (rows, span) = (rng.choice([0, 1, 10, 500]).unwrap(), rng.choice([3, 100_000]).unwrap());
    let mut cells = Vec::new();
    for _ in 0..rows {
        let (device, seconds, stamp) = (rng.u8(..devices), rng.i64(-span..span), rng.i64(0..3));
        let terms = Terms::asking(Ttl::from_seconds(rng.u64(0..3)).ok());
        for metric in (0..metrics).filter(|_| rng.u8(..10) > 0).collect::<Vec<_>>() {
            let cell = Cell { terms, ..cell(seconds, stamp, random_value(rng, metric)) };
            cells.push((format!("device {device}"), format!("m{metric}"), cell));
        }
    }
    build(cells)
}

#[test]
fn any_readings_come_back_bit_for_bit() {
    for seed in 0..400 {
        let block = Block::encode(random_readings(&mut Rng::with_seed(seed)));
        let decoded = Block::decode(block.bytes().clone()).unwrap();
        assert!(decoded.readings() == block.readings(), "seed {seed}");
    }
}

#[test]
fn a_mangled_block_is_an_error_or_well_formed_readings() {
    let mut refused = 0;
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let good = Block::encode(random_readings(rng)).bytes().to_vec();
        for _ in 0..100 {
            let mut bytes = good.clone();
            let at = rng.usize(..bytes.len());
            match rng.u8(..3) {
                0 => bytes.truncate(at),
                1 => bytes[at] ^= 1 << rng.u8(..8),
                _ => bytes[at] = rng.u8(..),
            }
            match Block::decode(bytes.into()) {
                Err(_) => refused += 1,
                Ok(block) => {
                    let again = Block::encode(block.into_readings());
                    let decoded = Block::decode(again.bytes().clone()).unwrap();
                    assert!(decoded.readings() == again.readings(), "seed {seed}");
                }
            }
        }
    }
    assert!(refused > 5000, "only {refused} were refused");
}

#[test]
fn sizes_past_the_limits_are_refused_from_the_header() {
    let header = |version: u8, readings: usize, head_len: usize| {
        let mut bytes = Vec::new();
        wire::put(&mut bytes, &(version, readings, head_len, 0usize));
        Block::decode(bytes.into()).unwrap_err().to_string()
    };
    assert_eq!(header(1, 1 << 21, 1), "the data is over the limit of 1048576 readings in a block");
    assert_eq!(header(1, 1, 1 << 30), "the data is over the limit of 67108864 bytes in a decompressed block");
    assert_eq!(header(2, 1, 1), DecodeError::Newer(2).to_string());
}

#[test]
fn a_series_that_mixes_20_and_20_5_costs_no_more_than_its_digits() {
    let rng = &mut Rng::with_seed(1);
    let mut tenths = 200;
    let walk = (0..10_000).map(|second| {
        tenths += rng.i64(-1..=1);
        let value =
            if tenths % 10 == 0 { Value::Int(tenths / 10) } else { Value::Float(tenths as f64 / 10.0) };
        ("room".into(), "temperature".into(), cell(second, 1, value))
    });
    // Three equally likely steps are 1.58 bits of information.
    let bits = Block::encode(build(walk)).bytes().len() as f64 * 8.0 / 10_000.0;
    assert!(bits < 1.8, "{bits} bits a reading");
}

#[test]
fn splitting_off_takes_exactly_the_part_named() {
    let readings = |cells: &[(&str, i64)]| {
        build(
            cells.iter().map(|&(device, second)| (device.into(), "m".into(), cell(second, 0, Value::Int(1)))),
        )
    };
    let mut all = readings(&[("a", 1), ("b", 1), ("b", 2), ("c", 2)]);
    let second = |second| TimeRange::at(Timestamp::from_seconds(second));
    assert_eq!(all.split_off(Some(&"b".parse().unwrap()), second(1)), readings(&[("b", 1)]));
    assert_eq!(all.split_off(None, second(2)), readings(&[("b", 2), ("c", 2)]));
    assert_eq!(all, readings(&[("a", 1)]));
}

fn golden_readings() -> Readings {
    let values =
        [Value::Int(20), Value::Float(20.5), Value::Float(-0.0), Value::Bool(true), Value::Text("on".into())];
    let mixed =
        values.into_iter().zip(0..).map(|(value, second)| ("a".into(), "x".into(), cell(second, 7, value)));
    let long = (0..100).map(|second| ("b".into(), "y".into(), cell(second, 9, Value::Int(second * second))));
    build(mixed.chain(long))
}

#[test]
fn golden_block() {
    let golden = "\
        0169444402017801790201610162000200000abe010200000202000abe0102472d000000000200010000020004060200\
        90030a02000000000000000080026f6e000200000000002c70636f210304461a0401046800000124f400000000001071\
        020000ffffffffffffff1fc01f0000000000000008800000a0f502000000000000f65ad07b63080000021a8d06300070\
        636f210304461a040104680000002600100e00000000000000017c0200000000000020008ee3381e11f10f0070636f21\
        03040619040104630000100201000100000000000040000000000000000080010000000000000000";
    assert_eq!(
        Block::decode(hex::decode(golden).unwrap().into()).unwrap().into_readings(),
        golden_readings()
    );
}

#[test]
fn golden_batch_and_receipt() {
    let write =
        Write { keyspace: KeyspaceName::default(), level: Consistency::Two, block: vec![9, 8].into() };
    let batch = Batch { id: 300, writes: vec![write] };
    assert_eq!(hex::encode(batch.encode()), "01ac02010764656661756c7402020908");
    assert_eq!(Batch::decode(&batch.encode()), Ok(batch));

    let outcomes =
        vec![Outcome { expired: 2, ahead: 1, refusals: vec![] }, Outcome::refused(Verdict::Retry, "no")];
    let receipt = Receipt {
        id: 300,
        stamp: Stamp(Timestamp::from_micros(5)),
        time: Timestamp::from_micros(4),
        is_degraded: true,
        outcomes,
    };
    assert_eq!(
        hex::encode(receipt.encode()),
        "01ac020a08010202010000000100ffffb791b5b0eedc01fefffb85c8d793840700026e6f"
    );
    assert_eq!(Receipt::decode(&receipt.encode()), Ok(receipt));
}
