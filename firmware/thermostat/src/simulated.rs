//! A room with an SHT4x and a heater in it, for emulators and hosts. Each measurement is one step of time.

use core::cell::Cell;
use core::convert::Infallible;

use embedded_hal::digital::{self, OutputPin};
use embedded_hal_async::i2c::{self, ErrorKind, I2c, NoAcknowledgeSource, Operation};
use sensirion_i2c::crc8;

const ADDRESS: u8 = 0x44;

/// A reference to it is both the I²C bus and the relay's pin.
pub struct Room {
    /// In hundredths of a degree Celsius.
    pub temperature: Cell<i32>,
    /// Whether the bus flips a bit of each measurement.
    pub is_garbled: Cell<bool>,
    is_heated: Cell<bool>,
}

impl Room {
    pub fn new(temperature: i32) -> Self {
        Self { temperature: temperature.into(), is_garbled: false.into(), is_heated: false.into() }
    }

    fn measure(&self, answer: &mut [u8]) {
        self.temperature
            .update(|temperature| (temperature + if self.is_heated.get() { 4 } else { -3 }).clamp(0, 5000));
        let temperature = self.temperature.get();
        // In tenths of a percent. The same water is a smaller share of what warmer air can hold.
        let humidity = (1000 - temperature / 4).max(0);
        let ticks = [(temperature + 4500) * 65_535 / 17_500, (humidity + 60) * 65_535 / 1250];
        for (word, ticks) in answer.as_chunks_mut().0.iter_mut().zip(ticks) {
            let [high, low] = (ticks as u16).to_be_bytes();
            *word = [high, low ^ u8::from(self.is_garbled.get()), crc8::calculate(&[high, low])];
        }
    }
}

impl i2c::ErrorType for &Room {
    type Error = ErrorKind;
}

impl I2c for &Room {
    async fn transaction(&mut self, address: u8, operations: &mut [Operation<'_>]) -> Result<(), ErrorKind> {
        if address != ADDRESS {
            return Err(ErrorKind::NoAcknowledge(NoAcknowledgeSource::Address));
        }
        for operation in operations {
            if let Operation::Read(answer) = operation {
                self.measure(answer);
            }
        }
        Ok(())
    }
}

impl digital::ErrorType for &Room {
    type Error = Infallible;
}

impl OutputPin for &Room {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.is_heated.set(false);
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.is_heated.set(true);
        Ok(())
    }
}
