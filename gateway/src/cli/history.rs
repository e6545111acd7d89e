//! What a bucket knows of a source, for the commands that work without a gateway.

use async_trait::async_trait;
use capture::StateReader;
use change::state::State;
use tiered_storage::{Bucket, Inspector};

use crate::config::Config;
use crate::services::source::journal_name;

/// It only reads, and so is safe beside a running gateway.
#[derive(Default)]
pub(super) struct History {
    /// `None` if there is no bucket yet.
    pub bucket: Option<Inspector>,
    journal: String,
    /// As it was when the command began.
    pub state: State,
}

impl History {
    pub async fn read(config: &Config, source: &str) -> tiered_storage::Result<Self> {
        let bucket = Bucket::inspect(&config.storage.url, &config.storage.bucket_options())?;
        let mut history = Self { bucket, journal: journal_name(source), state: State::new() };
        if let Some(bucket) = &history.bucket {
            history.state = bucket.journal_state(&history.journal).await?;
        }
        Ok(history)
    }
}

#[async_trait]
impl StateReader for History {
    /// An older state makes a slot seem another's, which is the safe side.
    async fn latest(&self) -> State {
        let Some(bucket) = &self.bucket else { return State::new() };
        bucket.journal_state(&self.journal).await.unwrap_or_else(|_| self.state.clone())
    }
}
