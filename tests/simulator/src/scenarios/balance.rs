//! How evenly real nodes fill, and how much moves when one joins. Hashing is even only in the large, so a
//! bigger cluster gets as many devices and buckets for each node as six get.

use super::*;
use crate::operator::is_settled;

fn fills_evenly_and_moves_little(nodes: usize) {
    simulate(4, async |world| {
        world.found(&[("eu", nodes)], |settings| settings.repair_interval *= 1000).await;
        let loads = || Vec::from_iter(world.running().iter().map(|node| stored(&world, node) as f64));
        let furthest_from_even = |loads: &[f64]| {
            let even = loads.iter().sum::<f64>() / loads.len() as f64;
            loads.iter().map(|load| (load / even - 1.0).abs()).fold(0.0, f64::max)
        };
        let (devices, buckets, first) = (10_000 * nodes as i64 / 6, 1000 * nodes as i64 / 6, node(&world, 0));
        write_for(&first, All, None, (0..buckets).map(|day| ("d".into(), -day * DAY, day))).await.unwrap();
        let of_buckets = loads();
        write_for(&first, All, None, (0..devices).map(|number| (format!("truck-{number}"), 0, number)))
            .await
            .unwrap();
        let before = loads();
        let of_devices = Vec::from_iter(before.iter().zip(&of_buckets).map(|(all, buckets)| all - buckets));
        assert_eq!(before.iter().sum::<f64>(), 3.0 * (devices + buckets) as f64);

        first.ring.invite("eu-new", None, None, None).await.unwrap();
        let joiner = node(&world, world.add_joiner("eu-new", "eu").await);
        let is_done = async || {
            joiner.ring.charter().is_ok_and(|charter| is_settled(&charter))
                && loads().iter().sum::<f64>() == before.iter().sum::<f64>()
        };
        assert!(
            world
                .wait_until(60, async || joiner.ring.charter().is_ok_and(|charter| is_settled(&charter)))
                .await
        );
        assert!(world.wait_until(60, is_done).await, "those who gave ranges away shed them");
        let gains = loads()
            .into_iter()
            .zip(before.iter().chain(&[0.0]))
            .map(|(after, before)| (after - before).max(0.0));
        let moved = gains.sum::<f64>() / (before.iter().sum::<f64>() / (nodes + 1) as f64);
        let (by_devices, by_buckets) = (furthest_from_even(&of_devices), furthest_from_even(&of_buckets));
        println!(
            "{nodes} nodes: {by_devices:.3} from even with {devices} devices, {by_buckets:.3} with {buckets} buckets; a join moves {moved:.3} of its share"
        );
        assert!(by_devices <= 0.10 && by_buckets <= 0.25 && (0.8..=1.2).contains(&moved));
        assert_eq!(history(&joiner, Quorum).await.unwrap(), Vec::from_iter((0..buckets).rev()));
    });
}

#[test]
fn six_nodes_fill_evenly_and_a_join_moves_little() {
    fills_evenly_and_moves_little(6);
}

#[test]
fn a_hundred_nodes_fill_evenly_and_a_join_moves_little() {
    fills_evenly_and_moves_little(100);
}
