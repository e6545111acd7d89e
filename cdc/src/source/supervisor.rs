//! Keeps a source running: the one place where an error becomes a retry or a stop, and where commands are obeyed.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::ledger::Ledger;
use super::{
    Command, Emission, Finding, LookupError, PositionIndex, Request, Restart, Shared, Sink, SnapshotMode, SourceError,
    SourceOptions, SourceState, SourceStatus,
};
use crate::mysql;

const RETRY_FIRST: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(5);
/// Commands that may wait for the source at once.
const COMMANDS_MAX: usize = 16;

/// Tests the connection, the grants and the server's settings, on every host.
pub async fn check(options: &SourceOptions) -> Vec<Finding> {
    mysql::check(options).await
}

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
            mpsc::error::TrySendError::Closed(_) => "the source has stopped; restart the gateway".to_owned(),
        })?;
        outcome.await.map_err(|_| "the source lost its connection before it could do that; try again".to_owned())?
    }

    /// Reports that the source's task ended abnormally.
    pub fn fail(&self, error: &SourceError) {
        self.shared.set_state(SourceState::Failed, Some(error.problem().clone()));
    }
}

pub struct Source {
    options: SourceOptions,
    shared: Arc<Shared>,
    requests: mpsc::Receiver<Request>,
    reader: mysql::Reader,
}

impl Source {
    pub fn new(options: SourceOptions) -> (Self, SourceHandle) {
        let (sender, requests) = mpsc::channel(COMMANDS_MAX);
        let shared = Arc::new(Shared::default());
        let handle = SourceHandle { shared: shared.clone(), requests: sender };
        (Self { options, shared, requests, reader: mysql::Reader::default() }, handle)
    }

    /// Reads until the journal takes no more. Dropping the future stops the source at its last emission.
    pub async fn run<S: Sink>(mut self, sink: &mut S) -> SourceError {
        let Err(error) = self.supervise(sink).await;
        tracing::error!("the source has stopped: {error}");
        self.shared.set_state(SourceState::Failed, Some(error.problem().clone()));
        error
    }

    async fn supervise<S: Sink>(&mut self, sink: &mut S) -> Result<std::convert::Infallible, SourceError> {
        self.prepare(sink).await?;
        let mut delay = RETRY_FIRST;
        loop {
            let started = Instant::now();
            let pause = match self.reader.read(&self.options, &self.shared, sink, &mut self.requests).await {
                Ok(Some(request)) => {
                    self.obey(sink, request).await?;
                    continue;
                }
                Ok(None) => {
                    self.shared.set_state(SourceState::Paused, None);
                    None
                }
                Err(SourceError::Environment(problem)) => {
                    delay = if started.elapsed() > RETRY_MAX * 4 { RETRY_FIRST } else { RETRY_MAX.min(delay * 2) };
                    let last = self.shared.report.lock().status.error.clone();
                    if last.as_ref() != Some(&problem) {
                        tracing::warn!("retrying: {problem}");
                    }
                    self.shared.set_state(SourceState::Retrying, Some(problem));
                    Some(delay.mul_f64(rand::random_range(0.5..1.0)))
                }
                Err(error @ SourceError::Journal(_)) => return Err(error),
                Err(error) => self.stop(sink, &error).await?,
            };
            self.wait(sink, pause).await?;
        }
    }

    async fn prepare<S: Sink>(&mut self, sink: &mut S) -> Result<(), SourceError> {
        let state = sink.state();
        *self.shared.positions.lock() = PositionIndex::restore(&state)?;
        self.shared.show_orders(Ledger::restore(&state)?.orders());
        Ok(())
    }

    /// Returns how long to pause: for good, unless the source may bridge a gap by itself.
    async fn stop<S: Sink>(&mut self, sink: &mut S, error: &SourceError) -> Result<Option<Duration>, SourceError> {
        // The replay cannot reach the horizon now, and consumers are waiting for an end offset.
        if !sink.is_settled() {
            sink.jump().await?;
        }
        if let (SourceError::Gap(problem), SnapshotMode::WhenNeeded) = (error, self.options.snapshot) {
            let mut ledger = Ledger::restore(&sink.state())?;
            ledger.amend(|orders| orders.restart = Some(Restart::Resnapshot));
            ledger.record(format!("took a new snapshot, because {}", problem.cause));
            self.store(sink, ledger).await?;
            return Ok(Some(RETRY_FIRST));
        }
        sink.commit().await?;
        tracing::error!("the source has failed: {error}");
        self.shared.set_state(SourceState::Failed, Some(error.problem().clone()));
        Ok(None)
    }

    /// Waits out the pause, or until a command makes it worth reading again.
    async fn wait<S: Sink>(&mut self, sink: &mut S, pause: Option<Duration>) -> Result<(), SourceError> {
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
                Some(request) = self.requests.recv() => if self.obey(sink, request).await? { return Ok(()) },
            }
        }
    }

    /// Carries out a command between connections, and returns whether it was accepted.
    async fn obey<S: Sink>(&mut self, sink: &mut S, request: Request) -> Result<bool, SourceError> {
        let mut ledger = Ledger::restore(&sink.state())?;
        let outcome = self.decide(sink, &mut ledger, &request.command);
        let accepted = outcome.is_ok();
        if let Ok(what) = &outcome {
            if !matches!(request.command, Command::Retry) {
                // A replay under other orders could give a served offset to another change.
                if !sink.is_settled() || matches!(request.command, Command::Jump) {
                    sink.jump().await?;
                }
                ledger.record(what.clone());
                self.store(sink, ledger).await?;
            }
            self.shared.set_state(SourceState::Starting, None);
        }
        request.answer(outcome);
        Ok(accepted)
    }

    fn decide<S: Sink>(&self, sink: &S, ledger: &mut Ledger, command: &Command) -> Result<String, String> {
        Ok(match command {
            Command::Snapshot { .. } => {
                return Err("the source is not reading its database; see `logweir status` for why".to_owned());
            }
            Command::Retry => "connecting again".to_owned(),
            Command::Jump => "ordered a jump of the offsets".to_owned(),
            Command::Resnapshot => {
                ledger.amend(|orders| orders.restart = Some(Restart::Resnapshot));
                "ordered a new snapshot".to_owned()
            }
            Command::Rebind { position } => {
                mysql::check_rebind(&sink.state(), position)?;
                ledger.amend(|orders| orders.restart = Some(Restart::At(position.clone())));
                format!("rebound the source to {position}")
            }
            Command::Skip { position } => {
                let position = mysql::transaction_name(position)?;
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

    async fn store<S: Sink>(&mut self, sink: &mut S, mut ledger: Ledger) -> Result<(), SourceError> {
        sink.emit(Emission { state: ledger.take_changes(), decision: true, ..Emission::default() }).await?;
        sink.commit().await?;
        self.shared.show_orders(ledger.orders());
        Ok(())
    }
}
