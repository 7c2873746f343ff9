//! What the spool knows of MQTT sessions: which have stored readings, and which QoS 2 messages await their PUBREL.
//!
//! That goes into the spool as notes, in the same records as the readings. So a reading's ack never waits for the
//! broker's log on a session's account.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::spool::record::{Note, RecordWriter};

/// A session's key, and the digest of each message that it has not released.
pub(crate) type StoredSession = (String, BTreeMap<u16, u64>);

pub(super) struct Sessions(HashMap<Arc<str>, Session>);

#[derive(Default)]
struct Session {
    is_stored: bool,
    held: BTreeMap<u16, Held>,
}

struct Held {
    digest: u64,
    /// The ledger's losses when the message was taken.
    losses: u64,
    is_restored: bool,
}

impl Sessions {
    pub(super) fn restore(stored: Vec<StoredSession>, losses: u64) -> Self {
        let restore = |(client, held): StoredSession| {
            let held = held.into_iter().map(|(id, digest)| (id, Held { digest, losses, is_restored: true }));
            (client.into(), Session { is_stored: true, held: held.collect() })
        };
        Self(stored.into_iter().map(restore).collect())
    }

    /// For a session that outlives its connection.
    pub(super) fn store(&mut self, client: &Arc<str>, notes: &mut RecordWriter) {
        if !std::mem::replace(&mut self.0.entry(client.clone()).or_default().is_stored, true) {
            notes.push_note(Note::Opened { client });
        }
    }

    pub(super) fn forget(&mut self, client: &str, notes: &mut RecordWriter) {
        if self.0.remove(client).is_some_and(|session| session.is_stored) {
            notes.push_note(Note::Closed { client });
        }
    }

    /// If this QoS 2 message was taken before, the losses at that time. Damage may have cost the note of a
    /// release, so an id alone never decides: taking a new message for a repeat would lose it.
    pub(super) fn original(
        &self,
        client: &str,
        packet_id: u16,
        digest: u64,
        has_dup_flag: bool,
    ) -> Option<u64> {
        let held = self.0.get(client)?.held.get(&packet_id)?;
        (held.digest == digest && (has_dup_flag || !held.is_restored)).then_some(held.losses)
    }

    pub(super) fn hold(
        &mut self,
        client: &Arc<str>,
        packet_id: u16,
        digest: u64,
        losses: u64,
        notes: &mut RecordWriter,
    ) {
        let session = self.0.entry(client.clone()).or_default();
        session.held.insert(packet_id, Held { digest, losses, is_restored: false });
        if session.is_stored {
            notes.push_note(Note::Held { client, packet_id, digest });
        }
    }

    pub(super) fn release(&mut self, client: &str, packet_id: u16, notes: &mut RecordWriter) {
        let Some(session) = self.0.get_mut(client) else { return };
        if session.held.remove(&packet_id).is_some() && session.is_stored {
            notes.push_note(Note::Released { client, packet_id });
        }
    }
}
