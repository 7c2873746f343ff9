//! Protobuf fields spelled out, so that a Sparkplug payload shares no schema with the parser.

use crate::device::varint;

pub fn number(tag: u64, value: u64) -> Vec<u8> {
    [varint(tag << 3), varint(value)].concat()
}

/// A float or a double.
pub fn fixed(tag: u64, value: &[u8]) -> Vec<u8> {
    [varint(tag << 3 | if value.len() == 4 { 5 } else { 1 }), value.into()].concat()
}

pub fn bytes(tag: u64, value: &[u8]) -> Vec<u8> {
    [varint(tag << 3 | 2), varint(value.len() as u64), value.into()].concat()
}
