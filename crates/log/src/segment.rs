//! One file of a log: its name, and finding the intact records in it.
//!
//! ```text
//! {number:010}-{first seq:020}-{salt:08x}.log
//! ```
//!
//! All that a reader must know beforehand is in the name, so the file has no header that damage could
//! take the rest down with.

use std::io;
use std::path::{Path, PathBuf};

use crate::disk::{File, if_found};
use crate::frame::{Header, MAGIC, Place, RECORD_OVERHEAD_BYTES};
use crate::{Disk, Position};

const READ_AHEAD_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub(crate) number: u64,
    pub(crate) first_seq: u64,
    pub(crate) salt: u32,
    /// Readers look no further than this.
    pub(crate) len: u64,
}

impl Segment {
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let mut fields = name.strip_suffix(".log")?.splitn(3, '-');
        let (number, first_seq) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Self { number, first_seq, salt: u32::from_str_radix(fields.next()?, 16).ok()?, len: 0 })
    }

    pub(crate) fn path(&self, dir: &Path) -> PathBuf {
        dir.join(format!("{:010}-{:020}-{:08x}.log", self.number, self.first_seq, self.salt))
    }

    pub(crate) fn start(&self) -> Position {
        Position { segment: self.number, offset: 0, seq: self.first_seq }
    }
}

/// An intact record.
pub(crate) struct Found {
    pub(crate) header: Header,
    pub(crate) offset: u64,
}

impl Found {
    pub(crate) fn end_offset(&self) -> u64 {
        self.offset + RECORD_OVERHEAD_BYTES as u64 + u64::from(self.header.len)
    }
}

/// Buffered reads of one segment.
pub(crate) struct Scanner {
    pub(crate) segment: Segment,
    file: Box<dyn File>,
    buffer: Vec<u8>,
    buffer_offset: u64,
}

impl Scanner {
    /// `None` if the file has vanished.
    pub(crate) fn open(disk: &dyn Disk, dir: &Path, segment: Segment) -> io::Result<Option<Self>> {
        let Some(file) = if_found(disk.open(&segment.path(dir)))? else { return Ok(None) };
        let mut scanner = Self { segment, file, buffer: Vec::new(), buffer_offset: 0 };
        scanner.extend_to(segment.len)?;
        Ok(Some(scanner))
    }

    /// Follows a segment that has grown.
    pub(crate) fn extend_to(&mut self, len: u64) -> io::Result<()> {
        self.segment.len = len.min(self.file.size()?);
        Ok(())
    }

    /// The first intact record at or after `offset`.
    pub(crate) fn find(&mut self, mut offset: u64) -> io::Result<Option<Found>> {
        const HEADER_BYTES: u64 = RECORD_OVERHEAD_BYTES as u64;
        while offset + HEADER_BYTES <= self.segment.len {
            let place = Place { salt: self.segment.salt, offset };
            let bytes = self.load(offset, HEADER_BYTES)?;
            let Some(header) = Header::decode(bytes, place)? else {
                offset += 1 + bytes[1..].iter().take_while(|&&byte| byte != MAGIC[0]).count() as u64;
                continue;
            };
            let found = Found { header, offset };
            if found.end_offset() <= self.segment.len
                && crc32fast::hash(self.payload(&found)?) == header.payload_crc
            {
                return Ok(Some(found));
            }
            offset += HEADER_BYTES;
        }
        Ok(None)
    }

    pub(crate) fn payload(&mut self, found: &Found) -> io::Result<&[u8]> {
        let bytes = self.load(found.offset + RECORD_OVERHEAD_BYTES as u64, found.header.len.into())?;
        Ok(&bytes[..found.header.len as usize])
    }

    /// At least `len` bytes from `offset` on, which the caller knows to lie inside the segment.
    fn load(&mut self, offset: u64, len: u64) -> io::Result<&[u8]> {
        if offset < self.buffer_offset || offset + len > self.buffer_offset + self.buffer.len() as u64 {
            self.buffer.resize(len.max(READ_AHEAD_BYTES).min(self.segment.len - offset) as usize, 0);
            self.buffer_offset = offset;
            self.file.read_at(&mut self.buffer, offset).inspect_err(|_| self.buffer.clear())?;
        }
        Ok(&self.buffer[(offset - self.buffer_offset) as usize..])
    }
}
