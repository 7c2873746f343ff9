//! Calling other nodes and answering them. Charters and stamps spread with every message.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use longhaul_backend::Error;
use longhaul_codec::wire::{self, encode};
use longhaul_core::Stamp;

use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::charter::Version;
use crate::message::{Answer, Call, Context, Failure, Header, Message, Reply, Request};
use crate::node::Node;
use crate::{Charter, NodeId};

/// How often a call that waits looks whether gossip has given up on its node.
const LOOK_AGAIN: Duration = Duration::from_millis(500);
const MOST_PLANS: usize = 5;

impl Node {
    /// Calls a member, which may be this node. A fenced call holds only if it still has `charter`'s layout.
    pub(crate) async fn call<C: Call>(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        to: NodeId,
        call: C,
    ) -> Result<C::Answer, Failure> {
        let (request, start): (Request, _) = (call.into(), Instant::now());
        // Other calls wait on more than the node itself, so they do not show how quick it is.
        let (kind, is_timed) = (request.kind(), matches!(request, Request::Gossip(_) | Request::Read(_)));
        let given_up = async {
            while start.elapsed() < kind.timeout {
                sleep(LOOK_AGAIN).await;
                if start.elapsed() > 4 * LOOK_AGAIN && !self.is_up(to) {
                    return Failure::down();
                }
            }
            Failure::Unreachable(format!("no answer within {} s", kind.timeout.as_secs()))
        };
        let answered = async {
            if to == self.id {
                self.serve(self.id, charter.version, request).await
            } else {
                self.send(charter, to, request).await
            }
        };
        let result = tokio::select! {
            biased;
            result = answered => result,
            failure = given_up => Err(failure),
        };
        if is_timed {
            let is_unreachable = matches!(result, Err(Failure::Unreachable(_)));
            self.gossip.note_latency(to, if is_unreachable { LOOK_AGAIN } else { start.elapsed() });
        }
        C::answer_in(result?).ok_or_else(|| Failure::Unreachable("the answer is to another question".into()))
    }

    pub(crate) async fn call_each<C: Call>(
        self: &Arc<Self>,
        charter: &Arc<Charter>,
        nodes: Vec<NodeId>,
        call: C,
    ) -> Vec<(NodeId, Result<C::Answer, Failure>)> {
        let calls = Vec::from_iter(nodes.iter().map(|&node| self.call(charter, node, call.clone())));
        let answers = join_all(calls).await;
        nodes.into_iter().zip(answers).collect()
    }

    /// Runs `work` by the newest charter, and again if the layout changes under it.
    pub(crate) async fn planning<T, F>(&self, mut work: impl FnMut(Arc<Charter>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        for _ in 0..MOST_PLANS {
            match work(self.charter()?).await {
                Err(Failure::Outdated) => {}
                result => return result.map_err(Failure::into_error),
            }
        }
        Err(Failure::Outdated.into_error())
    }

    /// Runs `work`, unless the layout has changed since `planned`, and fails if it changes meanwhile.
    pub(crate) async fn fenced<T, F: Future<Output = Result<T, Error>>>(
        &self,
        planned: Version,
        work: impl FnOnce(Arc<Charter>) -> F,
    ) -> Result<T, Failure> {
        let answer = work(self.fence(planned)?).await?;
        // A write that passes here was committed before the node knew of a newer layout, and so before any
        // new owner could fetch from it. A read that passes ended before anything could be shed.
        self.fence(planned).map(|_| answer)
    }

    /// The charter to serve by, unless the layout has changed since `planned`.
    pub(crate) fn fence(&self, planned: Version) -> Result<Arc<Charter>, Failure> {
        let charter = self.charter()?;
        if planned < charter.layout_since { Err(Failure::Outdated) } else { Ok(charter) }
    }

    /// Answers a message from the holder of `caller`'s certificate.
    pub(crate) async fn handle(self: &Arc<Self>, caller: &str, message: &[u8]) -> Result<Bytes, String> {
        Ok(match decode(message)? {
            Message::Introduction(node, seat) if seat.name == caller => {
                encode(&Box::pin(self.welcome(node, seat)).await)
            }
            Message::Introduction(..) => return Err(format!("the certificate is that of {caller}")),
            Message::Envelope(header, request) => {
                let (version, admitted) = (header.version, self.admit(caller, &header).await);
                let is_member = admitted.is_ok();
                let result = async { self.serve(admitted?, version, *request).await }.await;
                let charter =
                    self.record.get().charter.clone().filter(|own| is_member && own.version > version);
                encode(&Reply { charter, stamp: self.replica.store.last_stamp(), result })
            }
        })
    }

    async fn admit(&self, caller: &str, header: &Header) -> Result<NodeId, Failure> {
        let is_caller = |charter: &Charter| charter.seat(header.from).is_some_and(|seat| seat.name == caller);
        let held = self.record.get().charter.clone();
        if header.to != self.id || held.as_ref().is_some_and(|held| held.cluster != header.cluster) {
            if held.is_some_and(|held| held.cluster != header.cluster && held.members.len() == 1) {
                self.outside.meet_older_cluster(caller);
            }
            return Err(Failure::Unreachable("a node with other data answers in its place".into()));
        }
        match (held, &header.charter) {
            (Some(held), _) if held.version >= header.version => {}
            (_, None) => return Err(Failure::Behind),
            // Only a node that is known already is believed.
            (held, Some(newer)) if is_caller(held.as_ref().unwrap_or(newer)) => {
                self.adopt(newer.clone()).await?
            }
            _ => return Err(Failure::Unreachable("it does not know this node yet".into())),
        }
        match self.charter()?.seat(header.from) {
            None => return Err(Failure::Removed),
            Some(seat) if seat.name != caller => {
                return Err(Failure::Unreachable(format!("this node has the certificate of {caller}")));
            }
            Some(_) => {}
        }
        self.hear(header.from, header.stamp);
        Ok(header.from)
    }

    async fn serve(
        self: &Arc<Self>,
        from: NodeId,
        planned: Version,
        request: Request,
    ) -> Result<Answer, Failure> {
        let is_fenced = request.kind().is_fenced;
        let serve = |charter| request.serve(Context { node: self.clone(), from, charter });
        if is_fenced { self.fenced(planned, serve).await } else { Ok(serve(self.charter()?).await?) }
    }

    async fn send(&self, charter: &Arc<Charter>, to: NodeId, request: Request) -> Result<Answer, Failure> {
        let seat = charter.seat(to).ok_or_else(|| Failure::Unreachable("it is gone for good".into()))?;
        let (lane, Charter { cluster, version, .. }) = (request.kind().lane, &**charter);
        let header = Header {
            cluster: *cluster,
            from: self.id,
            to,
            version: *version,
            charter: None,
            stamp: self.replica.store.last_stamp(),
        };
        let mut message = Message::Envelope(header, Box::new(request));
        loop {
            let bytes = self.host.call(&seat.address, Some(&seat.name), lane, encode(&message)).await;
            let reply: Reply = bytes.and_then(|bytes| decode(&bytes)).map_err(Failure::Unreachable)?;
            if let Some(newer) = reply.charter {
                self.adopt(newer).await?;
            }
            match (reply.result, &mut message) {
                (Err(Failure::Behind), Message::Envelope(Header { charter: sent @ None, .. }, _)) => {
                    *sent = Some(charter.clone())
                }
                (Err(Failure::Removed), _) => {
                    self.note(|record| record.is_removed = true).await;
                    return Err(Failure::Removed);
                }
                (result @ (Ok(_) | Err(Failure::Outdated)), _) => {
                    self.hear(to, reply.stamp);
                    return result;
                }
                (result, _) => return result,
            }
        }
    }

    fn hear(&self, peer: NodeId, stamp: Stamp) {
        self.gossip.note_heard(peer);
        if stamp > self.replica.store.last_stamp()
            && self.clock.now().is_ok_and(|now| !stamp.0.is_far_ahead_of(now))
        {
            self.replica.store.observe(stamp);
        }
    }
}

pub(crate) fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, String> {
    wire::take(&mut bytes).map_err(|error| error.to_string())
}
