//! Following what other nodes store. Nodes need not reach each other, so it goes through Cassandra: a heartbeat
//! names the keyspaces that its node follows, the others copy their feeds of those into a table, and it polls that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::{Error, NEWS_PATIENCE, News, Place};
use longhaul_codec::wire;
use longhaul_core::KeyspaceName;
use parking_lot::Mutex;
use scylla::statement::prepared::PreparedStatement;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::connection::{Connection, failure, malformed, rows_of};
use crate::{Cluster, Node};

const POLL: Duration = Duration::from_millis(100);
const INTEREST: Duration = Duration::from_secs(30);
/// A partition ends before it can gather many expired rows.
const ROWS_IN_A_PAGE: i64 = 256;

pub(crate) struct NewsTable {
    put: PreparedStatement,
    select: PreparedStatement,
}

#[derive(Default)]
pub(crate) struct Exchange {
    /// When this node last asked for each keyspace.
    followed: Mutex<BTreeMap<KeyspaceName, Instant>>,
    copied: Mutex<BTreeMap<KeyspaceName, Copying>>,
}

struct Copying {
    next_row: Arc<Mutex<Place>>,
    _task: AbortOnDropHandle<()>,
}

impl NewsTable {
    pub(crate) async fn prepare(connection: &Connection) -> Result<Self, Error> {
        let prepare = |text| connection.prepare_at_one(text);
        Ok(Self {
            put: prepare("UPDATE $keyspace.news SET news = ? WHERE run = ? AND page = ? AND number = ?")
                .await?,
            select: prepare("SELECT news FROM $keyspace.news WHERE run = ? AND page = ? AND number = ?")
                .await?,
        })
    }

    async fn get(
        &self,
        connection: &Connection,
        Place { run, number }: Place,
    ) -> Result<Option<News>, Error> {
        let found =
            connection.session.execute_unpaged(&self.select, (run, number / ROWS_IN_A_PAGE, number)).await;
        let row =
            rows_of::<(Vec<u8>,)>(found.map_err(|error| failure("cannot read other nodes' news", error))?)?
                .pop();
        row.map(|(bytes,)| wire::take(&mut &bytes[..]).map_err(malformed)).transpose()
    }
}

impl Exchange {
    pub(crate) fn followed(&self) -> BTreeSet<KeyspaceName> {
        let mut followed = self.followed.lock();
        followed.retain(|_, asked| asked.elapsed() < INTEREST);
        followed.keys().cloned().collect()
    }

    /// For each keyspace that is being copied, the row that comes next.
    pub(crate) fn copied(&self) -> BTreeMap<KeyspaceName, Place> {
        self.copied
            .lock()
            .iter()
            .map(|(keyspace, copying)| (keyspace.clone(), *copying.next_row.lock()))
            .collect()
    }
}

impl Node {
    pub(crate) async fn news_of(
        &self,
        name: &str,
        keyspace: &KeyspaceName,
        place: Option<Place>,
    ) -> Result<News, Error> {
        let (cluster @ Cluster { connection, peers, news, .. }, start) = (self.cluster()?, Instant::now());
        self.exchange.followed.lock().insert(keyspace.clone(), start);
        let announced = || {
            peers.others_up(&self.name).into_iter().find(|peer| peer.name == name)?.copied.remove(keyspace)
        };
        if place.is_none() || announced().is_none() {
            self.announce(cluster).await?;
            peers
                .await_news(connection, &self.name, |peer| {
                    peer.name != name || peer.copied.contains_key(keyspace)
                })
                .await;
        }
        let newest = announced()
            .ok_or_else(|| Error::Unavailable("it has not begun to pass on what it stores".into()))?;
        let nothing =
            |next| News { stored: Vec::new(), next, has_gap: place.is_some_and(|place| place != next) };
        let Some(place) = place.filter(|place| place.run == newest.run) else { return Ok(nothing(newest)) };
        while start.elapsed() < NEWS_PATIENCE {
            if let Some(found) = news.get(connection, place).await? {
                return Ok(News { next: place.plus(1), ..found });
            }
            sleep(POLL).await;
        }
        // A row that was written before all this waiting is lost.
        Ok(nothing(if newest.number > place.number { newest } else { place }))
    }

    /// Copies the feeds that other nodes follow, and no others.
    pub(crate) async fn serve_followers(self: &Arc<Self>, cluster: &Cluster) {
        let wanted = BTreeSet::from_iter(
            cluster.peers.others_up(&self.name).into_iter().flat_map(|peer| peer.followed),
        );
        self.exchange.copied.lock().retain(|keyspace, _| wanted.contains(keyspace));
        for keyspace in wanted {
            if !self.exchange.copied.lock().contains_key(&keyspace) {
                let (start, next_row) =
                    (self.feed.news(&keyspace, None).await.next, Arc::new(Mutex::new(Place::first())));
                let task = tokio::spawn(self.clone().keep_copying(keyspace.clone(), start, next_row.clone()));
                self.exchange
                    .copied
                    .lock()
                    .insert(keyspace, Copying { next_row, _task: AbortOnDropHandle::new(task) });
            }
        }
    }

    pub(crate) fn stop_copying(&self) {
        self.exchange.copied.lock().clear();
    }

    async fn keep_copying(
        self: Arc<Self>,
        keyspace: KeyspaceName,
        mut place: Place,
        next_row: Arc<Mutex<Place>>,
    ) {
        loop {
            let (news, row) = (self.feed.news(&keyspace, Some(place)).await, *next_row.lock());
            if news.next == place {
                continue;
            }
            place = news.next;
            if let Some(Cluster { connection, news: table, .. }) = self.cluster.get() {
                // If this fails, followers find the row missing and tell their clients.
                let values = (&wire::encode(&news)[..], row.run, row.number / ROWS_IN_A_PAGE, row.number);
                let _ = connection.session.execute_unpaged(&table.put, values).await;
            }
            *next_row.lock() = row.plus(1);
            sleep(POLL / 4).await;
        }
    }
}
