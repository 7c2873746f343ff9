//! Several nodes, as real processes.

use std::process::Command;

use std::os::unix::fs::PermissionsExt;

use super::*;

fn ring(datacenters: &[&str]) -> Cluster {
    Cluster::with_datacenters(&cluster().programs, datacenters)
}

fn join_command(cluster: &Cluster, token: &str, dir: &str, port: u16) -> Command {
    let mut join = Command::new(&cluster.programs.longhaul);
    join.args(["join", token.trim(), "--base-port", &(cluster.base_port + port).to_string(), "--dir"])
        .arg(cluster.path(dir));
    join
}

fn api_at(cluster: &Cluster, port: u16) -> Api {
    Api::new(&format!("http://127.0.0.1:{}", cluster.base_port + port), &cluster.file.admin_token)
}

fn join(cluster: &Cluster, invite: &[&str], port: u16) -> Process {
    let token = cluster.cli(&[&["ring", "invite"], invite].concat()).unwrap();
    let is_member =
        || api_at(cluster, port).try_call("GET", "/v1/ring", "").is_some_and(|(status, _)| status == 200);
    Process::spawn(
        &mut join_command(cluster, &token, invite[0], port),
        &cluster.path(&format!("{}.log", invite[0])),
    )
    .ready_when(is_member)
}

#[test]
fn starting_the_nodes_forms_the_cluster_and_until_then_each_says_what_it_waits_for() {
    let cluster = ring(&["eu:2", "us:1"]);
    let _first = [0, 1].map(|index| cluster.start_node_at(index, &[]));
    let (status, problem) = post(&cluster.node, "", "d", 1_700_000_000, 1);
    assert_eq!(status, 503);
    assert_mentions(problem, &["waits for", &format!("127.0.0.1:{}", cluster.base_port + 10)]);

    let _last = cluster.start_node_at(2, &[]);
    assert_eq!(post(&cluster.node, "consistency=ALL", "d", 1_700_000_000, 1).0, 200);
    assert_mentions(cluster.cli(&["keyspace", "list"]).unwrap(), &["eu:2", "us:1"]);
    assert_mentions(cluster.cli(&["status"]).unwrap(), &["us-1", "100.0%", "HINTS", "REPAIR_LAG"]);
    assert_mentions(cluster.cli(&["ring"]).unwrap(), &["eu-2", "default 100.0%", "settled"]);
    assert_mentions(cluster.cli(&["repair"]).unwrap(), &["us-1"]);

    let token = cluster.cli(&["token", "create", "reader"]).unwrap();
    let reader = Api::new(&cluster.file.nodes[2].http, &token);
    assert_eq!(reader.values("/v1/latest?device=d"), json!([1]));
    assert_eq!(reader.call("POST", "/v1/ring/invitations", r#"{"name": "x", "dc": "eu"}"#).0, 403);
    cluster.cli(&["token", "revoke", "reader"]).unwrap();
    assert_eq!(reader.call("GET", "/v1/latest?device=d", "").0, 401);
    assert_mentions(
        cluster.cli(&["ring", "decommission", "eu-2"]).unwrap_err(),
        &["would have 1 nodes for the 2 replicas"],
    );
    assert_mentions(cluster.cli(&["ring", "remove", "eu-2"]).unwrap_err(), &["eu-2 is up"]);
}

#[test]
fn r2_a_replica_and_then_a_datacenter_converge_after_their_hints_are_gone() {
    let (cluster, set) = (ring(&["eu:3", "us:3"]), ["ring.hint_max_age=1s", "ring.repair_interval=2s"]);
    let mut nodes = cluster.start_nodes(&set);
    let load = Load::start("d", vec![cluster.node_at(0), cluster.node_at(1)], "LOCAL_QUORUM");
    for victims in [2..3, 3..6] {
        victims.for_each(|victim| nodes[victim] = None);
        load.goes_on();
    }
    let acknowledged = load.finish();
    eventually("the hints are dropped, and the lag shows", || {
        let (own, down) = (status_of(&cluster.node, "eu-1"), status_of(&cluster.node, "us-2"));
        let has_dropped = own["storage"]["hints_dropped"].as_u64() > Some(0) && down["hints_owed"] == 0;
        has_dropped
            && down["up"] == false
            && [own, down].iter().all(|node| node["repair_lag_seconds"].as_u64() > Some(4))
    });
    nodes.splice(2.., (2..6).map(|index| Some(cluster.start_node_at(index, &set))));
    eventually("every node has repaired", || {
        let status = cluster.node.get("/v1/status");
        status["nodes"].as_array().unwrap().iter().all(|node| node["repair_lag_seconds"].as_u64() < Some(4))
    });
    // At this level a node answers from its own store, and mends nothing.
    for index in 2..6 {
        eventually("it has caught up", || acknowledged.missing(&cluster.node_at(index), "LOCAL_ONE") == 0);
    }
    nodes.drain(..5);
    assert_eq!(acknowledged.missing(&cluster.node_at(5), "ONE"), 0);
}

#[test]
fn r3_nodes_join_leave_and_are_replaced_under_load() {
    let cluster = ring(&["eu:3"]);
    let mut nodes = cluster.start_nodes(&[]);
    let apis =
        (0..3).map(|index| cluster.node_at(index)).chain([20, 24, 28].map(|port| api_at(&cluster, port)));
    let load = Load::start("d", apis.collect(), "QUORUM");
    let step = |args: &[&str]| {
        cluster.cli(args).unwrap();
        load.goes_on();
    };
    load.goes_on();
    let fourth = join(&cluster, &["eu-4"], 20);
    step(&["ring", "wait"]);
    assert_eq!(status_of(&cluster.node, "eu-4")["ownership"], 0.75);

    step(&["ring", "decommission", "eu-2"]);
    assert_mentions(post(&cluster.node_at(1), "", "d", 0, 1).1, &["taken out of the cluster"]);
    nodes[1] = None;

    nodes[2] = None;
    std::fs::remove_dir_all(&cluster.file.nodes[2].data).unwrap();
    nodes[2] = Some(cluster.start_node_at(2, &[]));
    assert_mentions(
        cluster.node_at(2).call("GET", "/v1/latest?device=d-0&consistency=ONE", "").1,
        &["lost its data", "ring replace eu-3"],
    );
    step(&["ring", "replace", "eu-3"]);

    fourth.kill();
    let _fifth = join(&cluster, &["eu-5", "--replaces", "eu-4"], 24);
    step(&["ring", "wait"]);

    let _far = join(&cluster, &["us-1", "--dc", "us"], 28);
    step(&["keyspace", "alter", "default", "--replicas", "eu:2", "--replicas", "us:1"]);
    let acknowledged = load.finish();
    assert_eq!(acknowledged.missing(&cluster.node, "QUORUM"), 0);

    cluster.cli(&["repair"]).unwrap();
    assert_eq!(acknowledged.missing(&api_at(&cluster, 28), "LOCAL_ONE"), 0);
    let stored = |name| status_of(&cluster.node, name)["storage"]["segment_readings"].as_u64().unwrap();
    eventually("each reading is stored three times, and no more", || {
        cluster.cli(&["compact"]).unwrap();
        ["eu-1", "eu-3", "eu-5"].map(stored).iter().sum::<u64>() == 2 * stored("us-1")
    });
}

#[test]
fn a_join_that_crashes_goes_on_where_it_was() {
    let cluster = ring(&["eu:1"]);
    let _first = cluster.start_node(&[]);
    for round in 0..8 {
        let reading = |n: i64| json!({"device": format!("d{round}-{}", n % 4), "metric": "n", "time": 1_700_000_000 + n, "value": fastrand::f64()});
        let body = json!({"readings": Value::from_iter((0..50_000).map(reading))});
        assert_eq!(cluster.node.call("POST", "/v1/readings", &body.to_string()).0, 200);
    }
    drop(join(&cluster, &["us-1", "--dc", "us"], 20));
    let start = |set: &str| {
        let mut node = Command::new(&cluster.programs.longhaul);
        node.args(["node", "--set", set, "--config"]).arg(cluster.path("us-1/node.toml"));
        Process::spawn(&mut node, &cluster.path("us-1.log")).ready_when(|| api_at(&cluster, 20).is_healthy())
    };
    let fetched = || status_of(&cluster.node, "us-1")["streaming"]["readings"].as_u64().unwrap_or(0);
    let slow = start("ring.stream_bytes_per_second=1KiB");
    cluster
        .cli(&["keyspace", "alter", "default", "--replicas", "eu:1", "--replicas", "us:1", "--no-wait"])
        .unwrap();
    eventually("a part has moved", || fetched() > 0);
    let before = fetched();
    assert_mentions(
        cluster.cli(&["status"]).unwrap(),
        &["joining", &format!("us-1: has fetched {before} readings")],
    );
    slow.kill();

    let _again = start("ring.stream_bytes_per_second=1MiB");
    let mut after = 0;
    eventually("the rest has moved", || {
        after = fetched().max(after);
        cluster.node.get("/v1/ring")["layout"] == "settled"
    });
    assert!(before < 400_000 && after > 0 && before + after <= 400_000, "{before} and then {after}");
    assert_eq!(api_at(&cluster, 20).readings("/v1/readings?device=d7-3&consistency=LOCAL_ONE").len(), 12_500);
}

#[test]
fn a_join_token_works_once_and_a_gateway_is_no_node() {
    let cluster = ring(&["eu:1"]);
    let first = cluster.start_node(&[]);
    let config = &cluster.file.nodes[0].config;
    std::fs::set_permissions(config, PermissionsExt::from_mode(0o640)).unwrap();
    let [stale, token] = [(); 2].map(|()| cluster.cli(&["ring", "invite", "eu-2"]).unwrap());
    assert!(std::fs::read_to_string(config).unwrap().contains("\nseeds = "));
    assert_eq!(config.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_mentions(
        run(&mut join_command(&cluster, &token[..500], "cut", 20)).unwrap_err(),
        &["no whole join token"],
    );
    assert_mentions(run(&mut join_command(&cluster, &stale, "stale", 20)).unwrap_err(), &["used, replaced"]);
    let _second = Process::spawn(&mut join_command(&cluster, &token, "eu-2", 20), &cluster.path("eu-2.log"));
    eventually("it has joined", || status_of(&cluster.node, "eu-2")["up"] == true);
    assert_mentions(run(&mut join_command(&cluster, &token, "again", 24)).unwrap_err(), &["used, replaced"]);
    assert_mentions(cluster.cli(&["ring", "invite", "eu-2"]).unwrap_err(), &["exists already"]);

    // A gateway trusts the new node's certificate, which the intermediate signed.
    let _gateway =
        cluster.start_gateway(&[&format!("uplink.nodes=[\"127.0.0.1:{}\"]", cluster.base_port + 21)]);
    assert_eq!(cluster.device(V5).publish("sensors/d/n", "1", &[("ack", "cluster")]), 0);

    cluster.cli(&["ring", "invite", "gateway-1"]).unwrap();
    let (stem, listen) = (cluster.path("gateway-1/uplink"), |port: u16| {
        format!("listen=127.0.0.1:{}", cluster.base_port + port)
    });
    let set = [
        "name=gateway-1".into(),
        format!("data_dir={}", cluster.path("posing").display()),
        format!("http.{}", listen(30)),
        format!("mqtt.{}", listen(31)),
        format!("ring.{}", listen(32)),
        format!("ring.cert={}.pem", stem.display()),
        format!("ring.key={}.key", stem.display()),
        format!("ring.seeds=[\"127.0.0.1:{}\"]", cluster.base_port + 2),
    ];
    let _posing = Process::spawn(
        &mut cluster.node_command(&set.each_ref().map(String::as_str)),
        &cluster.path("posing.log"),
    );
    eventually("it is refused", || first.log().contains("the certificate is not a node's"));
    assert_eq!(status_of(&cluster.node, "gateway-1"), Value::Null);
}

#[test]
fn the_founder_of_a_cluster_that_has_grown_never_founds_another() {
    let cluster = ring(&["eu:1"]);
    drop((cluster.start_node(&[]), join(&cluster, &["eu-2"], 20)));
    let _unmounted = cluster.start_node(&[&format!("data_dir={}", cluster.path("empty").display())]);
    assert_mentions(
        post(&cluster.node, "consistency=ONE", "d", 1_700_000_000, 1).1,
        &["503", "mount its data directory"],
    );
}

#[test]
fn a_node_outlives_a_wrong_certificate_and_moves_to_a_new_address() {
    let cluster = ring(&["eu:2"]);
    let mut nodes = cluster.start_nodes(&[]);
    nodes[1] = None;
    let borrowed = ["cert=pem", "key=key"].map(|key| {
        format!("ring.{}", key.replace('=', &format!("={}.", cluster.path("eu-1/node").display())))
    });
    drop(cluster.start_node_at(1, &borrowed.each_ref().map(String::as_str)));
    let address = format!("127.0.0.1:{}", cluster.base_port + 40);
    nodes[1] =
        Some(cluster.start_node_at(
            1,
            &[&format!("ring.listen={address}"), &format!("ring.founders=[\"{address}\"]")],
        ));
    eventually("the other node reaches it", || {
        post(&cluster.node, "consistency=ALL", "d", 1_700_000_000, 1).0 == 200
    });
}

#[test]
fn a_node_with_part_of_its_files_or_another_node_s_does_not_start() {
    let cluster = ring(&["eu:2"]);
    drop(cluster.start_nodes(&[]));
    let [own, other] = [0, 1].map(|index| &cluster.file.nodes[index].data);
    assert_mentions(
        run(&mut cluster.node_command(&[&format!("data_dir={}", other.display())])).unwrap_err(),
        &["data of eu-2"],
    );
    for name in ["node", "raft", "store"] {
        std::fs::rename(own.join(name), cluster.path("aside")).unwrap();
        assert_mentions(
            run(&mut cluster.node_command(&[])).unwrap_err(),
            &[name, "is missing, yet the node has run before"],
        );
        std::fs::rename(cluster.path("aside"), own.join(name)).unwrap();
    }
}

#[test]
fn recover_gives_a_cluster_its_majority_back() {
    let cluster = ring(&["eu:2", "us:1"]);
    let mut nodes = cluster.start_nodes(&[]);
    assert_eq!(post(&cluster.node, "consistency=EACH_QUORUM", "d", 1_700_000_000, 1).0, 200);
    nodes.drain(..2);
    assert_mentions(cluster.cli(&["recover", "--lost", "eu"]).unwrap(), &["us-1", "leader", "settled"]);
    cluster.cli(&["keyspace", "create", "fleet"]).unwrap();
    assert_eq!(cluster.node_at(2).values("/v1/latest?device=d&consistency=ALL"), json!([1]));
}

#[test]
fn l6_writes_at_other_levels_flow_past_one_that_waits_for_a_dead_replica() {
    let cluster = ring(&["eu:3"]);
    let (mut nodes, _gateway) = (cluster.start_nodes(&[]), cluster.start_gateway(&[]));
    nodes[2] = None;
    let mut device = cluster.device(V5);
    device.publish("sensors/all/n", "1", &[("consistency", "ALL")]);
    assert_eq!(device.publish_all(numbered(0..5000), 100), 5000);
    eventually("the others have arrived", || cluster.gateway.ledger()["forwarded"] == 5000);
    assert_mentions(cluster.gateway.get("/v1/status"), &["ALL cannot be met: replicas needed 3, alive 2"]);
    assert_eq!(cluster.node.readings("/v1/readings?device=d").len(), 5000);

    nodes[2] = Some(cluster.start_node_at(2, &[]));
    assert_eq!(cluster.gateway.drained()["forwarded"], 5001);
    assert_eq!(cluster.node.values("/v1/latest?device=all&consistency=ALL"), json!([1]));
}

#[test]
fn l7_a_gateway_fails_over_to_another_node_and_datacenter_and_comes_back() {
    let cluster = ring(&["eu:3", "us:1"]);
    let (mut nodes, _gateway) = (cluster.start_nodes(&[]), cluster.start_gateway(&[]));
    let (mut device, mut sent) = (cluster.device(V311), 0);
    let mut forwards_to = |index: usize| {
        eventually("it has moved", || {
            sent += device.publish_all(numbered(sent..sent + 10), 10) as i64;
            cluster.gateway.get("/v1/status")["uplink_node"] == cluster.file.nodes[index].mqtt
        });
        cluster.gateway.drained();
        sent
    };
    forwards_to(0);
    nodes[0] = None;
    forwards_to(1);
    // The node that it uses is still up, but has no quorum around it.
    nodes[2] = None;
    forwards_to(3);
    nodes[1] = None;
    forwards_to(3);
    nodes.splice(..3, (0..3).map(|index| Some(cluster.start_node_at(index, &[]))));
    let sent = forwards_to(0);
    assert_eq!(cluster.node.values("/v1/readings?device=d&consistency=ALL"), Value::from_iter(0..sent));
}

#[test]
fn dev_runs_two_datacenters() {
    let ports = cluster();
    let longhaul = |args: &[&str]| {
        let mut command = Command::new(&ports.programs.longhaul);
        command.args(args).current_dir(ports.path(""));
        command
    };
    let args = ["dev", "--dc", "eu:3", "--dc", "us:3", "--base-port", &ports.base_port.to_string()];
    let dev = Process::spawn(&mut longhaul(&args), &ports.path("dev.log"));
    eventually("it shows readings", || dev.log().contains("rpm="));
    assert_mentions(run(&mut longhaul(&["latest", "--consistency", "ALL"])).unwrap(), &["truck-1"]);
    assert_mentions(run(&mut longhaul(&["status"])).unwrap(), &["eu-1", "us-3"]);
    assert!(dev.terminate().success());
    assert_mentions(
        run(&mut longhaul(&["dev", "--dc", "eu:2"])).unwrap_err(),
        &["holds a cluster of other nodes"],
    );
}

#[test]
fn a_node_that_was_taken_out_joins_again_from_its_old_directory() {
    let cluster = ring(&["eu:1"]);
    let _first = cluster.start_node(&[]);
    let second = join(&cluster, &["eu-2"], 20);
    cluster.cli(&["ring", "decommission", "eu-2"]).unwrap();
    second.kill();
    std::fs::remove_dir_all(cluster.path("eu-2/data")).unwrap();
    let _second = join(&cluster, &["eu-2"], 20);
    assert_eq!(status_of(&cluster.node, "eu-2")["up"], true);
}

#[test]
fn a_recovery_says_what_is_lost_and_what_is_short() {
    let cluster = ring(&["eu:1", "us:2"]);
    let mut nodes = cluster.start_nodes(&[]);
    cluster.cli(&["keyspace", "create", "near", "--replicas", "eu:1"]).unwrap();
    let far = cluster.node_at(2);
    eventually("it has the keyspace", || {
        far.call("GET", "/v1/latest?keyspace=near&consistency=ONE", "").0 == 200
    });
    assert_mentions(far.call("GET", "/v1/latest?keyspace=near", "").1, &["no replicas in us"]);
    (nodes[0], nodes[1]) = (None, None);
    let (status, answer) = far.call("POST", "/v1/ring/recover", r#"{"lost": ["eu", "us-1"]}"#);
    assert_eq!((status, &answer["emptied_keyspaces"]), (200, &json!(["near"])));
    assert_mentions(cluster.cli(&["status"]).unwrap(), &["2 replicas in us, and nodes for 1"]);
    nodes.clear();
    assert_mentions(cluster.cli(&["latest"]).unwrap_err(), &["nor any other node", "--url"]);
}
