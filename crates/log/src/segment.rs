//! One file of a log, and its name.
//!
//! ```text
//! {number:010}-{first seq:020}-{salt:08x}.log
//! ```
//!
//! All that a reader must know beforehand is in the name, so the file has no header that damage could
//! take the rest down with.

use std::io;
use std::path::{Path, PathBuf};

use crate::frame::MAX_NUMBER;
use crate::unreadable::if_readable;
use crate::{Disk, Position};

/// The `len` of a file that could not be sized. Readers try it again, and no position in it is past its end.
pub(crate) const UNKNOWN_LEN: u64 = u64::MAX;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub(crate) number: u64,
    pub(crate) first_seq: u64,
    pub(crate) salt: u32,
    /// Readers look no further than this.
    pub(crate) len: u64,
    /// Whether damage was found in it since the log was opened.
    pub(crate) is_damaged: bool,
}

impl Segment {
    pub(crate) fn new(number: u64, first_seq: u64, salt: u32) -> Self {
        Self { number, first_seq, salt, len: 0, is_damaged: false }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let mut fields = name.strip_suffix(".log")?.splitn(3, '-');
        let (number, first_seq) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let segment = Self::new(number, first_seq, u32::from_str_radix(fields.next()?, 16).ok()?);
        // Under any other spelling, the file would not be found again.
        (segment.name() == name && number.max(first_seq) <= MAX_NUMBER).then_some(segment)
    }

    pub(crate) fn path(&self, dir: &Path) -> PathBuf {
        dir.join(self.name())
    }

    fn name(&self) -> String {
        format!("{:010}-{:020}-{:08x}.log", self.number, self.first_seq, self.salt)
    }

    pub(crate) fn start(&self) -> Position {
        Position { segment: self.number, offset: 0, seq: self.first_seq }
    }

    pub(crate) fn bytes(&self) -> u64 {
        if self.len == UNKNOWN_LEN { 0 } else { self.len }
    }

    /// `None` if the file is too damaged to tell.
    pub(crate) fn size_on(&self, disk: &dyn Disk, dir: &Path) -> io::Result<Option<u64>> {
        if_readable(disk, dir, || disk.open(&self.path(dir))?.size())
    }
}
