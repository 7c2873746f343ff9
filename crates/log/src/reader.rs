//! Reading a log while it is written. Readers see only what has been synced.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::scanner::{Found, Scanner};
use crate::segment::Segment;
use crate::{Disk, Position};

/// A handle on a log for other threads. None of its calls waits for the writer's disk.
#[derive(Clone)]
pub struct View(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) dir: PathBuf,
    pub(crate) extent: Mutex<Extent>,
}

pub(crate) struct Extent {
    /// In order of number.
    pub(crate) segments: Vec<Segment>,
    pub(crate) end: Position,
}

impl Shared {
    pub(crate) fn mark_damaged(&self, number: u64) {
        if let Some(segment) = self.extent.lock().segments.iter_mut().find(|segment| segment.number == number)
        {
            segment.is_damaged = true;
        }
    }
}

impl View {
    /// Where the oldest record that is still on disk begins.
    pub fn start(&self) -> Position {
        let extent = self.0.extent.lock();
        extent.segments.first().map_or(extent.end, Segment::start)
    }

    /// Where the next record will begin.
    pub fn end(&self) -> Position {
        self.0.extent.lock().end
    }

    pub fn bytes(&self) -> u64 {
        self.0.extent.lock().segments.iter().map(Segment::bytes).sum()
    }

    pub fn read_from(&self, position: Position) -> Reader {
        Reader { view: self.clone(), position, scanner: None }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Record {
        count: u32,
        payload: &'a [u8],
    },
    /// This many items were appended here and can no longer be read.
    Lost(u64),
}

pub struct Reader {
    view: View,
    position: Position,
    scanner: Option<Scanner>,
}

impl Reader {
    /// Just after the last item returned.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The next item, or `None` at the end, where more may appear later. After an error nothing has been
    /// skipped, and the call may be repeated.
    pub fn read(&mut self) -> io::Result<Option<Item<'_>>> {
        let found = loop {
            let (segment, next) = {
                let extent = self.view.0.extent.lock();
                let index = extent.segments.partition_point(|segment| segment.number < self.position.segment);
                let mut onward = extent.segments[index..].iter().peekable();
                let segment = onward.next_if(|segment| segment.number == self.position.segment).copied();
                (segment, onward.next().map_or(extent.end, Segment::start))
            };
            if self.position >= next {
                return Ok(None);
            }
            let found = match segment {
                Some(segment) => self.find_in(segment)?,
                None => {
                    self.scanner = None;
                    None
                }
            };
            // Records past the next segment's first are left from an append that failed.
            let found = found.filter(|found| found.header.end_seq() <= next.seq);
            let resume = found.as_ref().map_or(next, |found| Position {
                offset: found.offset,
                seq: found.header.seq,
                ..self.position
            });
            let lost = resume.seq.saturating_sub(self.position.seq);
            if lost > 0 && segment.is_some_and(|segment| is_to_blame(&segment, self.position, next)) {
                self.view.0.mark_damaged(self.position.segment);
            }
            self.position = Position { seq: self.position.seq + lost, ..resume };
            if lost > 0 {
                return Ok(Some(Item::Lost(lost)));
            }
            let Some(found) = found else { continue };
            self.position.offset = found.end_offset();
            if found.header.len > 0 && found.header.seq == self.position.seq {
                self.position.seq = found.header.end_seq();
                break found;
            }
        };
        let payload = self.scanner.as_ref().expect("it found the record").payload(&found);
        Ok(Some(Item::Record { count: found.header.count, payload }))
    }

    fn find_in(&mut self, segment: Segment) -> io::Result<Option<Found>> {
        let Shared { disk, dir, .. } = &*self.view.0;
        // After an error the file is opened anew, since the handle or the size may be stale.
        let mut scanner = self.scanner.take().filter(|open| open.segment.number == segment.number);
        let is_current =
            |open: &mut Scanner| open.segment.len == segment.len || open.extend_to(segment.len).is_ok();
        if !scanner.as_mut().is_some_and(is_current) {
            scanner = Scanner::open(disk, dir, segment)?;
        }
        let Some(mut scanner) = scanner else { return Ok(None) };
        let found = scanner.find(self.position.offset)?;
        if !segment.is_damaged && scanner.unreadable_end(0).is_some() {
            self.view.0.mark_damaged(segment.number);
        }
        self.scanner = Some(scanner);
        Ok(found)
    }
}

/// Whether items that are missing at `position` were in `segment`, and not in a vanished file after it.
fn is_to_blame(segment: &Segment, position: Position, next: Position) -> bool {
    position.offset != segment.len || segment.len == 0 || next.segment <= segment.number + 1
}
