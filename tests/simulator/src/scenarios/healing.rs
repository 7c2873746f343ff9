//! Hints, read repair and anti-entropy, each with the others out of the way.

use std::time::Duration;

use longhaul_backend::Change;

use super::*;

async fn set_replicas(world: &World, count: u32) {
    let replicas = Some([("eu".into(), count)].into());
    node(world, 0)
        .ring
        .change(Change::AlterKeyspace { name: Default::default(), ttl: None, consistency: None, replicas })
        .await
        .unwrap();
    pass(5000).await;
}

#[test]
fn hints_outlive_a_power_cut_and_reach_a_replica_that_returns() {
    simulate(1, async |world| {
        world.found(&[("eu", 3), ("us", 3)], |_| ()).await;
        (2..6).for_each(|victim| world.power_off(victim));
        write_for(&node(&world, 0), LocalQuorum, None, (0..50).map(|n| ("d".into(), -n, n))).await.unwrap();
        pass(1000).await;
        world.power_off(0);
        world.power_on(0).await;
        let owed =
            node(&world, 1).ring.status().await.into_iter().map(|status| status.ring.unwrap().hints_owed);
        assert_eq!(Vec::from_iter(owed), [0, 0, 50, 50, 50, 50]);
        futures_util::future::join_all((2..6).map(|index| world.power_on(index))).await;
        pass(3000).await;
        for node in world.running() {
            assert_eq!(
                (
                    stored(&world, &node),
                    figure(&node, "repaired_readings").await,
                    figure(&node, "hint_bytes").await
                ),
                (50, 0, 0)
            );
        }
    });
}

#[test]
fn a_hint_meets_any_alone_is_never_dropped_and_a_full_store_of_them_refuses() {
    simulate(2, async |world| {
        world
            .found(&[("eu", 2)], |settings| {
                (settings.hints.max_age, settings.hints.max_bytes) = (Duration::from_secs(1), 4096)
            })
            .await;
        set_replicas(&world, 1).await;
        world.power_off(1);
        let (coordinator, fleet) =
            (node(&world, 0), |round: i64| (0..20).map(move |n| (format!("truck-{n}"), -round, round)));
        assert_ne!(write_for(&coordinator, One, None, fleet(0)).await.unwrap().refusals, []);
        let mut rounds = 0;
        while write_for(&coordinator, Any, None, fleet(rounds)).await.is_ok() {
            rounds += 1;
        }
        assert_fails(write_for(&coordinator, Any, None, fleet(0)).await, "hints are full");
        pass(3_600_000).await;
        world.power_on(1).await;
        pass(5000).await;
        let total: usize = world.running().iter().map(|node| stored(&world, node)).sum();
        assert!(rounds > 3 && total / 20 == rounds as usize, "{total} readings of {rounds} rounds");
    });
}

#[test]
fn a_read_mends_the_replica_that_it_finds_behind() {
    simulate(3, async |world| {
        world.found(&[("eu", 3)], |settings| settings.hints.are_on = false).await;
        world.power_off(2);
        write(&node(&world, 0), Quorum, 0, 7).await.unwrap();
        world.power_on(2).await;
        let behind = node(&world, 2);
        assert_eq!((history(&behind, One).await, latest(&behind, One).await), (Ok(vec![]), Ok(vec![])));
        assert_eq!(
            (history(&behind, Quorum).await, latest(&behind, Quorum).await),
            (Ok(vec![7]), Ok(vec![7]))
        );
        pass(100).await;
        assert_eq!((history(&behind, One).await, latest(&behind, One).await), (Ok(vec![7]), Ok(vec![7])));
    });
}

#[test]
fn repair_moves_only_what_differs_and_reads_nothing_twice() {
    simulate(4, async |world| {
        world.found(&[("eu", 3)], |settings| settings.hints.are_on = false).await;
        let first = node(&world, 0);
        write_for(
            &first,
            All,
            None,
            (0..200_000).map(|n| (format!("truck-{}", n % 20), -n * 60, fastrand::i64(..))),
        )
        .await
        .unwrap();
        first.ring.compact().await.unwrap();
        world.power_off(2);
        write_for(&first, Quorum, None, [("truck-7".into(), -50 * DAY - 1, 1)]).await.unwrap();
        world.power_on(2).await;
        pass(200_000).await;
        let mended = node(&world, 2);
        assert_eq!(stored(&world, &mended), 200_001);
        assert!((1..=1100).contains(&figure(&mended, "repaired_readings").await));
        assert!(figure(&first, "repaired_readings").await <= 1100);

        let bytes_read = || world.state().machines[0].disk.bytes_read();
        let before = bytes_read();
        pass(300_000).await;
        assert!(bytes_read() - before < figure(&first, "segment_bytes").await / 10);
        assert!(
            first
                .ring
                .status()
                .await
                .iter()
                .all(|status| status.ring.as_ref().unwrap().repair_lag_seconds < Some(40))
        );
    });
}

#[test]
fn an_expired_correction_stays_until_it_has_met_what_it_replaced() {
    simulate(5, async |world| {
        world.found(&[("eu", 3)], |settings| settings.hints.are_on = false).await;
        world.isolate(&[2]);
        write(&node(&world, 0), Quorum, 0, 1).await.unwrap();
        // The third node gets the correction alone, and then hears nobody until long after that has expired.
        world.state().cuts.clear();
        world.isolate(&[0]);
        assert!(
            world
                .wait_until(20, async || write_for(
                    &node(&world, 2),
                    Quorum,
                    Some(parse("30s")),
                    [("d".into(), 0, 2)]
                )
                .await
                .is_ok())
                .await
        );
        world.power_off(1);
        pass(600_000).await;
        world.state().cuts.clear();
        assert!(world.wait_until(6, async || history(&node(&world, 0), Quorum).await.is_ok()).await);
        assert_eq!(
            (history(&node(&world, 0), Quorum).await, latest(&node(&world, 0), Quorum).await),
            (Ok(vec![]), Ok(vec![]))
        );
    });
}

#[test]
fn expired_readings_leave_the_disks_of_a_cluster_unasked() {
    simulate(6, async |world| {
        world.found(&[("eu", 4), ("edge", 1)], |_| ()).await;
        set_replicas(&world, 3).await;
        write_for(&node(&world, 0), All, Some(parse("100s")), (0..999).map(|n| (format!("truck-{n}"), 0, n)))
            .await
            .unwrap();
        // This node shares nothing, so no repair will ever vouch for what it holds.
        let (edge, own) =
            (node(&world, 4), longhaul_backend::Keyspace::new(parse("own"), [("edge".into(), 1)].into()));
        edge.ring.change(Change::CreateKeyspace(own.clone())).await.unwrap();
        let cell = Cell {
            time: at(0),
            stamp: Default::default(),
            terms: Terms::asking(Some(parse("100s"))),
            value: Value::Int(1),
        };
        edge.ring
            .write(
                &own,
                One,
                Block::encode([Held { device: parse("d"), metric: parse("x"), cell }].into_iter().collect()),
            )
            .await
            .unwrap();
        pass(400_000).await;
        for node in world.running() {
            assert_eq!(figure(&node, "segment_readings").await + figure(&node, "memtable_bytes").await, 0);
        }
    });
}
