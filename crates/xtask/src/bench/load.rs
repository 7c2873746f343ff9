//! The load: trucks that each publish at QoS 1, with a fixed number of messages in flight.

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
}

/// A message a second from each truck: `seq` counts, and the other four values walk at random.
pub(crate) fn trucks(count: usize, messages_each: usize) -> Vec<Arc<Truck>> {
    trucks_until(count, messages_each, 0)
}

pub(crate) fn trucks_until(count: usize, messages_each: usize, seconds_ago: usize) -> Vec<Arc<Truck>> {
    let start_ms = jiff::Timestamp::now().as_millisecond() - 1000 * (messages_each + seconds_ago) as i64;
    let truck = |number: usize| {
        let (rng, topic) = (&mut Rng::with_seed(number as u64), format!("sensors/truck-{number}"));
        let (mut rpm, mut coolant, mut lat, mut lon) =
            (1500, 880, rng.i64(47_000_000..54_000_000), rng.i64(6_000_000..14_000_000));
        let (mut truck, first_ms) =
            (Truck { packets: Vec::new(), bounds: vec![0] }, start_ms - rng.i64(0..1000));
        for seq in 0..messages_each {
            (rpm, coolant, lat, lon) = (
                rpm + rng.i64(-40..=40),
                coolant + rng.i64(-1..=1),
                lat + rng.i64(-200..=200),
                lon + rng.i64(-200..=200),
            );
            let (ts, coolant, lat, lon) =
                (first_ms + 1000 * seq as i64, coolant as f64 / 10.0, lat as f64 / 1e6, lon as f64 / 1e6);
            let payload = format!(
                r#"{{"ts":{ts},"seq":{seq},"rpm":{rpm},"coolant":{coolant},"lat":{lat},"lon":{lon}}}"#
            );
            truck.packets.extend(publish_packet(
                Version::V311,
                1,
                packet_id(seq),
                &topic,
                payload.as_bytes(),
                &[],
            ));
            truck.bounds.push(truck.packets.len());
        }
        Arc::new(truck)
    };
    (0..count).map(truck).collect()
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
