//! `drop_oldest`: giving up the oldest stretch of the largest lane, but not all of it.
//!
//! A device with under half an equal share of the stretch keeps its readings, so a chatty one cannot push
//! out a quiet one. Any other keeps the newest of each series. What is kept goes to the lane's end.

use std::collections::BTreeMap;
use std::io;

use foldhash::HashMap;
use longhaul_codec::{Block, Readings, ReadingsBuilder};
use longhaul_core::{Cell, DeviceId, Timestamp};
use longhaul_log::Record;

use super::backlog::{GATHERED_READINGS, RECORD_READINGS};
use super::{CHECKPOINTS_BYTES, Lane, Parcel, Part, Source, Spool};

/// The oldest records of a lane, of about a file's size.
struct Stretch {
    /// With no parts.
    span: Parcel,
    bytes: usize,
    since: Timestamp,
    readings: HashMap<DeviceId, u64>,
}

/// Readings that stay, as they gather and as records.
#[derive(Default)]
struct Kept {
    open: BTreeMap<Source, ReadingsBuilder>,
    records: Vec<Record>,
}

impl Spool {
    /// Whether the next file of intake would not fit, and there are files to give up for it.
    pub(crate) fn is_nearly_full(&self) -> bool {
        self.bytes() + self.segment_bytes() > self.intake_bytes()
            && self.status().shelved_bytes >= 2 * self.segment_bytes()
    }

    /// A trim then frees the room. What was rejected stays until an operator decides.
    pub(crate) fn evict(&self) -> io::Result<()> {
        // The intake comes last, for a message so large that there is no room to shelve it.
        let largest = self
            .status()
            .waiting
            .into_iter()
            .max_by_key(|(lane, (readings, _))| (*lane != Lane::Intake, *readings));
        let Some((lane, _)) = largest else { return Ok(()) };
        // Receipts that moved the cursor meanwhile would make the work void, again and again.
        self.lanes.lock().evicting = Some(lane.clone());
        let evicted = self.evict_from(lane);
        self.lanes.lock().evicting = None;
        evicted
    }

    fn evict_from(&self, lane: Lane) -> io::Result<()> {
        let stretch = self.survey(lane)?;
        let [quiet, newest_of_quiet, newest_of_chatty] = self.survivors(&stretch)?;
        // Keeping nearly all would free nothing, and hold up intake for good.
        let most = (stretch.bytes / 4 * 3)
            .min((self.max_bytes - CHECKPOINTS_BYTES).saturating_sub(self.bytes()) as usize);
        let choices =
            [[&quiet[..], &newest_of_chatty], [&newest_of_quiet, &newest_of_chatty], [&newest_of_quiet, &[]]];
        let fits = |choice: &[&[Record]; 2]| {
            choice.iter().copied().flatten().map(|record| record.payload.len()).sum::<usize>() <= most
        };
        let kept = choices.into_iter().find(fits).unwrap_or_default().concat();
        self.change(|lanes| {
            lanes.evict(&stretch.span, stretch.readings.values().sum(), kept)?;
            // They are dropped unanswered, so their devices send again.
            self.waiters.lock().settle(&stretch.span, &[], &[]);
            Ok(())
        })
    }

    fn survey(&self, lane: Lane) -> io::Result<Stretch> {
        let mut reader = self.reader(&lane)?;
        let span = Parcel::empty(lane, reader.position());
        let mut stretch = Stretch { span, bytes: 0, since: Timestamp::NEVER, readings: HashMap::default() };
        while (stretch.bytes as u64) < self.segment_bytes() {
            let parcel = self.read(stretch.span.lane.clone(), &mut reader, 1)?;
            if parcel.start == parcel.end {
                break;
            }
            (stretch.bytes, stretch.span.end) = (stretch.bytes + parcel.bytes(), parcel.end);
            stretch.span.lost.extend(parcel.lost);
            for part in parcel.parts {
                stretch.since = stretch.since.min(part.since);
                for held in decode(&part)?.devices {
                    *stretch.readings.entry(held.device.clone()).or_default() += held.count() as u64;
                }
            }
        }
        Ok(stretch)
    }

    /// The records of all that the quiet devices have, of their newest values, and of the others' newest values.
    fn survivors(&self, Stretch { span, since, readings, .. }: &Stretch) -> io::Result<[Vec<Record>; 3]> {
        let allowance = readings.values().sum::<u64>() / (2 * readings.len() as u64).max(1);
        let (mut kept, mut gathered_bytes) = (<[Kept; 3]>::default(), 0);
        let [quiet, newest_of_quiet, newest_of_chatty] = &mut kept;
        let (mut reader, mut position) = (self.reader_from(&span.lane, span.start)?, span.start);
        while position < span.end {
            let parcel = self.read(span.lane.clone(), &mut reader, 1)?;
            position = if parcel.start == parcel.end { span.end } else { parcel.end };
            for part in parcel.parts {
                let (source, mut chatty) = (part.source(), decode(&part)?);
                let devices = chatty.devices.extract_if(.., |held| {
                    readings.get(&held.device).is_none_or(|&count| count <= allowance)
                });
                let spared = Readings { devices: devices.collect() };
                gathered_bytes += spared.size();
                newest_of_chatty.open.entry(source.clone()).or_default().keep_newest_of(&chatty);
                newest_of_quiet.open.entry(source.clone()).or_default().keep_newest_of(&spared);
                quiet.open.entry(source).or_default().extend(spared);
            }
            if gathered_bytes >= GATHERED_READINGS * size_of::<Cell>() {
                quiet.seal(*since);
                gathered_bytes = 0;
            }
        }
        Ok(kept.map(|mut kept| {
            kept.seal(*since);
            kept.records
        }))
    }
}

impl Kept {
    fn seal(&mut self, since: Timestamp) {
        for (source, readings) in std::mem::take(&mut self.open) {
            let runs =
                readings.finish().into_runs(RECORD_READINGS).into_iter().flat_map(Readings::into_pieces);
            self.records.extend(runs.map(|run| Part::of(source.clone(), run, since).record(since, "")));
        }
    }
}

fn decode(part: &Part) -> io::Result<Readings> {
    Ok(Block::decode(part.write.block.clone())?.into_readings())
}
