//! Topics that clients create and write to: what the broker checks, and what it needs from whoever stores them.

mod error;
mod records;
mod sequences;
mod settings;

use std::sync::Arc;

use futures::future::BoxFuture;
use ids::Offset;

pub use self::error::TopicError;
pub use self::records::ProducedBatch;
pub use self::sequences::{Producer, Sequences};
pub use self::settings::Settings;
pub(crate) use self::settings::{SETTINGS, ValueType};
use crate::backend::Topic;

/// A write or a change is checked against all earlier ones. Readers see it once it is committed.
pub trait TopicStore: Send + Sync {
    fn defaults(&self) -> TopicDefaults;
    /// Whether asking for a topic of this name creates it.
    fn creates_on_request(&self, name: &str) -> bool;
    /// False while stored topics may be out of this broker's sight.
    fn knows_all_topics(&self) -> bool {
        true
    }
    fn settings(&self, topic: &dyn Topic) -> Settings;
    /// Gives each write its first offset. No two are for the same partition.
    fn write<'a>(
        &'a self,
        writes: Vec<Write>,
        commits: &'a mut Commits,
    ) -> BoxFuture<'a, Vec<Result<Offset, TopicError>>>;
    fn change<'a>(
        &'a self,
        name: &'a str,
        change: TopicChange,
        mode: Mode,
        commits: &'a mut Commits,
    ) -> BoxFuture<'a, Result<(), TopicError>>;
}

/// What must become durable before a request's writes or changes are acknowledged.
#[derive(Default)]
pub struct Commits(Vec<BoxFuture<'static, Result<(), TopicError>>>);

impl Commits {
    pub fn push(&mut self, commit: impl Future<Output = Result<(), TopicError>> + Send + 'static) {
        self.0.push(Box::pin(commit));
    }

    pub async fn done(self) -> Result<(), TopicError> {
        for commit in self.0 {
            commit.await?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TopicDefaults {
    pub auto_create: bool,
    pub partitions: u32,
}

pub struct Write {
    pub topic: Arc<dyn Topic>,
    pub partition: u32,
    pub batch: ProducedBatch,
}

pub enum TopicChange {
    Create {
        partitions: u32,
        settings: Settings,
    },
    Delete,
    /// To this many partitions in all.
    Grow {
        partitions: u32,
    },
    /// Gives the new settings from the current ones.
    Configure(Box<Reconfigure>),
    /// Moves a partition's start up to an offset.
    Trim {
        partition: u32,
        start: Offset,
    },
}

type Reconfigure = dyn Fn(&Settings) -> Result<Settings, TopicError> + Send + Sync;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Apply,
    ValidateOnly,
}

impl Mode {
    pub(crate) fn new(validate_only: bool) -> Self {
        if validate_only { Self::ValidateOnly } else { Self::Apply }
    }
}
