//! The queue and the outbox against a model of a gateway.

mod damage;
mod flash;
mod limits;
mod power;
mod time;

use std::collections::BTreeMap;
use std::string::String;
use std::vec::Vec;

use longhaul_core::Untimed;
use longhaul_core::frame::{FrameReader, Options, Values, take};

use super::*;
use crate::outbox::{FRAME_BYTES, Message, Outbox};
use flash::{Flash, PAGE, Tear};

const METRICS: &[Metric<'static>] = &[Metric::int("id"), Metric::decimal("other", 1)];
const START: Timestamp = Timestamp::from_seconds(1_800_000_000);

/// A device, and the true time.
struct Board<const WORD: usize = 4> {
    queue: Queue<Flash<WORD>>,
    booted_at: Timestamp,
    uptime_ms: u64,
}

#[derive(Clone, Default)]
struct Gateway {
    is_unsure: bool,
    /// By metric and time, as a cluster holds them.
    readings: BTreeMap<(String, Timestamp), (i64, Options)>,
    /// Every `id`, in its order of arrival.
    arrivals: Vec<i64>,
    frame_bytes: Vec<usize>,
}

impl<const WORD: usize> Board<WORD> {
    fn new(pages: usize, when_full: WhenFull) -> Self {
        Self::boot(Flash::new(pages), METRICS, when_full, START)
    }

    fn boot(
        flash: Flash<WORD>,
        metrics: &'static [Metric<'static>],
        when_full: WhenFull,
        booted_at: Timestamp,
    ) -> Self {
        let region = 0..flash.bytes.len() as u32;
        Self { queue: Queue::open(flash, region, metrics, when_full).unwrap(), booted_at, uptime_ms: 0 }
    }

    fn reset(&mut self) {
        let flash = Flash { budget: usize::MAX, ..self.flash().clone() };
        *self =
            Self::boot(flash, self.queue.metrics, self.queue.when_full, self.now().plus_micros(7_000_001));
    }

    fn flash(&mut self) -> &mut Flash<WORD> {
        &mut self.queue.pages.flash
    }

    fn now(&self) -> Timestamp {
        self.booted_at.plus_micros(1000 * self.uptime_ms as i64)
    }

    /// Returns the true time of the sample.
    fn push(&mut self, id: i64) -> Result<Timestamp, Error> {
        self.uptime_ms += 10_000;
        self.queue
            .push(&Values::new([Some(id), Some(-id)]), Options::default(), self.uptime_ms)
            .map(|_| self.now())
    }

    fn push_all(&mut self, ids: Range<i64>) {
        ids.for_each(|id| _ = self.push(id).unwrap());
    }

    /// One connection, which ends when all is sent, the power goes, or the last of `messages` loses its ack.
    fn connect(&mut self, gateway: &mut Gateway, messages: usize) {
        let (mut outbox, mut frame) = (Outbox::new(), [0; FRAME_BYTES]);
        self.uptime_ms += 1;
        for count in 1..=messages {
            let Some(message) = outbox.next(&mut self.queue, self.uptime_ms, &mut frame).unwrap() else {
                return;
            };
            if self.flash().budget == 0 {
                return;
            } else if !matches!(message, Message::AskTime { .. }) {
                gateway.take(&frame[..message.bytes()]);
            }
            if count < messages {
                let time = (!gateway.is_unsure).then(|| self.now());
                outbox.acknowledged(&mut self.queue, message, time, self.uptime_ms).unwrap();
            }
        }
    }

    fn drain(&mut self, gateway: &mut Gateway) {
        self.connect(gateway, 10_000);
        // Damage is found on the way, and reported after a pause.
        self.connect(gateway, 10_000);
    }
}

impl Gateway {
    fn take(&mut self, frame: &[u8]) {
        let reader = FrameReader::new(frame).unwrap();
        let (head, mut schema) = (reader.head, reader.head.schema);
        let metrics = Vec::<Metric<'_>>::from_iter(core::iter::from_fn(|| take(&mut schema)));
        for (uptime_ms, values) in reader.map(Result::unwrap) {
            for (place, value) in values.iter() {
                let (name, time) = (metrics[place].name, head.clock.time_at(uptime_ms).unwrap());
                let before = self.readings.insert((name.into(), time), (value, head.options));
                assert!(
                    name.starts_with("longhaul.")
                        || before.is_none_or(|before| before == (value, head.options)),
                    "{before:?} is overwritten"
                );
                self.arrivals.extend((name == "id").then_some(value));
            }
        }
        self.frame_bytes.push(frame.len());
    }

    fn series(&self, metric: &str) -> Vec<(Timestamp, i64)> {
        self.readings
            .iter()
            .filter(|((name, _), _)| name == metric)
            .map(|((_, time), (value, _))| (*time, *value))
            .collect()
    }

    /// Sorted. One that is stored at two times is there twice.
    fn ids(&self) -> Vec<i64> {
        let mut ids = Vec::from_iter(self.series("id").into_iter().map(|(_, id)| id));
        ids.sort_unstable();
        ids
    }

    fn reported(&self, loss: &str) -> i64 {
        self.series(&std::format!("longhaul.{loss}")).last().map_or(0, |&(_, count)| count)
    }
}

#[test]
fn golden_page() {
    let mut board = <Board>::new(2, WhenFull::Refuse);
    board.push(1).unwrap();
    board.drain(&mut Gateway::default());
    board.push(2).unwrap();
    let golden = "0e010102696401056f7468657202017d6a6f7fff0f0001000000904e00000000000000009e284498\
                  050000030201e47babadffff170001018080c489e5c5b2060000914e0100000000000000782a7132\
                  080101000000000000a6a1c65dffffff0600914e0304035f7b6b0b";
    assert_eq!(hex::encode(&board.flash().bytes).trim_end_matches("ff"), golden);

    let (mut flash, mut gateway) = (Flash::<4>::new(2), Gateway::default());
    flash.bytes.splice(..golden.len() / 2, hex::decode(golden).unwrap());
    Board::boot(flash, METRICS, WhenFull::Refuse, START).drain(&mut gateway);
    assert_eq!(gateway.series("id"), [(START.plus_micros(20_002_000), 2)]);
}

#[test]
fn the_newest_value_of_each_metric_goes_first_and_the_rest_in_order() {
    let (mut board, mut gateway) = (<Board>::new(8, WhenFull::Refuse), Gateway::default());
    board.push_all(0..300);
    board.queue.push(&Values::new([None, Some(7)]), Options::default(), board.uptime_ms).unwrap();
    board.connect(&mut gateway, 2);
    assert_eq!(gateway.series("other"), [(board.now(), 7)]);
    board.drain(&mut gateway);
    assert_eq!(gateway.arrivals, Vec::from_iter([299].into_iter().chain(0..300)));
}

#[test]
fn each_sample_keeps_its_level_and_ttl_and_its_names_through_an_update() {
    let (mut board, mut gateway) = (<Board>::new(4, WhenFull::Refuse), Gateway::default());
    let urgent = Options { consistency: Some(longhaul_core::Consistency::All), ttl: "1d".parse().ok() };
    for (id, options) in [(1, Options::default()), (2, urgent), (3, Options::default())] {
        board.queue.push(&Values::new([Some(id)]), options, 0).unwrap();
    }
    const UPDATED: &[Metric<'static>] = &[Metric::int("new"), Metric::int("id")];
    let mut board = Board::boot(board.flash().clone(), UPDATED, WhenFull::Refuse, START);
    board.push(-4).unwrap();
    board.drain(&mut gateway);
    assert_eq!((gateway.ids(), gateway.series("new").len()), ([1, 2, 3, 4].into(), 1));
    assert_eq!(
        Vec::from_iter(gateway.readings.values().filter(|(_, options)| *options == urgent)),
        [&(2, urgent)]
    );
}

#[test]
fn a_reset_sends_nothing_again_and_all_pages_wear_alike() {
    let (mut board, mut gateway) = (<Board>::new(5, WhenFull::Refuse), Gateway::default());
    for id in 0..3000 {
        board.push(id).unwrap();
        board.drain(&mut gateway);
        if id % 7 == 0 {
            board.reset();
        }
    }
    assert_eq!(gateway.arrivals, Vec::from_iter(0..3000));
    let erases = &board.flash().erases;
    assert!(erases[4] > 10 && erases[0] - erases[4] <= 1, "{erases:?}");
}
