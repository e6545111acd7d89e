//! Runs the follower for the capture loop: a look at every poll, and steps without a pause while there is a backlog.
//!
//! A step's lines and the cursors after them are emitted together, so a kill loses both or neither. A step does not
//! wait for its commit, which lets the next ones share one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use capture::{
    ChangeBuffer, Command, Options, Problem, Reader, Request, SessionEnd, SourceError, now_us, put, shell_word,
};
use change::state::State;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::checkpoint::{self, POSITION_KEY, PROGRESS_KEY};
use crate::follow::{Follower, Place, Progress, Step};
use crate::position::{self, Position};
use crate::records::Tables;
use crate::{Files, check, options};

/// The most files whose problems are shown.
pub(crate) const PROBLEMS_MAX: usize = 20;
/// The most gaps of one look that the status lists. The log has them all.
const NOTES_MAX: usize = 10;
/// Looks at many files are spaced so that they take a tenth of a core.
const PAUSE_PER_LOOK: u32 = 9;
/// But one slow look, as into a large archive, delays the next no more than this.
const PAUSE_MAX: Duration = Duration::from_secs(5);

pub(crate) struct FileReader {
    options: Options<Files>,
    /// The warnings in the status, by subject.
    shown: BTreeMap<String, Problem>,
}

pub(crate) fn now_ns() -> i64 {
    now_us().saturating_mul(1000)
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, SourceError> {
    let failed = |error| SourceError::data(format!("the reader of files ended: {error}"), "report this as a bug");
    tokio::task::spawn_blocking(work).await.map_err(failed)
}

impl FileReader {
    pub fn new(options: Options<Files>) -> Self {
        Self { options, shown: BTreeMap::new() }
    }

    /// Takes up the stored files. At the first start it also fixes where the source begins.
    async fn start(&self, buffer: &mut ChangeBuffer, state: &State) -> Result<Follower, SourceError> {
        let settings = options::settings(&self.options)
            .map_err(|error| SourceError::data(error.message, "correct the source's configuration"))?;
        if let Some(progress) = checkpoint::get(state, PROGRESS_KEY)? {
            return Ok(Follower::new(settings, progress, checkpoint::cursors(state)?));
        }
        let progress = Progress { started_ns: now_ns(), last_number: 0 };
        put(buffer.state_changes(), PROGRESS_KEY, &progress);
        let mut follower = Follower::new(settings, progress, BTreeMap::new());
        let starts_at_end = options::starts_at_end(&self.options);
        blocking(move || {
            follower.look(now_ns());
            if starts_at_end {
                follower.start_at_end();
            }
            follower
        })
        .await
    }

    fn show(&mut self, buffer: &ChangeBuffer, follower: &Follower) {
        let mut all = follower.problems();
        let further = all.len().saturating_sub(PROBLEMS_MAX);
        all = all.into_iter().take(PROBLEMS_MAX).collect();
        let more = || Problem::new(format!("{further} more files are not read"), "fix the others first");
        let summary = if further > 0 { Some(more()) } else { check::nothing_matches(follower) };
        all.extend(summary.map(|problem| ("summary".to_owned(), problem)));
        for subject in self.shown.keys().filter(|subject| !all.contains_key(*subject)) {
            buffer.shared.clear_warning(subject);
        }
        all.iter().for_each(|(subject, problem)| buffer.shared.warn(subject, problem.to_string()));
        self.shown = all;
    }

    fn too_long(&self, place: &Place) -> SourceError {
        let position = Position::new(place.number, &place.path, place.offset).to_string();
        let (source, limit) = (shell_word(&self.options.source.name), self.options.reading.max_line_bytes);
        SourceError::data(
            format!("the line at {position} is longer than the limit of {limit} bytes"),
            format!(
                "raise the source's `max_line_bytes`, or run `logweir source skip {source} {}` to leave this line out",
                shell_word(&position)
            ),
        )
    }

    /// The time from the end of a look that took this long to the next.
    fn pause_after(&self, look: Duration) -> Duration {
        (look * PAUSE_PER_LOOK).min(PAUSE_MAX).max(self.options.reading.poll_interval)
    }
}

#[async_trait]
impl Reader for FileReader {
    async fn read(
        &mut self,
        buffer: &mut ChangeBuffer,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<SessionEnd, SourceError> {
        let state = buffer.restore()?;
        self.show_stored(buffer, &state)?;
        buffer.bind("files").await?;
        let mut tables = Tables::restore(&self.options, &state)?;
        tables.all().into_iter().for_each(|table| buffer.declare(table));
        let mut follower = self.start(buffer, &state).await?;
        drop(state);
        checkpoint::save(&mut follower, buffer.state_changes());
        buffer.emit().await?;
        buffer.commit().await?;
        buffer.has_connected = true;

        let (mut next_look, mut looked_at_us) = (Instant::now(), now_us());
        loop {
            if Instant::now() >= next_look {
                let started = Instant::now();
                looked_at_us = now_us();
                let look = move || {
                    follower.look(now_ns());
                    follower
                };
                follower = blocking(look).await?;
                next_look = Instant::now() + self.pause_after(started.elapsed());
                self.show(buffer, &follower);
                record_gaps(buffer, follower.take_notes());
            }
            let mut step = Step::default();
            if !follower.is_idle() {
                let skip = lines_to_skip(buffer);
                let read = move || {
                    let step = follower.read(&skip, now_ns());
                    (follower, step)
                };
                (follower, step) = blocking(read).await?;
            }
            emit(buffer, &mut tables, &mut follower, &step).await?;
            show_lag(buffer, &follower, looked_at_us);
            if let Some(place) = &step.too_long {
                return Err(self.too_long(place));
            }
            buffer.show_activity();
            if let Some(end) = pause(buffer, requests, follower.is_idle().then_some(next_look)).await {
                return Ok(end);
            }
        }
    }

    fn show_stored(&mut self, buffer: &ChangeBuffer, state: &State) -> Result<(), SourceError> {
        let position = checkpoint::get(state, POSITION_KEY)?;
        let mut report = buffer.shared.report.lock();
        report.status.server = Some(self.options.url.as_str().to_owned());
        report.status.position = position;
        report.backlog.ends.clear();
        Ok(())
    }

    fn transaction_to_skip(&self, state: &State, text: &str) -> Result<String, String> {
        let asked = Position::parse(text.trim()).ok_or(position::SYNTAX.expected)?;
        let cursors = checkpoint::cursors(state).map_err(|error| error.to_string())?;
        let found = cursors.iter().rev().find(|(number, cursor)| {
            cursor.offset == asked.offset && asked.number.map_or(cursor.path == asked.path, |asked| asked == **number)
        });
        let (number, cursor) = found.ok_or_else(|| {
            format!("{asked} is not the next line of a file; give the position that the source's error names")
        })?;
        Ok(Position::new(*number, &cursor.path, cursor.offset).to_string())
    }

    fn check_command(&self, _state: &State, command: &Command) -> Result<(), String> {
        refusal(command).map_or(Ok(()), Err)
    }
}

fn refusal(command: &Command) -> Option<String> {
    let why = match command {
        Command::Snapshot { .. } | Command::Resnapshot | Command::Backfills(_) | Command::Signal { .. } => {
            "files have no snapshot; to read them again, add a source of another name"
        }
        Command::Rebind { .. } => "files have no common position to rebind to; to read others, change the `url`",
        Command::SetAside { .. } => "files have no tables; to leave one out, add its name to `exclude`",
        Command::Audit { .. } | Command::HeldDeletes { .. } => "files have no tables to compare their topic with",
        Command::Skip { .. } | Command::Jump | Command::Retry => return None,
    };
    Some(why.to_owned())
}

/// Waits until `deadline`, if there is one, unless the session must end.
async fn pause(
    buffer: &mut ChangeBuffer,
    requests: &mut mpsc::Receiver<Request>,
    deadline: Option<Instant>,
) -> Option<SessionEnd> {
    let elapsed = async {
        if let Some(deadline) = deadline {
            tokio::time::sleep_until(deadline).await;
        }
    };
    let request = tokio::select! {
        biased;
        () = buffer.halt.cancelled() => return Some(SessionEnd::Halted),
        Some(request) = requests.recv() => request,
        () = elapsed => return None,
    };
    // A new session would close the files, of which a deleted one cannot be opened again.
    let Some(why) = refusal(&request.command) else { return Some(SessionEnd::Request(request)) };
    request.answer(Err(why));
    None
}

/// The file's number and the offset in a position to skip.
fn place_of(position: &str) -> Option<(u64, u64)> {
    Position::parse(position).and_then(|position| Some((position.number?, position.offset)))
}

fn lines_to_skip(buffer: &ChangeBuffer) -> BTreeSet<(u64, u64)> {
    buffer.capture_state.commands().skip.iter().filter_map(|position| place_of(position)).collect()
}

fn record_gaps(buffer: &mut ChangeBuffer, mut notes: Vec<String>) {
    let further = notes.split_off(notes.len().min(NOTES_MAX));
    notes.into_iter().for_each(|note| buffer.capture_state.record(note));
    if !further.is_empty() {
        further.iter().for_each(|note| tracing::warn!("{note}"));
        let count = further.len();
        buffer.capture_state.record(format!("{count} more files may have lost or repeated lines; the log names them"));
    }
}

async fn emit(
    buffer: &mut ChangeBuffer,
    tables: &mut Tables,
    follower: &mut Follower,
    step: &Step,
) -> Result<(), SourceError> {
    let mut last = None;
    for chunk in &step.chunks {
        last = Some(tables.push(buffer, chunk, now_us())?);
    }
    for place in &step.skipped {
        let position = Position::new(place.number, &place.path, place.offset);
        let is_other = |other: &String| place_of(other) != Some((place.number, place.offset));
        buffer.capture_state.amend(|commands| commands.skip.retain(is_other));
        buffer.capture_state.record(format!("skipped the line at {position}"));
    }
    if let Some(position) = last {
        put(buffer.state_changes(), POSITION_KEY, &position);
        buffer.shared.report.lock().status.position = Some(position);
    }
    checkpoint::save(follower, buffer.state_changes());
    show_backlog(buffer, follower);
    buffer.emit().await
}

fn show_backlog(buffer: &ChangeBuffer, follower: &Follower) {
    let unread_bytes = follower.unread_bytes();
    let mut report = buffer.shared.report.lock();
    report.backlog.read = Some((0, 0));
    report.backlog.ends = vec![(0, unread_bytes)];
}

/// Lines have no time of their own, so the lag is the time since the last look whose lines have all been read.
fn show_lag(buffer: &ChangeBuffer, follower: &Follower, looked_at_us: i64) {
    let mut report = buffer.shared.report.lock();
    if follower.is_idle() || report.current_as_of_us.is_none() {
        report.current_as_of_us = Some(looked_at_us);
    }
}
