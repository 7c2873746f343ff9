//! A truck that drives to and fro, for emulators and hosts.

use core::cell::Cell;
use core::convert::Infallible;

use embassy_time::{Duration, Instant, Timer};
use embedded_can::nb::Can;
use embedded_can::{Frame, Id, StandardId};
use embedded_io_async::{ErrorType, Read};

use crate::obd::{ASK, Parameter, TELL};
use crate::{Addressing, nmea};

const SENTENCE: [u8; 52] = *b"$GPRMC,000000,A,0000.000000,N,00000.000000,E,,,*00\r\n";
const FIX_PERIOD: Duration = Duration::from_secs(1);

/// A reference to it is both the CAN bus and the GPS receiver.
pub struct Truck {
    /// Whether the control unit's answers come cut short.
    pub is_garbled: Cell<bool>,
    home: [i32; 2],
    seconds: Cell<u32>,
    asked: Cell<Option<Parameter>>,
    next_fix: Cell<Instant>,
    /// The last sentence, and how much of it has been read.
    sentence: Cell<([u8; SENTENCE.len()], usize)>,
}

pub struct CanFrame {
    id: Id,
    data: [u8; 8],
    len: usize,
}

impl Truck {
    /// Where it starts, in millionths of a degree.
    pub fn new(lat: i32, lon: i32) -> Self {
        Self {
            is_garbled: false.into(),
            home: [lat, lon],
            seconds: 0.into(),
            asked: None.into(),
            next_fix: Instant::MIN.into(),
            sentence: (SENTENCE, SENTENCE.len()).into(),
        }
    }

    /// Rises from 0 to `top` by one a second, and falls again.
    fn wave(&self, top: u32) -> u32 {
        ((self.seconds.get() + top) % (2 * top)).abs_diff(top)
    }

    fn answer(&self, parameter: Parameter) -> [u8; 5] {
        let speed = 50 + self.wave(37 + self.home[0].unsigned_abs() % 7);
        let (len, value) = match parameter {
            Parameter::Rpm => (4, 4 * (600 + 12 * speed)),
            Parameter::Speed => (3, speed << 8),
            Parameter::Coolant => (3, (40 + (60 + self.seconds.get() / 4).min(88)) << 8),
            Parameter::Load => (3, (2 * speed + self.wave(11)) << 8),
            Parameter::Fuel => (3, (250 - self.seconds.get() / 120 % 220) << 8),
        };
        [len, TELL, parameter as u8, (value >> 8) as u8, value as u8]
    }

    fn locate(&self) -> [u8; SENTENCE.len()] {
        let (mut sentence, along) = (SENTENCE, self.wave(1800).cast_signed());
        // The road bends to one side and then to the other, along parabolas.
        let bend = |length: i32| {
            (along % length) * (length - along % length) * (1 - 2 * (along / length % 2)) / length
        };
        let ways = [80 * along + 140 * bend(47), 140 * along + 220 * bend(131)];
        for (home, way, field, sides) in
            [(self.home[0], ways[0], 16..29, b"NS"), (self.home[1], ways[1], 30..44, b"EW")]
        {
            let (angle, field) = (home + way, &mut sentence[field]);
            let (degrees, part) = (angle.unsigned_abs() / 1_000_000, angle.unsigned_abs() % 1_000_000);
            let mut digits = u64::from(degrees) * 100_000_000 + u64::from(part * 60);
            for digit in field.iter_mut().rev().filter(|byte| **byte == b'0') {
                (*digit, digits) = (b'0' + (digits % 10) as u8, digits / 10);
            }
            field[field.len() - 1] = sides[usize::from(angle < 0)];
        }
        let sum = nmea::checksum(&sentence[1..47]);
        sentence[48..50].copy_from_slice(&sum);
        sentence
    }
}

impl Can for &Truck {
    type Frame = CanFrame;
    type Error = Infallible;

    fn transmit(&mut self, frame: &CanFrame) -> nb::Result<Option<CanFrame>, Infallible> {
        if let (true, &[2, ASK, asked, ..]) = (frame.id == Addressing::Standard.request_id(), frame.data()) {
            self.asked.set(Parameter::ALL.into_iter().find(|&parameter| parameter as u8 == asked));
        }
        Ok(None)
    }

    fn receive(&mut self) -> nb::Result<CanFrame, Infallible> {
        let (answer, len) =
            (self.asked.take().map(|asked| self.answer(asked)), if self.is_garbled.get() { 3 } else { 5 });
        answer
            .and_then(|answer| CanFrame::new(StandardId::new(0x7E8)?, &answer[..len]))
            .ok_or(nb::Error::WouldBlock)
    }
}

impl ErrorType for &Truck {
    type Error = Infallible;
}

impl Read for &Truck {
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        if self.sentence.get().1 == SENTENCE.len() {
            Timer::at(self.next_fix.get()).await;
            self.next_fix.set(Instant::now() + FIX_PERIOD);
            self.seconds.update(|seconds| seconds + 1);
            self.sentence.set((self.locate(), 0));
        }
        let (sentence, start) = self.sentence.get();
        let len = (&sentence[start..]).read(buffer).await?;
        self.sentence.set((sentence, start + len));
        Ok(len)
    }
}

impl Frame for CanFrame {
    fn new(id: impl Into<Id>, bytes: &[u8]) -> Option<Self> {
        let mut data = [0; 8];
        data.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(Self { id: id.into(), data, len: bytes.len() })
    }

    /// OBD-II has none.
    fn new_remote(_: impl Into<Id>, _: usize) -> Option<Self> {
        None
    }

    fn is_extended(&self) -> bool {
        matches!(self.id, Id::Extended(_))
    }

    fn is_remote_frame(&self) -> bool {
        false
    }

    fn id(&self) -> Id {
        self.id
    }

    fn dlc(&self) -> usize {
        self.len
    }

    fn data(&self) -> &[u8] {
        &self.data[..self.len]
    }
}
