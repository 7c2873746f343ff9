//! A stretch of one lane, read for sending, and the records that refused parts of it become.
//!
//! ```text
//! record of any lane but the intake   version (1) | postcard: keyspace, level, block, time, reason, and its dating if that is a guess
//! ```

use std::io;
use std::ops::Range;

use longhaul_codec::uplink::{MAX_BATCH_WRITES, Outcome, Verdict, Write};
use longhaul_codec::{Block, Readings, ReadingsBuilder, wire};
use longhaul_core::{DeviceId, Stamp, Timestamp};
use longhaul_log::{Item, Position, Reader, Record};
use serde::{Deserialize, Serialize};

use super::record::Unpacker;
use super::timeline::{Dating, Repair, Timeline};
use super::{Lane, Source, Target};

const VERSION: u8 = 1;
/// A parcel's limit in bytes, for each reading of its limit. Only text comes near it.
pub(super) const BYTES_A_READING: usize = 16;

pub(crate) struct Parcel {
    pub(crate) lane: Lane,
    pub(crate) parts: Vec<Part>,
    pub(super) start: Position,
    pub(crate) end: Position,
    /// The seqs that could not be read.
    pub(super) lost: Vec<Range<u64>>,
}

pub(crate) struct Part {
    pub(crate) write: Write,
    pub(crate) count: u64,
    /// Its readings lie among these.
    pub(super) seqs: Range<u64>,
    /// Its first row. Parts with the same seqs and target come in this order.
    pub(super) first: Option<(DeviceId, Timestamp)>,
    /// When its readings began to wait or, in the rejected lane, were rejected.
    pub(crate) since: Timestamp,
    /// Why it was last refused, if it was.
    pub(crate) reason: String,
    /// As it lay in the lane.
    pub(super) dating: Option<Dating>,
    /// What has been done to it since. `None` while the gateway guesses.
    pub(super) repair: Option<Repair>,
}

#[derive(Serialize, Deserialize)]
struct SetAside {
    write: Write,
    time: Timestamp,
    reason: String,
}

impl Parcel {
    pub(super) fn empty(lane: Lane, at: Position) -> Self {
        Self { lane, parts: Vec::new(), start: at, end: at, lost: Vec::new() }
    }

    /// Reads whole records until it has about `most` readings, or the lane ends. The intake's are cut into
    /// parts of about `run_readings`.
    pub(super) fn read(
        lane: Lane,
        reader: &mut Reader,
        timeline: &Timeline,
        most: usize,
        run_readings: usize,
    ) -> io::Result<Self> {
        let repair_of = |dating| (!timeline.is_guessing()).then(|| timeline.repair(dating));
        let (from, mut unpacker) = (reader.position(), Unpacker::default());
        let start = from.seq;
        let (mut parts, mut lost, mut seq, mut bytes) = (Vec::new(), Vec::new(), start, 0);
        while seq - start < most as u64
            && bytes < most * BYTES_A_READING
            && parts.len() + unpacker.sources() < MAX_BATCH_WRITES / 2
        {
            match reader.read()? {
                None => break,
                Some(Item::Lost(count)) => lost.push(seq..seq + count),
                Some(Item::Record { count, mut payload }) => {
                    bytes += payload.len();
                    if lane == Lane::Intake {
                        unpacker.add(payload, |_| ())?;
                    } else {
                        wire::take_version(&mut payload, VERSION)?;
                        let (SetAside { mut write, time, reason }, count) =
                            (wire::take(&mut payload)?, u64::from(count));
                        let dating = (!payload.is_empty()).then(|| wire::take(&mut payload)).transpose()?;
                        let repair = repair_of(dating);
                        if let Some(repair) = repair.filter(|repair| *repair != Repair::default()) {
                            let mut readings = Block::decode(write.block)?.into_readings();
                            repair.mend_all(&mut readings);
                            write.block = Block::encode(readings).bytes().clone();
                        }
                        let (seqs, since) =
                            (seq..seq + count, repair.unwrap_or_default().stamp(Stamp(time)).0);
                        parts.push(Part { write, count, seqs, first: None, since, reason, dating, repair });
                    }
                }
            }
            seq = reader.position().seq;
        }
        for (source, mut readings) in unpacker.finish() {
            let repair = repair_of(source.1);
            repair.inspect(|repair| repair.mend_all(&mut readings));
            let since = readings.cells().map(|cell| cell.stamp.0).min().unwrap_or_default();
            let part = |run| Part { seqs: start..seq, repair, ..Part::of(source.clone(), run, since) };
            parts.extend(readings.into_runs(run_readings).into_iter().map(part));
        }
        Ok(Self { lane, parts, start: from, end: reader.position(), lost })
    }

    pub(crate) fn count(&self) -> u64 {
        self.parts.iter().map(|part| part.count).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.write.block.len()).sum()
    }
}

impl Part {
    pub(crate) fn of(
        (Target { keyspace, level }, dating): Source,
        readings: Readings,
        since: Timestamp,
    ) -> Self {
        let first = readings.devices.first().map(|held| (held.device.clone(), held.times().first));
        let (count, block) = (readings.count() as u64, Block::encode(readings).bytes().clone());
        Self {
            write: Write { keyspace, level, block },
            count,
            seqs: 0..0,
            first,
            since,
            reason: String::new(),
            dating,
            repair: None,
        }
    }

    /// Of its readings as they are now.
    pub(super) fn source(&self) -> Source {
        (Target::of(&self.write), self.dating.filter(|_| self.repair.is_none()))
    }

    pub(super) fn record(&self, time: Timestamp, reason: &str) -> Record {
        let mut payload = vec![VERSION];
        wire::put(&mut payload, &SetAside { write: self.write.clone(), time, reason: reason.into() });
        self.source().1.inspect(|dating| wire::put(&mut payload, dating));
        Record { count: self.count as u32, payload }
    }

    /// What the outcome refuses of this part, as one record for each verdict.
    pub(super) fn refused(&self, outcome: &Outcome, now: Timestamp) -> io::Result<Vec<(Verdict, Record)>> {
        let record = |part: &Self, verdict, reason| {
            (verdict, part.record(if verdict == Verdict::Retry { self.since } else { now }, reason))
        };
        if let Some(refusal) = outcome.whole_refusal() {
            return Ok(vec![record(self, refusal.verdict, &refusal.reason)]);
        }
        if outcome.refusals.is_empty() {
            return Ok(Vec::new());
        }
        let mut rest = Block::decode(self.write.block.clone())?.into_readings();
        let mut by_verdict = std::collections::BTreeMap::<_, (ReadingsBuilder, &str)>::new();
        for refusal in &outcome.refusals {
            let (builder, _) = by_verdict
                .entry(refusal.verdict)
                .or_insert_with(|| (ReadingsBuilder::default(), &refusal.reason));
            builder.extend(rest.split_off(refusal.device.as_ref(), refusal.times));
        }
        let records = by_verdict.into_iter().filter_map(|(verdict, (builder, reason))| {
            let readings = Some(builder.finish()).filter(|readings| !readings.devices.is_empty())?;
            Some(record(&Self::of(self.source(), readings, self.since), verdict, reason))
        });
        Ok(records.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_set_aside_record() {
        let write =
            Write { keyspace: Default::default(), level: Default::default(), block: vec![9, 8].into() };
        let part = Part {
            write,
            count: 2,
            seqs: 0..2,
            first: None,
            since: Timestamp::from_micros(5),
            reason: String::new(),
            dating: None,
            repair: None,
        };
        let records =
            part.refused(&Outcome::refused(Verdict::Retry, "no"), Timestamp::from_micros(5)).unwrap();
        assert_eq!(hex::encode(&records[0].1.payload), "010764656661756c74060209080a026e6f");
    }
}
