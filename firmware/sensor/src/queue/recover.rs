//! Finding where the last boot left off. It reads the start of each page, and usually one page whole.

use embedded_storage::nor_flash::NorFlash;

use super::cursor::{Cursor, Found};
use super::entry::{Entry, Progress};
use super::pages::{Buffer, MAX_RECORD_BYTES, Pages};
use super::{Error, Queue};

/// A boot's mark alone takes more.
const LEAST_BOOT_BYTES: u32 = 16;
/// A page with more room than this was not left for the next.
const MOST_UNUSED_BYTES: u32 = 1024;

/// What one page ends with.
#[derive(Default)]
struct Ending {
    written: u32,
    is_torn: bool,
    /// Since its last mark.
    garbage_bytes: u32,
    progress: Option<Progress>,
}

impl<F: NorFlash> Queue<F> {
    pub(super) fn recover(&mut self, schema: &[u8]) -> Result<(), Error> {
        let (mut below, mut head, mut progress) = (u32::MAX, None, None);
        // A cut may have left the newest pages without a mark. A worn one between them is from an earlier lap.
        while let Some((mut cursor, has_schema)) = self.newest_page_below(below, schema)? {
            let ending = self.read_to_end(&mut cursor)?;
            (below, progress) = (cursor.page_number, progress.or(ending.progress));
            if head.is_none() {
                // A torn write may have touched words that still read as blank.
                let free = ending.written + if ending.is_torn { MAX_RECORD_BYTES as u32 } else { 0 };
                (self.head, self.head_number, self.head_takes_samples) =
                    (cursor, cursor.page_number, has_schema);
                (self.head.at.offset, self.head.mark) = (free.min(Pages::<F>::SIZE), None);
                head = Some(ending);
            }
            if cursor.mark.is_some() {
                break;
            }
        }
        let Ending { is_torn, mut garbage_bytes, .. } = head.unwrap_or_default();
        self.progress = progress.unwrap_or_default();
        // A torn sample may read as whole some other day, so no other may have its number.
        self.next_number = self.next_number.max(self.progress.unsent) + u64::from(is_torn);

        // Damage may hide later boots, whose untimed readings a boot with the same number would overwrite.
        let next = self.pages.after(self.head.at.page, 1);
        let may_follow =
            self.head.at.offset + MOST_UNUSED_BYTES.min(Pages::<F>::SIZE / 2) >= Pages::<F>::SIZE;
        if may_follow
            && matches!(Cursor::start_of(next).step(&mut self.pages, &mut Buffer::new())?, Found::Garbage)
        {
            garbage_bytes += Pages::<F>::SIZE;
        }
        self.era.boot = self.era.boot.wrapping_add(1 + garbage_bytes / LEAST_BOOT_BYTES);
        self.find_tail(next)
    }

    /// A cursor past that page's header, and whether the header has this schema.
    fn newest_page_below(&mut self, below: u32, schema: &[u8]) -> Result<Option<(Cursor, bool)>, Error> {
        let (mut newest, buffer) = (None::<(Cursor, bool)>, &mut Buffer::new());
        for page in 0..self.pages.count {
            let mut cursor = Cursor::start_of(page);
            if let Found::Header { schema: held } = cursor.step(&mut self.pages, buffer)?
                && (newest.map_or(0, |(newest, _)| newest.page_number + 1)..below)
                    .contains(&cursor.page_number)
            {
                newest = Some((cursor, held == schema));
            }
        }
        Ok(newest)
    }

    fn read_to_end(&mut self, cursor: &mut Cursor) -> Result<Ending, Error> {
        let (mut ending, buffer) =
            (Ending { written: cursor.at.offset, ..Ending::default() }, &mut Buffer::new());
        while cursor.at.offset < Pages::<F>::SIZE {
            let found = cursor.step(&mut self.pages, buffer)?;
            match &found {
                Found::Blank | Found::Header { .. } => continue,
                Found::Garbage => ending.garbage_bytes += Pages::<F>::WORD,
                Found::Sample(sample) => self.next_number = self.next_number.max(sample.number + 1),
                Found::Entry(Entry::Progress(noted)) => ending.progress = Some(*noted),
                Found::Entry(Entry::Mark(mark, noted)) => {
                    (self.era.boot, ending.progress, ending.garbage_bytes) = (mark.era.boot, Some(*noted), 0);
                    self.next_number = self.next_number.max(mark.first);
                }
            }
            (ending.written, ending.is_torn) = (cursor.at.offset, matches!(found, Found::Garbage));
        }
        Ok(ending)
    }

    /// Puts the tail on the last page before which all is sent.
    fn find_tail(&mut self, oldest: u32) -> Result<(), Error> {
        let (mut cursor, buffer) = (Cursor::start_of(oldest), &mut Buffer::new());
        self.tail = cursor;
        for _ in 0..self.pages.count {
            let start = cursor;
            if let Found::Header { .. } = cursor.step_in_ring(self.head_number, &mut self.pages, buffer)?
                && let Found::Entry(Entry::Mark(mark, _)) = cursor.step(&mut self.pages, buffer)?
                && mark.first <= self.progress.unsent
            {
                self.tail = start;
            }
            cursor.turn_page(&self.pages);
        }
        Ok(())
    }
}
