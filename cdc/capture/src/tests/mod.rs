//! The capture loop, between a scripted connector and a journal in memory, on a clock that moves only when all is idle.

mod commands;
mod failures;
mod journal;
mod replays;
mod scripted;
mod snapshots;

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::journal::MemoryJournal;
use self::scripted::Database;
use crate::{Command, Recovery, SourceHandle, SourceOptions, SourceState, Supervisor};

/// Longer than any wait of the loop.
const AGES: Duration = Duration::from_secs(3600);

/// One source, through its restarts.
struct Rig {
    database: Database,
    journal: MemoryJournal,
    options: SourceOptions,
    replays: bool,
    is_paused: bool,
    handle: SourceHandle,
    halt: CancellationToken,
    task: Option<JoinHandle<()>>,
}

/// Returns once no task can go on without time passing.
async fn idle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

impl Rig {
    fn new() -> Self {
        Self {
            database: Database::default(),
            journal: MemoryJournal::default(),
            options: SourceOptions::new("shop".to_owned()),
            replays: true,
            is_paused: false,
            handle: Supervisor::new().1,
            halt: CancellationToken::new(),
            task: None,
        }
    }

    /// A source that has served the rows `a` and `b` from the log, and has not committed them.
    async fn with_two_served(mut self) -> Self {
        self.start().await;
        self.database.set("a", "1");
        self.database.set("b", "1");
        assert_eq!(self.records().await, ["Create a 1", "Create b 1"]);
        self
    }

    async fn start(&mut self) {
        let options = match self.replays {
            true => self.database.options::<true>(self.options.clone()),
            false => self.database.options::<false>(self.options.clone()),
        };
        let (supervisor, handle) = Supervisor::new();
        supervisor.prepare(&self.journal.state(), Some(options.kind()), self.is_paused);
        let mut attached = supervisor.attach(options, self.journal.clone());
        self.handle = handle;
        self.halt = CancellationToken::new();
        let halt = self.halt.clone();
        let is_paused = self.is_paused;
        self.task = Some(tokio::spawn(async move { attached.run(is_paused, &halt).await }));
        idle().await;
    }

    async fn kill(&mut self) {
        let task = self.task.take().unwrap();
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
        self.journal.lose_uncommitted();
    }

    async fn stop(&mut self) {
        self.halt.cancel();
        tokio::time::timeout(AGES, self.task.take().unwrap()).await.unwrap().unwrap();
    }

    async fn has_ended(&self) -> bool {
        idle().await;
        self.task.as_ref().unwrap().is_finished()
    }

    async fn records(&self) -> Vec<String> {
        idle().await;
        self.journal.lock().appended.records.clone()
    }

    async fn state(&self) -> SourceState {
        idle().await;
        self.handle.status().state
    }

    fn error(&self) -> String {
        self.handle.status().error.unwrap().to_string()
    }

    fn attempts(&self) -> usize {
        self.database.script().attempts.len()
    }

    async fn command(&self, command: Command) -> Result<String, String> {
        tokio::time::timeout(AGES, self.handle.command(command)).await.unwrap()
    }
}

fn skip(position: &str) -> Command {
    Command::Skip { position: position.to_owned() }
}

fn backfill() -> Command {
    Command::Snapshot { table: None, condition: None, deletes: false }
}
