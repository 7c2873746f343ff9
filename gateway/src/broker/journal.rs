//! The broker's changes on their way to its log, which is apart from the spool so that neither holds the other up.
//!
//! ```text
//! record = version (1) | entries, each as postcard
//! ```
//!
//! Each commit opens with the time. Now and then a snapshot, which is the whole state as entries between `Begin` and
//! `End`, takes the place of all before it.

use std::io;
use std::sync::Arc;

use bytestring::ByteString;
use longhaul_codec::wire::put;
use longhaul_log::{Log, Record};
use longhaul_mqtt::Outgoing;
use serde::{Deserialize, Serialize};

use super::clock::Moment;
use super::message::{Manner, Message};
use super::sessions::Will;
use super::tree::Subscription;

pub(super) const VERSION: u8 = 1;
/// The log may take this much beside twice its last snapshot.
pub(super) const SLACK_BYTES: u64 = 4 << 20;
/// A record is lost whole if it is damaged. It ends at the first chance after this.
const RECORD_BYTES: usize = 16 << 10;
const WRITE_BYTES: usize = 2 << 20;

/// A session is named by a number that no other has had.
#[derive(Serialize, Deserialize)]
pub(super) enum Entry {
    Time(Moment),
    Begin,
    End,
    Message(Arc<Message>),
    Retained {
        message: u64,
    },
    Cleared {
        topic: ByteString,
    },
    Session {
        session: u64,
        key: Arc<str>,
        expiry_seconds: u32,
        left_at_ms: Option<u64>,
        will: Option<Arc<Will>>,
    },
    Closed {
        session: u64,
    },
    Subscribed {
        session: u64,
        filter: Arc<str>,
        subscription: Option<Subscription>,
    },
    Queued {
        session: u64,
        number: u64,
        message: u64,
        manner: Manner,
    },
    /// This one and all before it.
    Sent {
        session: u64,
        number: u64,
    },
    Received {
        session: u64,
        number: u64,
    },
    Done {
        session: u64,
        number: u64,
    },
    /// A QoS 2 message from the client that has been delivered. With no digest, its PUBREL has come.
    Held {
        session: u64,
        packet_id: u16,
        digest: Option<u64>,
    },
}

#[derive(Default)]
pub(super) struct Journal {
    pending: Vec<Entry>,
    /// Of the messages among those, and among the changes that are being written.
    pending_bytes: usize,
    pub(super) writing_bytes: usize,
    /// Set in place of keeping entries, once a snapshot is the cheaper way or the only one.
    pub(super) needs_snapshot: bool,
    pub(super) snapshot_bytes: u64,
    pub(super) is_dirty: bool,
    /// Whether an ack waits. Other changes gather for a moment, which spares the flash.
    pub(super) is_urgent: bool,
    /// The numbers of the last commit that was begun, and of the last that is on disk.
    begun: u64,
    pub(super) synced: u64,
    pub(super) error: Option<String>,
}

/// The journal, for one session. It ignores one that ends with its connection.
pub(super) struct Notes<'a> {
    pub(super) journal: &'a mut Journal,
    pub(super) session: Option<u64>,
}

impl Journal {
    #[inline]
    pub(super) fn record(&mut self, entry: Entry) {
        self.is_dirty = true;
        if self.needs_snapshot {
            return;
        }
        let message_bytes = if let Entry::Message(message) = &entry { message.bytes() } else { 0 };
        self.pending_bytes += message_bytes;
        self.pending.push(entry);
        // So a slow or failing disk costs no more memory than this.
        if (self.pending_bytes + size_of_val(&self.pending[..])) as u64
            > self.snapshot_bytes.max(2 * SLACK_BYTES)
        {
            (self.pending, self.pending_bytes, self.needs_snapshot) = (Vec::new(), 0, true);
        }
    }

    pub(super) fn message_bytes(&self) -> usize {
        self.pending_bytes + self.writing_bytes
    }

    /// The number of the commit that makes all so far durable.
    #[inline]
    pub(super) fn commit(&mut self) -> u64 {
        self.is_urgent |= self.is_dirty;
        self.begun + u64::from(self.is_dirty)
    }

    /// Begins the next commit. It has no entries if it is to be a snapshot.
    pub(super) fn begin(&mut self) -> (u64, Option<Vec<Entry>>) {
        (self.begun, self.is_dirty, self.is_urgent) = (self.begun + 1, false, false);
        self.writing_bytes = std::mem::take(&mut self.pending_bytes);
        let entries = std::mem::take(&mut self.pending);
        (self.begun, (!std::mem::take(&mut self.needs_snapshot)).then_some(entries))
    }

    /// After an error, only a snapshot says for sure what the log holds.
    pub(super) fn end(&mut self, commit: u64, written: io::Result<()>) {
        self.writing_bytes = 0;
        let Err(error) = written else {
            self.synced = commit;
            return self.error.take().map_or((), |_| tracing::info!("the broker's log takes writes again"));
        };
        if self.error.replace(error.to_string()).is_none() {
            tracing::error!("cannot write the broker's log, so acks that need it are withheld: {error}");
        }
        (self.needs_snapshot, self.is_dirty) = (true, true);
    }
}

impl Notes<'_> {
    #[inline]
    pub(super) fn record(&mut self, entry: impl FnOnce(u64) -> Entry) {
        if let Some(session) = self.session {
            self.journal.record(entry(session));
        }
    }

    #[inline]
    pub(super) fn commit(&mut self) -> u64 {
        if self.session.is_some() { self.journal.commit() } else { 0 }
    }

    #[inline]
    pub(super) fn is_synced(&self, commit: u64) -> bool {
        commit <= self.journal.synced
    }

    /// A failing disk does not keep a client from subscribing.
    pub(super) fn has_passed(&self, commit: u64, answer: &Outgoing) -> bool {
        self.is_synced(commit) || (self.journal.error.is_some() && !matches!(answer, Outgoing::Release(_)))
    }
}

/// Appends the entries and syncs them. After an error the log may hold some of them.
pub(super) fn append(log: &mut Log, entries: impl IntoIterator<Item = Entry>) -> io::Result<()> {
    let mut records = Vec::<Record>::new();
    for entry in entries {
        // What one publish does stays in one record, so that a power cut leaves all of it or none.
        let is_sequel = matches!(entry, Entry::Retained { .. } | Entry::Queued { .. } | Entry::Held { .. });
        let most = if is_sequel { WRITE_BYTES * 8 } else { RECORD_BYTES };
        if records.last().is_none_or(|last| last.payload.len() >= most) {
            if records.iter().map(|record| record.payload.len()).sum::<usize>() >= WRITE_BYTES {
                log.append(&std::mem::take(&mut records))?;
            }
            records.push(Record { count: 1, payload: vec![VERSION] });
        }
        put(&mut records.last_mut().expect("there is one now").payload, &entry);
    }
    log.append(&records)
}

/// Writes a snapshot, and frees all before it.
pub(super) fn replace(log: &mut Log, entries: impl IntoIterator<Item = Entry>) -> io::Result<()> {
    log.close_segment();
    let start = log.view().end();
    append(log, [Entry::Begin].into_iter().chain(entries).chain([Entry::End]))
        .inspect_err(|_| drop(log.rewind(start)))?;
    // The snapshot is synced, and says all that the older files do.
    log.trim(start).and_then(|()| log.remove_damaged())
}
