//! Who is up, by SWIM. This steers requests, and never changes who owns what.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foca::{AccumulatingRuntime, Foca, NoCustomBroadcast, PostcardCodec};
use futures_util::future::join_all;
use longhaul_backend::Error;
use longhaul_core::Timestamp;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::message::Context;
use crate::node::Node;
use crate::{Charter, NodeId};

/// A node that has just spoken is up, whatever others say of it.
const HEARD_LATELY: Duration = Duration::from_millis(2500);
const ANNOUNCE_EVERY: Duration = Duration::from_secs(1);
const SUSPECT_FOR: Duration = Duration::from_secs(3);
/// The size of cluster that foca's count of retransmissions is set for.
const TYPICAL_NODES: NonZeroU32 = NonZeroU32::new(30).unwrap();

type Swim = Foca<Life, PostcardCodec, SmallRng, NoCustomBroadcast>;

pub(crate) struct Gossip {
    swim: Mutex<Swim>,
    peers: Mutex<BTreeMap<NodeId, Peer>>,
}

#[derive(Default)]
struct Peer {
    is_active: bool,
    heard: Option<Instant>,
    /// A moving average.
    latency: Duration,
}

/// A node from a start, or from being given up on, until the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Life {
    node: NodeId,
    starts: u32,
    returns: u32,
}

/// A packet of foca's, or an empty one that only asks for an answer. Both sides tell their time.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rumour {
    packet: Bytes,
    time: Option<Timestamp>,
}

impl foca::Identity for Life {
    type Addr = NodeId;

    fn renew(&self) -> Option<Self> {
        Some(Self { returns: self.returns + 1, ..*self })
    }

    fn addr(&self) -> NodeId {
        self.node
    }

    fn win_addr_conflict(&self, other: &Self) -> bool {
        (self.starts, self.returns) > (other.starts, other.returns)
    }
}

impl Gossip {
    pub(crate) fn new(node: NodeId, starts: u32) -> Self {
        let config = foca::Config {
            suspect_to_down_after: SUSPECT_FOR,
            periodic_gossip: Some(foca::PeriodicParams {
                frequency: ANNOUNCE_EVERY,
                num_members: NonZeroUsize::MIN,
            }),
            // The charter says who the members are, so this node announces itself to them unasked.
            periodic_announce: None,
            periodic_announce_to_down_members: None,
            ..foca::Config::new_lan(TYPICAL_NODES)
        };
        let (life, rng) = (Life { node, starts, returns: 0 }, SmallRng::seed_from_u64(fastrand::u64(..)));
        Self { swim: Mutex::new(Foca::new(life, config, rng, PostcardCodec)), peers: Mutex::default() }
    }

    pub(crate) fn note_heard(&self, node: NodeId) {
        self.peers.lock().entry(node).or_default().heard = Some(Instant::now());
    }

    pub(crate) fn note_latency(&self, node: NodeId, took: Duration) {
        let mut peers = self.peers.lock();
        let latency = &mut peers.entry(node).or_default().latency;
        *latency = (*latency * 3 + took.min(Duration::from_secs(1))) / 4;
    }

    pub(crate) fn latency(&self, node: NodeId) -> Duration {
        self.peers.lock().get(&node).map_or(Duration::ZERO, |peer| peer.latency)
    }
}

impl Node {
    pub(crate) fn is_up(&self, node: NodeId) -> bool {
        let is_up =
            |peer: &Peer| peer.is_active || peer.heard.is_some_and(|heard| heard.elapsed() < HEARD_LATELY);
        node == self.id || self.gossip.peers.lock().get(&node).is_some_and(is_up)
    }

    /// The members that are up, this node among them.
    pub(crate) fn up(&self, charter: &Charter) -> Vec<NodeId> {
        charter.seats().map(|(node, _)| node).filter(|&node| self.is_up(node)).collect()
    }

    /// Trades charters, stamps and times with these nodes, and returns those that answered.
    pub(crate) async fn greet(self: &Arc<Self>, charter: &Arc<Charter>, nodes: Vec<NodeId>) -> Vec<NodeId> {
        let calls = Vec::from_iter(nodes.iter().map(|&node| self.tell(charter, node, Bytes::new())));
        let answered = join_all(calls).await;
        nodes.into_iter().zip(answered).filter(|(_, answered)| *answered).map(|(node, _)| node).collect()
    }

    pub(crate) async fn keep_announcing(self: Arc<Self>) {
        let mut were_up = Vec::new();
        loop {
            if let Ok(charter) = self.charter() {
                let (up, is_active) = (self.up(&charter), |node| {
                    self.gossip.peers.lock().get(&node).is_some_and(|peer| peer.is_active)
                });
                for (node, seat) in charter.seats().filter(|&(node, _)| node != self.id) {
                    if !is_active(node) {
                        self.drive(|swim, runtime| {
                            swim.announce(Life { node, starts: 0, returns: 0 }, runtime)
                        });
                    }
                    match (were_up.contains(&node), up.contains(&node)) {
                        (false, true) => tracing::info!("{} is up", seat.name),
                        (true, false) => tracing::warn!("{} is down", seat.name),
                        _ => {}
                    }
                }
                were_up = up;
            }
            self.pause(ANNOUNCE_EVERY).await;
        }
    }

    async fn tell(self: &Arc<Self>, charter: &Arc<Charter>, node: NodeId, packet: Bytes) -> bool {
        if node == self.id {
            return true;
        }
        let answer = self.call(charter, node, Rumour { packet, time: self.clock.vote() }).await;
        answer.map(|vote| self.clock.count_vote(node, vote, charter)).is_ok()
    }

    fn drive(
        self: &Arc<Self>,
        step: impl FnOnce(&mut Swim, &mut AccumulatingRuntime<Life>) -> Result<(), foca::Error>,
    ) {
        let (mut runtime, mut swim) = (AccumulatingRuntime::new(), self.gossip.swim.lock());
        if let Err(error) = step(&mut swim, &mut runtime) {
            tracing::debug!("gossip: {error}");
        }
        // After taking a new life, foca probes nobody until its next update, which a node that is cut off or
        // removed would never get.
        let _ = swim.apply_many(std::iter::empty(), false, &mut runtime);
        if runtime.to_notify().is_some() {
            let mut peers = self.gossip.peers.lock();
            peers.values_mut().for_each(|peer| peer.is_active = false);
            swim.iter_members()
                .for_each(|member| peers.entry(member.id().node).or_default().is_active = true);
        }
        drop(swim);
        self.carry_out(runtime);
    }

    fn carry_out(self: &Arc<Self>, mut runtime: AccumulatingRuntime<Life>) {
        while let Some((to, packet)) = runtime.to_send() {
            let node = self.clone();
            self.tasks.spawn(async move {
                if let Ok(charter) = node.charter() {
                    node.tell(&charter, to.node, packet).await;
                }
            });
        }
        while let Some((after, timer)) = runtime.to_schedule() {
            let node = self.clone();
            self.tasks.spawn(async move {
                sleep(after).await;
                node.drive(|swim, runtime| swim.handle_timer(timer, runtime));
            });
        }
    }
}

impl Rumour {
    pub(crate) async fn serve(
        self,
        Context { node, from, charter }: Context,
    ) -> Result<Option<Timestamp>, Error> {
        node.clock.count_vote(from, self.time, &charter);
        if !self.packet.is_empty() {
            node.drive(|swim, runtime| swim.handle_data(&self.packet, runtime));
        }
        Ok(node.clock.vote())
    }
}
