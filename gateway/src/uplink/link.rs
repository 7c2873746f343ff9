//! One MQTT connection to one node.

use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use longhaul_codec::greeting::{self, GREETING_TOPIC, Greeting, HEALTH_TOPIC, Health, Welcome};
use longhaul_codec::uplink::{BATCH_TOPIC, MAX_PACKET_BYTES, Receipt};
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::ConnectReturnCode;
use rumqttc::v5::{AsyncClient, ConnectionError, Event, EventLoop, Incoming, MqttOptions};
use rumqttc::{NetworkOptions, TlsConfiguration, Transport};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

const CONNECT_TIMEOUT_SECONDS: u64 = 10;
/// Heartbeats find a dead link. MQTT's pings would queue behind a batch on a thin one, and end it.
const KEEP_ALIVE: Duration = Duration::from_secs(3600);
/// An enrolment waits for the cluster to agree.
const WELCOME_TIMEOUT: Duration = Duration::from_secs(15);
const QUEUE_PACKETS: usize = 16;

/// A fresh client for each connection, at QoS 0: only receipts count, so rumqttc has nothing to keep.
pub(crate) struct Link {
    client: AsyncClient,
    packets: mpsc::Receiver<Result<Bytes, ConnectionError>>,
    _socket: AbortOnDropHandle<()>,
}

impl Link {
    pub(crate) async fn open(
        name: &str,
        host: &str,
        port: u16,
        tls: &TlsConfiguration,
    ) -> anyhow::Result<Self> {
        let (client, events) = AsyncClient::new(options(name, host, port, tls), QUEUE_PACKETS);
        let (sender, packets) = mpsc::channel(QUEUE_PACKETS);
        let mut link = Self {
            client,
            packets,
            _socket: AbortOnDropHandle::new(tokio::spawn(pump(events, sender, payload_of))),
        };
        link.next_packet().await.map(|_| link)
    }

    pub(crate) async fn greet(&mut self, greeting: &Greeting) -> anyhow::Result<Welcome> {
        self.publish(GREETING_TOPIC, greeting::encode(greeting)).await;
        let answer = tokio::time::timeout(WELCOME_TIMEOUT, self.next_packet())
            .await
            .context("the node sent no answer in time")??;
        greeting::decode::<Result<Welcome, String>>(&answer)?.map_err(anyhow::Error::msg)
    }

    pub(super) async fn send(&self, batch: Vec<u8>) {
        self.publish(BATCH_TOPIC, batch).await;
    }

    pub(super) async fn report(&self, health: &Health) {
        self.publish(HEALTH_TOPIC, greeting::encode(health)).await;
    }

    pub(super) async fn receipt(&mut self) -> anyhow::Result<Receipt> {
        Ok(Receipt::decode(&self.next_packet().await?)?)
    }

    /// If the connection has ended, the next packet says why.
    async fn publish(&self, topic: &str, payload: Vec<u8>) {
        let _ = self.client.publish(topic, QoS::AtMostOnce, false, payload).await;
    }

    async fn next_packet(&mut self) -> anyhow::Result<Bytes> {
        self.packets.recv().await.context("the connection ended")?.map_err(|error| anyhow!(explain(&error)))
    }
}

fn explain(error: &ConnectionError) -> String {
    let text = error.to_string();
    match error {
        ConnectionError::ConnectionRefused(ConnectReturnCode::NotAuthorized) => {
            "the cluster has revoked this gateway, or the certificate is no gateway's. Enroll it with a token from `longhaul gateway add`".into()
        }
        // rumqttc gives rustls's errors only as text.
        _ if text.contains("certificate expired") => {
            format!("{text}. If this board's clock is ahead, set it. Otherwise the node needs a new certificate")
        }
        _ if text.contains("certificate not valid for name") => format!("{text}. Dial the node by one of those names"),
        _ if text.contains("corrupt message") || text.contains("close_notify") => {
            "the other end broke off. If that persists, check that this is a node's MQTT port".into()
        }
        _ if text.contains("certificate") || text.contains("alert") => {
            format!("{text}. Check that the CA and the certificate under `[uplink]` are this cluster's")
        }
        ConnectionError::Io(_) | ConnectionError::Timeout(_) => format!("{text}. Check the network, that the node runs, and its address"),
        _ => text,
    }
}

/// What each of the gateway's MQTT clients begins with.
pub(crate) fn client_options(client_id: &str, host: &str, port: u16, max_packet_bytes: u32) -> MqttOptions {
    let (mut options, mut network) = (MqttOptions::new(client_id, host, port), NetworkOptions::new());
    network.set_tcp_nodelay(true);
    options.set_network_options(network).set_max_packet_size(Some(max_packet_bytes));
    options
}

fn options(name: &str, host: &str, port: u16, tls: &TlsConfiguration) -> MqttOptions {
    let mut options = client_options(name, host, port, MAX_PACKET_BYTES);
    options
        .set_transport(Transport::tls_with_config(tls.clone()))
        .set_connection_timeout(CONNECT_TIMEOUT_SECONDS)
        .set_keep_alive(KEEP_ALIVE)
        // By default it allocates room for 65,535 publishes.
        .set_outgoing_inflight_upper_limit(QUEUE_PACKETS as u16);
    options
}

/// Passes on what `pick` makes of each packet that comes, and at last the error. Polling rumqttc is not safe to cancel.
pub(crate) async fn pump<T>(
    mut events: EventLoop,
    sender: mpsc::Sender<Result<T, ConnectionError>>,
    pick: fn(Incoming) -> Option<T>,
) {
    loop {
        let packet = match events.poll().await {
            Ok(Event::Incoming(packet)) => pick(packet).map(Ok),
            Ok(Event::Outgoing(_)) => None,
            Err(error) => Some(Err(error)),
        };
        let Some(packet) = packet else { continue };
        let has_ended = packet.is_err();
        if sender.send(packet).await.is_err() || has_ended {
            return;
        }
    }
}

/// An empty one stands for the CONNACK.
fn payload_of(packet: Incoming) -> Option<Bytes> {
    match packet {
        Incoming::ConnAck(_) => Some(Bytes::new()),
        Incoming::Publish(publish) => Some(publish.payload),
        _ => None,
    }
}
