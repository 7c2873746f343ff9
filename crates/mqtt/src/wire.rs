//! One connection's socket and buffers.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use longhaul_daemon::Stream;
use rmqtt_codec::v5::DisconnectReasonCode as Code;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::Limits;
use crate::protocol::{Connect, Goodbye, Incoming, Protocol};

/// Reads start small, since most of thousands of devices send little, and grow with use.
const READ_BYTES: std::ops::Range<usize> = 256..64 << 10;
/// A connection whose reads are this small keeps no buffer while it waits.
const QUIET_READ_BYTES: usize = 1 << 10;
/// A connection needs a turn to hold more of one packet than this, and a CONNECT may not be larger.
const LARGE_BYTES: usize = 64 << 10;
/// A client that falls this far behind the slowest rate loses its turn, and its connection.
const LARGE_PATIENCE: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_A_SECOND: usize = 2048;

pub(crate) struct Wire {
    pub(crate) stream: Stream,
    pub(crate) input: BytesMut,
    pub(crate) output: BytesMut,
    read_bytes: usize,
    turns: Arc<Semaphore>,
    /// With when it was taken.
    turn: Option<Box<(OwnedSemaphorePermit, Instant)>>,
}

impl Wire {
    pub(crate) fn new(stream: Stream, turns: Arc<Semaphore>) -> Self {
        Self {
            stream,
            input: BytesMut::new(),
            output: BytesMut::new(),
            read_bytes: READ_BYTES.start,
            turns,
            turn: None,
        }
    }

    /// `false` once the client is gone. Call it only when no large packet that was read is still held.
    pub(crate) async fn fill(&mut self) -> bool {
        if self.input.len() > LARGE_BYTES {
            return Box::pin(self.fill_large()).await;
        }
        if self.turn.take().is_some() || (self.input.is_empty() && self.input.try_reclaim(4 * READ_BYTES.end))
        {
            // Let go of what a large packet needed.
            self.input = BytesMut::from(&self.input[..]);
        }
        self.read().await
    }

    async fn fill_large(&mut self) -> bool {
        if self.turn.is_none() {
            self.turn = self
                .turns
                .clone()
                .acquire_owned()
                .await
                .ok()
                .map(|permit| Box::new((permit, Instant::now())));
        }
        let earned = Duration::from_secs((self.input.len() / SLOWEST_BYTES_A_SECOND) as u64);
        let taken = self.turn.as_ref().map_or_else(Instant::now, |turn| turn.1);
        timeout_at(taken + LARGE_PATIENCE + earned, self.read()).await.unwrap_or(false)
    }

    async fn read(&mut self) -> bool {
        let read = poll_fn(|context| {
            self.input.reserve(self.read_bytes);
            // The codec makes room for all that a packet announces.
            let read = pin!(self.stream.read_buf(&mut (&mut self.input).limit(READ_BYTES.end))).poll(context);
            if read.is_pending() && self.input.is_empty() && self.read_bytes <= QUIET_READ_BYTES {
                self.input = BytesMut::new();
            }
            read
        });
        let read = read.await.unwrap_or(0);
        if read >= self.read_bytes {
            self.read_bytes = READ_BYTES.end.min(self.read_bytes * 2);
        }
        read > 0
    }

    /// `false` if the client is gone. It is safe to drop this halfway.
    pub(crate) async fn flush(&mut self) -> bool {
        // Not `write_all_buf`, whose vectored write costs more for the few bytes of an ack.
        while !self.output.is_empty() {
            let Ok(written @ 1..) = self.stream.write(&self.output).await else { return false };
            self.output.advance(written);
        }
        self.stream.flush().await.is_ok()
    }

    pub(crate) async fn read_connect(
        &mut self,
        limits: Limits,
    ) -> Result<Option<(Protocol, Connect)>, Goodbye> {
        let mut detected = None;
        while self.fill().await {
            let Some(mut protocol) = detected
                .take()
                .map_or_else(|| Protocol::detect(&mut self.input, limits), |known| Ok(Some(known)))?
            else {
                continue;
            };
            match protocol.decode(&mut self.input)? {
                Some((Incoming::Connect(connect), _)) => return Ok(Some((protocol, *connect))),
                _ if self.input.len() > LARGE_BYTES => {
                    return Err(Goodbye::new(
                        Code::PacketTooLarge,
                        format!("a CONNECT is over the limit of {LARGE_BYTES} bytes"),
                    ));
                }
                _ => detected = Some(protocol),
            }
        }
        Ok(None)
    }
}
