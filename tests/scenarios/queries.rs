//! Aggregates, filters, several devices at once, lists, and CSV.

use super::*;

#[test]
fn windows_align_to_the_epoch_or_to_the_calendar_of_a_zone() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let times = [
        "1969-12-31T23:59:59Z",
        "2026-03-28T23:30:00Z",
        "2026-03-29T21:59:59Z",
        "2026-03-29T22:00:00Z",
        "2026-03-31T22:30:00Z",
    ];
    post_all(
        &cluster.node,
        times
            .iter()
            .zip([json!(1), json!(20), json!(0.5), json!(true), json!("off")])
            .map(|(time, value)| json!(["d", "t", time, value])),
    );
    let windows = |params: &str| -> Value {
        cluster
            .node
            .readings(&format!("/v1/readings?device=d&{params}"))
            .iter()
            .map(|window| json!([window["time"], window["value"]]))
            .collect()
    };
    assert_eq!(
        windows("step=1h&agg=max&to=2026-03-29T00:00:00Z"),
        json!([["1969-12-31T23:00:00Z", 1], ["2026-03-28T23:00:00Z", 20]])
    );
    let berlin = "from=2026-01-01T00:00:00Z&zone=Europe/Berlin";
    assert_eq!(
        windows(&format!("{berlin}&step=day&agg=sum")),
        json!([["2026-03-28T23:00:00Z", 20.5], ["2026-03-29T22:00:00Z", 1]])
    );
    assert_eq!(
        windows(&format!("{berlin}&step=month&agg=LAST&order=desc&limit=1")),
        json!([["2026-03-31T22:00:00Z", "off"], ["2026-02-28T23:00:00Z", true]])
    );
    assert_eq!(
        windows("step=month&agg=count&ge=1&lt=100"),
        json!([["1969-12-01T00:00:00Z", 1], ["2026-03-01T00:00:00Z", 1]])
    );

    for (params, cause) in [
        ("step=1h", "both `step` and `agg`"),
        ("zone=UTC", "both `step` and `agg`"),
        ("step=0&agg=avg", "`step`"),
        ("step=1M&agg=avg", "month"),
        ("step=1h&agg=median", "min, max"),
        ("step=1h&agg=avg&zone=Asia/Kolkata", "use day"),
        ("step=day&agg=avg&zone=UTC%2B2", "no time zone"),
        ("step=day&agg=avg&untimed=true", "no window"),
        ("gt=warm", "give a number"),
        ("part=5/4", "`part`"),
        ("format=xml", "json or csv"),
        ("cursor=bAFkAW4", "`cursor`"),
    ] {
        let (status, problem) = cluster.node.call("GET", &format!("/v1/readings?device=d&{params}"), "");
        assert_eq!(status, 400, "{params}");
        assert_mentions(problem, &[cause]);
    }
}

#[test]
fn pages_of_any_size_add_up_to_the_same_answer_on_a_ring_that_spreads_its_partitions() {
    let (cluster, _nodes) = ring_of(4);
    let all = Vec::from_iter((0..7).flat_map(|device| {
        (0..device * 9).flat_map(move |n| ["a", "b"].map(|metric| (format!("d{device}"), metric, n)))
    }));
    let time = |n: i64| format!("2026-01-{:02}T{:02}:00:00Z", 1 + n / 3, n % 3);
    post_all(
        &cluster.node,
        all.iter().map(|(device, metric, n)| json!([device, metric, time(*n), n])).chain([json!([
            "other",
            "a",
            time(0),
            99
        ])]),
    );
    let expect = |params: &str, shown: &dyn Fn(&str, i64) -> Option<i64>| {
        let expected: Value = all
            .iter()
            .filter_map(|(device, metric, n)| Some(json!([device, metric, time(*n), shown(metric, *n)?])))
            .collect();
        for limit in [3, 18, 10_000] {
            assert_eq!(
                rows(&cluster.node_at(1).readings(&format!("/v1/readings?prefix=d&limit={limit}&{params}"))),
                expected,
                "{params}, by {limit}"
            );
        }
    };
    expect("", &|_, n| Some(n));
    expect("gt=40&metric=b", &|metric, n| (n > 40 && metric == "b").then_some(n));
    expect("step=1d&agg=sum", &|_, n| (n % 3 == 0).then_some(3 * n + 3));

    let whole = cluster.node.get("/v1/readings?device=d1&device=d2&limit=54");
    assert_eq!((whole["readings"].as_array().unwrap().len(), &whole["next"]), (54, &Value::Null));
    let parts =
        (1..=3).map(|part| cluster.node.readings(&format!("/v1/readings?prefix=d&part={part}/3")).len());
    assert!(parts.clone().sum::<usize>() == all.len() && parts.max() < Some(all.len()));
    assert_eq!(cluster.node.values("/v1/latest?ge=35&ne=44&limit=1"), json!([35, 35, 53, 53, 99]));
}

#[test]
fn lists_say_when_each_device_and_metric_was_last_heard() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let (early, late) = ("2026-01-01T00:00:00Z", "2026-06-01T00:00:00Z");
    post_all(
        &cluster.node,
        [
            ("Büro", "t", early),
            ("Büro", "rh", late),
            ("gone", "x", late),
            ("hall", "t", late),
            ("truck", "rpm", early),
        ]
        .map(|(device, metric, time)| json!([device, metric, time, 1])),
    );
    cluster.cli(&["delete", "gone", "--all"]).unwrap();
    let devices = json!([{"device": "Büro", "last_heard": late, "metrics": 2}, {"device": "hall", "last_heard": late, "metrics": 1}]);
    let first = cluster.node.get("/v1/devices?limit=2");
    assert_eq!(first["devices"], devices);
    let second = cluster.node.get(&format!("/v1/devices?limit=2&cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(
        second,
        json!({"devices": [{"device": "truck", "last_heard": early, "metrics": 1}], "next": null})
    );
    assert_eq!(cluster.node.get("/v1/devices?search=%C3%9CR")["devices"], json!([devices[0]]));

    let first = cluster.node.get("/v1/metrics?limit=2");
    let second = cluster.node.get(&format!("/v1/metrics?cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(second, json!({"metrics": [{"metric": "t", "last_heard": late, "devices": 2}], "next": null}));
    assert_mentions(
        cluster.cli(&["metrics", "Büro"]).unwrap(),
        &["LAST_HEARD", &format!("t       {early}  1")],
    );
    assert_eq!(
        serde_json::from_str::<Value>(&cluster.cli(&["devices", "--prefix", "h", "--json"]).unwrap())
            .unwrap()["devices"],
        json!([devices[1]])
    );

    let writer =
        Api::new(&cluster.node.url, &cluster.cli(&["token", "create", "w", "--role", "write"]).unwrap());
    assert_eq!(
        ["devices", "metrics", "stream", "readings?prefix="]
            .map(|call| writer.call("GET", &format!("/v1/{call}"), "").0),
        [403; 4]
    );
}

#[test]
fn whole_csv_has_the_readings_of_the_pages_in_their_order() {
    const DAY: i64 = 86_400;
    // On four nodes, full days come by series and thin ones by rows.
    let (cluster, _nodes) = ring_of(4);
    for (device, full_day) in [("a", 0), ("b", 0), ("c", 7000), ("d", 0), ("e", 1500)] {
        let times =
            (0..full_day).chain(DAY..DAY + 20).chain(2 * DAY..2 * DAY + full_day).map(|n| 20_000 * DAY + n);
        let rows = times.flat_map(|time| [json!([device, "x", time, time]), json!([device, "y", time, 0.5])]);
        post_all(&cluster.node, rows);
    }
    let compare = |filter: &str| {
        let path = format!("/v1/readings?prefix=&consistency=ALL{filter}");
        let line = |row: &Value| {
            let [time, device, metric] = ["time", "device", "metric"].map(|key| row[key].as_str().unwrap());
            format!("{time},{device},{metric},{}", row["value"])
        };
        let paged = Vec::from_iter(cluster.node.readings(&path).iter().map(line));
        let (_, csv) = cluster.node.try_call("GET", &format!("{path}&format=csv"), "").unwrap();
        let whole =
            str::from_utf8(&csv).unwrap().lines().skip(1).map(|line| line.rsplit_once(',').unwrap().0);
        assert!(whole.eq(&paged), "{path}");
        paged.len()
    };
    assert_eq!([compare(""), compare("&lt=1")], [34_200, 17_100]);
    cluster.cli(&["compact"]).unwrap();
    assert_eq!([compare(""), compare("&metric=x")], [34_200, 17_100]);
}

#[test]
fn csv_is_whole_unless_a_limit_is_given_and_the_command_line_takes_relative_times() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let now = now_seconds();
    post_all(&cluster.node, (0..12_000).map(|n| json!(["=d", "n", now - n, n])));
    let csv = cluster.cli(&["query", "=d", "--csv"]).unwrap();
    assert!(
        csv.starts_with("time,device,metric,value,type\n")
            && csv.ends_with("Z,'=d,n,0,integer\n")
            && csv.lines().count() == 12_001
    );
    let bearer = format!("Bearer {}", cluster.file.admin_token);
    let mut page = cluster.node.raw(
        "GET",
        "/v1/readings?device=%3Dd&format=csv&limit=2",
        &[("Authorization", &bearer)],
        &[],
    );
    assert_eq!(page.body_mut().read_to_string().unwrap().lines().count(), 3);
    assert_eq!(
        cluster.node.get(&format!(
            "/v1/readings?device=%3Dd&cursor={}",
            page.headers()["longhaul-next"].to_str().unwrap()
        ))["readings"][0]["value"],
        11_997
    );

    let recent = cluster
        .cli(&["query", "--metric", "n", "--from", "-2h", "--to", "-1h", "--where", "<9000", "--csv"])
        .unwrap();
    assert_eq!(recent.lines().count(), 3601);
    assert_mentions(
        cluster.cli(&["query", "=d", "--from", "2020-01-01", "--step", "50y", "--agg", "count"]).unwrap(),
        &["12000"],
    );
    cluster
        .cli(&[
            "query",
            "=d",
            "--from",
            "2020-01-01 09:00",
            "--zone",
            "Asia/Tokyo",
            "--step",
            "1h",
            "--agg",
            "avg",
        ])
        .unwrap();
    assert_mentions(cluster.cli(&["query", "=d", "--from", "yesterday"]).unwrap_err(), &["--from", "-2h"]);
    assert_mentions(
        run(std::process::Command::new(&cluster.programs.longhaul).args(["completions", "bash"])).unwrap(),
        &["complete ", "--time-format"],
    );
}
