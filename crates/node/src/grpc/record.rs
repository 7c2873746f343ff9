//! The stream that records readings. Requests that have queued up share a write, and so a sync.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use longhaul_backend::Role;
use longhaul_codec::ReadingsBuilder;
use longhaul_core::{Cell, Stamp, Terms};
use longhaul_formats::{check_value, time_from_micros};
use longhaul_http::{Params, Problem};
use longhaul_proto::acknowledgement::Outcome;
use longhaul_proto::{Acknowledgement, Reading, RecordRequest};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use super::{convert, status};
use crate::caller::{Caller, Target, problem};
use crate::compute;
use crate::store::require_no_refusals;

const QUEUE_REQUESTS: usize = 8192;
/// Of requests as decoded, from their arrival until they are answered.
const QUEUE_BYTES: usize = 16 << 20;

/// With its share of the queue's bytes.
type Queued = Result<(RecordRequest, OwnedSemaphorePermit), Status>;

pub(super) fn acknowledgements(
    caller: Caller,
    requests: Streaming<RecordRequest>,
) -> impl Stream<Item = Result<Acknowledgement, Status>> {
    let (sender, queue) = mpsc::channel(QUEUE_REQUESTS);
    let reader = AbortOnDropHandle::new(tokio::spawn(keep_queueing(requests, sender)));
    let rounds = stream::unfold((caller, queue, reader), async |(caller, mut queue, reader)| {
        let mut queued = Vec::new();
        match caller.node.stop.run_until_cancelled(queue.recv_many(&mut queued, QUEUE_REQUESTS)).await {
            Some(0) => return None,
            Some(_) => {}
            None => queued.push(Err(status(crate::stopping()))),
        }
        Some((stream::iter(answer(&caller, queued).await), (caller, queue, reader)))
    });
    rounds.flatten()
}

/// Reads on while a write is under way.
async fn keep_queueing(mut requests: Streaming<RecordRequest>, queue: mpsc::Sender<Queued>) {
    let room = Arc::new(Semaphore::new(QUEUE_BYTES));
    while let Some(received) = requests.next().await {
        let bytes = received
            .as_ref()
            .map_or(0, |request| request.encoded_len() + size_of_val(&request.readings[..]))
            .min(QUEUE_BYTES);
        let share = room.clone().acquire_many_owned(bytes as u32).await.expect("it is never closed");
        if queue.send(received.map(|request| (request, share))).await.is_err() {
            return;
        }
    }
}

/// An error comes last, and ends the stream.
async fn answer(caller: &Caller, queued: Vec<Queued>) -> Vec<Result<Acknowledgement, Status>> {
    if let Err(revoked) = caller.require_still_known() {
        return vec![Err(status(revoked))];
    }
    let (mut runs, mut shares, mut failure) = (Vec::<Vec<RecordRequest>>::new(), Vec::new(), None);
    for queued in queued {
        let Ok((request, share)) = queued.map_err(|error| failure = Some(error)) else { break };
        shares.push(share);
        match runs.last_mut().filter(|run| terms_of(&run[0]) == terms_of(&request)) {
            Some(run) => run.push(request),
            None => runs.push(vec![request]),
        }
    }
    let mut answers = Vec::new();
    for run in runs {
        let ids = Vec::from_iter(run.iter().map(|request| request.id));
        let results = store(caller, run).await.unwrap_or_else(|refused| vec![Err(refused); ids.len()]);
        answers.extend(ids.into_iter().zip(results).map(|(id, result)| Ok(acknowledgement(id, result))));
    }
    answers.extend(failure.map(Err));
    answers
}

fn terms_of(request: &RecordRequest) -> [(&'static str, &String); 3] {
    [("keyspace", &request.keyspace), ("consistency", &request.consistency), ("ttl", &request.ttl)]
}

/// Stores requests that have the same terms, and says how each has fared.
async fn store(caller: &Caller, run: Vec<RecordRequest>) -> Result<Vec<Result<(), Problem>>, Problem> {
    let given = terms_of(&run[0]).into_iter().filter(|(_, text)| !text.is_empty());
    let mut params = Params::new(given.map(|(name, text)| (name.into(), text.clone())).collect());
    let (target, terms) = (caller.target(Role::Write, &mut params)?, Terms::asking(params.optional("ttl")?));
    let size = run.iter().map(|request| size_of_val(&request.readings[..])).sum();
    let _reserved = caller.node.body_budget.reserve(2 * size).await.map_err(problem)?;
    let (stamp, gathering) = (caller.node.backend.next_stamp().map_err(problem)?, target.clone());
    let (readings, checked, run) = compute(size, move || {
        let mut builder = ReadingsBuilder::default();
        let checked = Vec::from_iter(
            run.iter().map(|request| gather(&gathering, request, (stamp, terms), &mut builder)),
        );
        (builder.finish(), checked, run)
    })
    .await;
    // Once this returns, all that it does not refuse is on disk at the level.
    let refusals = target.store(readings).await.map_err(problem)?.refusals;
    let mut by_device = BTreeMap::<_, Vec<_>>::new();
    refusals.iter().for_each(|refusal| by_device.entry(refusal.device.as_deref()).or_default().push(refusal));
    let refusal_of = |reading: &Reading| {
        let mut own =
            [Some(&*reading.device), None].into_iter().filter_map(|device| by_device.get(&device)).flatten();
        let time = time_from_micros(convert::micros(reading.time?).ok()?).ok()?;
        own.find(|refusal| refusal.times.contains(time)).map(|&refusal| refusal.clone())
    };
    let concern = |request: &RecordRequest| Vec::from_iter(request.readings.iter().find_map(refusal_of));
    Ok(run
        .iter()
        .zip(checked)
        .map(|(request, checked)| checked.and_then(|()| require_no_refusals(&concern(request))))
        .collect())
}

/// One bad reading refuses its whole request.
fn gather(
    target: &Target,
    request: &RecordRequest,
    (stamp, terms): (Stamp, Terms),
    builder: &mut ReadingsBuilder,
) -> Result<(), Problem> {
    let mut check = |reading: &Reading| -> Result<_, Box<dyn std::error::Error>> {
        let (device, metric) = (builder.device(&reading.device)?, builder.metric(&reading.metric)?);
        let time = match reading.time {
            Some(time) => time_from_micros(convert::micros(time)?)?,
            None => target.node.arrival(),
        };
        let value = check_value(convert::value(reading.value.as_ref().ok_or("it has no value")?))?;
        Ok(value.map(|value| (device, metric, Cell { time, stamp, terms, value })))
    };
    let checked = request.readings.iter().enumerate().map(|(index, reading)| {
        check(reading).map_err(|error| Problem::bad_request(format!("readings[{index}]: {error}")))
    });
    let cells: Vec<_> = checked.collect::<Result<_, _>>()?;
    cells.into_iter().flatten().for_each(|(device, metric, cell)| builder.push(device, metric, cell));
    Ok(())
}

fn acknowledgement(id: u64, result: Result<(), Problem>) -> Acknowledgement {
    let (outcome, detail) = match result {
        Ok(()) => (Outcome::Stored, String::new()),
        Err(Problem { status, detail }) => {
            (if status.is_server_error() { Outcome::Retry } else { Outcome::Rejected }, detail)
        }
    };
    Acknowledgement { id, outcome: outcome.into(), detail }
}
