//! Coordinating a write: sending it to all its replicas, and answering when enough have synced it.

mod deliver;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::{Error, Keyspace};
use longhaul_codec::uplink::{Outcome, Refusal, Verdict};
use longhaul_codec::{Block, DeviceReadings, Readings, Series};
use longhaul_core::{Consistency, Shortfall, TimeRange, Token};
use longhaul_store::{Destination, Table, Write};
use tokio::time::{Instant, timeout_at};

use crate::layout::Range;
use crate::message::Failure;
use crate::node::Node;
use crate::replica::Share;
use crate::{Charter, NodeId, Placement};
pub(crate) use deliver::{APPLY_SECONDS, Apply, Deliveries, Parcel, Relay, Relayed};

/// Less than a gateway waits for its receipt.
pub(crate) const WRITE_TIMEOUT: Duration = Duration::from_secs(APPLY_SECONDS + 3);

/// The ranges whose level was not met.
pub(crate) struct Unmet {
    ranges: BTreeMap<Range, Shortfall>,
    /// Whether they stand for all ranges, since all have the same owners.
    is_all: bool,
    /// Whether all other ranges have met the level. If not, nothing was sent.
    has_stored_the_rest: bool,
    /// What the first replica to fail said.
    cause: Option<Error>,
}

impl Node {
    pub(crate) async fn write(
        self: &Arc<Self>,
        keyspace: &Keyspace,
        level: Consistency,
        mut block: Block,
    ) -> Result<Outcome, Error> {
        let (now, deadline, mut retries) = (self.clock.now()?, Instant::now() + WRITE_TIMEOUT, Vec::new());
        let destination = Destination { keyspace: keyspace.name.clone(), bucket: keyspace.bucket };
        let mut is_stored = false;
        loop {
            let bytes = block.bytes().clone();
            let (write, mut outcome) = Write::admit(destination.clone(), block, keyspace.ttl, now);
            if !is_stored {
                let parcel = Parcel::of(&write, now);
                let unmet = self.replicate(&parcel, Some(write), level, deadline).await?;
                match unmet.require_none() {
                    Ok(()) => {}
                    // The hint is synced, and is never dropped, so it meets ANY.
                    Err(_) if level == Consistency::Any => self.keep_only_copy(&parcel).await?,
                    Err(error) if unmet.is_all => return Err(error),
                    // One short set of replicas must not hold up the rest, which goes round again: to be
                    // counted without the refused part, and to be sent if it has not been.
                    Err(error) => {
                        let (charter, to) = (self.charter()?, destination.clone());
                        is_stored = unmet.has_stored_the_rest;
                        let cut = move || {
                            let mut rest = Block::decode(bytes)?.into_readings();
                            let refusals =
                                unmet.refusals(&rest, &to, &charter.layout.placement(&to.keyspace));
                            refusals.iter().for_each(|refusal| {
                                drop(rest.split_off(refusal.device.as_ref(), refusal.times))
                            });
                            Ok((refusals, Block::encode(rest)))
                        };
                        let refusals;
                        (refusals, block) = self.tasks.compute(parcel.mutation.decoded_size(), cut).await?;
                        if refusals.is_empty() || block.readings().devices.is_empty() {
                            return Err(error);
                        }
                        retries.extend(refusals);
                        continue;
                    }
                }
            }
            outcome.refusals.splice(..0, retries);
            return Ok(outcome);
        }
    }

    /// Sends a parcel to its replicas. `write` is the parcel decoded, if the caller has that.
    pub(crate) async fn replicate(
        self: &Arc<Self>,
        parcel: &Parcel,
        mut write: Option<Write>,
        level: Consistency,
        deadline: Instant,
    ) -> Result<Unmet, Error> {
        self.planning(|charter| {
            let share = write.take().map_or_else(|| Share::Encoded(parcel.mutation.clone()), Share::Decoded);
            async move {
                let write = share.decode(charter.destination(&parcel.keyspace)?, &self.tasks).await?;
                self.replicate_by(&charter, parcel, write, level, deadline).await
            }
        })
        .await
    }

    async fn replicate_by(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        parcel: &Parcel,
        write: Write,
        level: Consistency,
        deadline: Instant,
    ) -> Result<Unmet, Failure> {
        let (placements, dc) = (charter.writing(&parcel.keyspace), &self.settings.seat.dc);
        let is_all = placements.iter().all(Placement::is_full);
        let mut open = if is_all { vec![0] } else { ranges_of(&write, &placements[0]) };
        let targets: BTreeSet<NodeId> = match parcel.mutation.deletions() {
            [] => placements
                .iter()
                .flat_map(|placed| open.iter().flat_map(|&range| placed.owners(range)))
                .collect(),
            // Any node may hold some of the device's history, and must erase it.
            _ => placements.iter().flat_map(Placement::nodes).collect(),
        };
        let check = |range, counted: &BTreeSet<NodeId>| {
            placements
                .iter()
                .try_for_each(|placed| placed.check(level, dc, range, &|node| counted.contains(&node)))
        };
        let hopeless = |open: &[Range], hopeful: &BTreeSet<NodeId>| {
            BTreeMap::from_iter(open.iter().filter_map(|&range| Some((range, check(range, hopeful).err()?))))
        };
        let mut hopeful = BTreeSet::from_iter(
            targets.iter().copied().filter(|&node| charter.seat(node).is_some() && self.is_up(node)),
        );
        let ranges = hopeless(&open, &hopeful);
        if !ranges.is_empty() && level != Consistency::Any {
            return Ok(Unmet { ranges, is_all, has_stored_the_rest: false, cause: None });
        }

        let waits_for_far = !matches!(level, Consistency::LocalOne | Consistency::LocalQuorum);
        let mut reports = self.deliver(charter, parcel, write, &targets, waits_for_far).await?;
        let (mut synced, mut cause, mut is_outdated) = (BTreeSet::new(), None, false);
        loop {
            open.retain(|&range| check(range, &synced).is_err());
            if open.iter().all(|&range| check(range, &hopeful).is_err()) {
                if is_outdated && !open.is_empty() {
                    return Err(Failure::Outdated);
                }
                // Every range that is not listed has been synced by enough of its owners, in each layout.
                return Ok(Unmet {
                    ranges: hopeless(&open, &hopeful),
                    is_all,
                    has_stored_the_rest: true,
                    cause,
                });
            }
            match timeout_at(deadline, reports.recv()).await {
                Ok(Some((node, Ok(())))) => {
                    synced.insert(node);
                    hopeful.insert(node);
                }
                Ok(Some((node, Err(failure)))) => {
                    is_outdated |= matches!(failure, Failure::Outdated);
                    if !synced.contains(&node) && hopeful.remove(&node) {
                        cause.get_or_insert_with(|| failure.at(node, charter));
                    }
                }
                Ok(None) | Err(_) => {
                    cause.get_or_insert_with(|| {
                        Error::Unavailable("the others did not answer in time".into())
                    });
                    hopeful.clone_from(&synced);
                }
            }
        }
    }
}

impl Unmet {
    pub(crate) fn require_none(&self) -> Result<(), Error> {
        self.ranges.values().next().map_or(Ok(()), |&shortfall| Err(explain(shortfall, self.cause.as_ref())))
    }

    /// Covers the readings that did not meet their level, in history or in latest. There is one refusal
    /// for a device at most, so a receipt stays small.
    fn refusals(&self, readings: &Readings, to: &Destination, placement: &Placement<'_>) -> Vec<Refusal> {
        let shortfall_of = |token| self.ranges.get(&placement.range_of(token)).copied();
        let refusal = |held: &DeviceReadings| {
            let token = Token::of_device(&to.keyspace, &held.device);
            let buckets = held.series.iter().flat_map(|series| Series::by_bucket(&series.cells, to.bucket));
            let of_history = buckets.filter_map(|(bucket, _)| {
                Some((shortfall_of(token.in_bucket(bucket))?, bucket.times(to.bucket)))
            });
            let of_latest = shortfall_of(token).map(|shortfall| (shortfall, TimeRange::ALL));
            let (shortfall, times) = of_latest
                .into_iter()
                .chain(of_history)
                .reduce(|(first, times), (_, more)| (first, times.union(more)))?;
            let reason = explain(shortfall, self.cause.as_ref()).to_string();
            Some(Refusal { device: Some(held.device.clone()), times, verdict: Verdict::Retry, reason })
        };
        readings.devices.iter().filter_map(refusal).collect()
    }
}

pub(crate) fn explain(shortfall: Shortfall, cause: Option<&Error>) -> Error {
    match cause {
        None => shortfall.into(),
        Some(Error::Broken(cause)) => Error::Broken(format!("{shortfall} ({cause})")),
        Some(cause) => Error::Unavailable(format!("{shortfall} ({cause})")),
    }
}

/// The ranges in which a write must meet its level.
fn ranges_of(write: &Write, placement: &Placement<'_>) -> Vec<Range> {
    let (Destination { keyspace, bucket }, mut ranges) = (write.destination(), Vec::new());
    let mut add = |token| {
        let range = placement.range_of(token);
        if ranges.last() != Some(&range) {
            ranges.push(range);
        }
    };
    write.mutation().deletions().iter().for_each(|(device, _)| add(Token::of_device(keyspace, device)));
    for held in write.history() {
        let token = Token::of_device(keyspace, &held.device);
        add(token);
        held.series
            .iter()
            .flat_map(|series| Table::History.partitions(token, &series.cells, *bucket))
            .for_each(|(token, _)| add(token));
    }
    ranges.sort_unstable();
    ranges.dedup();
    ranges
}
