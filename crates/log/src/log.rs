//! The writing end of a log: appending, recovering after a crash, and giving space back.

use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Disk;
use crate::damaged::Damaged;
use crate::disk::{File, if_found};
use crate::frame::{Header, Place, RECORD_OVERHEAD_BYTES};
use crate::reader::{Extent, Shared, View};
use crate::recovery::{list_segments, recover};
use crate::segment::Segment;
use crate::unreadable::{if_readable, is_media_error};

/// A place between two records. `seq` counts the items before it since the log began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub segment: u64,
    pub offset: u64,
    pub seq: u64,
}

/// Bytes that stand for `count` items, and are kept or lost whole. The payload is never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub count: u32,
    pub payload: Vec<u8>,
}

/// What the owner last knew of the log's end, and what to do with records after it. If the files stop
/// short of that end, readers report the difference as lost.
#[derive(Clone, Copy, Debug)]
pub enum Tail {
    KeepAfter(Position),
    DiscardAfter(Position),
}

pub struct Log {
    view: View,
    segment_bytes: u64,
    /// The last segment, while it is being appended to.
    active: Option<(Box<dyn File>, u32)>,
    damaged: Damaged,
}

impl Log {
    /// Opens the log in `dir`, or begins one. A segment is closed once it reaches `segment_bytes`.
    pub fn open(disk: Arc<dyn Disk>, dir: &Path, segment_bytes: u64, tail: Tail) -> io::Result<Self> {
        disk.create_dir(dir)?;
        let mut segments = list_segments(&*disk, dir)?;
        let (Tail::KeepAfter(known) | Tail::DiscardAfter(known)) = tail;
        let mut end = Position { segment: known.segment + 1, offset: 0, seq: known.seq };
        if let Some(last) = segments.last_mut() {
            end.segment = end.segment.max(last.number + 1);
            end.seq = end.seq.max(recover(&disk, dir, last, known)?);
        }
        let extent = Mutex::new(Extent { segments, end });
        let damaged = Damaged::open(&*disk, dir);
        let view = View(Arc::new(Shared { disk, dir: dir.to_owned(), extent }));
        let mut log = Self { view, segment_bytes, active: None, damaged };
        if let Tail::DiscardAfter(known) = tail {
            log.rewind(known)?;
        }
        Ok(log)
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// Appends the records and syncs them, with one write and one sync however many there are.
    ///
    /// After an error none of them is in the log, and the call may be repeated. A crash before the next
    /// success may bring some of them back.
    pub fn append(&mut self, records: &[Record]) -> io::Result<()> {
        if self.view.end().offset >= self.segment_bytes {
            self.close_segment();
        }
        let start = self.view.end();
        self.write(start, records).inspect_err(|_| {
            // A file whose sync failed is never written again. Tidying it may fail too, which is
            // safe: the next segment's first seq tells readers where this one really ends.
            let _ = self.rewind(start);
        })
    }

    /// Takes back everything after `end`, which no reader may have passed. Even if this fails, readers
    /// no longer see those records.
    pub fn rewind(&mut self, end: Position) -> io::Result<()> {
        self.close_segment();
        let Shared { disk, dir, extent } = &*self.view.0;
        let mut extent = extent.lock();
        extent.end.seq = end.seq;
        let kept = extent.segments.partition_point(|segment| (segment.number, 0) < (end.segment, end.offset));
        let dropped = extent.segments.split_off(kept);
        let last = extent.segments.last_mut().filter(|segment| segment.number == end.segment);
        let cut = last.map(|segment| {
            segment.len = segment.len.min(end.offset);
            *segment
        });
        drop(extent);
        if let Some(segment) = cut {
            let cut =
                || disk.open(&segment.path(dir)).and_then(|file| file.truncate(segment.len).map(|()| file));
            match if_readable(&**disk, dir, cut)? {
                Some(file) => file.sync()?,
                // A file cannot be cut in a bad sector. The next segment's first seq will say where it ends.
                None => self.view.0.mark_damaged(segment.number),
            }
        }
        self.remove(&dropped)
    }

    /// Makes the next append begin a new segment, so that all so far can be trimmed away.
    pub fn close_segment(&mut self) {
        if self.active.take().is_some() {
            let end = &mut self.view.0.extent.lock().end;
            *end = Position { segment: end.segment + 1, offset: 0, seq: end.seq };
        }
    }

    /// How many bytes [`Self::trim`] would take out of the log.
    pub fn trimmable_bytes(&self, position: Position) -> u64 {
        let extent = self.view.0.extent.lock();
        extent.segments.iter().take_while(|segment| is_before(segment, position)).map(Segment::bytes).sum()
    }

    /// Deletes the segments that lie wholly before `position`. The owner must have stored the log's end
    /// first, since an emptied log remembers nothing.
    ///
    /// A segment in which damage was found since the log was opened is set aside instead, as the file
    /// `damaged` in the log's directory. It replaces the one before it.
    pub fn trim(&mut self, position: Position) -> io::Result<()> {
        if position >= self.view.end() {
            self.close_segment();
        }
        let mut passed = self.view.0.extent.lock().segments.clone();
        passed.retain(|segment| is_before(segment, position));
        self.remove(&passed)?;
        self.view.0.extent.lock().segments.drain(..passed.len());
        Ok(())
    }

    /// The size of the file that was set aside, or 0. [`View::bytes`] does not count it.
    pub fn damaged_bytes(&self) -> u64 {
        self.damaged.bytes
    }

    /// Deletes the file that was set aside, if there is one.
    pub fn remove_damaged(&mut self) -> io::Result<()> {
        let Shared { disk, dir, .. } = &*self.view.0;
        // The owner was done with its records before it was set aside.
        self.damaged.remove(&**disk)?;
        disk.sync_dir(dir)
    }

    fn remove(&mut self, segments: &[Segment]) -> io::Result<()> {
        let Shared { disk, dir, .. } = &*self.view.0;
        for segment in segments {
            let path = segment.path(dir);
            if segment.is_damaged && self.damaged.replace_with(&**disk, &path, segment.bytes()) {
                continue;
            }
            match if_found(disk.remove(&path)) {
                // A file whose inode is unreadable cannot be deleted, and must not hold up those after it.
                Err(error) if is_media_error(&error) && segment.size_on(&**disk, dir)?.is_none() => {
                    tracing::warn!("a damaged file is left behind, so check the file system: {error}");
                }
                result => drop(result?),
            }
        }
        if segments.is_empty() { Ok(()) } else { disk.sync_dir(dir) }
    }

    fn write(&mut self, start: Position, records: &[Record]) -> io::Result<()> {
        let Shared { disk, dir, extent } = &*self.view.0;
        let (file, salt) = match &mut self.active {
            Some(active) => active,
            vacant => {
                let segment = Segment::new(start.segment, start.seq, fastrand::u32(..));
                let active = vacant.insert((disk.create(&segment.path(dir))?, segment.salt));
                extent.lock().segments.push(segment);
                disk.sync_dir(dir)?;
                active
            }
        };
        let size = records.iter().map(|record| RECORD_OVERHEAD_BYTES + record.payload.len()).sum();
        let mut bytes = Vec::with_capacity(size);
        let mut end = start;
        for Record { count, payload } in records {
            let len =
                u32::try_from(payload.len()).ok().filter(|&len| len > 0).expect("a record has 1 B to 4 GiB");
            let payload_crc = crc32fast::hash(payload);
            let header = Header { follows_sync: end == start, len, seq: end.seq, count: *count, payload_crc };
            bytes.extend_from_slice(&header.encode(Place { salt: *salt, offset: end.offset }));
            bytes.extend_from_slice(payload);
            end = Position { offset: start.offset + bytes.len() as u64, seq: header.end_seq(), ..start };
        }
        file.write_at(&bytes, start.offset)?;
        file.sync()?;

        // An empty record, which the next append overwrites, shows recovery that the sync finished. So
        // damage to the last records is counted, not taken for a torn write. Nothing else needs it.
        let mark = Header { follows_sync: true, len: 0, seq: end.seq, count: 0, payload_crc: 0 };
        let _ = file.write_at(&mark.encode(Place { salt: *salt, offset: end.offset }), end.offset);

        let mut extent = extent.lock();
        extent.end = end;
        extent.segments.last_mut().expect("the active segment is listed").len = end.offset;
        Ok(())
    }
}

fn is_before(segment: &Segment, position: Position) -> bool {
    (segment.number, segment.len) <= (position.segment, position.offset)
}
