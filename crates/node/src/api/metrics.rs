//! This node's figures, and those that gateways have reported to the cluster.

use std::sync::atomic::Ordering;

use longhaul_http::Metrics;

use super::gateways::{Listed, listed, seconds_since};
use super::{Caller, admin};

pub(super) async fn metrics(caller: Caller) -> Metrics {
    let (mut metrics, (nodes, gateways)) =
        (Metrics::default(), tokio::join!(admin::nodes(&caller), listed(&caller)));
    let received = caller.node.received_readings.load(Ordering::Relaxed);
    metrics.add(
        "node_received_readings_total",
        "Readings that gateways have sent to this node",
        &[],
        received as f64,
    );
    for node in &nodes {
        metrics.add(
            "node_up",
            "Whether a node serves, as this one sees it",
            &[("node", &node.name), ("dc", &node.dc)],
            node.up.into(),
        );
    }
    if let Some(own) = nodes.iter().find(|node| node.name == caller.node.name) {
        metrics.add("node_problems", "How many problems its status names", &[], own.problems.len() as f64);
        for (name, &figure) in &own.storage {
            metrics.add(
                &format!("storage_{name}"),
                "The figure of this name under `storage` in status",
                &[],
                figure as f64,
            );
        }
        let figures = own.ring.iter().flat_map(|ring| {
            [
                (
                    "ring_ownership_ratio",
                    "The part of all partitions that it is read for",
                    Some(ring.ownership),
                ),
                (
                    "ring_hints",
                    "Readings and deletes that it keeps for others",
                    ring.hints.map(|hints| hints as f64),
                ),
                (
                    "ring_hints_owed",
                    "Readings and deletes that others keep for it",
                    Some(ring.hints_owed as f64),
                ),
                (
                    "ring_repair_lag_seconds",
                    "Since it was last compared with all its peers",
                    ring.repair_lag_seconds.map(|lag| lag as f64),
                ),
            ]
        });
        for (name, help, value) in figures {
            value.inspect(|&value| metrics.add(name, help, &[], value));
        }
    }
    // A node that is not yet a member knows of none, and `node_up` says so.
    for Listed { name, state, report, .. } in gateways.unwrap_or_default() {
        if matches!(state, "connected" | "silent") {
            metrics.add(
                "gateway_connected",
                "Whether it has an uplink",
                &[("gateway", &name)],
                (state == "connected").into(),
            );
        }
        if let Some(report) = report {
            metrics.add(
                "gateway_report_age_seconds",
                "Since it last reported",
                &[("gateway", &name)],
                seconds_since(report.heard) as f64,
            );
            metrics.add_health(&name, &report.health);
        }
    }
    metrics
}
