//! Walking through the records of a page, past any damage.

use embedded_storage::nor_flash::NorFlash;
use longhaul_core::frame::take;

use super::Error;
use super::entry::{Entry, HEADER_KEY, Mark, VERSION};
use super::pages::{Buffer, Pages, Place, Record, Slot};

#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) at: Place,
    /// The header's check.
    pub(super) page_key: u32,
    /// That of the last header passed.
    pub(super) page_number: u32,
    /// The last one of this page.
    pub(super) mark: Option<Marked>,
}

#[derive(Clone, Copy)]
pub(super) struct Marked {
    pub(super) mark: Mark,
    pub(super) at: Place,
    /// Its check.
    pub(super) key: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    pub(super) mark: Mark,
    pub(super) number: u64,
    pub(super) uptime_ms: u64,
    pub(super) values: &'a [u8],
}

pub(super) enum Found<'a> {
    Header { schema: &'a [u8] },
    Entry(Entry),
    Sample(Stored<'a>),
    Blank,
    Garbage,
}

impl Cursor {
    pub(super) fn start_of(page: u32) -> Self {
        Self { at: Place { page, offset: 0 }, page_key: 0, page_number: 0, mark: None }
    }

    pub(super) fn end_of<F: NorFlash>(page: u32) -> Self {
        Self { at: Place { page, offset: Pages::<F>::SIZE }, ..Self::start_of(page) }
    }

    pub(super) fn turn_page<F: NorFlash>(&mut self, pages: &Pages<F>) {
        *self = Self { page_number: self.page_number, ..Self::start_of(pages.after(self.at.page, 1)) };
    }

    /// As [`Self::step`], but passes a page whose number is out of order. That one could not be erased, and
    /// holds an earlier lap.
    pub(super) fn step_in_ring<'a, F: NorFlash>(
        &mut self,
        newest: u32,
        pages: &mut Pages<F>,
        buffer: &'a mut Buffer,
    ) -> Result<Found<'a>, Error> {
        let before = self.page_number;
        match self.step(pages, buffer)? {
            Found::Header { .. } if self.page_number <= before || self.page_number > newest => {
                *self = Self { page_number: before, ..Self::end_of::<F>(self.at.page) };
                Ok(Found::Garbage)
            }
            found => Ok(found),
        }
    }

    /// Moves past one record, or one word if there is none. A page with no header is passed whole.
    pub(super) fn step<'a, F: NorFlash>(
        &mut self,
        pages: &mut Pages<F>,
        buffer: &'a mut Buffer,
    ) -> Result<Found<'a>, Error> {
        let (found, size) = match pages.read(self.at, buffer)? {
            Slot::Blank => (Found::Blank, 0),
            Slot::Garbage => (Found::Garbage, 0),
            Slot::Record(record) => match self.understand(&record) {
                Some(found) => (found?, record.size),
                None => (Found::Garbage, 0),
            },
        };
        self.at.offset += match (size, self.at.offset) {
            (0, 0) => Pages::<F>::SIZE,
            (0, _) => Pages::<F>::WORD,
            _ => size,
        };
        Ok(found)
    }

    fn understand<'a>(
        &mut self,
        &Record { mut payload, key, check, .. }: &Record<'a>,
    ) -> Option<Result<Found<'a>, Error>> {
        let payload = &mut payload;
        let found = if self.at.offset == 0 {
            match take(payload).filter(|_| key == HEADER_KEY)? {
                VERSION => self.page_key = check,
                other => return Some(Err(Error::Version(other))),
            }
            self.page_number = take(payload)?;
            Found::Header { schema: payload }
        } else if key == self.page_key {
            let entry = take(payload)?;
            if let Entry::Mark(mark, _) = entry {
                self.mark = Some(Marked { mark, at: self.at, key: check });
            }
            Found::Entry(entry)
        } else {
            let mark = self.mark.filter(|marked| marked.key == key)?.mark;
            let (number, uptime_ms) =
                (mark.first.checked_add(take(payload)?)?, mark.uptime_ms.checked_add(take(payload)?)?);
            Found::Sample(Stored { mark, number, uptime_ms, values: payload })
        };
        Some(Ok(found))
    }
}
