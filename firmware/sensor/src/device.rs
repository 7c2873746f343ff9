//! A device: its queue, which sampling fills and forwarding empties.

use core::cell::RefCell;
use core::marker::PhantomData;
use core::ops::Range;

use embassy_futures::select::{Either, select};
use embassy_sync::blocking_mutex::raw::NoopRawMutex;
use embassy_sync::signal::Signal;
use embassy_time::{Duration, Instant};
use embedded_storage::nor_flash::NorFlash;
use longhaul_core::check_text;
use longhaul_core::frame::Values;

use crate::queue::{Queue, count};
use crate::{Error, Link, LinkError, Losses, Sample, Schedule, Sensor, WhenFull};

/// The name is the MQTT client id too, and minimq takes none longer.
pub const MAX_NAME_BYTES: usize = 64;

pub struct Device<'a, F, S> {
    /// How long a sample waits for others to share its frame. That saves bytes, radio time and flash wear.
    pub linger: Duration,
    /// How long the gateway gets to connect, or to answer one message.
    pub patience: Duration,
    /// Hears what happens, for a log or a lamp.
    pub observer: &'a dyn Fn(Event<'_>),
    pub(crate) name: &'a str,
    pub(crate) queue: RefCell<Queue<F>>,
    pub(crate) has_news: Signal<NoopRawMutex, ()>,
    sensor: PhantomData<S>,
}

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// The sample is in flash.
    Queued {
        boot: u32,
        uptime_ms: u64,
        values: &'a Values,
    },
    NotQueued(Error),
    /// A gateway has answered.
    Connected,
    /// The gateway does not know the time, so new samples wait.
    NoTime,
    /// The gateway has synced this many of the oldest samples.
    Delivered(u64),
    Disconnected(LinkError),
}

impl<'a, F: NorFlash, S: Sensor> Device<'a, F, S> {
    /// Opens the queue in `region` of the flash, with all that earlier boots left in it. Anything else that
    /// is there will be erased. Keep the region the same in later firmware.
    pub fn open(name: &'a str, flash: F, region: Range<u32>, when_full: WhenFull) -> Result<Self, Error> {
        if check_text("device", name).is_err()
            || name.len() > MAX_NAME_BYTES
            || name.bytes().any(|byte| b"+#".contains(&byte))
        {
            return Err(Error::Name);
        }
        Ok(Self {
            linger: Duration::MIN,
            patience: Duration::from_secs(30),
            observer: &|_| {},
            name,
            queue: RefCell::new(Queue::open(flash, region, S::METRICS, when_full)?),
            has_news: Signal::new(),
            sensor: PhantomData,
        })
    }

    /// Samples and forwards for ever.
    pub async fn run(&self, sensor: &mut S, schedule: Schedule<'_>, link: &mut impl Link) -> ! {
        let (Either::First(never) | Either::Second(never)) =
            select(self.sample(sensor, schedule), self.forward(link)).await;
        never
    }

    /// Queues a sample of this instant. After `Ok`, it outlives a power cut.
    pub fn push(&self, Sample { values, options, garbled }: &Sample) -> Result<(), Error> {
        count(&mut self.queue.borrow_mut().losses().garbled, (*garbled).into());
        if values.present() != 0 || *garbled > 0 {
            self.has_news.signal(());
        }
        if values.present() == 0 {
            return Ok(());
        }
        let pushed = self.queue.borrow_mut().push(values, *options, Instant::now().as_millis());
        let boot = self.queue.borrow().boot();
        (self.observer)(pushed.map_or_else(Event::NotQueued, |uptime_ms| Event::Queued {
            boot,
            uptime_ms,
            values,
        }));
        pushed.map(drop)
    }

    /// How many samples no gateway has acknowledged.
    pub fn pending(&self) -> u64 {
        self.queue.borrow().pending()
    }

    pub fn losses(&self) -> Losses {
        *self.queue.borrow_mut().losses()
    }
}
