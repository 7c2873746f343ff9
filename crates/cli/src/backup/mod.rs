//! `longhaul backup` and `longhaul restore`. Nodes make and read the pieces, and these commands keep them in files.

mod manifest;
mod pieces;
pub(crate) mod restore;
pub(crate) mod save;
mod settle;

use anyhow::{Result, ensure};
use longhaul_console::{Server, cell, items};
use longhaul_core::Consistency;

/// Fails at once where `level` would only fail after a wait.
fn require_nodes_for(level: Consistency, server: &Server, remedy: &str) -> Result<()> {
    let status = server.get("/v1/status", &[])?;
    ensure!(status["nodes"].is_array(), "{} is no node", server.url);
    // Nodes in front of Cassandra hold nothing, and have no `state`.
    let is_missed = |node: &&serde_json::Value| crate::status::is_awaited(node) && !node["state"].is_null();
    let down =
        Vec::from_iter(items(&status["nodes"]).iter().filter(is_missed).map(|node| cell(&node["name"])));
    ensure!(
        level != Consistency::All || down.is_empty(),
        "not every node is up: start {}. {remedy}",
        down.join(", ")
    );
    Ok(())
}
