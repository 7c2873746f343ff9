//! One node's calls over gRPC, on one connection. These have no peer.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::{future, stream};
use longhaul_proto::acknowledgement::Outcome;
use longhaul_proto::reading::Value::{Integer, Number};
use longhaul_proto::readings_client::ReadingsClient;
use longhaul_proto::{LatestRequest, RangeRequest, Reading, RecordRequest, Selection, Timestamp};
use longhaul_tests::Process;
use tonic::Request;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};

use super::load::{Shape, block_on};
use super::meter::{Measurement, Meter};
use super::report::{Figure, LONGHAUL};
use super::rows::Row;
use super::sample::{self, READINGS_A_MESSAGE, Sample};
use super::{Bench, backlog, ingest};

/// Messages in all, and in one request. A request of many is as large as the writes of the row `node`.
const WRITES: [(usize, usize); 2] = [(100_000, 1), (500_000, 1000)];
const READ_SECONDS: usize = 2;
/// As many as the row `latest` has connections.
const LATEST_IN_FLIGHT: usize = 32;

struct Client<'a> {
    bench: &'a Bench<'a>,
    node: &'a Process,
    channel: Channel,
    bearer: AsciiMetadataValue,
    shape: Shape,
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let record = |title: &str, rate| bench.record(&Figure::more(Row::Grpc, title), LONGHAUL, rate);
    for (messages, in_a_request) in WRITES.repeat(bench.rounds()) {
        let (cluster, shape) = (bench.cluster(&["eu:1"]), bench.shape(100, 1, messages));
        let node = cluster.start_node(&[]);
        block_on(async {
            let channel = Endpoint::try_from(cluster.node.url.clone())?.connect().await?;
            let bearer = format!("Bearer {}", cluster.file.admin_token).parse()?;
            let client = Client { bench, node: &node, channel, bearer, shape };
            let each = in_a_request * READINGS_A_MESSAGE;
            record(
                &format!("Readings recorded a second, {each} a request"),
                client.record(in_a_request).await?,
            );
            let counted = backlog::count(&cluster.node, "");
            ensure!(
                counted == shape.readings(),
                "the node counts {counted} of {} readings",
                shape.readings()
            );
            // The larger store is the one that is read.
            if in_a_request > 1 {
                cluster.cli(&["compact"]).map_err(anyhow::Error::msg)?;
                let latest = client.repeat(LATEST_IN_FLIGHT, Client::latest).await?;
                record("Latest calls a second, a truck's five series", latest);
                record("Readings read a second, all of a truck", client.repeat(1, Client::range).await?);
            }
            Ok(())
        })?;
    }
    Ok(())
}

impl Client<'_> {
    /// Readings a second, on one stream that does not wait for its acknowledgements.
    async fn record(&self, messages_in_a_request: usize) -> Result<Measurement> {
        let Shape { devices, messages_each, .. } = self.shape;
        let from_ms = ingest::span_ms(messages_each).start;
        let samples = Vec::from_iter(sample::by_time(0..devices, from_ms, messages_each));
        let requests = Vec::from_iter(samples.chunks(messages_in_a_request).map(|samples| RecordRequest {
            readings: samples.iter().flat_map(readings).collect(),
            ..RecordRequest::default()
        }));
        let (mut unanswered, meter, start) = (requests.len(), Meter::start([self.node]), Instant::now());
        let mut acks = self.stub().record(self.signed(stream::iter(requests))).await?.into_inner();
        while let Some(ack) = acks.message().await? {
            ensure!(ack.outcome() == Outcome::Stored, "a write failed: {ack:?}");
            unanswered -= 1;
        }
        ensure!(unanswered == 0, "{unanswered} writes were not answered");
        Ok(meter.rate(self.shape.readings(), start.elapsed()))
    }

    /// Keeps so many calls in flight, each about any one truck. Each returns how many things it did.
    async fn repeat(
        &self,
        in_flight: usize,
        call: impl AsyncFn(&Self, Option<Selection>) -> Result<usize>,
    ) -> Result<Measurement> {
        let (meter, start) = (Meter::start([self.node]), Instant::now());
        let caller = async |_| {
            let mut count = 0;
            while start.elapsed() < self.bench.duration(READ_SECONDS) {
                let devices = vec![format!("truck-{}", fastrand::usize(..self.shape.devices))];
                count += call(self, Some(Selection { devices, ..Selection::default() })).await?;
            }
            anyhow::Ok(count)
        };
        let counts = future::try_join_all((0..in_flight).map(caller)).await?;
        Ok(meter.rate(counts.iter().sum(), start.elapsed()))
    }

    async fn latest(&self, selection: Option<Selection>) -> Result<usize> {
        let request = self.signed(LatestRequest { selection, ..LatestRequest::default() });
        let page = self.stub().latest(request).await?.into_inner();
        ensure!(page.readings.len() == READINGS_A_MESSAGE, "a truck's latest values are {page:?}");
        Ok(1)
    }

    async fn range(&self, selection: Option<Selection>) -> Result<usize> {
        let request = self.signed(RangeRequest { selection, ..RangeRequest::default() });
        let (mut pages, mut count) = (self.stub().range(request).await?.into_inner(), 0);
        while let Some(page) = pages.message().await? {
            count += page.readings.len();
        }
        let written = self.shape.messages_each * READINGS_A_MESSAGE;
        ensure!(count == written, "a truck's range has {count} of {written} readings");
        Ok(count)
    }

    fn stub(&self) -> ReadingsClient<Channel> {
        ReadingsClient::new(self.channel.clone())
    }

    fn signed<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", self.bearer.clone());
        request
    }
}

fn readings(&Sample { truck, seq, ms, rpm, coolant, lat, lon }: &Sample) -> [Reading; READINGS_A_MESSAGE] {
    let time = Some(Timestamp { seconds: ms / 1000, nanos: (ms % 1000 * 1_000_000) as i32 });
    [
        ("seq", Integer(seq as i64)),
        ("rpm", Integer(rpm)),
        ("coolant", Number(coolant)),
        ("lat", Number(lat)),
        ("lon", Number(lon)),
    ]
    .map(|(metric, value)| Reading {
        device: format!("truck-{truck}"),
        metric: metric.into(),
        time,
        value: Some(value),
    })
}
