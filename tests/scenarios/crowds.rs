//! Clients that misbehave, beside one that does not.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::*;

#[test]
fn clients_that_never_finish_connecting_never_read_or_flood_do_not_starve_another() {
    let (cluster, _node, gateway) = running();
    let (entry, is_done) = (&cluster.file.gateways[0], AtomicBool::new(false));
    // Nothing, half a CONNECT that announces a megabyte, and half a TLS hello.
    let openings: [(&str, &[u8]); 3] = [
        (&entry.mqtt, b""),
        (&entry.mqtt, b"\x10\xff\xff\x3f\0\x04MQTT\x04"),
        (&entry.mqtts, b"\x16\x03\x01\x3f\xff\x01"),
    ];
    let mut stuck = Vec::from_iter(openings.iter().cycle().take(300).map(|(address, opening)| {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.write_all(opening).map(|()| socket).unwrap()
    }));
    let floods = [
        publish_packet(V311, 0, 1, "sensors/flood/n", b"1", &[]),
        publish_packet(V311, 1, 1, "sensors/deaf/n", b"1", &[]),
        publish_packet(V311, 0, 1, "nonsense", b"{", &[]),
        vec![0xc0, 0],
    ];
    std::thread::scope(|scope| {
        for packet in &floods {
            let (mut socket, bytes, is_done) = (cluster.device(V311).socket, packet.repeat(2000), &is_done);
            socket.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
            scope.spawn(move || {
                (0..20_000).take_while(|_| !is_done.load(SeqCst)).try_for_each(|_| socket.write_all(&bytes))
            });
        }
        eventually("the floods have begun", || cluster.gateway.ledger()["accepted"].as_u64() > Some(50_000));
        let acknowledged = cluster.device(V311).publish_all(numbered(0..50), 1);
        is_done.store(true, SeqCst);
        assert_eq!(acknowledged, 50);
    });
    eventually("its readings arrive", || {
        cluster.node.values("/v1/readings?device=d") == Value::from_iter(0..50)
    });
    for socket in &mut stuck {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.read_to_end(&mut Vec::new()).expect("it is closed in the end");
    }
    assert!(gateway.peak_memory() < 100 << 20, "{} bytes", gateway.peak_memory());
}

#[test]
fn large_packets_take_turns_and_small_ones_pass_them() {
    let cluster = cluster();
    // That leaves four turns.
    let _gateway = cluster.start_gateway(&["limits.max_packet_bytes=8MiB"]);
    let payload = Value::from_iter((0..20_000).map(|n| json!({"n": n}))).to_string();
    let packet = publish_packet(V311, 1, 1, "sensors/big", payload.as_bytes(), &[]);
    let mut senders = Vec::from_iter((0..8).map(|_| cluster.device(V311)));
    let (most, rest) = packet.split_at(packet.len() - 1);
    std::thread::scope(|scope| {
        senders.iter_mut().for_each(|sender| _ = scope.spawn(|| sender.send(most).unwrap()))
    });
    assert_eq!(cluster.device(V311).publish_all(numbered(0..10), 1), 10);
    senders.iter_mut().for_each(|sender| sender.send(rest).unwrap());
    senders.iter_mut().for_each(|sender| assert_eq!(sender.expect_ack(0x40, 1).unwrap(), 0));
    assert_eq!(cluster.gateway.ledger()["accepted"], 8 * 20_000 + 10);
}
