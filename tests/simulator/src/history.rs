//! What clients have done and been told, and from that, what a read may answer.

use std::collections::{BTreeMap, BTreeSet};

use longhaul_core::Consistency::{self, All, Any, EachQuorum, LocalQuorum, Quorum};
use longhaul_core::{MICROS_PER_SECOND, Reading, Stamp, TimeRange, Timestamp, Ttl, Value};

/// No sound clock is further than this from the true time.
pub(crate) const SKEW_MICROS: i64 = 2 * MICROS_PER_SECOND;

/// Device, metric and time.
pub(crate) type Key = (String, String, Timestamp);

#[derive(Default)]
pub(crate) struct History {
    pub(crate) calls: Vec<Call>,
    /// Each version's value is its index.
    pub(crate) versions: Vec<Version>,
    pub(crate) deletes: Vec<Delete>,
    /// Whether there has only ever been one, so that its quorum is the whole cluster's.
    pub(crate) has_one_datacenter: bool,
}

/// A write, a delete or a read, with its true times.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) level: Consistency,
    /// The coordinator's. `None` through the gateway, whose ack promises only that the cluster will have it.
    pub(crate) dc: Option<String>,
    pub(crate) began: Timestamp,
    pub(crate) acked: Option<Timestamp>,
    /// Nodes have been lost for good that may have held all its copies.
    pub(crate) is_void: bool,
}

#[derive(Debug)]
pub(crate) struct Version {
    pub(crate) key: Key,
    pub(crate) stamp: Stamp,
    pub(crate) ttl: Option<Ttl>,
    pub(crate) call: usize,
}

#[derive(Debug)]
pub(crate) struct Delete {
    pub(crate) device: String,
    pub(crate) times: TimeRange,
    pub(crate) call: usize,
    /// `None` while it is under way.
    pub(crate) ended: Option<Timestamp>,
}

/// A read that has just ended.
pub(crate) struct Read<'a> {
    pub(crate) history: &'a History,
    pub(crate) call: Call,
    pub(crate) ended: Timestamp,
    /// After healing, every replica must have all that was acknowledged.
    pub(crate) is_final: bool,
}

impl History {
    pub(crate) fn begin(&mut self, level: Consistency, dc: Option<String>, now: Timestamp) -> usize {
        self.calls.push(Call { level, dc, began: now, acked: None, is_void: false });
        self.calls.len() - 1
    }

    /// Whether `earlier` was acknowledged before `later` began, by replicas of which `later` must meet one.
    fn leads_to(&self, earlier: &Call, later: &Call) -> bool {
        let level = |call: &Call| {
            if self.has_one_datacenter && call.level == LocalQuorum { Quorum } else { call.level }
        };
        let overlap = match (level(earlier), level(later)) {
            (Any, _) => false,
            (All, _)
            | (_, All)
            | (Quorum | EachQuorum, Quorum | EachQuorum)
            | (EachQuorum, LocalQuorum)
            | (LocalQuorum, EachQuorum) => true,
            (LocalQuorum, LocalQuorum) => earlier.dc == later.dc,
            _ => false,
        };
        overlap && earlier.is_stored_before(later)
    }
}

impl Call {
    fn is_stored_before(&self, later: &Self) -> bool {
        self.dc.is_some()
            && self.level != Any
            && !self.is_void
            && self.acked.is_some_and(|acked| acked < later.began)
    }
}

impl Read<'_> {
    /// `readings` are all that the device has.
    pub(crate) fn check_range(&self, device: &str, readings: &[Reading]) -> Result<(), String> {
        let shown = self.check_shown(readings)?;
        if shown.len() != readings.len()
            || !readings.is_sorted_by_key(|reading| (reading.time, &reading.metric))
        {
            return Err(format!("{:?} is out of order: {readings:?}", self.call));
        }
        self.by_key(|key| key.0 == device && !shown.contains(key))
            .values()
            .try_for_each(|versions| self.check_absent(versions))
    }

    /// `readings` are the latest of all these devices.
    pub(crate) fn check_latest(&self, devices: &[String], readings: &[Reading]) -> Result<(), String> {
        let shown = self.check_shown(readings)?;
        let is_passed_over = |key: &Key| {
            devices.contains(&key.0)
                && !shown.iter().any(|shown| (&shown.0, &shown.1) == (&key.0, &key.1) && shown.2 >= key.2)
        };
        self.by_key(is_passed_over).values().try_for_each(|versions| self.check_absent(versions))
    }

    fn check_shown(&self, readings: &[Reading]) -> Result<BTreeSet<Key>, String> {
        let (mut keys, history) = (BTreeSet::new(), self.history);
        let all = self.by_key(|key| readings.iter().any(|reading| reading.time == key.2));
        for reading in readings {
            let key = (reading.device.to_string(), reading.metric.to_string(), reading.time);
            let index = if let Value::Int(index) = reading.value { index as usize } else { usize::MAX };
            let shown = history
                .versions
                .get(index)
                .filter(|version| version.key == key)
                .ok_or_else(|| format!("nobody wrote {reading:?}"))?;
            // An expired correction masks what it replaced, but need not mask what was stored only after it.
            let replaces = |later: &&&Version| {
                later.stamp > shown.stamp
                    && self.must_see(later.call)
                    && (!self.may_have_expired(later)
                        || history.calls[shown.call].is_stored_before(&history.calls[later.call]))
            };
            let deletes = |delete: &&Delete| {
                let call = &history.calls[delete.call];
                delete.spans(shown)
                    && self.must_see(delete.call)
                    && (shown.stamp.0.plus_micros(SKEW_MICROS) < call.began
                        || history.leads_to(&history.calls[shown.call], call))
            };
            if expiry(shown).plus_micros(SKEW_MICROS) < self.call.began {
                return Err(self.fault("an expired reading returns", shown, &[]));
            } else if let Some(delete) = history.deletes.iter().find(deletes) {
                return Err(self.fault("a deleted reading returns", shown, &[delete.call]));
            } else if let Some(later) = all[&key].iter().find(replaces) {
                return Err(self.fault("an overwritten reading returns", shown, &[later.call]));
            }
            keys.insert(key);
        }
        Ok(keys)
    }

    fn check_absent(&self, versions: &[&Version]) -> Result<(), String> {
        let Some(owed) =
            versions.iter().filter(|version| self.must_see(version.call)).max_by_key(|version| version.stamp)
        else {
            return Ok(());
        };
        // A delete's stamp is its coordinator's time, or that of a reading which was written by then.
        let may_be_deleted = |version: &Version| {
            self.history.deletes.iter().any(|delete| {
                delete.spans(version)
                    && delete.ended.is_none_or(|ended| version.stamp.0 <= ended.plus_micros(2 * SKEW_MICROS))
            })
        };
        if versions.iter().any(|version| {
            version.stamp >= owed.stamp && (self.may_have_expired(version) || may_be_deleted(version))
        }) {
            return Ok(());
        }
        Err(self.fault(
            if self.is_final {
                "an acknowledged write is lost"
            } else {
                "a read misses a write that its level overlaps"
            },
            owed,
            &[],
        ))
    }

    fn must_see(&self, call: usize) -> bool {
        let call = &self.history.calls[call];
        if self.is_final {
            call.acked.is_some() && !call.is_void
        } else {
            self.history.leads_to(call, &self.call)
        }
    }

    fn may_have_expired(&self, version: &Version) -> bool {
        expiry(version).plus_micros(-SKEW_MICROS) <= self.ended
    }

    fn by_key(&self, is_wanted: impl Fn(&Key) -> bool) -> BTreeMap<&Key, Vec<&Version>> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        self.history
            .versions
            .iter()
            .filter(|version| is_wanted(&version.key))
            .for_each(|version| by_key.entry(&version.key).or_default().push(version));
        by_key
    }

    fn fault(&self, kind: &str, version: &Version, others: &[usize]) -> String {
        let calls = [version.call]
            .into_iter()
            .chain(others.iter().copied())
            .map(|call| format!("\n  call {call}: {:?}", self.history.calls[call]));
        format!("{kind}: {version:?}\n  read: {:?}{}", self.call, calls.collect::<String>())
    }
}

impl Delete {
    fn spans(&self, version: &Version) -> bool {
        self.device == version.key.0 && self.times.contains(version.key.2)
    }
}

fn expiry(version: &Version) -> Timestamp {
    version.ttl.and_then(Ttl::micros).map_or(Timestamp::NEVER, |micros| version.key.2.plus_micros(micros))
}
