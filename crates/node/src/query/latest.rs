//! Latest readings, with a filter or without.

use longhaul_backend::Error;
use longhaul_core::{Filter, LatestQuery, Page};
use longhaul_http::latest_cursor;

use super::{Answer, Found, SEARCH_READINGS};
use crate::caller::Target;

impl Target {
    /// Leaves the query at the next page.
    pub(super) async fn latest_page(
        &self,
        query: &mut LatestQuery,
        filter: &Filter,
    ) -> Result<Answer, Error> {
        let (readings, has_more) = if filter.is_empty() {
            let page = self.next_latest(query, query.limit).await?;
            (page.readings, page.more)
        } else {
            let (mut found, mut has_more) = (Found::for_page(query.limit), true);
            while has_more && !found.is_full() && !found.is_overdue() {
                let page = Box::pin(self.next_latest(query, SEARCH_READINGS)).await?;
                has_more = page.more;
                page.readings
                    .into_iter()
                    .filter(|reading| filter.passes(&reading.value))
                    .for_each(|reading| found.push(reading));
            }
            if let Some(last) = found.trim() {
                (query.after, has_more) = (Some((last.device.clone(), last.metric.clone())), true);
            }
            (found.readings, has_more)
        };
        let next =
            query.after.as_ref().filter(|_| has_more).map(|(device, metric)| latest_cursor(device, metric));
        Ok(Answer { readings, bulk: Vec::new(), next })
    }

    pub(super) async fn next_latest(&self, query: &mut LatestQuery, limit: usize) -> Result<Page, Error> {
        let page = self
            .node
            .backend
            .latest(&self.keyspace, self.level, LatestQuery { limit, ..query.clone() })
            .await?;
        query.turn(&page);
        Ok(page)
    }
}
