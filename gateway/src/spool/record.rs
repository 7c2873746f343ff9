//! A record of the intake log: messages in their order of arrival, cheap to append to.
//!
//! ```text
//! version (1) | first stamp (i64 LE) | last stamp (i64 LE) | entries, each as postcard
//! ```
//!
//! A reading takes its target, device and time from the entries before it. Each target entry after the
//! first raises the stamp by one, so that of two writes with different options the later still wins.

use std::collections::BTreeMap;

use foldhash::HashMap;
use longhaul_codec::wire::{put, take, take_version};
use longhaul_codec::{DecodeError, MetricKey, Readings, ReadingsBuilder};
use longhaul_core::{
    Cell, Consistency, HybridClock, KeyspaceName, Stamp, Terms, Text, TimeRange, Timestamp, Ttl, Value,
};
use longhaul_log::Record;
use serde::{Deserialize, Serialize};

use super::timeline::{Dating, Guess, RawStamp};
use super::{Source, Target};

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 17;

#[derive(Serialize, Deserialize)]
enum Entry<'a> {
    /// A value of the metric with this number.
    Reading(u32, Value<&'a str>),
    /// Microseconds since the time before.
    Time(i64),
    Device(&'a str),
    /// Names the next metric number.
    Metric(&'a str),
    Target(&'a str, Consistency, Option<Ttl>),
    Note(#[serde(borrow)] Note<'a>),
    /// What the record's stamps and times of arrival rest on, if the time was not known.
    Guess(Guess),
    /// Under a guess, whether the times from here on are times of arrival.
    OnArrival(bool),
}

/// What must be durable together with the readings around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Note<'a> {
    /// A session that outlives its connection has begun, with no packet ids held.
    Opened {
        client: &'a str,
    },
    Closed {
        client: &'a str,
    },
    /// A QoS 2 message has been taken, and awaits its PUBREL.
    Held {
        client: &'a str,
        packet_id: u16,
        digest: u64,
    },
    Released {
        client: &'a str,
        packet_id: u16,
    },
    Unreadable {
        time: Timestamp,
        topic: &'a str,
        reason: &'a str,
        payload: &'a [u8],
    },
    /// An unreadable message that is only counted.
    Unlisted,
}

#[derive(Default)]
pub(crate) struct RecordWriter {
    bytes: Vec<u8>,
    count: u32,
    targets: u32,
    target: Option<(Target, Option<Ttl>)>,
    device: String,
    time: Timestamp,
    metrics: Vec<Box<str>>,
    metric_numbers: HashMap<Box<str>, u32>,
    /// Messages tend to repeat the metrics of the one before, in order.
    row_start: usize,
    dating: Option<Dating>,
}

impl RecordWriter {
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn push_note(&mut self, note: Note<'_>) {
        self.put(&Entry::Note(note));
    }

    /// Marks the rows from here on. A record has one guess for all its rows, or none.
    pub(crate) fn push_dating(&mut self, dating: Dating) {
        let before = self.dating.replace(dating);
        if before.is_none() {
            self.put(&Entry::Guess(dating.guess));
        }
        if before.is_some_and(|before| before.on_arrival) != dating.on_arrival {
            self.put(&Entry::OnArrival(dating.on_arrival));
        }
    }

    pub(crate) fn push_row<'a>(
        &mut self,
        (keyspace, level, ttl): (&KeyspaceName, Consistency, Option<Ttl>),
        device: &str,
        time: Timestamp,
        readings: impl Iterator<Item = (&'a str, Value<&'a str>)>,
    ) {
        if self
            .target
            .as_ref()
            .is_none_or(|(held, held_ttl)| (&held.keyspace, held.level, *held_ttl) != (keyspace, level, ttl))
        {
            self.put(&Entry::Target(keyspace, level, ttl));
            self.target = Some((Target { keyspace: keyspace.clone(), level }, ttl));
            self.targets += 1;
        }
        if !is_same(&self.device, device) {
            self.put(&Entry::Device(device));
            device.clone_into(&mut self.device);
        }
        self.put(&Entry::Time(time.micros() - self.time.micros()));
        self.time = time;
        let mut expected = self.row_start;
        for (index, (metric, value)) in readings.enumerate() {
            let number = if self.metrics.get(expected).is_some_and(|name| is_same(name, metric)) {
                expected
            } else {
                self.number_of(metric)
            };
            if index == 0 {
                self.row_start = number;
            }
            expected = number + 1;
            self.put(&Entry::Reading(number as u32, value));
            self.count += 1;
        }
    }

    /// Fixes the stamps, and leaves the writer empty. `None` if it was empty already.
    pub(crate) fn seal(&mut self, clock: &mut HybridClock, now: Timestamp) -> Option<Record> {
        let Self { mut bytes, count, targets, .. } = std::mem::take(self);
        let header = bytes.get_mut(..HEADER_BYTES)?;
        header[1..9].copy_from_slice(&clock.take(targets, now).0.micros().to_le_bytes());
        header[9..].copy_from_slice(&clock.last().0.micros().to_le_bytes());
        Some(Record { count, payload: bytes })
    }

    fn number_of(&mut self, metric: &str) -> usize {
        if let Some(&number) = self.metric_numbers.get(metric) {
            return number as usize;
        }
        self.put(&Entry::Metric(metric));
        self.metric_numbers.insert(metric.into(), self.metrics.len() as u32);
        self.metrics.push(metric.into());
        self.metrics.len() - 1
    }

    #[inline(always)]
    fn put(&mut self, entry: &Entry<'_>) {
        if self.bytes.is_empty() {
            self.bytes.resize(HEADER_BYTES, VERSION);
        }
        put(&mut self.bytes, entry);
    }
}

/// For names, which are so short that calling `memcmp` costs more than comparing.
#[inline]
fn is_same(one: &str, other: &str) -> bool {
    one.len() == other.len() && one.bytes().zip(other.bytes()).all(|(one, other)| one == other)
}

/// The record's first and last stamp.
fn take_stamps(payload: &mut &[u8]) -> Result<[Stamp; 2], DecodeError> {
    take_version(payload, VERSION)?;
    Ok(take::<[[u8; 8]; 2]>(payload)?.map(|bytes| Stamp(Timestamp::from_micros(i64::from_le_bytes(bytes)))))
}

/// The stamp of the record's last reading, if it has any.
pub(crate) fn last_stamp(mut payload: &[u8]) -> Result<Option<RawStamp>, DecodeError> {
    let [_, last] = take_stamps(&mut payload)?;
    while !payload.is_empty() {
        match take(&mut payload)? {
            Entry::Guess(guess) => return Ok(Some((last, Some(guess)))),
            Entry::Reading(..) => return Ok(Some((last, None))),
            _ => {}
        }
    }
    Ok(None)
}

/// Gathers records' readings by source.
#[derive(Default)]
pub(crate) struct Unpacker {
    builders: BTreeMap<Source, ReadingsBuilder>,
    keeps_only_latest: bool,
}

impl Unpacker {
    pub(crate) fn for_latest() -> Self {
        Self { keeps_only_latest: true, ..Self::default() }
    }

    pub(crate) fn add<'a>(
        &mut self,
        mut payload: &'a [u8],
        mut on_note: impl FnMut(Note<'a>),
    ) -> Result<(), DecodeError> {
        const OUT_OF_PLACE: DecodeError = DecodeError::Malformed("a spool entry is out of place");
        let [mut next_stamp, _] = take_stamps(&mut payload)?;
        let (mut stamp, mut terms, mut target, mut dating) =
            (next_stamp, Terms::default(), None, None::<Dating>);
        let (mut time, mut device_name, mut device) = (Timestamp::default(), "", None);
        // A key holds for one builder, so each is kept with the turn of the builder that it is for.
        let (mut builder, mut turn) = (None::<&mut ReadingsBuilder>, 0);
        let mut metrics: Vec<(&str, Option<(u32, MetricKey)>)> = Vec::new();
        while !payload.is_empty() {
            match take(&mut payload)? {
                Entry::Reading(number, value) => {
                    if builder.is_none() {
                        builder = Some(
                            self.builders.entry((target.clone().ok_or(OUT_OF_PLACE)?, dating)).or_default(),
                        );
                        (turn, device) = (turn + 1, None);
                    }
                    let builder = builder.as_deref_mut().ok_or(OUT_OF_PLACE)?;
                    let device = match device {
                        Some(key) => key,
                        None => *device.insert(builder.device(device_name).map_err(|_| OUT_OF_PLACE)?),
                    };
                    let metric = match metrics.get_mut(number as usize).ok_or(OUT_OF_PLACE)? {
                        (_, Some((valid_for, key))) if *valid_for == turn => *key,
                        (name, key) => key.insert((turn, builder.metric(name).map_err(|_| OUT_OF_PLACE)?)).1,
                    };
                    let cell = Cell { time, stamp, terms, value: value.map_text(|&text| Text::from(text)) };
                    if !self.keeps_only_latest {
                        builder.push(device, metric, cell);
                    } else if may_be_latest(&cell, dating.is_some_and(|dating| !dating.guess.is_plausible)) {
                        builder.keep_newest(device, metric, cell);
                    }
                }
                Entry::Time(step) => time = time.plus_micros(step),
                Entry::Device(name) => (device_name, device) = (name, None),
                Entry::Metric(name) => metrics.push((name, None)),
                Entry::Target(keyspace, level, ttl) => {
                    target = Some(Target { keyspace: keyspace.parse().map_err(|_| OUT_OF_PLACE)?, level });
                    (stamp, next_stamp, terms, builder) =
                        (next_stamp, next_stamp.next(), Terms::asking(ttl), None);
                }
                Entry::Note(note) => on_note(note),
                Entry::Guess(guess) => (dating, builder) = (Some(Dating { guess, on_arrival: false }), None),
                Entry::OnArrival(on_arrival) => {
                    (dating.as_mut().ok_or(OUT_OF_PLACE)?.on_arrival, builder) = (on_arrival, None)
                }
            }
        }
        Ok(())
    }

    pub(crate) fn series(&self) -> usize {
        self.builders.values().map(ReadingsBuilder::series_count).sum()
    }

    pub(crate) fn sources(&self) -> usize {
        self.builders.len()
    }

    pub(crate) fn finish(self) -> impl Iterator<Item = (Source, Readings)> {
        self.builders.into_iter().map(|(source, builder)| (source, builder.finish()))
    }
}

/// A reading dated far ahead of the gateway's clock when it came does not become latest, unless that clock is the suspect.
pub(crate) fn may_be_latest(cell: &Cell, is_stamp_doubtful: bool) -> bool {
    if is_stamp_doubtful {
        TimeRange::DATED.contains(cell.time)
    } else {
        !cell.time.is_far_ahead_of(cell.stamp.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spool::timeline::Timeline;

    const NOTE: Note<'_> = Note::Held { client: "c", packet_id: 7, digest: 9 };

    fn sample() -> Record {
        let (mut writer, keyspace, at) =
            (RecordWriter::default(), KeyspaceName::default(), Timestamp::from_micros);
        writer.push_row(
            (&keyspace, Consistency::One, None),
            "a",
            at(5),
            [("x", Value::Int(9)), ("y", Value::Text("on"))].into_iter(),
        );
        writer.push_note(NOTE);
        writer.push_row(
            (&keyspace, Consistency::Two, "1m".parse().ok()),
            "a",
            at(5),
            [("x", Value::Float(0.5))].into_iter(),
        );
        writer.seal(&mut HybridClock::default(), at(100)).unwrap()
    }

    #[test]
    fn golden_record() {
        let Record { count, payload } = sample();
        assert_eq!(
            hex::encode(&payload),
            "\
        0164000000000000006500000000000000040764656661756c740100020161010a03017800000112030179000103026f\
        6e050201630709040764656661756c7402013c0100000000000000000000e03f"
        );
        let (mut unpacker, mut notes) = (Unpacker::default(), 0);
        unpacker.add(&payload, |note| notes += usize::from(note == NOTE)).unwrap();
        let mut found = Vec::new();
        for ((target, _), readings) in unpacker.finish() {
            found.extend(
                readings.cells().map(|cell| (target.level, cell.stamp.0.micros(), cell.value.clone())),
            );
        }
        let (one, two) = (Consistency::One, Consistency::Two);
        assert_eq!(
            found,
            [(one, 100, Value::Int(9)), (one, 100, Value::Text("on".into())), (two, 101, Value::Float(0.5))]
        );
        assert_eq!((count, notes), (3, 1));
    }

    #[test]
    fn golden_record_under_a_guess() {
        let guess = Timeline::default().begin(7, Timestamp::from_micros(3), 0, RawStamp::default());
        let (mut writer, target) =
            (RecordWriter::default(), (&KeyspaceName::default(), Consistency::One, None));
        for (value, on_arrival) in [(1, true), (2, false), (3, true)] {
            writer.push_dating(Dating { guess, on_arrival });
            writer.push_row(
                target,
                "a",
                Timestamp::from_micros(value),
                [("x", Value::Int(value))].into_iter(),
            );
        }
        let payload = writer.seal(&mut HybridClock::default(), Timestamp::default()).unwrap().payload;
        assert_eq!(
            hex::encode(&payload[HEADER_BYTES..]),
            "06010706000701040764656661756c74010002016101020301780000010207000102000001040701010200000106"
        );
        let mut unpacker = Unpacker::default();
        unpacker.add(&payload, |_| ()).unwrap();
        let found =
            Vec::from_iter(unpacker.finish().map(|((_, dating), readings)| (dating, readings.count())));
        assert_eq!(
            found,
            [(false, 1), (true, 2)].map(|(on_arrival, count)| (Some(Dating { guess, on_arrival }), count))
        );
    }

    #[test]
    fn a_mangled_record_never_panics() {
        let mangled = (0..sample().payload.len() * 256).filter(|change| {
            let mut payload = sample().payload;
            payload[change / 256] = *change as u8;
            Unpacker::default().add(&payload, |_| ()).is_err()
        });
        assert!(mangled.count() > 5000);
    }
}
