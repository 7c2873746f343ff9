//! Input that cannot be used gets a clear answer, and costs nothing else.

use longhaul_codec::uplink::{BATCH_TOPIC, Batch, Receipt, Verdict, Write};

use super::*;

#[test]
fn an_unreadable_payload_is_acknowledged_counted_and_listed_and_blocks_nothing() {
    let (cluster, _node, gateway) = running();
    let deep = format!("{}1{}", r#"{"a":"#.repeat(17), "}".repeat(17));
    let long_topic = format!("sensors/{}", "x".repeat(257));
    let cases: [(&str, &[u8], u8, &str); 6] = [
        ("sensors/d", b"{\"n\": 1", 0x99, "not valid JSON"),
        ("sensors/d/n", b"\xff", 0x99, "not UTF-8"),
        ("sensors/d", deep.as_bytes(), 0x99, "16 levels of nesting"),
        ("sensors/d", br#"{"n": 1, "_ttl": "soon"}"#, 0x99, "not a duration"),
        (&long_topic, b"{}", 0x90, "longer than 256 bytes"),
        ("sensors/d", b"1", 0x99, "goes to sensors/DEVICE/METRIC"),
    ];
    let (mut old, mut new) = (cluster.device(V311), cluster.device(V5));
    for (topic, payload, code, reason) in cases {
        assert_eq!((old.publish(topic, payload, &[]), new.publish(topic, payload, &[])), (0, code));
        let newest = &cluster.gateway.get("/v1/unreadable")["messages"][0];
        assert_eq!(newest["topic"], topic);
        assert_mentions(&newest["reason"], &[reason]);
    }
    assert_eq!(new.publish("sensors/d/n", "1", &[("consistency", "most")]), 0x83);
    assert_eq!(new.publish("sensors/d", r#"{"n": 2, "big": 1e999}"#, &[]), 0);
    assert_eq!(old.publish_all((0..1500).map(|_| ("sensors/d".into(), "{".into())), 50), 1500);
    gateway.kill();

    let _gateway = cluster.start_gateway(&[]);
    let list = cluster.gateway.get("/v1/unreadable");
    assert_eq!((&list["count"], list["messages"].as_array().unwrap().len()), (&json!(1514), 1000));
    assert_eq!(cluster.gateway.drained()["accepted"], 1);
    assert_eq!(cluster.node.values("/v1/readings?device=d"), json!([2]));
}

#[test]
fn a_broken_or_oversized_packet_closes_only_its_own_connection() {
    let (cluster, _node, _gateway) = running();
    let mut bystander = cluster.device(V5);
    let announcing_2_mib = [0x32, 0x80, 0x80, 0x80, 0x01];
    for (bytes, code) in [
        (&announcing_2_mib[..], 0x95),
        (&[0x32, 0xff, 0xff, 0xff, 0xff, 0xff], 0x81),
        (&[0x36, 3, 0, 9, 0], 0x81),
        (&[0xd0, 0], 0x82),
    ] {
        let mut device = cluster.device(V5);
        let id = device.start_publish(1, "sensors/d/n", "1", &[]).unwrap();
        device.send(bytes).and_then(|()| device.expect_ack(0x40, id)).unwrap();
        let (kind, body) = device.receive().unwrap();
        assert_eq!((kind, body[0]), (0xe0, code));
        assert!(device.receive().is_err());
    }
    let rng = &mut fastrand::Rng::with_seed(1);
    for round in 0..300 {
        let version = [V311, V5][round % 2];
        let mut bytes =
            publish_packet(version, rng.u8(..3), 1, "sensors/noise", br#"{"n": 1}"#, &[("ttl", "5")]);
        (0..3).for_each(|_| *rng.choice(&mut bytes).unwrap() = rng.u8(..));
        cluster.device(version).send(&bytes).unwrap();
    }
    let nearly_1_mib = Value::from_iter((0..48_000).map(|n| json!({"ts": n, "n": n % 10}))).to_string();
    assert_eq!(bystander.publish("sensors/big", nearly_1_mib, &[("ack", "cluster")]), 0);
    assert_eq!(cluster.node.readings("/v1/readings?device=big").len(), 48_000);
    assert!(!_gateway.log().contains("panicked"));
}

#[test]
fn a_block_past_the_limit_is_rejected_without_being_inflated() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let tls = cluster.tls("ca.pem", Some("gateway-1/uplink".as_ref()));
    let mut gateway = Device::try_connect(&cluster.file.nodes[0].mqtt, tls, V5, "x", true).unwrap();
    let write = |block: &[u8]| Write {
        keyspace: Default::default(),
        level: Default::default(),
        block: block.to_vec().into(),
    };
    let writes = vec![write(&[1, 1, 0x80, 0x80, 0x80, 0x80, 4, 0]), write(&[2, 0])];
    gateway.start_publish(0, BATCH_TOPIC, Batch { id: 1, writes }.encode(), &[]).unwrap();
    let (_, body) = gateway.receive().unwrap();
    let outcomes = Receipt::decode(&body[2 + usize::from(body[1]) + 1..]).unwrap().outcomes;
    let refusals: Vec<_> = outcomes.iter().map(|outcome| outcome.whole_refusal().unwrap()).collect();
    assert_eq!([refusals[0].verdict, refusals[1].verdict], [Verdict::Rejected, Verdict::Retry]);
    assert_mentions(&refusals[0].reason, &["bytes in a decompressed block"]);
}

#[test]
fn bad_requests_get_problem_documents_that_name_the_cause() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let half_good = r#"{"readings": [{"device": "d", "metric": "n", "value": 1}, {"device": "", "metric": "n", "value": 1}]}"#;
    let cases = [
        ("GET /v1/readings", "", 400, "`device` is required"),
        ("GET /v1/readings?device=d&limit=100001", "", 400, "1 to 100000 readings"),
        ("GET /v1/readings?device=d&from=2027-01-02", "", 400, "no zone"),
        ("GET /v1/readings?device=d&from=9&to=8", "", 400, "`from` lies after `to`"),
        ("GET /v1/readings?device=d&cursor=x", "", 400, "`cursor`"),
        ("GET /v1/readings?device=d&every=1h", "", 400, "unknown parameter"),
        ("GET /v1/latest?keyspace=nope", "", 400, "longhaul keyspace create nope"),
        ("GET /v1/latest?consistency=any", "", 400, "writes only"),
        ("POST /v1/readings?ttl=0", half_good, 400, "between 1 second and 50 years"),
        ("POST /v1/readings", half_good, 400, "readings[1]: the device name is empty"),
        ("POST /v1/readings", &" ".repeat((16 << 20) + 1), 413, "over the limit"),
        ("PUT /v1/readings", "", 405, "PUT"),
        ("GET /v2", "", 404, "/v2"),
    ];
    for (call, body, status, cause) in cases {
        let (method, path) = call.split_once(' ').unwrap();
        let (found, problem) = cluster.node.call(method, path, body);
        assert_eq!((found, &problem["status"]), (status, &json!(status)), "{call}");
        assert_mentions(problem["detail"].as_str().unwrap(), &[cause]);
    }
    assert_eq!(cluster.node.values("/v1/latest?device=d"), json!([]));
}
