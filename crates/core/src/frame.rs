//! What firmware and a gateway say to each other, as MQTT payloads.
//!
//! ```text
//! frame    version (1) | postcard: clock, level?, TTL?, schema | samples | CRC-32C (LE)
//! schema   for each metric, postcard: name, kind
//! sample   postcard: milliseconds since the sample before, or since boot | values
//! values   postcard: a bit for each metric that has a value, then each of those as an integer
//! time     version (1) | postcard: Unix microseconds? | CRC-32C (LE)
//! ```
//!
//! The checksums are for links with no TLS, such as a serial line.

use serde::{Deserialize, Serialize};

use crate::{Consistency, Timestamp, Ttl, Value};

/// A frame's topic is this and then the device.
pub const FRAME_TOPIC: &str = "longhaul/frames/";
/// A gateway answers any message here with the time, on the same topic and before the ack.
pub const TIME_TOPIC: &str = "longhaul/time";
pub const MAX_METRICS: usize = 16;
pub const MAX_DECIMALS: u8 = 15;
/// What [`Values::put`] writes at most.
pub const MAX_VALUES_BYTES: usize = 3 + 10 * MAX_METRICS;
pub const MAX_TIME_BYTES: usize = 16;

const VERSION: u8 = 1;
const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("the frame is garbled: its checksum is wrong")]
    Garbled,
    #[error("the frame is of version {0}, which this release cannot read: upgrade it")]
    Version(u8),
    #[error("the frame is malformed")]
    Malformed,
}

/// One thing that a device measures. Its values travel as integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metric<'a> {
    pub name: &'a str,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Anything but 0 is true.
    Bool,
    Int,
    /// A float with this many decimals: with 2, the integer 2153 stands for 21.53.
    Decimal(u8),
}

/// Some of a schema's metrics at one instant, by their places in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Values {
    present: u16,
    raw: [i64; MAX_METRICS],
}

/// What milliseconds since boot count from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clock {
    BootedAt(Timestamp),
    /// This boot never learned the time.
    Untimed {
        boot: u32,
    },
}

/// `None` takes the gateway's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    pub consistency: Option<Consistency>,
    pub ttl: Option<Ttl>,
}

/// What a frame's samples have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head<'a> {
    pub clock: Clock,
    pub options: Options,
    pub schema: &'a [u8],
}

impl<'a> Metric<'a> {
    pub const fn bool(name: &'a str) -> Self {
        Self { name, kind: Kind::Bool }
    }

    pub const fn int(name: &'a str) -> Self {
        Self { name, kind: Kind::Int }
    }

    pub const fn decimal(name: &'a str, decimals: u8) -> Self {
        Self { name, kind: Kind::Decimal(decimals) }
    }

    /// `None` for a kind with too many decimals.
    pub fn value<T>(&self, raw: i64) -> Option<Value<T>> {
        match self.kind {
            Kind::Bool => Some(Value::Bool(raw != 0)),
            Kind::Int => Some(Value::Int(raw)),
            // Up to 15 digits both are exact, so the quotient is the float that the decimal text would be.
            Kind::Decimal(decimals @ ..=MAX_DECIMALS) => {
                Some(Value::Float(raw as f64 / 10i64.pow(decimals.into()) as f64))
            }
            Kind::Decimal(_) => None,
        }
    }
}

impl Values {
    pub fn new<const N: usize>(values: [Option<i64>; N]) -> Self {
        const { assert!(N <= MAX_METRICS, "a sample has 16 values at most") };
        let mut all = Self::default();
        for (place, value) in values.into_iter().enumerate() {
            all.present |= u16::from(value.is_some()) << place;
            all.raw[place] = value.unwrap_or(0);
        }
        all
    }

    /// A bit for each place that has a value.
    pub fn present(&self) -> u16 {
        self.present
    }

    pub fn get(&self, place: usize) -> Option<i64> {
        self.raw.get(place).copied().filter(|_| self.present >> place & 1 == 1)
    }

    /// Each value with its place.
    pub fn iter(&self) -> impl Iterator<Item = (usize, i64)> {
        (0..MAX_METRICS).filter_map(|place| Some((place, self.get(place)?)))
    }

    pub fn put(&self, out: &mut Writer<'_>) -> Option<()> {
        out.put(&self.present)?;
        self.iter().try_for_each(|(_, raw)| out.put(&raw))
    }

    pub fn take(input: &mut &[u8]) -> Option<Self> {
        let mut values = Self { present: take(input)?, ..Self::default() };
        for (place, raw) in values.raw.iter_mut().enumerate() {
            if values.present >> place & 1 == 1 {
                *raw = take(input)?;
            }
        }
        Some(values)
    }
}

impl Clock {
    /// `None` if no reading may have that time.
    pub fn time_at(self, uptime_ms: u64) -> Option<Timestamp> {
        match self {
            Self::BootedAt(boot) => {
                let micros = i64::try_from(uptime_ms).ok()?.checked_mul(1000)?;
                Some(boot.plus_micros(micros)).filter(|&time| crate::TimeRange::DATED.contains(time))
            }
            Self::Untimed { boot } => Some(crate::Untimed { boot, uptime_ms }.place()),
        }
    }
}

/// Fills a buffer from its start. What does not fit gives `None`.
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl<'a> Writer<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, len: 0 }
    }

    pub fn put(&mut self, value: &impl Serialize) -> Option<()> {
        self.len += postcard::to_slice(value, self.buffer.get_mut(self.len..)?).ok()?.len();
        Some(())
    }

    pub fn put_bytes(&mut self, bytes: &[u8]) -> Option<()> {
        self.buffer.get_mut(self.len..self.len + bytes.len())?.copy_from_slice(bytes);
        self.len += bytes.len();
        Some(())
    }

    pub fn finish(self) -> &'a [u8] {
        &self.buffer[..self.len]
    }

    fn seal(mut self) -> Option<&'a [u8]> {
        self.put_bytes(&checksum(&self.buffer[..self.len]).to_le_bytes())?;
        Some(self.finish())
    }
}

/// Takes a postcard value off the front.
pub fn take<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Option<T> {
    let value;
    (value, *input) = postcard::take_from_bytes(input).ok()?;
    Some(value)
}

pub fn checksum(bytes: &[u8]) -> u32 {
    static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);
    CRC.checksum(bytes)
}

pub struct FrameWriter<'a> {
    out: Writer<'a>,
    uptime_ms: u64,
}

impl<'a> FrameWriter<'a> {
    pub fn new(buffer: &'a mut [u8], head: &Head<'_>) -> Option<Self> {
        let mut out = Writer::new(buffer);
        out.put(&(VERSION, head))?;
        Some(Self { out, uptime_ms: 0 })
    }

    /// Adds what [`Values::put`] wrote. If it does not fit, or is older than the last, the frame is unchanged.
    pub fn push(&mut self, uptime_ms: u64, values: &[u8]) -> Option<()> {
        const MOST_STEP_BYTES: usize = 10;
        (self.out.len + MOST_STEP_BYTES + values.len() + CHECKSUM_BYTES <= self.out.buffer.len())
            .then_some(())?;
        self.out.put(&uptime_ms.checked_sub(self.uptime_ms)?)?;
        self.uptime_ms = uptime_ms;
        self.out.put_bytes(values)
    }

    pub fn finish(self) -> Option<&'a [u8]> {
        self.out.seal()
    }
}

/// Yields each sample's milliseconds since boot, and its values.
pub struct FrameReader<'a> {
    pub head: Head<'a>,
    samples: &'a [u8],
    uptime_ms: u64,
}

impl<'a> FrameReader<'a> {
    pub fn new(frame: &'a [u8]) -> Result<Self, FrameError> {
        let mut samples = unseal(frame)?;
        Ok(Self { head: take(&mut samples).ok_or(FrameError::Malformed)?, samples, uptime_ms: 0 })
    }
}

impl Iterator for FrameReader<'_> {
    type Item = Result<(u64, Values), FrameError>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut rest = Some(core::mem::take(&mut self.samples)).filter(|rest| !rest.is_empty())?;
        let mut read = || {
            self.uptime_ms = self.uptime_ms.checked_add(take(&mut rest)?)?;
            let values = Values::take(&mut rest)?;
            self.samples = rest;
            Some((self.uptime_ms, values))
        };
        Some(read().ok_or(FrameError::Malformed))
    }
}

/// A gateway that is unsure of the time answers `None`.
pub fn write_time(time: Option<Timestamp>, buffer: &mut [u8; MAX_TIME_BYTES]) -> &[u8] {
    let mut out = Writer::new(buffer);
    out.put(&(VERSION, time)).and_then(|()| out.seal()).expect("any time fits")
}

pub fn read_time(answer: &[u8]) -> Result<Option<Timestamp>, FrameError> {
    take(&mut unseal(answer)?).ok_or(FrameError::Malformed)
}

fn unseal(sealed: &[u8]) -> Result<&[u8], FrameError> {
    let (body, stored) = sealed.split_last_chunk().ok_or(FrameError::Garbled)?;
    match body.split_first().filter(|_| checksum(body) == u32::from_le_bytes(*stored)) {
        Some((&VERSION, rest)) => Ok(rest),
        Some((&other, _)) => Err(FrameError::Version(other)),
        None => Err(FrameError::Garbled),
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn golden_frame_and_time() {
        let (mut schema, mut frame) = ([0; 32], [0; 99]);
        let mut out = Writer::new(&mut schema);
        [Metric::decimal("t", 2), Metric::int("n"), Metric::bool("on")]
            .iter()
            .for_each(|metric| out.put(metric).unwrap());
        let options =
            Options { consistency: Some(Consistency::All), ttl: Some(Ttl::from_seconds(90).unwrap()) };
        let head = Head { clock: Clock::BootedAt(Timestamp::from_micros(5)), options, schema: out.finish() };
        let samples = [(300, Values::new([Some(2153), None, Some(1)])), (301, Values::new([None, Some(-2)]))];
        let mut writer = FrameWriter::new(&mut frame, &head).unwrap();
        for (uptime_ms, values) in samples {
            let mut bytes = [0; MAX_VALUES_BYTES];
            let mut out = Writer::new(&mut bytes);
            values.put(&mut out).unwrap();
            writer.push(uptime_ms, out.finish()).unwrap();
        }
        let frame = writer.finish().unwrap();
        assert_eq!(hex::encode(frame), "01000a0108015a0b01740202016e01026f6e00ac0205d22102010203b212e4f2");
        let reader = FrameReader::new(frame).unwrap();
        assert_eq!(reader.head, head);
        assert_eq!(Vec::from_iter(reader), samples.map(Ok));

        assert_eq!(hex::encode(write_time(Some(Timestamp::from_micros(5)), &mut [0; 16])), "01010a4b8165bd");
        for time in [None, Some(Timestamp::NEVER)] {
            assert_eq!(read_time(write_time(time, &mut [0; 16])), Ok(time));
        }
    }

    #[test]
    fn a_decimal_is_the_float_that_its_text_would_be() {
        for raw in (-2_000_000_000..2_000_000_000).step_by(999_983) {
            for decimals in 0..=MAX_DECIMALS {
                let text = alloc::format!("{raw}e-{decimals}");
                assert_eq!(
                    Metric::decimal("x", decimals).value::<()>(raw),
                    Some(Value::Float(text.parse().unwrap()))
                );
            }
        }
    }
}
