//! Calls between nodes over mutual TLS 1.3, many at a time on one connection.
//!
//! ```text
//! hello   "LHRG" | oldest and newest protocol version that the sender speaks (u16 BE each)
//! frame   length (u32 BE) | id of the call (u64 BE) | 1 for an error in words, else 0 | message
//! ```
//!
//! Both sides open with a hello, and go on in the newest version that they share. A release speaks its own
//! and the one before, so that nodes can be upgraded one at a time. The server sends an empty frame with
//! id 0 every two seconds, so that a client can tell a slow answer from a dead link.

mod client;
mod server;

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use longhaul_core::Timestamp;
use longhaul_log::{Disk, RealDisk};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::{Host, Lane};
pub use client::Dialer;
pub use server::{Caller, serve};

const MAGIC: &[u8; 4] = b"LHRG";
const VERSIONS: RangeInclusive<u16> = 1..=1;
const MAX_MESSAGE_BYTES: usize = 256 << 20;
const HEADER_BYTES: usize = 13;
const QUEUE_FRAMES: usize = 1024;
const BUFFER_BYTES: usize = 64 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(2);

type Frame = (u64, Result<Bytes, String>);

/// The machine itself. Without a dialer, the node stays alone.
pub struct RealHost(pub Option<Dialer>);

#[async_trait]
impl Host for RealHost {
    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(RealDisk)
    }

    fn clocks(&self) -> (Timestamp, i64) {
        longhaul_backend::system_clocks()
    }

    fn run_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(job);
    }

    async fn call(
        &self,
        address: &str,
        name: Option<&str>,
        lane: Lane,
        message: Bytes,
    ) -> Result<Bytes, String> {
        self.0.as_ref().ok_or("this node's config has no `[ring]`")?.call(address, name, lane, message).await
    }
}

async fn shake_hands(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    own: RangeInclusive<u16>,
) -> io::Result<u16> {
    stream.write_all(&[&MAGIC[..], &own.start().to_be_bytes(), &own.end().to_be_bytes()].concat()).await?;
    stream.flush().await?;
    if stream.read_u32().await?.to_be_bytes() != *MAGIC {
        return Err(io::Error::other("this is not a node's ring port"));
    }
    let other = stream.read_u16().await?..=stream.read_u16().await?;
    let newest = *own.end().min(other.end());
    (own.contains(&newest) && other.contains(&newest)).then_some(newest).ok_or_else(|| {
        io::Error::other(format!(
            "it speaks the protocol versions {other:?}, and this node {own:?}: upgrade one release at a time"
        ))
    })
}

/// Writes frames until the queue closes. Those that wait together share one write.
async fn write_frames<T>(
    mut writer: impl AsyncWrite + Unpin,
    mut queue: mpsc::Receiver<T>,
    frame_of: impl Fn(T) -> Option<Frame>,
) -> io::Result<()> {
    let (mut frames, mut buffer) = (Vec::new(), Vec::new());
    while queue.recv_many(&mut frames, QUEUE_FRAMES).await > 0 {
        for (id, content) in frames.drain(..).filter_map(&frame_of) {
            let content = content.and_then(check_size);
            let (is_error, message) = (content.is_err(), content.unwrap_or_else(Bytes::from));
            buffer.put_u32(message.len() as u32);
            buffer.put_u64(id);
            buffer.put_u8(is_error.into());
            if buffer.len() + message.len() <= BUFFER_BYTES {
                buffer.extend_from_slice(&message);
            } else {
                writer.write_all(&buffer).await?;
                writer.write_all(&message).await?;
                buffer.clear();
            }
        }
        writer.write_all(&buffer).await?;
        writer.flush().await?;
        buffer.clear();
    }
    Ok(())
}

fn check_size(message: Bytes) -> Result<Bytes, String> {
    if message.len() <= MAX_MESSAGE_BYTES {
        Ok(message)
    } else {
        Err(format!("a message is over the limit of {MAX_MESSAGE_BYTES} bytes"))
    }
}

/// `patience` is for each read, however large the frame.
async fn read_frame(
    reader: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
    max_bytes: usize,
    patience: Option<Duration>,
) -> io::Result<Frame> {
    loop {
        let len = buffer.first_chunk().map_or(0, |len| u32::from_be_bytes(*len) as usize);
        if len > max_bytes {
            return Err(io::Error::other(format!("a message is over the limit of {max_bytes} bytes")));
        } else if buffer.len() >= HEADER_BYTES + len {
            let (_, id, is_error, message) =
                (buffer.get_u32(), buffer.get_u64(), buffer.get_u8() == 1, buffer.split_to(len).freeze());
            if len > BUFFER_BYTES {
                // Or an idle connection would hold on to the room for its largest message.
                *buffer = BytesMut::from(&buffer[..]);
            }
            return Ok((
                id,
                if is_error { Err(String::from_utf8_lossy(&message).into_owned()) } else { Ok(message) },
            ));
        }
        buffer.reserve((HEADER_BYTES + len - buffer.len()).max(BUFFER_BYTES / 4));
        let read = match patience {
            Some(patience) => timeout(patience, reader.read_buf(buffer))
                .await
                .map_err(|_| io::Error::other("the link is silent"))?,
            None => reader.read_buf(buffer).await,
        };
        if read? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn neighbouring_releases_agree_on_a_version_and_distant_ones_say_why_not() {
        let meet = async |a, b| {
            let (mut near, mut far) = tokio::io::duplex(64);
            let (near, far) = tokio::join!(shake_hands(&mut near, a), shake_hands(&mut far, b));
            [near, far].map(|result| result.map_err(|error| error.to_string()))
        };
        assert_eq!(meet(1..=2, 2..=3).await, [Ok(2), Ok(2)]);
        assert_eq!(meet(1..=1, 1..=2).await, [Ok(1), Ok(1)]);
        assert!(
            meet(1..=1, 2..=3)
                .await
                .iter()
                .all(|result| result.as_ref().is_err_and(|error| error.contains("upgrade")))
        );
    }

    #[tokio::test]
    async fn frames_of_any_size_arrive_whole_and_random_bytes_are_only_an_error() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut noise =
            |most: usize| Vec::from_iter((0..rng.usize(..most)).map(|_| rng.u8(..) >> rng.u8(..8)));
        let sent = Vec::from_iter((0..60).map(|id| {
            (id, if id % 9 == 0 { Err("no".into()) } else { Ok(Bytes::from(noise(1 << (id % 20)))) })
        }));
        let ((queue, queued), mut wire, buffer) = (mpsc::channel(99), Vec::new(), &mut BytesMut::new());
        sent.iter().for_each(|frame| queue.try_send(frame.clone()).unwrap());
        drop(queue);
        write_frames(&mut wire, queued, Some).await.unwrap();
        let mut unread = &wire[..];
        for frame in sent {
            assert_eq!(read_frame(&mut unread, buffer, 1 << 20, None).await.unwrap(), frame);
        }
        for _ in 0..2000 {
            let (bytes, buffer) = (noise(64), &mut BytesMut::new());
            let mut unread = &bytes[..];
            while let Ok((_, message)) = read_frame(&mut unread, buffer, 1000, None).await {
                assert!(message.is_err() || message.is_ok_and(|message| message.len() < bytes.len()));
            }
            assert!(buffer.capacity() < BUFFER_BYTES);
        }
    }
}
