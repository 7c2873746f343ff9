//! Finding the intact records in a segment, past bytes that are wrong or cannot be read.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Disk;
use crate::disk::{File, if_found};
use crate::frame::{Header, MAGIC, Place, RECORD_OVERHEAD_BYTES};
use crate::segment::Segment;
use crate::unreadable::{if_readable, is_media_error};

const READ_AHEAD_BYTES: u64 = 128 << 10;
/// Smaller sectors fail together, since the kernel reads whole pages.
pub(crate) const SECTOR_BYTES: u64 = 4096;
const HEADER_BYTES: u64 = RECORD_OVERHEAD_BYTES as u64;

/// An intact record.
pub(crate) struct Found {
    pub(crate) header: Header,
    pub(crate) offset: u64,
}

impl Found {
    pub(crate) fn end_offset(&self) -> u64 {
        self.offset + HEADER_BYTES + u64::from(self.header.len)
    }
}

/// Buffered reads of one segment.
pub(crate) struct Scanner {
    pub(crate) segment: Segment,
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    file: Box<dyn File>,
    buffer: Vec<u8>,
    buffer_offset: u64,
    /// The sectors that were given up, by number. Each try at one can take seconds.
    unreadable: BTreeSet<u64>,
}

impl Scanner {
    /// `None` if the file has vanished, or is too damaged to open.
    pub(crate) fn open(disk: &Arc<dyn Disk>, dir: &Path, segment: Segment) -> io::Result<Option<Self>> {
        let open = || disk.open(&segment.path(dir)).and_then(|file| Ok((file.size()?, file)));
        let Some((size, file)) = if_found(if_readable(&**disk, dir, open))?.flatten() else {
            // If the directory is gone too, the disk is unmounted and may come back.
            return disk.list(dir).map(|_| None);
        };
        Ok(Some(Self {
            segment: Segment { len: segment.len.min(size), ..segment },
            disk: disk.clone(),
            dir: dir.to_owned(),
            file,
            buffer: Vec::new(),
            buffer_offset: 0,
            unreadable: BTreeSet::new(),
        }))
    }

    /// Follows a segment that has grown.
    pub(crate) fn extend_to(&mut self, len: u64) -> io::Result<()> {
        let len = len.min(self.file.size()?);
        if len > self.segment.len {
            // Writing to a sector can mend it.
            self.unreadable.remove(&(self.segment.len / SECTOR_BYTES));
        }
        self.segment.len = len;
        Ok(())
    }

    /// The first intact record at or after `offset`.
    pub(crate) fn find(&mut self, mut offset: u64) -> io::Result<Option<Found>> {
        while offset + HEADER_BYTES <= self.segment.len {
            let place = Place { salt: self.segment.salt, offset };
            let Some(bytes) = self.load(offset, HEADER_BYTES)? else {
                offset = self.unreadable_end(offset).expect("a sector was given up");
                continue;
            };
            let Some(header) = Header::decode(bytes, place)? else {
                offset += 1 + bytes[1..].iter().take_while(|&&byte| byte != MAGIC[0]).count() as u64;
                continue;
            };
            let found = Found { header, offset };
            if found.end_offset() <= self.segment.len
                && self.load(offset + HEADER_BYTES, header.len.into())?.is_some()
                && crc32fast::hash(self.payload(&found)) == header.payload_crc
            {
                return Ok(Some(found));
            }
            offset += HEADER_BYTES;
        }
        Ok(None)
    }

    /// The payload of the record that was found last.
    pub(crate) fn payload(&self, found: &Found) -> &[u8] {
        &self.buffer[(found.offset + HEADER_BYTES - self.buffer_offset) as usize..]
            [..found.header.len as usize]
    }

    /// The end of the first sector from `offset` on that was given up.
    pub(crate) fn unreadable_end(&self, offset: u64) -> Option<u64> {
        self.unreadable.range(offset / SECTOR_BYTES..).next().map(|sector| (sector + 1) * SECTOR_BYTES)
    }

    /// At least `len` bytes from `offset` on, which the caller knows to lie inside the segment. `None` if
    /// some of them cannot be read.
    fn load(&mut self, offset: u64, len: u64) -> io::Result<Option<&[u8]>> {
        if offset < self.buffer_offset || offset + len > self.buffer_offset + self.buffer.len() as u64 {
            let limit = self.unreadable_end(offset).map_or(self.segment.len, |end| end - SECTOR_BYTES);
            if offset + len > limit {
                return Ok(None);
            }
            self.buffer.resize(len.max(READ_AHEAD_BYTES).min(limit - offset) as usize, 0);
            self.buffer_offset = offset;
            match self.file.read_at(&mut self.buffer, offset) {
                Err(error) if is_media_error(&error) => self.load_by_sector(),
                result => result,
            }
            .inspect_err(|_| self.buffer.clear())?;
        }
        Ok(Some(&self.buffer[(offset - self.buffer_offset) as usize..])
            .filter(|rest| rest.len() as u64 >= len))
    }

    /// Fills the buffer up to the first sector that cannot be read, and gives that one up.
    fn load_by_sector(&mut self) -> io::Result<()> {
        let (path, mut filled) = (self.segment.path(&self.dir), 0);
        while filled < self.buffer.len() {
            let offset = self.buffer_offset + filled as u64;
            let end = self.buffer.len().min(filled + (SECTOR_BYTES - offset % SECTOR_BYTES) as usize);
            let read = || {
                // A handle from before a disk was unplugged fails for ever.
                self.file = self.disk.open(&path)?;
                self.file.read_at(&mut self.buffer[filled..end], offset)
            };
            if if_readable(&*self.disk, &self.dir, read)?.is_none() {
                self.unreadable.insert(offset / SECTOR_BYTES);
                break;
            }
            filled = end;
        }
        self.buffer.truncate(filled);
        Ok(())
    }
}
