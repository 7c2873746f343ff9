//! A store that format version 1 wrote: a manifest, segments of each table, a commit log and a delete.

use longhaul_log::Disk;

use super::*;

#[test]
fn the_golden_store_opens_whole() {
    let disk = FakeDisk::default();
    for line in include_str!("golden.hex").lines() {
        let (path, bytes) = line.split_once(' ').unwrap();
        disk.create(Path::new(path)).unwrap().write_at(&hex::decode(bytes).unwrap(), 0).unwrap();
    }
    let store = open(&disk, TINY);
    let found =
        range(&store, all_of("a", 10), START).into_iter().map(|reading| (reading.time, reading.value));
    assert_eq!(found.collect::<Vec<_>>(), [(at(START - 1), Value::Int(1)), (at(START), Value::Int(2))]);
    assert_eq!(latest_values(&store, START), [Value::Int(2), Value::Int(3)]);
    assert_eq!(latest_values(&store, START + 60), [Value::Int(2)]);
    assert_eq!(store.stats().segments, 6);
}
