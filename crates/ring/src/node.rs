//! One node's state, and how it takes up a newer charter.
//!
//! ```text
//! DIR/node   sealed "LHND", version 1: the fields of `Record`
//! DIR/raft   DIR/hints/   DIR/store/
//! ```

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::{Error, Feed};
use longhaul_core::Timestamp;
use longhaul_log::sealed::Format;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::charter::Version;
use crate::clock::Clock;
use crate::consensus::Consensus;
use crate::durable::{Durable, Keep, missing};
use crate::gossip::Gossip;
use crate::handover::Handover;
use crate::hints::Hints;
use crate::joining::Outside;
use crate::repair::Repair;
use crate::replica::Replica;
use crate::tasks::Tasks;
use crate::write::Deliveries;
use crate::{Charter, Host, NodeId, Placement, Settings};

const FORMAT: Format = Format { magic: *b"LHND", version: 1 };

pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) settings: Settings,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) tasks: Tasks,
    pub(crate) record: Arc<Durable<Record>>,
    /// Wakes all who wait for a newer charter.
    charter_changed: Notify,
    pub(crate) outside: Outside,
    pub(crate) clock: Clock,
    pub(crate) replica: Replica,
    pub(crate) gossip: Gossip,
    pub(crate) consensus: Consensus,
    pub(crate) deliveries: Deliveries,
    pub(crate) hints: Hints,
    pub(crate) repair: Repair,
    pub(crate) handover: Handover,
    pub(crate) gateways: crate::gateways::Heard,
    pub(crate) feed: Feed,
    /// Held while files are verified and mended.
    pub(crate) verifying: tokio::sync::Mutex<()>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    id: NodeId,
    name: String,
    dc: String,
    starts: u32,
    pub(crate) charter: Option<Arc<Charter>>,
    /// The cluster has gone on without this node.
    pub(crate) is_removed: bool,
    /// The store may hold partitions that the node no longer owns.
    pub(crate) has_strays: bool,
    /// The store's newest generation that repair has vouched for.
    pub(crate) vouched: u64,
    /// When the node had last fetched from all that it shares data with.
    pub(crate) repaired: Timestamp,
}

impl Node {
    pub(crate) fn open(host: Arc<dyn Host>, dir: &Path, settings: Settings) -> io::Result<Self> {
        let (disk, tasks, seat) = (host.disk(), Tasks::new(host.clone()), &settings.seat);
        disk.create_dir(dir)?;
        // A node with some of its files must not pass for the whole. Only members have data, and the
        // record is the first file that is written.
        let has_store = disk.list(dir)?.iter().any(|name| name == "store");
        let first = (!has_store).then(|| Record {
            id: fastrand::u64(..),
            name: seat.name.clone(),
            dc: seat.dc.clone(),
            starts: 0,
            charter: None,
            is_removed: false,
            has_strays: false,
            vouched: u64::MAX,
            repaired: host.clocks().0,
        });
        let record = Durable::open(disk.clone(), FORMAT, dir.join("node"), first)?;
        let Record { id, name, dc, charter, vouched, .. } = &*record.get();
        if (name, dc) != (&seat.name, &seat.dc) {
            let message = format!(
                "it is the data of {name} in {dc}, and the config is that of {} in {}",
                seat.name, seat.dc
            );
            return Err(io::Error::other(message));
        }
        if charter.is_some()
            && !(has_store && disk.list(&dir.join("store"))?.iter().any(|name| name == "manifest"))
        {
            return Err(missing(&dir.join("store/manifest")));
        }
        let consensus = Consensus::open(disk.clone(), dir.join("raft"), charter.is_none())?;
        let replica = Replica::open(disk.clone(), &dir.join("store"), settings.store, &tasks)?;
        replica.store.vouch_for(*vouched);
        let hints = Hints::open(disk, &dir.join("hints"), settings.hints)?;
        record.update(|record| {
            record.starts += 1;
            Keep::OnDiskIfPossible
        })?;
        Ok(Self {
            id: *id,
            charter_changed: Notify::new(),
            outside: Outside::default(),
            clock: Clock::new(host.clone()),
            replica,
            gossip: Gossip::new(*id, record.get().starts),
            consensus,
            deliveries: Deliveries::default(),
            hints,
            repair: Repair::default(),
            handover: Handover::default(),
            gateways: Default::default(),
            feed: Feed::default(),
            verifying: Default::default(),
            settings,
            host,
            tasks,
            record,
        })
    }

    /// The newest charter that this node knows, while it is a member.
    pub(crate) fn charter(&self) -> Result<Arc<Charter>, Error> {
        let record = self.record.get();
        match &record.charter {
            _ if record.is_removed => Err(Error::Unavailable(format!(
                "{} has been taken out of the cluster: stop it. To bring it back, empty its data directory and invite it",
                record.name
            ))),
            Some(charter) if !self.outside.is_impostor() => Ok(charter.clone()),
            _ => Err(Error::Unavailable(self.outside.reason())),
        }
    }

    /// Takes up a charter that is known to be agreed, if it is newer.
    pub(crate) async fn adopt(&self, charter: Arc<Charter>) -> Result<(), Error> {
        let is_news = |held: &Option<Arc<Charter>>, charter: &Charter| {
            held.as_ref().is_none_or(|held| held.cluster == charter.cluster && held.version < charter.version)
        };
        if !is_news(&self.record.get().charter, &charter) {
            return Ok(());
        }
        if charter.version == Version::default() {
            // Every founder has just answered, to this node or to another.
            charter.seats().for_each(|(founder, _)| self.gossip.note_heard(founder));
        }
        let (id, record, store) = (self.id, self.record.clone(), self.replica.store.clone());
        let edit = move |record: &mut Record| {
            if !is_news(&record.charter, &charter) {
                return Keep::Nothing;
            }
            let held = record.charter.replace(charter.clone());
            record.is_removed |= charter.seat(id).is_none();
            let is_alone = charter.next.is_none()
                && charter.layout.placements().all(|(_, placed)| placed.width() <= 1 || !placed.has(id));
            record.vouched = if is_alone { u64::MAX } else { record.vouched.min(store.generation()) };
            store.vouch_for(record.vouched);
            if held
                .as_ref()
                .is_some_and(|held| (&held.layout, &held.next) == (&charter.layout, &charter.next))
            {
                return Keep::OnDiskIfPossible;
            }
            record.has_strays |= held.is_some_and(|held| has_lost_ranges(id, &held, &charter));
            // The node will tell others that it refuses older layouts, so a restart must not forget this one.
            Keep::OnDisk
        };
        let adopted = self.tasks.on_disk(move || record.update(edit)).await;
        self.tasks.report("take up the cluster's new layout", adopted.clone());
        adopted.map(|()| self.charter_changed.notify_waiters())
    }

    /// For what a restart may forget.
    pub(crate) async fn note(&self, edit: impl FnOnce(&mut Record) + Send + 'static) {
        let record = self.record.clone();
        let noted = self.tasks.on_disk(move || {
            record.update(|record| {
                edit(record);
                Keep::OnDiskIfPossible
            })
        });
        let _ = noted.await;
    }

    /// Sleeps, but no longer than until the charter changes.
    pub(crate) async fn pause(&self, most: Duration) {
        let _ = tokio::time::timeout(most, self.charter_changed.notified()).await;
    }
}

impl Record {
    pub(crate) fn has_layout_of(&self, charter: &Charter) -> bool {
        self.charter.as_ref().is_some_and(|held| held.layout_since == charter.layout_since)
    }
}

fn has_lost_ranges(node: NodeId, before: &Charter, after: &Charter) -> bool {
    before.catalog.keyspaces.keys().any(|keyspace| {
        let (before, after) = (before.writing(keyspace), after.writing(keyspace));
        let owns = |placed: &[Placement<'_>], range| placed.iter().any(|placed| placed.owns(node, range));
        before != after && before[0].all_ranges().any(|range| owns(&before, range) && !owns(&after, range))
    })
}

#[cfg(test)]
mod tests {
    use longhaul_backend::{Change, Grant, Role};

    use super::*;
    use crate::{Invitation, Seat};

    #[test]
    fn golden_record() {
        let (time, mut charter) =
            (Timestamp::from_micros(5), Charter::found([(1, Seat::new("a", "eu", "a:1"))].into(), 2));
        let grant = Grant { name: "ci".into(), role: Role::Write, keyspaces: [].into(), created: time };
        charter.change(Change::CreateToken { hash: [7; 32], grant }).unwrap();
        let adopt = longhaul_backend::GatewayChange::Adopt { keyspace: Default::default(), key: [8; 32] };
        charter.change(Change::Gateway("g".into(), adopt)).unwrap();
        charter.admit(2, Seat::new("b", "eu", "b:1"), None).unwrap();
        let invitation =
            Invitation { dc: "us".into(), replaces: Some(2), expires: time, token: None, key: None };
        charter.invite("c", invitation, time).unwrap();
        let (name, dc, charter) = ("a".into(), "eu".into(), Some(Arc::new(charter)));
        let record = Record {
            id: 1,
            name,
            dc,
            starts: 3,
            charter,
            is_removed: false,
            has_strays: true,
            vouched: 4,
            repaired: time,
        };
        assert_eq!(hex::encode(FORMAT.seal(&record)), include_str!("golden/node.hex").trim());
    }
}
