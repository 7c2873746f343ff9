//! The uplink, cut and lossy.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use longhaul_codec::greeting;
use longhaul_daemon::{Clients, ListenerConfig};
use longhaul_mqtt::{Hello, Limits, Publish, Reply, Service, Session, Stall, Welcome};

use super::*;

#[test]
fn l4_random_disconnects_and_lost_receipts_store_100_000_messages_once_each() {
    let (cluster, rng) = (cluster(), &mut fastrand::Rng::with_seed(4));
    let (_node, proxy) = (cluster.start_node(&[]), Proxy::to(&cluster.file.nodes[0].mqtt));
    let _gateway = cluster.start_gateway(&[&proxy.as_uplink(), "uplink.linger_ms=5"]);
    let mut device = cluster.device(V5);
    for round in 0..20 {
        // With no time of their own, a resend that got a new one would show as a second reading.
        let mut publish = |part: std::ops::Range<i32>| {
            let messages = part.map(|n| (format!("sensors/d{}/n", n % 10), (round * 5000 + n).to_string()));
            device.publish_all(messages, 200)
        };
        assert_eq!(publish(0..1000), 1000);
        cluster.gateway.drained();
        let (loses_receipts, swallowed) = (round % 2 == 0, proxy.swallowed_bytes());
        if loses_receipts {
            proxy.swallow_replies();
        }
        std::thread::scope(|scope| {
            scope.spawn(|| assert_eq!(publish(1000..5000), 4000));
            eventually("a receipt is lost", || !loses_receipts || proxy.swallowed_bytes() > swallowed);
            std::thread::sleep(Duration::from_millis(rng.u64(0..30)));
            proxy.cut();
        });
    }
    assert_eq!(cluster.gateway.drained()["forwarded"], 100_000);
    for device in 0..10 {
        let stored = cluster.node.values(&format!("/v1/readings?device=d{device}"));
        assert!(stored == Value::from_iter((device..100_000).step_by(10)), "d{device}");
    }
}

#[test]
fn a_node_killed_during_a_drain_loses_nothing() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[]);
    assert_eq!(cluster.device(V311).publish_all(numbered(0..100_000), 500), 100_000);
    let small = ["storage.memtable_bytes=256KiB"];
    let node = cluster.start_node(&small);
    eventually("the drain has begun", || cluster.gateway.ledger()["forwarded"] != 0);
    node.kill();
    let _node = cluster.start_node(&small);
    cluster.gateway.drained();
    assert!(cluster.node.values("/v1/readings?device=d") == Value::from_iter(0..100_000));
}

#[test]
fn the_gateway_dials_the_next_node_when_the_first_is_down() {
    let cluster = cluster();
    let nodes =
        format!(r#"uplink.nodes=["127.0.0.1:{}", "{}"]"#, cluster.base_port + 98, cluster.file.nodes[0].mqtt);
    let (_node, _gateway) = (cluster.start_node(&[]), cluster.start_gateway(&[&nodes]));
    assert_eq!(cluster.device(V5).publish("sensors/d/n", "1", &[("ack", "cluster")]), 0);
    assert_eq!(cluster.gateway.get("/v1/status")["uplink_node"], cluster.file.nodes[0].mqtt);
}

#[test]
fn l3_a_link_that_swallows_bytes_is_noticed_and_nothing_is_lost() {
    let cluster = cluster();
    let (_node, proxy) = (cluster.start_node(&[]), Proxy::to(&cluster.file.nodes[0].mqtt));
    let (_gateway, mut device) = (cluster.start_gateway(&[&proxy.as_uplink()]), cluster.device(V311));
    device.publish_all(numbered(0..100), 10);
    cluster.gateway.drained();
    proxy.set_black_hole(true);
    device.publish_all(numbered(100..200), 10);
    eventually("it is noticed", || {
        cluster.gateway.get("/v1/status")["uplink_error"].to_string().contains("no receipt in time")
    });
    proxy.set_black_hole(false);
    assert_eq!(cluster.gateway.drained()["forwarded"], 200);
    assert_eq!(cluster.node.values("/v1/readings?device=d"), Value::from_iter(0..200));
}

/// A node that greets and answers pings, and never gets to a batch.
struct Mute;

impl Service for Mute {
    type Session = Self;

    async fn connect(self: Arc<Self>, _: &Hello<'_>) -> Result<Welcome<Self>, String> {
        Ok(Welcome { session: Self, session_present: false })
    }
}

impl Session for Mute {
    type Ticket = bool;

    fn publish(&mut self, publish: &Publish) -> Result<bool, Stall> {
        Ok(publish.topic == greeting::GREETING_TOPIC)
    }

    fn release(&mut self, _: NonZeroU16) -> Result<bool, Stall> {
        Ok(false)
    }

    async fn room(&self) {}

    async fn reply(&self, is_greeting: &mut bool) -> Reply {
        if !*is_greeting {
            std::future::pending::<()>().await;
        }
        let welcome = Ok::<_, String>(greeting::Welcome { time: longhaul_daemon::now(), certificate: None });
        Reply::Answer { topic: greeting::GREETING_TOPIC, payload: greeting::encode(&welcome).into() }
    }
}

#[test]
fn l3_a_node_that_never_sends_a_receipt_is_left_for_the_next() {
    let (cluster, runtime) = (cluster(), tokio::runtime::Runtime::new().unwrap());
    let mute = format!("127.0.0.1:{}", cluster.base_port + 98);
    let config = json!({"listen": mute, "cert": cluster.path("eu-1/node.pem"), "key": cluster.path("eu-1/node.key"), "client_ca": cluster.file.ca});
    let config: ListenerConfig = serde_json::from_value(config).unwrap();
    let listener = runtime.block_on(async { config.bind("mqtt", Clients::Gateways, None) }).unwrap();
    let limits = Limits {
        max_packet_bytes: 1 << 20,
        max_in_flight: NonZeroU16::MAX,
        max_large_packets: 1,
        grace: PATIENCE,
    };
    runtime.spawn(longhaul_mqtt::serve(listener, Arc::new(Mute), limits, Default::default()));

    let nodes = format!(r#"uplink.nodes=["{mute}", "{}"]"#, cluster.file.nodes[0].mqtt);
    let (_node, gateway) = (cluster.start_node(&[]), cluster.start_gateway(&[&nodes]));
    cluster.device(V311).publish_all(numbered(0..100), 10);
    assert_eq!(cluster.gateway.drained()["forwarded"], 100);
    assert_mentions(gateway.log(), &[&format!("{mute}: the node sent no receipt in time")]);
    assert_eq!(cluster.node.values("/v1/readings?device=d"), Value::from_iter(0..100));
}
