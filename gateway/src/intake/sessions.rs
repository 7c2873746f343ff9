//! MQTT sessions: who is connected, and which QoS 2 messages await their PUBREL.
//!
//! A session that outlives its connection is written to the spool as notes, in the same records as the
//! readings that they concern.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use longhaul_mqtt::Hello;
use tokio_util::sync::CancellationToken;

use crate::devices::{List, Login};
use crate::spool::record::{Note, RecordWriter};

/// Past this, the sessions that have been away longest are forgotten.
const MAX_SESSIONS: usize = 100_000;

/// A client id, and the digest of each message that it has not released.
pub(crate) type StoredSession = (String, BTreeMap<u16, u64>);

#[derive(Default)]
pub(super) struct Sessions {
    by_client: HashMap<String, Session>,
    connections: u64,
}

struct Session {
    presence: Presence,
    expiry: Duration,
    /// Whether the spool knows of it. It learns with the first message, so mere connecting writes nothing.
    is_stored: bool,
    held: BTreeMap<u16, Held>,
}

enum Presence {
    Connected(u64, CancellationToken, Option<Arc<Login>>),
    AwaySince(Instant),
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
            let held = held
                .into_iter()
                .map(|(id, digest)| (id, Held { digest, losses, is_restored: true }))
                .collect();
            (
                client,
                Session {
                    presence: Presence::AwaySince(Instant::now()),
                    expiry: Duration::MAX,
                    is_stored: true,
                    held,
                },
            )
        };
        Self { by_client: stored.into_iter().map(restore).collect(), connections: 0 }
    }

    /// Returns the connection's number, and whether it resumes a session.
    pub(super) fn connect(
        &mut self,
        client: &str,
        hello: &Hello<'_>,
        login: Option<Arc<Login>>,
        notes: &mut RecordWriter,
    ) -> (u64, bool) {
        let mut resumed = None;
        if let Some(old) = self.by_client.remove(client) {
            let has_expired = match &old.presence {
                Presence::AwaySince(left) => left.elapsed() >= old.expiry,
                Presence::Connected(_, close, _) => {
                    close.cancel();
                    old.expiry.is_zero()
                }
            };
            if hello.clean_start || has_expired { old.forget(client, notes) } else { resumed = Some(old) }
        }
        self.make_room(notes);
        self.connections += 1;
        let (presence, was_present) =
            (Presence::Connected(self.connections, hello.close.clone(), login), resumed.is_some());
        let (is_stored, held) = resumed.map(|old| (old.is_stored, old.held)).unwrap_or_default();
        let expiry = Duration::from_secs(hello.session_expiry_seconds.into());
        self.by_client.insert(client.into(), Session { presence, expiry, is_stored, held });
        (self.connections, was_present)
    }

    pub(super) fn disconnect(&mut self, client: &str, connection: u64, notes: &mut RecordWriter) {
        let is_current = |session: &&mut Session| matches!(session.presence, Presence::Connected(number, ..) if number == connection);
        let Some(session) = self.by_client.get_mut(client).filter(is_current) else { return };
        session.presence = Presence::AwaySince(Instant::now());
        if session.expiry.is_zero()
            && let Some(session) = self.by_client.remove(client)
        {
            session.forget(client, notes);
        }
    }

    pub(super) fn connected(&self) -> usize {
        self.by_client.values().filter(|session| matches!(session.presence, Presence::Connected(..))).count()
    }

    /// Closes the connections of devices whose entries have changed. Those that still may, log in again.
    pub(super) fn close_outdated(&self, list: &List) {
        for session in self.by_client.values() {
            if let Presence::Connected(_, close, Some(login)) = &session.presence
                && !login.stands_in(list)
            {
                close.cancel();
            }
        }
    }

    pub(super) fn store(&mut self, client: &str, notes: &mut RecordWriter) {
        if let Some(session) =
            self.by_client.get_mut(client).filter(|session| !session.is_stored && !session.expiry.is_zero())
        {
            session.is_stored = true;
            notes.push_note(Note::Opened { client });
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
        let held = self.by_client.get(client).and_then(|session| session.held.get(&packet_id));
        held.filter(|held| held.digest == digest && (has_dup_flag || !held.is_restored))
            .map(|held| held.losses)
    }

    pub(super) fn hold(
        &mut self,
        client: &str,
        packet_id: u16,
        digest: u64,
        losses: u64,
        notes: &mut RecordWriter,
    ) {
        let Some(session) = self.by_client.get_mut(client) else { return };
        session.held.insert(packet_id, Held { digest, losses, is_restored: false });
        if session.is_stored {
            notes.push_note(Note::Held { client, packet_id, digest });
        }
    }

    pub(super) fn release(&mut self, client: &str, packet_id: u16, notes: &mut RecordWriter) {
        let Some(session) = self.by_client.get_mut(client) else { return };
        if session.held.remove(&packet_id).is_some() && session.is_stored {
            notes.push_note(Note::Released { client, packet_id });
        }
    }

    fn make_room(&mut self, notes: &mut RecordWriter) {
        if self.by_client.len() < MAX_SESSIONS {
            return;
        }
        let left_at = |session: &Session| {
            if let Presence::AwaySince(left) = session.presence { Some(left) } else { None }
        };
        let mut departures: Vec<_> = self.by_client.values().filter_map(left_at).collect();
        departures.sort_unstable();
        let cutoff = departures.get(departures.len() / 100).copied();
        let longest_away =
            self.by_client.extract_if(|_, session| left_at(session).is_some_and(|left| Some(left) <= cutoff));
        longest_away.for_each(|(client, session)| session.forget(&client, notes));
    }
}

impl Session {
    fn forget(self, client: &str, notes: &mut RecordWriter) {
        if self.is_stored {
            notes.push_note(Note::Closed { client });
        }
    }
}
