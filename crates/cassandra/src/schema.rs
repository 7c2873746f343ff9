//! Naming and creating keyspaces and tables. Every step may be repeated, also by two nodes at once.

use std::collections::BTreeMap;
use std::time::Duration;

use longhaul_backend::{Error, Keyspace};
use longhaul_core::{KeyspaceName, MICROS_PER_SECOND};
use scylla::statement::Statement;
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::connection::{Connection, failure};

/// Of the tables, and of the JSON in them.
pub(crate) const VERSION: i32 = 1;
/// The partition key of the tables that all nodes share.
pub(crate) const CLUSTER: &str = "longhaul";

const MAX_CQL_NAME_BYTES: usize = 48;
const DDL_TIMEOUT: Duration = Duration::from_secs(60);
const HOUR_MICROS: i64 = 3600 * MICROS_PER_SECOND;
/// Time-window compaction works best with a few dozen windows to a TTL.
const WINDOWS_IN_A_TTL: i64 = 30;
const WINDOW_WITHOUT_TTL_MICROS: i64 = 7 * 24 * HOUR_MICROS;

/// What Cassandra calls a keyspace. A name that it cannot spell gets a hash, after two underscores, which
/// no other name begins with.
pub(crate) fn cql_name(prefix: &str, name: &KeyspaceName) -> String {
    let plain = format!("{prefix}_{name}");
    if plain.len() <= MAX_CQL_NAME_BYTES && !name.contains('-') {
        return plain;
    }
    let (mut spelt, hash) = (format!("{prefix}__{}", name.replace('-', "_")), xxh3_64(name.as_bytes()));
    spelt.truncate(MAX_CQL_NAME_BYTES - 13);
    format!("{spelt}_{:012x}", hash >> 16)
}

impl Connection {
    pub(crate) async fn create_cluster_tables(&self) -> Result<(), Error> {
        self.create(&self.prefix, &self.default_replicas(), include_str!("cluster.cql")).await
    }

    pub(crate) async fn create_keyspace_tables(&self, keyspace: &Keyspace) -> Result<(), Error> {
        let window = keyspace.ttl.micros().map_or(WINDOW_WITHOUT_TTL_MICROS, |ttl| ttl / WINDOWS_IN_A_TTL);
        let hours = (window.max(keyspace.bucket.micros()) / HOUR_MICROS).max(1);
        let script = include_str!("keyspace.cql").replace("$window_hours", &hours.to_string());
        self.create(&cql_name(&self.prefix, &keyspace.name), &keyspace.replicas, &script).await
    }

    async fn create(&self, name: &str, replicas: &BTreeMap<String, u32>, script: &str) -> Result<(), Error> {
        for text in statements(name, replicas, script) {
            let mut statement = Statement::new(text);
            statement.set_request_timeout(Some(DDL_TIMEOUT));
            let created = self.session.query_unpaged(statement, ()).await;
            created.map_err(|error| failure(format_args!("cannot create the tables of {name}"), error))?;
        }
        Ok(())
    }
}

fn statements(keyspace: &str, replicas: &BTreeMap<String, u32>, script: &str) -> Vec<String> {
    let counts: String =
        replicas.iter().map(|(dc, count)| format!(", '{}': {count}", dc.replace('\'', "''"))).collect();
    let first = format!(
        "CREATE KEYSPACE IF NOT EXISTS \"{keyspace}\" WITH replication = {{'class': 'NetworkTopologyStrategy'{counts}}}"
    );
    let script = script.replace("$keyspace", &format!("\"{keyspace}\""));
    let rest = script.split_inclusive(";\n").map(|text| {
        // Two nodes that create one table at once would give it two random ids, and Cassandra would split.
        let table = text.split_whitespace().find(|word| word.starts_with('"')).unwrap_or_default();
        let id = Uuid::from_u128(xxh3_128(table.as_bytes()));
        text.replace("$id", &format!("ID = '{id}'"))
    });
    std::iter::once(first).chain(rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_keyspace_has_a_name_of_its_own_that_cassandra_can_spell() {
        let of = |name: &str| cql_name("longhaul", &name.parse().unwrap());
        assert_eq!(of("fleet_eu"), "longhaul_fleet_eu");
        assert_eq!(of("fleet-eu"), "longhaul__fleet_eu_7df3fa1e2574");
        let long = ["a".repeat(39), "a".repeat(40), "a".repeat(48)].map(|name| of(&name));
        assert!(long.iter().all(|name| name.len() == MAX_CQL_NAME_BYTES) && long[1] != long[2], "{long:?}");
    }

    #[test]
    fn a_datacenter_s_name_stays_text_and_each_table_has_its_own_fixed_id() {
        let all = statements("k", &[("it's".into(), 2)].into(), include_str!("cluster.cql"));
        assert!(all[0].ends_with("{'class': 'NetworkTopologyStrategy', 'it''s': 2}"), "{}", all[0]);
        let ids: Vec<_> = all[1..3].iter().map(|text| &text.split_once("ID = '").unwrap().1[..36]).collect();
        assert_eq!(ids, ["ff66acb7-602a-9bcc-8511-b28c59118a43", "876c7e7c-2b1d-1bee-11b9-d3981de13707"]);
    }
}
