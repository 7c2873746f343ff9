//! What `/v1/status` says of a node.

use std::collections::BTreeMap;

use longhaul_core::KeyspaceName;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize)]
pub struct NodeStatus {
    pub name: String,
    pub dc: String,
    pub up: bool,
    #[serde(flatten)]
    pub ring: Option<RingStatus>,
    /// Figures that the backend chooses, by name.
    pub storage: BTreeMap<String, u64>,
    /// What an operator should look at.
    pub problems: Vec<String>,
    /// Problems that name a keyspace or its devices, and so are for its readers alone.
    #[serde(skip)]
    pub keyspace_problems: Vec<(KeyspaceName, String)>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RingStatus {
    pub rack: String,
    pub state: &'static str,
    /// The part of all partitions that it is read for, from 0 to 1, averaged over the keyspaces.
    pub ownership: f64,
    /// Readings and deletes that it keeps for others.
    pub hints: Option<u64>,
    /// Those that the nodes which answered keep for it.
    pub hints_owed: u64,
    /// Since it was last compared with all the nodes that it shares data with.
    pub repair_lag_seconds: Option<u64>,
    pub streaming: Option<Streaming>,
}

/// How far a node has come in fetching what a new layout gives it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Streaming {
    pub steps_done: usize,
    pub steps: usize,
    pub readings: u64,
}
