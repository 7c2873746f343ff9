//! Taking readings from another broker, as its subscriber.
//!
//! The session there lasts, and a message is acknowledged only once it is synced here. So that broker keeps whatever
//! comes while the gateway is down or full, as far as its own limits allow.
//!
//! ```text
//! DIR/source   sealed "LHSF", version 1: every filter that the session has had
//! ```

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use longhaul_daemon::{ConfigError, read_password, split_addresses};
use longhaul_log::Disk;
use longhaul_log::sealed::Format;
use longhaul_mqtt::{Publish, PublishProperties, Reply, Stall, plain_publish, topic};
use longhaul_tls::{Own, Versions};
use parking_lot::Mutex;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{self, Filter, RetainForwardRule, SubscribeReasonCode};
use rumqttc::v5::{AsyncClient, Incoming, MqttOptions};
use rumqttc::{TlsConfiguration, Transport};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::Shared;
use crate::intake::{Feed, Sender, Ticket};
use crate::uplink::link::{client_options, pump};

/// Every filter that the session has ever had, so that those which the config has lost can be unsubscribed.
const FILTERS: Format = Format { magic: *b"LHSF", version: 1 };
/// How many messages the broker may send before the first is acknowledged. They share a sync.
const WINDOW: u16 = 4096;
const PARKED_BYTES: usize = 8 << 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long a gateway that stops goes on acknowledging.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceConfig {
    pub(crate) address: String,
    topics: Option<Vec<String>>,
    client_id: Option<String>,
    username: Option<String>,
    password_file: Option<PathBuf>,
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    #[serde(default)]
    allow_plaintext: bool,
}

pub(crate) struct Source {
    options: MqttOptions,
    filters: Vec<String>,
    stale_filters: Vec<String>,
    /// Why it is not subscribed.
    error: Mutex<Option<String>>,
}

/// One connection.
struct Subscriber<'a> {
    source: &'a Source,
    gateway: &'a Shared,
    client: AsyncClient,
    feed: Feed,
    parked: VecDeque<Publish>,
    parked_bytes: usize,
    stall: Option<Stall>,
    /// With the packet id that each is for.
    tickets: VecDeque<(u16, Ticket)>,
}

pub(crate) async fn run(gateway: Arc<Shared>, stop: CancellationToken) {
    let Some(source) = &gateway.source else { return };
    while let Err(error) = source.subscribe(&gateway, &stop).await {
        let error = error.to_string();
        if source.error.lock().replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!("cannot take readings from `source.address`: {error}");
        }
        if stop.run_until_cancelled(tokio::time::sleep(RETRY_PAUSE)).await.is_none() {
            return;
        }
    }
}

impl Source {
    pub(crate) fn new(
        config: &SourceConfig,
        gateway: &str,
        max_packet_bytes: u32,
    ) -> Result<Self, ConfigError> {
        let refuse = |key: &str, problem: &str| ConfigError::new(format_args!("source.{key}"), problem);
        let (host, port) = split_addresses("source.address", std::slice::from_ref(&config.address))
            .map_err(|_| refuse("address", "write it as \"host:port\""))?
            .remove(0);
        let filters = config.topics.clone().unwrap_or_else(|| vec!["#".into()]);
        for (place, filter) in filters.iter().enumerate() {
            if !topic::is_filter(filter) {
                return Err(refuse("topics", &format!("{filter:?} is no MQTT filter")));
            } else if let Some(other) = filters[..place].iter().find(|other| topic::overlap(other, filter)) {
                return Err(refuse(
                    "topics",
                    &format!("{other:?} and {filter:?} overlap, so messages would come twice"),
                ));
            }
        }
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let client_id = config.client_id.clone().unwrap_or_else(|| format!("longhaul-{gateway}"));
        let mut options = client_options(&client_id, &host, port, max_packet_bytes);
        options
            .set_clean_start(false)
            .set_session_expiry_interval(Some(u32::MAX))
            .set_manual_acks(true)
            .set_receive_maximum(Some(WINDOW))
            .set_outgoing_inflight_upper_limit(64);
        let own = config.cert.as_ref().zip(config.key.as_ref()).map(|(cert, key)| Own::new(cert, key));
        match (&config.ca, &config.username, &config.password_file) {
            _ if filters.is_empty() => return Err(refuse("topics", "name at least one filter")),
            _ if config.cert.is_some() != config.key.is_some() => {
                return Err(refuse("cert", "set both `cert` and `key`"));
            }
            (None, ..) if own.is_some() => {
                return Err(refuse("ca", "this key is required with `cert`: add it"));
            }
            (None, ..) if !is_loopback && !config.allow_plaintext => {
                return Err(refuse(
                    "address",
                    "it is beyond loopback: set `ca`, or on a closed network `allow_plaintext = true`",
                ));
            }
            (_, None, Some(_)) => {
                return Err(refuse("username", "this key is required with `password_file`: add it"));
            }
            (_, Some(name), file) => {
                let password =
                    file.as_ref().map(|file| read_password("source.password_file", file)).transpose()?;
                options.set_credentials(name, password.unwrap_or_default());
            }
            (_, None, None) => {}
        }
        if let Some(ca) = &config.ca {
            let tls = longhaul_tls::client_config(ca, own.as_ref(), Versions::Tls12And13);
            let tls = TlsConfiguration::Rustls(tls.map_err(|error| ConfigError::in_tls("source", error))?);
            options.set_transport(Transport::tls_with_config(tls));
        }
        Ok(Self {
            options,
            filters,
            stale_filters: Vec::new(),
            error: Mutex::new(Some("not connected yet".into())),
        })
    }

    pub(crate) fn remember_filters(&mut self, disk: &dyn Disk, file: &Path) {
        let known: BTreeSet<String> = FILTERS.load(disk, file).ok().flatten().unwrap_or_default();
        let all = BTreeSet::from_iter(known.iter().chain(&self.filters).cloned());
        if let Some(Err(error)) = (all != known).then(|| FILTERS.replace(disk, file, &all)) {
            tracing::warn!("cannot write {}: {error}", file.display());
        }
        self.stale_filters = known.into_iter().filter(|filter| !self.filters.contains(filter)).collect();
    }

    pub(crate) fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    /// A fresh client for each connection: the broker sends again whatever was not acknowledged.
    async fn subscribe(&self, gateway: &Shared, stop: &CancellationToken) -> Result<()> {
        // With room for a whole window of acks, so that this never waits for the socket while that waits for this.
        let (client, events) =
            AsyncClient::new(self.options.clone(), 2 * usize::from(WINDOW) + self.stale_filters.len());
        let (sender, mut packets) = mpsc::channel(64);
        let _socket = AbortOnDropHandle::new(tokio::spawn(pump(events, sender, Some)));
        let (feed, (parked, parked_bytes, stall, tickets)) =
            (Feed::new(gateway.intake.clone(), Sender::trusted(None)), Default::default());
        let mut own =
            Subscriber { source: self, gateway, client, feed, parked, parked_bytes, stall, tickets };
        loop {
            own.offer_parked()?;
            let (feed, next) = (&own.feed, own.tickets.front_mut());
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(reply) = async { Some(feed.reply(&mut next?.1).await) } => own.acknowledge(reply)?,
                () = feed.room(), if own.stall.is_some() => own.stall = None,
                packet = packets.recv(), if own.parked_bytes < PARKED_BYTES => {
                    own.take(packet.context("the connection ended")?.map_err(|error| anyhow!("{error}"))?)?;
                }
            }
        }
        // What is stored and not acknowledged would come again, and be a second reading if it has no time of its own.
        let finish = async {
            while let Some((_, ticket)) = own.tickets.front_mut() {
                let reply = own.feed.reply(ticket).await;
                own.acknowledge(reply)?;
            }
            own.client.try_disconnect()?;
            while packets.recv().await.is_some() {}
            anyhow::Ok(())
        };
        let _ = tokio::time::timeout(GRACE, finish).await;
        Ok(())
    }
}

impl Subscriber<'_> {
    fn take(&mut self, packet: Incoming) -> Result<()> {
        match packet {
            Incoming::ConnAck(_) => {
                let filter = |path: &String| Filter {
                    retain_forward_rule: RetainForwardRule::Never,
                    ..Filter::new(path, QoS::AtLeastOnce)
                };
                self.client.try_subscribe_many(self.source.filters.iter().map(filter))?;
                for stale in &self.source.stale_filters {
                    self.client.try_unsubscribe(stale)?;
                }
            }
            Incoming::SubAck(ack) => {
                let mut answers = self.source.filters.iter().zip(ack.return_codes);
                if let Some((filter, code)) =
                    answers.find(|(_, code)| !matches!(code, SubscribeReasonCode::Success(_)))
                {
                    bail!(
                        "the broker refuses {filter:?} with {code:?}: name what it allows in `source.topics`"
                    );
                }
                self.source.error.lock().take();
                tracing::info!("subscribed at `source.address`");
            }
            Incoming::Publish(publish) => {
                let user = publish.properties.into_iter().flat_map(|properties| properties.user_properties);
                let user_properties = user.map(|(name, value)| (name.into(), value.into())).collect();
                let publish = Publish {
                    packet_id: publish.pkid.try_into().ok(),
                    properties: Some(PublishProperties { user_properties, ..PublishProperties::default() }),
                    ..plain_publish(
                        publish.topic.try_into().unwrap_or_default(),
                        publish.payload,
                        longhaul_mqtt::QoS::AtLeastOnce,
                        publish.retain,
                    )
                };
                self.parked_bytes += bytes_of(&publish);
                // With no ack to keep in order, it need not wait out an outage.
                if publish.packet_id.is_none() && self.stall == Some(Stall::Full) {
                    self.stall = None;
                    self.parked.push_front(publish);
                } else {
                    self.parked.push_back(publish);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn offer_parked(&mut self) -> Result<()> {
        while let Some(publish) = self.parked.front().filter(|_| self.stall.is_none()) {
            // The flag marks only a replay of what was published before, which is no new reading.
            let taken = match if publish.retain { Ok(Default::default()) } else { self.feed.take(publish) } {
                Ok(taken) => taken,
                Err(stall) => {
                    self.stall = Some(stall);
                    break;
                }
            };
            match taken.notice {
                Some(notice) if notice.is_retained => _ = self.gateway.publish_notice(*notice),
                Some(notice) => {
                    self.client.try_publish(notice.topic, QoS::AtMostOnce, false, notice.payload)?
                }
                None => {}
            }
            self.tickets.extend(publish.packet_id.map(|id| (id.get(), taken.ticket)));
            self.parked_bytes -= bytes_of(publish);
            self.parked.pop_front();
        }
        Ok(())
    }

    /// Answers the oldest ticket. Its readings are synced, so the broker may let go of them.
    fn acknowledge(&mut self, reply: Reply) -> Result<()> {
        let Some((pkid, _)) = self.tickets.pop_front() else { return Ok(()) };
        if let Reply::Close(reason) = reply {
            bail!(reason);
        }
        Ok(self.client.try_ack(&v5::Publish { qos: QoS::AtLeastOnce, pkid, ..v5::Publish::default() })?)
    }
}

fn bytes_of(publish: &Publish) -> usize {
    size_of::<Publish>() + publish.topic.len() + publish.payload.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_filters() {
        let golden = hex::decode("4c48534601050000000103612f23aa468f5b").unwrap();
        assert_eq!(FILTERS.unseal::<BTreeSet<String>>(&golden).unwrap(), ["a/#".into()].into());
    }
}
