//! Founding, wiped nodes, and life without a Raft majority.

use longhaul_backend::{Change, Keyspace};
use longhaul_log::FakeDisk;

use super::*;
use crate::operator::is_settled;

async fn wipe(world: &World, index: usize) {
    world.power_off(index);
    world.state().machines[index].disk = FakeDisk::default();
    world.power_on(index).await;
}

async fn settles(world: &World) -> bool {
    world
        .wait_until(60, async || {
            world
                .newest_charter()
                .is_some_and(|charter| is_settled(&charter) && charter.invitations.is_empty())
        })
        .await
}

#[test]
fn wiped_nodes_neither_pass_for_their_old_selves_nor_found_a_second_cluster() {
    simulate(1, async |world| {
        world.found(&[("eu", 3)], |_| ()).await;
        write(&node(&world, 0), All, 0, 7).await.unwrap();
        world.power_off(0);
        for index in [1, 2] {
            wipe(&world, index).await;
        }
        pass(20_000).await;
        assert_fails(history(&node(&world, 1), One).await, "waits for eu-1");

        world.power_on(0).await;
        pass(5000).await;
        assert_fails(history(&node(&world, 1), One).await, "longhaul ring replace eu-2");
        assert_fails(history(&node(&world, 0), Quorum).await, "needed 2, alive 1");
        node(&world, 0).ring.recover(&["eu-2".into(), "eu-3".into()]).await.unwrap();
        assert_fails(write(&node(&world, 0), Quorum, 1, 8).await, "needed 2, alive 1");
        for name in ["eu-2", "eu-3"] {
            node(&world, 0).ring.invite(name, None, None, None).await.unwrap();
        }
        assert!(settles(&world).await);
        assert_eq!(history(&node(&world, 2), One).await, Ok(vec![7]));
    });
}

#[test]
fn a_lone_founder_that_is_wiped_stops_serving_when_its_old_cluster_calls() {
    simulate(2, async |world| {
        world.found(&[("eu", 1)], |_| ()).await;
        node(&world, 0).ring.invite("eu-2", None, None, None).await.unwrap();
        world.add_joiner("eu-2", "eu").await;
        assert!(settles(&world).await);
        wipe(&world, 0).await;
        pass(2000).await;
        assert_fails(history(&node(&world, 0), One).await, "this node has lost its data");
    });
}

#[test]
fn data_flows_without_a_majority_and_recover_brings_one_back() {
    simulate(3, async |world| {
        world.found(&[("eu", 3), ("us", 3)], |_| ()).await;
        write(&node(&world, 0), Quorum, 0, 7).await.unwrap();
        assert_fails(node(&world, 3).ring.recover(&["eu".into()]).await, "is up, so it is not lost");
        (0..6).for_each(|index| world.power_off(index));
        futures_util::future::join_all((3..6).map(|index| world.power_on(index))).await;
        let survivor = node(&world, 3);
        let create = || {
            survivor
                .ring
                .change(Change::CreateKeyspace(Keyspace::new(parse("new"), [("us".into(), 3)].into())))
        };
        write(&survivor, LocalQuorum, 1, 8).await.unwrap();
        assert_fails(create().await, "needed 3, alive 2");
        assert_fails(survivor.ring.recover(&["eu-1".into()]).await, "does not answer");

        survivor.ring.recover(&["eu".into()]).await.unwrap();
        create().await.unwrap();
        assert!(settles(&world).await);
        for node in world.running() {
            assert_eq!(
                (history(&node, One).await, history(&node, All).await),
                (Ok(vec![7, 8]), Ok(vec![7, 8]))
            );
        }
        world.power_on(0).await;
        assert_fails(history(&node(&world, 0), One).await, "taken out of the cluster");
    });
}

#[test]
fn a_coordinator_that_slept_through_a_move_cannot_use_former_owners() {
    simulate(4, async |world| {
        world.found(&[("eu", 3), ("us", 1)], |_| ()).await;
        let alter = async |replicas: &[(&str, u32)]| {
            let replicas = Some(replicas.iter().map(|&(dc, count)| (dc.into(), count)).collect());
            node(&world, 0)
                .ring
                .change(Change::AlterKeyspace {
                    name: Default::default(),
                    ttl: None,
                    consistency: None,
                    replicas,
                })
                .await
                .unwrap();
            assert!(settles(&world).await);
        };
        alter(&[("eu", 3)]).await;
        world.isolate(&[3]);
        alter(&[("eu", 1)]).await;
        world.state().cuts.clear();
        let sleeper = node(&world, 3);
        assert!(world.wait_until(20, async || write(&sleeper, One, 0, 7).await.is_ok()).await);
        assert_eq!(history(&node(&world, 0), One).await, Ok(vec![7]));
        assert_eq!(world.running().iter().map(|node| stored(&world, node)).sum::<usize>(), 1);
    });
}

#[test]
fn a_move_ends_although_its_leaver_dies_and_keyspaces_are_made_meanwhile() {
    simulate(5, async |world| {
        world.found(&[("eu", 5)], |settings| settings.stream_bytes_a_second = 1000).await;
        let first = node(&world, 0);
        write_for(&first, All, None, (0..9000).map(|n| ("d".into(), -n * DAY / 9, fastrand::i64(..))))
            .await
            .unwrap();
        first.ring.decommission("eu-5").await.unwrap();
        let planned = first.ring.charter().unwrap().layout_since;
        first
            .ring
            .change(Change::CreateKeyspace(Keyspace::new(parse("new"), [("eu".into(), 3)].into())))
            .await
            .unwrap();
        assert_eq!(first.ring.charter().unwrap().layout_since, planned);
        world.power_off(4);
        pass(60_000).await;
        assert!(!is_settled(&world.newest_charter().unwrap()));
        first.ring.remove("eu-5").await.unwrap();
        assert!(settles(&world).await);
        assert_eq!(history(&first, One).await.unwrap().len(), 9000);
    });
}
