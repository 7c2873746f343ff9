//! The gRPC service, through tonic's client.

use futures_util::{StreamExt, TryStreamExt, stream};
use longhaul_proto::acknowledgement::Outcome;
use longhaul_proto::reading::Value::{Flag, Integer, Number, Text};
use longhaul_proto::readings_client::ReadingsClient;
use longhaul_proto::{
    LatestRequest, RangeRequest, Reading, RecordRequest, Selection, Timestamp, WatchRequest, reading,
};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request};

use super::*;

async fn connect(api: &Api) -> ReadingsClient<Channel> {
    ReadingsClient::new(Endpoint::try_from(api.url.clone()).unwrap().connect().await.unwrap())
}

fn with<T>(token: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {}", token.trim()).parse().unwrap());
    request
}

fn reading(device: &str, seconds: i64, value: reading::Value) -> Reading {
    Reading {
        device: device.into(),
        metric: "n".into(),
        time: Some(Timestamp { seconds, nanos: 250_000_000 }),
        value: Some(value),
    }
}

fn of(device: &str) -> Option<Selection> {
    Some(Selection { devices: vec![device.into()], ..Selection::default() })
}

#[tokio::test(flavor = "multi_thread")]
async fn each_request_is_acknowledged_in_order_and_at_its_own_level() {
    let (cluster, mut nodes) = ring_of(3);
    let (mut client, token) = (connect(&cluster.node).await, &cluster.file.admin_token);
    nodes[2] = None;
    let request = |level: &str, ttl: &str, readings| RecordRequest {
        readings,
        consistency: level.into(),
        ttl: ttl.into(),
        ..RecordRequest::default()
    };
    let good = [Number(-0.0), Integer(i64::MIN), Flag(true), Text("é".into())]
        .into_iter()
        .zip(-1..)
        .map(|(value, seconds)| reading("d", seconds, value));
    let cases = [
        (request("", "", vec![reading("d", 0, Integer(7))]), Outcome::Stored, ""),
        (
            request("", "", vec![reading("x", 0, Flag(true)), reading("", 0, Flag(true))]),
            Outcome::Rejected,
            "readings[1]: the device",
        ),
        (request("", "", good.clone().collect()), Outcome::Stored, ""),
        (request("", "", vec![reading("x", 0, Number(f64::INFINITY))]), Outcome::Rejected, "readings[0]"),
        (request("all", "", vec![reading("y", 0, Flag(true))]), Outcome::Retry, "ALL"),
        (request("most", "", vec![]), Outcome::Rejected, "`consistency`"),
        (request("one", "1h", vec![reading("x", 0, Flag(true))]), Outcome::Rejected, "before 2000"),
        (
            request("one", "1h", vec![Reading { time: None, ..reading("z", 0, Flag(true)) }]),
            Outcome::Stored,
            "",
        ),
    ];
    let requests = Vec::from_iter(
        cases.iter().zip(1..).map(|((request, ..), id)| RecordRequest { id, ..request.clone() }),
    );
    let acks: Vec<_> = client
        .record(with(token, stream::iter(requests)))
        .await
        .unwrap()
        .into_inner()
        .try_collect()
        .await
        .unwrap();
    assert_eq!(acks.len(), cases.len());
    for (id, (ack, (_, outcome, cause))) in (1..).zip(acks.iter().zip(cases)) {
        assert!((ack.id, ack.outcome()) == (id, outcome) && ack.detail.contains(cause), "{ack:?}");
    }
    let pages = client
        .range(with(token, RangeRequest { selection: of("d"), ..RangeRequest::default() }))
        .await
        .unwrap();
    assert_eq!(
        format!("{:?}", pages.into_inner().next().await.unwrap().unwrap().readings),
        format!("{:?}", Vec::from_iter(good))
    );
    assert_eq!(cluster.node.values("/v1/latest?device=x&device=z"), json!([true]));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_acknowledged_outlives_a_kill_and_comes_back_in_pages_that_any_client_takes() {
    let cluster = cluster();
    let (node, token) = (cluster.start_node(&[]), &cluster.file.admin_token);
    let long = |n: i64| RecordRequest {
        readings: vec![reading(&format!("long-{n:03}"), 0, Text("x".repeat(60_000)))],
        ..RecordRequest::default()
    };
    let requests = (0..25_000)
        .map(|n| RecordRequest { readings: vec![reading("d", n, Integer(n))], ..RecordRequest::default() })
        .chain((0..100).map(long));
    let acks =
        connect(&cluster.node).await.record(with(token, stream::iter(requests))).await.unwrap().into_inner();
    assert_eq!(
        acks.filter(|ack| std::future::ready(ack.as_ref().unwrap().outcome() == Outcome::Stored))
            .count()
            .await,
        25_100
    );
    node.kill();

    let _node = cluster.start_node(&[]);
    let mut client = connect(&cluster.node).await;
    let mut range = async |request| {
        let pages: Vec<_> =
            client.range(with(token, request)).await.unwrap().into_inner().try_collect().await.unwrap();
        Vec::from_iter(pages.into_iter().flat_map(|page| page.readings).filter_map(|reading| reading.value))
    };
    let (all, start) = (
        RangeRequest { selection: of("d"), ..RangeRequest::default() },
        Some(Timestamp { seconds: 5, nanos: 0 }),
    );
    assert_eq!(
        range(RangeRequest { start, limit: 20_001, ..all.clone() }).await,
        Vec::from_iter((5..20_006).map(Integer))
    );
    let hourly = RangeRequest { step: "6h".into(), agg: "count".into(), newest_first: true, ..all };
    assert_eq!(range(hourly).await, [Integer(3400), Integer(21_600)]);
    assert_eq!(range(RangeRequest::default()).await.len(), 25_100);

    let (mut request, mut count) = (LatestRequest::default(), 0);
    while count == 0 || !request.cursor.is_empty() {
        let page = client.latest(with(token, request.clone())).await.unwrap().into_inner();
        (count, request.cursor) = (count + page.readings.len(), page.next);
    }
    assert_eq!(count, 101);
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_need_the_right_token_and_streams_end_with_it() {
    let cluster = cluster();
    let _node = cluster.start_node(&[]);
    let [reader, writer] =
        ["read", "write"].map(|role| cluster.cli(&["token", "create", role, "--role", role]).unwrap());
    let mut client = connect(&cluster.node).await;
    assert_eq!(client.latest(LatestRequest::default()).await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(
        client.watch(with(&writer, WatchRequest::default())).await.unwrap_err().code(),
        Code::PermissionDenied
    );
    let selection =
        Some(Selection { filter: [("keyspace".into(), "other".into())].into(), ..Selection::default() });
    assert_eq!(
        client.watch(with(&reader, WatchRequest { selection })).await.unwrap_err().code(),
        Code::InvalidArgument
    );

    let mut events =
        client.watch(with(&reader, WatchRequest { selection: of("d") })).await.unwrap().into_inner();
    assert_eq!(events.message().await.unwrap(), Some(Default::default()));
    let request = RecordRequest {
        readings: vec![reading("d", 1_700_000_000, Number(1.5))],
        ..RecordRequest::default()
    };
    assert_eq!(
        client.record(with(&reader, stream::iter([request.clone()]))).await.unwrap_err().code(),
        Code::PermissionDenied
    );
    let (sender, mut queue) = tokio::sync::mpsc::channel(1);
    let mut acks = client
        .record(with(&writer, stream::poll_fn(move |context| queue.poll_recv(context))))
        .await
        .unwrap()
        .into_inner();
    sender.send(request.clone()).await.unwrap();
    assert_eq!(acks.message().await.unwrap().unwrap().outcome(), Outcome::Stored);
    assert_eq!(events.message().await.unwrap().unwrap().readings, request.readings);

    ["read", "write"].into_iter().for_each(|name| drop(cluster.cli(&["token", "revoke", name]).unwrap()));
    sender.send(request).await.unwrap();
    assert_eq!(
        [acks.message().await.unwrap_err().code(), events.message().await.unwrap_err().code()],
        [Code::Unauthenticated; 2]
    );
}
