//! Appending to the queue, and making room.

use embedded_storage::nor_flash::NorFlash;
use longhaul_core::Timestamp;
use longhaul_core::frame::{MAX_VALUES_BYTES, Options, Values, Writer};

use super::cursor::{Cursor, Found, Marked};
use super::entry::{
    Entry, Era, HEADER_KEY, MAX_MARK_BYTES, MAX_SAMPLE_LEAD_BYTES, MAX_SCHEMA_BYTES, Mark, Progress, VERSION,
};
use super::pages::{Buffer, Pages, Slot};
use super::{Batch, Error, Queue, WhenFull, count, write_schema};

/// How many places, or pages, a write tries before it gives up.
const TRIES: u32 = 3;
/// Damage to a mark costs the samples that follow it.
const MAX_SAMPLES_A_MARK: u64 = 256;

/// What room is wanted for. Each leaves some for those after it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Sample,
    Progress,
    /// Without its time, a full queue could never be sent.
    Time,
}

impl<F: NorFlash> Queue<F> {
    /// Returns the sample's uptime, which is later than that of the one before.
    pub(crate) fn push(&mut self, values: &Values, options: Options, now_ms: u64) -> Result<u64, Error> {
        let (mut buffer, uptime_ms) = ([0; MAX_VALUES_BYTES], now_ms.max(self.next_uptime_ms));
        let mut out = Writer::new(&mut buffer);
        if u32::from(values.present()) >> self.metrics.len() != 0 || values.put(&mut out).is_none() {
            return Err(self.refuse(Error::Values));
        }
        let (values, mut was_written, mut result) = (out.finish(), false, Ok(()));
        (self.era.options, self.next_uptime_ms) = (options, uptime_ms);
        for tries_left in (0..TRIES).rev() {
            result = self.mark_for_sample(values.len()).and_then(|Marked { mark, key, .. }| {
                was_written = true;
                let since_mark = (self.next_number - mark.first, uptime_ms - mark.uptime_ms);
                self.pages
                    .write(&mut self.head.at, key, &|out| out.put(&since_mark).and(out.put_bytes(values)))
                    .map(drop)
            });
            if matches!(result, Ok(()) | Err(Error::Full)) {
                break;
            }
            // The last try is on another page.
            self.head_takes_samples &= tries_left != 1;
        }
        if let (Err(error), false) = (result, was_written) {
            return Err(self.refuse(error));
        }
        // Even a write that failed may be read later. If it is not, its number counts it as damaged.
        (self.next_number, self.next_uptime_ms, self.refusals) = (self.next_number + 1, uptime_ms + 1, 0);
        self.has_undated |= self.era.booted_at.is_none();
        result.map(|()| uptime_ms)
    }

    /// Dates this boot's later samples, and the earlier ones if they wait for it.
    pub(crate) fn set_boot_time(&mut self, booted_at: Timestamp) -> Result<(), Error> {
        let era = Era { booted_at: Some(booted_at), ..self.era };
        // They are sent only once their time is in flash, so a resend after a reset has the same one.
        if self.has_undated {
            self.make_room(Need::Time, MAX_MARK_BYTES)?;
            self.write_mark(era)?;
        }
        (self.era, self.has_undated) = (era, false);
        Ok(())
    }

    /// Rather than fill the queue, samples that wait for the time are let go without it, as those of an
    /// earlier boot would be.
    pub(crate) fn stop_waiting_if_crowded(&mut self) -> Result<(), Error> {
        let is_oldest =
            self.seek_unsent()? && self.tail.mark.is_some_and(|oldest| oldest.mark.era.boot == self.era.boot);
        let (head, tail, count) = (self.head.at, self.tail.at, self.pages.count);
        let used = (self.pages.after(head.page, count - tail.page) * Pages::<F>::SIZE + head.offset)
            .saturating_sub(tail.offset);
        // With one page less than all in use, the next sample may already need room.
        let is_crowded = used > (count - 1) * Pages::<F>::SIZE / 4 * 3 || self.refusals > 0;
        if self.has_undated && is_oldest && is_crowded {
            (self.era.boot, self.has_undated) = (self.era.boot.wrapping_add(1), false);
        }
        Ok(())
    }

    pub(crate) fn acknowledge(&mut self, Batch { first, samples, is_untimed, .. }: Batch) {
        let Progress { unsent, losses } = &mut self.progress;
        // Their page may have given way while they were in flight.
        losses.dropped = losses.dropped.saturating_sub(unsent.saturating_sub(first).min(samples) as u32);
        count(&mut losses.untimed, if is_untimed { samples } else { 0 });
        // The gateway has synced these samples, so their pages may be erased.
        *unsent = (first + samples).max(*unsent);
        self.note_progress();
    }

    fn refuse(&mut self, error: Error) -> Error {
        count(&mut self.progress.losses.refused, 1);
        count(&mut self.refusals, 1);
        // A full queue has no room to note each one.
        if self.refusals.is_power_of_two() {
            self.note_progress();
        }
        error
    }

    /// If this fails, a reset costs a resend and no reading.
    fn note_progress(&mut self) {
        if self.make_room(Need::Progress, MAX_MARK_BYTES).is_ok() {
            let entry = Entry::Progress(self.progress);
            let _ = self.pages.write(&mut self.head.at, self.head.page_key, &|out| out.put(&entry));
        }
    }

    /// The mark that a sample can follow now.
    fn mark_for_sample(&mut self, values_bytes: usize) -> Result<Marked, Error> {
        if let Some(Marked { mark, at, key }) = self.head.mark {
            let is_sound = matches!(self.pages.read(at, &mut Buffer::new())?, Slot::Record(record) if (record.key, record.check) == (self.head.page_key, key));
            if !is_sound || mark.era != self.era || self.next_number - mark.first >= MAX_SAMPLES_A_MARK {
                self.head.mark = None;
            }
        }
        let mark_bytes = if self.head.mark.is_some() { 0 } else { MAX_MARK_BYTES };
        self.make_room(Need::Sample, mark_bytes + Pages::<F>::size_of(MAX_SAMPLE_LEAD_BYTES + values_bytes))?;
        self.head.mark.map_or_else(|| self.write_mark(self.era), Ok)
    }

    fn write_mark(&mut self, era: Era) -> Result<Marked, Error> {
        let (mark, at) =
            (Mark { era, uptime_ms: self.next_uptime_ms, first: self.next_number }, self.head.at);
        let entry = Entry::Mark(mark, self.progress);
        self.head.mark = None;
        let key = self.pages.write(&mut self.head.at, self.head.page_key, &|out| out.put(&entry))?;
        Ok(*self.head.mark.insert(Marked { mark, at, key }))
    }

    fn make_room(&mut self, need: Need, bytes: u32) -> Result<(), Error> {
        self.seek_unsent()?;
        let is_last_page = self.tail.at.page == self.pages.after(self.head.at.page, 1);
        let spare = match need {
            Need::Time => 0,
            Need::Sample if is_last_page && self.when_full == WhenFull::Refuse => {
                2 * MAX_MARK_BYTES + (Pages::<F>::SIZE / 16).min(512)
            }
            // On any page, since the next may turn out to be worn.
            _ if self.era.booted_at.is_none() => MAX_MARK_BYTES,
            _ => 0,
        };
        // Nothing in a page can be read once its header is damaged.
        let has_header = matches!(
            Cursor::start_of(self.head.at.page).step(&mut self.pages, &mut Buffer::new())?,
            Found::Header { .. }
        );
        let has_room = self.head.at.offset + bytes + spare <= Pages::<F>::SIZE;
        if has_header && has_room && (need != Need::Sample || self.head_takes_samples) {
            return Ok(());
        }
        let (from, mut result) = (self.head, Err(Error::Full));
        // A page that is worn out is passed over.
        for steps in 1..self.pages.count.min(1 + TRIES) {
            let page = self.pages.after(from.at.page, steps);
            while self.seek_unsent()? && self.tail.at.page == page {
                if need != Need::Sample || self.when_full == WhenFull::Refuse {
                    return result;
                }
                self.progress.unsent += 1;
                count(&mut self.progress.losses.dropped, 1);
            }
            result = self.open_page(page);
            if result.is_ok() {
                break;
            }
            self.head = from;
        }
        result
    }

    fn open_page(&mut self, page: u32) -> Result<(), Error> {
        if matches!(Cursor::start_of(page).step(&mut self.pages, &mut Buffer::new())?, Found::Garbage) {
            count(&mut self.progress.losses.bad_pages, 1);
        }
        // The tail has left the page, so each of its samples is acknowledged or counted.
        self.pages.erase(page)?;
        (self.head, self.head_number) = (Cursor::start_of(page), self.head_number.saturating_add(1));
        let mut schema = [0; MAX_SCHEMA_BYTES];
        let (lead, schema) =
            ((VERSION, self.head_number), write_schema(self.metrics, &mut schema).ok_or(Error::Metrics)?);
        self.head.page_key = self
            .pages
            .write(&mut self.head.at, HEADER_KEY, &|out| out.put(&lead).and(out.put_bytes(schema)))?;
        self.write_mark(self.era)?;
        self.head_takes_samples = true;
        Ok(())
    }
}
