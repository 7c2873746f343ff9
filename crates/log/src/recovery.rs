//! What a log finds on the disk as it opens: its segments, and where the last one ends.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::scanner::Scanner;
use crate::segment::{Segment, UNKNOWN_LEN};
use crate::{Disk, Position};

/// In order of number.
pub(crate) fn list_segments(disk: &dyn Disk, dir: &Path) -> io::Result<Vec<Segment>> {
    let mut segments: Vec<_> = disk.list(dir)?.iter().filter_map(|name| Segment::from_name(name)).collect();
    segments.sort_by_key(|segment| segment.number);
    for segment in &mut segments {
        let size = segment.size_on(disk, dir)?;
        (segment.len, segment.is_damaged) = (size.unwrap_or(UNKNOWN_LEN), size.is_none());
    }
    // A file that cannot be opened may have outlasted a rewind. Its seqs were then given out again.
    for index in (1..segments.len()).rev() {
        if segments[index - 1].is_damaged && segments[index - 1].first_seq > segments[index].first_seq {
            segments.remove(index - 1);
        }
    }
    Ok(segments)
}

/// Cuts a torn append off the last segment, and returns the seq at its end. All before `known` was synced.
pub(crate) fn recover(
    disk: &Arc<dyn Disk>,
    dir: &Path,
    last: &mut Segment,
    known: Position,
) -> io::Result<u64> {
    let path = last.path(dir);
    let Some(mut scanner) = Scanner::open(disk, dir, *last)? else {
        tracing::error!("{} cannot be opened: its newest records may be lost uncounted", path.display());
        last.is_damaged = true;
        return Ok(last.first_seq);
    };
    last.len = scanner.segment.len;
    let (mut end, mut found_end) = (last.start(), last.start());
    while let Some(found) = scanner.find(found_end.offset)? {
        // Readers never count backwards, so an end that did would hide the next records from them.
        let seq = found.header.end_seq().max(found_end.seq);
        found_end = Position { offset: found.end_offset(), seq, ..end };
        // A gap that a later sync or the owner vouches for is damage. Any other is an append that never
        // returned, so nothing from there on was acknowledged.
        if found.offset == end.offset || found.header.follows_sync || found.header.seq < known.seq {
            last.is_damaged |= found.offset != end.offset;
            end = found_end;
        }
    }
    let has_rest = end.offset < last.len;
    if scanner.unreadable_end(end.offset).is_some() {
        // What vouches for the gap may lie in the sectors that cannot be read.
        tracing::error!("the end of {} cannot be read: records there may be lost uncounted", path.display());
        (end, last.is_damaged) = (found_end, true);
    } else if end.seq < known.seq && (has_rest || known.segment == last.number) {
        // Synced records are missing, which no power cut explains.
        last.is_damaged = true;
    } else if has_rest {
        tracing::warn!(
            "{}: the last {} bytes hold no whole write, as after a power cut, and are removed",
            path.display(),
            last.len - end.offset
        );
        disk.open(&path)?.truncate(end.offset)?;
        last.len = end.offset;
    }
    // After a mere crash, the file may hold records that are not on the disk yet.
    disk.open(&path)?.sync()?;
    disk.sync_dir(dir)?;
    Ok(end.seq)
}
