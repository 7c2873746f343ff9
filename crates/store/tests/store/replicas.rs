//! What a store does for being one replica among several.

use super::*;

#[test]
fn a_lapsed_cell_stays_and_is_shown_as_a_mask_until_it_is_vouched_for() {
    let store = open(&FakeDisk::default(), TINY);
    store.vouch_for(store.generation());
    commit(&store, [Put { ttl: Some(10), ..put("a", "x", START, 2) }], START).unwrap();
    let later = at(START + 100);
    let masks =
        || read(&store, |reader| reader.history(&all_of("a", 9), true, later)).unwrap().readings.len();
    assert_eq!(masks(), 1);
    store.compact(later).unwrap();
    merge_all(&store, START + 100).unwrap();
    assert_eq!(
        (masks(), store.keeps_lapsed(later), range(&store, all_of("a", 9), START + 100)),
        (1, true, vec![])
    );

    store.vouch_for(store.generation());
    assert_eq!(masks(), 0);
    merge_all(&store, START + 200).unwrap();
    assert_eq!(store.stats().segments, 0);
}

#[test]
fn shares_and_shedding_leave_a_store_the_same_partitions() {
    let puts = || (0..600).map(|n| put(&format!("d{}", n % 20), "x", START - n * 7, n));
    let owns = |token: Token| token.0.is_multiple_of(2);
    let [shared, shed] = [(); 2].map(|()| open(&FakeDisk::default(), TINY));
    let share =
        write(puts(), START).split(|token| owns(token).then_some(()).into_iter()).remove(&()).unwrap();
    shared.commit(vec![Write::decode(destination(), share.mutation().clone()).unwrap()], at(START)).unwrap();
    commit(&shed, puts(), START).unwrap();
    shed.begin_shedding(move |_, token| owns(token), at(START)).unwrap();
    while shed.shed_once(at(START)).unwrap() {}

    for (table, all) in [(Table::History, 600), (Table::Latest, 20), (Table::Buckets, 600)] {
        let cells = |store: &Store| {
            let mut cells = Vec::new();
            for device in (0..20).map(|n| format!("d{n}").parse().unwrap()) {
                let collect = |series: Vec<longhaul_codec::Series>| {
                    cells.extend(series.into_iter().flat_map(|series| series.cells));
                    true
                };
                store
                    .sweep(&destination(), table, TimeRange::ALL, |sweep| {
                        sweep.visit(&device, TimeRange::ALL, 99, collect)
                    })
                    .unwrap();
            }
            cells
        };
        assert_eq!(cells(&shared), cells(&shed));
        assert!((all / 5..all * 4 / 5).contains(&cells(&shed).len()), "{table:?}");
    }
}
