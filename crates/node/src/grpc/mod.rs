//! The gRPC service, with health and reflection. A request becomes the parameters of its HTTP twin, so that both
//! are checked and answered by the same code.

mod convert;
mod record;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use longhaul_backend::Role;
use longhaul_http::{Problem, bearer};
use longhaul_proto::readings_server::{Readings, ReadingsServer};
use longhaul_proto::{self as proto, LatestRequest, RangeRequest, RecordRequest, WatchRequest};
use tonic::server::NamedService;
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_health::ServingStatus;

use crate::Shared;
use crate::caller::Caller;
use crate::live::{Event, Watcher};
use crate::query::Query;

const MAX_REQUEST_BYTES: usize = 4 << 20;

struct Service(Arc<Shared>);

type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) async fn routes(node: Arc<Shared>) -> Router {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status(<ReadingsServer<Service>>::NAME, ServingStatus::Serving).await;
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let readings = ReadingsServer::new(Service(node)).max_decoding_message_size(MAX_REQUEST_BYTES);
    let (current, older) = (reflection().build_v1(), reflection().build_v1alpha());
    let (current, older) = current.ok().zip(older.ok()).expect("the descriptors are built in");
    Router::new()
        .route_service(&path_of(&readings), readings)
        .route_service(&path_of(&health), health)
        .route_service(&path_of(&current), current)
        .route_service(&path_of(&older), older)
}

fn path_of<S: NamedService>(_: &S) -> String {
    format!("/{}/{{method}}", S::NAME)
}

impl Service {
    fn caller<T>(&self, request: Request<T>) -> Result<(Caller, T), Status> {
        let (metadata, _, message) = request.into_parts();
        let caller = bearer(metadata.as_ref()).and_then(|token| Caller::bearing(token, &self.0));
        Ok((caller.map_err(status)?, message))
    }
}

#[tonic::async_trait]
impl Readings for Service {
    type RecordStream = Answers<proto::Acknowledgement>;
    type RangeStream = Answers<proto::Page>;
    type WatchStream = Answers<proto::Event>;

    async fn record(
        &self,
        request: Request<Streaming<RecordRequest>>,
    ) -> Result<Response<Self::RecordStream>, Status> {
        let (caller, requests) = self.caller(request)?;
        if caller.grant.role == Role::Read {
            caller.require(Role::Write, None).map_err(status)?;
        }
        Ok(Response::new(record::acknowledgements(caller, requests).boxed()))
    }

    async fn latest(&self, request: Request<LatestRequest>) -> Result<Response<proto::Page>, Status> {
        let (caller, request) = self.caller(request)?;
        let answer = Query::latest(caller, convert::latest_params(request))
            .map_err(status)?
            .page()
            .await
            .map_err(status)?;
        let after = |last: &longhaul_core::Reading| longhaul_http::latest_cursor(&last.device, &last.metric);
        Ok(Response::new(convert::pages(answer, after).next().unwrap_or_default()))
    }

    async fn range(&self, request: Request<RangeRequest>) -> Result<Response<Self::RangeStream>, Status> {
        let (caller, request) = self.caller(request)?;
        let most = if request.limit == 0 { u64::MAX } else { request.limit };
        let query = convert::range_params(request)
            .and_then(|params| Query::history(caller, params))
            .map_err(status)?;
        let pages = query
            .pages(most)
            .map_ok(|answer| stream::iter(convert::pages(answer, crate::query::history_cursor).map(Ok)));
        Ok(Response::new(pages.try_flatten().map_err(status).boxed()))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let (caller, request) = self.caller(request)?;
        let watcher = Watcher::begin(caller, convert::params(request.selection, [])).await.map_err(status)?;
        let events = stream::try_unfold(watcher, async |mut watcher| {
            let event = match watcher.next().await.map_err(status)? {
                Event::Readings(readings) => proto::Event {
                    readings: readings.iter().map(convert::reading).collect(),
                    gap: String::new(),
                },
                Event::Gap(gap) => proto::Event { readings: Vec::new(), gap },
            };
            Ok(Some((event, watcher)))
        });
        Ok(Response::new(stream::iter([Ok(proto::Event::default())]).chain(events).boxed()))
    }
}

fn status(Problem { status, detail }: Problem) -> Status {
    let code = match status {
        StatusCode::BAD_REQUEST => Code::InvalidArgument,
        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
        StatusCode::FORBIDDEN => Code::PermissionDenied,
        StatusCode::SERVICE_UNAVAILABLE => Code::Unavailable,
        _ => Code::Internal,
    };
    Status::new(code, detail)
}
