//! Records two readings, sees them arrive, and reads them back.
//!
//! `LONGHAUL_TOKEN=… cargo run -p longhaul-proto --example client -- http://127.0.0.1:7400`

use longhaul_proto::acknowledgement::Outcome;
use longhaul_proto::readings_client::ReadingsClient;
use longhaul_proto::{
    LatestRequest, RangeRequest, Reading, RecordRequest, Selection, WatchRequest, reading::Value,
};
use tonic::metadata::AsciiMetadataValue;
use tonic::{Request, transport::Endpoint};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("give the node's URL")?;
    let token: AsciiMetadataValue = format!("Bearer {}", std::env::var("LONGHAUL_TOKEN")?).parse()?;
    let mut client = ReadingsClient::with_interceptor(
        Endpoint::try_from(url)?.connect().await?,
        |mut call: Request<()>| {
            call.metadata_mut().insert("authorization", token.clone());
            Ok(call)
        },
    );
    let selection = Some(Selection { devices: vec!["kiln".into()], ..Selection::default() });

    let mut events = client.watch(WatchRequest { selection: selection.clone() }).await?.into_inner();
    events.message().await?;

    let requests = [(1, 61.5), (2, 63.0)].map(|(id, celsius)| RecordRequest {
        id,
        readings: vec![Reading {
            device: "kiln".into(),
            metric: "temperature".into(),
            time: None,
            value: Some(Value::Number(celsius)),
        }],
        consistency: "QUORUM".into(),
        ..RecordRequest::default()
    });
    let mut acknowledgements = client.record(futures_util::stream::iter(requests)).await?.into_inner();
    while let Some(ack) = acknowledgements.message().await? {
        match ack.outcome() {
            Outcome::Stored => println!("stored {}", ack.id),
            _ => return Err(ack.detail.into()),
        }
    }

    let event = events.message().await?.ok_or("the watch has ended")?;
    event.readings.iter().for_each(|reading| println!("arrived {:?}", reading.value));

    let latest = client
        .latest(LatestRequest { selection: selection.clone(), ..LatestRequest::default() })
        .await?
        .into_inner();
    latest.readings.iter().for_each(|reading| println!("latest {:?}", reading.value));

    let hourly = RangeRequest { selection, step: "1h".into(), agg: "max".into(), ..RangeRequest::default() };
    let mut pages = client.range(hourly).await?.into_inner();
    while let Some(page) = pages.message().await? {
        page.readings.iter().for_each(|reading| println!("hourly maximum {:?}", reading.value));
    }
    Ok(())
}
