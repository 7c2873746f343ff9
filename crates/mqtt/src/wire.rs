//! One connection's socket and buffers.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::buf::Chain;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use longhaul_daemon::Stream;
use rmqtt_codec::v5::DisconnectReasonCode as Code;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::PollSemaphore;

use crate::Limits;
use crate::incoming::{Connect, Incoming};
use crate::protocol::{Goodbye, Protocol};

/// Reads start small, since most of thousands of devices send little, and grow with use.
const READ_BYTES: std::ops::Range<usize> = 256..64 << 10;
/// A connection whose reads are this small keeps no buffer while it waits.
const QUIET_READ_BYTES: usize = 1 << 10;
/// A connection needs a turn to hold more of one packet than this, and a CONNECT may not be larger.
const LARGE_BYTES: usize = 64 << 10;
/// A client that falls this far behind the slowest rate loses its turn, and its connection.
const LARGE_PATIENCE: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_A_SECOND: usize = 2048;
/// A client that leaves this many bytes of answers unread is not read from either.
const UNSENT_ANSWER_BYTES: usize = 64 << 10;

pub(crate) struct Wire {
    pub(crate) stream: Stream,
    pub(crate) input: BytesMut,
    pub(crate) output: BytesMut,
    /// Packets, and the payload of the last if that is shared. They go before the output.
    deliveries: Option<Box<Chain<Bytes, Bytes>>>,
    /// Whether TLS may still hold some of the output.
    is_flushing: bool,
    read_bytes: usize,
    turns: Arc<Semaphore>,
    turn: Option<Box<Turn>>,
}

enum Turn {
    Awaited(PollSemaphore),
    Held { _permit: OwnedSemaphorePermit, since: Instant, deadline: Pin<Box<Sleep>> },
}

pub(crate) enum Transfer {
    Received,
    Sent,
    ClientLeft,
    CannotSend,
}

impl Wire {
    pub(crate) fn new(stream: Stream, turns: Arc<Semaphore>) -> Self {
        let (input, output, deliveries, is_flushing, turn) = Default::default();
        Self { stream, input, output, deliveries, is_flushing, read_bytes: READ_BYTES.start, turns, turn }
    }

    pub(crate) fn is_sending(&self) -> bool {
        self.is_flushing || !self.output.is_empty()
    }

    /// Only while nothing is being sent.
    pub(crate) fn add_deliveries(&mut self, packets: Chain<Bytes, Bytes>) {
        (self.deliveries, self.is_flushing) = (Some(Box::new(packets)), true);
    }

    /// Sends and reads at once, so that a client that is slow to read is still heard. Let it read only when no
    /// large packet that was read is still held.
    pub(crate) fn poll_transfer(&mut self, context: &mut Context<'_>, may_read: bool) -> Poll<Transfer> {
        if self.is_sending()
            && let Poll::Ready(is_sent) = self.poll_flush(context)
        {
            return Poll::Ready(if is_sent { Transfer::Sent } else { Transfer::CannotSend });
        } else if !may_read || self.output.len() > UNSENT_ANSWER_BYTES {
            return Poll::Pending;
        }
        self.poll_fill(context).map(|more| if more { Transfer::Received } else { Transfer::ClientLeft })
    }

    /// `false` if the client is gone, and then the output is dropped.
    pub(crate) fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        self.is_flushing = true;
        let mut is_sent = true;
        if let Some(deliveries) = &mut self.deliveries {
            is_sent = ready!(poll_write_all(&mut self.stream, context, deliveries));
            self.deliveries = None;
        }
        is_sent = is_sent
            && ready!(poll_write_all(&mut self.stream, context, &mut self.output))
            && ready!(Pin::new(&mut self.stream).poll_flush(context)).is_ok();
        self.output.clear();
        self.is_flushing = false;
        Poll::Ready(is_sent)
    }

    /// `false` once the client is gone.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        if self.input.len() > LARGE_BYTES {
            if !ready!(self.poll_turn(context)) {
                return Poll::Ready(false);
            }
        } else if self.turn.take().is_some()
            || (self.input.is_empty() && self.input.try_reclaim(4 * READ_BYTES.end))
        {
            // Let go of what a large packet needed.
            self.input = BytesMut::from(&self.input[..]);
        }
        self.input.reserve(self.read_bytes);
        let read = pin!(self.stream.read_buf(&mut (&mut self.input).limit(READ_BYTES.end))).poll(context);
        if read.is_pending() && self.input.is_empty() && self.read_bytes <= QUIET_READ_BYTES {
            self.input = BytesMut::new();
        }
        let read = ready!(read).unwrap_or(0);
        if read >= self.read_bytes {
            self.read_bytes = READ_BYTES.end.min(self.read_bytes * 2);
        }
        Poll::Ready(read > 0)
    }

    /// `false` once the client has been too slow.
    fn poll_turn(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        let turn =
            self.turn.get_or_insert_with(|| Box::new(Turn::Awaited(PollSemaphore::new(self.turns.clone()))));
        loop {
            match &mut **turn {
                Turn::Awaited(turns) => {
                    let Some(_permit) = ready!(turns.poll_acquire(context)) else {
                        return Poll::Ready(false);
                    };
                    **turn = Turn::Held {
                        _permit,
                        since: Instant::now(),
                        deadline: Box::pin(sleep(LARGE_PATIENCE)),
                    };
                }
                Turn::Held { since, deadline, .. } => {
                    let earned = Duration::from_secs((self.input.len() / SLOWEST_BYTES_A_SECOND) as u64);
                    deadline.as_mut().reset(*since + LARGE_PATIENCE + earned);
                    return Poll::Ready(deadline.as_mut().poll(context).is_pending());
                }
            }
        }
    }

    /// `protocol` is left as the client's, as far as that is known.
    pub(crate) async fn read_connect(
        &mut self,
        protocol: &mut Protocol,
        limits: Limits,
    ) -> Result<Option<Connect>, Goodbye> {
        let mut is_detected = false;
        while poll_fn(|context| self.poll_fill(context)).await {
            if !is_detected {
                let Some(detected) = Protocol::detect(&mut self.input, limits)? else { continue };
                (*protocol, is_detected) = (detected, true);
            }
            if let Some((Incoming::Connect(connect), _)) = protocol.decode(&mut self.input)? {
                return Ok(Some(*connect));
            } else if self.input.len() > LARGE_BYTES {
                let problem = format!("a CONNECT is over the limit of {LARGE_BYTES} bytes");
                return Err(Goodbye::new(Code::PacketTooLarge, problem));
            }
        }
        Ok(None)
    }
}

/// Not a vectored write, which costs more for the few bytes of an ack.
fn poll_write_all(stream: &mut Stream, context: &mut Context<'_>, bytes: &mut impl Buf) -> Poll<bool> {
    while bytes.has_remaining()
        && let Ok(written @ 1..) = ready!(Pin::new(&mut *stream).poll_write(context, bytes.chunk()))
    {
        bytes.advance(written);
    }
    Poll::Ready(!bytes.has_remaining())
}
