//! Records that the gateway itself writes to a produced topic, from any node.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ids::{Epoch, Offset};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use wire::{BatchWriter, Commits, Mode, ProducedBatch, Settings, TopicChange, TopicError, TopicStore, Write};

use super::ProducedService;
use crate::cluster::Rpc;
use crate::render::RenderedRecord;

/// Adds a batch to the first partition of a topic.
#[derive(Serialize, Deserialize)]
pub(super) struct AppendBatch {
    topic: String,
    /// In base64.
    batch: String,
}

impl Rpc for AppendBatch {
    const METHOD: &str = "append-batch";
    type Response = Result<(), String>;
}

/// All that a write needs of its topic.
struct NamedTopic(String, Uuid);

impl wire::Topic for NamedTopic {
    fn name(&self) -> &str {
        &self.0
    }

    fn id(&self) -> Uuid {
        self.1
    }

    fn partition_count(&self) -> i32 {
        0
    }

    fn partition(&self, _: i32) -> Option<Arc<dyn wire::Partition>> {
        None
    }
}

fn describe(error: TopicError) -> String {
    error.parts().1.unwrap_or_else(|| "its journal has no leader at the moment".to_owned())
}

impl ProducedService {
    /// Returns once the records are durable. A topic that does not exist is created, to keep all.
    pub async fn append(&self, topic: &str, records: Vec<RenderedRecord>) -> Result<(), String> {
        if self.catalog.readable(topic).is_none() {
            let settings = Settings { is_read_only: false, ..Settings::read_only(None, None, None) };
            let mut commits = Commits::default();
            self.apply(topic, TopicChange::Create { partitions: 1, settings }, Mode::Apply, &mut commits)
                .await
                .map_err(describe)?;
            commits.done().await.map_err(describe)?;
        }
        let mut writer = BatchWriter::with_capacity(0);
        (0..).zip(&records).for_each(|(offset, record)| writer.push(Offset(offset), record.timestamp_ms, record));
        let Some(batch) = writer.finish(Epoch::UNKNOWN).map_err(|error| error.to_string())? else { return Ok(()) };
        let request = AppendBatch { topic: topic.to_owned(), batch: BASE64.encode(batch.into_bytes()) };
        match self.leaders.ask(&self.names.all()[self.shard_of(topic)], &request).await {
            Some(outcome) => outcome,
            None => self.append_here(request).await,
        }
    }

    pub(super) async fn append_here(&self, AppendBatch { topic, batch }: AppendBatch) -> Result<(), String> {
        if self.catalog.read_only(&topic).is_some() {
            return Err(describe(TopicError::captured()));
        }
        let id = self.catalog.readable(&topic).ok_or("it is not there yet")?.id();
        let batch = ProducedBatch::of_own(&BASE64.decode(batch).map_err(|error| error.to_string())?.into())
            .map_err(describe)?;
        let mut commits = Commits::default();
        let written = self
            .write(
                vec![Write {
                    topic: Arc::new(NamedTopic(topic, id)),
                    partition: 0,
                    batch,
                    ticket: None,
                    follows_refusals: false,
                }],
                &mut commits,
            )
            .await;
        written.into_iter().try_for_each(|offset| offset.map(drop)).and(commits.done().await).map_err(describe)
    }
}
