//! What a board would provide, for running firmware inside a tokio runtime.

use core::task::Waker;
use std::collections::BTreeSet;
use std::string::String;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use embassy_time_driver::{Driver, TICK_HZ};
use embedded_io_adapters::tokio_1::FromTokio;
use embedded_io_async::ErrorKind;
pub use rand_core::OsRng;
use tokio::net::TcpStream;

use crate::Network;

/// TCP to a `host:port`.
pub struct Tcp(pub String);

impl Network for Tcp {
    type Stream<'a> = FromTokio<TcpStream>;

    async fn connect(&mut self) -> Result<Self::Stream<'_>, ErrorKind> {
        let stream =
            TcpStream::connect(&self.0).await.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        stream.map(FromTokio::new).map_err(|error| error.kind().into())
    }
}

/// embassy-time's own driver for hosts has room for a fixed number of timers, and spins past it.
struct TokioClock;

static BOOT: LazyLock<Instant> = LazyLock::new(Instant::now);
const NANOS_A_TICK: u64 = 1_000_000_000 / TICK_HZ;

embassy_time_driver::time_driver_impl!(static DRIVER: TokioClock = TokioClock);

impl Driver for TokioClock {
    fn now(&self) -> u64 {
        BOOT.elapsed().as_nanos() as u64 / NANOS_A_TICK
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        // A timer asks again each time that it is polled.
        let (alarm, waker) = ((at, waker.data() as usize), waker.clone());
        if alarms().insert(alarm) {
            tokio::spawn(async move {
                tokio::time::sleep(
                    Duration::from_nanos(at.saturating_mul(NANOS_A_TICK)).saturating_sub(BOOT.elapsed()),
                )
                .await;
                alarms().remove(&alarm);
                waker.wake();
            });
        }
    }
}

fn alarms() -> MutexGuard<'static, BTreeSet<(u64, usize)>> {
    static ALARMS: Mutex<BTreeSet<(u64, usize)>> = Mutex::new(BTreeSet::new());
    ALARMS.lock().unwrap_or_else(PoisonError::into_inner)
}
