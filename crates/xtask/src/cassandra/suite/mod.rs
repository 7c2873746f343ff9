//! Longhaul on real Cassandra. A failure panics.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod backend;
mod cql;
mod datacenters;
mod outages;
mod security;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Api, Programs};
use serde_json::{Value, json};

use super::Scratch;

enum Test {
    /// On one node, which these tests share and leave running.
    Shared(fn(&Programs, &mut Scratch) -> Result<()>),
    Alone(fn(&Programs) -> Result<()>),
}

macro_rules! tests {
    ($($kind:ident $test:path),* $(,)?) => { [$((stringify!($test), Test::$kind($test))),*] };
}

pub(super) fn run(programs: &Programs, filter: &str) -> Result<()> {
    let tests = tests![
        Shared backend::it_conforms,
        Shared backend::it_answers_as_the_embedded_backend_does,
        Shared backend::nodes_that_race_agree_on_one_catalog,
        Shared backend::stamps_rise_across_nodes_and_restarts,
        Shared real_data_comes_back_bit_for_bit,
        Shared queries_streams_and_files_work_as_on_the_ring,
        Shared cql::the_documented_queries_answer_as_shown,
        Shared cql::what_is_deleted_or_expired_is_gone_for_cql_too,
        Shared cql::s7_status_names_the_device_that_outgrows_its_bucket,
        Shared outages::a_post_that_outlasts_one_write_is_stored_whole,
        Shared outages::cassandra_killed_in_a_drain_loses_nothing_and_no_node_restarts,
        Alone security::tls_a_password_and_a_periodic_commit_log,
        Alone datacenters::levels_hold_while_the_far_datacenter_is_down,
    ];
    let (mut shared, mut ran) = (None, 0);
    for (name, test) in tests.into_iter().filter(|(name, _)| name.contains(filter)) {
        let start = Instant::now();
        match test {
            Test::Shared(test) => {
                let mut scratch = shared.take().map_or_else(|| Scratch::running(&["eu:1"]), Ok)?;
                test(programs, &mut scratch).context(name)?;
                shared = Some(scratch);
            }
            Test::Alone(test) => {
                shared = None;
                test(programs).context(name)?;
            }
        }
        println!("cassandra: {name}: passed in {} s", start.elapsed().as_secs());
        ran += 1;
    }
    ensure!(ran > 0, "no test's name holds {filter:?}");
    Ok(())
}

fn real_data_comes_back_bit_for_bit(programs: &Programs, cassandra: &mut Scratch) -> Result<()> {
    crate::real_data::run(programs, &[&cassandra.setting(0), "backend.cassandra.prefix=real"])
}

fn queries_streams_and_files_work_as_on_the_ring(programs: &Programs, cassandra: &mut Scratch) -> Result<()> {
    crate::queries::run(
        programs,
        &[&cassandra.setting(0), "backend.cassandra.prefix=queries"],
        &Default::default(),
    )
}

/// Messages of ten devices, `NAME-0` to `NAME-9`, that each count up in `n`, a second apart.
fn counting(name: &str, each: std::ops::Range<i64>, level: &str) -> impl Iterator<Item = (String, String)> {
    let message = move |n: i64, device| {
        (
            format!("sensors/{name}-{device}"),
            json!({"ts": 1_700_000_000 + n, "n": n, "_consistency": level}).to_string(),
        )
    };
    each.flat_map(move |n| (0..10).map(move |device| message(n, device)))
}

#[track_caller]
fn assert_counted(node: &Api, name: &str, each: i64) {
    for device in 0..10 {
        let stored = node.values(&format!("/v1/readings?device={name}-{device}&limit=100000"));
        assert!(stored == Value::from_iter(0..each), "{name}-{device} is not whole");
    }
    assert_eq!(node.values(&format!("/v1/latest?prefix={name}-")), Value::from(vec![each - 1; 10]));
}
