//! TTLs free disk by whole files, and bring nothing back.

use super::*;

#[test]
fn s5_a_million_expired_readings_cost_no_reads_and_no_disk() {
    let disk = FakeDisk::default();
    let store = open(&disk, Limits { memtable_bytes: 4 << 20, ..Limits::default() });
    let rng = &mut fastrand::Rng::with_seed(5);
    let kept = Put { ttl: Some(10 * 365 * 86_400), ..put("d0", "x", START - 30_000, 7) };
    commit(&store, [kept], START).unwrap();
    for round in 0..100 {
        // Every tenth round is late data.
        let first = START - if round % 10 == 0 { 50_000 } else { 20_000 } + round * 100;
        let puts = (0..10_000).map(|i| put(&format!("d{}", i % 100), "x", first + i / 100, rng.i64(..)));
        commit(&store, puts.map(|put| Put { ttl: Some(86_400), ..put }), START).unwrap();
        if store.is_flush_due(at(START)) {
            store.flush(at(START)).unwrap();
        }
    }
    store.flush(at(START)).unwrap();
    assert!(disk.files().values().sum::<u64>() > 8_000_000);

    let bytes_to_read = |now| {
        let (store, before) = (open(&disk, Limits::default()), disk.bytes_read());
        let found = (range(&store, all_of("d0", 100_000), now).len(), latest_values(&store, now).len());
        (found, disk.bytes_read() - before)
    };
    let (later, (found_before, cost_before)) = (START + 86_400, bytes_to_read(START));
    let (found_after, cost_after) = bytes_to_read(later);
    assert_eq!((found_before, found_after), ((10_001, 100), (1, 1)));
    assert!(cost_after < cost_before / 4, "{cost_after} bytes against {cost_before}");

    let before = disk.bytes_read();
    merge_all(&store, later).unwrap();
    assert!(disk.bytes_read() - before < 2_000_000, "most files are dropped unread");
    assert!(disk.files().values().sum::<u64>() < 1000, "{:?}", disk.files());
    assert_eq!(latest_values(&store, later), [Value::Int(7)]);
}

#[test]
fn an_expired_correction_masks_the_original_and_its_resend_for_good() {
    let store = open(&FakeDisk::default(), TINY);
    let original = put("a", "x", START, 1);
    commit(&store, [put("a", "x", START - 1, 0), original.clone()], START).unwrap();
    store.flush(at(START)).unwrap();
    commit(&store, [Put { stamp: START + 1, ttl: Some(10), ..put("a", "x", START, 2) }], START + 1).unwrap();
    assert_eq!(latest_values(&store, START + 9), [Value::Int(2)]);

    let later = START + 1_000_000;
    for _ in 0..3 {
        store.compact(at(later)).unwrap();
        commit(&store, [original.clone()], later).unwrap();
        assert_eq!(range(&store, all_of("a", 10), later).len(), 1);
        assert_eq!(latest_values(&store, later), [Value::Int(0)]);
    }
}

#[test]
fn latest_hides_an_unflushed_original_behind_its_expired_correction() {
    let store = open(&FakeDisk::default(), TINY);
    commit(&store, [Put { stamp: START + 1, ttl: Some(10), ..put("a", "x", START, 2) }], START + 1).unwrap();
    store.flush(at(START + 1)).unwrap();
    commit(&store, [put("a", "x", START, 1)], START + 2).unwrap();
    merge_all(&store, START + 20).unwrap();
    assert_eq!(
        (range(&store, all_of("a", 10), START + 20), latest_values(&store, START + 20)),
        (vec![], vec![])
    );
}

#[test]
fn a_store_on_a_full_disk_opens_and_expires() {
    let disk = FakeDisk::default();
    let store = open(&disk, TINY);
    commit(&store, [Put { ttl: Some(10), ..put("a", "x", START, 1) }, put("b", "x", START - 1, 2)], START)
        .unwrap();
    store.flush(at(START)).unwrap();
    disk.set_capacity(Some(0));

    let store = open(&disk, TINY);
    assert!(store.merge_once(at(START + 20)).unwrap());
    assert_eq!(
        disk.files().keys().filter(|path| path.extension().is_some_and(|end| end == "seg")).count(),
        5
    );
    assert_eq!(latest_values(&open(&disk, TINY), START + 20), [Value::Int(2)]);
}
