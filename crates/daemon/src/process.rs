//! The process as a whole: logs, limits, signals, threads and clocks.

use std::io::IsTerminal;
use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::thread::JoinHandle;

use longhaul_core::MICROS_PER_SECOND;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Sends logs to standard error, filtered by `RUST_LOG`, and allows as many open files as the system does.
/// The token is cancelled at SIGTERM or SIGINT. Must be called inside a tokio runtime.
pub fn become_daemon() -> std::io::Result<CancellationToken> {
    let filter = std::env::var("RUST_LOG").ok().and_then(|filter| filter.parse().ok());
    // The CQL driver and Raft log every attempt to reconnect. The backends report an outage once.
    let filter = filter.unwrap_or_else(|| {
        Targets::new()
            .with_default(LevelFilter::INFO)
            .with_targets(["scylla", "openraft"].map(|target| (target, LevelFilter::OFF)))
    });
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // A log on a full disk or a closed pipe must not take the data path down.
    let logs = logs.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false);
    tracing_subscriber::registry().with(logs).with(filter).init();

    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // With a handler in place, a write past `ulimit -f` fails as on a full disk, and does not kill us.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    let stop = CancellationToken::new();
    let stopper = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        tell_systemd(NotifyState::Stopping);
        stopper.cancel();
    });
    Ok(stop)
}

/// Tells systemd that the process serves, and feeds its watchdog for as long as this runtime runs tasks.
pub fn announce_ready() {
    tell_systemd(NotifyState::Ready);
    if let Some(patience) = sd_notify::watchdog_enabled() {
        tokio::spawn(async move {
            loop {
                tell_systemd(NotifyState::Watchdog);
                tokio::time::sleep(patience / 4).await;
            }
        });
    }
}

/// It does nothing unless systemd has started the process.
fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// Starts a thread that the process cannot do without. If it panics, the process ends, so that a
/// supervisor restarts it instead of leaving it to look alive.
pub fn spawn_vital(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    std::thread::Builder::new().name(name.into()).spawn(|| vital(work))
}

/// Ends the process if `work` panics.
pub fn vital<T>(work: impl FnOnce() -> T) -> T {
    std::panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
}

pub fn uptime_micros() -> i64 {
    // Linux's monotonic clock stands still while the machine sleeps, which would look like a jump.
    #[cfg(target_os = "linux")]
    let uptime = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let uptime = clock_gettime(ClockId::Monotonic);
    uptime.tv_sec * MICROS_PER_SECOND + uptime.tv_nsec / 1000
}

/// One for each core. More threads that compute would be no quicker, and each keeps memory of its own.
pub fn turns_to_compute() -> Semaphore {
    Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from))
}
