//! Firmware's frames.

use longhaul_core::frame::{FrameError, FrameReader, Head, MAX_METRICS, Metric, take};

use crate::reader::Reader;
use crate::{PayloadError, WriteOptions};

pub(crate) fn read(reader: &mut Reader<'_>, payload: &[u8]) -> Result<(), PayloadError> {
    reader.name_device(|_| None)?;
    let (message, defaults) = (&mut *reader.message, reader.options);
    let frame = FrameReader::new(payload)?;
    let Head { clock, options, mut schema } = frame.head;
    let options = WriteOptions {
        consistency: options.consistency.unwrap_or(defaults.consistency),
        ttl: options.ttl.or(defaults.ttl),
        ..defaults
    };
    let mut metrics = [None::<Metric<'_>>; MAX_METRICS];
    for metric in &mut metrics {
        if !schema.is_empty() {
            *metric = Some(take(&mut schema).ok_or(FrameError::Malformed)?);
        }
    }
    if !schema.is_empty() {
        return Err(PayloadError::OverLimit(MAX_METRICS, "metrics in a frame"));
    }
    for sample in frame {
        let (uptime_ms, values) = sample?;
        let time = clock.time_at(uptime_ms).ok_or(FrameError::Malformed)?;
        for (place, raw) in values.iter() {
            let metric = metrics[place].ok_or(FrameError::Malformed)?;
            let value = metric.value(raw).ok_or(FrameError::Malformed)?;
            if reader.route.fields.wants(metric.name) {
                message.push_field(metric.name, Ok(value))?;
            }
        }
        message.end_row(Some(time), options);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use longhaul_core::frame::checksum;
    use longhaul_core::{Consistency, Value};

    use super::*;
    use crate::{Message, Routes};

    fn read(routes: &Routes, frame: &[u8], message: &mut Message) -> Result<(), PayloadError> {
        routes.find("longhaul/frames/d").unwrap().read(frame, None, WriteOptions::default(), message)
    }

    const FRAME: &str = "01000a0108015a0b01740202016e01026f6e00ac0205d22102010203b212e4f2";

    #[test]
    fn a_frame_brings_its_own_times_level_and_ttl() {
        let mut message = Message::default();
        read(&Routes::default(), &hex::decode(FRAME).unwrap(), &mut message).unwrap();
        let rows = message
            .rows()
            .iter()
            .map(|row| (row.time.unwrap().micros(), Vec::from_iter(message.readings(row))));
        assert_eq!(
            Vec::from_iter(rows),
            [
                (300_005, vec![("t", Value::Float(21.53)), ("on", Value::Bool(true))]),
                (301_005, vec![("n", Value::Int(-2))])
            ]
        );
        let options = message.rows()[0].options;
        assert_eq!((options.consistency, options.ttl), (Consistency::All, "90s".parse().ok()));
    }

    #[test]
    fn a_garbled_frame_gives_nothing_and_a_forged_one_never_panics() {
        let (sound, mut message, mut random) =
            (hex::decode(FRAME).unwrap(), Message::default(), fastrand::Rng::with_seed(1));
        let (routes, mut outcomes) = (Routes::default(), [0; 2]);
        for _ in 0..100_000 {
            let mut frame = sound.clone();
            for _ in 0..random.u8(1..4) {
                let place = random.usize(..frame.len());
                frame.splice(
                    place..place + random.usize(..2),
                    vec![random.u8(..); random.usize(..12) / 5 * random.usize(1..6)],
                );
            }
            if frame != sound {
                assert_eq!(read(&routes, &frame, &mut message), Err(FrameError::Garbled.into()));
            }
            frame.truncate(frame.len() - 4);
            frame.extend(checksum(&frame).to_le_bytes());
            let is_read = read(&routes, &frame, &mut message).is_ok();
            assert!(is_read || message.reading_count() == 0);
            outcomes[usize::from(is_read)] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
    }
}
