//! An engine monitor: OBD-II on a CAN bus, and a GPS receiver that speaks NMEA 0183.

#![no_std]

#[cfg(test)]
extern crate std;

mod nmea;
mod obd;
pub mod simulated;

use embassy_time::{Duration, Instant, Timer};
use embedded_can::Frame;
use embedded_can::nb::Can;
use embedded_io_async::Read;
use longhaul_sensor::{Metric, Sample, Sensor};

use nmea::{Position, Sentence, Sentences};
pub use obd::Addressing;
use obd::{Answer, Parameter};

/// ISO 15765-4 gives a control unit 50 ms to answer. Pauses are counted, and not time, since a flash erase or
/// a handshake may hold up the executor for longer than that.
const MOST_PAUSES: u32 = 100;
const POLL_PAUSE: Duration = Duration::from_millis(1);
const FAILURE_PAUSE: Duration = Duration::from_millis(100);
/// An older position is not where the truck is now.
const POSITION_AGE: Duration = Duration::from_secs(2);

pub struct Engine<C, G> {
    can: C,
    addressing: Addressing,
    gps: G,
    sentences: Sentences,
    position: Option<(Position, Instant)>,
    garbled: u32,
}

impl<C: Can, G: Read> Engine<C, G> {
    /// `gps` must buffer what comes while the bus is asked, and lose nothing when a read is dropped.
    pub fn new(can: C, addressing: Addressing, gps: G) -> Self {
        Self { can, addressing, gps, sentences: Sentences::new(), position: None, garbled: 0 }
    }

    /// `None` if the ignition is off, or the vehicle lacks this parameter.
    async fn ask(&mut self, parameter: Parameter) -> Option<i64> {
        let (mut request, mut pauses) =
            (C::Frame::new(self.addressing.request_id(), &parameter.request()), 0);
        while pauses < MOST_PAUSES {
            match self.can.receive() {
                // What came before the request answers an earlier one.
                Ok(_) if request.is_some() => {}
                Ok(frame) => match parameter.read(frame.id(), frame.data()) {
                    Answer::Value(value) => return Some(value),
                    Answer::Garbled => self.count_garbled(),
                    Answer::Other => {}
                },
                Err(nb::Error::WouldBlock) => {
                    request.take_if(|frame| self.can.transmit(frame).is_ok());
                    Timer::after(POLL_PAUSE).await;
                    pauses += 1;
                }
                Err(nb::Error::Other(_)) => {
                    self.count_garbled();
                    break;
                }
            }
        }
        None
    }

    fn count_garbled(&mut self) {
        self.garbled = self.garbled.saturating_add(1);
    }
}

impl<C: Can, G: Read> Sensor for Engine<C, G> {
    const METRICS: &'static [Metric<'static>] = &[
        Metric::int("rpm"),
        Metric::int("speed"),
        Metric::int("coolant"),
        Metric::decimal("load", 1),
        Metric::decimal("fuel", 1),
        Metric::decimal("lat", nmea::DECIMALS),
        Metric::decimal("lon", nmea::DECIMALS),
    ];

    async fn read(&mut self) -> Sample {
        let position =
            self.position.filter(|(_, at)| at.elapsed() <= POSITION_AGE).map(|(position, _)| position);
        let mut values = [
            None,
            None,
            None,
            None,
            None,
            position.map(|at| at.lat.into()),
            position.map(|at| at.lon.into()),
        ];
        for (value, parameter) in values.iter_mut().zip(Parameter::ALL) {
            *value = self.ask(parameter).await;
        }
        Sample { garbled: core::mem::take(&mut self.garbled), ..Sample::new(values) }
    }

    async fn idle(&mut self) {
        let mut bytes = [0; 32];
        loop {
            let Ok(len @ 1..) = self.gps.read(&mut bytes).await else {
                // A line that is broken fails at once, and must not starve the link.
                self.count_garbled();
                Timer::after(FAILURE_PAUSE).await;
                continue;
            };
            for &byte in &bytes[..len] {
                match self.sentences.push(byte) {
                    Some(Sentence::Fix(position)) => {
                        self.position = position.map(|position| (position, Instant::now()))
                    }
                    Some(Sentence::Garbled) => self.count_garbled(),
                    Some(Sentence::Other) | None => {}
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use embassy_time::with_timeout;

    use super::simulated::Truck;
    use super::*;

    #[tokio::test]
    async fn it_reports_what_the_truck_says_and_counts_what_is_garbled() {
        let truck = Truck::new(-33_868_800, -151_209_300);
        let mut engine = Engine::new(&truck, Addressing::Standard, &truck);
        assert_eq!(engine.read().await.values.present(), 0b1_1111, "there is no position yet");
        while engine.position.is_none() {
            let _ = with_timeout(POLL_PAUSE, engine.idle()).await;
        }
        let Sample { values, garbled, .. } = engine.read().await;
        assert_eq!((values.present(), garbled), (0x7F, 0));
        assert!(
            values.get(5).unwrap().abs_diff(-33_868_800) < 2000
                && values.get(6).unwrap().abs_diff(-151_209_300) < 2000
        );

        truck.is_garbled.set(true);
        let Sample { values, garbled, .. } = engine.read().await;
        assert_eq!((values.present() & 0b1_1111, garbled), (0, 5));
    }
}
