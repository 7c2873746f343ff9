//! Damage in a node's files, and mending it.

use super::*;

const READINGS: i64 = 120_000;

/// Random values, so that chunks, and not the footer, make up the one large segment.
fn fill(cluster: &Cluster) -> Value {
    let mut rng = fastrand::Rng::with_seed(1);
    let values = Vec::from_iter((0..READINGS).map(|_| rng.i32(..)));
    let row = |(n, value)| json!([format!("d-{}", n / 40_000), "n", 1_700_000_000_000i64 + n, value]);
    post_all(&cluster.node, (0..).zip(&values).map(row));
    cluster.cli(&["repair"]).unwrap();
    cluster.cli(&["compact"]).unwrap();
    values.into()
}

fn largest_segment(cluster: &Cluster, node: usize) -> PathBuf {
    let dir = cluster.file.nodes[node].data.join("store/segments");
    let segments = contents_of(&dir).into_iter().filter(|(path, _)| path.extension().unwrap() == "seg");
    dir.join(segments.max_by_key(|(_, bytes)| bytes.len()).unwrap().0)
}

fn cut_short(path: &Path) {
    fs::File::options().write(true).open(path).unwrap().set_len(1000).unwrap();
}

fn all_at_one(api: &Api) -> Value {
    api.values("/v1/readings?prefix=&limit=100000&consistency=ONE")
}

fn count_at_one(api: &Api) -> (u16, Value) {
    api.call("GET", "/v1/readings?prefix=&step=1d&agg=count&consistency=ONE", "")
}

#[test]
fn v1_verify_fetches_a_damaged_segment_again_and_writes_small_files_anew() {
    let (cluster, mut nodes) = ring_of(3);
    let values = fill(&cluster);
    assert_eq!(cluster.node.call("DELETE", "/v1/readings?device=gone&consistency=ALL", "").0, 204);
    assert!(!cluster.cli(&["verify"]).unwrap().contains("mended"));

    let (data, segment) = (&cluster.file.nodes[1].data, largest_segment(&cluster, 1));
    let deletes = data.join("store/deletes").read_dir().unwrap().next().unwrap().unwrap().path();
    for path in [segment.clone(), deletes, data.join("raft"), data.join("node")] {
        flip_middle_byte(&path);
    }
    fs::remove_file(cluster.file.nodes[0].data.join("store/manifest")).unwrap();
    fs::remove_file(largest_segment(&cluster, 0)).unwrap();
    let mended = |path: &Path| format!("eu-2: mended: {}", path.display());
    assert_mentions(
        cluster.cli(&["verify"]).unwrap(),
        &[
            &mended(&segment),
            &mended(&data.join("raft")),
            &mended(&data.join("store/deletes")),
            "manifest is missing",
            "eu-1: mended",
        ],
    );
    assert!(!cluster.cli(&["verify"]).unwrap().contains("mended"));

    nodes[2] = None;
    assert_mentions(cluster.cli(&["verify"]).unwrap_err(), &["not every node"]);
    nodes.clear();
    for index in [0, 1] {
        let _alone = cluster.start_node_at(index, &[]);
        assert_eq!(all_at_one(&cluster.node_at(index)), values);
        let deletions = cluster.node_at(index).try_call("GET", "/v1/backup/deletions?consistency=ONE", "");
        assert_eq!(
            status_of(&cluster.node_at(index), &format!("eu-{}", index + 1))["storage"]["damaged_deletes"],
            0
        );
        assert_mentions(String::from_utf8_lossy(&deletions.unwrap().1), &["gone"]);
    }
}

#[test]
fn v2_a_node_mends_by_itself_and_until_then_gives_no_short_answer() {
    let (cluster, mut nodes) = ring_of(2);
    let values = fill(&cluster);
    for damage in [flip_middle_byte, cut_short, |path: &Path| fs::remove_file(path).unwrap()] {
        nodes.clear();
        damage(&largest_segment(&cluster, 0));
        nodes.push(Some(cluster.start_node(&[])));
        let (status, problem) = count_at_one(&cluster.node);
        assert_eq!(status, 500);
        assert_mentions(problem, &[".seg", "longhaul verify"]);
        let problems = || status_of(&cluster.node, "eu-1")["problems"].to_string();
        eventually("status names the damage", || problems().contains("cannot mend"));

        let other = cluster.start_node_at(1, &[]);
        assert_eq!(all_at_one(&cluster.node), values);
        eventually("it is mended", || !problems().contains("cannot mend"));
        other.kill();
        assert_eq!(all_at_one(&cluster.node), values);
    }
}

#[test]
fn with_no_replica_damage_stays_until_it_is_given_up_and_a_backup_fills_the_gap() {
    let (cluster, mut nodes) = ring_of(1);
    let values = fill(&cluster);
    cluster.cli(&["backup", "backup"]).unwrap();
    for (damage, keeps_some) in [(flip_middle_byte as fn(&Path), true), (cut_short, false)] {
        cluster.cli(&["compact"]).unwrap();
        nodes.clear();
        damage(&largest_segment(&cluster, 0));
        nodes.push(Some(cluster.start_node(&[])));
        let report = cluster.cli_command(&["verify"]).output().unwrap();
        assert!(!report.status.success());
        assert_mentions(
            String::from_utf8(report.stdout).unwrap(),
            &["remains", "no other replica", "--give-up"],
        );
        assert_eq!(count_at_one(&cluster.node).0, 500);

        assert_mentions(cluster.cli(&["verify", "--give-up"]).unwrap(), &["given up"]);
        let left = all_at_one(&cluster.node).as_array().unwrap().len() as i64;
        assert!(left < READINGS && keeps_some == (left > READINGS / 2), "{left} are left");
        assert_eq!(status_of(&cluster.node, "eu-1")["problems"], json!([]));
        cluster.cli(&["restore", "backup"]).unwrap();
        assert_eq!(all_at_one(&cluster.node), values);
    }
}

#[test]
fn a_node_that_lacks_a_segment_is_no_source_for_another() {
    let (cluster, mut nodes) = ring_of(2);
    let values = fill(&cluster);
    nodes.clear();
    flip_middle_byte(&largest_segment(&cluster, 0));
    let (moved, aside) = (largest_segment(&cluster, 1), cluster.path("aside"));
    fs::rename(&moved, &aside).unwrap();
    let _nodes = cluster.start_nodes(&[]);
    let report = String::from_utf8(cluster.cli_command(&["verify"]).output().unwrap().stdout).unwrap();
    assert_mentions(report, &["eu-1: remains", "eu-2: remains", "of the devices \"d-"]);

    fs::rename(aside, moved).unwrap();
    eventually("both are whole", || cluster.cli(&["verify"]).is_ok());
    assert_eq!(cluster.node.values("/v1/readings?prefix=&limit=100000&consistency=ALL"), values);
}

#[test]
fn an_expired_correction_outlasts_the_absence_of_what_it_replaced() {
    let (cluster, time) = (cluster(), now_seconds() - 60);
    let node = cluster.start_node(&[]);
    post(&cluster.node, "", "d", time, 1);
    node.terminate();
    let dir = cluster.file.nodes[0].data.join("store/segments");
    let (history, aside) = (dir.join(contents_of(&dir).into_keys().next().unwrap()), cluster.path("aside"));
    fs::rename(&history, &aside).unwrap();

    let _node = cluster.start_node(&[]);
    post(&cluster.node, "ttl=1s", "d", time, 2);
    let _ = cluster.cli(&["compact"]);
    fs::rename(aside, history).unwrap();
    cluster.cli(&["verify"]).unwrap();
    assert_eq!(cluster.node.values("/v1/readings?device=d"), json!([]));
}
