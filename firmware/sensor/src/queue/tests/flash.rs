//! A flash that loses power after any byte, wears out, and objects to a word being written twice.

use std::ops::Range;
use std::vec;
use std::vec::Vec;

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_write,
};

use crate::RamFlash;

pub(super) const PAGE: usize = 1024;

/// What the byte at the cut, and those after it, are left as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tear {
    Forwards,
    Backwards,
    /// Every byte that was not finished has some of its bits changed.
    Noisy,
}

#[derive(Clone)]
pub(super) struct Flash<const WORD: usize> {
    pub(super) bytes: Vec<u8>,
    /// How many more bytes are written or erased before the power goes.
    pub(super) budget: usize,
    pub(super) tear: Tear,
    /// A page whose writes and erases change nothing.
    pub(super) worn: Option<usize>,
    /// Reading any of these bytes fails.
    pub(super) unreadable: Range<u32>,
    pub(super) erases: Vec<u32>,
    pub(super) read_bytes: usize,
}

impl<const WORD: usize> Flash<WORD> {
    pub(super) fn new(pages: usize) -> Self {
        Self {
            bytes: vec![0xFF; pages * PAGE],
            budget: usize::MAX,
            tear: Tear::Forwards,
            worn: None,
            unreadable: 0..0,
            read_bytes: 0,
            erases: vec![0; pages],
        }
    }

    /// `after` gives what each byte becomes, from its index.
    fn change(
        &mut self,
        offset: usize,
        len: usize,
        after: impl Fn(usize, u8) -> u8,
    ) -> Result<(), NorFlashErrorKind> {
        if self.budget == 0 {
            return Err(NorFlashErrorKind::Other);
        }
        let done = len.min(self.budget);
        let mut noise = fastrand::Rng::with_seed((offset + self.budget % 9973) as u64);
        for index in (0..len).filter(|_| self.worn != Some(offset / PAGE)) {
            let finished = match self.tear {
                Tear::Backwards if len - index <= done => 0xFF,
                Tear::Forwards | Tear::Noisy if index < done => 0xFF,
                Tear::Noisy => noise.u8(..),
                _ => 0,
            };
            let byte = &mut self.bytes[offset + index];
            *byte ^= (*byte ^ after(index, *byte)) & finished;
        }
        self.budget -= done;
        if self.budget == 0 { Err(NorFlashErrorKind::Other) } else { Ok(()) }
    }
}

impl<const WORD: usize> ErrorType for Flash<WORD> {
    type Error = NorFlashErrorKind;
}

impl<const WORD: usize> ReadNorFlash for Flash<WORD> {
    const READ_SIZE: usize = WORD;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        assert!((offset as usize).is_multiple_of(WORD) && bytes.len().is_multiple_of(WORD));
        if offset < self.unreadable.end && self.unreadable.start < offset + bytes.len() as u32 {
            return Err(NorFlashErrorKind::Other);
        }
        self.read_bytes += bytes.len();
        RamFlash::new(&self.bytes).read(offset, bytes)
    }

    fn capacity(&self) -> usize {
        self.bytes.len()
    }
}

impl<const WORD: usize> NorFlash for Flash<WORD> {
    const WRITE_SIZE: usize = WORD;
    const ERASE_SIZE: usize = PAGE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        self.erases[from as usize / PAGE] += 1;
        check_erase(self, from, to).unwrap();
        self.change(from as usize, (to - from) as usize, |_, _| 0xFF)
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        let is_blank = self.bytes[offset as usize..][..bytes.len()].iter().all(|&byte| byte == 0xFF);
        assert!(is_blank || self.worn.is_some() || self.budget == 0, "written twice at {offset}");
        check_write(self, offset, bytes.len()).unwrap();
        self.change(offset as usize, bytes.len(), |index, held| held & bytes[index])
    }
}
