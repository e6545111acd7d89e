//! Topics that clients create and write to: what the broker checks, and what it needs from whoever stores them.

mod error;
mod records;
mod sequences;
mod settings;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::BoxFuture;
use ids::Offset;
use uuid::Uuid;

pub use self::error::TopicError;
pub use self::records::ProducedBatch;
pub use self::sequences::{IN_FLIGHT_MAX, Producer, Sequences};
pub(crate) use self::settings::SETTINGS;
pub use self::settings::Settings;
use crate::backend::Topic;
use crate::transaction::{Ticket, Transaction, Verdict};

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
    /// The [journals](crate::Partition::journal) that hold its topics.
    fn journals(&self) -> Vec<String>;
    /// Ends what the verdict is about, with a marker in each partition. It succeeds once that is durable, and only if no
    /// other broker can have led the journal by then.
    fn finish<'a>(
        &'a self,
        journal: &'a str,
        transactional_id: &'a str,
        verdict: Verdict,
    ) -> BoxFuture<'a, Result<(), TopicError>>;
    /// With their partitions. `None` unless this broker leads the journal.
    fn open_transactions<'a>(&'a self, journal: &'a str) -> BoxFuture<'a, Option<Vec<OpenTransaction>>>;
    /// The producers that are remembered in some partitions, by topic id and number. `None` unless this broker leads.
    fn producers<'a>(
        &'a self,
        journal: &'a str,
        partitions: &'a BTreeSet<(Uuid, u32)>,
    ) -> BoxFuture<'a, Option<Vec<ActiveProducer>>>;
}

pub type OpenTransaction = (Transaction, Vec<(String, i32)>);

pub struct ActiveProducer {
    pub partition: (Uuid, u32),
    pub id: i64,
    pub sequences: Sequences,
    pub written_ms: i64,
    /// The first offset of its open transaction.
    pub open_from: Option<Offset>,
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
    /// For a batch in a transaction.
    pub ticket: Option<Arc<Ticket>>,
    /// Whether an earlier batch of its connection was lately refused for want of a coordinator.
    pub follows_refusals: bool,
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
