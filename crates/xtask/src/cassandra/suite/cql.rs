//! What a person sees in Cassandra itself, through Apache's Python driver.

use anyhow::{Context, Result};
use longhaul_tests::{Api, Cluster, Process, Programs, Version, assert_mentions, eventually};
use serde_json::{Value, json};

use super::Scratch;
use crate::{output_of, root};

const DRIVER: &str = "cassandra-driver==3.30.1";

/// The rows of each statement.
pub(super) fn cql(cassandra: &Scratch, statements: &[&str]) -> Result<Value> {
    let mut python = crate::python_with(&[DRIVER])?;
    python.args([
        "-c",
        include_str!("cql.py"),
        &cassandra.servers.address(0),
        &json!(statements).to_string(),
    ]);
    Ok(serde_json::from_str(&output_of(&mut python)?)?)
}

/// A node with no prefix of its own, as in the docs.
fn start(programs: &Programs, cassandra: &Scratch) -> (Cluster, Process) {
    let cluster = Cluster::new(programs);
    let node = cluster.start_node(&[&cassandra.setting(0)]);
    (cluster, node)
}

#[track_caller]
fn post(node: &Api, params: &str, readings: Value) {
    let (status, answer) =
        node.call("POST", &format!("/v1/readings?{params}"), &json!({"readings": readings}).to_string());
    assert_eq!(status, 200, "{answer}");
}

/// The page has one `json` block of readings, and each `sql` block is followed by a `text` block of its rows.
pub(super) fn the_documented_queries_answer_as_shown(
    programs: &Programs,
    cassandra: &mut Scratch,
) -> Result<()> {
    let page = std::fs::read_to_string(root().join("docs/cassandra.md"))?;
    let blocks: Vec<_> =
        page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')).collect();
    let (_, body) = blocks.iter().find(|(kind, _)| *kind == "json").context("the page has no readings")?;
    let (cluster, _node) = start(programs, cassandra);
    post(&cluster.node, "", serde_json::from_str::<Value>(body)?["readings"].take());

    let examples: Vec<_> =
        blocks.windows(2).filter(|pair| pair[0].0 == "sql").map(|pair| (pair[0].1, pair[1].1)).collect();
    assert!(examples.len() >= 3 && examples.len() == page.matches("```sql").count());
    let answers = cql(cassandra, &Vec::from_iter(examples.iter().map(|(query, _)| *query)))?;
    for ((query, shown), rows) in examples.iter().zip(answers.as_array().unwrap()) {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let found: Vec<Vec<_>> = rows
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row.as_array().unwrap().iter().map(text).collect())
            .collect();
        let shown: Vec<Vec<_>> =
            shown.lines().skip(1).map(|line| line.split('|').map(str::trim).collect()).collect();
        assert_eq!(found, shown, "{query}");
    }
    let tables = cql(
        cassandra,
        &["history", "latest", "buckets"]
            .map(|table| format!("SELECT * FROM longhaul_default.{table}"))
            .each_ref()
            .map(String::as_str),
    )?;
    let cells = tables
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|rows| rows.as_array().unwrap())
        .flat_map(|row| row.as_array().unwrap());
    assert!(cells.clone().count() > 20 && !cells.clone().any(Value::is_null), "{tables}");
    Ok(())
}

pub(super) fn what_is_deleted_or_expired_is_gone_for_cql_too(
    programs: &Programs,
    cassandra: &mut Scratch,
) -> Result<()> {
    let cluster = Cluster::new(programs);
    // This gateway is offline until after the delete, with readings in a bucket that Cassandra has not seen.
    let gateway = cluster.start_gateway(&[]);
    cluster.device(Version::V5).publish("sensors/gone", r#"{"ts": 1750000000, "m": "late"}"#, &[]);
    cluster.device(Version::V5).publish("sensors/kept/m", "kept", &[]);
    gateway.kill();
    let _node = cluster.start_node(&[&cassandra.setting(0), "backend.cassandra.prefix=gone"]);
    post(
        &cluster.node,
        "",
        json!([{"device": "gone", "metric": "m", "time": 1_700_000_000, "value": "early"}]),
    );

    post(&cluster.node, "ttl=1s", json!([{"device": "brief", "metric": "m", "value": "brief"}]));
    cluster.cli(&["delete", "gone", "--all"]).unwrap();
    let _gateway = cluster.start_gateway(&[]);
    assert_eq!(cluster.gateway.drained()["forwarded"], 2);

    eventually("Cassandra expires the reading", || {
        cql(cassandra, &["SELECT value.text FROM gone_default.history"]).unwrap() == json!([[["kept"]]])
    });
    cluster.cli(&["compact"]).unwrap();
    let latest = cql(
        cassandra,
        &[
            "SELECT device, reading.value.text FROM gone_default.latest WHERE device IN ('brief', 'gone', 'kept')",
        ],
    )?;
    assert_eq!(latest, json!([[["brief", null], ["gone", null], ["kept", "kept"]]]));
    assert_eq!(cluster.node.values("/v1/latest?limit=9"), json!(["kept"]));
    Ok(())
}

pub(super) fn s7_status_names_the_device_that_outgrows_its_bucket(
    programs: &Programs,
    cassandra: &mut Scratch,
) -> Result<()> {
    let cluster = Cluster::with_datacenters(programs, &["eu:2"]);
    let settings = [&cassandra.setting(0), "backend.cassandra.prefix=s7"];
    let _nodes = [0, 1].map(|node| cluster.start_node_at(node, &settings));
    let series = |device: &str, count: i64, millis_apart: i64| {
        Value::from_iter((0..count).map(|n| json!({"device": device, "metric": "n", "time": 1_700_000_000_000 + n * millis_apart, "value": n})))
    };
    post(&cluster.node, "", series("engine", 20_000, 1));
    post(&cluster.node, "", series("thermostat", 8760, 3_600_000));
    // Through the node that took neither.
    let other = cluster.node_at(1);
    assert!(other.values("/v1/readings?device=engine") == Value::from_iter(0..20_000));
    assert!(other.values("/v1/readings?device=thermostat&order=desc") == Value::from_iter((0..8760).rev()));
    eventually("the other node hears of it", || other.get("/v1/status").to_string().contains("engine"));
    let status = cluster.cli(&["status"]).unwrap();
    assert_mentions(&status, &["eu-1", "eu-2", "\"engine\" outgrows", "--bucket 10m"]);
    assert!(!status.contains("thermostat"), "{status}");

    let writer = cluster.cli(&["token", "create", "writer", "--role", "write"]).unwrap();
    assert!(!Api::new(&other.url, &writer).get("/v1/status").to_string().contains("engine"));
    Ok(())
}
