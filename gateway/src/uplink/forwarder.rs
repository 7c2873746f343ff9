//! What to send when, and what a receipt means. One forwarder serves one connection, and starts from
//! the spool's cursors, so whatever had no receipt is sent again. It touches no socket and reads no clock.
//!
//! The newest values go first, then live readings, and the backlog takes what they leave of the link, a
//! fifth at least. Live readings that fall behind join the backlog.

use std::collections::VecDeque;
use std::io;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use longhaul_codec::uplink::{Batch, Receipt, Verdict, Write};
use longhaul_core::Timestamp;
use longhaul_log::Reader;

use super::linger::Linger;
use super::pace::{BATCHES_A_WINDOW, Pace};
use super::pauses::Pauses;
use crate::spool::{Lane, Parcel, RECORD_READINGS, Spool};

const MOST_IN_FLIGHT: usize = 2 * BATCHES_A_WINDOW;
const LIVE_BYTES_A_BACKLOG_BYTE: i64 = 4;
/// Fewer than this are sent as they lie, however thin the link.
pub(super) const BACKLOG_FROM_READINGS: u64 = 4096;
/// Bounds how long receipts wait while the intake is shelved.
const SHELVINGS_A_POLL: usize = 8;
const HEARTBEAT: Duration = Duration::from_secs(10);
/// A receipt may take this long, plus the time that its batch takes on the slowest link.
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(15);
const SLOWEST_BYTES_A_SECOND: usize = 2048;
/// A batch that could have been smaller gets no more than this for it. The next connection starts small.
const LONGEST_TRANSFER: Duration = Duration::from_secs(10);
/// An operator may put readings into a held lane at any time.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ForwardError {
    #[error("cannot use the spool: {0}")]
    Spool(#[from] io::Error),
    #[error("the node sent no receipt in time")]
    Overdue,
    #[error("the node's receipt does not match the batch")]
    Mismatch,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    /// The longest that live readings gather.
    pub(crate) linger: Duration,
    pub(crate) max_bytes_a_second: Option<NonZeroU64>,
}

pub(crate) struct Forwarder<'a> {
    spool: &'a Spool,
    live: Reader,
    backlog: Reader,
    /// Copies, with their counts. Their receipts settle nothing.
    newest: VecDeque<(Write, usize)>,
    linger: Linger,
    pace: Pace,
    /// Above zero, live readings have had their share, and the backlog goes next.
    live_lead_bytes: i64,
    in_flight: VecDeque<Sent>,
    next_id: u64,
    last_sent: Option<Instant>,
    last_receipt: Instant,
    /// After the spool had no room to shelve, when to try again.
    shelve_at: Instant,
    pauses: Pauses,
}

struct Sent {
    id: u64,
    /// `None` if the receipt settles nothing.
    parcel: Option<Parcel>,
    writes: usize,
    readings: usize,
    /// Whether a new connection would make it no smaller.
    is_small: bool,
    at: Instant,
    bytes: usize,
}

enum Cargo {
    Heartbeat,
    Newest(Write, usize),
    Parcel(Parcel),
}

impl<'a> Forwarder<'a> {
    pub(crate) fn new(spool: &'a Spool, settings: Settings, now: Instant) -> io::Result<Self> {
        Ok(Self {
            spool,
            live: spool.reader(&Lane::Intake)?,
            backlog: spool.reader(&Lane::Backlog)?,
            newest: VecDeque::new(),
            linger: Linger::up_to(settings.linger),
            pace: Pace::new(settings.max_bytes_a_second, now),
            live_lead_bytes: 0,
            in_flight: VecDeque::new(),
            next_id: 0,
            last_sent: None,
            last_receipt: now,
            shelve_at: now,
            pauses: Pauses::default(),
        })
    }

    /// Sends these ahead of all else. They go again in their turn with the same stamps, which changes nothing.
    pub(crate) fn send_first(&mut self, newest: impl IntoIterator<Item = (Write, usize)>) {
        self.newest.extend(newest);
    }

    /// The next batch to send, encoded.
    pub(crate) fn poll_batch(&mut self, now: Instant) -> Result<Option<Vec<u8>>, ForwardError> {
        if self.receipt_deadline().is_some_and(|deadline| now >= deadline) {
            return Err(ForwardError::Overdue);
        }
        let (writes, readings, parcel) = match self.next_cargo(now)? {
            None => return Ok(None),
            Some(Cargo::Heartbeat) => (Vec::new(), 0, None),
            Some(Cargo::Newest(write, readings)) => (vec![write], readings, None),
            Some(Cargo::Parcel(parcel)) => (
                parcel.parts.iter().map(|part| part.write.clone()).collect(),
                parcel.count() as usize,
                Some(parcel),
            ),
        };
        let (id, count) = (self.next_id, writes.len());
        let batch = Batch { id, writes }.encode();
        let bytes = batch.len();
        self.live_lead_bytes = match parcel.as_ref().map(|parcel| &parcel.lane) {
            None if count == 0 => self.live_lead_bytes,
            None | Some(Lane::Intake) => self.live_lead_bytes + bytes as i64,
            // A share that live readings did not use is not saved up.
            Some(_) => self.live_lead_bytes.max(0) - LIVE_BYTES_A_BACKLOG_BYTE * bytes as i64,
        };
        self.pace.note_sent(bytes, now);
        let is_small = readings <= 2 * RECORD_READINGS || self.pace.is_as_at_first();
        self.in_flight.push_back(Sent { id, parcel, writes: count, readings, is_small, at: now, bytes });
        (self.next_id, self.last_sent) = (id + 1, Some(now));
        Ok(Some(batch))
    }

    /// When to poll again, unless a commit or a receipt comes first.
    pub(crate) fn next_poll(&self, now: Instant) -> Instant {
        self.pauses
            .ends()
            .chain(self.linger.ends())
            .chain([self.pace.paid_at])
            .filter(|&time| time > now)
            .fold(now + LOOK_AGAIN, Instant::min)
    }

    /// When the batch that the next receipt is for was sent.
    pub(crate) fn oldest_sent(&self) -> Option<Instant> {
        self.in_flight.front().map(|sent| sent.at)
    }

    pub(crate) fn handle_receipt(
        &mut self,
        receipt: &Receipt,
        now: Instant,
        wall: Timestamp,
    ) -> Result<(), ForwardError> {
        let sent = self
            .in_flight
            .pop_front()
            .filter(|sent| sent.id == receipt.id && sent.writes == receipt.outcomes.len());
        let Sent { parcel, readings, at, bytes, .. } = sent.ok_or(ForwardError::Mismatch)?;
        self.last_receipt = now;
        self.pace.note_receipt(readings, bytes, now - at);
        let Some(parcel) = parcel else { return Ok(()) };

        // Under a cap, a pause that passed while nothing could be sent would leave the others nothing.
        self.pauses.note_receipt(&parcel, &receipt.outcomes, now.max(self.pace.paid_at));
        let mut reasons = receipt
            .outcomes
            .iter()
            .map(|outcome| outcome.whole_refusal().filter(|whole| whole.verdict == Verdict::Retry));
        let is_held = matches!(parcel.lane, Lane::Held(_));
        match reasons.next().flatten().filter(|_| is_held && reasons.all(|reason| reason.is_some())) {
            // It is in its held lane already, and can stay where it is.
            Some(refusal) => self.spool.note_refusal(&parcel.lane, &refusal.reason),
            None if self.spool.settle(&parcel, &receipt.outcomes, wall)? => {}
            None => self.start_again(&parcel.lane)?,
        }
        Ok(())
    }

    /// After the lane's cursor has moved under the parcels in flight.
    fn start_again(&mut self, lane: &Lane) -> io::Result<()> {
        self.in_flight.iter_mut().for_each(|sent| drop(sent.parcel.take_if(|parcel| parcel.lane == *lane)));
        match lane {
            Lane::Intake => self.live = self.spool.reader(lane)?,
            Lane::Backlog => self.backlog = self.spool.reader(lane)?,
            Lane::Held(_) | Lane::Rejected => {}
        }
        Ok(())
    }

    fn receipt_deadline(&self) -> Option<Instant> {
        let oldest = self.in_flight.front()?;
        let transfer = Duration::from_secs((oldest.bytes / SLOWEST_BYTES_A_SECOND) as u64);
        let transfer = if oldest.is_small { transfer } else { transfer.min(LONGEST_TRANSFER) };
        Some(oldest.at.max(self.last_receipt) + RECEIPT_TIMEOUT + transfer)
    }

    fn next_cargo(&mut self, now: Instant) -> io::Result<Option<Cargo>> {
        // The first receipt shows the round trip, and brings the cluster's clocks.
        let Some(last_sent) = self.last_sent else { return Ok(Some(Cargo::Heartbeat)) };
        let may_send = self.in_flight.len() < MOST_IN_FLIGHT && now >= self.pace.paid_at;
        let cargo = if may_send { self.next_readings(now)? } else { None };
        Ok(cargo.or((self.in_flight.is_empty() && now >= last_sent + HEARTBEAT).then_some(Cargo::Heartbeat)))
    }

    fn next_readings(&mut self, now: Instant) -> io::Result<Option<Cargo>> {
        let is_behind = self.shelve_if_behind(now)?;
        let (status, most) = (self.spool.status(), self.pace.batch_readings());
        // A held lane has one parcel in flight at most, so it leaves room for the backlog.
        let held = status.held().map(|(target, _)| target.clone()).find(|target| {
            self.flying(&Lane::Held(target.clone())).count() == 0
                && self.pauses.end_of(target).is_none_or(|until| now >= until)
        });
        let has_room =
            self.in_flight.iter().map(|sent| sent.readings).sum::<usize>() < self.pace.window_readings;
        let has_backlog = self.backlog.position().seq < status.backlog_end_seq
            && self.spool.can_take_back(self.flying(&Lane::Backlog).map(|sent| sent.bytes as u64).sum());
        if !has_backlog && held.is_none() {
            self.live_lead_bytes = 0;
        }
        if self.live_lead_bytes <= 0 {
            if !self.newest.is_empty() {
                return Ok(self
                    .newest
                    .pop_front_if(|_| has_room)
                    .map(|(write, readings)| Cargo::Newest(write, readings)));
            }
            let flying = self.flying(&Lane::Intake).count();
            if !is_behind && self.is_live_due(now) && (flying == 0 || (has_room && flying < BATCHES_A_WINDOW))
            {
                self.linger.note_sent(now);
                return Ok(Some(Cargo::Parcel(self.spool.read(Lane::Intake, &mut self.live, most)?)));
            }
        }
        let most = self.spool.a_file_of(most);
        let parcel = match held {
            _ if !has_room => return Ok(None),
            Some(target) => {
                // One record is enough to learn whether the cause is gone.
                let (most, lane) =
                    (if self.pauses.end_of(&target).is_some() { 1 } else { most }, Lane::Held(target));
                self.spool.read(lane.clone(), &mut self.spool.reader(&lane)?, most)?
            }
            None if has_backlog => self.spool.read(Lane::Backlog, &mut self.backlog, most)?,
            None => return Ok(None),
        };
        Ok(Some(Cargo::Parcel(parcel)))
    }

    fn is_live_due(&self, now: Instant) -> bool {
        self.live.position() < self.spool.intake().end()
            && (self.live_lag() >= self.pace.batch_readings() as u64
                || self.linger.ends().is_none_or(|end| now >= end)
                || self.spool.has_waiters())
    }

    /// Returns whether live readings are still too far behind. They are then not sent, so that they can be shelved.
    fn shelve_if_behind(&mut self, now: Instant) -> io::Result<bool> {
        let most_lag = BACKLOG_FROM_READINGS.max(if self.linger.ends().is_some() {
            2 * self.pace.window_readings as u64
        } else {
            0
        });
        if self.live_lag() <= most_lag || now < self.shelve_at {
            return Ok(false);
        } else if self.flying(&Lane::Intake).count() > 0 {
            return Ok(true);
        }
        let end = self.spool.intake().end();
        for _ in (0..SHELVINGS_A_POLL).take_while(|_| self.spool.cursor(&Lane::Intake) < end) {
            // On a full disk the spool must still drain, and then does so in order.
            if !self.spool.shelve().unwrap_or(false) {
                self.shelve_at = now + LOOK_AGAIN;
                break;
            }
        }
        self.start_again(&Lane::Intake).map(|()| false)
    }

    fn live_lag(&self) -> u64 {
        self.spool.intake().end().seq.saturating_sub(self.live.position().seq)
    }

    fn flying(&self, lane: &Lane) -> impl Iterator<Item = &Sent> {
        self.in_flight
            .iter()
            .filter(move |sent| sent.parcel.as_ref().is_some_and(|parcel| parcel.lane == *lane))
    }
}
