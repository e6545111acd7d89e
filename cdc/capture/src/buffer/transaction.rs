//! Debezium's transaction metadata: the count of a transaction's events, and the notices around them.

use change::notice::TableEvents;
use change::{Content, Origin, SourceValues};
use serde::{Deserialize, Serialize};

use crate::{ChangeBuffer, SourceError};

/// The events of one transaction so far. It stays empty unless the source has a transaction topic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TransactionMetadata(Vec<TableEvents>);

impl TransactionMetadata {
    /// How many events came before the next one: in all, and of its table.
    pub fn before(&self, buffer: &ChangeBuffer, table: &str) -> Option<(u64, u64)> {
        buffer.options.records.transaction_topic.then(|| {
            let own = self.0.iter().find(|events| events.data_collection == table);
            (self.0.iter().map(|events| events.event_count).sum(), own.map_or(0, |events| events.event_count))
        })
    }

    /// Counts events, and announces the transaction with its first.
    #[inline]
    pub fn add(
        &mut self,
        buffer: &mut ChangeBuffer,
        origin: &Origin<impl SourceValues>,
        table: &str,
        count: u64,
    ) -> Result<(), SourceError> {
        if !buffer.options.records.transaction_topic {
            return Ok(());
        }
        if self.0.is_empty() {
            buffer.notice(Content::Transactions, origin, &[Some("BEGIN"), None])?;
        }
        match self.0.iter_mut().find(|events| events.data_collection == table) {
            Some(events) => events.event_count += count,
            None => self.0.push(TableEvents { data_collection: table.to_owned(), event_count: count }),
        }
        Ok(())
    }

    /// Announces a transaction that has no events, which would otherwise get no notice.
    pub fn end_if_empty(
        &self,
        buffer: &mut ChangeBuffer,
        origin: &Origin<impl SourceValues>,
    ) -> Result<(), SourceError> {
        if !self.0.is_empty() || !buffer.options.records.transaction_topic {
            return Ok(());
        }
        buffer.notice(Content::Transactions, origin, &[Some("BEGIN"), None])?;
        buffer.notice(Content::Transactions, origin, &[Some("END"), Some("[]")])
    }

    pub fn end(&self, buffer: &mut ChangeBuffer, origin: &Origin<impl SourceValues>) -> Result<(), SourceError> {
        if self.0.is_empty() {
            return Ok(());
        }
        let tables = serde_json::to_string(&self.0).unwrap_or_default();
        buffer.notice(Content::Transactions, origin, &[Some("END"), Some(&tables)])
    }
}
