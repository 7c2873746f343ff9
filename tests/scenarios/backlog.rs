//! Long outages: the spool's budget, and the order in which it drains.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

/// Messages that compress no better than their 16 random bytes, each with its number as `n` and as its time.
fn noisy(
    numbers: std::ops::Range<i64>,
    device: impl Fn(i64) -> String,
) -> impl Iterator<Item = (String, String)> {
    let noise = || fastrand::i64(..);
    numbers.map(move |n| {
        (
            format!("sensors/{}", device(n)),
            json!({"ts": 1_700_000_000 + n, "n": n, "a": noise(), "b": noise()}).to_string(),
        )
    })
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn spool_bytes(cluster: &Cluster) -> u64 {
    let files = files_under(&cluster.file.gateways[0].data.join("spool"));
    files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
fn l1_every_latest_value_and_live_readings_go_ahead_of_the_backlog() {
    let cluster = cluster();
    let link = Proxy::to(&cluster.file.nodes[0].mqtt);
    link.set_down(true);
    link.shape(256, 100);
    let (_node, _gateway, mut device) =
        (cluster.start_node(&[]), cluster.start_gateway(&[&link.as_uplink()]), cluster.device(V5));
    device.publish("sensors/quiet/n", "7", &[]);
    assert_eq!(device.publish_all(noisy(0..200_000, |n| format!("d{:02}", n % 100)), 500), 200_000);
    link.set_down(false);
    let latest = Value::from_iter((199_900..200_000).chain([7]));
    eventually("all latest values are current", || cluster.node.values("/v1/latest?metric=n") == latest);
    device.publish("sensors/live/n", "8", &[("ack", "cluster")]);
    assert_eq!(cluster.node.values("/v1/readings?device=live"), json!([8]));
    // The whole backlog takes this link about two minutes.
    assert!(cluster.gateway.ledger()["pending"].as_u64() > Some(300_000));

    link.shape(0, 0);
    link.cut();
    assert_eq!(cluster.gateway.drained()["forwarded"], 600_002);
    assert_eq!(
        cluster.node.values("/v1/readings?device=d42&metric=n"),
        Value::from_iter((42..200_000).step_by(100))
    );
}

#[test]
fn waiting_readings_are_compacted_and_status_shows_their_age_and_the_hours_left() {
    let cluster = cluster();
    let gateway = cluster.start_gateway(&["spool.max_bytes=1MiB"]);
    let spool = || cluster.gateway.get("/v1/status")["spool"].clone();
    assert_eq!((&spool()["oldest_seconds"], &spool()["hours_left"]), (&Value::Null, &Value::Null));
    // As they arrive, they take more than twice the quota.
    let start = now_seconds();
    assert_eq!(cluster.device(V311).publish_all(numbered(0..250_000), 500), 250_000);
    assert!(spool()["hours_left"].as_f64().is_some_and(|hours| hours < 24.0));
    gateway.kill();
    let _gateway = cluster.start_gateway(&["spool.max_bytes=1MiB"]);
    eventually("they are two seconds old", || spool()["oldest_seconds"].as_i64() > Some(1));
    assert!(spool()["oldest_seconds"].as_i64() <= Some(now_seconds() - start));
    let _node = cluster.start_node(&[]);
    assert_eq!(cluster.gateway.drained()["forwarded"], 250_000);
    assert_eq!(cluster.node.values("/v1/readings?device=d&limit=100000"), Value::from_iter(0..250_000));
    assert_eq!(spool()["oldest_seconds"], Value::Null);
}

#[test]
fn an_ack_from_the_cluster_follows_its_reading_through_the_backlog() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&[]);
    let (mut stored, mut misdated) = (cluster.device(V5), cluster.device(V5));
    let options = [("ack", "cluster"), ("ttl", "1h")];
    let ids = [
        stored.start_publish(1, "sensors/a/n", "1", &options).unwrap(),
        misdated.start_publish(1, "sensors/z", r#"{"ts": 5, "n": 2}"#, &options).unwrap(),
    ];
    cluster.device(V311).publish_all(noisy(0..30_000, |n| format!("m{}", n % 10)), 500);
    eventually("they are shelved", || {
        !files_under(&cluster.file.gateways[0].data.join("spool/backlog")).is_empty()
    });
    assert!(stored.stays_silent());
    let _node = cluster.start_node(&[]);
    assert_eq!(
        (stored.expect_ack(0x40, ids[0]).unwrap(), misdated.expect_ack(0x40, ids[1]).unwrap()),
        (0, 0x83)
    );
}

#[test]
fn g6_a_full_spool_stays_in_its_quota_withholds_acks_and_answers_pings() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&["spool.max_bytes=128KiB"]);
    let mut device = cluster.device(V311);
    std::thread::scope(|scope| {
        let publisher = scope.spawn(|| device.publish_all(noisy(0..100_000, |_| "d".into()), 100));
        // It is full for a moment whenever intake outruns compaction.
        eventually("the spool is full for good", || {
            let before = cluster.gateway.ledger();
            std::thread::sleep(std::time::Duration::from_secs(2));
            cluster.gateway.get("/v1/status")["spool"]["full"] == true && cluster.gateway.ledger() == before
        });
        let mut other = cluster.device(V5);
        other.start_publish(0, "sensors/other/n", "1".repeat(5000) + "x", &[]).unwrap();
        other.start_publish(1, "sensors/other/n", "2".repeat(5000) + "x", &[]).unwrap();
        other.send(&[0xc0, 0]).unwrap();
        assert_eq!(other.receive().unwrap().0, 0xd0);
        assert!(other.stays_silent() && !publisher.is_finished());
        assert_eq!(cluster.gateway.get("/v1/status")["messages"]["dropped"], 1);
        assert!(spool_bytes(&cluster) <= 128 << 10);

        let _node = cluster.start_node(&[]);
        assert_eq!(publisher.join().unwrap(), 100_000);
        assert_eq!(other.receive().unwrap().0, 0x40);
        assert_eq!(cluster.gateway.drained()["forwarded"], 300_001);
    });
}

#[test]
fn g6_drop_oldest_keeps_each_newest_value_and_all_of_a_quiet_device() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&["spool.max_bytes=512KiB", "spool.when_full=drop_oldest"]);
    let device = |n| match n {
        ..5000 if n % 2 == 1 => "early".into(),
        _ if n % 1000 == 500 => "quiet".into(),
        _ => "chatty".to_owned(),
    };
    let mut client = cluster.device(V311);
    for round in 0..30 {
        assert_eq!(client.publish_all(noisy(round * 10_000..(round + 1) * 10_000, device), 200), 10_000);
        assert!(spool_bytes(&cluster) <= 512 << 10);
    }
    let _node = cluster.start_node(&[]);
    let ledger = cluster.gateway.drained();
    let values = |device| cluster.node.values(&format!("/v1/readings?device={device}&metric=n"));
    assert_eq!(values("quiet"), Value::from_iter((500..300_000).step_by(1000)));
    assert_eq!(cluster.node.values("/v1/latest?metric=n"), json!([299_999, 4999, 299_500]));
    let stored = ["chatty", "early", "quiet"].map(|device| values(device).as_array().unwrap().len() as u64);
    assert!(stored[0] > 10_000 && ledger["evicted"].as_u64() > Some(800_000), "{stored:?} {ledger}");
    assert!(ledger["forwarded"].as_u64() <= Some(3 * stored.iter().sum::<u64>()), "{stored:?} {ledger}");
}

#[test]
fn g2_any_one_file_may_be_zeroed_cut_short_or_missing() {
    let (cluster, mut round) = (cluster(), 0);
    let (_node, data) = (cluster.start_node(&[]), &cluster.file.gateways[0].data);
    let link = Proxy::to(&cluster.file.nodes[0].mqtt);
    let settings = [&link.as_uplink(), "spool.max_bytes=4MiB"];
    let damages: [fn(&Path); 3] = [
        |file| fs::write(file, vec![0; file.metadata().unwrap().len() as usize]).unwrap(),
        |file| {
            fs::File::options()
                .write(true)
                .open(file)
                .unwrap()
                .set_len(file.metadata().unwrap().len() / 2)
                .unwrap()
        },
        |file| fs::remove_file(file).unwrap(),
    ];
    link.set_down(true);
    let gateway = cluster.start_gateway(&settings);
    cluster.device(V311).publish_all(noisy(0..20_000, |_| "d".into()), 200);
    eventually("some are shelved", || !files_under(&data.join("spool/backlog")).is_empty());
    cluster.device(V311).publish_all(noisy(20_000..20_100, |_| "d".into()), 200);
    assert!(gateway.terminate().success());
    let whole = Vec::from_iter(files_under(data).into_iter().map(|file| (fs::read(&file).unwrap(), file)));
    assert!(
        ["backlog", "intake", "checkpoint", "state"]
            .iter()
            .all(|kind| whole.iter().any(|(_, file)| file.to_string_lossy().contains(kind)))
    );
    link.set_down(false);
    for ((_, victim), damage) in whole.iter().flat_map(|file| damages.map(|damage| (file, damage))) {
        // Each round begins with the old image, under the same identity.
        fs::remove_dir_all(data).unwrap();
        for (bytes, file) in &whole {
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, bytes)).unwrap();
        }
        damage(victim);
        let _gateway = cluster.start_gateway(&settings);
        round += 1;
        cluster.device(V5).publish("sensors/new/n", round.to_string(), &[("ack", "cluster")]);
        let ledger = cluster.gateway.drained();
        let is_spooled = ["backlog", "intake"].iter().any(|lane| victim.parent().unwrap().ends_with(lane));
        assert_eq!(ledger["accepted"], 60_301, "{victim:?}");
        assert!(
            ledger["forwarded"].as_u64() > Some(0) && (is_spooled || ledger["damaged"] == 0),
            "{victim:?}: {ledger}"
        );
    }
    // G9: none of the new readings was taken for a duplicate.
    assert_eq!(cluster.node.values("/v1/readings?device=new"), Value::from_iter(1..=round));
}

#[test]
fn g6_drop_oldest_makes_room_after_a_message_that_takes_most_of_the_spool() {
    let cluster = cluster();
    let _gateway = cluster.start_gateway(&["spool.max_bytes=128KiB", "spool.when_full=drop_oldest"]);
    let noise = || String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(60_000));
    let messages = (0..5).map(|n| (format!("sensors/d/text{n}"), noise()));
    assert_eq!(cluster.device(V311).publish_all(messages, 1), 5);
    assert!(cluster.gateway.ledger()["evicted"].as_u64() >= Some(3));
}
