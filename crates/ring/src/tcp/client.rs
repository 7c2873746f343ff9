//! The calling side: one connection for each node and lane, made when it is first needed.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use longhaul_tls::{Identity, NODE_HOST};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::ClientConfig;

use super::{
    KEEP_ALIVE, MAX_MESSAGE_BYTES, QUEUE_FRAMES, VERSIONS, check_size, read_frame, shake_hands, write_frames,
};
use crate::Lane;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Dialer {
    tls: Box<dyn Fn() -> Arc<ClientConfig> + Send + Sync>,
    /// By address.
    connections: Mutex<HashMap<String, Vec<Dialed>>>,
}

/// The name that the node must prove, the lane, and the connection.
type Dialed = (Option<String>, Lane, Arc<Connection>);

struct Connection {
    queue: mpsc::Sender<u64>,
    waiting: Arc<Waiting>,
    last_id: AtomicU64,
}

/// The calls that have no answer yet, or why the connection has ended.
type Waiting = Mutex<Result<HashMap<u64, Pending>, String>>;

/// The message stays here until it is sent, so one whose caller has given up takes no memory and no time.
type Pending = (Bytes, oneshot::Sender<Result<Bytes, String>>);

/// Forgets a call whose caller has given up.
struct Forget<'a>(&'a Waiting, u64);

impl Dialer {
    /// `tls` is asked for each connection.
    pub fn new(tls: impl Fn() -> Arc<ClientConfig> + Send + Sync + 'static) -> Self {
        Self { tls: Box::new(tls), connections: Mutex::default() }
    }

    pub async fn call(
        &self,
        address: &str,
        name: Option<&str>,
        lane: Lane,
        message: Bytes,
    ) -> Result<Bytes, String> {
        let (message, connection, (done, answer)) =
            (check_size(message)?, self.connection(address, name, lane), oneshot::channel());
        let id = connection.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        connection.waiting.lock().as_mut().map_err(|cause| cause.clone())?.insert(id, (message, done));
        let _forget = Forget(&connection.waiting, id);
        // If the connection has ended, the answer says why.
        let _ = connection.queue.send(id).await;
        answer.await.unwrap_or_else(|_| Err("the node is stopping".into()))
    }

    fn connection(&self, address: &str, name: Option<&str>, lane: Lane) -> Arc<Connection> {
        let mut connections = self.connections.lock();
        let mut held = connections.get(address).into_iter().flatten();
        if let Some((.., open)) =
            held.find(|held| (held.0.as_deref(), held.1) == (name, lane) && held.2.is_open())
        {
            return open.clone();
        }
        let ((queue, queued), waiting) =
            (mpsc::channel(QUEUE_FRAMES), Arc::new(Mutex::new(Ok(HashMap::new()))));
        let connection = Arc::new(Connection { queue, waiting: waiting.clone(), last_id: AtomicU64::new(0) });
        let (held, name) = (connections.entry(address.into()).or_default(), name.map(str::to_owned));
        held.retain(|(.., connection)| connection.is_open());
        held.push((name.clone(), lane, connection.clone()));
        let (tls, address) = (TlsConnector::from((self.tls)()), address.to_owned());
        tokio::spawn(async move {
            let ended = converse(tls, &address, name, queued, &waiting).await;
            let cause = ended.map_or_else(|error| error.to_string(), |()| "the node is stopping".into());
            let unanswered = std::mem::replace(&mut *waiting.lock(), Err(cause.clone()));
            unanswered.into_iter().flatten().for_each(|(_, (_, done))| drop(done.send(Err(cause.clone()))));
        });
        connection
    }
}

impl Connection {
    fn is_open(&self) -> bool {
        self.waiting.lock().is_ok()
    }
}

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        let _ = self.0.lock().as_mut().map(|waiting| waiting.remove(&self.1));
    }
}

async fn converse(
    tls: TlsConnector,
    address: &str,
    name: Option<String>,
    queued: mpsc::Receiver<u64>,
    waiting: &Waiting,
) -> io::Result<()> {
    let stream = timeout(CONNECT_TIMEOUT, connect(tls, address, name))
        .await
        .map_err(|_| io::Error::other("it does not answer"))??;
    let (mut reader, writer) = tokio::io::split(stream);
    let read = async {
        let buffer = &mut BytesMut::new();
        loop {
            let (id, answer) =
                read_frame(&mut reader, buffer, MAX_MESSAGE_BYTES, Some(3 * KEEP_ALIVE)).await?;
            let done = waiting.lock().as_mut().ok().and_then(|waiting| waiting.remove(&id));
            if let Some((_, done)) = done {
                let _ = done.send(answer);
            }
        }
    };
    let frame_of = |id| Some((id, Ok(std::mem::take(&mut waiting.lock().as_mut().ok()?.get_mut(&id)?.0))));
    tokio::select! {
        ended = read => ended,
        ended = write_frames(writer, queued, frame_of) => ended,
    }
}

/// A node is known by the name in its certificate, so its address is free to change.
async fn connect(tls: TlsConnector, address: &str, name: Option<String>) -> io::Result<TlsStream<TcpStream>> {
    let tcp = TcpStream::connect(&resolve(address).await?[..]).await?;
    tcp.set_nodelay(true)?;
    let mut stream = tls.connect(NODE_HOST.try_into().expect("a valid name"), tcp).await?;
    match stream.get_ref().1.peer_certificates().and_then(<[_]>::first).and_then(Identity::of) {
        Some(Identity::Node { name: proven }) if name.as_ref().is_none_or(|name| *name == proven) => {}
        other => {
            return Err(io::Error::other(format!(
                "{} answers at its address",
                other.as_ref().map_or("a stranger", Identity::name)
            )));
        }
    }
    shake_hands(&mut stream, VERSIONS).await.map(|_| stream)
}

/// A lookup cannot be cancelled, so while DNS is out, they would take all the threads that commits need.
async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    static LOOKUPS: Semaphore = Semaphore::const_new(8);
    if let Ok(literal) = address.parse() {
        return Ok(vec![literal]);
    }
    let (turn, address) = (LOOKUPS.acquire().await, address.to_owned());
    tokio::task::spawn_blocking(move || (address.to_socket_addrs().map(Vec::from_iter), turn).0).await?
}
