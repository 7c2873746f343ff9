//! The spool's lanes on disk: recovering them, and moving readings between them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use longhaul_codec::uplink::{Outcome, Verdict};
use longhaul_core::Timestamp;
use longhaul_log::{Disk, Item, Log, Position, Record, Space, Tail};

use super::checkpoint::{Checkpoint, CheckpointFiles, Counts, Span};
use super::timeline::{RawStamp, Timeline};
use super::{Lane, Ledger, Parcel, Status, Target, record};

pub(super) struct Lanes {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    pub(super) segment_bytes: u64,
    pub(super) queues: BTreeMap<Lane, Queue>,
    /// Nothing else settles this lane meanwhile.
    pub(super) evicting: Option<Lane>,
    counts: Counts,
    pub(super) last_stamp: RawStamp,
    pub(super) timeline: Arc<Timeline>,
    files: CheckpointFiles,
    /// What both copies hold.
    saved: Option<Checkpoint>,
}

pub(super) struct Queue {
    pub(super) log: Log,
    pub(super) cursor: Position,
    pub(super) last_refusal: Option<String>,
}

impl Lane {
    fn dir_name(&self) -> String {
        match self {
            Self::Intake => "intake".into(),
            Self::Held(Target { keyspace, level }) => format!("held.{keyspace}.{level}"),
            Self::Rejected => "rejected".into(),
            Self::Backlog => "backlog".into(),
        }
    }

    fn held_in(dir_name: &str) -> Option<Self> {
        let (keyspace, level) = dir_name.strip_prefix("held.")?.split_once('.')?;
        Some(Self::Held(Target { keyspace: keyspace.parse().ok()?, level: level.parse().ok()? }))
    }
}

impl Queue {
    pub(super) fn unsettled(&self) -> u64 {
        self.log.view().end().seq - self.cursor.seq
    }
}

impl Lanes {
    pub(super) fn open(disk: Arc<dyn Disk>, dir: &Path, segment_bytes: u64) -> io::Result<Self> {
        disk.create_dir(dir)?;
        let (files, found) = CheckpointFiles::open(&*disk, dir)?;
        let is_known = found.is_some();
        let Checkpoint { lanes: mut spans, counts, mut last_stamp, timeline } = found.unwrap_or_default();
        for lane in disk.list(dir)?.iter().filter_map(|name| Lane::held_in(name)).chain([
            Lane::Intake,
            Lane::Rejected,
            Lane::Backlog,
        ]) {
            spans.entry(lane).or_default();
        }
        let mut queues = BTreeMap::new();
        for (lane, Span { cursor, end }) in spans {
            // A move that the checkpoint lacks is still in the lane that it came from.
            let tail =
                if is_known && lane != Lane::Intake { Tail::DiscardAfter(end) } else { Tail::KeepAfter(end) };
            let log = Log::open(disk.clone(), &dir.join(lane.dir_name()), segment_bytes, tail)?;
            let mut unchecked = log.view().read_from(end);
            while lane == Lane::Intake
                && let Some(item) = unchecked.read()?
            {
                if let Item::Record { payload, .. } = item {
                    last_stamp = record::last_stamp(payload)?.unwrap_or(last_stamp);
                }
            }
            let cursor = if is_known { cursor } else { log.view().start() };
            queues.insert(lane, Queue { log, cursor, last_refusal: None });
        }
        let mut lanes = Self {
            disk,
            dir: dir.to_owned(),
            segment_bytes,
            queues,
            evicting: None,
            counts,
            last_stamp,
            timeline: Arc::new(timeline),
            files,
            saved: None,
        };
        let Ledger { accepted, pending, rejected, .. } = lanes.status().ledger;
        if !is_known && accepted + pending + rejected > 0 {
            tracing::warn!(
                "the spool has no checkpoint: all of it is sent again, and the rest counts as forwarded"
            );
            lanes.counts.forwarded = accepted.saturating_sub(pending + rejected);
            lanes.counts.doubled = (pending + rejected).saturating_sub(accepted);
        }
        // On a full disk the gateway must still start, to drain. Nothing is trimmed until a save works.
        if let Err(error) = lanes.save() {
            tracing::warn!("cannot write the spool's checkpoint: {error}");
        }
        Ok(lanes)
    }

    pub(super) fn queue(&mut self, lane: &Lane) -> io::Result<&mut Queue> {
        if !self.queues.contains_key(lane) {
            let (dir, cursor) = (self.dir.join(lane.dir_name()), Position::default());
            let log = Log::open(self.disk.clone(), &dir, self.segment_bytes, Tail::DiscardAfter(cursor))?;
            self.queues.insert(lane.clone(), Queue { log, cursor, last_refusal: None });
        }
        Ok(self.queues.get_mut(lane).expect("it was just made"))
    }

    /// What the intake may still take of the file system.
    pub(super) fn disk_room(&self) -> u64 {
        self.disk.space(&self.dir).map_or(u64::MAX, |space| room_in(space, self.segment_bytes))
    }

    pub(super) fn require_room_to_drain(&self) -> io::Result<()> {
        if self.disk_room() > 0 {
            return Ok(());
        }
        let cause = format!("{}: no space left, but for what draining may need", self.dir.display());
        Err(io::Error::new(io::ErrorKind::StorageFull, cause))
    }

    pub(super) fn status(&self) -> Status {
        let Counts { forwarded, expired, damaged, discarded, doubled, evicted } = self.counts;
        let mut status = Status {
            timeline: self.timeline.clone(),
            ledger: Ledger { forwarded, expired, evicted, damaged, rejected: discarded, ..Ledger::default() },
            ..Status::default()
        };
        for (lane, queue) in &self.queues {
            let count = queue.unsettled();
            match lane {
                Lane::Intake => {
                    (status.ledger.accepted, status.settled_seq) =
                        (queue.cursor.seq + count + doubled, queue.cursor.seq)
                }
                Lane::Backlog => {
                    let log = queue.log.view();
                    status.backlog_end_seq = log.end().seq;
                    status.backlog_bytes_a_reading =
                        log.bytes() as f64 / (log.end().seq - log.start().seq).max(1) as f64;
                }
                Lane::Rejected => status.kept_rejected = count,
                Lane::Held(_) => {}
            }
            if count > 0 && *lane != Lane::Rejected {
                status.waiting.insert(lane.clone(), (count, queue.last_refusal.clone()));
                status.shelved_bytes += if *lane == Lane::Intake { 0 } else { queue.log.view().bytes() };
            }
            *if *lane == Lane::Rejected {
                &mut status.ledger.rejected
            } else {
                &mut status.ledger.pending
            } += count;
        }
        status
    }

    pub(super) fn save(&mut self) -> io::Result<()> {
        let span = |(lane, queue): (&Lane, &Queue)| {
            (lane.clone(), Span { cursor: queue.cursor, end: queue.log.view().end() })
        };
        let checkpoint = Checkpoint {
            lanes: self.queues.iter().map(span).collect(),
            counts: self.counts,
            last_stamp: self.last_stamp,
            timeline: Timeline::clone(&self.timeline),
        };
        if self.saved.as_ref() != Some(&checkpoint) {
            self.saved = None;
            self.files.save(&*self.disk, &checkpoint)?;
            self.saved = Some(checkpoint);
        }
        Ok(())
    }

    pub(super) fn is_next(&self, parcel: &Parcel) -> bool {
        self.evicting.as_ref() != Some(&parcel.lane)
            && self.queues.get(&parcel.lane).is_some_and(|queue| queue.cursor == parcel.start)
    }

    /// Returns, for each part, where its readings to be retried now lie.
    pub(super) fn settle(
        &mut self,
        parcel: &Parcel,
        outcomes: &[Outcome],
        retry_in: fn(Target) -> Lane,
        now: Timestamp,
    ) -> io::Result<Vec<(Lane, u64)>> {
        let (mut counts, mut held_at) = (self.counts, Vec::new());
        let mut moves = BTreeMap::<Lane, Vec<Record>>::new();
        for (part, outcome) in parcel.parts.iter().zip(outcomes) {
            let (mut stored, retry_lane, mut retry_seq) = (part.count, retry_in(Target::of(&part.write)), 0);
            for (verdict, record) in part.refused(outcome, now)? {
                let lane = if verdict == Verdict::Retry { retry_lane.clone() } else { Lane::Rejected };
                let (queue, records) = (self.queue(&lane)?, moves.entry(lane).or_default());
                if verdict == Verdict::Retry {
                    retry_seq = queue.log.view().end().seq + count_of(records);
                }
                queue.last_refusal = outcome
                    .refusals
                    .iter()
                    .find(|refusal| refusal.verdict == verdict)
                    .map(|refusal| refusal.reason.clone());
                stored -= u64::from(record.count);
                records.push(record);
            }
            held_at.push((retry_lane, retry_seq));
            counts.expired += outcome.expired.min(stored);
            counts.forwarded += stored.saturating_sub(outcome.expired);
        }
        self.append_all(moves)?;
        self.counts = counts;
        // Each reading of the parcel is now stored in the cluster, or synced in another lane.
        self.pass(parcel).map(|()| held_at)
    }

    /// Gives up the `readings` of a stretch, but for those in `kept`.
    pub(super) fn evict(&mut self, stretch: &Parcel, readings: u64, kept: Vec<Record>) -> io::Result<()> {
        let evicted = readings.saturating_sub(count_of(&kept));
        let lane = if stretch.lane == Lane::Intake { Lane::Backlog } else { stretch.lane.clone() };
        self.append_all(BTreeMap::from_iter((!kept.is_empty()).then_some((lane, kept))))?;
        // The operator has chosen `drop_oldest`, and the ledger shows what it cost.
        self.counts.evicted += evicted;
        self.pass(stretch)
    }

    fn pass(&mut self, parcel: &Parcel) -> io::Result<()> {
        for lost in &parcel.lost {
            tracing::error!(
                "{} readings are lost to damage in the spool's {} lane",
                lost.end - lost.start,
                parcel.lane.dir_name()
            );
            self.counts.damaged += lost.end - lost.start;
        }
        self.queue(&parcel.lane).map(|queue| queue.cursor = parcel.end)
    }

    /// Appends to every lane, or to none.
    fn append_all(&mut self, moves: BTreeMap<Lane, Vec<Record>>) -> io::Result<()> {
        let mut appended = Vec::new();
        for (lane, records) in moves {
            let log = &mut self.queue(&lane)?.log;
            let end = log.view().end();
            if let Err(error) = log.append(&records) {
                for (lane, end) in appended {
                    let _ = self.queue(&lane)?.log.rewind(end);
                }
                return Err(error);
            }
            appended.push((lane, end));
        }
        Ok(())
    }

    /// Releases one parcel that begins before `end`.
    pub(super) fn release_rejected(
        &mut self,
        end: Position,
        discard: bool,
        now: Timestamp,
    ) -> io::Result<Option<u64>> {
        let Queue { log, cursor, .. } = self.queue(&Lane::Rejected)?;
        if cursor.seq >= end.seq {
            return Ok(None);
        }
        let mut reader = log.view().read_from(*cursor);
        let parcel = Parcel::read(Lane::Rejected, &mut reader, &self.timeline, 1, usize::MAX)?;
        if discard {
            // An operator has asked for this.
            self.counts.discarded += parcel.count();
            self.pass(&parcel)?;
        } else {
            let retry = Outcome::refused(Verdict::Retry, "an operator asked for a retry");
            self.settle(&parcel, &vec![retry; parcel.parts.len()], Lane::Held, now)?;
        }
        Ok(Some(parcel.count()))
    }
}

/// A spool that filled its file system could set nothing aside, and so could never drain past a refusal.
pub(super) fn room_in(Space { free_bytes, total_bytes }: Space, segment_bytes: u64) -> u64 {
    // Some file systems give no figures.
    if total_bytes == 0 { u64::MAX } else { free_bytes.saturating_sub(segment_bytes.min(total_bytes / 16)) }
}

fn count_of(records: &[Record]) -> u64 {
    records.iter().map(|record| u64::from(record.count)).sum()
}
