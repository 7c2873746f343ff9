//! Raft's messages, as calls between nodes.

use std::sync::Arc;

use longhaul_backend::Error;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendError, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2, Snapshot};
use serde::{Deserialize, Serialize};

use super::Types;
use super::storage::{Agreed, Storage};
use crate::NodeId;
use crate::charter::Epoch;
use crate::message::{Context, Failure};
use crate::node::Node;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RaftCall(Epoch, Ask);

#[derive(Clone, Serialize, Deserialize)]
enum Ask {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, Agreed),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftAnswer {
    Append(Result<Option<LogIdOf<Types>>, StreamAppendError<Types>>),
    Vote(VoteResponse<Types>),
    Snapshot(SnapshotResponse<Types>),
}

pub(super) struct Link {
    node: Arc<Node>,
    epoch: Epoch,
    to: NodeId,
}

impl RaftNetworkFactory<Types> for Storage {
    type Network = Link;

    async fn new_client(&mut self, to: NodeId, _: &EmptyNode) -> Link {
        Link { node: self.node.clone(), epoch: self.epoch, to }
    }
}

impl Link {
    async fn call<T>(
        &self,
        ask: Ask,
        expected: fn(RaftAnswer) -> Option<T>,
    ) -> Result<T, Unreachable<Types>> {
        let answer =
            async { self.node.call(&self.node.charter()?, self.to, RaftCall(self.epoch, ask)).await };
        let answer = answer.await.map_err(Failure::into_error);
        let mismatch = || Error::Broken("the answer is to another question".into());
        answer
            .and_then(|answer| expected(answer).ok_or_else(mismatch))
            .map_err(|error| Unreachable::new(&error))
    }

    async fn poll(&self, ask: Ask) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self
            .call(ask, |answer| if let RaftAnswer::Vote(vote) = answer { Some(vote) } else { None })
            .await?)
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Agreed;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self
            .call(Ask::Append(request), |answer| {
                if let RaftAnswer::Append(result) = answer { Some(result.map_err(Into::into)) } else { None }
            })
            .await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(Ask::PreVote(request)).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(Ask::Vote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: SnapshotOf<Types, Agreed>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Ok(self
            .call(Ask::Snapshot(vote, meta, snapshot), |answer| {
                if let RaftAnswer::Snapshot(done) = answer { Some(done) } else { None }
            })
            .await?)
    }
}

impl RaftCall {
    pub(crate) async fn serve(self, Context { node, .. }: Context) -> Result<RaftAnswer, Error> {
        let raft = node.consensus.raft_of(self.0)?;
        let answer = match self.1 {
            Ask::Append(request) => raft
                .append_entries(request)
                .await
                .map(|result| RaftAnswer::Append(result.map_err(Into::into))),
            Ask::PreVote(request) => raft.pre_vote(request).await.map(RaftAnswer::Vote),
            Ask::Vote(request) => raft.vote(request).await.map(RaftAnswer::Vote),
            Ask::Snapshot(vote, meta, snapshot) => raft
                .install_full_snapshot(vote, Snapshot { meta, snapshot })
                .await
                .map(RaftAnswer::Snapshot)
                .map_err(Into::into),
        };
        answer.map_err(|error| Error::Unavailable(error.to_string()))
    }
}
