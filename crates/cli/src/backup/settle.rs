//! Waiting for readings that have been acknowledged and that no query shows yet.

use std::time::{Duration, Instant};

use longhaul_console::{Server, cell, items};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Returns, in words, what has still not reached a replica.
pub(super) fn wait(node: &Server, gateways: &[(String, Server)]) -> anyhow::Result<Vec<String>> {
    let (began, mut left_out) = (Instant::now(), Vec::new());
    let goes_on = || {
        std::thread::sleep(LOOK_EVERY);
        began.elapsed() < PATIENCE
    };
    for (name, gateway) in gateways {
        loop {
            // It is in whole seconds, rounded down.
            let is_newer =
                |oldest: &Value, waited: Duration| oldest.as_u64().is_some_and(|age| age < waited.as_secs());
            let waited = began.elapsed();
            let Ok(status) = gateway.get("/v1/status", &[]) else {
                left_out.push(format!("{name} does not answer, and may have readings to forward"));
                break;
            };
            let pending = &status["readings"]["pending"];
            if *pending == 0 || is_newer(&status["spool"]["oldest_seconds"], waited) {
                break;
            } else if status["uplink"] != "connected" || !goes_on() {
                left_out.push(format!("{name} has yet to forward {pending} readings"));
                break;
            }
        }
    }
    // The others cannot be asked, and a few readings are always on their way.
    for report in crate::gateways::reported(node)? {
        let (name, pending) = (cell(&report["name"]), &report["readings"]["pending"]);
        let is_behind = report["spool"]["oldest_seconds"].as_u64() >= Some(PATIENCE.as_secs());
        if gateways.iter().any(|(asked, _)| *asked == name) {
            continue;
        } else if report["state"] == "silent" {
            left_out.push(format!("{name} is silent, and may have readings to forward"));
        } else if report["state"] == "connected" && is_behind {
            left_out.push(format!("{name} has yet to forward {pending} readings"));
        }
    }
    loop {
        let status = node.get("/v1/status", &[])?;
        let holding = items(&status["nodes"]).iter().filter_map(|node| {
            let count = node["storage"]["sole_hints"].as_u64().filter(|&count| count > 0)?;
            Some(format!(
                "{} has yet to deliver {count} readings that were written at ANY",
                cell(&node["name"])
            ))
        });
        let holding = Vec::from_iter(holding);
        if holding.is_empty() || !goes_on() {
            return Ok([left_out, holding].concat());
        }
    }
}
