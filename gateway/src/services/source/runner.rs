//! One source's life with one writer: a turn for each role that it is given, and for each pause.
//!
//! Invariant: a change of settings costs no record and repeats none. The writer outlives the turns, so its offsets go
//! on. A reader that is following the log ends its turn between two transactions and past the horizon, and the next
//! one binds its own settings as a decision before it emits anything.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use capture::{AttachedSource, ConnectorKind, Problem, SourceState, Supervisor};
use events::route::Router;
use futures::FutureExt;
use tiered_storage::{Alteration, Journal, Writer};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::entry::{Action, Interruption, Remains};
use super::local::LocalEvent;
use super::output::JournalOutput;
use super::{Imported, Role, SourceEntry, Sources, idle_mark, removed, signals};
use crate::config::SourceConfig;
use crate::connectors;

/// How long a reader that is still connecting is given, once its turn is over.
const CONNECTING_WAIT: Duration = Duration::from_secs(2);
const CONFIRM_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Runner {
    entry: Arc<SourceEntry>,
    role: watch::Receiver<Role>,
    interruptions: mpsc::Receiver<Interruption>,
    /// What ended the last turn.
    command: Option<Interruption>,
    sources: Sources,
    stop: CancellationToken,
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.entry.set_acting(None);
        self.entry.remains.send_replace(Remains::None);
    }
}

impl Runner {
    pub fn new(entry: Arc<SourceEntry>, sources: Sources, stop: CancellationToken) -> (Self, Supervisor) {
        let (supervisor, interruptions) = entry.connect();
        (Self { role: entry.role(), entry, interruptions, command: None, sources, stop }, supervisor)
    }

    pub async fn run(mut self, mut supervisor: Supervisor, mut writer: Writer) -> anyhow::Result<()> {
        let mut is_paused = idle_mark::restore(&mut writer);
        let mut is_first = true;
        while !self.stop.is_cancelled() {
            let command = self.command.take();
            let mut outcome = Ok(());
            match command.as_ref().map(|command| &command.action) {
                Some(&Action::SetPaused(wanted)) => {
                    is_paused = wanted;
                    tracing::info!("{}", if is_paused { "paused" } else { "resumed" });
                }
                Some(Action::Alter { topic, alteration }) => {
                    let sequence = self.entry.handle().positions(capture::PositionIndex::last);
                    outcome = alter(&mut writer, *topic, alteration.clone(), sequence);
                }
                None => {}
            }
            let role = self.role.borrow_and_update().clone();
            let stored_kind = connectors::of_state(&writer.state());
            let obstacle = role.obstacle(stored_kind, &writer.journal());
            let config = role.config().filter(|_| obstacle.is_none());
            if config.is_none() {
                settle_unread(&mut writer, &role, stored_kind).await?;
            }
            if !std::mem::take(&mut is_first) || config.is_none() {
                idle_mark::begin(&mut writer, is_paused).await?;
            }
            supervisor.prepare(&writer.state(), config.map(|config| config.options.kind()).or(stored_kind), is_paused);
            if let Some(problem) = obstacle {
                self.entry.handle().fail(problem);
            }
            removed::prepare(&self.entry, &mut writer, matches!(role, Role::Keep)).await?;
            self.entry.set_acting(Some(role.clone()));
            if let Some(command) = command {
                // The operator may have stopped waiting.
                let _ = command.done.send(outcome);
            }
            match config {
                Some(config) => (supervisor, writer) = self.capture(supervisor, writer, config, is_paused).await?,
                None => {
                    let entry = self.entry.clone();
                    let sources = self.sources.clone();
                    tokio::select! {
                        () = supervisor.refuse_commands() => {}
                        failed = removed::attend(&entry, &sources, &mut writer) => failed?,
                        () = self.end_of_turn(&role, is_paused) => {}
                    }
                }
            }
        }
        Ok(writer.close().await?)
    }

    async fn capture(
        &mut self,
        supervisor: Supervisor,
        writer: Writer,
        config: &Arc<SourceConfig>,
        is_paused: bool,
    ) -> anyhow::Result<(Supervisor, Writer)> {
        let name = &self.entry.name;
        let journal = writer.journal();
        let router = Router::new(name, &config.format, &config.routes).with_context(|| format!("source {name}"))?;
        let router = router.with_secret(journal.secret()).restore(&writer.state());
        let Sources { registry, topics, .. } = self.sources.clone();
        let output = JournalOutput::new(writer, config.clone(), self.role.clone(), router, registry, topics.clone())?;
        let mut options = config.options.clone();
        options.bucket = Some(journal.bucket().id().to_string());
        options.reading.start = options.reading.start.take().or_else(|| Imported::of(&journal)?.start);
        let mut attached = supervisor.attach(options, output);
        let halt = CancellationToken::new();
        let entry = self.entry.clone();
        let stop = self.stop.clone();
        let ending = async {
            self.end_of_turn(&Role::Capture(config.clone()), is_paused).await;
            halt.cancel();
            stuck_connecting(&entry, &journal).await;
        };
        {
            // At a stop the reader goes no further, but keeps its connection for the last confirmation.
            let reading = pin!(read(&mut attached, &entry, is_paused, &halt));
            tokio::select! {
                            biased;
                            () = stop.cancelled() => {
                                let _ = tokio::time::timeout(CONFIRM_WAIT, entry.handle().confirm(journal.committed())).await;
                            }
                            () = reading => {}
                            () = ending => {}
            () = signals::follow(config, &journal, &topics, entry.handle()) => {}
                        }
        }
        let (supervisor, output) = attached.detach();
        Ok((supervisor, output.into_writer()))
    }

    async fn end_of_turn(&mut self, current: &Role, is_paused: bool) {
        loop {
            tokio::select! {
                () = self.stop.cancelled() => return,
                _ = self.role.wait_for(|role| !role.reads_as(current)) => return,
                Some(command) = self.interruptions.recv() => {
                    if !matches!(command.action, Action::SetPaused(wanted) if wanted == is_paused) {
                        self.command = Some(command);
                        return;
                    }
                    let _ = command.done.send(Ok(()));
                }
            }
        }
    }
}

/// The next commit holds it.
fn alter(writer: &mut Writer, id: Uuid, alteration: Alteration, sequence: u64) -> Result<(), String> {
    // A replay must put each change where it was served.
    if !writer.is_settled() {
        return Err("the source has yet to read its log again after an unclean stop; try again once it streams".into());
    }
    let topic = writer.journal().topics().into_iter().find(|topic| topic.id() == id).ok_or("the topic is gone")?;
    let growth = matches!(alteration, Alteration::Grow { .. }).then(|| LocalEvent::Growth.note(topic.name(), sequence));
    writer.alter(topic.name(), alteration, Vec::from_iter(growth)).map_err(|error| error.to_string())
}

/// Settles the journal of a source that is not read, unless a reader may yet replay its log.
async fn settle_unread(writer: &mut Writer, role: &Role, kind: Option<ConnectorKind>) -> tiered_storage::Result<()> {
    if kind.is_some_and(|kind| !kind.replays) {
        // Each of its steps was a decision, so nothing was served past the last commit.
        writer.pass_horizon();
    }
    let may_be_replayed = matches!(role, Role::Blocked(_) | Role::Standby { .. });
    if writer.is_settled() || may_be_replayed { Ok(()) } else { writer.jump().await }
}

/// Returns only after `halt`.
async fn read(
    attached: &mut AttachedSource<JournalOutput>,
    entry: &SourceEntry,
    is_paused: bool,
    halt: &CancellationToken,
) {
    // The database driver panics on some damaged packets, which must not take the other sources along.
    if AssertUnwindSafe(attached.run(is_paused, halt)).catch_unwind().await.is_err() {
        entry.handle().fail(Problem::new("the reader crashed", "pause and resume the source, and report the log"));
    }
    halt.cancelled().await;
}

/// Resolves if the reader is not following the log, and so would not notice a halt for long.
async fn stuck_connecting(entry: &SourceEntry, journal: &Journal) {
    loop {
        tokio::time::sleep(CONNECTING_WAIT).await;
        match entry.handle().status().state {
            SourceState::Retrying => return,
            SourceState::Starting if journal.status().settled => return,
            _ => {}
        }
    }
}
