//! Following every node's feed of one keyspace.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use longhaul_backend::{Error, News, Place, Stored};
use longhaul_codec::{Block, DecodeError};
use longhaul_core::{Cell, KeyspaceName, TimeRange};
use parking_lot::Mutex;
use tokio::sync::{Mutex as Turn, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Interest;
use crate::{Shared, compute};

const LOOK_FOR_NODES: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A watch begins without a node that takes longer, and says so.
const BEGIN_PATIENCE: Duration = Duration::from_secs(5);

/// It ends with its last watcher.
pub(super) struct Hub {
    audience: Arc<Audience>,
    _task: AbortOnDropHandle<()>,
}

struct Audience {
    node: Arc<Shared>,
    keyspace: KeyspaceName,
    interests: Mutex<Vec<Weak<Interest>>>,
    /// The nodes that are up, and whether each is being heard. `None` until they have been listed.
    sources: watch::Sender<Option<BTreeMap<String, bool>>>,
    /// One block is decoded at a time, which bounds memory however many nodes there are.
    turn: Turn<()>,
}

impl Hub {
    pub(super) fn start(node: Arc<Shared>, keyspace: KeyspaceName) -> Arc<Self> {
        let audience = Arc::new(Audience {
            node,
            keyspace,
            interests: Mutex::default(),
            sources: watch::Sender::new(None),
            turn: Turn::default(),
        });
        Arc::new(Self {
            _task: AbortOnDropHandle::new(tokio::spawn(audience.clone().follow_all())),
            audience,
        })
    }

    pub(super) async fn join(&self, interest: &Arc<Interest>) {
        let unheard = |sources: &BTreeMap<String, bool>| {
            sources.iter().find(|(_, is_heard)| !**is_heard).map(|(name, _)| name.clone())
        };
        let mut sources = self.audience.sources.subscribe();
        drop(
            timeout(
                BEGIN_PATIENCE,
                sources.wait_for(|sources| sources.as_ref().is_some_and(|all| unheard(all).is_none())),
            )
            .await,
        );
        self.audience.interests.lock().push(Arc::downgrade(interest));
        if let Some(name) = sources.borrow().as_ref().and_then(unheard) {
            interest.note_gap(&format!("the node {name} cannot be heard"));
        }
    }
}

impl Audience {
    async fn follow_all(self: Arc<Self>) {
        let mut followers = BTreeMap::new();
        loop {
            let names =
                Vec::from_iter(self.node.backend.other_nodes().into_iter().chain([self.node.name.clone()]));
            for (name, _) in followers.extract_if(.., |name, _| !names.contains(name)) {
                self.note_gap(&format!("the node {name} is down or out of reach"));
            }
            self.sources.send_modify(|sources| {
                let known = sources.take().unwrap_or_default();
                *sources =
                    Some(names.iter().map(|name| (name.clone(), known.get(name) == Some(&true))).collect());
            });
            for name in names {
                followers
                    .entry(name.clone())
                    .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(self.clone().follow(name))));
            }
            sleep(LOOK_FOR_NODES).await;
        }
    }

    async fn follow(self: Arc<Self>, name: String) {
        let (backend, mut place) = (&self.node.backend, None::<Place>);
        loop {
            let news = if name == self.node.name {
                Ok(backend.feed().news(&self.keyspace, place).await)
            } else {
                backend.news_of(&name, &self.keyspace, place).await
            };
            match news {
                Ok(News { stored, next, has_gap }) => {
                    // Whoever has joined before a node is first heard may have missed some of its readings.
                    if place.replace(next).is_none() || has_gap {
                        self.note_gap(&format!("some of what the node {name} has stored was not passed on"));
                    }
                    self.note_heard(&name, true);
                    for stored in stored {
                        if let Err(error) = self.pass_on(stored).await {
                            self.note_gap(&error.to_string());
                        }
                    }
                }
                Err(error) => {
                    if self.note_heard(&name, false) {
                        self.note_gap(&format!("the node {name} cannot be heard: {error}"));
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Shows what a query would now show of a block, but for later corrections.
    async fn pass_on(&self, Stored { block, refusals }: Stored) -> Result<(), Error> {
        let (_turn, catalog) = (self.turn.lock().await, self.node.backend.catalog()?);
        let (keyspace, now) = (catalog.keyspace(&self.keyspace)?, longhaul_daemon::now());
        let (ttl, unreadable) = (keyspace.ttl, |error: DecodeError| Error::Broken(error.to_string()));
        let decoded = compute(Block::decoded_size(&block).map_err(unreadable)?, move || {
            let mut readings = Block::decode(block)?.into_readings();
            refusals
                .iter()
                .for_each(|refusal| drop(readings.split_off(refusal.device.as_ref(), refusal.times)));
            readings.admit(ttl, now);
            Ok(readings)
        });
        let mut readings = decoded.await.map_err(unreadable)?;
        let deletions = self.node.backend.deletions(keyspace, &readings).await?;
        for held in &mut readings.devices {
            let deleted = deletions.get(&held.device);
            let is_shown = |cell: &Cell| {
                cell.is_live(now)
                    && TimeRange::DATED.contains(cell.time)
                    && !deleted.is_some_and(|deleted| deleted.cover(cell))
            };
            held.series.iter_mut().for_each(|series| series.cells.retain(is_shown));
        }
        let interests = self.interests();
        join_all(Vec::from_iter(interests.iter().map(|interest| interest.offer(&readings)))).await;
        Ok(())
    }

    /// Says whether that is a change.
    fn note_heard(&self, name: &str, is_heard: bool) -> bool {
        self.sources.send_if_modified(|sources| {
            sources
                .as_mut()
                .and_then(|all| all.get_mut(name))
                .is_some_and(|held| std::mem::replace(held, is_heard) != is_heard)
        })
    }

    fn note_gap(&self, cause: &str) {
        self.interests().iter().for_each(|interest| interest.note_gap(cause));
    }

    fn interests(&self) -> Vec<Arc<Interest>> {
        let mut interests = self.interests.lock();
        interests.retain(|interest| interest.strong_count() > 0);
        interests.iter().filter_map(Weak::upgrade).collect()
    }
}
