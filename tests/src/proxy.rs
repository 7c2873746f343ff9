//! A TCP relay on loopback that counts bytes, and can be thin and far, lose receipts and cut connections.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const PACKET_BYTES: usize = 1400;
const PACKETS_ON_THE_WAY: usize = 4096;

pub struct Proxy {
    pub address: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    sent_bytes: AtomicU64,
    swallowed_bytes: AtomicU64,
    /// Toward the target. 0 is no limit.
    bytes_a_second: AtomicU64,
    delay_ms: AtomicU64,
    swallows_replies: AtomicBool,
    swallows_all: AtomicBool,
    is_down: AtomicBool,
    is_dropped: AtomicBool,
    sockets: Mutex<Vec<TcpStream>>,
}

impl Proxy {
    pub fn to(target: &str) -> Self {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Shared>::default());
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), shared: shared.clone() };
        let target = target.to_owned();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.is_dropped.load(SeqCst)) {
                let Some(Ok(server)) = (!shared.is_down.load(SeqCst)).then(|| TcpStream::connect(&target))
                else {
                    continue;
                };
                for (from, to, is_reply) in [(&client, &server, false), (&server, &client, true)] {
                    let (from, to, shared) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                    thread::spawn(move || shared.relay(from, to, is_reply));
                }
                shared.sockets.lock().unwrap().extend([client, server]);
            }
        });
        proxy
    }

    /// The setting that points a gateway here.
    pub fn as_uplink(&self) -> String {
        format!("uplink.nodes=[\"{}\"]", self.address)
    }

    /// From clients to the target, TLS included.
    pub fn sent_bytes(&self) -> u64 {
        self.shared.sent_bytes.load(SeqCst)
    }

    pub fn swallowed_bytes(&self) -> u64 {
        self.shared.swallowed_bytes.load(SeqCst)
    }

    /// For connections from now on.
    pub fn shape(&self, kbits_a_second: u64, round_trip_ms: u64) {
        self.shared.bytes_a_second.store(kbits_a_second * 1000 / 8, SeqCst);
        self.shared.delay_ms.store(round_trip_ms / 2, SeqCst);
    }

    /// While it is down, new connections are closed at once.
    pub fn set_down(&self, is_down: bool) {
        self.shared.is_down.store(is_down, SeqCst);
    }

    /// Drops all that the target says, until the next cut.
    pub fn swallow_replies(&self) {
        self.shared.swallows_replies.store(true, SeqCst);
    }

    /// While it is set, bytes go nowhere, and no connection is closed.
    pub fn set_black_hole(&self, swallows: bool) {
        self.shared.swallows_all.store(swallows, SeqCst);
    }

    pub fn cut(&self) {
        self.shared
            .sockets
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        self.shared.swallows_replies.store(false, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, SeqCst);
        self.cut();
        // Wakes the accepting thread.
        let _ = TcpStream::connect(&self.address);
    }
}

impl Shared {
    fn relay(&self, mut from: TcpStream, to: TcpStream, is_reply: bool) {
        let rate = if is_reply { 0 } else { self.bytes_a_second.load(SeqCst) };
        let (mut buffer, _) = (vec![0; if rate > 0 { PACKET_BYTES } else { 64 << 10 }], to.set_nodelay(true));
        let (mut write, mut free_at) =
            (delayed(to, Duration::from_millis(self.delay_ms.load(SeqCst))), Instant::now());
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            if rate > 0 {
                // A sleep that overran is made up for, but time with nothing to send is not.
                free_at = free_at.max(Instant::now() - Duration::from_millis(5))
                    + Duration::from_secs_f64(len as f64 / rate as f64);
                thread::sleep(free_at.saturating_duration_since(Instant::now()));
            }
            if self.swallows_all.load(SeqCst) {
                continue;
            } else if !is_reply {
                self.sent_bytes.fetch_add(len as u64, SeqCst);
            } else if self.swallows_replies.load(SeqCst) {
                self.swallowed_bytes.fetch_add(len as u64, SeqCst);
                continue;
            }
            if !write(&buffer[..len]) {
                break;
            }
        }
        write(&[]);
    }
}

/// Says whether the stream is still open. No bytes close it.
type Writer = Box<dyn FnMut(&[u8]) -> bool + Send>;

fn delayed(mut to: TcpStream, delay: Duration) -> Writer {
    let mut write = move |bytes: &[u8]| {
        if bytes.is_empty() { to.shutdown(Shutdown::Both).is_ok() } else { to.write_all(bytes).is_ok() }
    };
    if delay.is_zero() {
        return Box::new(write);
    }
    let (line, arrivals) = mpsc::sync_channel::<(Instant, Vec<u8>)>(PACKETS_ON_THE_WAY);
    thread::spawn(move || {
        arrivals.iter().all(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            write(&bytes)
        })
    });
    Box::new(move |bytes| line.send((Instant::now() + delay, bytes.to_vec())).is_ok())
}
