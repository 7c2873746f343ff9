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
    /// The last mark, and its check.
    pub(super) mark: Option<(Mark, u32)>,
}

pub(super) struct Header<'a> {
    pub(super) number: u32,
    pub(super) schema: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    pub(super) mark: Mark,
    pub(super) number: u64,
    pub(super) uptime_ms: u64,
    pub(super) values: &'a [u8],
}

pub(super) enum Found<'a> {
    Header(Header<'a>),
    Entry(Entry),
    Sample(Stored<'a>),
    Blank,
    Garbage,
}

impl Cursor {
    pub(super) fn start_of(page: u32) -> Self {
        Self { at: Place { page, offset: 0 }, page_key: 0, mark: None }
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
            Found::Header(Header { number: take(payload)?, schema: payload })
        } else if key == self.page_key {
            let entry = take(payload)?;
            if let Entry::Mark(mark, _) = entry {
                self.mark = Some((mark, check));
            }
            Found::Entry(entry)
        } else {
            let (mark, _) = self.mark.filter(|&(_, mark_key)| key == mark_key)?;
            let (number, uptime_ms) =
                (mark.first.checked_add(take(payload)?)?, mark.uptime_ms.checked_add(take(payload)?)?);
            Found::Sample(Stored { mark, number, uptime_ms, values: payload })
        };
        Some(Ok(found))
    }
}
