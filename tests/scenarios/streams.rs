//! Watching readings as they are stored.

use super::*;

#[track_caller]
fn next_rows(events: &mut impl Iterator<Item = (String, Value)>) -> Value {
    let (name, data) = events.next().unwrap();
    assert_eq!(name, "", "{data}");
    rows(data["readings"].as_array().unwrap())
}

#[test]
fn a_stream_shows_what_any_node_stores_and_says_when_it_may_have_missed_some() {
    let (cluster, mut nodes) = ring_of(3);
    let (_gateway, time) = (cluster.start_gateway(&[]), "2026-01-01T00:00:00Z");
    post_all(&cluster.node, [json!(["truck-1", "rpm", time, 1000])]);
    let mut events = cluster.node_at(2).events("prefix=truck&metric=rpm&gt=100");
    for index in 0..3 {
        let wanted = json!([format!("truck-{index}"), "rpm", time, 101 + index]);
        post_all(
            &cluster.node_at(index),
            [
                json!(["van", "rpm", time, 500]),
                json!(["truck-8", "oil", time, 500]),
                json!(["truck-9", "rpm", time, 100]),
                wanted.clone(),
            ],
        );
        assert_eq!(next_rows(&mut events), json!([wanted]));
    }
    cluster.device(V311).publish("sensors/truck-5", json!({"ts": time, "rpm": 900.5}).to_string(), &[]);
    assert_eq!(next_rows(&mut events), json!([["truck-5", "rpm", time, 900.5]]));

    nodes[1] = None;
    let (name, notice) = events.find(|(name, _)| !name.is_empty()).unwrap();
    assert!(name == "gap" && notice["detail"].as_str().unwrap().contains("eu-2"), "{name}: {notice}");
    nodes[1] = Some(cluster.start_node_at(1, &[]));
    events
        .find(|(_, notice)| notice["detail"].as_str().is_some_and(|detail| detail.contains("not passed on")))
        .unwrap();
    eventually("the node is back", || post(&cluster.node_at(1), "", "x", 1, 1).0 == 200);
    post_all(&cluster.node_at(1), [json!(["truck-6", "rpm", time, 106])]);
    assert_eq!(
        next_rows(&mut events.filter(|(name, _)| name != "gap")),
        json!([["truck-6", "rpm", time, 106]])
    );
}

#[test]
fn a_stream_shows_nothing_deleted_or_expired_and_ends_with_its_token_or_its_node() {
    let cluster = cluster();
    let gateway = cluster.start_gateway(&[]);
    cluster.device(V311).publish_all(numbered(0..3), 1);
    gateway.kill();
    let node = cluster.start_node(&[]);
    cluster.cli(&["delete", "d", "--to", "1700000002"]).unwrap();
    let reader =
        Api::new(&cluster.node.url, &cluster.cli(&["token", "create", "r", "--role", "read"]).unwrap());
    let (mut events, admin_events) = (reader.events(""), cluster.node.events("device=none"));
    post(&cluster.node, "ttl=1h", "d", 1_700_000_005, 5);
    let _gateway = cluster.start_gateway(&[]);
    assert_eq!(next_rows(&mut events), json!([["d", "n", "2023-11-14T22:13:22Z", 2]]));

    cluster.cli(&["token", "revoke", "r"]).unwrap();
    assert_mentions(format!("{:?}", events.last()), &["end", "revoked"]);
    assert!(node.terminate().success());
    assert_mentions(format!("{:?}", admin_events.last()), &["end", "stopping"]);
}

#[test]
fn a_client_that_does_not_read_holds_up_neither_writes_nor_other_watchers() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let (mut stalled, mut prompt) = (cluster.node.events("device=loud"), cluster.node.events("device=quiet"));
    let text = "x".repeat(60_000);
    for round in 0..8 {
        post_all(
            &cluster.node,
            (0..100)
                .map(|n| json!(["loud", "text", 1_700_000_000 + 100 * round + n, text]))
                .chain([json!(["quiet", "n", null, round])]),
        );
        assert_eq!(next_rows(&mut prompt)[0][3], round);
    }
    assert_mentions(stalled.find(|(name, _)| name == "gap").unwrap().1, &["more slowly"]);
    post_all(&cluster.node, [json!(["loud", "n", null, 1])]);
    assert_eq!(next_rows(&mut stalled)[0][3], 1);
}

#[test]
fn the_command_line_watches() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let watch =
        Process::spawn(&mut cluster.cli_command(&["watch", "d", "--json"]), &cluster.path("watch.log"));
    eventually("it watches", || watch.log().contains("Watching"));
    post(&cluster.node, "", "d", 1_700_000_000, 7);
    eventually("it shows the reading", || {
        watch
            .log()
            .ends_with("{\"device\":\"d\",\"metric\":\"n\",\"time\":\"2023-11-14T22:13:20Z\",\"value\":7}\n")
    });
}
