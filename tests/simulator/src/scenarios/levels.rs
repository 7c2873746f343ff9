//! What each level needs, and what it costs.

use tokio::time::Instant;

use super::*;

#[test]
fn each_level_needs_what_it_says_and_fails_at_once_without_it() {
    simulate(1, async |world| {
        world.found(&[("eu", 3), ("us", 3)], |_| ()).await;
        let coordinator = node(&world, 0);
        // Each node that goes, and the levels that go with it.
        let steps = [
            (5, &[(All, 6)][..]),
            (4, &[(EachQuorum, 2)]),
            (3, &[(Quorum, 4)]),
            (2, &[(Three, 3)]),
            (1, &[(Two, 2), (LocalQuorum, 2)]),
        ];
        let mut working = Vec::from(Consistency::LEVELS);
        for (victim, lost) in steps {
            world.power_off(victim);
            for &(level, needed) in lost {
                let (start, words) = (
                    Instant::now(),
                    format!("{level} cannot be met: replicas needed {needed}, alive {}", needed - 1),
                );
                assert_fails(write(&coordinator, level, 0, 1).await, &words);
                assert_fails(history(&coordinator, level).await, &words);
                assert!(start.elapsed().as_millis() < 500);
                working.retain(|other| *other != level);
            }
            for &level in &working {
                write(&coordinator, level, 0, 2).await.unwrap();
                assert!(level == Any || latest(&coordinator, level).await == Ok(vec![2]), "{level}");
            }
        }
    });
}

#[test]
fn one_dead_set_of_replicas_holds_up_only_its_own_partitions() {
    assert_only_some_are_held_up(|world, victim| world.power_off(victim));
}

#[test]
fn replicas_that_are_up_but_never_sync_hold_up_only_their_own_partitions() {
    assert_only_some_are_held_up(|world, victim| world.state().machines[victim].disk_ms = 60_000);
}

/// Two of six nodes are `harmed`.
fn assert_only_some_are_held_up(harm: fn(&World, usize)) {
    simulate(2, async |world| {
        world.found(&[("eu", 6)], |_| ()).await;
        [4, 5].into_iter().for_each(|victim| harm(&world, victim));
        let (start, fleet) =
            (Instant::now(), || (0..300).map(|number| (format!("truck-{number}"), 0, number)));
        let outcome = write_for(&node(&world, 0), Quorum, None, fleet()).await.unwrap();
        assert!(start.elapsed().as_secs() <= 13);
        assert!((30..200).contains(&outcome.refusals.len()), "{outcome:?}");
        assert!(outcome.refusals.iter().all(|refusal| refusal.reason.contains("needed 2, alive 1")));
        let named = fleet()
            .map(|(name, ..)| parse(&name))
            .filter(|name| !outcome.refusals.iter().any(|refusal| refusal.covers(name, at(0))));
        let query = LatestQuery {
            devices: Devices::Named(named.collect()),
            metrics: Metrics::default(),
            after: None,
            limit: 999,
        };
        let reader = node(&world, 1);
        assert_eq!(
            reader.ring.latest(&keyspace(&reader).unwrap(), Quorum, query).await.unwrap().readings.len(),
            300 - outcome.refusals.len()
        );
    });
}

#[test]
fn one_copy_of_a_batch_crosses_to_a_far_datacenter() {
    simulate(3, async |world| {
        world.found(&[("eu", 3), ("us", 5)], |_| ()).await;
        write_for(
            &node(&world, 0),
            All,
            None,
            (0..10_000).map(|n| (format!("truck-{}", n % 50), -n, fastrand::i64(..))),
        )
        .await
        .unwrap();
        assert!(
            (80_000..100_000).contains(&world.state().far_write_bytes),
            "random values take 8 bytes each"
        );
        assert_eq!((3..8).map(|index| stored(&world, &node(&world, index))).sum::<usize>(), 30_000);
    });
}

#[test]
fn a_read_does_not_wait_for_a_slow_replica() {
    simulate(4, async |world| {
        world.found(&[("eu", 3)], |_| ()).await;
        write(&node(&world, 0), All, 0, 7).await.unwrap();
        for slow in [0, 1, 2] {
            world.state().machines[slow].disk_ms = 8000;
            let start = Instant::now();
            for _ in 0..5 {
                assert_eq!(history(&node(&world, 0), Quorum).await, Ok(vec![7]));
            }
            assert!(start.elapsed().as_millis() < 1500, "{:?} with node {slow} slow", start.elapsed());
            world.state().machines[slow].disk_ms = 2;
            pass(20_000).await;
        }
    });
}

#[test]
fn s1_latest_goes_by_the_time_of_the_reading_through_whichever_node() {
    simulate(5, async |world| {
        world.found(&[("eu", 4), ("us", 4)], |_| ()).await;
        for (index, seconds) in [(0, -1), (5, -3 * DAY), (2, -2), (7, 72 * 365 * DAY)] {
            write(&node(&world, index), EachQuorum, seconds, seconds).await.unwrap();
        }
        for node in world.running() {
            assert_eq!(
                (latest(&node, LocalQuorum).await, history(&node, LocalQuorum).await.unwrap().len()),
                (Ok(vec![-1]), 4)
            );
        }
    });
}

#[test]
fn r5_a_clock_that_is_a_year_ahead_drops_no_live_data() {
    for restarts in [false, true] {
        simulate(6, async |world| {
            world.found(&[("eu", 3)], |_| ()).await;
            write_for(&node(&world, 0), All, Some(parse("30d")), [("d".into(), 0, 7)]).await.unwrap();
            node(&world, 0).ring.compact().await.unwrap();
            pass(120_000).await;
            if restarts {
                // It starts with nobody to ask, and hears the others only later.
                world.power_off(2);
                world.isolate(&[2]);
            }
            world.state().machines[2].skew_micros = 365 * DAY * MICROS_PER_SECOND;
            world.power_on(2).await;
            // Gateways are kept waiting, but not for good.
            assert_eq!(node(&world, 2).ring.is_checking_clock(), restarts);
            pass(120_000).await;
            assert!(!node(&world, 2).ring.is_checking_clock());
            world.state().cuts.clear();
            pass(120_000).await;
            let (sound, ahead) = (node(&world, 0), node(&world, 2));
            assert_fails(write(&ahead, One, 0, 8).await, "clock");
            assert_fails(latest(&ahead, One).await, "clock");
            assert_fails(sound.ring.compact().await, "eu-3: the node's clock");
            write(&sound, All, 1, 9).await.unwrap();
            assert!(sound.ring.status().await[2].problems.concat().contains("clock"));
            assert_eq!((stored(&world, &ahead), figure(&ahead, "repaired_readings").await), (2, 0));
            assert!(!sound.ring.next_stamp().unwrap().0.is_far_ahead_of(world.now()));
        });
    }
}

#[test]
fn a_clock_that_is_minutes_ahead_drops_nothing_that_the_others_still_show() {
    simulate(7, async |world| {
        world.found(&[("eu", 3)], |_| ()).await;
        world.state().machines[2].skew_micros = 300 * MICROS_PER_SECOND;
        write_for(&node(&world, 0), All, Some(parse("4m")), [("d".into(), 0, 7)]).await.unwrap();
        pass(60_000).await;
        node(&world, 0).ring.compact().await.unwrap();
        assert_eq!(stored(&world, &node(&world, 2)), 1);
    });
}
