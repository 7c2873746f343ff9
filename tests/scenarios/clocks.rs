//! Boards whose clocks are wrong. `cargo xtask clocks` does the like to real processes.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use longhaul_core::{MICROS_PER_SECOND, Timestamp};
use longhaul_gateway::Board;
use longhaul_log::FakeDisk;

use super::*;

const HOUR: i64 = 3600;
const YEAR: i64 = 365 * DAY;

/// It runs on the real clock, less the time that it has yet to be put through.
struct FakeBoard {
    id: u32,
    booted_at: i64,
    seconds_ago: AtomicI64,
    wall_error: AtomicI64,
}

impl FakeBoard {
    /// Its clock shows `wall` at the boot.
    fn boot(seconds_ago: i64, wall: i64) -> Arc<Self> {
        let booted_at = now_seconds() - seconds_ago;
        Arc::new(Self {
            id: fastrand::u32(..),
            booted_at,
            seconds_ago: seconds_ago.into(),
            wall_error: (wall - booted_at).into(),
        })
    }

    fn pass(&self, seconds: i64) {
        self.seconds_ago.fetch_sub(seconds, SeqCst);
    }

    fn true_micros(&self) -> i64 {
        longhaul_daemon::now().micros() - self.seconds_ago.load(SeqCst) * MICROS_PER_SECOND
    }

    /// Publishes a value with no time, and returns the true times between which it arrived.
    fn publish(&self, device: &mut Device, metric: &str, value: i64) -> (i64, i64) {
        let before = self.true_micros();
        assert_eq!(device.publish(&format!("sensors/d/{metric}"), value.to_string(), &[("ttl", "30d")]), 0);
        (before, self.true_micros())
    }
}

impl Board for FakeBoard {
    fn boot_id(&self) -> u32 {
        self.id
    }

    fn uptime_micros(&self) -> i64 {
        self.true_micros() - self.booted_at * MICROS_PER_SECOND
    }

    fn wall(&self) -> Timestamp {
        Timestamp::from_micros(self.true_micros() + self.wall_error.load(SeqCst) * MICROS_PER_SECOND)
    }
}

#[track_caller]
fn assert_dated(readings: &[Value], arrivals: &[(i64, i64)]) {
    assert_eq!(readings.len(), arrivals.len());
    for (reading, (from, to)) in readings.iter().zip(arrivals) {
        let time = longhaul_formats::parse_bound(reading["time"].as_str().unwrap()).unwrap().micros();
        // The gateway learns the time to within a round trip.
        assert!(
            (from - 5 * MICROS_PER_SECOND..to + 5 * MICROS_PER_SECOND).contains(&time),
            "{reading} came at {from}"
        );
    }
}

fn an_hour_under(wall: i64) {
    let (cluster, board, mut disk, mut arrivals) =
        (cluster(), FakeBoard::boot(HOUR, wall), FakeDisk::default(), Vec::new());
    for half in 0..2 {
        // Small, so that most of it is compacted before the time is known.
        let gateway = InProcess::on(&cluster, &disk, board.clone(), &["spool.max_bytes=256KiB"]);
        let mut device = cluster.device(V5);
        for minute in 0..30 {
            arrivals.push(board.publish(&mut device, "arrived", half * 30 + minute));
            let first = (half * 30 + minute) * 100;
            assert_eq!(device.publish_all(numbered(first..first + 100), 50), 100);
            board.pass(60);
        }
        assert_eq!(cluster.gateway.values("/v1/latest?metric=arrived"), json!([half * 30 + 29]));
        eventually("some are compacted", || {
            disk.files().keys().any(|path| path.to_string_lossy().contains("backlog"))
        });
        disk = disk.reboot(0);
        drop(gateway);
    }
    let (_node, gateway) = (cluster.start_node(&[]), InProcess::on(&cluster, &disk, board.clone(), &[]));
    assert_eq!(cluster.gateway.drained()["forwarded"], 6060);
    let stored = cluster.node.readings("/v1/readings?device=d&metric=arrived");
    assert_dated(&stored, &arrivals);
    assert_eq!(cluster.gateway.readings("/v1/latest?metric=arrived"), stored[59..]);
    assert_eq!(
        cluster.node.values("/v1/readings?device=d&metric=n&from=1700000000&to=1700006000"),
        Value::from_iter(0..6000)
    );
    assert_mentions(&cluster.gateway.get("/v1/status")["problems"], &["the board's clock says"]);

    // The stamps are right too: a later write wins, through a node and then through the gateway.
    let corrected = || cluster.node.values("/v1/readings?device=d&metric=n&limit=1&to=1700000001");
    assert_eq!((post(&cluster.node, "", "d", 1_700_000_000, -1).0, corrected()), (200, json!([-1])));
    std::thread::sleep(std::time::Duration::from_millis(500));
    cluster.device(V5).publish("sensors/d", r#"{"ts": 1700000000, "n": -2, "_ack": "cluster"}"#, &[]);
    assert_eq!(corrected(), json!([-2]));
    drop(gateway);
}

#[test]
fn c1_an_hour_recorded_in_1970_is_dated_once_the_time_is_learned_and_nothing_expires() {
    an_hour_under(0);
}

#[test]
fn c1_so_is_one_under_a_clock_that_is_days_behind_or_ahead() {
    an_hour_under(now_seconds() - 3 * DAY);
    an_hour_under(now_seconds() + 3 * DAY);
}

#[test]
fn c1_a_resend_after_a_power_cut_has_the_same_times() {
    let (cluster, disk, board) = (cluster(), FakeDisk::default(), FakeBoard::boot(0, 0));
    let gateway = InProcess::on(&cluster, &disk, board.clone(), &[]);
    let arrivals = [board.publish(&mut cluster.device(V5), "n", 1)];
    let _node = cluster.start_node(&[]);
    eventually("it is stored", || cluster.node.values("/v1/readings?device=d") == json!([1]));
    let after_cut = disk.reboot(0);
    drop(gateway);
    let _gateway = InProcess::on(&cluster, &after_cut, FakeBoard::boot(0, 0), &[]);
    cluster.gateway.drained();
    assert_dated(&cluster.node.readings("/v1/readings?device=d"), &arrivals);
    assert_eq!(cluster.node.values("/v1/readings?device=d&untimed=true"), json!([]));
}

#[test]
fn c1_a_boot_that_never_learns_the_time_is_flagged_and_one_with_a_sound_clock_is_not() {
    let (cluster, disk, mut arrivals) = (cluster(), FakeDisk::default(), Vec::new());
    let mut boot = |hours_ago: i64, wall: i64, is_set_later: bool, values: std::ops::Range<i64>| {
        let board = FakeBoard::boot(hours_ago * HOUR, wall);
        let _gateway = InProcess::on(&cluster, &disk, board.clone(), &[]);
        board.pass(600);
        let mut device = cluster.device(V5);
        if values.end - values.start > 1 {
            // Many come in one millisecond.
            device.publish_all(values.map(|n| ("sensors/d/n".into(), n.to_string())), 500);
        } else {
            arrivals.push(board.publish(&mut device, "n", values.start));
        }
        if is_set_later {
            board.wall_error.store(0, SeqCst);
            eventually("the step is seen", || {
                !cluster.gateway.get("/v1/status")["problems"].to_string().contains("clock")
            });
        }
    };
    boot(9, 0, false, 0..1000);
    boot(8, now_seconds() - 8 * HOUR, false, -1..0);
    // Restored from a file, so it says that this boot began before the last one ended.
    boot(7, now_seconds() - 8 * HOUR + 300, false, 1000..1002);
    boot(6, 0, true, -2..-1);
    boot(5, now_seconds() + 70 * YEAR, false, 1002..1004);

    let (_node, _gateway) =
        (cluster.start_node(&[]), InProcess::on(&cluster, &disk, FakeBoard::boot(0, 0), &[]));
    assert_eq!(cluster.gateway.drained()["forwarded"], 1006);
    assert_dated(&cluster.node.readings("/v1/readings?device=d"), &arrivals);
    let untimed = cluster.node.readings("/v1/readings?device=d&untimed=true");
    assert_eq!(
        Value::from_iter(untimed.iter().map(|reading| reading["value"].clone())),
        Value::from_iter(0..1004)
    );
    assert_eq!([0, 1000, 1002].map(|index| untimed[index]["boot"].clone()), [1, 3, 5]);
    assert!(
        untimed
            .iter()
            .all(|reading| reading["time"].is_null() && reading["uptime_ms"].as_u64() >= Some(600_000))
    );
    assert_eq!(cluster.node.values("/v1/latest?device=d"), json!([-2]));
    // The gateway has no history to fall back on.
    assert_eq!(cluster.gateway.values("/v1/latest"), json!([]));
}

#[test]
fn c1_a_message_that_waits_for_the_cluster_is_answered_after_the_repair() {
    let (cluster, board) = (cluster(), FakeBoard::boot(0, 0));
    let _gateway = InProcess::on(&cluster, &FakeDisk::default(), board, &["spool.max_bytes=64KiB"]);
    let mut device = cluster.device(V5);
    let mixed = r#"[{"a": 1}, {"ts": 1700000000, "b": 2}, {"c": 3}]"#;
    let id = device.start_publish(1, "sensors/d", mixed, &[("ack", "cluster")]).unwrap();
    cluster.device(V311).publish_all(numbered(0..2000), 50);
    let _node = cluster.start_node(&[]);
    assert_eq!(device.expect_ack(0x40, id).unwrap(), 0);
    assert_eq!(cluster.node.values("/v1/latest?device=d&metric=c"), json!([3]));
}

#[test]
fn c2_a_clock_before_the_certificates_is_named_and_the_chain_is_still_verified() {
    let (cluster, stranger, board) = (cluster(), cluster(), FakeBoard::boot(0, 0));
    let _gateway = InProcess::on(&cluster, &FakeDisk::default(), board.clone(), &[]);
    let arrivals = [board.publish(&mut cluster.device(V5), "n", 1)];
    assert_mentions(&cluster.gateway.get("/v1/status")["problems"], &["clock says 1970", "cannot be right"]);

    let set = [("cert", "pem"), ("key", "key")]
        .map(|(key, kind)| format!("mqtt.{key}={}.{kind}", stranger.path("eu-1/node").display()));
    let impostor = cluster.start_node(&[&set[0], &set[1]]);
    eventually("it is refused", || {
        cluster.gateway.get("/v1/status")["uplink_error"].to_string().contains("certificate")
    });
    assert_eq!(
        (cluster.gateway.get("/v1/status")["time"].take(), cluster.node.values("/v1/latest")),
        (Value::Null, json!([]))
    );
    impostor.kill();

    let _node = cluster.start_node(&[]);
    cluster.gateway.drained();
    assert_dated(&cluster.node.readings("/v1/readings?device=d"), &arrivals);
}
