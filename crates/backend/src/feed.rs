//! The blocks that one node has lately stored, kept in memory for as long as anyone asks for them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use longhaul_codec::uplink::Refusal;
use longhaul_core::KeyspaceName;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// How long a question waits for news.
pub const NEWS_PATIENCE: Duration = Duration::from_secs(3);
/// A keyspace's blocks are kept until nobody has asked for this long.
const INTEREST: Duration = Duration::from_secs(30);
const KEPT_BYTES: usize = 16 << 20;
const NEWS_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Feed(Mutex<BTreeMap<KeyspaceName, Topic>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub block: Bytes,
    /// The parts of it that were not stored.
    pub refusals: Vec<Refusal>,
}

/// A place in a numbered sequence. `run` tells it from those of other nodes and of earlier times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub run: i64,
    pub number: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct News {
    pub stored: Vec<Stored>,
    pub next: Place,
    /// Whether some blocks were no longer to be had.
    pub has_gap: bool,
}

struct Topic {
    oldest: Place,
    kept: VecDeque<Stored>,
    kept_bytes: usize,
    asked: Instant,
    grown: watch::Sender<()>,
}

impl Feed {
    /// This never waits, so watchers cannot slow writes.
    pub fn publish(&self, keyspace: &KeyspaceName, block: &Bytes, refusals: &[Refusal]) {
        let mut topics = self.0.lock();
        topics.retain(|_, topic| topic.asked.elapsed() < INTEREST);
        let Some(topic) = topics.get_mut(keyspace) else { return };
        while topic.kept_bytes > KEPT_BYTES
            && let Some(dropped) = topic.kept.pop_front()
        {
            topic.kept_bytes -= dropped.size();
            topic.oldest.number += 1;
        }
        let stored = Stored { block: block.clone(), refusals: refusals.to_vec() };
        topic.kept_bytes += stored.size();
        topic.kept.push_back(stored);
        topic.grown.send_replace(());
    }

    /// What was stored from `place` on, as soon as there is anything. With no place, only where the feed is now.
    pub async fn news(&self, keyspace: &KeyspaceName, place: Option<Place>) -> News {
        let look = || {
            let mut topics = self.0.lock();
            let topic = topics.entry(keyspace.clone()).or_insert_with(Topic::new);
            topic.asked = Instant::now();
            (topic.news(place), topic.grown.subscribe())
        };
        let (news, mut grown) = look();
        if place != Some(news.next) {
            return news;
        }
        let _ = timeout(NEWS_PATIENCE, grown.changed()).await;
        look().0
    }
}

impl Topic {
    fn new() -> Self {
        Self {
            oldest: Place::first(),
            kept: VecDeque::new(),
            kept_bytes: 0,
            asked: Instant::now(),
            grown: watch::Sender::new(()),
        }
    }

    fn news(&self, place: Option<Place>) -> News {
        let passed = place
            .filter(|place| place.run == self.oldest.run)
            .and_then(|place| usize::try_from(place.number - self.oldest.number).ok());
        let (start, mut bytes) = (passed.unwrap_or(self.kept.len()).min(self.kept.len()), 0);
        let has_room = |stored: &&Stored| {
            bytes += stored.size();
            bytes - stored.size() < NEWS_BYTES
        };
        let stored = Vec::from_iter(self.kept.range(start..).take_while(has_room).cloned());
        News {
            next: self.oldest.plus(start + stored.len()),
            stored,
            has_gap: place.is_some() && passed.is_none(),
        }
    }
}

impl Stored {
    fn size(&self) -> usize {
        size_of::<Self>() + self.block.len() + size_of_val(&self.refusals[..])
    }
}

impl Place {
    /// The start of a new sequence.
    pub fn first() -> Self {
        Self { run: fastrand::i64(..), number: 0 }
    }

    #[must_use]
    pub fn plus(self, count: usize) -> Self {
        Self { number: self.number + count as i64, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_follower_gets_each_block_once_or_hears_of_a_gap() {
        let (feed, keyspace) = (Feed::default(), KeyspaceName::default());
        let publish = |byte, len| feed.publish(&keyspace, &vec![byte; len].into(), &[]);
        let firsts =
            |news: &News| (Vec::from_iter(news.stored.iter().map(|stored| stored.block[0])), news.has_gap);
        publish(0, 1);
        let start = feed.news(&keyspace, None).await;
        assert_eq!(firsts(&start), (vec![], false));
        let (news, ()) = tokio::join!(feed.news(&keyspace, Some(start.next)), async {
            (1..=3).for_each(|byte| publish(byte, NEWS_BYTES / 2))
        });
        assert_eq!(firsts(&news), (vec![1, 2], false));
        let news = feed.news(&keyspace, Some(news.next)).await;
        assert_eq!(firsts(&news), (vec![3], false));
        (4..=5).for_each(|byte| publish(byte, KEPT_BYTES));
        assert_eq!(firsts(&feed.news(&keyspace, Some(news.next)).await), (vec![], true));
        assert_eq!(firsts(&feed.news(&keyspace, Some(Place::first())).await), (vec![], true));
    }
}
