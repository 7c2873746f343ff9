//! Readings as they are stored, through whichever node. While a keyspace has watchers here, one hub follows
//! every node's feed of it, and hands each watcher its share.

mod hub;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::http::StatusCode;
use longhaul_backend::Role;
use longhaul_codec::{DeviceReadings, Readings, Series};
use longhaul_core::{Devices, Filter, KeyspaceName, Metrics, Reading};
use longhaul_http::{Params, Problem};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, timeout, timeout_at};

use crate::caller::Caller;
use crate::query::filter;
use hub::Hub;

const MOST_WATCHERS: usize = 1000;
const QUEUE_EVENTS: usize = 16;
/// With names and text, so that an event stays far below the 4 MiB that gRPC clients take.
const EVENT_BYTES: usize = 256 << 10;
/// How long all watchers may have to wait for a slow one, which then gets nothing until it has caught up.
const WATCHER_PATIENCE: Duration = Duration::from_secs(1);
const LOOK_AT_TOKEN: Duration = Duration::from_secs(1);

pub(crate) struct Live {
    hubs: Mutex<BTreeMap<KeyspaceName, Weak<Hub>>>,
    seats: Arc<Semaphore>,
}

pub(crate) enum Event {
    Readings(Vec<Reading>),
    /// Some readings may have been missed, for this reason.
    Gap(String),
}

pub(crate) struct Watcher {
    caller: Caller,
    interest: Arc<Interest>,
    queue: mpsc::Receiver<Vec<Reading>>,
    _hub: Arc<Hub>,
    _seat: OwnedSemaphorePermit,
}

/// A watcher, as its hub sees it.
struct Interest {
    devices: Devices,
    metrics: Metrics,
    filter: Filter,
    queue: mpsc::Sender<Vec<Reading>>,
    /// While this is set nothing is queued, so a query after the gap's event finds all that was missed.
    gap: Mutex<Option<String>>,
    /// When its queue was last found empty.
    caught_up: Mutex<Instant>,
}

impl Default for Live {
    fn default() -> Self {
        Self { hubs: Mutex::default(), seats: Arc::new(Semaphore::new(MOST_WATCHERS)) }
    }
}

impl Watcher {
    /// What any node acknowledges after this returns is shown, or else a gap is.
    pub(crate) async fn begin(caller: Caller, mut params: Params) -> Result<Self, Problem> {
        let (node, name) = (&caller.node, caller.target(Role::Read, &mut params)?.keyspace.name);
        let (devices, metrics) =
            (params.devices()?.unwrap_or(Devices::Prefix(String::new())), params.metrics()?);
        let (filter, (sender, queue)) = (filter(&mut params)?, mpsc::channel(QUEUE_EVENTS));
        params.finish()?;
        let seat = node.live.seats.clone().try_acquire_owned().map_err(|_| {
            Problem::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("this node has its limit of {MOST_WATCHERS} streams: use another"),
            )
        })?;
        let hub = {
            let mut hubs = node.live.hubs.lock();
            let held = hubs.entry(name.clone()).or_default();
            let hub = held.upgrade().unwrap_or_else(|| Hub::start(node.clone(), name));
            *held = Arc::downgrade(&hub);
            hub
        };
        let interest = Arc::new(Interest {
            devices,
            metrics,
            filter,
            queue: sender,
            gap: Mutex::default(),
            caught_up: Instant::now().into(),
        });
        hub.join(&interest).await;
        Ok(Self { caller, interest, queue, _hub: hub, _seat: seat })
    }

    /// It may be cancelled. An error is the end.
    pub(crate) async fn next(&mut self) -> Result<Event, Problem> {
        loop {
            if let Some(cause) = self.interest.gap.lock().take_if(|_| self.queue.is_empty()) {
                return Ok(Event::Gap(cause));
            }
            let received =
                self.caller.node.stop.run_until_cancelled(timeout(LOOK_AT_TOKEN, self.queue.recv())).await;
            let received = received.ok_or_else(crate::stopping)?;
            self.caller.require_still_known()?;
            if let Some(readings) = received.ok().flatten().filter(|readings| !readings.is_empty()) {
                return Ok(Event::Readings(readings));
            }
        }
    }
}

impl Interest {
    async fn offer(&self, readings: &Readings) {
        if self.gap.lock().is_some() {
            return;
        } else if self.queue.capacity() == QUEUE_EVENTS {
            *self.caught_up.lock() = Instant::now();
        }
        let deadline = *self.caught_up.lock() + WATCHER_PATIENCE;
        for event in self.events(readings) {
            if timeout_at(deadline, self.queue.send(event)).await.is_err() {
                return self.note_gap("the client reads more slowly than readings arrive");
            }
        }
    }

    fn note_gap(&self, cause: &str) {
        self.gap.lock().get_or_insert_with(|| cause.into());
        // Only to wake the watcher.
        let _ = self.queue.try_send(Vec::new());
    }

    /// Each device's readings are in order of metric and then time.
    fn events<'a>(&'a self, readings: &'a Readings) -> impl Iterator<Item = Vec<Reading>> + 'a {
        let all = &readings.devices;
        let chosen: Vec<&DeviceReadings> = match &self.devices {
            Devices::Named(named) => named
                .iter()
                .filter_map(|name| Some(&all[all.binary_search_by(|held| held.device.cmp(name)).ok()?]))
                .collect(),
            Devices::Prefix(prefix) => {
                let onward = &all[all.partition_point(|held| *held.device < **prefix)..];
                onward.iter().take_while(|held| held.device.starts_with(prefix)).collect()
            }
        };
        let mut wanted = chosen.into_iter().flat_map(move |DeviceReadings { device, series }| {
            series.iter().filter(|series| self.metrics.wants(&series.metric)).flat_map(
                move |Series { metric, cells }| {
                    let passed = cells.iter().filter(|cell| self.filter.passes(&cell.value));
                    passed.map(|cell| Reading {
                        device: device.clone(),
                        metric: metric.clone(),
                        time: cell.time,
                        value: cell.value.clone(),
                    })
                },
            )
        });
        std::iter::from_fn(move || {
            Some(take_bytes(&mut wanted, EVENT_BYTES)).filter(|event| !event.is_empty())
        })
    }
}

/// Takes readings until they amount to `bytes`, with their names and text.
pub(crate) fn take_bytes(readings: &mut impl Iterator<Item = Reading>, bytes: usize) -> Vec<Reading> {
    let (mut taken, mut size) = (Vec::new(), 0);
    while size < bytes
        && let Some(reading) = readings.next()
    {
        size += size_of::<Reading>() + reading.device.len() + reading.metric.len() + reading.value.text_len();
        taken.push(reading);
    }
    taken
}
