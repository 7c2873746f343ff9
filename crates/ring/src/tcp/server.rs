//! The answering side.

use std::io;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use longhaul_daemon::{Listener, Peer, Stream};
use longhaul_tls::{Identity, SecretHash};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{KEEP_ALIVE, MAX_MESSAGE_BYTES, QUEUE_FRAMES, VERSIONS, read_frame, shake_hands, write_frames};

/// The calls of one connection that may be under way. Each counts as at least `LEAST_CALL_BYTES`.
const CALLS_BYTES: usize = 64 << 20;
const LEAST_CALL_BYTES: usize = 4 << 10;

/// Whom the certificate shows.
#[derive(Clone)]
pub enum Caller {
    Node(Arc<str>),
    /// The bearer of a join token for this name, with the hash of the token's certificate.
    Invited(Arc<str>, SecretHash),
}

pub async fn serve<F>(
    listener: Listener,
    stop: CancellationToken,
    answer: impl Fn(Caller, Bytes) -> F + Clone + Send + Sync + 'static,
) where
    F: Future<Output = Result<Bytes, String>> + Send + 'static,
{
    let stopping = stop.clone();
    let handle = move |stream, Peer { address, certificate, .. }| {
        let (stop, answer) = (stopping.clone(), answer.clone());
        async move {
            let caller = match certificate
                .as_ref()
                .and_then(|certificate| Some((Identity::of(certificate)?, certificate)))
            {
                Some((Identity::Node { name }, _)) => Caller::Node(name.into()),
                Some((Identity::Invited { name }, certificate)) => {
                    Caller::Invited(name.into(), SecretHash::of(certificate))
                }
                _ => {
                    return tracing::warn!(
                        "refused {address}: this port is for nodes, and the certificate is not a node's"
                    );
                }
            };
            if let Some(Err(error)) = stop.run_until_cancelled(converse(stream, caller, answer)).await {
                // A node that stops or is cut off closes its connections without a word, and gossip reports that.
                if error.kind() == io::ErrorKind::Other {
                    tracing::warn!("closed the connection from {address}: {error}");
                }
            }
        }
    };
    listener.serve(stop, handle).await;
}

async fn converse<F>(
    mut stream: Stream,
    caller: Caller,
    answer: impl Fn(Caller, Bytes) -> F,
) -> io::Result<()>
where
    F: Future<Output = Result<Bytes, String>> + Send + 'static,
{
    timeout(5 * KEEP_ALIVE, shake_hands(&mut stream, VERSIONS)).await??;
    let ((mut reader, writer), (queue, queued)) = (tokio::io::split(stream), mpsc::channel(QUEUE_FRAMES));
    let (max_bytes, room) = if matches!(caller, Caller::Node(_)) {
        (MAX_MESSAGE_BYTES, CALLS_BYTES)
    } else {
        (LEAST_CALL_BYTES, LEAST_CALL_BYTES)
    };
    let read = async {
        let (buffer, room) = (&mut BytesMut::new(), Arc::new(Semaphore::new(room)));
        loop {
            let (id, message) = read_frame(&mut reader, buffer, max_bytes, None).await?;
            let message = message.map_err(io::Error::other)?;
            let turn = room
                .clone()
                .acquire_many_owned(message.len().clamp(LEAST_CALL_BYTES, CALLS_BYTES) as u32)
                .await;
            let (answer, queue) = (answer(caller.clone(), message), queue.clone());
            tokio::spawn(async move { drop((queue.send((id, answer.await)).await, turn)) });
        }
    };
    let keep_alive = async {
        while queue.send((0, Ok(Bytes::new()))).await.is_ok() {
            sleep(KEEP_ALIVE).await;
        }
        Ok(())
    };
    tokio::select! {
        ended = read => ended,
        ended = write_frames(writer, queued, Some) => ended,
        ended = keep_alive => ended,
    }
}
