//! Logs that were damaged, segments of any bytes, and sealed files.

#![no_main]

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use longhaul_fuzz::mutate;
use longhaul_log::sealed::Format;
use longhaul_log::{Disk, FakeDisk, Item, Log, Position, RECORD_OVERHEAD_BYTES, ReadFault, Record, Tail};

const DIR: &str = "/log";
const SECTOR_BYTES: u64 = 4096;
const FORMAT: Format = Format { magic: *b"FUZZ", version: 1 };

type Sealed = (Position, Vec<String>, BTreeMap<u32, Option<i64>>);

/// Any bytes make a script, so these need only be long enough.
static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let script = |seed: u8| {
        let mut rng = fastrand::Rng::with_seed(seed.into());
        [seed].into_iter().chain((0..99).map(|_| rng.u8(..))).collect()
    };
    (0..9).map(script).collect()
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    mutate(&SEEDS, data, size, max_size, random)
});

fuzz_target!(|data: &[u8]| {
    let Some((mode, rest)) = data.split_first() else { return };
    // The log draws its salts from this, and a failure must repeat.
    fastrand::seed(0);
    let _ = match mode % 3 {
        0 => damaged(&mut Unstructured::new(rest)),
        1 => forged(&mut Unstructured::new(rest)),
        _ => sealed(&mut Unstructured::new(rest)),
    };
});

/// Exactly the records that damage touched are lost, and all others come back under their own seqs.
fn damaged(script: &mut Unstructured<'_>) -> Result<()> {
    let (disk, segment_bytes) = (FakeDisk::default(), script.int_in_range(1..=20_000)?);
    let open = |tail| {
        Log::open(Arc::new(disk.clone()), Path::new(DIR), segment_bytes, tail)
            .expect("damage does not stop a log")
    };
    let (mut log, mut written) = (open(Tail::KeepAfter(Position::default())), Vec::new());
    for _ in 0..script.int_in_range(1..=8)? {
        let mut records = Vec::new();
        for _ in 0..script.int_in_range(1..=4)? {
            let (count, len) =
                (script.int_in_range(1..=3)?, script.int_in_range(1..=40)? * script.choose(&[1, 60])?);
            records.push(Record { count, payload: vec![b'A' + (written.len() + records.len()) as u8; len] });
        }
        log.append(&records).expect("the disk works");
        written.extend(records);
    }
    let intact = read_all(&log, Position::default());
    assert!(intact.iter().map(|(_, record)| record).eq(&written));

    let (end, before) = (log.view().end(), contents(&disk));
    let mut unreadable = Vec::new();
    for _ in 0..script.int_in_range(0..=6)? {
        unreadable.extend(damage(script, &disk, &before)?);
    }
    let after = contents(&disk);
    let mut expected = intact;
    expected.retain(|(end, record)| {
        let (path, old) = before.iter().nth(end.segment as usize - 1).expect("segments count from 1");
        let span = end.offset as usize - RECORD_OVERHEAD_BYTES - record.payload.len()..end.offset as usize;
        let is_hit = |(file, bad): &(_, Range<u64>)| {
            file == path && bad.start < end.offset && (span.start as u64) < bad.end
        };
        !unreadable.iter().any(is_hit)
            && after.get(path).and_then(|new| new.get(span.clone())) == Some(&old[span])
    });
    for (path, bad) in unreadable.into_iter().filter(|(path, _)| after.contains_key(path)) {
        disk.spoil(&path, if bad.end == u64::MAX { ReadFault::Inode } else { ReadFault::Sectors(bad) });
    }

    for _ in 0..script.int_in_range(1..=2)? {
        log = open(*script.choose(&[Tail::KeepAfter(end), Tail::DiscardAfter(end)])?);
        assert_eq!(log.view().end().seq, end.seq);
        assert_eq!(read_all(&log, Position::default()), expected);
    }
    check_goes_on(&mut log, Position::default());
    let kept = disk.files().get(&Path::new(DIR).join("damaged")).copied();
    assert_eq!(log.damaged_bytes(), kept.unwrap_or(0));
    Ok(())
}

/// Does one kind of harm to one file, or returns the bytes of it that are to be unreadable.
fn damage(
    script: &mut Unstructured<'_>,
    disk: &FakeDisk,
    before: &BTreeMap<PathBuf, Vec<u8>>,
) -> Result<Option<(PathBuf, Range<u64>)>> {
    let path = script.choose_iter(disk.files().into_keys())?;
    let (at, len) = (script.choose_index(before[&path].len())?, script.int_in_range(1..=5000)?);
    let change = |new: &mut dyn FnMut(u8) -> u8| {
        disk.corrupt(&path, |bytes| bytes.iter_mut().skip(at).take(len).for_each(|byte| *byte = new(*byte)));
    };
    match script.int_in_range(0..=6)? {
        // With a mask, and not with bytes of its choice, the fuzzer cannot copy a checksum in.
        0 => {
            let mut mask = script.bytes(len % 32)?.iter();
            change(&mut |byte| byte ^ mask.next().unwrap_or(&0));
        }
        1 => {
            let filler = *script.choose(&[0, 0xff, b'L'])?;
            change(&mut |_| filler);
        }
        2 => {
            let source = script.choose_iter(before.values())?;
            let mut misplaced = source.iter().skip(*script.choose(&[at, 0])?);
            change(&mut |byte| *misplaced.next().unwrap_or(&byte));
        }
        3 => disk.corrupt(&path, |bytes| bytes.resize(at * (1 + len % 2), 0)),
        4 => disk.remove(&path).expect("the file is there"),
        5 => return Ok(Some((path, 0..u64::MAX))),
        _ => {
            let start = at as u64 / SECTOR_BYTES * SECTOR_BYTES;
            return Ok(Some((path, start..start + SECTOR_BYTES)));
        }
    }
    Ok(None)
}

/// A segment of any name and any bytes, among them headers that say anything under a correct checksum.
fn forged(script: &mut Unstructured<'_>) -> Result<()> {
    let (number, first_seq, salt): (u64, u64, u32) = script.arbitrary()?;
    let width = *script.choose(&[10, 1])?;
    let path = Path::new(DIR).join(format!("{number:0width$}-{first_seq:020}-{salt:08x}.log"));
    let (mut bytes, mut seq, mut has_later_version) = (Vec::new(), first_seq, false);
    while !script.is_empty() {
        let (kind, len) = (script.int_in_range(0..=7)?, script.int_in_range(0..=40)?);
        let payload = script.bytes(len.min(script.len()))?;
        if kind > 0 {
            let len = if kind == 1 { script.arbitrary()? } else { payload.len() as u32 };
            let count: u32 = if kind == 2 { script.arbitrary()? } else { len % 3 };
            seq = if kind == 3 { seq.wrapping_add(script.arbitrary()?) } else { seq };
            let version = if kind == 4 { script.arbitrary()? } else { 1 };
            let mut header = vec![b'L', b'H', version, script.arbitrary()?];
            let payload_crc = crc32fast::hash(payload).to_le_bytes();
            header.extend(
                [&len.to_le_bytes()[..], &seq.to_le_bytes(), &count.to_le_bytes(), &payload_crc].concat(),
            );
            let mut crc = crc32fast::Hasher::new_with_initial(salt);
            crc.update(&[&(bytes.len() as u64).to_le_bytes(), &header[..]].concat());
            bytes.extend([&header[..], &crc.finalize().to_le_bytes()].concat());
            (seq, has_later_version) = (seq.wrapping_add(count.into()), has_later_version || version != 1);
        }
        bytes.extend(payload);
    }
    let disk = FakeDisk::default();
    disk.create(&path).and_then(|file| file.write_at(&bytes, 0)).expect("the disk works");
    match Log::open(Arc::new(disk), Path::new(DIR), 300, Tail::KeepAfter(Position::default())) {
        Ok(mut log) => {
            let start = log.view().start();
            for (end, Record { payload, .. }) in read_all(&log, start) {
                assert!(bytes[..end.offset as usize].ends_with(&payload));
            }
            check_goes_on(&mut log, start);
        }
        Err(error) => assert!(has_later_version && error.kind() == ErrorKind::Unsupported, "{error}"),
    }
    Ok(())
}

fn sealed(script: &mut Unstructured<'_>) -> Result<()> {
    let (at, mask): (u16, u8) = script.arbitrary()?;
    let body = script.bytes(script.len())?;
    let mut bytes = [&FORMAT.magic[..], &[FORMAT.version], &(body.len() as u32).to_le_bytes(), body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    let load = |bytes: &[u8]| {
        let (disk, path) = (FakeDisk::default(), Path::new("/sealed"));
        disk.create(path).and_then(|file| file.write_at(bytes, 0)).expect("the disk works");
        FORMAT
            .load::<Sealed>(&disk, path)
            .map(|value| value.expect("it is there"))
            .map_err(|error| error.kind())
    };
    for bytes in [body, &bytes] {
        match load(bytes) {
            Ok(value) => assert_eq!(load(&FORMAT.seal(&value)), Ok(value)),
            Err(kind) => assert!([ErrorKind::InvalidData, ErrorKind::Unsupported].contains(&kind)),
        }
    }
    // A changed length moves the checksum into the body, where the fuzzer may have put a correct one.
    let at = usize::from(at) % bytes.len();
    if mask != 0 && !(5..9).contains(&at) {
        bytes[at] ^= mask;
        assert_eq!(load(&bytes), Err(ErrorKind::InvalidData));
    }
    Ok(())
}

/// Each record with where it ends. Checks that records and losses add up to the log's end.
fn read_all(log: &Log, from: Position) -> Vec<(Position, Record)> {
    let (mut reader, mut records, mut seq) = (log.view().read_from(from), Vec::new(), from.seq);
    while let Some(item) = reader.read().expect("damage does not stop a reader") {
        match item {
            Item::Record { count, payload } => {
                let record = Record { count, payload: payload.to_vec() };
                records.push((reader.position(), record));
                seq += u64::from(count);
            }
            Item::Lost(count) => seq += count,
        }
        assert_eq!(reader.position().seq, seq);
    }
    assert_eq!((reader.position(), seq), (log.view().end(), log.view().end().seq));
    records
}

/// Whatever it held, a log takes a new record, returns it, and can be emptied.
fn check_goes_on(log: &mut Log, from: Position) {
    let record = Record { count: 2, payload: b"new".to_vec() };
    log.append(std::slice::from_ref(&record)).expect("the disk works");
    assert_eq!(read_all(log, from).pop(), Some((log.view().end(), record)));
    log.trim(log.view().end()).expect("damage does not stop trimming");
    assert_eq!(log.view().bytes(), 0);
}

fn contents(disk: &FakeDisk) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |(path, size): (PathBuf, u64)| {
        let mut bytes = vec![0; size as usize];
        disk.open(&path).and_then(|file| file.read_at(&mut bytes, 0)).expect("the disk works");
        (path, bytes)
    };
    disk.files().into_iter().map(read).collect()
}
