//! Gateways' reports. Each node remembers those that it has heard since it started, and tells whoever asks.

use std::collections::BTreeMap;
use std::sync::Arc;

use longhaul_backend::{Error, GatewayReport};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::message::Context;
use crate::node::Node;

/// By the gateway's name.
#[derive(Default)]
pub(crate) struct Heard(Mutex<BTreeMap<String, GatewayReport>>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AskGateways;

impl Heard {
    pub(crate) fn note(&self, report: GatewayReport) {
        let mut heard = self.0.lock();
        if heard.get(&report.name).is_none_or(|held| held.rank() <= report.rank()) {
            heard.insert(report.name.clone(), report);
        }
    }
}

impl Node {
    pub(crate) async fn gateway_reports(self: &Arc<Self>) -> Result<Vec<GatewayReport>, Error> {
        let charter = self.charter()?;
        let answers = self.call_each(&charter, self.up(&charter), AskGateways).await;
        Ok(answers.into_iter().flat_map(|(_, reports)| reports.unwrap_or_default()).collect())
    }
}

impl AskGateways {
    pub(crate) async fn serve(self, Context { node, .. }: Context) -> Result<Vec<GatewayReport>, Error> {
        Ok(node.gateways.0.lock().values().cloned().collect())
    }
}
