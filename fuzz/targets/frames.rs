//! Firmware's frames and the answer with the time. The input gets a correct checksum, to reach the parser.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use longhaul_core::frame::{
    Clock, FrameError, FrameReader, FrameWriter, Head, MAX_METRICS, MAX_VALUES_BYTES, Metric, Options,
    Values, Writer, checksum, read_time, take, write_time,
};
use longhaul_core::{Consistency, MetricName, Timestamp, Ttl};
use longhaul_formats::WriteOptions;
use longhaul_fuzz::{BUILT_IN, Row, mutate, read_message};

type Sample = (u64, Values);

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let metrics = [Metric::decimal("t", 2), Metric::int("n"), Metric::bool("on")];
    let options = Options { consistency: Some(Consistency::All), ttl: Ttl::from_seconds(90).ok() };
    let samples =
        [(300, Values::new([Some(2153), None, Some(1)])), (301, Values::new([None, Some(i64::MIN)]))];
    let seed = |(clock, count)| {
        let mut schema = [0; 99];
        let mut out = Writer::new(&mut schema);
        metrics.iter().cycle().take(count).for_each(|metric| out.put(metric).expect("it fits"));
        let frame = write(&Head { clock, options, schema: out.finish() }, &samples);
        frame[..frame.len() - size_of::<u32>()].to_vec()
    };
    let booted = Clock::BootedAt(Timestamp::from_seconds(1_800_000_000));
    [(booted, 3), (Clock::Untimed { boot: 7 }, MAX_METRICS)].map(seed).into()
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    mutate(&SEEDS, data, size, max_size, random)
});

fuzz_target!(|body: &[u8]| {
    let mut frame = [body, &checksum(body).to_le_bytes()].concat();
    let read = read_message(&BUILT_IN, "longhaul/frames/d", &frame);
    let parsed = parse(&frame);
    assert_eq!(
        read.ok().map(|(rows, _)| rows),
        parsed.as_ref().ok().and_then(|(head, samples)| rows(head, samples))
    );
    if let Ok((head, samples)) = parsed {
        assert_eq!(parse(&write(&head, &samples)), Ok((head, samples)));
    }
    if let Ok(time) = read_time(&frame) {
        assert_eq!(read_time(write_time(time, &mut [0; _])), Ok(time));
    }

    let bit = checksum(body) as usize % (frame.len() * 8);
    frame[bit / 8] ^= 1 << (bit % 8);
    assert_eq!((parse(&frame), read_time(&frame)), (Err(FrameError::Garbled), Err(FrameError::Garbled)));
});

fn parse(frame: &[u8]) -> Result<(Head<'_>, Vec<Sample>), FrameError> {
    let reader = FrameReader::new(frame)?;
    Ok((reader.head, reader.collect::<Result<_, _>>()?))
}

fn write(head: &Head<'_>, samples: &[Sample]) -> Vec<u8> {
    let mut buffer = vec![0; 64 + head.schema.len() + samples.len() * (10 + MAX_VALUES_BYTES)];
    let mut writer = FrameWriter::new(&mut buffer, head).expect("the head fits");
    for (uptime_ms, values) in samples {
        let mut bytes = [0; MAX_VALUES_BYTES];
        let mut out = Writer::new(&mut bytes);
        values.put(&mut out).expect("any values fit");
        writer.push(*uptime_ms, out.finish()).expect("samples are in order");
    }
    writer.finish().expect("the checksum fits").to_vec()
}

/// What a gateway must make of the samples. `None` if it must refuse them all.
fn rows(head: &Head<'_>, samples: &[Sample]) -> Option<Vec<Row>> {
    let (mut schema, mut metrics, mut rows) = (head.schema, Vec::<Metric<'_>>::new(), Vec::new());
    while !schema.is_empty() {
        metrics.push(take(&mut schema)?);
    }
    let consistency = head.options.consistency.unwrap_or_default();
    let options = WriteOptions { consistency, ttl: head.options.ttl, ..WriteOptions::default() };
    for (uptime_ms, sample) in samples {
        let value = |(place, raw)| {
            metrics
                .get(place)
                .and_then(|metric: &Metric<'_>| Some((metric.name.to_owned(), metric.value(raw)?)))
        };
        let mut values: Vec<_> = sample.iter().map(value).collect::<Option<_>>()?;
        values.retain(|(name, _)| MetricName::check(name).is_ok());
        rows.push(Row { time: Some(head.clock.time_at(*uptime_ms)?), options, values });
    }
    rows.retain(|row| !row.values.is_empty());
    (metrics.len() <= MAX_METRICS).then_some(rows)
}
