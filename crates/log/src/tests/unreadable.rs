//! Sectors, files and disks that cannot be read.

use std::ops::Range;
use std::path::PathBuf;

use super::*;
use crate::ReadFault;
use crate::scanner::SECTOR_BYTES;
use crate::unreadable::{EBADMSG, EIO};

const SECTORS: u64 = 6;
const RECORD_BYTES: u64 = 1000;
const SEGMENT_RECORDS: u8 = 24;
const NOTHING_KNOWN: Tail = Tail::KeepAfter(Position { segment: 0, offset: 0, seq: 0 });

fn try_open(disk: &FakeDisk, tail: Tail) -> std::io::Result<Log> {
    Log::open(Arc::new(disk.clone()), Path::new("/log"), u64::from(SEGMENT_RECORDS) * RECORD_BYTES, tail)
}

fn large(number: u8) -> Record {
    Record { count: 1, payload: vec![number; RECORD_BYTES as usize - RECORD_OVERHEAD_BYTES] }
}

/// Two segments of one append each.
fn filled() -> (FakeDisk, Log, Vec<PathBuf>) {
    let disk = FakeDisk::default();
    let mut log = try_open(&disk, NOTHING_KNOWN).unwrap();
    all().chunks(SEGMENT_RECORDS.into()).for_each(|records| log.append(records).unwrap());
    let paths = disk.files().into_keys().collect();
    (disk, log, paths)
}

fn all() -> Vec<Record> {
    (0..2 * SEGMENT_RECORDS).map(large).collect()
}

fn sector(number: u64) -> Range<u64> {
    number * SECTOR_BYTES..(number + 1) * SECTOR_BYTES
}

/// What is read when the records that touch `bad` in the segment are lost.
fn all_but(segment: usize, bad: &Range<u64>) -> (Vec<Record>, u64) {
    let is_hit = |number: u8| {
        let start = u64::from(number % SEGMENT_RECORDS) * RECORD_BYTES;
        usize::from(number / SEGMENT_RECORDS) == segment
            && start < bad.end
            && bad.start < start + RECORD_BYTES
    };
    let (hit, kept): (Vec<_>, Vec<_>) = all().into_iter().partition(|record| is_hit(record.payload[0]));
    (kept, hit.len() as u64)
}

#[test]
fn a_bad_sector_costs_only_the_records_that_touch_it_even_on_a_full_disk() {
    for (segment, number) in (0..2).flat_map(|segment| (0..SECTORS).map(move |number| (segment, number))) {
        let (disk, log, paths) = filled();
        let (end, files, expected) = (log.view().end(), disk.files(), all_but(segment, &sector(number)));
        disk.spoil(&paths[segment], ReadFault::Sectors(sector(number)));
        disk.set_capacity((number % 2 == 0).then_some(0));
        assert_eq!(read_all(&log), expected, "sector {number} of {segment}");
        assert_eq!(disk.files(), files);
        for tail in [Tail::KeepAfter(end), Tail::DiscardAfter(end)] {
            let mut log = try_open(&disk.reboot(3), tail).unwrap();
            assert_eq!(read_all(&log), expected, "sector {number} of {segment}, {tail:?}");
            log.trim(log.view().end()).unwrap();
            assert!(log.damaged_bytes() > 0);
        }
    }
}

#[test]
fn recovery_cuts_nothing_off_because_of_a_bad_sector() {
    for number in 0..SECTORS {
        let (disk, log, paths) = filled();
        // Without the closing mark, nothing in the file vouches for what follows the gap.
        disk.corrupt(&paths[1], |bytes| bytes.truncate(log.view().end().offset as usize));
        disk.spoil(&paths[1], ReadFault::Sectors(sector(number)));
        let files = disk.files();
        let (found, _) = read_all(&try_open(&disk, NOTHING_KNOWN).unwrap());
        assert_eq!((found, disk.files()), (all_but(1, &sector(number)).0, files), "sector {number}");
        disk.mend();
        assert_eq!(read_all(&try_open(&disk, NOTHING_KNOWN).unwrap()), (all(), 0), "sector {number}");
    }
}

#[test]
fn a_wholly_unreadable_file_on_a_working_disk_is_lost_and_the_log_goes_on() {
    for fault in [ReadFault::Inode, ReadFault::Sectors(0..u64::MAX)] {
        for (segment, tail) in
            [0, 1].into_iter().flat_map(|n| [(n, Tail::KeepAfter as fn(_) -> _), (n, Tail::DiscardAfter)])
        {
            let (disk, log, paths) = filled();
            disk.spoil(&paths[segment], fault.clone());
            let expected = all_but(segment, &(0..u64::MAX));
            assert_eq!(read_all(&log), expected, "{fault:?} in {segment}");
            let mut log = try_open(&disk, tail(log.view().end())).unwrap();
            assert_eq!(read_all(&log), expected, "{fault:?} in {segment}");
            log.append(&[large(99)]).unwrap();
            log.trim(log.view().end()).unwrap();
            assert_eq!((log.view().bytes(), disk.files().len()), (0, 1), "{fault:?} in {segment}");
        }
    }
}

#[test]
fn a_file_that_could_not_be_sized_is_tried_again_by_readers() {
    let (disk, _, paths) = filled();
    disk.spoil(&paths[0], ReadFault::Inode);
    let mut log = try_open(&disk, NOTHING_KNOWN).unwrap();
    log.trim(log.view().start()).unwrap();
    disk.mend();
    assert_eq!(read_all(&log), (all(), 0));
}

#[test]
fn a_discarded_file_that_cannot_be_deleted_hides_no_later_records() {
    let (disk, _, paths) = filled();
    disk.spoil(&paths[1], ReadFault::Inode);
    let mut log = try_open(&disk, Tail::DiscardAfter(Position::default())).unwrap();
    log.append(&[large(99)]).unwrap();
    assert_eq!(read_all(&try_open(&disk, NOTHING_KNOWN).unwrap()), (vec![large(99)], 0));
}

#[test]
fn only_a_media_error_that_repeats_is_damage() {
    for os_error in [EIO, EBADMSG] {
        // The first failure is that of reading ahead.
        for (reads, bad) in [(1, 0..0), (2, 0..0), (3, sector(0))] {
            let (disk, log, paths) = filled();
            disk.spoil(&paths[0], ReadFault::Passing { reads, os_error });
            assert_eq!(read_all(&log), all_but(0, &bad), "{reads} times error {os_error}");
        }
    }
    let (enomem, eacces, emfile) = (12, 13, 24);
    for os_error in [enomem, eacces, emfile] {
        let (disk, log, paths) = filled();
        paths.iter().for_each(|path| disk.spoil(path, ReadFault::Passing { reads: 99, os_error }));
        let mut reader = log.view().read_from(log.view().start());
        assert!((0..9).all(|_| reader.read().is_err()) && try_open(&disk, NOTHING_KNOWN).is_err());
        disk.mend();
        assert_eq!(reader.read().unwrap(), Some(Item::Record { count: 1, payload: &large(0).payload }));
    }
}

#[test]
fn a_disk_that_is_unplugged_for_a_while_loses_nothing() {
    for reads_meanwhile in [0, 5] {
        let disk = FakeDisk::default();
        let mut log = try_open(&disk, NOTHING_KNOWN).unwrap();
        let mut reader = log.view().read_from(log.view().start());
        log.append(&[large(0)]).unwrap();
        reader.read().unwrap();
        log.append(&[large(1)]).unwrap();
        disk.set_unplugged(true);
        assert!((0..reads_meanwhile).all(|_| reader.read().is_err()));
        assert!(try_open(&disk, NOTHING_KNOWN).is_err());
        disk.set_unplugged(false);
        assert_eq!(reader.read().unwrap(), Some(Item::Record { count: 1, payload: &large(1).payload }));
    }
}

#[test]
fn a_directory_that_is_away_for_a_while_loses_nothing() {
    let root = tempfile::tempdir().unwrap();
    let (dir, away) = (root.path().join("log"), root.path().join("away"));
    let mut log = Log::open(Arc::new(RealDisk), &dir, 300, NOTHING_KNOWN).unwrap();
    let written = fill(&mut log);
    RealDisk.rename(&dir, &away).unwrap();
    assert!(log.view().read_from(log.view().start()).read().is_err());
    RealDisk.rename(&away, &dir).unwrap();
    assert_eq!(read_all(&log), (written, 0));
}

#[test]
fn discarding_from_inside_a_bad_sector_does_not_stop_the_log() {
    let (disk, log, paths) = filled();
    let mut reader = log.view().read_from(log.view().start());
    assert!((0..10).all(|_| reader.read().unwrap().is_some()));
    disk.spoil(&paths[0], ReadFault::Sectors(sector(2)));
    let mut log = try_open(&disk, Tail::DiscardAfter(reader.position())).unwrap();
    log.append(&[large(99)]).unwrap();
    let expected = ((0..8).chain([99]).map(large).collect(), 2);
    assert_eq!(read_all(&log), expected);
    assert_eq!(read_all(&try_open(&disk, NOTHING_KNOWN).unwrap()), expected);
}
