//! How a record lies in a segment file. Numbers are little-endian.
//!
//! ```text
//! 0    2         3       4        8     16      20            24           28
//! "LH" | version | flags | length | seq | count | payload CRC | header CRC | payload
//! ```
//!
//! `seq` numbers the first of the record's `count` items, so a gap says exactly how many were lost. The
//! header's CRC-32 also covers the segment's salt and the record's offset. A reader that hunts for the
//! next record after damage therefore cannot be fooled by a payload that imitates one, nor by an old
//! file's blocks. Flag 1 says that all bytes before the record were synced when it was written.

use std::io;

pub const RECORD_OVERHEAD_BYTES: usize = 28;
pub(crate) const MAGIC: [u8; 2] = *b"LH";
/// No log counts this far, so sums of seqs and of segment numbers below it cannot overflow.
pub(crate) const MAX_NUMBER: u64 = u64::MAX / 2;
const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) follows_sync: bool,
    pub(crate) len: u32,
    pub(crate) seq: u64,
    pub(crate) count: u32,
    pub(crate) payload_crc: u32,
}

/// Where a record lies.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) salt: u32,
    pub(crate) offset: u64,
}

impl Header {
    pub(crate) fn encode(&self, place: Place) -> [u8; RECORD_OVERHEAD_BYTES] {
        let mut bytes = [0; RECORD_OVERHEAD_BYTES];
        bytes[..4].copy_from_slice(&[MAGIC[0], MAGIC[1], VERSION, self.follows_sync.into()]);
        bytes[4..8].copy_from_slice(&self.len.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.seq.to_le_bytes());
        bytes[16..20].copy_from_slice(&self.count.to_le_bytes());
        bytes[20..24].copy_from_slice(&self.payload_crc.to_le_bytes());
        let crc = header_crc(&bytes, place);
        bytes[24..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    /// `None` if these bytes are no header. An intact header of a later version is an error, since
    /// skipping it as damage would throw its data away.
    pub(crate) fn decode(bytes: &[u8], place: Place) -> io::Result<Option<Self>> {
        let word = |at: usize| u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
        if bytes[..2] != MAGIC || word(24) != header_crc(bytes, place) {
            return Ok(None);
        }
        if bytes[2] != VERSION {
            return Err(crate::sealed::newer_version(bytes[2]));
        }
        let header = Self {
            follows_sync: bytes[3] & 1 == 1,
            len: word(4),
            seq: u64::from(word(8)) | u64::from(word(12)) << 32,
            count: word(16),
            payload_crc: word(20),
        };
        Ok((header.seq <= MAX_NUMBER).then_some(header))
    }

    pub(crate) fn end_seq(&self) -> u64 {
        self.seq + u64::from(self.count)
    }
}

fn header_crc(bytes: &[u8], place: Place) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(place.salt);
    crc.update(&place.offset.to_le_bytes());
    crc.update(&bytes[..24]);
    crc.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: Header =
        Header { follows_sync: true, len: 5, seq: 300, count: 2, payload_crc: 0xaabb_ccdd };
    const PLACE: Place = Place { salt: 7, offset: 64 };

    #[test]
    fn golden_header() {
        let bytes = HEADER.encode(PLACE);
        assert_eq!(hex::encode(bytes), "4c480101050000002c0100000000000002000000ddccbbaa5a8e5cd9");
        assert_eq!(Header::decode(&bytes, PLACE).unwrap(), Some(HEADER));
    }

    #[test]
    fn a_header_is_valid_only_in_its_own_place() {
        let bytes = HEADER.encode(PLACE);
        assert_eq!(Header::decode(&bytes, Place { salt: 8, ..PLACE }).unwrap(), None);
        assert_eq!(Header::decode(&bytes, Place { offset: 0, ..PLACE }).unwrap(), None);
    }

    #[test]
    fn a_seq_that_could_overflow_is_damage() {
        assert_eq!(Header::decode(&Header { seq: u64::MAX, ..HEADER }.encode(PLACE), PLACE).unwrap(), None);
    }

    #[test]
    fn a_later_version_is_not_taken_for_damage() {
        let mut bytes = HEADER.encode(PLACE);
        bytes[2] = 2;
        let crc = header_crc(&bytes, PLACE);
        bytes[24..].copy_from_slice(&crc.to_le_bytes());
        assert_eq!(Header::decode(&bytes, PLACE).unwrap_err().kind(), io::ErrorKind::Unsupported);
    }
}
