//! Keeps a source running: the one place where an error becomes a retry or a stop, and where commands are obeyed.

use std::sync::Arc;
use std::time::Duration;

use change::state::State;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::reader::Reader;
use super::stop::Stop;
use super::{
    Command, End, Feed, LookupError, Orders, PositionIndex, Problem, Request, Restart, Shared, Sink, SnapshotMode,
    SourceError, SourceOptions, SourceState, SourceStatus, shell_word,
};
use crate::postgres;

const RETRY_FIRST: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(5);
/// Commands that may wait for the source at once.
const COMMANDS_MAX: usize = 16;
const NOT_READING: &str = "the source is not reading its database; see `logweir status` for why";

/// Watches and commands a source from outside its task.
#[derive(Clone)]
pub struct SourceHandle {
    shared: Arc<Shared>,
    requests: mpsc::Sender<Request>,
}

impl SourceHandle {
    pub fn status(&self) -> SourceStatus {
        self.shared.status()
    }

    pub fn sequence_of(&self, position: &str) -> Result<u64, LookupError> {
        self.shared.positions.lock().sequence_of(position)
    }

    /// Says what was done, once it is durable, or why it was refused.
    pub async fn command(&self, command: Command) -> Result<String, String> {
        let (reply, outcome) = oneshot::channel();
        self.requests.try_send(Request { command, reply }).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => format!("{COMMANDS_MAX} commands are waiting already; try later"),
            mpsc::error::TrySendError::Closed(_) => "the source is not running at the moment; try again".to_owned(),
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

    /// For a source that is no longer configured: shows it as removed if it has left a slot, and returns whether it has.
    pub fn show_remains(&self, name: &str, state: &State) -> bool {
        postgres::show_remains(name, state, &self.shared)
    }

    /// Shows what that slot holds, and returns once it is gone. `options` are those that the source had.
    pub async fn watch_remains(&self, options: Option<&SourceOptions>, state: &State) {
        postgres::watch_remains(options, state, &self.shared).await;
    }

    pub fn hide_remains(&self) {
        *self.shared.report.lock() = Default::default();
    }

    /// Reports that the source cannot be read, for a reason that lies outside its reader.
    pub fn fail(&self, problem: Problem) {
        self.shared.set_state(SourceState::Failed, Some(problem));
    }
}

/// What outlasts a source's settings: its status, and its commands.
pub struct Source {
    shared: Arc<Shared>,
    requests: mpsc::Receiver<Request>,
    has_connected: bool,
}

impl Source {
    pub fn new() -> (Self, SourceHandle) {
        let (sender, requests) = mpsc::channel(COMMANDS_MAX);
        let shared = Arc::new(Shared::default());
        let handle = SourceHandle { shared: shared.clone(), requests: sender };
        (Self { shared, requests, has_connected: false }, handle)
    }

    /// Takes the positions from a journal's state, and clears the status of what was found under earlier settings.
    pub fn prepare(&self, state: &State, is_paused: bool) {
        self.shared.clear_warnings();
        self.shared.set_state(if is_paused { SourceState::Paused } else { SourceState::Starting }, None);
        match PositionIndex::restore(state) {
            Ok(positions) => *self.shared.positions.lock() = positions,
            Err(error) => tracing::error!("positions cannot be looked up: {error}"),
        }
    }

    /// For a source that has no settings to be read with. It never ends.
    pub async fn refuse_commands(&mut self) {
        while let Some(request) = self.requests.recv().await {
            request.answer(Err(NOT_READING.to_owned()));
        }
        std::future::pending().await
    }

    pub fn attach<S: Sink>(self, mut options: SourceOptions, sink: S) -> Attached<S> {
        options.client_name = format!("{} {:08x}", options.client_name, rand::random::<u32>());
        let reader = Reader::new(options.url.engine);
        let mut feed = Feed::new(Arc::new(options), self.shared, sink);
        feed.has_connected = self.has_connected;
        Attached { feed, requests: self.requests, reader }
    }
}

pub struct Attached<S> {
    feed: Feed<S>,
    requests: mpsc::Receiver<Request>,
    reader: Reader,
}

impl<S: Sink> Attached<S> {
    /// Reads until the journal takes no more or, after `halt`, until it is between transactions and past the horizon,
    /// or has no connection. While paused it only obeys commands. Dropping the future stops it at its last emission.
    pub async fn run(&mut self, is_paused: bool, halt: &CancellationToken) {
        self.feed.halt = halt.clone();
        if let Err(error) = if is_paused { self.rest().await } else { self.supervise().await } {
            tracing::error!("the source has stopped: {error}");
            self.feed.shared.set_state(SourceState::Failed, Some(error.problem().clone()));
        }
    }

    pub fn detach(self) -> (Source, S) {
        let Feed { shared, has_connected, sink, .. } = self.feed;
        (Source { shared, requests: self.requests, has_connected }, sink)
    }

    async fn rest(&mut self) -> Result<(), SourceError> {
        let state = self.feed.restore()?;
        self.reader.rest(&self.feed, &state)?;
        drop(state);
        while let Some(Some(request)) = self.feed.halt.run_until_cancelled(self.requests.recv()).await {
            match request.command {
                Command::Snapshot { .. } | Command::Retry => {
                    let name = shell_word(&self.feed.options.name);
                    request.answer(Err(format!("the source is paused; run `logweir source resume {name}` first")));
                }
                _ => {
                    let outcome = self.carry_out(&request.command).await?;
                    request.answer(outcome);
                }
            }
        }
        Ok(())
    }

    async fn supervise(&mut self) -> Result<(), SourceError> {
        let mut delay = RETRY_FIRST;
        loop {
            let started = Instant::now();
            let pause = match self.read().await {
                Ok(End::Again) => continue,
                Ok(End::Halted) => return Ok(()),
                Ok(End::Request(request)) => {
                    self.obey(request).await?;
                    continue;
                }
                Ok(End::Done) => {
                    self.feed.shared.set_state(SourceState::Paused, None);
                    None
                }
                Err(SourceError::Environment(problem)) => {
                    delay = if started.elapsed() > RETRY_MAX * 4 { RETRY_FIRST } else { RETRY_MAX.min(delay * 2) };
                    let last = self.feed.shared.report.lock().status.error.clone();
                    if last.as_ref() != Some(&problem) {
                        tracing::warn!("retrying: {problem}");
                    }
                    self.feed.shared.set_state(SourceState::Retrying, Some(problem));
                    Some(delay.mul_f64(rand::random_range(0.5..1.0)))
                }
                Err(error @ SourceError::Journal(_)) => return Err(error),
                Err(error) => self.stop(&error).await?,
            };
            self.wait(pause).await?;
            if self.feed.halt.is_cancelled() {
                return Ok(());
            }
        }
    }

    /// One connection, unless a stored error forbids it.
    async fn read(&mut self) -> Result<End, SourceError> {
        if let Some(stop) = Orders::restore(&self.feed.sink.state())?.stop {
            let state = self.feed.restore()?;
            if let Some(error) = stop.error(&self.feed.options) {
                // Its removal is committed before anything is read, so nothing was served after this state.
                self.feed.sink.pass_horizon();
                return self.reader.rest(&self.feed, &state).and(Err(error));
            }
            self.feed.ledger.amend(|orders| orders.stop = None);
            self.feed.emit().await?;
            self.feed.sink.commit().await?;
        }
        self.reader.read(&mut self.feed, &mut self.requests).await
    }

    /// Returns how long to pause: for good, unless the source may bridge a gap by itself.
    async fn stop(&mut self, error: &SourceError) -> Result<Option<Duration>, SourceError> {
        // The replay cannot reach the horizon now, and consumers are waiting for an end offset.
        if !self.feed.sink.is_settled() {
            self.feed.sink.jump().await?;
        }
        if let SourceError::Gap(problem) | SourceError::Fork(problem) = error
            && self.feed.options.snapshot == SnapshotMode::WhenNeeded
        {
            self.feed.restore()?;
            self.feed.ledger.restart(Restart::Resnapshot);
            self.store(format!("took a new snapshot, because {}", problem.cause)).await?;
            return Ok(Some(RETRY_FIRST));
        }
        if let Some(stop) = Stop::of(error, &self.feed.options) {
            self.feed.restore()?;
            self.feed.ledger.amend(|orders| orders.stop = Some(stop));
            self.feed.emit().await?;
        }
        self.feed.sink.commit().await?;
        tracing::error!("the source has failed: {error}");
        self.feed.shared.set_state(SourceState::Failed, Some(error.problem().clone()));
        Ok(None)
    }

    /// Waits out the pause, or until a command makes it worth reading again.
    async fn wait(&mut self, pause: Option<Duration>) -> Result<(), SourceError> {
        let deadline = pause.map(|pause| Instant::now() + pause);
        loop {
            let elapsed = async {
                match deadline {
                    Some(deadline) => tokio::time::sleep_until(deadline).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = elapsed => return Ok(()),
                () = self.feed.halt.cancelled() => return Ok(()),
                Some(request) = self.requests.recv() => if self.obey(request).await? { return Ok(()) },
            }
        }
    }

    /// Carries out a command between connections, and returns whether it was accepted.
    async fn obey(&mut self, request: Request) -> Result<bool, SourceError> {
        let outcome = self.carry_out(&request.command).await?;
        let accepted = outcome.is_ok();
        if accepted {
            self.feed.shared.set_state(SourceState::Starting, None);
        }
        request.answer(outcome);
        Ok(accepted)
    }

    /// Says what was done, or why the command is refused.
    async fn carry_out(&mut self, command: &Command) -> Result<Result<String, String>, SourceError> {
        let state = self.feed.restore()?;
        let had_stop = self.feed.ledger.orders().stop.is_some();
        let outcome = self.decide(&state, command);
        if matches!(command, Command::Retry) {
            if had_stop {
                self.feed.emit().await?;
                self.feed.sink.commit().await?;
            }
        } else if let Ok(what) = &outcome {
            // A replay under other orders could give a served offset to another change.
            if !self.feed.sink.is_settled() || matches!(command, Command::Jump) {
                self.feed.sink.jump().await?;
            }
            self.store(what.clone()).await?;
        }
        Ok(outcome)
    }

    fn decide(&mut self, state: &State, command: &Command) -> Result<String, String> {
        let ledger = &mut self.feed.ledger;
        Ok(match command {
            Command::Snapshot { .. } => return Err(NOT_READING.to_owned()),
            Command::Retry => {
                match &ledger.orders().stop {
                    Some(Stop::Fork(problem)) => return Err(problem.to_string()),
                    Some(Stop::Refusal(..)) => ledger.amend(|orders| orders.stop = None),
                    None => {}
                }
                "connecting again".to_owned()
            }
            Command::Jump => "ordered a jump of the offsets".to_owned(),
            Command::Resnapshot => {
                ledger.restart(Restart::Resnapshot);
                "ordered a new snapshot".to_owned()
            }
            Command::Rebind { position } => {
                self.reader.check_rebind(state, position)?;
                ledger.restart(Restart::At(position.clone()));
                format!("rebound the source to {position}")
            }
            Command::Skip { position } => {
                let position = self.reader.transaction_name(state, position)?;
                let what = format!("ordered the transaction {position} to be skipped");
                ledger.amend(|orders| orders.skip.extend([position]));
                what
            }
            Command::SetAside { table } => {
                let table = ledger.find(table)?;
                let what = format!("set the table {table} aside");
                ledger.amend(|orders| orders.set_aside.extend([table]));
                what
            }
        })
    }

    /// Makes the amended orders durable, with a note for the status.
    async fn store(&mut self, what: String) -> Result<(), SourceError> {
        self.feed.ledger.record(what);
        self.feed.decide();
        self.feed.emit().await?;
        self.feed.sink.commit().await
    }
}
