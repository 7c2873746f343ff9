//! Moving readings that must wait from the intake to the backlog. There they lie as compressed columns,
//! ready to send, and the intake is left to live readings.

use std::io;

use longhaul_codec::uplink::{Outcome, Verdict};
use longhaul_core::Timestamp;

use super::parcel::BYTES_A_READING;
use super::{Lane, Parcel, Spool};

/// Readings are regrouped by device this many at a time.
pub(super) const GATHERED_READINGS: usize = 64 << 10;
/// A record is what damage costs, and the least that a thin link can send and settle.
pub(crate) const RECORD_READINGS: usize = 8 << 10;
/// Freeing less is not worth a record that compresses badly.
const LULL_FREES_BYTES: u64 = 2 << 20;

impl Spool {
    /// Whether the intake has enough to compress well, or a whole file to give back. In a lull, its last file goes
    /// too, if much of that is shelved already.
    pub(crate) fn is_shelving_due(&self, is_lull: bool) -> bool {
        let (cursor, end) = (self.cursor(&Lane::Intake), self.intake.end());
        end.seq - cursor.seq >= GATHERED_READINGS as u64
            || cursor.segment < end.segment
            || (is_lull && cursor.offset >= LULL_FREES_BYTES)
    }

    /// Moves the intake's oldest readings to the backlog. False if there are none, or no room until a trim.
    pub(crate) fn shelve(&self) -> io::Result<bool> {
        self.shelve_within(self.move_limit_bytes().saturating_sub(self.bytes()))
    }

    pub(super) fn shelve_within(&self, room_bytes: u64) -> io::Result<bool> {
        let most = self.a_file_of(GATHERED_READINGS);
        let parcel = Parcel::read(
            Lane::Intake,
            &mut self.reader(&Lane::Intake)?,
            &self.timeline(),
            most,
            RECORD_READINGS,
        )?;
        let outcomes = vec![Outcome::refused(Verdict::Retry, ""); parcel.parts.len()];
        let may_move = parcel.start < parcel.end && parcel.bytes() as u64 <= room_bytes;
        Ok(may_move && self.settle_into(&parcel, &outcomes, |_| Lane::Backlog, Timestamp::default())?)
    }

    /// Limits a parcel to a file's worth, since a full spool has no more room for a move.
    pub(crate) fn a_file_of(&self, readings: usize) -> usize {
        readings.min(self.segment_bytes() as usize / BYTES_A_READING)
    }

    /// Whether the quota has room, should the node refuse all that is in flight and one parcel more. If a
    /// trim would free nothing, one parcel may go all the same.
    pub(crate) fn can_take_back(&self, flying_bytes: u64) -> bool {
        self.bytes() + flying_bytes <= self.move_limit_bytes()
            || (flying_bytes == 0 && !self.is_trim_due(None))
    }

    /// When the first unsettled reading of these lanes came. What was put back at a lane's end may be older.
    pub(crate) fn waiting_since(&self, is_wanted: impl Fn(&Lane) -> bool) -> io::Result<Option<Timestamp>> {
        let mut oldest = None;
        for lane in self.status().waiting.into_keys().filter(is_wanted) {
            let mut reader = self.reader(&lane)?;
            let parts = loop {
                let parcel = self.read(lane.clone(), &mut reader, 1)?;
                if !parcel.parts.is_empty() || parcel.start == parcel.end {
                    break parcel.parts;
                }
            };
            oldest = parts.iter().map(|part| part.since).chain(oldest).min();
        }
        Ok(oldest)
    }

    /// A move between lanes may take one file more than intake may.
    fn move_limit_bytes(&self) -> u64 {
        self.intake_bytes() + self.segment_bytes()
    }
}
