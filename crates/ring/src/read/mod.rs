//! Coordinating reads, and a replica's part in them.

mod columns;
mod devices;
mod gather;
mod history;
mod latest;
mod merge;
mod tally;

use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::sync::Arc;

use longhaul_backend::{Error, require_read_level};
use longhaul_core::{
    Consistency, Deletion, Deletions, DeviceId, Devices, Held, KeyspaceName, LatestQuery, Page, RangeQuery,
    Timestamp, Token,
};
use longhaul_store::{Destination, Reader, Store, Wait};
use serde::{Deserialize, Serialize};

use crate::layout::Range;
use crate::message::{Context, Failure};
use crate::node::Node;
use crate::tasks::storage_error;
use crate::{Charter, NodeId, Placement};
pub(crate) use columns::{AskColumns, Columns};
pub(crate) use devices::AskDevices;
pub(crate) use tally::AskTallies;

/// Up to this many devices, latest is tried on the caller's thread, from memory.
const INLINE_DEVICES: usize = 16;

/// One read, by one layout and at one time.
pub(crate) struct Plan {
    pub(crate) node: Arc<Node>,
    pub(crate) charter: Arc<Charter>,
    pub(crate) from: Destination,
    level: Consistency,
    pub(crate) now: Timestamp,
    shows_masks: bool,
}

/// Asks a replica for a page of the partitions that it owns.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Read {
    keyspace: KeyspaceName,
    now: Timestamp,
    question: Question,
}

#[derive(Clone, Serialize, Deserialize)]
enum Question {
    Latest(LatestQuery),
    Buckets(RangeQuery),
    History { query: RangeQuery, with_masks: bool },
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Found {
    page: Page<Held>,
    /// Of the devices that the page spans, whether or not the replica has cells of them.
    deletions: Vec<(DeviceId, Vec<Deletion>)>,
}

impl Node {
    pub(crate) async fn reading<T, F>(
        self: &Arc<Self>,
        keyspace: &KeyspaceName,
        level: Consistency,
        read: impl Fn(Plan) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        require_read_level(level)?;
        let (from, now) = (self.charter()?.destination(keyspace)?, self.clock.now()?);
        self.planning(|charter| {
            read(Plan { node: self.clone(), charter, from: from.clone(), level, now, shows_masks: false })
        })
        .await
    }
}

impl Plan {
    /// Makes history show the expired cells that still hide something, too.
    pub(crate) fn showing_masks(self) -> Self {
        Self { shows_masks: true, ..self }
    }

    pub(crate) fn placement(&self) -> Placement<'_> {
        self.charter.reading().placement(&self.from.keyspace)
    }

    pub(crate) fn token_of(&self, device: &DeviceId) -> Token {
        Token::of_device(&self.from.keyspace, device)
    }

    /// The commonest read needs no call: it is small, in memory, and this node's word meets its level.
    fn answer_in_place(&self, ranges: &[Range], read: &Read) -> Option<Found> {
        let (node, placement) = (&self.node, self.placement());
        let is_enough = |&range: &Range| {
            placement.check(self.level, &node.settings.seat.dc, range, &|owner| owner == node.id).is_ok()
        };
        if !read.is_small() || !ranges.iter().all(is_enough) {
            return None;
        }
        let found = read.answer(&node.replica.store, &self.from, &self.charter, node.id, Wait::Never).ok()?;
        node.fence(self.charter.version).ok().map(|_| found)
    }

    /// Whether the level takes more than one replica's word.
    fn compares_replicas(&self) -> bool {
        !matches!(self.level, Consistency::One | Consistency::LocalOne) && self.placement().width() > 1
    }
}

impl Read {
    pub(crate) async fn serve(self, Context { node, charter, .. }: Context) -> Result<Found, Error> {
        let (id, from) = (node.id, charter.destination(&self.keyspace)?);
        if self.is_small() {
            match self.answer(&node.replica.store, &from, &charter, id, Wait::Never) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                found => return found.map_err(storage_error),
            }
        }
        node.read_store(move |store| self.answer(store, &from, &charter, id, Wait::ForDisk)).await
    }

    fn is_small(&self) -> bool {
        match &self.question {
            Question::Latest(LatestQuery { devices: Devices::Named(named), .. }) => {
                named.len() <= INLINE_DEVICES
            }
            question => matches!(question, Question::Buckets(_)),
        }
    }

    /// Deletions are read after the cells, so that a cell which has lost its value to one comes with it.
    fn answer(
        &self,
        store: &Store,
        from: &Destination,
        charter: &Charter,
        node: NodeId,
        wait: Wait,
    ) -> io::Result<Found> {
        let placement = charter.reading().placement(&self.keyspace);
        let owns = |token| placement.owns(node, placement.range_of(token));
        let reader = Reader { store, from, owns: (!placement.owns_all(node)).then_some(&owns), wait };
        let page = match &self.question {
            Question::Latest(query) => reader.latest(query),
            Question::Buckets(query) => reader.buckets(query, self.now),
            Question::History { query, with_masks } => reader.history(query, *with_masks, self.now),
        }?;
        let (last, mut deletions) =
            (page.readings.last().filter(|_| page.more).map(|last| &last.device), Vec::new());
        let mut add = |device: &DeviceId, held: &Deletions| {
            let is_spanned = last.is_none_or(|last| device <= last);
            if is_spanned
                && !held.is_empty()
                && (owns(Token::of_device(&self.keyspace, device))
                    || matches!(self.question, Question::History { .. }))
            {
                deletions.push((device.clone(), held.to_vec()));
            }
            is_spanned
        };
        match &self.question {
            Question::Latest(query @ LatestQuery { devices: Devices::Prefix(prefix), .. }) => {
                let first = Bound::Included(query.resumes_at().max(prefix));
                store.visit_deletions(&self.keyspace, first, |device, held| {
                    device.starts_with(prefix) && add(device, held)
                });
            }
            Question::Latest(query @ LatestQuery { devices: Devices::Named(named), .. }) => {
                let mut onward =
                    named.range::<str, _>((Bound::Included(query.resumes_at()), Bound::Unbounded));
                onward.all(|device| add(device, &store.deletions(&self.keyspace, device)));
            }
            Question::Buckets(RangeQuery { device, .. })
            | Question::History { query: RangeQuery { device, .. }, .. } => {
                add(device, &store.deletions(&self.keyspace, device));
            }
        }
        Ok(Found { page, deletions })
    }
}
