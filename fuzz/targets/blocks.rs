//! Blocks, batches and receipts: whatever decodes is well formed, and encodes to the same again. None of
//! them has a checksum of its own.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use longhaul_codec::uplink::{Batch, MAX_BATCH_WRITES, Outcome, Receipt, Verdict, Write};
use longhaul_codec::{Block, MAX_BLOCK_BYTES, MAX_BLOCK_READINGS, ReadingsBuilder, wire};
use longhaul_core::{Cell, Consistency, KeyspaceName, Stamp, Terms, Text, Timestamp, Value};
use longhaul_fuzz::{check_readings, mutate};

/// A few bytes can stand for a million readings, which take a second.
const QUICK_BYTES: usize = 256 << 10;

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    // From 96 values on, a column is packed. Each of these is packed in another way.
    let columns: [fn(i64) -> Value<Text>; 7] = [
        |n| Value::Int(n * n),
        |n| Value::Int(n * n % 17 * 1000 + n % 2),
        |n| Value::Float((n * n % 101) as f64 / 100.0),
        |n| Value::Float((n as f64).sqrt()),
        |n| Value::Float((n as f32).sqrt().into()),
        |n| Value::Float((n * n % 31) as f64 * std::f64::consts::PI),
        |n| {
            [Value::Bool(true), Value::Text("Küche".into()), Value::Int(i64::MAX), Value::Float(0.5)]
                [n as usize % 4]
                .clone()
        },
    ];
    let mut seeds = Vec::new();
    for block in columns.iter().flat_map(|&column| [block_of(3, 4, column), block_of(1, 100, column)]) {
        seeds.extend([[&[0], &block.bytes()[..]].concat(), [vec![1], opened(block.bytes())].concat()]);
    }
    let block = block_of(1, 2, Value::Int).bytes().clone();
    let writes = vec![Write { keyspace: KeyspaceName::default(), level: Consistency::All, block }];
    let (time, outcomes) = (Timestamp::from_seconds(9), vec![Outcome::refused(Verdict::Retry, "why")]);
    let receipt = Receipt { id: 7, stamp: Stamp(time), time, is_degraded: true, outcomes };
    seeds
        .extend([[vec![2], Batch { id: 7, writes }.encode()].concat(), [vec![3], receipt.encode()].concat()]);
    seeds
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    mutate(&SEEDS, data, size, max_size, random)
});

fuzz_target!(|data: &[u8]| {
    let Some((mode, rest)) = data.split_first() else { return };
    match mode % 4 {
        0 => block(rest),
        1 => closed(rest).iter().for_each(|bytes| block(bytes)),
        2 => batch(rest),
        _ => Receipt::decode(rest)
            .into_iter()
            .for_each(|receipt| assert_eq!(Receipt::decode(&receipt.encode()), Ok(receipt))),
    }
});

fn block(bytes: &[u8]) {
    let size = Block::decoded_size(bytes);
    let is_large = size.as_ref().is_ok_and(|&size| size > QUICK_BYTES);
    if is_large && !crc32fast::hash(bytes).is_multiple_of(64) {
        return;
    }
    let Ok(block) = Block::decode(bytes.to_vec().into()) else { return };
    let (readings, size) = (block.readings(), size.expect("what decodes has a size"));
    check_readings(readings);
    let text: usize = readings.cells().map(|cell| cell.value.text_len()).sum();
    assert!(readings.count() <= MAX_BLOCK_READINGS && text <= MAX_BLOCK_BYTES);
    assert!(readings.count() * size_of::<Cell>() + text <= size, "the size is understated");
    let again = Block::decode(Block::encode(readings.clone()).bytes().clone()).expect("ours decodes");
    assert!(again.readings() == readings);
}

fn batch(bytes: &[u8]) {
    let Ok(batch) = Batch::decode(bytes) else { return };
    assert!(batch.writes.len() <= MAX_BATCH_WRITES);
    batch.writes.iter().for_each(|write| block(&write.block));
    assert_eq!(Batch::decode(&batch.encode()), Ok(batch));
}

fn block_of(devices: i64, rows: i64, value: fn(i64) -> Value<Text>) -> Block {
    let mut builder = ReadingsBuilder::default();
    for n in 0..devices * rows {
        let device = builder.device(&format!("d{}", n % devices)).expect("it is a name");
        let metric = builder.metric(if devices > 1 && n % 2 == 0 { "a" } else { "b" }).expect("it is a name");
        let time = Timestamp::from_seconds(1_800_000_000 + n);
        builder.push(
            device,
            metric,
            Cell { time, stamp: Stamp::default(), terms: Terms::default(), value: value(n) },
        );
    }
    Block::encode(builder.finish())
}

/// A block as `readings | head length | head | packed`, with the head decompressed for mutations to reach.
fn opened(mut block: &[u8]) -> Vec<u8> {
    let (_, readings, head_len, stored_len): (u8, usize, usize, usize) =
        wire::take(&mut block).expect("it is a block");
    let (stored, packed) = block.split_at(stored_len);
    let head = zstd::bulk::decompress(stored, head_len).unwrap_or_else(|_| stored.to_vec());
    [&wire::encode(&(readings, head_len)), &head[..], packed].concat()
}

/// Undoes [`opened`]. The length is clamped, so that a mutation that shortens the input still makes a block.
fn closed(mut rest: &[u8]) -> Option<Vec<u8>> {
    let (readings, head_len): (usize, usize) = wire::take(&mut rest).ok()?;
    let head_len = head_len.min(rest.len());
    Some([&wire::encode(&(1u8, readings, head_len, head_len)), rest].concat())
}
