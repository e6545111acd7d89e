//! The one place that chooses between the databases.

use tokio::sync::mpsc;

use super::{End, Feed, Finding, Request, Sink, SourceError, SourceOptions, State};
use crate::change::Engine;
use crate::mysql;

/// Tests the connection, the grants and the server's settings, on every host.
pub async fn check(options: &SourceOptions) -> Vec<Finding> {
    match options.url.engine {
        Engine::Mysql | Engine::Mariadb | Engine::Postgres => mysql::check(options).await,
    }
}

/// What a database's reader remembers from one connection to the next.
pub(super) enum Reader {
    Mysql(mysql::Reader),
}

impl Reader {
    pub fn new(engine: Engine) -> Self {
        match engine {
            Engine::Mysql | Engine::Mariadb | Engine::Postgres => Self::Mysql(mysql::Reader::default()),
        }
    }

    /// Connects, and feeds changes from the checkpoint on until the connection ends.
    pub async fn read<S: Sink>(
        &mut self,
        feed: &mut Feed<S>,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<End, SourceError> {
        match self {
            Self::Mysql(reader) => reader.read(feed, requests).await,
        }
    }

    /// The position of one transaction that is still to be read, spelt as the reader spells it.
    pub fn transaction_name(&self, state: &State, text: &str) -> Result<String, String> {
        match self {
            Self::Mysql(_) => mysql::transaction_to_skip(state, text),
        }
    }

    pub fn check_rebind(&self, state: &State, position: &str) -> Result<(), String> {
        match self {
            Self::Mysql(_) => mysql::check_rebind(state, position),
        }
    }
}
