//! The one place that chooses between the databases.

use change::Engine;
use change::state::State;
use tokio::sync::mpsc;

use super::{END_POSITION, End, Feed, Finding, Orders, Request, Severity, Sink, SourceError, SourceOptions};
use crate::{mysql, postgres};

/// Tests the connection, the grants and the server's settings, on every host.
pub async fn check(options: &SourceOptions) -> Vec<Finding> {
    match options.url.engine {
        Engine::Mysql | Engine::Mariadb => mysql::check(options).await,
        Engine::Postgres => postgres::check(options).await,
    }
}

/// Tests what depends on the source's history, which `stored` reads: whether it has stopped for good, and whether
/// what it would use on the server is its own.
pub async fn check_standing<F: Future<Output = State>>(
    options: &SourceOptions,
    stored: impl Fn() -> F,
) -> Vec<Finding> {
    let stop = Orders::restore(&stored().await).ok().and_then(|orders| orders.stop?.error(options));
    let mut findings = match options.url.engine {
        Engine::Mysql | Engine::Mariadb => Vec::new(),
        Engine::Postgres => postgres::check_holdings(options, stored).await,
    };
    if let Some(stop) = stop.filter(|_| findings.iter().all(|finding| finding.severity != Severity::Error)) {
        findings.push(Finding { severity: Severity::Error, problem: stop.problem().clone() });
    }
    findings
}

/// Whether a source could start at this position. The error does not quote it.
pub fn check_start(engine: Engine, position: &str) -> Result<(), String> {
    match engine {
        _ if position == END_POSITION => Ok(()),
        Engine::Mysql | Engine::Mariadb => mysql::check_start(position).map_err(|_| {
            "expected a GTID set (3e11fa47-71ca-11e1-9e33-c80aa9429562:1-23), MariaDB's GTIDs (0-1-23), or a file and an \
             offset (binlog.000004:157)"
                .to_owned()
        }),
        Engine::Postgres => position.parse::<postgres::Lsn>().map(drop),
    }
}

/// What a database's reader remembers from one connection to the next.
pub(super) enum Reader {
    Mysql(mysql::Reader),
    Postgres(postgres::Reader),
}

impl Reader {
    pub fn new(engine: Engine) -> Self {
        match engine {
            Engine::Mysql | Engine::Mariadb => Self::Mysql(mysql::Reader::default()),
            Engine::Postgres => Self::Postgres(postgres::Reader::default()),
        }
    }

    /// Connects, and feeds changes from the checkpoint on until the connection ends.
    pub async fn read<S: Sink>(
        &mut self,
        feed: &mut Feed<S>,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<End, SourceError> {
        feed.recall_definitions().await?;
        match self {
            Self::Mysql(reader) => Box::pin(reader.read(feed, requests)).await,
            Self::Postgres(reader) => Box::pin(reader.read(feed, requests)).await,
        }
    }

    /// Keeps the status true while the source is paused.
    pub fn rest<S: Sink>(&mut self, feed: &Feed<S>, state: &State) -> Result<(), SourceError> {
        match self {
            Self::Mysql(_) => mysql::Reader::rest(feed, state),
            Self::Postgres(reader) => reader.rest(feed, state),
        }
    }

    /// The position of one transaction that is still to be read, spelt as the reader spells it.
    pub fn transaction_name(&self, state: &State, text: &str) -> Result<String, String> {
        match self {
            Self::Mysql(_) => mysql::transaction_to_skip(state, text),
            Self::Postgres(_) => postgres::transaction_to_skip(state, text),
        }
    }

    pub fn check_rebind(&self, state: &State, position: &str) -> Result<(), String> {
        match self {
            Self::Mysql(_) => mysql::check_rebind(state, position),
            Self::Postgres(_) => postgres::check_rebind(state, position),
        }
    }
}
