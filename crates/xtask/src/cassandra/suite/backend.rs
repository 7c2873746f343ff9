//! The `Backend` trait itself.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::join_all;
use longhaul_backend::{Backend, Change, Error, Grant, Keyspace, Role, conformance};
use longhaul_cassandra::Cassandra;
use longhaul_codec::{Block, ReadingsBuilder};
use longhaul_core::{Cell, Consistency, Devices, LatestQuery, MICROS_PER_SECOND, Stamp, TimeRange, Value};
use longhaul_daemon::now;
use longhaul_ring::tcp::RealHost;
use longhaul_ring::{Ring, Seat, Settings};
use longhaul_tests::Programs;
use tokio::runtime::Runtime;

use super::Scratch;

async fn open(cassandra: &Scratch, prefix: &str, name: &str) -> Cassandra {
    Cassandra::open(cassandra.config(prefix), name, "eu").await.unwrap()
}

pub(super) fn it_conforms(_: &Programs, cassandra: &mut Scratch) -> Result<()> {
    Runtime::new()?.block_on(async {
        conformance::run(&open(cassandra, "conformance", "eu-1").await, "eu", &[("eu", 1)], now()).await
    });
    Ok(())
}

pub(super) fn it_answers_as_the_embedded_backend_does(_: &Programs, cassandra: &mut Scratch) -> Result<()> {
    let seeds = std::env::var("LONGHAUL_SEEDS").map_or(Ok(6), |seeds| seeds.parse())?;
    let ring = Ring::open(
        Arc::new(RealHost(None)),
        &cassandra.dir().join("ring"),
        Settings::new(Seat::new("eu-1", "eu", "")),
    )?;
    Runtime::new()?.block_on(async {
        ring.start().await;
        let compared =
            conformance::compare([&ring, &open(cassandra, "mix", "eu-1").await], "eu", 0..seeds).await;
        assert!(compared > 1000, "only {compared} readings were compared");
        println!("cassandra: {seeds} seeds, {compared} readings compared");
        ring.close().await;
    });
    Ok(())
}

pub(super) fn nodes_that_race_agree_on_one_catalog(_: &Programs, cassandra: &mut Scratch) -> Result<()> {
    Runtime::new()?.block_on(async {
        // All three find no tables, and make them at once.
        let nodes = join_all(["a", "b", "c"].map(|name| open(cassandra, "race", name))).await;
        let wanted = ["1m", "1h", "1d"].map(|bucket| Keyspace {
            bucket: bucket.parse().unwrap(),
            ..Keyspace::new("fleet".parse().unwrap(), [("eu".into(), 1)].into())
        });
        let results = join_all(
            nodes
                .iter()
                .zip(&wanted)
                .map(|(node, keyspace)| node.change(Change::CreateKeyspace(keyspace.clone()))),
        )
        .await;
        let losers = results.iter().filter(|result| matches!(result, Err(Error::Exists(_)))).count();
        let winner = results
            .iter()
            .position(Result::is_ok)
            .filter(|_| losers == 2)
            .unwrap_or_else(|| panic!("{results:?}"));

        let token = |number: u8| {
            let grant =
                Grant { name: format!("t{number}"), role: Role::Read, keyspaces: [].into(), created: now() };
            nodes[usize::from(number) % 3].change(Change::CreateToken { hash: [number; 32], grant })
        };
        assert_eq!(join_all((0..12).map(token)).await, vec![Ok(()); 12]);
        nodes[1].change(Change::RevokeToken { name: "t0".into() }).await.unwrap();
        // With no wait: a change returns once the other nodes have it.
        for node in &nodes {
            let catalog = node.catalog().unwrap();
            assert_eq!((&catalog.keyspaces[&wanted[0].name], catalog.tokens.len()), (&wanted[winner], 11));
        }
    });
    Ok(())
}

pub(super) fn stamps_rise_across_nodes_and_restarts(_: &Programs, cassandra: &mut Scratch) -> Result<()> {
    Runtime::new()?.block_on(async {
        let [a, b] = [open(cassandra, "race", "a").await, open(cassandra, "race", "b").await];
        let keyspace = a.catalog().unwrap().keyspaces["default"].clone();
        // From a gateway whose clock is five minutes fast.
        let (mut builder, fast) =
            (ReadingsBuilder::default(), Stamp(now().plus_micros(300 * MICROS_PER_SECOND)));
        let (device, metric) = (builder.device("d").unwrap(), builder.metric("m").unwrap());
        builder.push(
            device,
            metric,
            Cell { time: now(), stamp: fast, terms: Default::default(), value: Value::Int(1) },
        );
        a.write(&keyspace, Consistency::One, Block::encode(builder.finish())).await.unwrap();

        b.delete(&keyspace, Consistency::One, "d".parse().unwrap(), TimeRange::ALL).await.unwrap();
        let query = LatestQuery {
            devices: Devices::Prefix("d".into()),
            metrics: Default::default(),
            after: None,
            limit: 9,
        };
        assert_eq!(a.latest(&keyspace, Consistency::One, query).await.unwrap().readings, []);
        assert!(b.next_stamp().unwrap() > fast);
        tokio::join!(a.close(), b.close());
        assert!(open(cassandra, "race", "a").await.next_stamp().unwrap() > fast);
    });
    Ok(())
}
