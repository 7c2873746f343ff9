//! OBD-II service 01 in single CAN frames (SAE J1979 over ISO 15765-4).
//!
//! ```text
//! request   2 | 0x01 | parameter | padding
//! answer    length | 0x41 | parameter | A | B? | padding
//! ```

use embedded_can::{ExtendedId, Id, StandardId};

pub(crate) const ASK: u8 = 0x01;
pub(crate) const TELL: u8 = 0x41;

/// The CAN identifiers that the vehicle uses. On the wrong kind it stays silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// 11 bits.
    Standard,
    /// 29 bits.
    Extended,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Parameter {
    Rpm = 0x0C,
    /// In km/h.
    Speed = 0x0D,
    /// In degrees Celsius.
    Coolant = 0x05,
    /// In tenths of a percent.
    Load = 0x04,
    /// The tank's level, in tenths of a percent.
    Fuel = 0x2F,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Value(i64),
    Garbled,
    /// The rest of the bus's traffic.
    Other,
}

impl Addressing {
    /// Every control unit listens to it.
    pub(crate) fn request_id(self) -> Id {
        match self {
            Self::Standard => const { StandardId::new(0x7DF).unwrap() }.into(),
            Self::Extended => const { ExtendedId::new(0x18DB_33F1).unwrap() }.into(),
        }
    }
}

impl Parameter {
    pub(crate) const ALL: [Self; 5] = [Self::Rpm, Self::Speed, Self::Coolant, Self::Load, Self::Fuel];

    pub(crate) fn request(self) -> [u8; 8] {
        [2, ASK, self as u8, 0xCC, 0xCC, 0xCC, 0xCC, 0xCC]
    }

    pub(crate) fn read(self, id: Id, data: &[u8]) -> Answer {
        let is_control_unit = match id {
            Id::Standard(id) => id.as_raw() >> 3 == 0x7E8 >> 3,
            Id::Extended(id) => id.as_raw() >> 8 == 0x18_DAF1,
        };
        let (len, bytes) = match *data {
            _ if !is_control_unit => return Answer::Other,
            [len @ ..0x10, TELL, parameter, ref bytes @ ..] if parameter == self as u8 => (len, bytes),
            [_, _, _, ..] => return Answer::Other,
            _ => return Answer::Garbled,
        };
        Answer::Value(match (self, usize::from(len).checked_sub(2).and_then(|len| bytes.get(..len))) {
            (Self::Rpm, Some(&[high, low])) => (i64::from(u16::from_be_bytes([high, low])) + 2) / 4,
            (Self::Speed, Some(&[speed])) => speed.into(),
            (Self::Coolant, Some(&[warmth])) => i64::from(warmth) - 40,
            (Self::Load | Self::Fuel, Some(&[share])) => ((u32::from(share) * 1000 + 127) / 255).into(),
            _ => return Answer::Garbled,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Answer::*;
    use super::Parameter::*;
    use super::*;

    fn standard(id: u16) -> Id {
        StandardId::new(id).unwrap().into()
    }

    #[test]
    fn answers_are_scaled_and_the_rest_of_the_bus_is_passed_over() {
        let cases: [(Parameter, &[u8], Answer); 11] = [
            (Rpm, &[4, 0x41, 0x0C, 0x1A, 0xF8, 0, 0, 0], Value(1726)),
            (Speed, &[3, 0x41, 0x0D, 255], Value(255)),
            (Coolant, &[3, 0x41, 0x05, 0, 0x55], Value(-40)),
            (Load, &[3, 0x41, 0x04, 255], Value(1000)),
            (Fuel, &[3, 0x41, 0x2F, 128], Value(502)),
            (Rpm, &[3, 0x41, 0x0C, 0x1A, 0xF8], Garbled),
            (Rpm, &[4, 0x41, 0x0C, 0x1A], Garbled),
            (Speed, &[0, 0x41, 0x0D, 9], Garbled),
            (Speed, &[3], Garbled),
            (Speed, &[3, 0x41, 0x05, 9], Other),
            (Speed, &[3, 0x7F, 0x01, 0x12], Other),
        ];
        for (parameter, data, answer) in cases {
            assert_eq!(parameter.read(standard(0x7E8), data), answer, "{data:?}");
            assert_eq!(
                parameter.read(ExtendedId::new(0x18DA_F110).unwrap().into(), data),
                answer,
                "{data:?}"
            );
            assert_eq!(parameter.read(standard(0x7E7), data), Other);
        }
    }

    #[test]
    fn no_frame_gives_a_value_out_of_range() {
        let (mut random, mut values) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200_000 {
            let parameter = random.choice(Parameter::ALL).unwrap();
            let mut data = [random.u8(..8), TELL, parameter as u8, random.u8(..), random.u8(..), 0, 0, 0];
            data[random.usize(..8)] = random.u8(..);
            if let Value(value) = parameter.read(standard(0x7EF), &data[..random.usize(..=8)]) {
                assert!((-40..=16_384).contains(&value));
                values += 1;
            }
        }
        assert!(values > 1000);
    }
}
