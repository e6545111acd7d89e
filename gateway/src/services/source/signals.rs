//! Hands a source the messages that clients write to its topic of signals.

use std::collections::BTreeMap;
use std::time::Duration;

use capture::{Command, SourceHandle, StoredCommands};
use ids::Offset;
use tiered_storage::{Journal, Partition, Read};

use crate::config::SourceConfig;
use crate::render::{RenderedRecord, Renderers};
use crate::topics::TopicCatalog;

/// A look costs no request.
const POLL: Duration = Duration::from_millis(200);

/// It never ends. The source itself stores how far it has come.
pub(super) async fn follow(config: &SourceConfig, journal: &Journal, topics: &TopicCatalog, source: SourceHandle) {
    let Some(name) = &config.options.reading.signals.topic else { return std::future::pending().await };
    let stored = StoredCommands::restore(&journal.committed_states()).unwrap_or_default();
    let mut offsets: BTreeMap<_, _> = stored.signal_offsets;
    loop {
        for topic in topics.readable(name).filter(|topic| topic.view().is_none()).iter() {
            for (number, partition) in crate::views::partitions(topic.stored()).enumerate() {
                let id = format!("{}/{number}", topic.id().simple());
                let next = offsets.entry(id.clone()).or_default();
                // The source may be paused, or without its database.
                if let Err(error) = hand_over((&id, &partition), next, &config.options.name, &source).await {
                    tracing::debug!("a signal waits: {error:#}");
                }
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn hand_over(
    (id, partition): (&str, &Partition),
    next: &mut i64,
    name: &str,
    source: &SourceHandle,
) -> anyhow::Result<()> {
    let renderers = Renderers::default();
    while Offset(*next) < partition.served_end()
        && let Read::Block(block) = partition.read(Offset(*next).max(partition.start_offset())).await?
    {
        for row in block.row_at(Offset(*next))..block.batch.num_rows() {
            let RenderedRecord { key, value, .. } = RenderedRecord::at(&block.batch, row, &renderers)?;
            let offset = block.offset(row).0;
            if let Some(value) =
                value.filter(|_| key.is_some_and(|key| String::from_utf8_lossy(&key).trim().trim_matches('"') == name))
            {
                let message = String::from_utf8_lossy(&value).into_owned();
                source
                    .command(Command::Signal { partition: id.to_owned(), offset, message })
                    .await
                    .map_err(anyhow::Error::msg)?;
            }
            *next = offset + 1;
        }
    }
    Ok(())
}
