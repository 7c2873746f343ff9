//! Handing the queue to a gateway, over MQTT 5.

use core::convert::Infallible;
use core::ops::RangeInclusive;

use embassy_futures::select::{Either, select};
use embassy_time::{Instant, Timer, with_timeout};
use embedded_io_async::{Read, Write};
use embedded_storage::nor_flash::NorFlash;
use longhaul_core::Timestamp;
use longhaul_core::frame::{FRAME_TOPIC, TIME_TOPIC, Writer, checksum, read_time};
use minimq::{Buffers, ConfigBuilder, Connection, PeerError, PubError, Publication, QoS, Session};

use crate::outbox::{FRAME_BYTES, Message, Outbox};
use crate::{Device, Event, Link, LinkError, MAX_NAME_BYTES, Sensor};

const BACKOFF_MS: RangeInclusive<u32> = 1000..=30_000;
const TOPIC_BYTES: usize = FRAME_TOPIC.len() + MAX_NAME_BYTES;
/// A gateway sends only acks and the time.
const RECEIVE_BYTES: usize = 128;
/// minimq keeps room for a CONNECT beside the message in flight.
const SEND_BYTES: usize = FRAME_BYTES + TOPIC_BYTES + MAX_NAME_BYTES + 96;

impl<F: NorFlash, S: Sensor> Device<'_, F, S> {
    /// Sends what is queued for ever, and connects again whenever that fails.
    pub async fn forward(&self, link: &mut impl Link) -> ! {
        let mut backoff_ms = *BACKOFF_MS.start();
        loop {
            let Err(error) = self.converse(link, &mut backoff_ms).await;
            (self.observer)(Event::Disconnected(error));
            // Names differ, so a fleet that lost its gateway together does not return together.
            let noise = checksum(
                &(Instant::now().as_ticks() ^ u64::from(checksum(self.name.as_bytes()))).to_le_bytes(),
            );
            Timer::after_millis((backoff_ms - noise % (backoff_ms / 2)).into()).await;
            backoff_ms = (2 * backoff_ms).min(*BACKOFF_MS.end());
        }
    }

    async fn converse(&self, link: &mut impl Link, backoff_ms: &mut u32) -> Result<Infallible, LinkError> {
        let (mut receive, mut send, mut frame, mut topic) =
            ([0; RECEIVE_BYTES], [0; SEND_BYTES], [0; FRAME_BYTES], [0; TOPIC_BYTES]);
        let topic = self.topic(&mut topic).ok_or(crate::Error::Name)?;
        // The queue is the only state, so each session is new. There are no pings: their timer would drop a
        // read that embedded-tls cannot resume, and a dead link shows at the next message.
        let config = ConfigBuilder::new(Buffers::new(&mut receive, &mut send)).keepalive_interval(0);
        let mut session = Session::new(config.client_id(self.name).map_err(|_| crate::Error::Name)?);
        let stream = with_timeout(self.patience, link.open()).await??;
        let mut connection = with_timeout(self.patience, session.connect(stream)).await??;
        let (mut outbox, mut has_answered) = (Outbox::new(), false);
        loop {
            self.has_news.reset();
            let next = outbox.next(&mut self.queue.borrow_mut(), Instant::now().as_millis(), &mut frame)?;
            let Some(message) = next else {
                *backoff_ms = *BACKOFF_MS.start();
                let wake_at = Instant::from_millis(outbox.wake_at_ms(&mut self.queue.borrow_mut()));
                if let Either::First(()) = select(self.has_news.wait(), Timer::at(wake_at)).await {
                    Timer::after(self.linger).await;
                }
                continue;
            };
            let asks_time = matches!(message, Message::AskTime { .. });
            let publication =
                Publication::bytes(if asks_time { TIME_TOPIC } else { topic }, &frame[..message.bytes()]);
            let answer = with_timeout(self.patience, exchange(&mut connection, publication)).await??;
            // Every connection opens with this question. Any broker would acknowledge frames and drop them,
            // but only a gateway answers it.
            let time = if asks_time { answer.ok_or(LinkError::Protocol)? } else { None };
            outbox.acknowledged(&mut self.queue.borrow_mut(), message, time, Instant::now().as_millis())?;
            if !core::mem::replace(&mut has_answered, true) {
                (self.observer)(Event::Connected);
            }
            if let Message::Oldest(batch) = message {
                *backoff_ms = *BACKOFF_MS.start();
                (self.observer)(Event::Delivered(batch.samples));
            } else if self.queue.borrow().booted_at().is_none() && asks_time && time.is_none() {
                (self.observer)(Event::NoTime);
            }
        }
    }

    fn topic<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b str> {
        let mut out = Writer::new(buffer);
        out.put_bytes(FRAME_TOPIC.as_bytes()).and(out.put_bytes(self.name.as_bytes()))?;
        str::from_utf8(out.finish()).ok()
    }
}

/// Returns after a PUBACK that says success, with the answer about the time if one came before it.
async fn exchange(
    connection: &mut Connection<'_, '_, impl Read + Write>,
    publication: Publication<'_, &[u8]>,
) -> Result<Option<Option<Timestamp>>, LinkError> {
    let sent = match connection.publish(publication.qos(QoS::AtLeastOnce)).await {
        Ok(Some(sent)) => sent,
        Err(PubError::Session(error)) => return Err(error.into()),
        _ => return Err(LinkError::Protocol),
    };
    let mut answer = None;
    while !connection.is_complete(&sent) {
        if let Some(inbound) = connection.poll().await?.filter(|inbound| inbound.topic() == TIME_TOPIC) {
            answer = read_time(inbound.payload()).ok();
        }
    }
    Ok(answer)
}

impl From<embassy_time::TimeoutError> for LinkError {
    fn from(_: embassy_time::TimeoutError) -> Self {
        Self::Timeout
    }
}

impl<E: embedded_io_async::Error> From<minimq::Error<E>> for LinkError {
    fn from(error: minimq::Error<E>) -> Self {
        match error {
            minimq::Error::Transport(error) => Self::Network(error.kind()),
            minimq::Error::Disconnected | minimq::Error::WriteZero => Self::Closed,
            minimq::Error::Peer(PeerError::Rejected(code)) => Self::Refused(code.into()),
            _ => Self::Protocol,
        }
    }
}
