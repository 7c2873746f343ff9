//! The log under power cuts, failing writes and damage, with segments so small that they roll all the time.

mod setting_aside;
mod unreadable;

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;

use crate::{Disk, FakeDisk, Fault, Item, Log, Position, RECORD_OVERHEAD_BYTES, RealDisk, Record, Tail};

fn open(disk: &FakeDisk, tail: Tail) -> Log {
    Log::open(Arc::new(disk.clone()), Path::new("/log"), 300, tail).unwrap()
}

fn reopen(disk: &FakeDisk) -> Log {
    open(disk, Tail::KeepAfter(Position::default()))
}

fn record(number: u8) -> Record {
    Record { count: u32::from(number % 3) + 1, payload: vec![number; usize::from(number % 50) + 1] }
}

/// The records from the log's beginning, and the count of items lost.
fn read_all(log: &Log) -> (Vec<Record>, u64) {
    let (mut reader, mut records, mut lost) = (log.view().read_from(Position::default()), Vec::new(), 0);
    while let Some(item) = reader.read().unwrap() {
        match item {
            Item::Record { count, payload } => records.push(Record { count, payload: payload.to_vec() }),
            Item::Lost(count) => lost += count,
        }
    }
    assert_eq!(reader.position(), log.view().end());
    (records, lost)
}

/// Appends 30 records in groups of three, and returns those that were acknowledged.
fn fill(log: &mut Log) -> Vec<Record> {
    let records: Vec<_> = (0..30).map(record).collect();
    records.chunks(3).filter(|group| log.append(group).is_ok()).flatten().cloned().collect()
}

fn changes_to_fill() -> u64 {
    let disk = FakeDisk::default();
    fill(&mut reopen(&disk));
    disk.changes()
}

fn survives_power_cut(disk: &FakeDisk, cut: u64, seed: u64) -> bool {
    let mut log = reopen(disk);
    disk.inject(cut, Fault::PowerCut);
    let acknowledged = fill(&mut log);
    let mut log = reopen(&disk.reboot(seed));
    log.append(&[record(99)]).unwrap();
    let (found, lost) = read_all(&log);
    found.starts_with(&acknowledged) && found.ends_with(&[record(99)]) && lost == 0
}

#[test]
fn a_power_cut_at_any_write_keeps_every_acknowledged_record_and_reports_no_damage() {
    for cut in 0..changes_to_fill() {
        for seed in 0..24 {
            assert!(survives_power_cut(&FakeDisk::default(), cut, seed), "cut {cut}, seed {seed}");
        }
    }
}

#[test]
fn the_power_cut_check_catches_a_missing_sync() {
    let disk = FakeDisk::default();
    disk.skip_syncs();
    assert!(!survives_power_cut(&disk, 20, 0));
}

#[test]
fn failed_appends_leave_no_trace_and_later_ones_survive() {
    for (at, outage) in (0..changes_to_fill()).flat_map(|at| [(at, Fault::Error), (at, Fault::Errors)]) {
        let disk = FakeDisk::default();
        let mut log = reopen(&disk);
        disk.inject(at, outage);
        let mut acknowledged = fill(&mut log);
        disk.heal();
        acknowledged.extend(fill(&mut log));
        assert_eq!(read_all(&log), (acknowledged.clone(), 0), "{outage:?} at {at}");
        for seed in 0..8 {
            let after = read_all(&reopen(&disk.reboot(seed)));
            assert_eq!(after, (acknowledged.clone(), 0), "{outage:?} at {at}, seed {seed}");
        }
    }
}

#[test]
fn a_flipped_bit_anywhere_costs_one_record_at_most_and_is_counted() {
    let disk = FakeDisk::default();
    let written = fill(&mut reopen(&disk));
    for (path, size) in disk.files() {
        for byte in 0..size as usize {
            let disk = disk.reboot(3);
            disk.corrupt(&path, |bytes| bytes[byte] ^= 1 << (byte % 8));
            let (found, lost) = read_all(&reopen(&disk));
            let missing: Vec<_> = written.iter().filter(|record| !found.contains(record)).collect();
            let in_closing_mark = byte >= size as usize - RECORD_OVERHEAD_BYTES;
            assert_eq!(missing.len(), usize::from(!in_closing_mark), "{path:?} at {byte}");
            assert_eq!(
                lost,
                missing.iter().map(|record| u64::from(record.count)).sum(),
                "{path:?} at {byte}"
            );
        }
    }
}

#[test]
fn any_wreck_of_a_file_is_counted_exactly_against_the_known_end() {
    for seed in 0..500 {
        let (disk, rng) = (FakeDisk::default(), &mut Rng::with_seed(seed));
        let mut log = reopen(&disk);
        let written = fill(&mut log);
        let path = rng.choice(disk.files().into_keys()).unwrap();
        match rng.u8(..4) {
            0 => disk.remove(&path).unwrap(),
            1 => disk.corrupt(&path, |bytes| bytes.fill(0)),
            2 => disk.corrupt(&path, |bytes| bytes.truncate(rng.usize(..bytes.len()))),
            _ => disk.corrupt(&path, |bytes| (0..40).for_each(|_| *rng.choice(&mut *bytes).unwrap() = b'L')),
        }
        let (found, lost) = read_all(&open(&disk, Tail::KeepAfter(log.view().end())));
        assert!(found.iter().all(|record| written.contains(record)), "seed {seed}");
        let kept: u64 = found.iter().map(|record| u64::from(record.count)).sum();
        assert_eq!(kept + lost, log.view().end().seq, "seed {seed}");
    }
}

#[test]
fn trimming_gives_all_space_back_and_numbering_goes_on() {
    let disk = FakeDisk::default();
    let mut log = reopen(&disk);
    fill(&mut log);
    let end = log.view().end();
    assert_eq!(log.trimmable_bytes(end), log.view().bytes());
    log.trim(end).unwrap();
    assert!(disk.files().is_empty());

    let mut log = open(&disk, Tail::KeepAfter(end));
    log.append(&[record(0)]).unwrap();
    assert_eq!(log.view().read_from(end).read().unwrap(), Some(Item::Record { count: 1, payload: &[0] }));
    assert_eq!(log.view().end().seq, end.seq + 1);
}

#[test]
fn records_after_a_known_end_can_be_discarded() {
    let disk = FakeDisk::default();
    let mut log = reopen(&disk);
    log.append(&[record(7)]).unwrap();
    let end = log.view().end();
    fill(&mut log);
    open(&disk, Tail::DiscardAfter(end)).append(&[record(8)]).unwrap();
    assert_eq!(read_all(&reopen(&disk.reboot(0))), (vec![record(7), record(8)], 0));
}

#[test]
fn a_reader_follows_the_writer_on_a_real_disk() {
    let dir = tempfile::tempdir().unwrap();
    let tail = Tail::KeepAfter(Position::default());
    let mut log = Log::open(Arc::new(RealDisk), &dir.path().join("a/b"), 300, tail).unwrap();
    let mut reader = log.view().read_from(log.view().start());
    for Record { count, payload } in (0..40).map(record) {
        log.append(&[Record { count, payload: payload.clone() }]).unwrap();
        assert_eq!(reader.read().unwrap(), Some(Item::Record { count, payload: &payload }));
        assert_eq!(reader.read().unwrap(), None);
    }
}

#[test]
fn files_with_names_that_no_log_gives_are_left_alone() {
    let most = u64::MAX;
    for name in [
        format!("{most}-{:020}-00000000.log", 0),
        format!("0000000001-{most}-00000000.log"),
        "1-2-3.log".into(),
    ] {
        let (disk, path) = (FakeDisk::default(), Path::new("/log").join(name));
        disk.create(&path).unwrap();
        let mut log = reopen(&disk);
        let written = fill(&mut log);
        assert_eq!(read_all(&log), (written, 0));
        log.trim(log.view().end()).unwrap();
        assert_eq!(Vec::from_iter(disk.files().into_keys()), [path]);
    }
}

#[test]
fn a_name_that_overstates_its_first_seq_hides_no_later_records() {
    let disk = FakeDisk::default();
    reopen(&disk).append(&[record(0)]).unwrap();
    let path = disk.files().into_keys().next().unwrap();
    disk.rename(&path, Path::new(&path.to_str().unwrap().replacen("0-", "8-", 1))).unwrap();
    let mut log = reopen(&disk);
    log.append(&[record(1)]).unwrap();
    assert_eq!(read_all(&log), (vec![record(1)], 8));
}
