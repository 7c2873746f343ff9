//! What reads cost, counted in bytes from the disk.

use super::*;

#[test]
fn s6_a_query_over_all_of_time_costs_what_its_page_costs() {
    let disk = FakeDisk::default();
    let limits = Limits { chunk_bytes: 64 << 10, ..Limits::default() };
    let (store, rng) = (open(&disk, limits), &mut fastrand::Rng::with_seed(6));
    let times = (0..200_000).map(|i| START - i * 997).chain([-60_000_000_000, 250_000_000_000]);
    commit(&store, times.map(|time| put("a", "x", time, rng.i64(..))), START).unwrap();
    store.flush(at(START)).unwrap();
    let stored = store.stats().segment_bytes;

    let cost = |query: &RangeQuery| {
        let (store, before) = (open(&disk, limits), disk.bytes_read());
        let page = page(&store, query, START).unwrap();
        (page.readings.len(), page.more, disk.bytes_read() - before)
    };
    for order in [Order::OldestFirst, Order::NewestFirst] {
        let (count, more, bytes) = cost(&RangeQuery { order, ..all_of("a", 100) });
        assert!(
            count == 100 && more && bytes < stored / 20,
            "{count} readings for {bytes} of {stored} bytes"
        );
    }
    assert_eq!(cost(&all_of("nobody", 100)), (0, false, 0));
    assert_eq!(range(&store, all_of("a", 7777), START).len(), 200_002);
}

#[test]
fn more_text_at_one_time_than_a_block_takes_is_stored_and_paged() {
    let store = open(&FakeDisk::default(), Limits::default());
    let text = Text::from("x".repeat(MAX_TEXT_BYTES).as_str());
    for round in 0..11 {
        let puts = (0..100).map(|i| Put {
            value: Value::Text(text.clone()),
            ..put("a", &format!("m{round}.{i}"), START, 0)
        });
        commit(&store, puts, START).unwrap();
    }
    store.compact(at(START)).unwrap();
    let page = page(&store, &all_of("a", 5000), START).unwrap();
    assert_eq!((page.readings.len(), page.more), (128, true));
}
