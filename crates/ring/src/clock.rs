//! The time, unless the node's clock has jumped or its peers outvote it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use longhaul_backend::{Error, GuardedClock};
use longhaul_core::{CLOCK_TOLERANCE_MICROS, MICROS_PER_SECOND, Timestamp};
use parking_lot::Mutex;

use crate::{Charter, Host, NodeId};

/// Gossip has reached the peers that are up well within this.
const FIRST_VOTES_MICROS: i64 = 5 * MICROS_PER_SECOND;

pub(crate) struct Clock {
    started_micros: i64,
    host: Arc<dyn Host>,
    guarded: GuardedClock,
    /// How far this clock was ahead of each peer's, when they last spoke.
    leads: Mutex<BTreeMap<NodeId, i64>>,
    /// The lead over a peer that outvotes it, or 0.
    doubt: AtomicI64,
    /// Whether a peer has agreed with it since the node started.
    is_confirmed: AtomicBool,
}

impl Clock {
    pub(crate) fn new(host: Arc<dyn Host>) -> Self {
        let (guarded, (leads, doubt, is_confirmed)) =
            (GuardedClock::starting_at(host.clocks()), Default::default());
        Self { started_micros: host.clocks().1, host, guarded, leads, doubt, is_confirmed }
    }

    /// The time to coordinate by.
    pub(crate) fn now(&self) -> Result<Timestamp, Error> {
        match (self.guarded.check(self.host.clocks())?, self.doubt.load(Ordering::Relaxed)) {
            (now, 0) => Ok(now),
            (_, lead) => Err(Error::Unavailable(format!(
                "the node's clock is {} s {} those of its peers: set it right, and restart the node",
                lead.abs() / MICROS_PER_SECOND,
                if lead > 0 { "ahead of" } else { "behind" }
            ))),
        }
    }

    /// The time to drop data by. A node that started with a wrong clock has only its peers to tell it so.
    pub(crate) fn confirmed_now(&self, charter: &Charter) -> Result<Timestamp, Error> {
        let now = self.now()?;
        if !self.is_confirmed.load(Ordering::Relaxed) && charter.seats().nth(1).is_some() {
            return Err(Error::Unavailable("no other node has confirmed this one's clock yet".into()));
        }
        // It is that of the slowest sound clock. A node that runs on it may still read a value that a lapsed
        // correction here must mask.
        let lead = self
            .leads
            .lock()
            .values()
            .copied()
            .filter(|lead| (0..=CLOCK_TOLERANCE_MICROS).contains(lead))
            .max();
        Ok(now.plus_micros(-lead.unwrap_or(0)))
    }

    /// Whether the node has just started, and none of its peers has voted yet.
    pub(crate) fn awaits_votes(&self, charter: &Charter) -> bool {
        self.host.clocks().1 < self.started_micros + FIRST_VOTES_MICROS
            && self.leads.lock().is_empty()
            && charter.seats().nth(1).is_some()
    }

    /// What to tell peers. A clock that has jumped has no vote.
    pub(crate) fn vote(&self) -> Option<Timestamp> {
        self.guarded.check(self.host.clocks()).ok()
    }

    pub(crate) fn count_vote(&self, peer: NodeId, vote: Option<Timestamp>, charter: &Charter) {
        let (Some(now), mut leads) = (self.vote(), self.leads.lock()) else { return };
        leads.retain(|&node, _| node != peer && charter.seat(node).is_some());
        leads.extend(vote.map(|vote| (peer, now.micros().saturating_sub(vote.micros()))));
        let (agreeing, against): (Vec<i64>, Vec<i64>) =
            leads.values().partition(|lead| lead.abs() <= CLOCK_TOLERANCE_MICROS);
        // This clock votes too. In a tie, it stands only if it has been confirmed before.
        let is_confirmed = self.is_confirmed.load(Ordering::Relaxed);
        let stands = agreeing.len() + 1 + usize::from(is_confirmed) > against.len();
        self.is_confirmed.store(is_confirmed || (stands && !agreeing.is_empty()), Ordering::Relaxed);
        self.doubt.store(if stands { 0 } else { against[0] }, Ordering::Relaxed);
    }
}
