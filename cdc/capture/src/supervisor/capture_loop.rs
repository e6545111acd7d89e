//! The capture loop: the one place where an error becomes a retry or a stop, and where commands are obeyed.
//!
//! Invariant: whatever could make a replay differ from what was served, be it a command or a stop before the horizon,
//! makes the offsets jump first. A command is answered only once it is durable.

use std::time::Duration;

use change::state::State;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::NOT_READING;
use crate::state::StoredFailure;
use crate::{
    Backoff, ChangeBuffer, Command, Problem, Reader, Request, Restart, SessionEnd, SnapshotMode, SourceError,
    SourceState, StoredCommands, shell_word,
};

/// Jitter makes a delay up to twice as long.
const RETRY_FIRST: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_millis(2500);
/// After a connection that lasted this long, retries are quick again.
const STABLE_AFTER: Duration = Duration::from_secs(20);

/// Commits that have waited this long are the first thing to tell.
const STALLED_AFTER: Duration = Duration::from_secs(10);

pub(super) struct CaptureLoop<'a> {
    pub buffer: &'a mut ChangeBuffer,
    pub requests: &'a mut mpsc::Receiver<Request>,
    pub reader: &'a mut dyn Reader,
    pub claim_digest: u64,
}

/// When to read again.
enum Wait {
    For(Duration),
    ForCommand,
}

impl<'a> CaptureLoop<'a> {
    /// It is boxed so that the loop is compiled in this crate, whatever the output's type.
    pub fn start(mut self, is_paused: bool) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if !self.buffer.kind().replays {
                // Each of its steps was a decision, so nothing was served past the last commit.
                self.buffer.pass_horizon();
            }
            let outcome = if is_paused { self.stay_paused().await } else { self.supervise().await };
            if let Err(error) = outcome {
                tracing::error!("the source has stopped: {error}");
                self.buffer.shared.set_state(SourceState::Failed, Some(error.problem().clone()));
            }
        })
    }

    async fn stay_paused(&mut self) -> Result<(), SourceError> {
        let state = self.buffer.restore()?;
        self.reader.show_stored(self.buffer, &state)?;
        drop(state);
        while let Some(Some(request)) = self.buffer.halt.run_until_cancelled(self.requests.recv()).await {
            let outcome = if request.command.needs_connection() || matches!(request.command, Command::Retry) {
                let name = shell_word(&self.buffer.options.name);
                Err(format!("the source is paused; run `logweir source resume {name}` first"))
            } else {
                self.carry_out(&request.command).await?
            };
            request.answer(outcome);
        }
        Ok(())
    }

    async fn supervise(&mut self) -> Result<(), SourceError> {
        let mut backoff = Backoff::new(RETRY_FIRST, RETRY_MAX).with_jitter();
        loop {
            let started = Instant::now();
            let wait = match self.read().await {
                Ok(SessionEnd::Again) => continue,
                Ok(SessionEnd::Halted) => return Ok(()),
                Ok(SessionEnd::Request(request)) => {
                    self.obey(request).await?;
                    continue;
                }
                Ok(SessionEnd::Done) => {
                    self.buffer.shared.set_state(SourceState::Paused, None);
                    Wait::ForCommand
                }
                Err(SourceError::Environment(problem)) => {
                    if started.elapsed() > STABLE_AFTER {
                        backoff.reset();
                    }
                    self.show_retrying(problem);
                    Wait::For(backoff.next_delay())
                }
                Err(error @ SourceError::Journal(_)) => return Err(error),
                Err(error) => self.stop(&error).await?,
            };
            self.wait(wait).await?;
            if self.buffer.halt.is_cancelled() {
                return Ok(());
            }
        }
    }

    fn show_retrying(&self, problem: Problem) {
        let (_, stalled_for) = self.buffer.watch_commits("")();
        // A reader then leaves its database, and would blame that.
        let problem = match stalled_for >= STALLED_AFTER {
            true => Problem::new("the store takes no commits", "check the store; the source goes on when it does"),
            false => problem,
        };
        let last = self.buffer.shared.report.lock().status.error.clone();
        if last.as_ref() != Some(&problem) {
            tracing::warn!("retrying: {problem}");
        }
        self.buffer.shared.set_state(SourceState::Retrying, Some(problem));
    }

    /// One connection, unless a stored failure forbids it.
    async fn read(&mut self) -> Result<SessionEnd, SourceError> {
        if let Some(failure) = StoredCommands::restore(&self.buffer.stored_state())?.failure {
            let state = self.buffer.restore()?;
            if let Some(error) = failure.error(self.claim_digest) {
                // Its removal is committed before anything is read, so nothing was served after this state.
                self.buffer.pass_horizon();
                self.reader.show_stored(self.buffer, &state)?;
                return Err(error);
            }
            self.buffer.capture_state.amend(|commands| commands.failure = None);
            self.buffer.emit().await?;
            self.buffer.commit().await?;
        }
        self.buffer.recall_definitions().await?;
        self.reader.read(self.buffer, self.requests).await
    }

    /// The source waits for an operator, unless it may bridge a gap by itself.
    async fn stop(&mut self, error: &SourceError) -> Result<Wait, SourceError> {
        // The replay cannot reach the horizon now, and consumers are waiting for an end offset.
        if !self.buffer.is_settled() {
            self.buffer.jump().await?;
        }
        if let SourceError::Gap(problem) | SourceError::Fork(problem) = error
            && self.buffer.options.reading.snapshot == SnapshotMode::WhenNeeded
        {
            self.buffer.restore()?;
            self.buffer.capture_state.restart(Restart::Resnapshot);
            self.store(format!("took a new snapshot, because {}", problem.cause)).await?;
            return Ok(Wait::For(RETRY_FIRST));
        }
        if let Some(failure) = StoredFailure::of(error, self.claim_digest) {
            self.buffer.restore()?;
            self.buffer.capture_state.amend(|commands| commands.failure = Some(failure));
            self.buffer.emit().await?;
        }
        self.buffer.commit().await?;
        tracing::error!("the source has failed: {error}");
        self.buffer.shared.set_state(SourceState::Failed, Some(error.problem().clone()));
        Ok(Wait::ForCommand)
    }

    /// A halt ends every wait, and so does a command that makes it worth reading again.
    async fn wait(&mut self, wait: Wait) -> Result<(), SourceError> {
        let mut elapsed = std::pin::pin!(async {
            match wait {
                Wait::For(delay) => tokio::time::sleep(delay).await,
                Wait::ForCommand => std::future::pending().await,
            }
        });
        loop {
            tokio::select! {
                () = &mut elapsed => return Ok(()),
                () = self.buffer.halt.cancelled() => return Ok(()),
                Some(request) = self.requests.recv() => if self.obey(request).await? { return Ok(()) },
            }
        }
    }

    /// Carries out a command between connections, and returns whether it was accepted.
    async fn obey(&mut self, request: Request) -> Result<bool, SourceError> {
        let outcome = self.carry_out(&request.command).await?;
        let is_accepted = outcome.is_ok();
        if is_accepted {
            self.buffer.shared.set_state(SourceState::Starting, None);
        }
        request.answer(outcome);
        Ok(is_accepted)
    }

    /// Says what was done, or why the command is refused.
    async fn carry_out(&mut self, command: &Command) -> Result<Result<String, String>, SourceError> {
        let state = self.buffer.restore()?;
        let had_failure = self.buffer.capture_state.commands().failure.is_some();
        let outcome = self.accept(&state, command);
        if matches!(command, Command::Retry) {
            if had_failure {
                self.buffer.emit().await?;
                self.buffer.commit().await?;
            }
        } else if let Ok(what) = &outcome {
            if matches!(command, Command::Jump) {
                self.buffer.jump_far().await?;
            } else if !self.buffer.is_settled() {
                // A replay under other commands could give a served offset to another change.
                self.buffer.jump().await?;
            }
            self.store(what.clone()).await?;
        }
        Ok(outcome)
    }

    /// Notes a command in the state, and says what it does; or refuses it.
    fn accept(&mut self, state: &State, command: &Command) -> Result<String, String> {
        self.reader.check_command(state, command)?;
        let capture_state = &mut self.buffer.capture_state;
        Ok(match command {
            Command::Snapshot { .. }
            | Command::Backfills(_)
            | Command::Signal { .. }
            | Command::Audit { .. }
            | Command::HeldDeletes { .. } => {
                return Err(NOT_READING.to_owned());
            }
            Command::Retry => {
                match &capture_state.commands().failure {
                    Some(StoredFailure::Fork(problem)) => return Err(problem.to_string()),
                    Some(StoredFailure::Refusal(..)) => capture_state.amend(|commands| commands.failure = None),
                    None => {}
                }
                "connecting again".to_owned()
            }
            Command::Jump => "made the offsets jump".to_owned(),
            Command::Resnapshot => {
                capture_state.restart(Restart::Resnapshot);
                "asked for a new snapshot".to_owned()
            }
            Command::Rebind { position } => {
                capture_state.restart(Restart::At(position.clone()));
                format!("rebound the source to {position}")
            }
            Command::Skip { position } => {
                let position = self.reader.transaction_to_skip(state, position)?;
                let what = format!("marked the transaction {position} to be skipped");
                capture_state.amend(|commands| commands.skip.extend([position]));
                what
            }
            Command::SetAside { table } => {
                let table = capture_state.find(table)?;
                let what = format!("set the table {table} aside");
                capture_state.amend(|commands| commands.set_aside.extend([table]));
                what
            }
        })
    }

    /// Makes the amended commands durable, with a note for the status.
    async fn store(&mut self, what: String) -> Result<(), SourceError> {
        self.buffer.capture_state.record(what);
        self.buffer.decide();
        self.buffer.emit().await?;
        self.buffer.commit().await
    }
}
