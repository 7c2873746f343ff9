//! Line protocol over HTTP.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use super::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

fn write(cluster: &Cluster, path: &str, headers: &[(&str, &str)], body: &[u8]) -> (u16, String) {
    let mut response = cluster.node.raw("POST", path, headers, body);
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

#[test]
fn each_way_of_passing_a_token_a_precision_and_a_keyspace_works() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    cluster.cli(&["keyspace", "create", "telegraf"]).unwrap();
    let token = cluster.cli(&["token", "create", "t", "--role", "write", "--keyspace", "telegraf"]).unwrap();
    let token = token.trim();
    let calls = [
        (
            format!("/write?db=telegraf&rp=&u=any&p={token}&consistency=quorum"),
            "Accept",
            "*/*".to_owned(),
            "1700000000000001999",
        ),
        (
            "/write?db=telegraf&precision=u&consistency=".into(),
            "Authorization",
            format!("Token any:{token}"),
            "1700000001000000",
        ),
        (
            "/api/v2/write?org=o&bucket=telegraf/autogen&precision=ms".into(),
            "Authorization",
            format!("Token {token}"),
            "1700000002000",
        ),
        (
            "/api/v2/write?keyspace=telegraf&precision=s".into(),
            "Authorization",
            format!("Bearer {token}"),
            "1700000003",
        ),
    ];
    for (path, header, value, time) in &calls {
        let body = gzip(format!("m,device=d v=1i {time}").as_bytes());
        assert_eq!(
            write(&cluster, path, &[(header, value), ("Content-Encoding", "gzip")], &body),
            (204, String::new()),
            "{path}"
        );
    }
    let times = Value::from_iter(
        cluster
            .node
            .readings("/v1/readings?keyspace=telegraf&device=d")
            .iter()
            .map(|reading| reading["time"].clone()),
    );
    assert_eq!(
        times,
        json!([
            "2023-11-14T22:13:20.000001Z",
            "2023-11-14T22:13:21Z",
            "2023-11-14T22:13:22Z",
            "2023-11-14T22:13:23Z"
        ])
    );

    let admin = &cluster.file.admin_token;
    for (params, status, cause) in [
        ("db=telegraf".to_owned(), 401, "send a token"),
        ("p=wrong".into(), 401, "not known"),
        (format!("p={token}"), 403, "may not write"),
        (format!("p={admin}&db=nowhere"), 400, "database not found"),
        (format!("p={admin}&precision=fortnight"), 400, "`precision`"),
        (format!("p={admin}&db=default&bucket=telegraf"), 400, "only one"),
    ] {
        let answer = write(&cluster, &format!("/write?{params}"), &[], b"m,device=d v=1");
        assert!(answer.0 == status && answer.1.contains(cause), "{params}: {answer:?}");
    }
}

#[test]
fn a_bad_line_is_named_and_costs_no_other() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let path = format!("/write?precision=s&p={}", cluster.file.admin_token);
    let lines: [&[u8]; 9] = [
        b"\n# a comment",
        b"cpu,host=a,zone=x\\ y,core=0 idle=99,n=3i,on=t,note=\"two\nlines\" 1700000000",
        b"cpu,host=a,device=b idle=1 1700000000",
        b"cpu,host=a,device=b idle=2 1700000000",
        b"cpu,core=1 idle=1 1700000000",
        b"cpu,host=c idle=1,n=oops 1700000000",
        b"cpu,host=c idle=1 1700000000000000000",
        b"cpu,host=c note=\"\xe9\" 1700000000",
        b"cpu,host=c",
    ];
    let (status, problem) = write(&cluster, &path, &[], &lines.join(&b"\r\n"[..]));
    assert_eq!(status, 400);
    assert_mentions(
        problem,
        &[
            "partial write: line 7, ",
            "no tag `device`",
            "line 8, ",
            "line 9, ",
            "`precision`",
            "line 10, ",
            "UTF-8",
            "Lines refused: 5",
        ],
    );
    let stored = cluster
        .node
        .readings("/v1/latest?prefix=")
        .into_iter()
        .map(|reading| json!([reading["device"], reading["metric"], reading["value"]]));
    let named = |field| format!("cpu.{field},core=0,zone=x y");
    let expected = json!([
        ["a", named("idle"), 99.0],
        ["a", named("n"), 3],
        ["a", named("note"), "two\nlines"],
        ["a", named("on"), true],
        ["b", "cpu.idle,host=a", 2.0]
    ]);
    assert_eq!(Value::from_iter(stored), expected);

    let packed = [("Content-Encoding", "gzip")];
    assert_eq!(write(&cluster, &path, &packed, &gzip(&vec![b'\n'; 33 << 20])).0, 413);
    assert_mentions(write(&cluster, &path, &packed, b"m,device=d v=1").1, &["not valid gzip"]);
    assert_eq!(write(&cluster, &path, &[("Content-Encoding", "br")], b"m,device=d v=1").0, 415);
}

#[test]
fn the_later_line_wins_in_a_body_of_several_blocks() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let lines: String = (0..250_000)
        .flat_map(|second| [2, 1].map(|value| format!("m,device=d v={value} {second}\n")))
        .collect();
    assert_eq!(
        write(&cluster, &format!("/write?precision=s&p={}", cluster.file.admin_token), &[], lines.as_bytes())
            .0,
        204
    );
    assert_eq!(cluster.node.values("/v1/readings?device=d&step=1y&agg=sum"), json!([250_000.0]));
}
