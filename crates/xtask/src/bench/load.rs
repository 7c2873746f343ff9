//! The load: trucks that each publish, at QoS 1 with a fixed number of messages in flight.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use longhaul_tests::{Device, Version, publish_packet};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(crate) const READINGS_A_MESSAGE: usize = 5;
const PUBACK_BYTES: usize = 4;
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// One truck's packets, made beforehand so that the clock runs on the server alone.
pub(crate) struct Truck {
    packets: Vec<u8>,
    /// Where each packet begins, and where the last ends.
    bounds: Vec<usize>,
    qos: u8,
}

/// One second of one truck: `seq` counts, and the other four values walk at random.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) truck: usize,
    pub(super) seq: usize,
    pub(super) ms: i64,
    pub(super) rpm: i64,
    pub(super) coolant: f64,
    pub(super) lat: f64,
    pub(super) lon: f64,
}

/// Makes a topic and a payload.
pub(super) type Encode = fn(Sample) -> (String, Vec<u8>);

pub(super) fn json(Sample { truck, seq, ms, rpm, coolant, lat, lon }: Sample) -> (String, Vec<u8>) {
    let payload =
        format!(r#"{{"ts":{ms},"seq":{seq},"rpm":{rpm},"coolant":{coolant},"lat":{lat},"lon":{lon}}}"#);
    (format!("sensors/truck-{truck}"), payload.into())
}

pub(crate) fn trucks(count: usize, messages_each: usize) -> Vec<Arc<Truck>> {
    trucks_until(count, messages_each, 0)
}

pub(crate) fn trucks_until(count: usize, messages_each: usize, seconds_ago: usize) -> Vec<Arc<Truck>> {
    trucks_as(count, messages_each, seconds_ago, 1, json)
}

pub(super) fn trucks_as(
    count: usize,
    messages_each: usize,
    seconds_ago: usize,
    qos: u8,
    encode: Encode,
) -> Vec<Arc<Truck>> {
    let truck = |number: usize| {
        let mut truck = Truck { packets: Vec::new(), bounds: vec![0], qos };
        for sample in samples(number, messages_each + seconds_ago).take(messages_each) {
            let (topic, payload) = encode(sample);
            truck.packets.extend(publish_packet(
                Version::V311,
                qos,
                packet_id(sample.seq),
                &topic,
                &payload,
                &[],
            ));
            truck.bounds.push(truck.packets.len());
        }
        Arc::new(truck)
    };
    (0..count).map(truck).collect()
}

/// One truck's last `seconds`.
pub(super) fn samples(truck: usize, seconds: usize) -> impl Iterator<Item = Sample> {
    let mut rng = Rng::with_seed(truck as u64);
    let (mut rpm, mut coolant, mut lat, mut lon) =
        (1500, 880, rng.i64(47_000_000..54_000_000), rng.i64(6_000_000..14_000_000));
    let first_ms = jiff::Timestamp::now().as_millisecond() - 1000 * seconds as i64 - rng.i64(0..1000);
    (0..seconds).map(move |seq| {
        (rpm, coolant, lat, lon) = (
            rpm + rng.i64(-40..=40),
            coolant + rng.i64(-1..=1),
            lat + rng.i64(-200..=200),
            lon + rng.i64(-200..=200),
        );
        Sample {
            truck,
            seq,
            ms: first_ms + 1000 * seq as i64,
            rpm,
            coolant: coolant as f64 / 10.0,
            lat: lat as f64 / 1e6,
            lon: lon as f64 / 1e6,
        }
    })
}

/// Publishes everything, and returns the time until the last PUBACK.
pub(crate) fn publish(address: &str, trucks: &[Arc<Truck>], in_flight: usize) -> Result<Duration> {
    let connect = |number| Device::connect(address, Version::V311, &format!("truck-{number}"), true).socket;
    let sockets: Vec<_> = (0..trucks.len()).map(connect).collect();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut drivers, start) = (tokio::task::JoinSet::new(), Instant::now());
        for (socket, truck) in sockets.into_iter().zip(trucks) {
            socket.set_nonblocking(true)?;
            drivers.spawn(drive(TcpStream::from_std(socket)?, truck.clone(), in_flight));
        }
        let results = tokio::time::timeout(TIME_LIMIT, drivers.join_all())
            .await
            .context("the server stopped acknowledging")?;
        results.into_iter().collect::<Result<()>>().map(|()| start.elapsed())
    })
}

async fn drive(mut socket: TcpStream, truck: Arc<Truck>, in_flight: usize) -> Result<()> {
    if truck.qos == 0 {
        // A ping's answer shows that the server has read them all.
        socket.write_all(&truck.packets).await.and(socket.write_all(&[0xc0, 0]).await)?;
        return Ok(socket.read_exact(&mut [0; 2]).await.map(drop)?);
    }
    let (total, mut sent, mut acknowledged) = (truck.bounds.len() - 1, 0, 0);
    let mut acks = Vec::with_capacity((in_flight + 1) * PUBACK_BYTES);
    while acknowledged < total {
        let until = total.min(acknowledged + in_flight);
        socket.write_all(&truck.packets[truck.bounds[sent]..truck.bounds[until]]).await?;
        sent = until;
        ensure!(socket.read_buf(&mut acks).await? > 0, "the server closed the connection");
        for ack in acks.chunks_exact(PUBACK_BYTES) {
            ensure!(
                ack[..2] == [0x40, 2] && ack[2..] == packet_id(acknowledged).to_be_bytes(),
                "not the next PUBACK: {ack:?}"
            );
            acknowledged += 1;
        }
        acks.drain(..acks.len() / PUBACK_BYTES * PUBACK_BYTES);
    }
    Ok(())
}

fn packet_id(seq: usize) -> u16 {
    (seq % usize::from(u16::MAX)) as u16 + 1
}
