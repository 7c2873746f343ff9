//! A file of pieces.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ring::digest;

pub(super) struct Writer {
    file: File,
    path: PathBuf,
    sum: digest::Context,
}

/// A new file that only its owner can read.
pub(super) fn create(path: &Path) -> Result<File> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot write {}", path.display()))
}

impl Writer {
    pub(super) fn create(path: PathBuf) -> Result<Self> {
        Ok(Self { file: create(&path)?, path, sum: digest::Context::new(&digest::SHA256) })
    }

    pub(super) fn push(&mut self, piece: &[u8]) -> Result<()> {
        let record = [&u32::try_from(piece.len())?.to_le_bytes(), piece].concat();
        self.sum.update(&record);
        self.file.write_all(&record).with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Returns the file's SHA-256.
    pub(super) fn finish(self) -> Result<String> {
        self.file.sync_all().with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(hex::encode(self.sum.finish()))
    }
}

/// Shows `wants_more` each piece, until it returns `false`.
pub(super) fn for_each(path: &Path, mut wants_more: impl FnMut(&[u8]) -> Result<bool>) -> Result<()> {
    let cannot = || format!("cannot read {}", path.display());
    let (mut file, mut piece, mut len) =
        (BufReader::new(File::open(path).with_context(cannot)?), Vec::new(), [0; 4]);
    while !file.fill_buf().with_context(cannot)?.is_empty() {
        file.read_exact(&mut len).with_context(cannot)?;
        let len = u32::from_le_bytes(len);
        piece.clear();
        file.by_ref().take(len.into()).read_to_end(&mut piece).with_context(cannot)?;
        ensure!(piece.len() == len as usize, "{} is cut short", path.display());
        if !wants_more(&piece)? {
            break;
        }
    }
    Ok(())
}
