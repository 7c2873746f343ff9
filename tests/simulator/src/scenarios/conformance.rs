//! The suite that every backend passes. It waits for real seconds, so these worlds run in real time.

use longhaul_backend::conformance::{compare, run};

use super::*;

async fn cluster(datacenters: &[(&str, usize)]) -> World {
    let world = World::at(longhaul_daemon::now());
    world.state().delay_ms = 0;
    world.found(datacenters, |_| ()).await;
    world.state().machines.iter_mut().for_each(|machine| machine.disk_ms = 0);
    world
}

async fn conforms(datacenters: &[(&str, usize)], replicas: &[(&str, u32)]) {
    let world = cluster(datacenters).await;
    run(&node(&world, 0).ring, "eu", replicas, world.now()).await;
    world.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ring_of_one_conforms() {
    conforms(&[("eu", 1)], &[("eu", 1)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_datacenters_of_three_conform_with_a_copy_on_every_node() {
    conforms(&[("eu", 3), ("us", 3)], &[("eu", 3), ("us", 3)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_datacenters_of_three_conform_with_partitions_spread_over_them() {
    conforms(&[("eu", 3), ("us", 3)], &[("eu", 2), ("us", 1)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn five_nodes_answer_as_one_does() {
    let (one, five) = (cluster(&[("eu", 1)]).await, cluster(&[("eu", 5)]).await);
    assert!(compare([&node(&one, 0).ring, &node(&five, 2).ring], "eu", 0..6).await > 1000);
    tokio::join!(one.end(), five.end());
}
