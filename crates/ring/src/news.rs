//! Following what other nodes store.

use std::sync::Arc;

use longhaul_backend::{Error, News, Place};
use longhaul_core::KeyspaceName;
use serde::{Deserialize, Serialize};

use crate::message::{Context, Failure};
use crate::node::Node;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AskNews(pub(crate) KeyspaceName, pub(crate) Option<Place>);

impl Node {
    pub(crate) async fn news_of(self: &Arc<Self>, name: &str, ask: AskNews) -> Result<News, Error> {
        let charter = self.charter()?;
        self.call(&charter, charter.named(name)?, ask).await.map_err(Failure::into_error)
    }
}

impl AskNews {
    pub(crate) async fn serve(self, Context { node, .. }: Context) -> Result<News, Error> {
        Ok(node.feed.news(&self.0, self.1).await)
    }
}
