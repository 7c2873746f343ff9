//! The damaged segment that is kept when the rest are trimmed.

use std::path::PathBuf;

use super::*;

const WRECKS: [fn(&mut Vec<u8>); 5] = [
    |bytes| bytes.fill(0),
    |bytes| bytes.fill(b'L'),
    |bytes| bytes.truncate(40),
    |bytes| bytes.clear(),
    |bytes| bytes[RECORD_OVERHEAD_BYTES] ^= 1,
];

fn filled() -> (FakeDisk, Log, Vec<PathBuf>) {
    let disk = FakeDisk::default();
    let mut log = reopen(&disk);
    fill(&mut log);
    let paths = disk.files().into_keys().collect();
    (disk, log, paths)
}

fn contents(disk: &FakeDisk, path: impl AsRef<Path>) -> Vec<u8> {
    let file = disk.open(path.as_ref()).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    bytes
}

fn drain(log: &mut Log) {
    read_all(log);
    log.trim(log.view().end()).unwrap();
}

#[test]
fn a_damaged_segment_is_kept_byte_for_byte_and_never_read_again() {
    for (index, wreck) in WRECKS.into_iter().enumerate() {
        for (segment, restarts) in
            (0..filled().2.len()).flat_map(|n| (0..3).map(move |restarts| (n, restarts)))
        {
            let (disk, mut log, paths) = filled();
            disk.corrupt(&paths[segment], wreck);
            let wrecked = contents(&disk, &paths[segment]);
            for _ in 0..restarts {
                log = open(&disk, Tail::KeepAfter(log.view().end()));
            }
            drain(&mut log);
            let (disk, case) = (disk.reboot(0), format!("wreck {index} of {segment}, {restarts} restarts"));
            assert_eq!(Vec::from_iter(disk.files().into_keys()), [Path::new("/log/damaged")], "{case}");
            assert_eq!(contents(&disk, "/log/damaged"), wrecked, "{case}");
            let reopened = reopen(&disk);
            assert_eq!([log.damaged_bytes(), reopened.damaged_bytes()], [wrecked.len() as u64; 2], "{case}");
            assert_eq!((read_all(&reopened), reopened.view().bytes()), ((vec![], 0), 0), "{case}");
        }
    }
}

#[test]
fn only_the_newest_is_kept_until_the_owner_removes_it() {
    let (disk, mut log, paths) = filled();
    disk.corrupt(&paths[0], |bytes| bytes.fill(1));
    disk.corrupt(&paths[2], |bytes| bytes.fill(2));
    drain(&mut log);
    assert_eq!((disk.files().len(), contents(&disk, "/log/damaged")[0]), (1, 2));
    for _ in 0..2 {
        log.remove_damaged().unwrap();
        assert_eq!((log.damaged_bytes(), disk.reboot(0).files().len()), (0, 0));
    }
}

#[test]
fn a_full_disk_keeps_it_or_else_deletes_it() {
    for renames in [true, false] {
        let (disk, mut log, paths) = filled();
        disk.corrupt(&paths[0], |bytes| bytes.fill(0));
        disk.set_capacity(Some(0));
        if !renames {
            disk.inject(0, Fault::Error);
        }
        drain(&mut log);
        assert_eq!((disk.files().len(), log.damaged_bytes() > 0), (usize::from(renames), renames));
    }
}

#[test]
fn a_torn_tail_is_not_set_aside() {
    for (cut, seed) in (0..changes_to_fill()).flat_map(|cut| (0..8).map(move |seed| (cut, seed))) {
        let disk = FakeDisk::default();
        let mut log = reopen(&disk);
        disk.inject(cut, Fault::PowerCut);
        fill(&mut log);
        let disk = disk.reboot(seed);
        drain(&mut open(&disk, Tail::KeepAfter(log.view().end())));
        assert!(disk.files().is_empty(), "cut {cut}, seed {seed}");
    }
}

#[test]
fn a_vanished_file_does_not_get_its_neighbour_set_aside() {
    let (disk, log, paths) = filled();
    disk.remove(&paths[1]).unwrap();
    drain(&mut open(&disk, Tail::KeepAfter(log.view().end())));
    assert!(disk.files().is_empty());
}

#[test]
fn the_known_end_vouches_for_records_after_a_gap() {
    let disk = FakeDisk::default();
    let mut log = reopen(&disk);
    log.append(&[record(0), record(1)]).unwrap();
    let end = log.view().end();
    disk.corrupt(&disk.files().into_keys().next().unwrap(), |bytes| {
        bytes.truncate(end.offset as usize);
        bytes[0] ^= 1;
    });
    assert_eq!(read_all(&open(&disk, Tail::KeepAfter(end))), (vec![record(1)], 1));
}
