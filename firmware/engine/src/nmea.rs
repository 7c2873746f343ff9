//! Positions from NMEA 0183's RMC and GGA sentences, of any satellite system.
//!
//! ```text
//! $ttRMC,time,A or V,ddmm.mmmm,N or S,dddmm.mmmm,E or W,speed,course,date,variation,E or W,mode*XOR
//! $ttGGA,time,ddmm.mmmm,N or S,dddmm.mmmm,E or W,quality,...*XOR
//! ```
//!
//! It uses integers alone. The crates nmea0183 and nmea take 33 and 50 KB of flash, where an image has 48.

/// A millionth of a degree is 11 cm.
pub(crate) const DECIMALS: u8 = 6;
/// The standard allows 82, and precise receivers send more.
const MAX_SENTENCE_BYTES: usize = 128;

/// In millionths of a degree, north and east.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) lat: i32,
    pub(crate) lon: i32,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Sentence {
    /// `None` if the receiver does not know where it is.
    Fix(Option<Position>),
    Other,
    Garbled,
}

/// Cuts a stream into sentences.
pub(crate) struct Sentences {
    bytes: [u8; MAX_SENTENCE_BYTES],
    /// `None` between sentences.
    len: Option<usize>,
}

impl Sentences {
    pub(crate) fn new() -> Self {
        Self { bytes: [0; _], len: None }
    }

    pub(crate) fn push(&mut self, byte: u8) -> Option<Sentence> {
        match (byte, self.len.take()) {
            (b'$', cut_short) => {
                self.len = Some(0);
                cut_short.map(|_| Sentence::Garbled)
            }
            (_, None) => None,
            (b'\r' | b'\n', Some(len)) => Some(read(&self.bytes[..len]).unwrap_or(Sentence::Garbled)),
            (_, Some(MAX_SENTENCE_BYTES)) => Some(Sentence::Garbled),
            (_, Some(len)) => {
                (self.bytes[len], self.len) = (byte, Some(len + 1));
                None
            }
        }
    }
}

pub(crate) fn checksum(body: &[u8]) -> [u8; 2] {
    let sum = body.iter().fold(0, |sum, byte| sum ^ byte);
    [sum >> 4, sum & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)])
}

fn read(sentence: &[u8]) -> Option<Sentence> {
    let (body, &[b'*', high, low]) = sentence.split_last_chunk()? else { return None };
    if !checksum(body).eq_ignore_ascii_case(&[high, low]) {
        return None;
    }
    let field = |index| body.split(|&byte| byte == b',').nth(index);
    // A position that is reckoned, typed in or simulated is none.
    let (first, has_fix) = match field(0)? {
        [b'P', ..] => return Some(Sentence::Other),
        [_, _, b'R', b'M', b'C'] => {
            (3, field(2)? == b"A" && !matches!(field(12), Some(b"E" | b"M" | b"S" | b"N")))
        }
        [_, _, b'G', b'G', b'A'] => (2, matches!(field(6)?, [b'1'..=b'5'])),
        _ => return Some(Sentence::Other),
    };
    if !has_fix {
        return Some(Sentence::Fix(None));
    }
    let lat = angle(field(first)?, field(first + 1)?, *b"NS", 2).filter(|lat| lat.abs() <= 90_000_000)?;
    let lon =
        angle(field(first + 2)?, field(first + 3)?, *b"EW", 3).filter(|lon| lon.abs() <= 180_000_000)?;
    Some(Sentence::Fix(Some(Position { lat, lon })))
}

fn angle(text: &[u8], side: &[u8], [positive, negative]: [u8; 2], degree_digits: usize) -> Option<i32> {
    let (degrees, rest) = text.split_at_checked(degree_digits)?;
    let (minutes, fraction) = rest.split_at_checked(2)?;
    let fraction = if fraction.is_empty() { fraction } else { fraction.strip_prefix(b".")? };
    if ![degrees, minutes, fraction].iter().all(|digits| digits.iter().all(u8::is_ascii_digit))
        || minutes[0] > b'5'
    {
        return None;
    }
    let number = |digits: &mut dyn Iterator<Item = &u8>| {
        digits.fold(0, |number, digit| 10 * number + i32::from(digit - b'0'))
    };
    let micro_minutes = number(&mut minutes.iter().chain(fraction).chain(b"000000").take(8));
    let size = number(&mut degrees.iter()) * 1_000_000 + (micro_minutes + 30) / 60;
    match *side {
        [side] if side == positive => Some(size),
        [side] if side == negative => Some(-size),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::Sentence::*;
    use super::*;

    const RMC: &[u8] = b"GNRMC,090000.00,A,5231.20000,N,01324.30000,E,30.1,84.4,020127,,,A";

    fn sealed(body: &[u8]) -> Vec<u8> {
        [b"$", body, b"*", &checksum(body), b"\r\n"].concat()
    }

    fn read_all(stream: &[u8]) -> Vec<Sentence> {
        let mut sentences = Sentences::new();
        stream.iter().filter_map(|&byte| sentences.push(byte)).collect()
    }

    fn fix(lat: i32, lon: i32) -> Sentence {
        Fix(Some(Position { lat, lon }))
    }

    #[test]
    fn sentences_give_a_position_only_when_the_receiver_has_one() {
        assert_eq!(read_all(b"$GPGGA,0,0030,N,00030,E,1*6C\n"), [fix(500_000, 500_000)]);
        let cases: [(&[u8], Sentence); 11] = [
            (RMC, fix(52_520_000, 13_405_000)),
            (b"GPRMC,090000,A,0000.001,S,17959.99999999,W,0,0,020127,,", fix(-17, -180_000_000)),
            (b"GAGGA,090000,3352.128,S,15112.558,E,4,12,0.6,20,M,,,,", fix(-33_868_800, 151_209_300)),
            (b"GPRMC,,V,,,,,,,,,,N", Fix(None)),
            (b"GPRMC,090000,A,5231.2,N,01324.3,E,0,0,020127,,,E", Fix(None)),
            (b"GPGGA,090000,5231.2,N,01324.3,E,0,00,,,,,,,", Fix(None)),
            (b"GPGSV,1,1,00", Other),
            (b"PGRMC,A,218.8,100", Other),
            (b"GPRMC,090000,A,5261.2,N,01324.3,E", Garbled),
            (b"GPRMC,090000,A,9100.0,N,01324.3,E", Garbled),
            (b"GPRMC,090000,A,5231.2,E,01324.3,N", Garbled),
        ];
        for (body, sentence) in cases {
            assert_eq!(read_all(&sealed(body)), [sentence], "{}", body.escape_ascii());
        }
    }

    #[test]
    fn damage_costs_its_own_sentence_and_not_the_next() {
        let (sound, right) = (sealed(RMC), || fix(52_520_000, 13_405_000));
        for place in 1..sound.len() - 2 {
            assert_eq!(read_all(&[&sound[..place], &sound].concat()), [Garbled, right()]);
            let mut flipped = sound.clone();
            flipped[place] ^= 1;
            assert_eq!(read_all(&[flipped, sound.clone()].concat()), [Garbled, right()]);
        }
        assert_eq!(read_all(&[b"$", &[b'9'; 999][..], &sound].concat()), [Garbled, right()]);
    }

    #[test]
    fn no_sentence_gives_a_position_off_the_globe() {
        let (mut random, mut fixes) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..100_000 {
            let mut body = RMC.to_vec();
            for _ in 0..random.u8(1..5) {
                let (place, byte) = (random.usize(..body.len()), random.choice(*b"0599,.-NSEW\xff").unwrap());
                body.splice(
                    place..place + random.usize(..2),
                    std::iter::repeat_n(byte, random.usize(..3).pow(3)),
                );
            }
            if let [Fix(Some(Position { lat, lon }))] = read_all(&sealed(&body))[..] {
                assert!(lat.abs() <= 90_000_000 && lon.abs() <= 180_000_000);
                fixes += 1;
            }
        }
        assert!(fixes > 1000);
    }
}
