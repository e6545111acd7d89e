//! Watches and commands a source from outside its task.

use std::sync::Arc;

use change::state::State;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};

use super::COMMANDS_MAX;
use crate::{
    AnyOptions, AuditReport, Command, ConnectorKind, PositionIndex, Problem, Request, SharedStatus, SourceState,
    SourceStatus,
};

#[derive(Clone)]
pub struct SourceHandle {
    shared: Arc<SharedStatus>,
    requests: mpsc::Sender<Request>,
}

impl SourceHandle {
    pub(super) fn new(shared: Arc<SharedStatus>, requests: mpsc::Sender<Request>) -> Self {
        Self { shared, requests }
    }

    pub fn status(&self) -> SourceStatus {
        self.shared.status()
    }

    /// The audit that is running in this process, or else its last one.
    pub fn audit(&self) -> Option<AuditReport> {
        self.shared.audit.lock().as_ref().map(|audit| audit.report.clone())
    }

    pub fn positions<T>(&self, ask: impl FnOnce(&PositionIndex) -> T) -> T {
        ask(&self.shared.positions.lock())
    }

    /// Says what was done, once it is durable, or why it was refused.
    pub async fn command(&self, command: Command) -> Result<String, String> {
        let (reply, outcome) = oneshot::channel();
        self.requests.try_send(Request { command, reply }).map_err(|error| match error {
            TrySendError::Full(_) => format!("{COMMANDS_MAX} commands are waiting already; try later"),
            TrySendError::Closed(_) => "the source is not running at the moment; try again".to_owned(),
        })?;
        outcome.await.map_err(|_| "the source lost its connection before it could do that; try again".to_owned())?
    }

    /// Before a stop: tells the server the position that `commit` makes durable, if it keeps one. Every older copy of
    /// the bucket then finds the slot past its own position, and leaves it alone.
    pub async fn confirm(&self, commit: impl Future) {
        if self.shared.leaving.receiver_count() > 0 {
            commit.await;
            self.shared.leaving.send_replace(());
            self.shared.leaving.closed().await;
        }
    }

    /// For a source that is no longer configured: shows it as removed if it has left something on its server, and
    /// returns whether it has.
    pub fn show_remains(&self, kind: ConnectorKind, name: &str, state: &State) -> bool {
        (kind.show_remains)(name, state, &self.shared)
    }

    /// Shows what those remains hold, and returns once they are gone. `options` need only reach the server.
    pub async fn watch_remains(&self, options: &AnyOptions, state: &State) {
        options.watch_remains(state, &self.shared).await;
    }

    /// Says why the remains cannot be watched.
    pub fn show_remains_unknown(&self, why: &str) {
        self.shared.show_remains_unknown(Some(why));
    }

    pub fn hide_remains(&self) {
        *self.shared.report.lock() = Default::default();
    }

    /// Reports that the source cannot be read, for a reason that lies outside its reader.
    pub fn fail(&self, problem: Problem) {
        self.shared.set_state(SourceState::Failed, Some(problem));
    }
}
