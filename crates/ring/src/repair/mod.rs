//! Anti-entropy: each node compares itself with each peer in turn, and fetches what it lacks.
//!
//! Repair also says when a lapsed cell may go. An expired correction is all that hides the value that it
//! replaced, and that value may be on another replica alone. Once this node has fetched from all its
//! peers, it has merged the two, and the cell is kept for as long as it masks anything.

mod digest;
mod pull;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use longhaul_backend::Error;
use longhaul_core::{KeyspaceName, MICROS_PER_SECOND, TimeRange, Timestamp};
use longhaul_store::Table;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::charter::Version;
use crate::message::{Context, Failure};
use crate::node::Node;
use crate::tasks::storage_error;
use crate::{Charter, NodeId};
pub(crate) use digest::{Digests, Touch};
use digest::{GROUPS, Moment, Sums, UNSETTLED_MICROS, total};
pub(crate) use pull::{DeletionPage, Fetch, FetchDeletions, List, ListUntil, Listing, Scope};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// After a peer returns, or a round fails. It gives hints a start, and the last writes time to settle.
const SOON: Duration = Duration::from_secs(8);
/// Comparing takes at most one part in this many of the time.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(6 * 3600);
/// Between two peers, so that a first round with many does not take a busy node's time all at once.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// So much of a round may be waiting for the network, which needs no pause.
const ROUND_TRIPS: Duration = Duration::from_secs(1);
const MENDINGS_AT_ONCE: usize = 32;
/// The time of the last repair is stored no more often than this.
const NOTE_EVERY_MICROS: i64 = 600 * MICROS_PER_SECOND;

pub(crate) struct Repair {
    rounds: Mutex<BTreeMap<NodeId, Round>>,
    summing: Arc<Semaphore>,
    /// Read repairs that may be under way.
    pub(crate) mendings: Arc<Semaphore>,
    /// Readings that it has fetched since the node started.
    pub(crate) fetched: AtomicU64,
}

/// The last whole round with a peer.
#[derive(Clone, Copy)]
struct Round {
    began: Timestamp,
    layout: Version,
    /// The store's generation that this and earlier rounds vouch for.
    vouched: u64,
    /// A generation, and when a round began with it. That round left out the writes of its own time, so it
    /// takes a later one too.
    pending: (u64, Timestamp),
}

/// The caller's total for each window of a table.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Compare {
    keyspace: KeyspaceName,
    table: Table,
    moment: Moment,
    totals: Vec<u64>,
}

/// The windows whose totals differ, by index, with the receiver's sums.
pub(crate) type Differences = Vec<(usize, Sums)>;

impl Default for Repair {
    fn default() -> Self {
        let [summing, mendings] = [1, MENDINGS_AT_ONCE].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { rounds: Mutex::default(), summing, mendings, fetched: AtomicU64::new(0) }
    }
}

impl Repair {
    fn count_fetched(&self, readings: u64) {
        self.fetched.fetch_add(readings, Ordering::Relaxed);
    }
}

impl Node {
    pub(crate) async fn keep_repairing(self: Arc<Self>) {
        let (mut due, interval) = (BTreeMap::<NodeId, Instant>::new(), self.settings.repair_interval);
        let mut paused_until = Instant::now();
        loop {
            sleep(LOOK_EVERY).await;
            let Ok(charter) = self.charter() else { continue };
            let (peers, mut failure) = (self.repair_peers(&charter), Ok(()));
            due.retain(|&peer, _| peers.contains(&peer) && self.is_up(peer));
            let up = peers.iter().copied().filter(|&peer| self.is_up(peer));
            let soon = Instant::now() + SOON.min(interval);
            let mut queue = Vec::from_iter(up.map(|peer| (*due.entry(peer).or_insert(soon), peer)));
            queue.sort_unstable();
            for (due_at, peer) in queue {
                if due_at.max(paused_until) > Instant::now() {
                    break;
                }
                let (start, round) = (Instant::now(), self.repair_from(peer, false).await);
                let rest_after = |spent: Duration| {
                    (spent * REST_FACTOR * peers.len() as u32).min(LONGEST_REST).max(interval)
                };
                let rest = match &round {
                    Ok(spent) => rest_after(*spent),
                    Err(Failure::Failed(Error::Broken(_))) => rest_after(start.elapsed()),
                    Err(_) => SOON,
                };
                let work = round.as_ref().map_or(Duration::ZERO, |spent| spent.saturating_sub(ROUND_TRIPS));
                paused_until = Instant::now() + LONGEST_PAUSE.min(work * REST_FACTOR);
                if let Err(error @ Failure::Failed(_)) = round {
                    let (name, error) = (charter.name_of(peer), error.into_error());
                    failure = Err(Error::Unavailable(format!("from {name}: {error}")));
                }
                due.insert(peer, Instant::now() + rest);
                self.tasks.report("repair", failure.clone());
            }
        }
    }

    /// Fetches from every peer at once, and returns the number of readings. The error names one that it missed.
    pub(crate) async fn repair_now(self: &Arc<Self>) -> Result<u64, Error> {
        let (charter, before, mut result) =
            (self.charter()?, self.repair.fetched.load(Ordering::Relaxed), Ok(()));
        for peer in self.repair_peers(&charter) {
            let round = if self.is_up(peer) {
                self.repair_from(peer, true).await.map(drop)
            } else {
                Err(Failure::down())
            };
            result = result.and(round.map_err(|failure| failure.at(peer, &charter)));
        }
        result.map(|()| self.repair.fetched.load(Ordering::Relaxed) - before)
    }

    /// When this node had last fetched all that `peers` had. `None` if there are none.
    pub(crate) fn repaired_with(&self, peers: &[NodeId]) -> Option<Timestamp> {
        let (rounds, earlier) = (self.repair.rounds.lock(), self.record.get().repaired);
        peers.iter().map(|peer| rounds.get(peer).map_or(earlier, |round| round.began)).min()
    }

    /// The other nodes of this one's keyspaces. They share its deletions, if nothing else.
    pub(crate) fn repair_peers(&self, charter: &Charter) -> Vec<NodeId> {
        let mut peers = Vec::new();
        for (_, placed) in charter.reading().placements().filter(|(_, placed)| placed.has(self.id)) {
            peers.extend(placed.nodes().filter(|&node| node != self.id && charter.seat(node).is_some()));
            peers.sort_unstable();
            peers.dedup();
        }
        peers
    }

    /// Returns the time that comparing took.
    pub(crate) async fn repair_from(
        self: &Arc<Self>,
        peer: NodeId,
        is_exact: bool,
    ) -> Result<Duration, Failure> {
        // The charter is read after it, and so has every keyspace of that generation.
        let generation = self.in_store(|store| Ok(store.generation())).await?;
        let charter = &self.charter()?;
        let (moment, mut spent, mut damage) =
            (Moment { now: self.clock.confirmed_now(charter)?, is_exact }, Duration::ZERO, Ok(()));
        for (keyspace, placed) in
            charter.reading().placements().filter(|(_, placed)| placed.has(self.id) && placed.has(peer))
        {
            self.pull_deletions(charter, peer, keyspace).await?;
            for table in Table::ALL.into_iter().filter(|_| placed.width() > 1) {
                match self.repair_table(charter, peer, keyspace, table, moment).await {
                    // One damaged file must not keep all the rest from being repaired.
                    Err(broken @ Failure::Failed(Error::Broken(_))) => damage = Err(broken),
                    result => spent += result?,
                }
            }
        }
        damage?;
        self.note_round(charter, peer, moment, generation).await;
        Ok(spent)
    }

    async fn repair_table(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        peer: NodeId,
        keyspace: &KeyspaceName,
        table: Table,
        moment: Moment,
    ) -> Result<Duration, Failure> {
        let (start, placed) = (Instant::now(), charter.reading().placement(keyspace));
        let own = self.sums(charter, keyspace, table, moment, peer).await?;
        let compare =
            Compare { keyspace: keyspace.clone(), table, moment, totals: own.iter().map(total).collect() };
        let (differences, windows, spent) =
            (self.call(charter, peer, compare).await?, moment.windows(table), start.elapsed());
        let moved = |count| self.repair.count_fetched(count);
        for run in differences.chunk_by(|a, b| windows[a.0].last.plus_micros(1) == windows[b.0].first) {
            // Where the peer has nothing, there is nothing to fetch.
            let differs = |group: usize| {
                run.iter().any(|(index, sums)| sums[group] != 0 && sums[group] != own[*index][group])
            };
            let groups: [bool; GROUPS] = std::array::from_fn(differs);
            let ranges = placed.ranges_where(|range| {
                groups[usize::from(range) % GROUPS] && placed.owns(self.id, range) && placed.owns(peer, range)
            });
            if !ranges.is_empty() {
                let times =
                    windows[run[0].0].union(windows[run[run.len() - 1].0]).intersection(TimeRange::ALL);
                let scope = Scope {
                    keyspace: keyspace.clone(),
                    table,
                    ranges: Arc::new(ranges),
                    times,
                    lapsed_by: moment.now,
                };
                self.pull(charter, peer, scope, &moved).await?;
            }
        }
        Ok(spent)
    }

    async fn note_round(
        &self,
        charter: &Arc<Charter>,
        peer: NodeId,
        Moment { now, is_exact }: Moment,
        generation: u64,
    ) {
        let (peers, layout) = (self.repair_peers(charter), charter.layout_since);
        let vouched = {
            let mut rounds = self.repair.rounds.lock();
            let before = rounds.get(&peer).filter(|round| round.layout == layout);
            let (vouched, pending) = match before.map(|round| (round.vouched, round.pending)) {
                _ if is_exact => (generation, (generation, now)),
                Some((_, (waited, since))) if since.plus_micros(UNSETTLED_MICROS) < now => {
                    (waited, (generation, now))
                }
                before => before.unwrap_or((0, (generation, now))),
            };
            rounds.insert(peer, Round { began: now, layout, vouched, pending });
            // While data moves, a node may own cells whose other versions it has yet to fetch.
            let of = |peer| {
                rounds
                    .get(peer)
                    .filter(|round| round.layout == layout && charter.next.is_none())
                    .map_or(0, |round| round.vouched)
            };
            peers.iter().map(of).min().unwrap_or(0)
        };
        let (repaired, record) = (self.repaired_with(&peers).unwrap_or(now), self.record.get());
        if vouched > record.vouched || repaired > record.repaired.plus_micros(NOTE_EVERY_MICROS) {
            let (store, charter) = (self.replica.store.clone(), charter.clone());
            self.note(move |record| {
                record.repaired = repaired;
                if record.has_layout_of(&charter) {
                    record.vouched = record.vouched.max(vouched);
                    store.vouch_for(record.vouched);
                }
            })
            .await;
        }
    }

    async fn sums(
        &self,
        charter: &Arc<Charter>,
        keyspace: &KeyspaceName,
        table: Table,
        moment: Moment,
        peer: NodeId,
    ) -> Result<Vec<Sums>, Error> {
        let turn = self.repair.summing.clone().acquire_owned().await;
        let (id, digests, charter, of) =
            (self.id, self.replica.digests.clone(), charter.clone(), charter.destination(keyspace)?);
        let sums = self
            .in_store(move |store| (digests.sums(store, (id, &charter), &of, table, moment), turn).0)
            .await?;
        Ok(sums.iter().map(|by_peer| by_peer.get(&peer).copied().unwrap_or_default()).collect())
    }
}

impl Compare {
    pub(crate) async fn serve(self, Context { node, from, charter }: Context) -> Result<Differences, Error> {
        node.replica.store.require_whole().map_err(storage_error)?;
        let own = node.sums(&charter, &self.keyspace, self.table, self.moment, from).await?;
        Ok(own
            .into_iter()
            .enumerate()
            .filter(|(index, sums)| self.totals.get(*index) != Some(&total(sums)))
            .collect())
    }
}
