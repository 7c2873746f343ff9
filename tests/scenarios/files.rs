//! `import` and `export`.

use std::fs;

use longhaul_codec::{BLOCK_MEDIA_TYPE, Block};
use longhaul_core::{Cell, Held, Stamp, Timestamp};
use parquet::file::reader::SerializedFileReader;

use super::*;

#[test]
fn an_import_names_its_bad_rows_stores_the_rest_and_is_harmless_to_repeat() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let text = "\u{feff}Küche\r\nDate\tTime\tt\r\n29.03.2027\t16:05\t21,5\r\n29.03.2027\t16:05\t22\r\n31.02.2027\t16:06\t1\r\n01.02.2026\t01:00\t-3\r\n";
    fs::write(cluster.path("log.txt"), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)))
        .unwrap();
    let import = |more: &[&str]| {
        let output =
            cluster.cli_command(&[&["import", "log.txt", "--device", "k"], more].concat()).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_mentions(import(&["--dry-run"]), &["Would store 2 readings", "taken as UTC", "day first"]);
    assert_mentions(import(&["--keyspace", "other"]), &["no keyspace"]);
    assert_eq!(cluster.node.values("/v1/readings?device=k"), json!([]));
    for _ in 0..2 {
        assert_mentions(
            import(&["--zone", "Europe/Berlin"]),
            &["Stored 2 readings", "1 reading had the device", "line 5: ", "1 bad row"],
        );
        assert_eq!(
            rows(&cluster.node.readings("/v1/readings?device=k")),
            json!([["k", "t", "2026-02-01T00:00:00Z", -3], ["k", "t", "2027-03-29T14:05:00Z", 22]])
        );
    }
    fs::write(
        cluster.path("unset.csv"),
        format!("time,device,t\n1970-01-01T00:00:05Z,u,1\n{},u,2\n", now_seconds()),
    )
    .unwrap();
    assert_mentions(
        cluster.cli(&["import", "unset.csv", "--ttl", "1h"]).unwrap(),
        &["1 reading had outlived"],
    );
    assert_mentions(import(&["--ttl", "1h", "--json"]), &["\"repeated\":1", "\"bad\":[{\"line\":5,"]);
}

#[test]
fn an_export_is_the_same_by_any_number_of_ranges_and_imports_to_the_same_readings() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let values = [
        json!(20),
        json!(20.0),
        json!(-0.0),
        json!(i64::MIN),
        json!(false),
        json!("20"),
        json!(""),
        json!("=1;\"\n'"),
    ];
    post_all(
        &cluster.node,
        (0..20).flat_map(|device| {
            values.iter().zip(0..).map(move |(value, n)| {
                json!([format!("@{device} "), "-m", 1_700_000_000 + 43_200 * n, value])
            })
        }),
    );
    post_all(
        &cluster.node,
        (0..60_000).map(|n| json!(["busy", format!("m{}", n % 7), 1_700_000_000 + n / 7, n])),
    );
    post_all(&cluster.node, [json!(["ahead", "m", "2100-01-01T00:00:00Z", 1])]);
    assert_mentions(cluster.cli(&["export", "all.csv"]).unwrap(), &["60161 readings"]);
    assert_eq!(
        fs::read_to_string(cluster.path("all.csv")).unwrap(),
        cluster.cli(&["export", "--parallel", "1"]).unwrap()
    );
    let from_memory = cluster.cli(&["export"]).unwrap();
    cluster.cli(&["compact"]).unwrap();
    assert!(cluster.cli(&["export"]).unwrap() == from_memory);
    assert_mentions(cluster.cli(&["export", "all.csv"]).unwrap_err(), &["exists already"]);
    cluster.cli(&["keyspace", "create", "copy"]).unwrap();
    cluster.cli(&["import", "all.csv", "--keyspace", "copy"]).unwrap();
    let [original, copy] = ["default", "copy"].map(|keyspace| {
        json!(cluster.node.readings(&format!("/v1/readings?prefix=&keyspace={keyspace}"))).to_string()
    });
    assert!(original == copy);

    assert_mentions(cluster.cli(&["export", "days/", "--prefix", "@7"]).unwrap(), &["8 readings", "5 files"]);
    assert_mentions(cluster.cli(&["export", "days"]).unwrap_err(), &["not empty"]);
    let day = SerializedFileReader::try_from(cluster.path("days/day=2023-11-16/part-0001.parquet").as_path())
        .unwrap();
    let stored = Vec::from_iter(day.into_iter().map(|row| {
        Vec::from_iter(row.unwrap().get_column_iter().skip(1).map(|(_, field)| field.to_string())).join(" ")
    }));
    assert_eq!(
        stored,
        [
            "\"@7 \" \"-m\" -9.223372036854776E18 -9223372036854775808 null null",
            "\"@7 \" \"-m\" null null false null"
        ]
    );
    assert_eq!(fs::read_dir(cluster.path("days")).unwrap().count(), 5);
}

#[test]
fn an_import_waits_out_a_restart() {
    let cluster = cluster();
    let (node, rows) = (
        cluster.start_node(&[]),
        String::from_iter((0..600_000).map(|n| format!("{},{n}\n", 1_700_000_000 + n))),
    );
    let mut import = cluster.cli_command(&["import", "-", "--device", "d", "--columns", "time,n"]);
    let mut import = import.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let mut feed = |bytes: &[u8]| std::io::Write::write_all(import.stdin.as_mut().unwrap(), bytes).unwrap();
    let (early, late) = rows.as_bytes().split_at(rows.len() * 3 / 5);
    feed(early);
    eventually("a batch is stored", || cluster.node.values("/v1/latest?device=d") != json!([]));
    node.kill();
    feed(late);
    let _node = cluster.start_node(&[]);
    assert!(import.wait().unwrap().success());
    assert_eq!(cluster.node.values("/v1/readings?device=d&step=50y&agg=count"), json!([600_000]));
}

#[test]
fn a_block_brings_neither_its_own_stamps_nor_what_json_could_not() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let post_block = |seconds, float| {
        let cell = Cell {
            time: Timestamp::from_seconds(seconds),
            stamp: Stamp(Timestamp::NEVER),
            terms: Default::default(),
            value: longhaul_core::Value::Float(float),
        };
        let block = Block::encode(
            [Held { device: "d".parse().unwrap(), metric: "n".parse().unwrap(), cell }].into_iter().collect(),
        );
        let headers = [
            ("Authorization", &*format!("Bearer {}", cluster.file.admin_token)),
            ("Content-Type", BLOCK_MEDIA_TYPE),
        ];
        cluster.node.raw("POST", "/v1/readings", &headers, block.bytes()).status().as_u16()
    };
    assert_eq!(
        [post_block(5, 9.0), post_block(6, f64::NAN), post_block(200_000_000_000, 1.0)],
        [200, 400, 400]
    );
    post(&cluster.node, "", "d", 5, 1);
    assert_eq!(cluster.node.values("/v1/readings?device=d"), json!([1]));
}
