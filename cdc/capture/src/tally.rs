//! Debezium's transaction metadata: the count of a transaction's events, and the notices around them.

use change::notice::TableEvents;
use change::{Content, Origin};
use serde::{Deserialize, Serialize};

use super::{Feed, Sink, SourceError};

/// The events of one transaction so far. It stays empty unless the source has a transaction topic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally(Vec<TableEvents>);

impl Tally {
    /// How many events came before the next one: in all, and of its table.
    pub fn before<S>(&self, feed: &Feed<S>, table: &str) -> Option<(u64, u64)> {
        feed.options.transaction_topic.then(|| {
            let own = self.0.iter().find(|events| events.data_collection == table);
            (self.0.iter().map(|events| events.event_count).sum(), own.map_or(0, |events| events.event_count))
        })
    }

    /// Counts events, and announces the transaction with its first.
    #[inline]
    pub fn add<S: Sink>(
        &mut self,
        feed: &mut Feed<S>,
        origin: &Origin,
        table: &str,
        count: u64,
    ) -> Result<(), SourceError> {
        if !feed.options.transaction_topic {
            return Ok(());
        }
        if self.0.is_empty() {
            feed.notice(Content::Transactions, origin, &[Some("BEGIN"), None])?;
        }
        match self.0.iter_mut().find(|events| events.data_collection == table) {
            Some(events) => events.event_count += count,
            None => self.0.push(TableEvents { data_collection: table.to_owned(), event_count: count }),
        }
        Ok(())
    }

    /// Announces a transaction that has no events, which would otherwise get no notice.
    pub fn end_if_empty<S: Sink>(&self, feed: &mut Feed<S>, origin: &Origin) -> Result<(), SourceError> {
        if !self.0.is_empty() || !feed.options.transaction_topic {
            return Ok(());
        }
        feed.notice(Content::Transactions, origin, &[Some("BEGIN"), None])?;
        feed.notice(Content::Transactions, origin, &[Some("END"), Some("[]")])
    }

    pub fn end<S: Sink>(&self, feed: &mut Feed<S>, origin: &Origin) -> Result<(), SourceError> {
        if self.0.is_empty() {
            return Ok(());
        }
        let tables = serde_json::to_string(&self.0).unwrap_or_default();
        feed.notice(Content::Transactions, origin, &[Some("END"), Some(&tables)])
    }
}
