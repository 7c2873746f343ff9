//! Trucks that publish as fast as a broker lets them, each on a connection of its own.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Device, PATIENCE, Version, connect_packet, publish_packet};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::sample::{self, Encode, READINGS_A_MESSAGE};

const PUBACK_BYTES: usize = 4;
const TIME_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) devices: usize,
    /// Unacknowledged messages for each device.
    pub(crate) in_flight: usize,
    pub(crate) messages_each: usize,
}

/// All packets, made beforehand so that the clock runs on the server alone.
pub(crate) struct Trucks {
    pub(crate) shape: Shape,
    qos: u8,
    each: Vec<Arc<Packets>>,
}

struct Packets {
    bytes: Vec<u8>,
    /// Where each packet begins, and where the last ends.
    bounds: Vec<usize>,
}

/// A connection on which acks must come in order.
pub(super) struct Publisher<S = TcpStream> {
    pub(super) socket: S,
    pub(super) acknowledged: usize,
    unread: Vec<u8>,
}

impl Shape {
    pub(crate) fn messages(self) -> usize {
        self.devices * self.messages_each
    }

    pub(crate) fn readings(self) -> usize {
        self.messages() * READINGS_A_MESSAGE
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} trucks × {} in flight", self.devices, self.in_flight)
    }
}

impl Trucks {
    /// JSON at QoS 1, up to now.
    pub(crate) fn new(shape: Shape) -> Self {
        Self::until(shape, 0)
    }

    pub(crate) fn until(shape: Shape, seconds_ago: usize) -> Self {
        Self::encoded(shape, seconds_ago, 1, sample::json)
    }

    pub(super) fn encoded(shape: Shape, seconds_ago: usize, qos: u8, encode: Encode) -> Self {
        let from_ms = sample::seconds_ago(seconds_ago + shape.messages_each);
        let packets = |truck: usize| {
            let mut packets = Packets { bytes: Vec::new(), bounds: vec![0] };
            for sample in sample::walk(truck, from_ms).take(shape.messages_each) {
                packets.bytes.extend(packet(qos, sample.seq, encode(sample)));
                packets.bounds.push(packets.bytes.len());
            }
            Arc::new(packets)
        };
        Self { shape, qos, each: (0..shape.devices).map(packets).collect() }
    }

    /// Publishes everything, and returns the time until the last PUBACK.
    pub(crate) fn publish(&self, address: &str) -> Result<Duration> {
        self.publish_through(async |client_id| Publisher::connect(address, client_id))
    }

    /// The handshakes come before the clock starts.
    pub(super) fn publish_over_tls(&self, address: &str, tls: &TlsConnector) -> Result<Duration> {
        self.publish_through(async |client_id| {
            tokio::time::timeout(PATIENCE, Publisher::connect_over_tls(address, tls, client_id)).await?
        })
    }

    fn publish_through<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        connect: impl AsyncFn(&str) -> Result<Publisher<S>>,
    ) -> Result<Duration> {
        block_on(async {
            let mut publishers = Vec::new();
            for truck in 0..self.shape.devices {
                publishers.push(connect(&format!("truck-{truck}")).await?);
            }
            let (mut drives, start) = (JoinSet::new(), Instant::now());
            for (publisher, packets) in publishers.into_iter().zip(&self.each) {
                drives.spawn(publisher.drive(packets.clone(), self.qos, self.shape.in_flight));
            }
            let results = tokio::time::timeout(TIME_LIMIT, drives.join_all()).await;
            let results = results.context("the server stopped acknowledging")?;
            results.into_iter().collect::<Result<()>>().map(|()| start.elapsed())
        })
    }
}

impl Publisher {
    pub(super) fn connect(address: &str, client_id: &str) -> Result<Self> {
        let socket = Device::try_connect(address, None, Version::V311, client_id, true)?.socket;
        socket.set_nonblocking(true)?;
        Ok(Self::new(TcpStream::from_std(socket)?))
    }
}

impl Publisher<TlsStream<TcpStream>> {
    async fn connect_over_tls(address: &str, tls: &TlsConnector, client_id: &str) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let mut publisher = Self::new(tls.connect(socket.peer_addr()?.ip().into(), socket).await?);
        publisher.send(&connect_packet(Version::V311, (client_id, true), None)).await?;
        let connack = publisher.socket.read_u32().await?.to_be_bytes();
        ensure!(connack == [0x20, 2, 0, 0], "{client_id} is refused: {connack:?}");
        Ok(publisher)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Publisher<S> {
    fn new(socket: S) -> Self {
        Self { socket, acknowledged: 0, unread: Vec::with_capacity(4096) }
    }

    /// TLS keeps back what the socket had no room for, until it is flushed.
    async fn send(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        self.socket.write_all(bytes).await?;
        self.socket.flush().await
    }

    async fn drive(mut self, packets: Arc<Packets>, qos: u8, in_flight: usize) -> Result<()> {
        if qos == 0 {
            // A ping's answer shows that the server has read them all.
            self.send(&packets.bytes).await.and(self.send(&[0xc0, 0]).await)?;
            return Ok(self.socket.read_exact(&mut [0; 2]).await.map(drop)?);
        }
        let (total, mut sent) = (packets.bounds.len() - 1, 0);
        while self.acknowledged < total {
            let until = total.min(self.acknowledged + in_flight);
            self.send(&packets.bytes[packets.bounds[sent]..packets.bounds[until]]).await?;
            sent = until;
            self.read_acks().await?;
        }
        Ok(())
    }

    /// Those that one read brings.
    pub(super) async fn read_acks(&mut self) -> Result<()> {
        ensure!(self.socket.read_buf(&mut self.unread).await? > 0, "the server closed the connection");
        let (acks, _) = self.unread.as_chunks::<PUBACK_BYTES>();
        for ack in acks {
            let [high, low] = packet_id(self.acknowledged).to_be_bytes();
            ensure!(*ack == [0x40, 2, high, low], "not the next PUBACK: {ack:?}");
            self.acknowledged += 1;
        }
        self.unread.drain(..acks.len() * PUBACK_BYTES);
        Ok(())
    }
}

/// A connection's PUBLISH of this number.
pub(super) fn packet(qos: u8, number: usize, (topic, payload): (String, Vec<u8>)) -> Vec<u8> {
    publish_packet(Version::V311, qos, packet_id(number), &topic, &payload, &[])
}

/// On this thread alone, which leaves the other cores to the servers.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn packet_id(number: usize) -> u16 {
    (number % usize::from(u16::MAX)) as u16 + 1
}
