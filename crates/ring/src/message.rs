//! What nodes say to each other, as postcard. Every message has one answer.
//!
//! A change to any of these types needs a new protocol version, beside the old one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use longhaul_backend::Error;
use longhaul_core::Stamp;
use serde::{Deserialize, Serialize};

use crate::charter::Version;
use crate::node::Node;
use crate::{
    Charter, Lane, NodeId, Seat, admin, consensus, delete, gateways, gossip, handover, news, read, repair,
    status, verify, write,
};

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// From a node that has no charter. The answer is a [`crate::joining::Welcome`].
    Introduction(NodeId, Seat),
    /// Between members. The answer is a [`Reply`].
    Envelope(Header, Box<Request>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) cluster: u64,
    pub(crate) from: NodeId,
    pub(crate) to: NodeId,
    /// Of the charter that the request was planned by.
    pub(crate) version: Version,
    /// That charter, for a receiver that has said it is behind.
    pub(crate) charter: Option<Arc<Charter>>,
    pub(crate) stamp: Stamp,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    /// The receiver's, if that is newer.
    pub(crate) charter: Option<Arc<Charter>>,
    pub(crate) stamp: Stamp,
    pub(crate) result: Result<Answer, Failure>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Failure {
    /// The layout has changed. The caller has the new one by now, and should plan again.
    Outdated,
    /// The receiver needs the caller's charter first.
    Behind,
    /// The caller is no member.
    Removed,
    /// There was no answer, or none from that node.
    Unreachable(String),
    Failed(Error),
}

/// Who asks, and the charter that the receiver answers by.
pub(crate) struct Context {
    pub(crate) node: Arc<Node>,
    pub(crate) from: NodeId,
    pub(crate) charter: Arc<Charter>,
}

pub(crate) struct Kind {
    pub(crate) lane: Lane,
    pub(crate) timeout: Duration,
    /// Whether it holds only under the layout that it was planned by.
    pub(crate) is_fenced: bool,
}

pub(crate) trait Call: Into<Request> + Clone + Send + Sync + 'static {
    type Answer: Send;

    fn answer_in(answer: Answer) -> Option<Self::Answer>;
}

macro_rules! calls {
    ($($name:ident($call:ty) -> $answer:ty: $lane:ident, $seconds:expr, $is_fenced:expr;)*) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) enum Request { $($name($call)),* }

        #[derive(Serialize, Deserialize)]
        pub(crate) enum Answer { $($name($answer)),* }

        #[cfg(test)]
        const NAMES: &[&str] = &[$(stringify!($name)),*];

        impl Request {
            pub(crate) fn kind(&self) -> Kind {
                match self {
                    $(Self::$name(_) => Kind { lane: Lane::$lane, timeout: Duration::from_secs($seconds), is_fenced: $is_fenced }),*
                }
            }

            pub(crate) fn serve(self, context: Context) -> BoxFuture<'static, Result<Answer, Error>> {
                match self {
                    $(Self::$name(call) => async move { call.serve(context).await.map(Answer::$name) }.boxed()),*
                }
            }
        }

        $(impl From<$call> for Request {
            fn from(call: $call) -> Self {
                Self::$name(call)
            }
        }

        impl Call for $call {
            type Answer = $answer;

            fn answer_in(answer: Answer) -> Option<$answer> {
                if let Answer::$name(answer) = answer { Some(answer) } else { None }
            }
        })*
    };
}

const FENCED: bool = true;
const UNFENCED: bool = false;
const HOUR: u64 = 3600;

// Each line: the call, its answer, its lane, its time limit in seconds, and whether it is fenced.
calls! {
    Gossip(gossip::Rumour) -> Option<longhaul_core::Timestamp>: Control, 2, UNFENCED;
    Raft(consensus::RaftCall) -> consensus::RaftAnswer: Control, 5, UNFENCED;
    Propose(consensus::Propose) -> bool: Control, 5, UNFENCED;
    Progress(handover::AskProgress) -> handover::Progress: Control, 5, FENCED;
    Report(status::AskReport) -> status::Report: Control, 2, UNFENCED;
    Apply(write::Apply) -> (): Write, write::APPLY_SECONDS, FENCED;
    Relay(write::Relay) -> Vec<(NodeId, Result<(), Failure>)>: Write, write::APPLY_SECONDS + 2, FENCED;
    Relayed(write::Relayed) -> (): Control, 2, UNFENCED;
    Read(read::Read) -> read::Found: Read, 20, FENCED;
    Stamps(delete::AskStamps) -> (Stamp, Stamp): Read, 60, FENCED;
    Compare(repair::Compare) -> repair::Differences: Repair, 24 * HOUR, FENCED;
    List(repair::List) -> repair::Listing: Repair, HOUR, FENCED;
    Fetch(repair::Fetch) -> longhaul_store::Mutation: Repair, HOUR, FENCED;
    Deletions(repair::FetchDeletions) -> repair::DeletionPage: Repair, HOUR, FENCED;
    Chore(admin::Chore) -> u64: Repair, 24 * HOUR, UNFENCED;
    Gateways(gateways::AskGateways) -> Vec<longhaul_backend::GatewayReport>: Read, 5, UNFENCED;
    Tallies(read::AskTallies) -> longhaul_backend::Tallies: Read, 60, FENCED;
    Devices(read::AskDevices) -> Vec<longhaul_core::DeviceId>: Read, 20, FENCED;
    Columns(read::AskColumns) -> read::Columns: Read, 20, FENCED;
    News(news::AskNews) -> longhaul_backend::News: Read, 10, UNFENCED;
    Verify(verify::Verify) -> verify::Verified: Repair, 24 * HOUR, UNFENCED;
    ListUntil(repair::ListUntil) -> repair::Listing: Repair, HOUR, FENCED;
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Failure {
    pub(crate) fn down() -> Self {
        Self::Unreachable("it is down".into())
    }

    pub(crate) fn into_error(self) -> Error {
        Error::Unavailable(match self {
            Self::Failed(error) => return error,
            Self::Unreachable(cause) => cause,
            Self::Outdated | Self::Behind => "the cluster's layout is changing".into(),
            Self::Removed => "this node has been taken out of the cluster".into(),
        })
    }

    /// Says which node failed.
    pub(crate) fn at(self, node: NodeId, charter: &Charter) -> Error {
        let name = charter.name_of(node);
        match self.into_error() {
            Error::Broken(cause) => Error::Broken(format!("{name}: {cause}")),
            cause => Error::Unavailable(format!("{name}: {cause}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use longhaul_codec::wire::encode;

    use super::*;
    use crate::peers::decode;

    /// Each line has a call's name, a request and its reply, as nodes of protocol version 1 sent them.
    #[test]
    fn golden_messages() {
        let mut unseen = Vec::from(NAMES);
        for line in include_str!("golden/messages.hex").lines() {
            let [name, sent, answered] = Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
            let [sent, answered] = [sent, answered].map(|text| hex::decode(text).unwrap());
            let (message, reply): (Message, Reply) = (decode(&sent).unwrap(), decode(&answered).unwrap());
            assert_eq!([encode(&message), encode(&reply)], [sent, answered], "{name}");
            let Message::Envelope(_, request) = message else { panic!("{name}") };
            assert_eq!(NAMES[usize::from(encode(&request)[0])], name);
            unseen.retain(|other| *other != name || reply.result.is_err());
        }
        assert_eq!(unseen, [""; 0]);
    }
}
