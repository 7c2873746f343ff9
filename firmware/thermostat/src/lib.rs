//! A thermostat: a Sensirion SHT4x on I²C, and a relay for the heating.

#![no_std]

pub mod simulated;

use core::cell::Cell;

use embassy_time::Delay;
use embedded_hal::digital::OutputPin;
use embedded_hal_async::i2c::I2c;
use longhaul_sensor::{Metric, Sample, Sensor};
use sht4x::{Precision, Sht4xAsync};

/// The heating comes on this far below the set point and goes off this far above, in hundredths of a degree.
const HYSTERESIS: i32 = 25;

pub struct Thermostat<'a, I, R> {
    sensor: Sht4xAsync<I, Delay>,
    relay: R,
    set_point: &'a Cell<i32>,
    is_heating: bool,
}

impl<'a, I: I2c, R: OutputPin> Thermostat<'a, I, R> {
    /// The relay heats while its pin is high. The set point is in hundredths of a degree Celsius.
    pub fn new(i2c: I, relay: R, set_point: &'a Cell<i32>) -> Self {
        Self { sensor: Sht4xAsync::new(i2c), relay, set_point, is_heating: false }
    }
}

impl<I: I2c, R: OutputPin> Sensor for Thermostat<'_, I, R> {
    const METRICS: &'static [Metric<'static>] = &[
        Metric::decimal("temperature", 2),
        Metric::decimal("humidity", 1),
        Metric::decimal("set_point", 2),
        Metric::bool("heating"),
    ];

    async fn read(&mut self) -> Sample {
        let (measured, set_point) =
            (self.sensor.measure(Precision::High, &mut Delay).await.ok(), self.set_point.get());
        let temperature = measured.map(|measured| (measured.temperature_milli_celsius() + 5).div_euclid(10));
        // The sensor's formula runs past both ends.
        let humidity =
            measured.map(|measured| ((measured.humidity_milli_percent() + 50) / 100).clamp(0, 1000));
        let limit = set_point.saturating_add(if self.is_heating { HYSTERESIS } else { -HYSTERESIS });
        // Heating blind could overheat the room.
        self.is_heating = temperature.is_some_and(|temperature| temperature < limit);
        let heating = self.relay.set_state(self.is_heating.into()).ok().map(|()| self.is_heating.into());
        let values = [temperature, humidity, Some(set_point), heating];
        Sample { garbled: measured.is_none().into(), ..Sample::new(values.map(|value| value.map(i64::from))) }
    }
}

#[cfg(test)]
mod tests {
    use super::simulated::Room;
    use super::*;

    #[tokio::test]
    async fn it_holds_the_set_point_and_never_heats_blind() {
        let (room, set_point) = (Room::new(1900), Cell::new(1950));
        let mut thermostat = Thermostat::new(&room, &room, &set_point);
        let (mut switches, mut was_heating) = (0, 1);
        for _ in 0..80 {
            let Sample { values, garbled, .. } = thermostat.read().await;
            assert!(values.get(0).unwrap().abs_diff(room.temperature.get().into()) <= 1);
            assert!(
                (1890..1990).contains(&values.get(0).unwrap())
                    && (300..600).contains(&values.get(1).unwrap())
            );
            assert_eq!((values.get(2), garbled), (Some(1950), 0));
            switches += i64::from(values.get(3) != Some(was_heating));
            was_heating = values.get(3).unwrap();
        }
        assert!((2..8).contains(&switches), "{switches}");

        set_point.set(3000);
        assert_eq!(thermostat.read().await.values.get(3), Some(1));
        room.is_garbled.set(true);
        assert_eq!(
            thermostat.read().await,
            Sample { garbled: 1, ..Sample::new([None, None, Some(3000), Some(0)]) }
        );
    }
}
