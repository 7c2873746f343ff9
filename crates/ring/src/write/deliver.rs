//! Getting a write to its replicas. Those of this datacenter each get their share. One copy goes to each
//! other datacenter, where a relay does the same. Whoever fails to deliver keeps a hint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::Error;
use longhaul_core::{KeyspaceName, Timestamp};
use longhaul_store::{Mutation, Write};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::TaskTracker;

use crate::hints::Addressee;
use crate::message::{Context, Failure};
use crate::node::Node;
use crate::replica::{Share, weight};
use crate::{Charter, NodeId, Placement};

pub(crate) const APPLY_SECONDS: u64 = 10;
/// How far one replica may fall behind those that have met the level, before it gets hints instead.
const BEHIND_BYTES: usize = 256 << 20;
/// Round trips to one datacenter are much alike, so a relay that is slower by this much is failing.
const SLOW_RELAY: Duration = Duration::from_millis(100);

type Report = (NodeId, Result<(), Failure>);

/// A whole write.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Parcel {
    pub(crate) keyspace: KeyspaceName,
    pub(crate) mutation: Mutation,
    /// Its readings, or 1 for a delete.
    pub(crate) count: u32,
    pub(crate) now: Timestamp,
}

/// Store this share, and answer when it is synced.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Apply {
    pub(crate) keyspace: KeyspaceName,
    pub(crate) mutation: Mutation,
    pub(crate) now: Timestamp,
}

/// Deliver this to these nodes of your datacenter, and answer when all have answered.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Relay {
    parcel: Parcel,
    targets: Vec<NodeId>,
    /// Asks for a [`Relayed`] as each one syncs, so that the coordinator need not wait for the slowest.
    ticket: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Relayed {
    ticket: u64,
    synced: NodeId,
}

#[derive(Default)]
pub(crate) struct Deliveries {
    room: Mutex<BTreeMap<NodeId, Arc<Semaphore>>>,
    tickets: Mutex<BTreeMap<u64, mpsc::Sender<Report>>>,
    under_way: TaskTracker,
}

impl Parcel {
    pub(crate) fn of(write: &Write, now: Timestamp) -> Self {
        Self {
            keyspace: write.destination().keyspace.clone(),
            mutation: write.mutation().clone(),
            count: write.count().max(1) as u32,
            now,
        }
    }
}

impl Deliveries {
    pub(crate) async fn finish(&self) {
        self.under_way.close();
        self.under_way.wait().await;
    }

    fn room_at(&self, node: NodeId, mutation: &Mutation) -> Result<OwnedSemaphorePermit, Failure> {
        let room =
            self.room.lock().entry(node).or_insert_with(|| Arc::new(Semaphore::new(BEHIND_BYTES))).clone();
        room.try_acquire_many_owned(weight(mutation, BEHIND_BYTES))
            .map_err(|_| Failure::Unreachable("it has fallen too far behind".into()))
    }
}

impl Node {
    /// Begins the delivery, which goes on whether or not anyone reads the reports. A node may be reported twice.
    pub(super) async fn deliver(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        parcel: &Parcel,
        write: Write,
        targets: &BTreeSet<NodeId>,
        waits_for_far: bool,
    ) -> Result<mpsc::Receiver<Report>, Error> {
        let ((reports, receiver), mut by_dc) =
            (mpsc::channel(3 * targets.len() + 1), BTreeMap::<&str, Vec<_>>::new());
        for (seat, node) in targets.iter().filter_map(|&node| Some((charter.seat(node)?, node))) {
            by_dc.entry(&seat.dc).or_default().push(node);
        }
        let near = by_dc.remove(self.settings.seat.dc.as_str()).unwrap_or_default();
        for (dc, targets) in by_dc {
            let (node, charter, parcel, reports, dc) =
                (self.clone(), charter.clone(), parcel.clone(), reports.clone(), dc.to_owned());
            self.spawn_delivery(async move {
                let ticket = waits_for_far.then(|| fastrand::u64(..));
                node.deliveries.tickets.lock().extend(ticket.map(|ticket| (ticket, reports.clone())));
                let relayed = node
                    .relay(&charter, Relay { parcel: parcel.clone(), targets: targets.clone(), ticket })
                    .await;
                ticket.and_then(|ticket| node.deliveries.tickets.lock().remove(&ticket));
                let results = relayed.unwrap_or_else(|failure| {
                    node.hint(Addressee::Datacenter(dc), &parcel);
                    targets.into_iter().map(|target| (target, Err(failure.clone()))).collect()
                });
                for report in results {
                    let _ = reports.send(report).await;
                }
            });
        }
        self.deliver_near(charter, parcel, Share::Decoded(write), near, &reports).await?;
        Ok(receiver)
    }

    fn spawn_delivery(&self, delivery: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.deliveries.under_way.track_future(delivery));
    }

    /// Delivers a hint, by the layout as it is now.
    pub(crate) async fn redeliver(self: &Arc<Self>, to: &Addressee, parcel: Parcel) -> Result<(), Failure> {
        let charter = &self.charter()?;
        let owners = BTreeSet::from_iter(charter.writing(&parcel.keyspace).iter().flat_map(Placement::nodes));
        let targets = Vec::from_iter(owners.into_iter().filter(|&node| to.includes(node, charter)));
        if targets.is_empty() {
            return Ok(());
        } else if !targets.iter().any(|&node| self.is_up(node)) {
            return Err(Failure::down());
        } else if matches!(to, Addressee::Datacenter(_)) {
            return self.relay(charter, Relay { parcel, targets, ticket: None }).await.map(drop);
        }
        for (target, share) in
            self.shares(charter, &parcel, Share::Encoded(parcel.mutation.clone()), targets).await?
        {
            self.apply_at(charter, target, &parcel, share).await?;
        }
        Ok(())
    }

    async fn relay(self: &Arc<Self>, charter: &Arc<Charter>, relay: Relay) -> Result<Vec<Report>, Failure> {
        let up = relay.targets.iter().filter(|&&node| self.is_up(node));
        let mut relays = Vec::from_iter(up.map(|&node| (node, self.gossip.latency(node))));
        let quickest = relays.iter().map(|(_, latency)| *latency).min().unwrap_or_default();
        fastrand::shuffle(&mut relays);
        relays.sort_by_key(|(_, latency)| *latency > quickest + SLOW_RELAY);
        let mut result = Err(Failure::down());
        for (node, _) in relays {
            let call = async {
                let _room = self.deliveries.room_at(node, &relay.parcel.mutation)?;
                self.call(charter, node, relay.clone()).await
            };
            result = call.await;
            if matches!(result, Ok(_) | Err(Failure::Outdated)) {
                break;
            }
        }
        result
    }

    async fn deliver_near(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        parcel: &Parcel,
        whole: Share,
        targets: Vec<NodeId>,
        reports: &mpsc::Sender<Report>,
    ) -> Result<(), Error> {
        for (target, share) in self.shares(charter, parcel, whole, targets).await? {
            let (node, charter, parcel, reports) =
                (self.clone(), charter.clone(), parcel.clone(), reports.clone());
            self.spawn_delivery(async move {
                let result = node.apply_at(&charter, target, &parcel, share).await;
                if result.is_err() && target != node.id {
                    node.hint(Addressee::Node(target), &parcel);
                }
                let _ = reports.send((target, result)).await;
            });
        }
        Ok(())
    }

    /// A node that owns nothing of the write gets no share.
    async fn shares(
        &self,
        charter: &Arc<Charter>,
        parcel: &Parcel,
        whole: Share,
        targets: Vec<NodeId>,
    ) -> Result<Vec<(NodeId, Share)>, Error> {
        let (own, placements) = (self.id, charter.writing(&parcel.keyspace));
        let takes_all = |&node: &NodeId| {
            !parcel.mutation.deletions().is_empty() || placements.iter().any(|placed| placed.owns_all(node))
        };
        let (takers, sharers): (Vec<_>, Vec<_>) = targets.into_iter().partition(takes_all);
        let (mut whole, mut shares) = (Some(whole), Vec::new());
        if let Some(share) = whole.take_if(|_| !sharers.is_empty()) {
            let (charter, write) =
                (charter.clone(), share.decode(charter.destination(&parcel.keyspace)?, &self.tasks).await?);
            let split = move || {
                let (placements, sharers) = (&charter.writing(&write.destination().keyspace), &sharers);
                let parts = write.split(|token| {
                    let range = placements[0].range_of(token);
                    let newcomers = placements[1..].iter().flat_map(move |next| next.owners(range));
                    let newcomers = newcomers.filter(move |&node| !placements[0].owns(node, range));
                    placements[0].owners(range).chain(newcomers).filter(|node| sharers.contains(node))
                });
                let share = |node, part: Write| {
                    if node == own { Share::Decoded(part) } else { Share::Encoded(part.mutation().clone()) }
                };
                Ok(Vec::from_iter(parts.into_iter().map(|(node, part)| (node, share(node, part)))))
            };
            shares = self.tasks.compute(4 * parcel.mutation.decoded_size(), split).await?;
        }
        let mut all_for =
            |node| whole.take_if(|_| node == own).unwrap_or_else(|| Share::Encoded(parcel.mutation.clone()));
        shares.extend(takers.into_iter().map(|node| (node, all_for(node))));
        Ok(shares)
    }

    async fn apply_at(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        target: NodeId,
        parcel: &Parcel,
        share: Share,
    ) -> Result<(), Failure> {
        if !self.is_up(target) {
            return Err(Failure::down());
        }
        let (_room, Parcel { keyspace, now, .. }) =
            (self.deliveries.room_at(target, share.mutation())?, parcel);
        if target != self.id {
            return self
                .call(
                    charter,
                    target,
                    Apply { keyspace: keyspace.clone(), mutation: share.mutation().clone(), now: *now },
                )
                .await;
        }
        // Its own share is not encoded only to be decoded again.
        let commit = |charter: Arc<Charter>| async move {
            self.commit(charter.destination(keyspace)?, share, *now).await
        };
        self.fenced(charter.version, commit).await
    }
}

impl Apply {
    pub(crate) async fn serve(self, Context { node, charter, .. }: Context) -> Result<(), Error> {
        node.commit(charter.destination(&self.keyspace)?, Share::Encoded(self.mutation), self.now).await
    }
}

impl Relay {
    pub(crate) async fn serve(self, Context { node, from, charter }: Context) -> Result<Vec<Report>, Error> {
        let (Self { parcel, targets, ticket }, mut results) = (self, Vec::new());
        let ((reports, mut receiver), count) = (mpsc::channel(targets.len() + 1), targets.len());
        node.deliver_near(&charter, &parcel, Share::Encoded(parcel.mutation.clone()), targets, &reports)
            .await?;
        drop(reports);
        while let Some((target, result)) = receiver.recv().await {
            if let Some(ticket) = ticket.filter(|_| result.is_ok() && results.len() + 1 < count) {
                let (teller, charter) = (node.clone(), charter.clone());
                node.tasks.spawn(async move {
                    drop(teller.call(&charter, from, Relayed { ticket, synced: target }).await)
                });
            }
            results.push((target, result));
        }
        Ok(results)
    }
}

impl Relayed {
    pub(crate) async fn serve(self, Context { node, .. }: Context) -> Result<(), Error> {
        if let Some(reports) = node.deliveries.tickets.lock().get(&self.ticket) {
            let _ = reports.try_send((self.synced, Ok(())));
        }
        Ok(())
    }
}
