//! Backups, which know nothing of nodes or backends, and so fit any cluster.

mod piece;

use std::collections::BTreeMap;

use bytes::Bytes;
use longhaul_backend::{Backend, Catalog, Change, Error, Keyspace};
use longhaul_codec::Block;
use longhaul_codec::uplink::Outcome;
use longhaul_core::{Cell, Consistency, DeviceQuery, KeyspaceName, Timestamp};
use serde::Serialize;

use crate::caller::Target;
use crate::compute;
pub(crate) use piece::Piece;

pub const PIECE_MEDIA_TYPE: &str = "application/vnd.longhaul.backup";
/// It carries the number of a piece's keyspaces, deletions or live readings.
pub const COUNT_HEADER: &str = "longhaul-count";
/// Cassandra takes each change of the catalog as one batch.
const ENTRIES_IN_A_CHANGE: usize = 200;

#[derive(Serialize)]
pub(crate) struct Restored {
    /// The number of keyspaces.
    restored: usize,
    /// Whether tokens and the settings of existing keyspaces were restored.
    settings: bool,
    /// Keyspaces with too few replicas here for their level, which has become `QUORUM`.
    lowered: Vec<KeyspaceName>,
}

/// Makes the keyspaces that are missing, and takes in the gateways. Tokens and keyspaces' settings would undo what
/// has been revoked or altered since, so a cluster with readings gets them only if `insists`.
pub(crate) async fn restore_catalog(
    backend: &dyn Backend,
    saved: Catalog,
    level: Consistency,
    insists: bool,
) -> Result<Restored, Error> {
    let held = backend.catalog()?;
    let takes_settings = insists || is_empty(backend, &held, level).await?;
    let (restored, mut lowered) = (saved.keyspaces.len(), Vec::new());
    for mut keyspace in saved.keyspaces.into_values() {
        let held = held.keyspaces.get(&keyspace.name);
        keyspace.replicas = match held {
            Some(_) if !takes_settings => continue,
            Some(held) => held.replicas.clone(),
            None => replicas_for(&keyspace, backend.default_replicas()?),
        };
        let copies: u32 = keyspace.replicas.values().sum();
        if matches!((keyspace.consistency, copies), (Consistency::Two, ..2) | (Consistency::Three, ..3)) {
            keyspace.consistency = Consistency::Quorum;
            lowered.push(keyspace.name.clone());
        }
        let Keyspace { name, ttl, consistency, .. } = keyspace.clone();
        let alter =
            Change::AlterKeyspace { name, ttl: Some(ttl), consistency: Some(consistency), replicas: None };
        backend.change(if held.is_some() { alter } else { Change::CreateKeyspace(keyspace) }).await?;
    }
    for gateways in Vec::from_iter(saved.gateways.0).chunks(ENTRIES_IN_A_CHANGE) {
        backend.change(Change::RestoreGateways(gateways.to_vec())).await?;
    }
    let tokens = if takes_settings { Vec::from_iter(saved.tokens) } else { Vec::new() };
    for tokens in tokens.chunks(ENTRIES_IN_A_CHANGE) {
        backend.change(Change::RestoreTokens(tokens.to_vec())).await?;
    }
    Ok(Restored { restored, settings: takes_settings, lowered })
}

async fn is_empty(backend: &dyn Backend, catalog: &Catalog, level: Consistency) -> Result<bool, Error> {
    for keyspace in catalog.keyspaces.values() {
        let first = DeviceQuery { prefix: String::new(), first: String::new(), limit: 1 };
        if !backend.devices(keyspace, level, first).await?.is_empty() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The usual number, in the datacenters that the keyspace had. If the cluster has none of those, in all.
fn replicas_for(saved: &Keyspace, mut usual: BTreeMap<String, u32>) -> BTreeMap<String, u32> {
    if usual.keys().any(|dc| saved.replicas.contains_key(dc)) {
        usual.retain(|dc, _| saved.replicas.contains_key(dc));
    }
    usual
}

impl Target {
    /// Returns how many of the block's cells are live. The rest have expired.
    pub(crate) async fn restore(&self, block: Bytes) -> Result<usize, Error> {
        let unreadable = |error| Error::Invalid(format!("this is no piece of a backup: {error}"));
        let size = Block::decoded_size(&block).map_err(unreadable)?;
        let _reserved = self.node.batch_budget.reserve(size).await?;
        let now = longhaul_daemon::now();
        let block =
            compute(size, move || Block::decode(block).map(|block| without_misdated(block, now))).await;
        let (block, mut outcome) = (block.map_err(unreadable)?, Outcome::default());
        let live = block.readings().cells().filter(|cell| cell.is_live(now)).count();
        self.store_block(block, &mut outcome).await?;
        // A reading has expired just now, and the next try leaves it out.
        outcome.refusals.pop().map_or(Ok(live), |refusal| Err(Error::Unavailable(refusal.reason)))
    }
}

/// An expired reading from before 2000 would be refused as misdated, and take its live neighbours with it.
fn without_misdated(block: Block, now: Timestamp) -> Block {
    let is_misdated = |cell: &Cell| cell.time.is_unset() && !cell.is_live(now);
    if !block.readings().cells().any(is_misdated) {
        return block;
    }
    let mut readings = block.into_readings();
    readings.devices.retain_mut(|device| {
        device.series.retain_mut(|series| {
            series.cells.retain(|cell| !is_misdated(cell));
            !series.cells.is_empty()
        });
        !device.series.is_empty()
    });
    Block::encode(readings)
}
