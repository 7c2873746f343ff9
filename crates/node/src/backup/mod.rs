//! Backups, which know nothing of nodes or backends, and so fit any cluster.

mod piece;

use std::collections::BTreeMap;

use bytes::Bytes;
use longhaul_backend::{Backend, Catalog, Change, Error, Keyspace};
use longhaul_codec::Block;
use longhaul_codec::uplink::Outcome;
use longhaul_core::{Consistency, DeviceQuery};

use crate::caller::Target;
use crate::compute;
pub(crate) use piece::Piece;

/// Cassandra takes each change of the catalog as one batch.
const ENTRIES_IN_A_CHANGE: usize = 200;

/// Makes the keyspaces that are missing, and takes in the gateways. Tokens and keyspaces' settings would undo what
/// has been revoked or altered since, so a cluster with readings gets them only if `insists`. Says whether it has.
pub(crate) async fn restore_catalog(
    backend: &dyn Backend,
    saved: Catalog,
    level: Consistency,
    insists: bool,
) -> Result<bool, Error> {
    let held = backend.catalog()?;
    let takes_settings = insists || is_empty(backend, &held, level).await?;
    for keyspace in saved.keyspaces.into_values() {
        match held.keyspaces.get(&keyspace.name) {
            None => {
                let replicas = replicas_for(&keyspace, backend.default_replicas()?);
                backend.change(Change::CreateKeyspace(Keyspace { replicas, ..keyspace })).await?;
            }
            Some(held)
                if takes_settings && (held.ttl, held.consistency) != (keyspace.ttl, keyspace.consistency) =>
            {
                let Keyspace { name, ttl, consistency, .. } = keyspace;
                let (ttl, consistency) = (Some(ttl), Some(consistency));
                backend.change(Change::AlterKeyspace { name, ttl, consistency, replicas: None }).await?;
            }
            Some(_) => {}
        }
    }
    for gateways in Vec::from_iter(saved.gateways.0).chunks(ENTRIES_IN_A_CHANGE) {
        backend.change(Change::RestoreGateways(gateways.to_vec())).await?;
    }
    let tokens = if takes_settings { Vec::from_iter(saved.tokens) } else { Vec::new() };
    for tokens in tokens.chunks(ENTRIES_IN_A_CHANGE) {
        backend.change(Change::RestoreTokens(tokens.to_vec())).await?;
    }
    Ok(takes_settings)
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
        let block = compute(size, || Block::decode(block)).await.map_err(unreadable)?;
        let now = longhaul_daemon::now();
        let live = block.readings().cells().filter(|cell| cell.is_live(now)).count();
        // The only final refusal is of readings that are past their TTL.
        self.store_block(block, &mut Outcome::default()).await.map(|()| live)
    }
}
