//! Answering readers a page at a time, in the same way on every backend and over every interface.

mod devices;
mod history;
mod latest;
pub(crate) mod lists;
mod params;
mod windows;

use std::time::Duration;

use futures_util::{Stream, stream};
use longhaul_backend::Role;
use longhaul_codec::DeviceReadings;
use longhaul_core::{Filter, LatestQuery, MetricName, Order, PAGE_TEXT_BYTES, Reading, Timestamp};
use longhaul_http::{Params, Problem};
use tokio::time::Instant;

use crate::caller::{Caller, Target, problem};
pub(crate) use history::history_cursor;
use history::{Form, HistoryQuery};
pub(crate) use params::filter;

/// A search that has taken this long gives a short page, and the cursor to go on from.
const PAGE_PATIENCE: Duration = Duration::from_secs(20);
/// What a search reads at once.
const SEARCH_READINGS: usize = 16_384;

pub(crate) struct Query {
    caller: Caller,
    target: Target,
    question: Question,
}

enum Question {
    Latest(LatestQuery, Filter),
    History(Box<HistoryQuery>),
}

pub(crate) struct Answer {
    pub(crate) readings: Vec<Reading>,
    /// More readings, if the query is [`Query::in_bulk`] or [`Query::cells`].
    pub(crate) bulk: Vec<DeviceReadings>,
    pub(crate) next: Option<String>,
}

/// Where a device's readings go on: after this one or, with no metric, with the first of this time.
type Mark = (Timestamp, Option<MetricName>);

/// A page that is being filled.
struct Found {
    readings: Vec<Reading>,
    bulk: Vec<DeviceReadings>,
    bulk_count: usize,
    wanted: usize,
    text_bytes: usize,
    deadline: Instant,
}

impl Query {
    pub(crate) fn latest(caller: Caller, mut params: Params) -> Result<Self, Problem> {
        let target = caller.target(Role::Read, &mut params)?;
        let question = Question::Latest(params.latest_query()?, filter(&mut params)?);
        params.finish().map(|()| Self { caller, target, question })
    }

    pub(crate) fn history(caller: Caller, mut params: Params) -> Result<Self, Problem> {
        let target = caller.target(Role::Read, &mut params)?;
        let question = Question::History(Box::new(params::history_query(&mut params)?));
        params.finish().map(|()| Self { caller, target, question })
    }

    /// All of a keyspace's cells, which come as bulk.
    pub(crate) fn cells(caller: Caller, target: Target, mut params: Params) -> Result<Self, Problem> {
        let question = Question::History(Box::new(params::cells_query(&mut params)?));
        params.finish().map(|()| Self { caller, target, question })
    }

    /// Lets history come by series where that is quicker. Pages are then oldest first, and may pass their limit.
    pub(crate) fn in_bulk(mut self) -> Self {
        if let Question::History(query) = &mut self.question
            && query.order == Order::OldestFirst
        {
            query.form = Form::Bulk;
        }
        self
    }

    /// Each call gives the page after the last.
    pub(crate) async fn page(&mut self) -> Result<Answer, Problem> {
        match &mut self.question {
            Question::Latest(query, filter) => self.target.latest_page(query, filter).await,
            Question::History(query) => Box::pin(self.target.history_page(query)).await,
        }
        .map_err(problem)
    }

    /// All pages, or those of the first `most` readings.
    pub(crate) fn pages(self, most: u64) -> impl Stream<Item = Result<Answer, Problem>> {
        stream::try_unfold(Some((self, most)), async |onward| {
            let Some((mut query, most)) = onward else { return Ok(None) };
            query.caller.require_still_known()?;
            let limit = match &mut query.question {
                Question::Latest(query, _) => &mut query.limit,
                Question::History(query) => &mut query.limit,
            };
            *limit = most.min(*limit as u64) as usize;
            let answer = query.page().await?;
            let most = most - answer.readings.len() as u64;
            let onward = (answer.next.is_some() && most > 0).then_some((query, most));
            Ok(Some((answer, onward)))
        })
    }
}

impl Answer {
    pub(crate) fn count(&self) -> usize {
        self.readings.len() + self.bulk.iter().map(DeviceReadings::count).sum::<usize>()
    }
}

impl Found {
    /// One reading past `limit` shows whether there is another page.
    fn for_page(limit: usize) -> Self {
        Self {
            readings: Vec::new(),
            bulk: Vec::new(),
            bulk_count: 0,
            wanted: limit + 1,
            text_bytes: 0,
            deadline: Instant::now() + PAGE_PATIENCE,
        }
    }

    /// An empty one, with the room that this has left.
    fn remainder(&self) -> Self {
        Self {
            readings: Vec::new(),
            bulk: Vec::new(),
            bulk_count: 0,
            wanted: self.wanted - self.count(),
            ..*self
        }
    }

    fn push(&mut self, reading: Reading) {
        self.text_bytes += reading.value.text_len();
        self.readings.push(reading);
    }

    fn append(&mut self, mut readings: Vec<Reading>) {
        self.text_bytes += readings.iter().map(|reading| reading.value.text_len()).sum::<usize>();
        if self.readings.is_empty() { self.readings = readings } else { self.readings.append(&mut readings) }
    }

    fn add_bulk(&mut self, held: DeviceReadings) {
        self.bulk_count += held.count();
        self.text_bytes += held
            .series
            .iter()
            .flat_map(|series| &series.cells)
            .map(|cell| cell.value.text_len())
            .sum::<usize>();
        self.bulk.push(held);
    }

    fn count(&self) -> usize {
        self.readings.len() + self.bulk_count
    }

    fn is_full(&self) -> bool {
        self.count() >= self.wanted || self.text_bytes >= PAGE_TEXT_BYTES
    }

    fn is_overdue(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Cuts off what lies past the limit, and returns the last reading if there was any such. A page with bulk stays
    /// whole, or the next might begin before some of that.
    fn trim(&mut self) -> Option<&Reading> {
        if self.bulk_count > 0 {
            return None;
        }
        let has_more = self.readings.len() >= self.wanted;
        self.readings.truncate(self.wanted - 1);
        self.readings.last().filter(|_| has_more)
    }
}
