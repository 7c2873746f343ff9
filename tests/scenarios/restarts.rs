//! Stopping and starting, as an upgrade or systemd does it.

use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use super::*;

const MOST_MESSAGES: i64 = 500_000;

#[test]
fn u1_restarting_six_nodes_one_by_one_fails_no_write_from_a_gateway() {
    let cluster = Cluster::with_datacenters(&cluster().programs, &["eu:3", "us:3"]);
    let (mut nodes, gateway) = (cluster.form(&[]), cluster.start_gateway(&[]));
    let (sent, is_done, mut device) = (AtomicI64::new(0), AtomicBool::new(false), cluster.device(V5));
    let acknowledged = std::thread::scope(|scope| {
        // Each ack means LOCAL_QUORUM, and any other code or a closed connection ends the run.
        let messages = (0..MOST_MESSAGES).take_while(|_| !is_done.load(Relaxed)).map(|n| {
            sent.store(n + 1, Relaxed);
            let fields = json!({"ts": 1_700_000_000 + 60 * n, "n": n, "_ack": "cluster", "_consistency": "LOCAL_QUORUM"});
            (format!("sensors/d-{}", n % 16), fields.to_string())
        });
        let publisher = scope.spawn(|| device.publish_all(messages, 64));
        let goes_on = || {
            let before = sent.load(Relaxed);
            eventually("writes are acknowledged", || sent.load(Relaxed) > before + 200);
        };
        goes_on();
        for (index, node) in nodes.iter_mut().enumerate() {
            assert!(node.take().unwrap().terminate().success());
            goes_on();
            *node = Some(cluster.start_node_at(index, &[]));
            cluster.cli(&["status", "--wait", "90s"]).unwrap();
        }
        goes_on();
        is_done.store(true, Relaxed);
        publisher.join().unwrap() as i64
    });
    assert_eq!(acknowledged, sent.into_inner());
    assert_eq!(cluster.gateway.drained()["forwarded"], acknowledged);
    assert!(!gateway.log().contains("cannot be met"), "{}", gateway.log());
    for index in [0, 5] {
        let values = cluster.node_at(index).values("/v1/readings?prefix=&limit=100000&consistency=QUORUM");
        let mut stored = Vec::from_iter(values.as_array().unwrap().iter().filter_map(Value::as_i64));
        stored.sort_unstable();
        assert!(stored.into_iter().eq(0..acknowledged));
    }
}

#[test]
fn a_node_that_stops_keeps_what_it_owes_and_empties_its_log() {
    let (cluster, mut nodes) = ring_of(3);
    nodes[2].as_ref().unwrap().freeze();
    assert_eq!(post(&cluster.node, "consistency=QUORUM", "d", 1_700_000_000, 1).0, 200);
    assert!(nodes[0].take().unwrap().terminate().success());
    nodes[2] = None;
    nodes[0] = Some(cluster.start_node(&[]));
    assert_mentions(cluster.cli(&["status", "--wait", "1s"]).unwrap_err(), &["still down after 1s: eu-3"]);
    let own = status_of(&cluster.node, "eu-1");
    assert_eq!((&own["hints"], &own["storage"]["segment_readings"]), (&json!(1), &json!(1)), "{own}");
    assert_eq!(own["storage"]["memtable_bytes"], 0);
}

#[test]
fn both_programs_tell_systemd_when_they_are_ready_alive_and_stopping() {
    let cluster = cluster();
    let servers =
        [(cluster.node_command(&[]), &cluster.node), (cluster.gateway_command(0, &[]), &cluster.gateway)];
    for (command, api) in servers {
        let path = cluster.path(&format!("notify-{}", fastrand::u32(..)));
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut heard = std::iter::repeat_with(|| {
            let mut buffer = [0; 64];
            let len = socket.recv(&mut buffer).unwrap();
            String::from_utf8_lossy(&buffer[..len]).trim().to_owned()
        });
        // The watchdog is for one process id, which `exec` keeps.
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "export WATCHDOG_PID=$$; exec \"$@\"", "sh"]).arg(command.get_program());
        shell.args(command.get_args()).env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "2000000");
        let process = Process::spawn(&mut shell, &cluster.path("log"));
        assert_eq!(Vec::from_iter(heard.by_ref().take(3)), ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
        assert!(api.is_healthy() && process.terminate().success());
        assert_eq!(heard.find(|state| state != "WATCHDOG=1").unwrap(), "STOPPING=1");
    }
}
