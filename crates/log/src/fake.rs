//! A disk in memory that keeps only its promises: whatever was not synced may be torn or lost.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::disk::naming;
use crate::unreadable::EIO;
use crate::{Disk, File};

/// Far smaller than a real sector, so that small records tear too.
const SECTOR_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This change and all later ones fail, until [`FakeDisk::reboot`].
    PowerCut,
    /// This change alone fails. A write leaves half of its bytes. A sync forgets what was dirty, as
    /// Linux does, so those bytes can be read but never reach the disk.
    Error,
    /// This change and all later ones fail, until [`FakeDisk::heal`].
    Errors,
}

/// How a file fails to be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadFault {
    /// Reads that touch these bytes fail with EIO, and so does cutting the file among them.
    Sectors(Range<u64>),
    /// Opening, sizing, renaming and removing the file fail with EIO.
    Inode,
    /// The next reads fail with this code of the system's.
    Passing { reads: u32, os_error: i32 },
}

/// Clones share one disk.
#[derive(Clone, Default)]
pub struct FakeDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    dirs: BTreeSet<PathBuf>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    inodes: Vec<Inode>,
    changes: u64,
    bytes_read: u64,
    fault: Option<(u64, Fault)>,
    capacity_bytes: Option<u64>,
    skips_syncs: bool,
    is_unplugged: bool,
    /// Handles from an earlier mount are dead.
    mount: u64,
}

#[derive(Default)]
struct Inode {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
    read_faults: Vec<ReadFault>,
}

struct FakeFile {
    disk: FakeDisk,
    inode: usize,
    mount: u64,
    path: PathBuf,
}

impl FakeDisk {
    /// How many calls so far have changed the disk, or tried to.
    pub fn changes(&self) -> u64 {
        self.0.lock().changes
    }

    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }

    /// Lets `after` more changes succeed, and then brings the fault.
    pub fn inject(&self, after: u64, fault: Fault) {
        let mut state = self.0.lock();
        state.fault = Some((state.changes + after, fault));
    }

    /// Whether a [`Fault::PowerCut`] has struck.
    pub fn is_without_power(&self) -> bool {
        !self.0.lock().has_power()
    }

    pub fn heal(&self) {
        self.0.lock().fault = None;
    }

    /// Writes that would take the files past this size stop short.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity_bytes = bytes;
    }

    /// Makes syncs succeed without doing anything: the bug that every durability test must catch.
    pub fn skip_syncs(&self) {
        self.0.lock().skips_syncs = true;
    }

    /// Each file and its size.
    pub fn files(&self) -> BTreeMap<PathBuf, u64> {
        let state = self.0.lock();
        state
            .names
            .iter()
            .map(|(path, &inode)| (path.clone(), state.inodes[inode].bytes.len() as u64))
            .collect()
    }

    /// Changes a file behind the back of whoever wrote it.
    pub fn corrupt(&self, path: &Path, damage: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *self.0.lock();
        let inode = &mut state.inodes[state.names[path]];
        damage(&mut inode.bytes);
        inode.synced = inode.bytes.clone();
    }

    /// Adds a fault to a file. It outlasts a reboot.
    pub fn spoil(&self, path: &Path, fault: ReadFault) {
        let state = &mut *self.0.lock();
        state.inodes[state.names[path]].read_faults.push(fault);
    }

    /// Takes away all that [`Self::spoil`] added.
    pub fn mend(&self) {
        self.0.lock().inodes.iter_mut().for_each(|inode| inode.read_faults.clear());
    }

    /// While the disk is unplugged, reads and changes fail with EIO. Files that were open never read again.
    pub fn set_unplugged(&self, is_unplugged: bool) {
        let mut state = self.0.lock();
        state.mount += u64::from(state.is_unplugged && !is_unplugged);
        state.is_unplugged = is_unplugged;
    }

    /// The disk as it might be found if the power went now. `seed` decides the fate of each unsynced
    /// sector, size and name.
    #[must_use]
    pub fn reboot(&self, seed: u64) -> Self {
        let (old, rng) = (self.0.lock(), &mut Rng::with_seed(seed));
        let survival = [0.0, 0.5, 0.9, 1.0][(seed % 4) as usize];
        let mut new = State { dirs: old.dirs.clone(), ..State::default() };
        for path in old.names.keys().chain(old.synced_names.keys()).collect::<BTreeSet<_>>() {
            let names = if rng.f64() < survival { &old.names } else { &old.synced_names };
            let Some(inode) = names.get(path).map(|&inode| &old.inodes[inode]) else { continue };
            let mut bytes = inode.synced.clone();
            let (synced, current) = (bytes.len(), inode.bytes.len());
            let torn = rng.usize(synced.min(current)..=synced.max(current));
            bytes.resize(if rng.f64() < survival { current } else { torn }, 0);
            for &sector in inode.dirty_sectors.iter().filter(|_| rng.f64() < survival) {
                copy_sector(&inode.bytes, &mut bytes, sector);
            }
            new.names.insert(path.clone(), new.inodes.len());
            let read_faults = inode.read_faults.clone();
            new.inodes.push(Inode { synced: bytes.clone(), bytes, read_faults, ..Inode::default() });
        }
        new.synced_names = new.names.clone();
        Self(Arc::new(Mutex::new(new)))
    }
}

impl State {
    /// Counts a change, and fails it if a fault is due.
    fn change(&mut self) -> io::Result<()> {
        let number = self.changes;
        self.changes += 1;
        match self.fault {
            _ if self.is_unplugged => Err(io::Error::from_raw_os_error(EIO)),
            Some((at, fault)) if number == at || (number > at && fault != Fault::Error) => {
                Err(io::Error::other(format!("injected fault: {fault:?}")))
            }
            _ => Ok(()),
        }
    }

    /// The inode of a file that can be opened.
    fn look_up(&self, path: &Path) -> io::Result<usize> {
        let inode = *self.names.get(path).ok_or(ErrorKind::NotFound)?;
        self.inodes[inode].check_inode(path).map(|()| inode)
    }

    fn has_power(&self) -> bool {
        !matches!(self.fault, Some((at, Fault::PowerCut)) if self.changes > at)
    }

    fn free_bytes(&self) -> u64 {
        let used = || self.names.values().map(|&inode| self.inodes[inode].bytes.len() as u64).sum();
        self.capacity_bytes.map_or(u64::MAX, |capacity| capacity.saturating_sub(used()))
    }
}

impl Inode {
    fn check_inode(&self, path: &Path) -> io::Result<()> {
        if self.read_faults.contains(&ReadFault::Inode) { Err(failure(path, EIO)) } else { Ok(()) }
    }

    fn check_read(&mut self, path: &Path, span: Range<u64>) -> io::Result<()> {
        self.read_faults.iter_mut().try_for_each(|fault| match fault {
            ReadFault::Sectors(bad) if bad.start.max(span.start) < bad.end.min(span.end) => {
                Err(failure(path, EIO))
            }
            ReadFault::Passing { reads: reads @ 1.., os_error } => {
                *reads -= 1;
                Err(failure(path, *os_error))
            }
            _ => Ok(()),
        })
    }
}

/// As the real disk reports it.
fn failure(path: &Path, os_error: i32) -> io::Error {
    naming(path)(io::Error::from_raw_os_error(os_error))
}

fn copy_sector(from: &[u8], to: &mut [u8], sector: usize) {
    let span = sector * SECTOR_BYTES..((sector + 1) * SECTOR_BYTES).min(from.len()).min(to.len());
    if !span.is_empty() {
        to[span.clone()].copy_from_slice(&from[span]);
    }
}

impl Disk for FakeDisk {
    fn space(&self, _: &Path) -> io::Result<crate::Space> {
        let Some(total_bytes) = self.0.lock().capacity_bytes else {
            return Ok(crate::Space { free_bytes: u64::MAX, total_bytes: u64::MAX });
        };
        Ok(crate::Space { free_bytes: total_bytes.saturating_sub(self.files().values().sum()), total_bytes })
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        if !state.dirs.contains(dir) {
            state.change()?;
            state.dirs.extend(dir.ancestors().map(Path::to_owned));
        }
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let state = self.0.lock();
        let children = state.names.keys().chain(&state.dirs).filter(|path| path.parent() == Some(dir));
        Ok(children.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let mut state = self.0.lock();
        if !state.names.contains_key(path) {
            state.change()?;
            let inode = state.inodes.len();
            state.inodes.push(Inode::default());
            state.names.insert(path.to_owned(), inode);
        }
        drop(state);
        self.open(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let state = self.0.lock();
        let (inode, mount) = (state.look_up(path)?, state.mount);
        Ok(Box::new(FakeFile { disk: self.clone(), inode, mount, path: path.to_owned() }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.change()?;
        let inode = state.look_up(from)?;
        state.names.remove(from);
        state.names.insert(to.to_owned(), inode);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.change()?;
        state.look_up(path)?;
        state.names.remove(path);
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let state = &mut *self.0.lock();
        state.change()?;
        state.synced_names.retain(|path, _| path.parent() != Some(dir));
        let inside = state.names.iter().filter(|(path, _)| path.parent() == Some(dir));
        state.synced_names.extend(inside.map(|(path, &inode)| (path.clone(), inode)));
        Ok(())
    }
}

impl File for FakeFile {
    fn size(&self) -> io::Result<u64> {
        let inode = &self.disk.0.lock().inodes[self.inode];
        inode.check_inode(&self.path).map(|()| inode.bytes.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        if state.is_unplugged || state.mount != self.mount {
            return Err(failure(&self.path, EIO));
        }
        state.inodes[self.inode].check_read(&self.path, offset..offset + buffer.len() as u64)?;
        state.bytes_read += buffer.len() as u64;
        let stored = state.inodes[self.inode].bytes.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(stored.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let state = &mut *self.disk.0.lock();
        let mut result = state.change();
        let room = (state.inodes[self.inode].bytes.len() as u64).saturating_add(state.free_bytes());
        let mut len =
            if result.is_ok() { bytes.len() } else { bytes.len() / 2 * usize::from(state.has_power()) };
        if offset + len as u64 > room {
            len = room.saturating_sub(offset) as usize;
            result = Err(ErrorKind::StorageFull.into());
        }
        let (inode, span) = (&mut state.inodes[self.inode], offset as usize..offset as usize + len);
        if len > 0 {
            inode.bytes.resize(inode.bytes.len().max(span.end), 0);
            inode.dirty_sectors.extend(span.start / SECTOR_BYTES..span.end.div_ceil(SECTOR_BYTES));
            inode.bytes[span].copy_from_slice(&bytes[..len]);
        }
        result
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        state.change()?;
        // The rest of the last sector must be zeroed, which takes reading it.
        state.inodes[self.inode].check_read(&self.path, size.saturating_sub(1)..size)?;
        state.inodes[self.inode].bytes.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.0.lock();
        let result = state.change();
        if state.has_power() && !state.skips_syncs {
            let inode = &mut state.inodes[self.inode];
            let dirty = std::mem::take(&mut inode.dirty_sectors);
            if result.is_ok() {
                inode.synced.resize(inode.bytes.len(), 0);
                dirty.into_iter().for_each(|sector| copy_sector(&inode.bytes, &mut inode.synced, sector));
            }
        }
        result
    }
}
