//! The gateway's small keyed state, in sled: latest values, MQTT sessions and unreadable messages.
//!
//! All of it derives from the intake log, which it follows off the path of acks. It stores its
//! position with each change, so after a crash it goes on from wherever sled ended up. If sled is
//! damaged it is set aside and begun again. No reading depends on it.

mod state;

use std::io;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use longhaul_codec::{Block, Readings};
use longhaul_core::{KeyspaceName, LatestQuery, Page, Stamp, Timestamp};
use longhaul_log::Position;

use crate::intake::StoredSession;
use crate::spool::Spool;
use state::{State, Unreadable};

pub(crate) struct Local {
    dir: PathBuf,
    spool: Arc<Spool>,
    /// Dropped at an error, which sled never recovers from, and opened again at the next use.
    open: Option<State>,
}

impl Local {
    pub(crate) fn new(dir: PathBuf, spool: Arc<Spool>) -> Self {
        Self { dir, spool, open: None }
    }

    /// Takes in the log up to its present end, unless told to stop. Returns the position from which a
    /// restart would still need the log.
    pub(crate) fn follow(&mut self, should_sync: bool, should_stop: impl Fn() -> bool) -> Result<Position> {
        self.with(|state| {
            state.follow(should_stop)?;
            if should_sync {
                state.sync()?;
            }
            Ok(state.synced)
        })
    }

    pub(crate) fn sessions(&mut self) -> Result<Vec<StoredSession>> {
        self.current(State::sessions)
    }

    pub(crate) fn unreadable_count(&mut self) -> Result<u64> {
        self.follow(false, || false).and_then(|_| self.with(|state| Ok(state.unreadable)))
    }

    /// How many messages were unreadable, and the newest of them, newest first.
    pub(crate) fn unreadable(&mut self) -> Result<(u64, Vec<Unreadable>)> {
        self.current(|state| Ok((state.unreadable, state.unreadable_messages()?)))
    }

    pub(crate) fn latest(
        &mut self,
        keyspace: &KeyspaceName,
        query: &LatestQuery,
        now: Timestamp,
    ) -> Result<Page> {
        self.current(|state| state.latest(keyspace, query, now))
    }

    /// The latest values that came at `since` or later, as blocks of up to `most`, each with its count.
    pub(crate) fn latest_since(
        &mut self,
        keyspace: &KeyspaceName,
        since: Stamp,
        most: usize,
    ) -> Result<Vec<(Bytes, usize)>> {
        self.current(|state| {
            let mut blocks = Vec::new();
            let mut cells = state
                .cells(state::devices_key(keyspace, ""), "")
                .filter(|held| !held.as_ref().is_ok_and(|held| held.cell.stamp < since))
                .peekable();
            while cells.peek().is_some() {
                for piece in cells.by_ref().take(most).collect::<Result<Readings>>()?.into_pieces() {
                    let count = piece.count();
                    blocks.push((Block::encode(piece).bytes().clone(), count));
                }
            }
            Ok(blocks)
        })
    }

    /// Runs `read` on a state that shows every message acknowledged so far.
    fn current<T>(&mut self, read: impl Fn(&State) -> Result<T>) -> Result<T> {
        let mut attempt = || {
            self.follow(false, || false)
                .and_then(|_| self.with(|state| state.store().and_then(|()| read(state))))
        };
        // The first may have found damage, and set it aside.
        attempt().or_else(|_| attempt())
    }

    fn with<T>(&mut self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => {
                let open = || {
                    guarded(|| State::open(&self.dir, self.spool.clone()))
                        .inspect_err(|error| self.set_aside_after(error))
                };
                open().or_else(|_| open())?
            }
        };
        match guarded(|| work(&mut open)) {
            Ok(result) => {
                self.open = Some(open);
                Ok(result)
            }
            Err(error) => {
                drop(open);
                self.set_aside_after(&error);
                Err(error)
            }
        }
    }

    /// Moves sled's files away if the error shows them to be damaged.
    fn set_aside_after(&self, error: &anyhow::Error) {
        // A full disk, or a lock that the last instance still holds, passes by itself.
        let passes = |error: &io::Error| error.raw_os_error().is_some() || error.to_string().contains("lock");
        if error.is::<io::Error>()
            || matches!(error.downcast_ref(), Some(sled::Error::Io(error)) if passes(error))
        {
            return;
        }
        let aside = self.dir.with_extension("damaged");
        tracing::warn!(cause = %error, "{} is damaged, and is set aside as {}", self.dir.display(), aside.display());
        let _ = std::fs::remove_dir_all(&aside);
        let _ = std::fs::rename(&self.dir, aside);
    }
}

/// sled panics on some kinds of damage.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("sled panicked")))
}
