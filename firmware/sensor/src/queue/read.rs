//! Making frames of what the queue holds.

use embedded_storage::nor_flash::NorFlash;
use longhaul_core::Timestamp;
use longhaul_core::frame::{Clock, FrameWriter, Head, MAX_METRICS, take};

use super::cursor::{Cursor, Found, Stored};
use super::entry::{Entry, Era};
use super::pages::{Buffer, Pages};
use super::{Error, Queue, count};

/// What a frame holds.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    pub(crate) bytes: usize,
    pub(super) first: u64,
    pub(crate) samples: u64,
    pub(super) is_untimed: bool,
}

impl<F: NorFlash> Queue<F> {
    /// The oldest samples that are not sent. `None` if there are none, or they wait for the time.
    pub(crate) fn oldest(&mut self, frame: &mut [u8]) -> Result<Option<Batch>, Error> {
        while self.seek_unsent()? {
            let (at, batch) = (self.tail.at, self.fill(self.tail, u64::MAX, frame)?);
            if batch.is_some() || self.tail.at == at {
                return Ok(batch);
            }
        }
        Ok(None)
    }

    /// The last sample of the last two pages that has one of the `wanted` metrics, which it takes off that set.
    pub(crate) fn newest(&mut self, wanted: &mut u16, frame: &mut [u8]) -> Result<Option<Batch>, Error> {
        let (mut cursor, mut newest) =
            (Cursor::start_of(self.pages.after(self.head.at.page, self.pages.count - 1)), None);
        self.walk(&mut cursor, &mut |before, found| {
            if let Found::Sample(Stored { number, mut values, .. }) = *found
                && let Some(present) = take::<u16>(&mut values).filter(|present| present & *wanted != 0)
            {
                newest = Some((*before, number, present));
            }
            true
        })?;
        let Some((cursor, _, present)) = newest.filter(|&(_, number, _)| number >= self.progress.unsent)
        else {
            return Ok(None);
        };
        *wanted &= !present & (u16::MAX >> (MAX_METRICS - self.metrics.len()));
        self.fill(cursor, 1, frame)
    }

    /// Moves the tail to the first sample that is not sent, and says whether there is one. Numbers that it
    /// passes without finding their samples are counted as damaged.
    pub(super) fn seek_unsent(&mut self) -> Result<bool, Error> {
        let (mut tail, unsent, mut first) = (self.tail, self.progress.unsent, None);
        self.walk(&mut tail, &mut |_, found| {
            if let Found::Sample(sample) = found {
                first = Some(sample.number).filter(|&number| number >= unsent);
            }
            first.is_none()
        })?;
        let number = first.unwrap_or(self.next_number);
        count(&mut self.progress.losses.damaged, number - unsent);
        (self.tail, self.progress.unsent, self.next_number) =
            (tail, number, self.next_number.max(number + u64::from(first.is_some())));
        Ok(first.is_some())
    }

    /// Shows `visit` each record up to the head, with the cursor before it. If `visit` says false, the cursor
    /// stays before that record.
    fn walk(
        &mut self,
        cursor: &mut Cursor,
        visit: &mut dyn FnMut(&Cursor, &Found<'_>) -> bool,
    ) -> Result<(), Error> {
        let (buffer, head) = (&mut Buffer::new(), self.head.at);
        while cursor.at.page != head.page || cursor.at.offset < head.offset {
            if cursor.at.offset >= Pages::<F>::SIZE {
                cursor.turn_page(&self.pages);
                continue;
            }
            let mut next = *cursor;
            if !visit(cursor, &next.step_in_ring(self.head_number, &mut self.pages, buffer)?) {
                break;
            }
            *cursor = next;
        }
        Ok(())
    }

    /// Frames the sample at `start`, and those that follow it with no gap on the same page and terms.
    fn fill(&mut self, mut start: Cursor, most: u64, frame: &mut [u8]) -> Result<Option<Batch>, Error> {
        let (page, buffer) = (start.at.page, &mut Buffer::new());
        let Some(era) = start.mark.map(|marked| marked.mark.era) else { return Ok(None) };
        let Some(clock) = self.clock_of(era, start)? else { return Ok(None) };
        let Found::Header { schema } = Cursor::start_of(page).step(&mut self.pages, buffer)? else {
            // The page has gone bad since the tail entered it.
            if self.tail.at.page == page {
                self.tail.at.offset = Pages::<F>::SIZE;
            }
            return Ok(None);
        };
        let mut writer =
            FrameWriter::new(frame, &Head { clock, options: era.options, schema }).ok_or(Error::Metrics)?;
        let (mut first, mut samples) = (None, 0);
        self.walk(&mut start, &mut |before, found| {
            let Found::Sample(sample) = found else { return before.at.page == page };
            let follows = samples < most
                && sample.mark.era == era
                && sample.number == *first.get_or_insert(sample.number) + samples;
            let is_taken = follows && writer.push(sample.uptime_ms, sample.values).is_some();
            samples += u64::from(is_taken);
            is_taken
        })?;
        let (first, is_untimed) = (first.filter(|_| samples > 0), matches!(clock, Clock::Untimed { .. }));
        Ok(first.zip(writer.finish()).map(|(first, frame)| Batch {
            bytes: frame.len(),
            first,
            samples,
            is_untimed,
        }))
    }

    /// `None` while this boot may yet learn the time.
    fn clock_of(&mut self, Era { boot, booted_at, .. }: Era, at: Cursor) -> Result<Option<Clock>, Error> {
        let booted_at = match (booted_at, self.dated) {
            (Some(_), _) => booted_at,
            _ if boot == self.era.boot && self.has_undated => return Ok(None),
            (_, Some((dated, booted_at))) if dated == boot => booted_at,
            _ => self.first_time_of(boot, at)?,
        };
        Ok(Some(booted_at.map_or(Clock::Untimed { boot }, Clock::BootedAt)))
    }

    fn first_time_of(&mut self, boot: u32, mut from: Cursor) -> Result<Option<Timestamp>, Error> {
        let mut booted_at = None;
        self.walk(&mut from, &mut |_, found| {
            let Found::Entry(Entry::Mark(mark, _)) = found else { return true };
            booted_at = mark.era.booted_at.filter(|_| mark.era.boot == boot);
            mark.era.boot == boot && booted_at.is_none()
        })?;
        self.dated = Some((boot, booted_at));
        Ok(booted_at)
    }
}
