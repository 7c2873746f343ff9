//! Checksummed records in pages of NOR flash. No word is written twice between erases.
//!
//! ```text
//! record   length (1) | payload | CRC-32C of both, XOR a key (LE) | 0xFF up to a whole word
//! ```
//!
//! The key ties a record to the one that gives it its meaning. If that one is damaged, this one reads as
//! damage too, and never as part of something else.

use core::ops::Range;

use embedded_storage::nor_flash::{NorFlash, NorFlashError};
use longhaul_core::frame::{Writer, checksum};

use super::Error;

pub(super) const MAX_RECORD_BYTES: usize = 256;
pub(super) const RECORD_OVERHEAD_BYTES: usize = 5;
const MAX_PAYLOAD_BYTES: usize = MAX_RECORD_BYTES - RECORD_OVERHEAD_BYTES;
/// Room for a header, a mark and a sample at their largest, beside what a full queue keeps spare.
const MIN_PAGE_BYTES: usize = 1024;
const READ_TRIES: u32 = 3;

/// Some flash controllers take only aligned memory.
#[repr(align(4))]
pub(super) struct Buffer([u8; MAX_RECORD_BYTES]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) page: u32,
    pub(super) offset: u32,
}

/// A record, if `key` is one that belongs in its place.
pub(super) struct Record<'a> {
    pub(super) payload: &'a [u8],
    pub(super) key: u32,
    /// The key of the records that depend on this one.
    pub(super) check: u32,
    pub(super) size: u32,
}

pub(super) enum Slot<'a> {
    Blank,
    Garbage,
    Record(Record<'a>),
}

pub(super) struct Pages<F> {
    pub(super) flash: F,
    start: u32,
    pub(super) count: u32,
}

impl Buffer {
    pub(super) fn new() -> Self {
        Self([0xFF; MAX_RECORD_BYTES])
    }
}

impl<F: NorFlash> Pages<F> {
    pub(super) const SIZE: u32 = MIN_PAGE_BYTES.next_multiple_of(F::ERASE_SIZE) as u32;
    pub(super) const WORD: u32 = {
        let word = if F::WRITE_SIZE > F::READ_SIZE { F::WRITE_SIZE } else { F::READ_SIZE };
        assert!(word <= 32 && word.is_power_of_two(), "a flash word must be 1, 2, 4, 8, 16 or 32 bytes");
        word as u32
    };

    pub(super) fn new(flash: F, region: Range<u32>) -> Result<Self, Error> {
        let count = region.end.saturating_sub(region.start) / Self::SIZE;
        let is_aligned = (region.start as usize).is_multiple_of(F::ERASE_SIZE);
        if count < 2 || !is_aligned || region.end as usize > flash.capacity() {
            return Err(Error::Region);
        }
        Ok(Self { flash, start: region.start, count })
    }

    /// The page that lies `steps` further round the ring.
    pub(super) fn after(&self, page: u32, steps: u32) -> u32 {
        (page + steps) % self.count
    }

    /// What a payload takes in flash.
    pub(super) fn size_of(payload_bytes: usize) -> u32 {
        ((payload_bytes + RECORD_OVERHEAD_BYTES) as u32).next_multiple_of(Self::WORD)
    }

    pub(super) fn erase(&mut self, page: u32) -> Result<(), Error> {
        let start = self.address(Place { page, offset: 0 });
        self.flash.erase(start, start + Self::SIZE).map_err(failed)
    }

    pub(super) fn read<'a>(&mut self, at: Place, Buffer(buffer): &'a mut Buffer) -> Result<Slot<'a>, Error> {
        let (address, word) = (self.address(at), &mut buffer[..Self::WORD as usize]);
        if !self.fetch(address, word)? {
            return Ok(Slot::Garbage);
        }
        let (len, size) = (usize::from(word[0]), Self::size_of(word[0].into()));
        if word.iter().all(|&byte| byte == 0xFF) {
            return Ok(Slot::Blank);
        } else if len > MAX_PAYLOAD_BYTES
            || at.offset + size > Self::SIZE
            || !self.fetch(address, &mut buffer[..size as usize])?
        {
            return Ok(Slot::Garbage);
        }
        let (body, rest) = buffer.split_at(1 + len);
        let check = u32::from_le_bytes([rest[0], rest[1], rest[2], rest[3]]);
        Ok(Slot::Record(Record { payload: &body[1..], key: check ^ checksum(body), check, size }))
    }

    /// Writes a record, reads it back and returns its check. `at` moves past it even if that fails.
    pub(super) fn write(
        &mut self,
        at: &mut Place,
        key: u32,
        fill: &dyn Fn(&mut Writer<'_>) -> Option<()>,
    ) -> Result<u32, Error> {
        let (Buffer(record), Buffer(stored)) = (&mut Buffer::new(), &mut Buffer::new());
        let mut payload = Writer::new(&mut record[1..=MAX_PAYLOAD_BYTES]);
        fill(&mut payload).ok_or(Error::Full)?;
        let len = payload.finish().len();
        record[0] = len as u8;
        let check = checksum(&record[..=len]) ^ key;
        record[1 + len..][..4].copy_from_slice(&check.to_le_bytes());

        let (address, size) = (self.address(*at), Self::size_of(len));
        at.offset = Some(at.offset + size).filter(|&end| end <= Self::SIZE).ok_or(Error::Full)?;
        let (record, stored) = (&record[..size as usize], &mut stored[..size as usize]);
        self.flash.write(address, record).and_then(|()| self.flash.read(address, stored)).map_err(failed)?;
        // A worn cell, or one that was not erased, fails without a word from the driver.
        if record == stored { Ok(check) } else { Err(Error::Worn) }
    }

    /// False if this place alone cannot be read, as a torn word of flash with ECC cannot. A fault of the whole
    /// chip or its bus is an error, since passing over all that is queued would lose it.
    fn fetch(&mut self, address: u32, bytes: &mut [u8]) -> Result<bool, Error> {
        for _ in 0..READ_TRIES {
            let Err(error) = self.flash.read(address, bytes) else { return Ok(true) };
            let other = self.after((address - self.start) / Self::SIZE, 1);
            let probes =
                [0, Self::SIZE - Self::WORD].map(|offset| self.address(Place { page: other, offset }));
            if probes.iter().all(|&probe| self.flash.read(probe, &mut bytes[..Self::WORD as usize]).is_err())
            {
                return Err(failed(error));
            }
        }
        Ok(false)
    }

    fn address(&self, Place { page, offset }: Place) -> u32 {
        self.start + page * Self::SIZE + offset
    }
}

fn failed(error: impl NorFlashError) -> Error {
    Error::Flash(error.kind())
}
