//! The state of every node, as one of them sees it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use longhaul_backend::{Error, NodeStatus, RingStatus, Streaming};
use longhaul_core::{MICROS_PER_SECOND, Timestamp};
use serde::{Deserialize, Serialize};

use crate::hints::Addressee;
use crate::message::Context;
use crate::node::Node;
use crate::{Charter, Member, NodeId};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AskReport;

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    storage: BTreeMap<String, u64>,
    problems: Vec<String>,
    hints: BTreeMap<Addressee, u64>,
    repair_lag_seconds: Option<u64>,
    streaming: Option<Streaming>,
}

impl Node {
    pub(crate) async fn status(self: &Arc<Self>) -> Vec<NodeStatus> {
        let charter = match self.charter() {
            Ok(charter) => charter,
            Err(outside) => {
                let (seat, problems) = (&self.settings.seat, vec![outside.to_string()]);
                return vec![NodeStatus {
                    name: seat.name.clone(),
                    dc: seat.dc.clone(),
                    problems,
                    ..NodeStatus::default()
                }];
            }
        };
        let answers = self.call_each(&charter, self.up(&charter), AskReport).await;
        let reports =
            BTreeMap::from_iter(answers.into_iter().filter_map(|(node, report)| Some((node, report.ok()?))));
        let (movers, shares) = (
            charter.movers(),
            Vec::from_iter(charter.reading().placements().map(|(_, placed)| placed.ownership())),
        );
        let describe = |(&node, Member { seat, .. }): (&NodeId, &Member)| {
            let report = reports.get(&node);
            let mut problems = report.map_or_else(Vec::new, |report| report.problems.clone());
            if report.is_none() && movers.contains(&node) {
                problems.push("the change of layout waits for it: start it, or replace or remove it".into());
            }
            let owed = reports
                .values()
                .flat_map(|report| &report.hints)
                .filter(|(to, _)| to.includes(node, &charter));
            let ring = RingStatus {
                rack: seat.rack.clone(),
                state: charter.standing(node),
                ownership: shares
                    .iter()
                    .filter_map(|shares| shares.get(&node))
                    .fold(0.0, |sum, share| sum + share)
                    / shares.len() as f64,
                hints: report.map(|report| report.hints.values().sum()),
                hints_owed: owed.map(|(_, count)| count).sum(),
                repair_lag_seconds: report.map_or_else(
                    || self.seconds_since(self.repaired_with(&[node])),
                    |report| report.repair_lag_seconds,
                ),
                streaming: report.and_then(|report| report.streaming),
            };
            let storage = report.map(|report| report.storage.clone()).unwrap_or_default();
            NodeStatus {
                name: seat.name.clone(),
                dc: seat.dc.clone(),
                up: report.is_some(),
                ring: Some(ring),
                storage,
                problems,
                keyspace_problems: if node == self.id { charter.shortages() } else { Vec::new() },
            }
        };
        let mut members = Vec::from_iter(&charter.members);
        members.sort_by_key(|(_, member)| member.seat.order());
        members.into_iter().map(describe).collect()
    }

    fn report(&self, charter: &Charter) -> Report {
        let (stats, count) = (self.replica.store.stats(), |counter: &std::sync::atomic::AtomicU64| {
            counter.load(Ordering::Relaxed)
        });
        let hints = self.hints.waiting();
        let storage = [
            ("segments", stats.segments as u64),
            ("segment_bytes", stats.segment_bytes),
            ("segment_readings", stats.segment_readings),
            ("memtable_bytes", stats.memtable_bytes as u64),
            ("log_bytes", stats.log_bytes),
            ("damaged_readings", stats.damaged_readings + count(&self.hints.damaged)),
            ("damaged_deletes", stats.damaged_deletes),
            ("hint_bytes", self.hints.bytes()),
            ("sole_hints", hints.get(&Addressee::Anyone).copied().unwrap_or_default()),
            ("hints_dropped", count(&self.hints.dropped)),
            ("repaired_readings", count(&self.repair.fetched)),
        ];
        let mut problems = self.tasks.problems();
        problems.extend(self.clock.now().err().map(|error| error.to_string()));
        Report {
            storage: storage.into_iter().map(|(name, figure)| (name.into(), figure)).collect(),
            problems,
            hints,
            repair_lag_seconds: self.seconds_since(self.repaired_with(&self.repair_peers(charter))),
            streaming: self.handover.progress(charter).filter(|streaming| streaming.steps > 0),
        }
    }

    fn seconds_since(&self, time: Option<Timestamp>) -> Option<u64> {
        Some((self.clock.now().ok()?.micros() - time?.micros()).max(0) as u64 / MICROS_PER_SECOND as u64)
    }
}

impl AskReport {
    pub(crate) async fn serve(self, Context { node, charter, .. }: Context) -> Result<Report, Error> {
        Ok(node.report(&charter))
    }
}
