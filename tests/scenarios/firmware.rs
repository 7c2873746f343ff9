//! The sensor library on the host, against real gateways and nodes.

use std::cell::Cell;
use std::process::Command;

use longhaul::DeviceFiles;
use longhaul_core::frame::{TIME_TOPIC, read_time};
use longhaul_sensor::host::{OsRng, Tcp};
use longhaul_sensor::{
    Consistency, Device, Duration, Event, Link, LinkError, Metric, Options, Plain, RamFlash, Sample, Sensor,
    Tls, WhenFull,
};

use super::*;

struct Counter;

impl Sensor for Counter {
    const METRICS: &'static [Metric<'static>] = &[Metric::int("n")];

    async fn read(&mut self) -> Sample {
        Sample::default()
    }
}

pub(crate) struct Board(Vec<u8>);

impl Board {
    pub(crate) fn new() -> Self {
        Self(vec![0xFF; 16 << 10])
    }

    /// One boot, which queues the samples, and then forwards until all is sent or the link has failed.
    pub(crate) fn boot(&mut self, samples: &[Sample], mut link: impl Link) -> Result<(), LinkError> {
        let (error, region) = (Cell::new(None), 0..self.0.len() as u32);
        let observer = |event: Event<'_>| {
            if let Event::Disconnected(cause) = event {
                error.set(Some(cause));
            }
        };
        let mut device =
            Device::<_, Counter>::open("d", RamFlash::new(&mut self.0), region, WhenFull::Refuse).unwrap();
        (device.observer, device.patience) = (&observer, Duration::try_from(PATIENCE).unwrap());
        samples.iter().for_each(|sample| device.push(sample).unwrap());
        let ends = async {
            while error.get().is_none() && device.pending() > 0 {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        };
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            tokio::select! {
                never = device.forward(&mut link) => never,
                ended = tokio::time::timeout(PATIENCE, ends) => ended.unwrap(),
            }
        });
        error.get().map_or(Ok(()), Err)
    }
}

pub(crate) fn counted(numbers: std::ops::Range<i64>) -> Vec<Sample> {
    numbers.map(|n| Sample::new([Some(n)])).collect()
}

fn plain(cluster: &Cluster) -> Plain<Tcp> {
    Plain(Tcp(cluster.file.gateways[0].mqtt.clone()))
}

#[test]
fn a_boot_that_never_learned_the_time_is_kept_apart_and_never_expires() {
    let ((cluster, _node, _gateway), mut board) = (running(), Board::new());
    let (link, mut brief) = (Proxy::to(&cluster.file.gateways[0].mqtt), counted(0..3));
    brief.iter_mut().for_each(|sample| sample.options.ttl = "1s".parse().ok());
    link.set_down(true);
    board.boot(&brief, Plain(Tcp(link.address.clone()))).unwrap_err();
    let (files, before) = (DeviceFiles::read(&cluster.path("")).unwrap(), longhaul_daemon::now());
    let tls = Tls::new(Tcp(cluster.file.gateways[0].mqtts.clone()), OsRng, files.credentials("gateway-1"));
    board.boot(&counted(3..300), tls.unwrap()).unwrap();
    cluster.gateway.drained();

    let (dated, untimed) = ("/v1/readings?device=d&metric=n", "/v1/readings?device=d&untimed=true&limit=2");
    assert_eq!(cluster.node.values(dated), Value::from_iter(3..300));
    let (from, to) = (before.micros() - 2_000_000, longhaul_daemon::now().micros() + 2_000_000);
    assert_eq!(cluster.node.values(&format!("{dated}&from={from}&to={to}")), Value::from_iter(3..300));
    assert_eq!(cluster.node.values(&format!("{dated}&from={to}&to=9999-12-31T00:00:00Z")), json!([]));
    for api in [&cluster.node, &cluster.gateway] {
        assert_eq!(api.values("/v1/latest?device=d&metric=n"), json!([299]));
    }
    let readings = cluster.node.readings(untimed);
    let first = readings[0]["uptime_ms"].as_u64().unwrap();
    assert_eq!(
        readings[0],
        json!({"device": "d", "metric": "n", "time": null, "boot": 1, "uptime_ms": first, "value": 0})
    );
    assert_mentions(cluster.cli(&["query", "d", "--untimed"]).unwrap(), &["BOOT", "UPTIME_MS"]);
    assert_mentions(cluster.node.call("GET", &format!("{untimed}&from=0"), "").1, &["leave out `from`"]);

    cluster.cli(&["delete", "d", "--from", "0"]).unwrap();
    cluster.cli(&["compact"]).unwrap();
    assert_eq!((cluster.node.values(dated), cluster.node.values(untimed)), (json!([]), json!([0, 1, 2])));
    cluster.cli(&["delete", "d", "--all"]).unwrap();
    assert_eq!(cluster.node.values(untimed), json!([]));
}

#[test]
fn each_batch_has_its_own_level_and_ttl() {
    let (cluster, _node, _gateway) = running();
    let mut samples = counted(0..3);
    samples[0].options = Options { consistency: Some(Consistency::Two), ttl: None };
    samples[1].options.ttl = "1s".parse().ok();
    Board::new().boot(&samples, plain(&cluster)).unwrap();
    eventually("one is held and one has expired", || {
        cluster.gateway.get("/v1/status")["held"][0]["consistency"] == "TWO"
            && cluster.node.values("/v1/readings?device=d") == json!([2])
    });
}

#[test]
fn a_gateway_tells_the_time_only_once_the_cluster_or_its_operator_vouches_for_it() {
    let cluster = cluster();
    let ask = || {
        let mut device = cluster.device(V311);
        device.send(&publish_packet(V311, 0, 0, TIME_TOPIC, b"", &[])).unwrap();
        read_time(&device.receive().unwrap().1[2 + TIME_TOPIC.len()..]).unwrap()
    };
    let is_right = |before| ask().is_some_and(|told| (before..=longhaul_daemon::now()).contains(&told));
    let gateway = cluster.start_gateway(&["trust_clock=true"]);
    assert!(is_right(longhaul_daemon::now()));
    gateway.kill();
    let _gateway = cluster.start_gateway(&[]);
    assert_eq!((ask(), &cluster.gateway.get("/v1/status")["time"]), (None, &Value::Null));
    let (before, node) = (longhaul_daemon::now(), cluster.start_node(&[]));
    eventually("it has the cluster's time", || is_right(before));
    node.kill();
    assert!(is_right(before));
}

#[test]
fn a_frame_that_is_garbled_on_the_way_is_counted_and_sent_again() {
    /// Flips a bit near the end of each long write.
    struct Noisy<S>(S);

    impl<S: embedded_io_async::ErrorType> embedded_io_async::ErrorType for Noisy<S> {
        type Error = S::Error;
    }

    impl<S: embedded_io_async::Read> embedded_io_async::Read for Noisy<S> {
        async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, S::Error> {
            self.0.read(buffer).await
        }
    }

    impl<S: embedded_io_async::Write> embedded_io_async::Write for Noisy<S> {
        async fn write(&mut self, bytes: &[u8]) -> Result<usize, S::Error> {
            let mut bytes = bytes.to_vec();
            bytes.iter_mut().skip(100).take(1).for_each(|byte| *byte ^= 4);
            self.0.write(&bytes).await
        }

        async fn flush(&mut self) -> Result<(), S::Error> {
            self.0.flush().await
        }
    }

    impl<L: Link> Link for Noisy<L> {
        async fn open(
            &mut self,
        ) -> Result<impl embedded_io_async::Read + embedded_io_async::Write, LinkError> {
            self.0.open().await.map(Noisy)
        }
    }

    let ((cluster, _node, _gateway), mut board) = (running(), Board::new());
    assert_eq!(board.boot(&counted(0..50), Noisy(plain(&cluster))), Err(LinkError::Refused(0x99)));
    assert_mentions(cluster.gateway.get("/v1/unreadable"), &["longhaul/frames/d", "checksum is wrong"]);
    board.boot(&[], plain(&cluster)).unwrap();
    cluster.gateway.drained();
    assert_eq!(cluster.node.values("/v1/readings?device=d&metric=n"), Value::from_iter(0..50));
}

#[test]
fn simulated_devices_ride_out_a_gateway_that_is_killed() {
    let (cluster, _node, gateway) = running();
    assert_mentions(cluster.cli(&["simulate"]).unwrap_err(), &["--thermostats N"]);
    assert_mentions(
        cluster.cli(&["simulate", "--trucks", "1", "--gateway", "x"]).unwrap_err(),
        &["no gateway x"],
    );
    let mut simulate = Command::new(&cluster.programs.longhaul);
    simulate.args(["simulate", "--thermostats", "3", "--trucks", "2", "--period", "100", "--cluster"]);
    let simulate = Process::spawn(simulate.arg(cluster.path("cluster.json")), &cluster.path("simulate.log"));
    eventually("every metric has come", || cluster.node.readings("/v1/latest").len() == 3 * 4 + 2 * 7);
    gateway.kill();
    eventually("it says why", || simulate.log().contains("0 of 5 devices connected: the "));
    let (_gateway, back) = (cluster.start_gateway(&[]), longhaul_daemon::now().micros());
    // The room warms by 0.04 or cools by 0.03 at each sample, so one that is missing would show.
    eventually("the outage is filled in", || {
        let values = cluster.node.values("/v1/readings?device=thermostat-00003&metric=temperature");
        let step =
            |pair: &[Value]| (100.0 * (pair[1].as_f64().unwrap() - pair[0].as_f64().unwrap())).round() as i64;
        !cluster.node.readings(&format!("/v1/readings?device=thermostat-00003&from={back}")).is_empty()
            && values.as_array().unwrap().windows(2).all(|pair| [4, -3].contains(&step(pair)))
    });
    assert!(simulate.terminate().success());
}
