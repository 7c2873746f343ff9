//! Committed readings outlive a fault at any write, in commits, flushes and merges alike.

use longhaul_log::Fault;

use super::*;

/// Returns the values whose commits succeeded.
fn work(store: &Store) -> Vec<i64> {
    let committed = (0..24).filter(|&value| {
        let committed = commit(store, [put("a", "x", START + value, value)], START).is_ok();
        let _ = match value % 12 {
            11 => store.compact(at(START)),
            1 | 3 | 5 | 7 => store.flush(at(START)),
            _ => merge_all(store, START),
        };
        committed
    });
    committed.collect()
}

fn survives(disk: &FakeDisk, after: u64, fault: Fault, seed: u64) -> bool {
    let store = open(disk, TINY);
    disk.inject(after, fault);
    let committed = work(&store);
    let Ok(store) = Store::open(Arc::new(disk.reboot(seed)), Path::new("/store"), TINY) else { return false };
    let found: Vec<_> =
        range(&store, all_of("a", 100), START).into_iter().map(|reading| reading.value).collect();
    committed.iter().all(|&value| found.contains(&Value::Int(value)))
        && latest_values(&store, START).last() == found.last()
        && store.stats().damaged_readings == 0
}

#[test]
fn g1_a_power_cut_or_an_error_at_any_write_loses_no_committed_reading() {
    let disk = FakeDisk::default();
    work(&open(&disk, TINY));
    for after in 0..disk.changes() {
        for (seed, fault) in (0..4).flat_map(|seed| [(seed, Fault::PowerCut), (seed, Fault::Error)]) {
            assert!(
                survives(&FakeDisk::default(), after, fault, after * 4 + seed),
                "{fault:?} after {after}, seed {seed}"
            );
        }
    }
}

#[test]
fn the_check_catches_a_missing_sync() {
    let disk = FakeDisk::default();
    disk.skip_syncs();
    assert!(!survives(&disk, 100, Fault::PowerCut, 0));
}

#[test]
fn stamps_rise_across_a_restart_under_a_clock_that_fell() {
    let disk = FakeDisk::default();
    let store = open(&disk, TINY);
    commit(&store, [put("a", "x", START, 1)], START).unwrap();
    assert!(open(&disk.reboot(0), TINY).next_stamp(at(5)) > Stamp(at(START)));
    store.flush(at(START)).unwrap();
    assert!(open(&disk.reboot(0), TINY).next_stamp(at(5)) > Stamp(at(START)));
}

#[test]
fn damage_is_named_and_never_answered_with() {
    let disk = FakeDisk::default();
    let store = open(&disk, TINY);
    commit(&store, [put("a", "x", START, 1)], START).unwrap();
    store.flush(at(START)).unwrap();
    let path = Path::new("/store/segments/0000000001.seg");
    disk.corrupt(path, |bytes| bytes[9] ^= 1);
    let error = page(&store, &all_of("a", 1), START).unwrap_err();
    assert!(error.to_string().starts_with("/store/segments/0000000001.seg: a chunk's checksum"), "{error}");

    longhaul_log::Disk::remove(&disk, Path::new("/store/manifest")).unwrap();
    let error = Store::open(Arc::new(disk.clone()), Path::new("/store"), TINY).err().unwrap();
    assert!(error.to_string().contains("manifest is missing"), "{error}");
    assert!(disk.files().contains_key(path));
}
