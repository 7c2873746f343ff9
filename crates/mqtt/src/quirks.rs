//! What real clients send, and may, but the codec refuses. Each is rewritten in place to what it means.

const MESSAGE_EXPIRY: u8 = 0x02;
/// What an expiry of 0 becomes. As in Mosquitto, it means that there is none.
pub(crate) const NO_EXPIRY: u32 = u32::MAX;

/// Where the first packet's body lies, once its header has come. A header that is too long is left to the codec.
#[inline]
pub(crate) fn body_of(input: &[u8]) -> Option<std::ops::Range<usize>> {
    let (len, size) = varint(input.get(1..)?)?;
    Some(1 + size..1 + size + len)
}

/// For the start of a CONNECT. A Mosquitto bridge marks itself by the top bit of the version.
pub(crate) fn take_bridge_mark(input: &mut [u8]) -> Option<bool> {
    let start = body_of(input)?.start;
    let version = input.get_mut(start + 2 + string_len(input.get(start..)?)?)?;
    let is_bridge = matches!(*version, 0x83 | 0x84);
    *version &= if is_bridge { 0x7f } else { 0xff };
    Some(is_bridge)
}

/// MQTT 3.1 sets DUP on a PUBREL, SUBSCRIBE or UNSUBSCRIBE that it sends again.
#[inline]
pub(crate) fn mend_v3(kind: &mut u8) {
    if matches!(*kind, 0x6a | 0x8a | 0xaa) {
        *kind &= !8;
    }
}

#[inline]
pub(crate) fn mend_v5(kind: u8, body: &mut [u8]) -> Option<()> {
    match kind >> 4 {
        // With no client id there is no session to resume.
        1 => {
            let (len, size) = varint(body.get(10..)?)?;
            body[7] |= if string_len(body.get(10 + size + len..)?)? == 0 { 2 } else { 0 };
        }
        3 => {
            let start = 2 + string_len(body)? + if kind & 6 == 0 { 0 } else { 2 };
            let (len, size) = varint(body.get(start..)?)?;
            let mut properties = body.get_mut(start + size..start + size + len)?;
            while let [id, rest @ ..] = properties {
                let len = match *id {
                    0x01 => 1,
                    0x23 => 2,
                    0x03 | 0x08 | 0x09 => 2 + string_len(rest)?,
                    0x26 => 4 + string_len(rest)? + string_len(rest.get(2 + string_len(rest)?..)?)?,
                    MESSAGE_EXPIRY => {
                        return rest
                            .first_chunk_mut()
                            .filter(|seconds| **seconds == [0; 4])
                            .map(|zero| *zero = NO_EXPIRY.to_be_bytes());
                    }
                    _ => break,
                };
                properties = rest.get_mut(len..)?;
            }
        }
        _ => {}
    }
    None
}

/// Its value and its size.
#[inline]
fn varint(bytes: &[u8]) -> Option<(usize, usize)> {
    let size =
        1 + bytes.iter().take(4).position(|byte| byte & 0x80 == 0).or((bytes.len() >= 4).then_some(3))?;
    Some((bytes[..size].iter().rfold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)), size))
}

fn string_len(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|&len| u16::from_be_bytes(len).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_zero_expiry_is_rewritten_and_no_bytes_panic() {
        let publish = |seconds: [u8; 4]| {
            [&b"\0\x01t\0\x07\x0e\x01\x01\x26\0\x01\x02\0\x01\0\x02"[..], &seconds, b"\x02\0\0\0\0"].concat()
        };
        for (sent, expected) in [([0; 4], [0xff; 4]), ([0, 0, 0, 9], [0, 0, 0, 9])] {
            let mut body = publish(sent);
            mend_v5(0x32, &mut body);
            assert_eq!(body, publish(expected));
        }
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..200_000 {
            let mut bytes = Vec::from_iter(
                (0..random.usize(..20)).map(|_| *random.choice(b"\0\0\0\x01\x02\x03\x08\x26\x84").unwrap()),
            );
            let _ = (
                take_bridge_mark(&mut bytes),
                mend_v5(*random.choice(&[0x10, 0x30, 0x32]).unwrap(), &mut bytes),
            );
        }
    }
}
