//! Telling a bad spot on a disk from a disk that is away. Both give the same errors, but data is given up
//! for the first alone, since that is final.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::Disk;
use crate::disk::{if_found, os_error};

pub(crate) const EIO: i32 = 5;
/// What a file system with checksums says when one is wrong.
pub(crate) const EBADMSG: i32 = if cfg!(target_os = "linux") { 74 } else { EIO };

const PROBE_NAME: &str = "probe";

pub(crate) fn is_media_error(error: &io::Error) -> bool {
    matches!(os_error(error), Some(code) if code == EIO || code == EBADMSG)
}

/// Whether a read has failed because the bytes are wrong, cut short or on a bad spot.
pub fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) || is_media_error(error)
}

/// `None` if `read` meets a bad spot: it fails twice, and the disk that holds `dir` works just before and
/// just after the second time.
pub(crate) fn if_readable<T>(
    disk: &dyn Disk,
    dir: &Path,
    mut read: impl FnMut() -> io::Result<T>,
) -> io::Result<Option<T>> {
    for _ in 0..2 {
        match read() {
            Err(error) if is_media_error(&error) => probe(disk, dir).map_err(|cause| {
                let message = format!("{error}; nothing is given up, since writing fails too: {cause}");
                io::Error::new(error.kind(), message)
            })?,
            result => return result.map(Some),
        }
    }
    Ok(None)
}

/// Makes the device answer. A read would not do, since the page cache may serve it.
fn probe(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    let path = dir.join(PROBE_NAME);
    let written = disk.create(&path).and_then(|file| file.write_at(&[0], 0).and_then(|()| file.sync()));
    let removed = if_found(disk.remove(&path)).map(drop);
    match written {
        // A full disk must get past its bad spots, or it would never drain.
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            removed.and_then(|()| disk.sync_dir(dir))
        }
        written => written.and(removed),
    }
}
