//! What to send next on one connection, and what its ack means. One message is in flight at a time.

use embedded_storage::nor_flash::NorFlash;
use longhaul_core::Timestamp;
use longhaul_core::frame::{Clock, FrameWriter, Head, MAX_VALUES_BYTES, Metric, Options, Values, Writer};

use crate::queue::{Batch, Error, Losses, Queue};

pub(crate) const FRAME_BYTES: usize = 1024;
/// A crystal of 50 ppm drifts 0.18 s in this time.
const ASK_AGAIN_MS: u64 = 3_600_000;
const ASK_UNSURE_AGAIN_MS: u64 = 2000;
/// A smaller difference may be the link's doing, so the clock is left alone.
const TOLERANCE_MS: u64 = 100;
const REPORT_PAUSE_MS: u64 = 5000;
/// In a long backlog, the newest values go ahead again after this many frames.
const FRAMES_BETWEEN_NEWEST: u32 = 32;
const LOSS_METRICS: [&str; 6] = [
    "longhaul.refused",
    "longhaul.dropped",
    "longhaul.damaged",
    "longhaul.bad_pages",
    "longhaul.garbled",
    "longhaul.untimed",
];

pub(crate) struct Outbox {
    ask_at_ms: u64,
    /// The time is as uncertain as half its round trip, so a slow answer counts only if all are slow.
    slowest_answer_ms: u64,
    /// The metrics whose newest values have yet to go ahead of the backlog.
    wanted: u16,
    frames_in_a_row: u32,
    reported: Losses,
    report_at_ms: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Message {
    AskTime {
        at_ms: u64,
    },
    /// These samples go again in their turn. They have the same times then, so they are stored once.
    Newest(Batch),
    Oldest(Batch),
    Losses {
        losses: Losses,
        bytes: usize,
    },
}

impl Message {
    /// How much of the frame buffer it takes.
    pub(crate) fn bytes(&self) -> usize {
        match *self {
            Self::AskTime { .. } => 0,
            Self::Newest(Batch { bytes, .. })
            | Self::Oldest(Batch { bytes, .. })
            | Self::Losses { bytes, .. } => bytes,
        }
    }
}

impl Outbox {
    pub(crate) fn new() -> Self {
        Self {
            ask_at_ms: 0,
            slowest_answer_ms: 1000,
            wanted: u16::MAX,
            frames_in_a_row: 0,
            reported: Losses::default(),
            report_at_ms: 0,
        }
    }

    pub(crate) fn next<F: NorFlash>(
        &mut self,
        queue: &mut Queue<F>,
        now_ms: u64,
        frame: &mut [u8],
    ) -> Result<Option<Message>, Error> {
        if now_ms >= self.ask_at_ms {
            return Ok(Some(Message::AskTime { at_ms: now_ms }));
        }
        if self.wanted != 0
            && queue.pending() > 1
            && let Some(batch) = queue.newest(&mut self.wanted, frame)?
        {
            return Ok(Some(Message::Newest(batch)));
        }
        self.wanted = 0;
        if let Some(booted_at) = queue.booted_at().filter(|_| now_ms >= self.report_at(queue)) {
            let losses = *queue.losses();
            return Ok(
                report(losses, booted_at, now_ms, frame).map(|bytes| Message::Losses { losses, bytes })
            );
        }
        let oldest = queue.oldest(frame)?;
        self.frames_in_a_row =
            if oldest.is_some() { (self.frames_in_a_row + 1) % FRAMES_BETWEEN_NEWEST } else { 0 };
        if self.frames_in_a_row == FRAMES_BETWEEN_NEWEST - 1 {
            self.wanted = u16::MAX;
        }
        Ok(oldest.map(Message::Oldest))
    }

    /// `time` is the gateway's answer to [`Message::AskTime`].
    pub(crate) fn acknowledged<F: NorFlash>(
        &mut self,
        queue: &mut Queue<F>,
        message: Message,
        time: Option<Timestamp>,
        now_ms: u64,
    ) -> Result<(), Error> {
        match message {
            Message::AskTime { at_ms } => return self.take_time(queue, time, at_ms, now_ms),
            Message::Newest(_) => {}
            Message::Oldest(batch) => queue.acknowledge(batch),
            Message::Losses { losses, .. } => {
                (self.reported, self.report_at_ms) = (losses, now_ms + REPORT_PAUSE_MS)
            }
        }
        Ok(())
    }

    /// When there is something to send, even with no new sample.
    pub(crate) fn wake_at_ms<F: NorFlash>(&self, queue: &mut Queue<F>) -> u64 {
        self.ask_at_ms.min(self.report_at(queue))
    }

    fn report_at<F: NorFlash>(&self, queue: &mut Queue<F>) -> u64 {
        if queue.booted_at().is_some() && *queue.losses() != self.reported {
            self.report_at_ms
        } else {
            u64::MAX
        }
    }

    fn take_time<F: NorFlash>(
        &mut self,
        queue: &mut Queue<F>,
        time: Option<Timestamp>,
        asked_ms: u64,
        now_ms: u64,
    ) -> Result<(), Error> {
        let round_trip_ms = now_ms - asked_ms;
        if time.is_some() && round_trip_ms > self.slowest_answer_ms {
            self.slowest_answer_ms *= 2;
            return Ok(());
        }
        let booted_at = time.map(|time| time.plus_micros(-500 * (asked_ms + now_ms).cast_signed()));
        let is_set = booted_at.is_some_and(|told| {
            let agrees = |held: Timestamp| {
                held.micros().abs_diff(told.micros()) <= 1000 * TOLERANCE_MS + 500 * round_trip_ms
            };
            if queue.booted_at().is_none() {
                // Until now, the newest samples had to wait.
                self.wanted = u16::MAX;
            }
            queue.booted_at().is_some_and(agrees) || queue.set_boot_time(told).is_ok()
        });
        self.ask_at_ms = now_ms + if is_set { ASK_AGAIN_MS } else { ASK_UNSURE_AGAIN_MS };
        queue.stop_waiting_if_crowded()
    }
}

/// Writes a frame of one sample, and returns its length.
fn report(losses: Losses, booted_at: Timestamp, now_ms: u64, frame: &mut [u8]) -> Option<usize> {
    let Losses { refused, dropped, damaged, bad_pages, garbled, untimed } = losses;
    let (mut schema, mut values) = ([0; 128], [0; MAX_VALUES_BYTES]);
    let (mut schema, mut values) = (Writer::new(&mut schema), Writer::new(&mut values));
    LOSS_METRICS.iter().try_for_each(|name| schema.put(&Metric::int(name)))?;
    Values::new([refused, dropped, damaged, bad_pages, garbled, untimed].map(|count| Some(count.into())))
        .put(&mut values)?;
    let head =
        Head { clock: Clock::BootedAt(booted_at), options: Options::default(), schema: schema.finish() };
    let mut writer = FrameWriter::new(frame, &head)?;
    writer.push(now_ms, values.finish())?;
    writer.finish().map(<[u8]>::len)
}
