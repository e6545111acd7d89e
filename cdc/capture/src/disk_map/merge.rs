//! Reads several runs as one, and rewrites them as one in the background.

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use super::Filter;
use super::run::{Cursor, Run, RunWriter, Size};

/// Gives `visit` each key up to `last` once, with its newest value. `cursors` has the oldest first, and `newest` is newer
/// than them all.
pub(super) fn visit_newest<'a>(
    mut cursors: Vec<Cursor>,
    newest: impl Iterator<Item = (u128, &'a [u8])>,
    last: u128,
    mut visit: impl FnMut(u128, &[u8]) -> io::Result<ControlFlow<()>>,
) -> io::Result<()> {
    let mut newest = newest.peekable();
    loop {
        let heads = cursors.iter().filter_map(|cursor| cursor.key).chain(newest.peek().map(|(key, _)| *key));
        let Some(key) = heads.min().filter(|key| *key <= last) else { return Ok(()) };
        let on_disk = || cursors.iter().rfind(|cursor| cursor.key == Some(key)).map(Cursor::value);
        let value = newest.next_if(|(own, _)| *own == key).map(|(_, value)| value).or_else(on_disk);
        if visit(key, value.unwrap_or_default())?.is_break() {
            return Ok(());
        }
        cursors.iter_mut().filter(|cursor| cursor.key == Some(key)).try_for_each(Cursor::advance)?;
    }
}

/// Dropping it stops its thread.
pub(super) struct Merge {
    pub inputs: Vec<Arc<Run>>,
    thread: Option<JoinHandle<io::Result<Run>>>,
    is_abandoned: Arc<AtomicBool>,
}

impl Merge {
    /// With `are_oldest`, nothing lies below the inputs, so deletions need not be kept.
    pub fn start(folder: PathBuf, inputs: Vec<Arc<Run>>, are_oldest: bool, filter: Filter) -> io::Result<Self> {
        let is_abandoned = Arc::new(AtomicBool::new(false));
        let runs = inputs.clone();
        let stop = is_abandoned.clone();
        let merge = move || {
            let entries = runs.iter().map(|run| run.size.entries).sum();
            let bytes = runs.iter().map(|run| run.size.bytes).sum();
            let mut writer = RunWriter::new(&folder, Size { entries, bytes })?;
            let cursors = runs.iter().map(|run| run.seek(0)).collect::<io::Result<_>>()?;
            visit_newest(cursors, std::iter::empty(), u128::MAX, |key, value| {
                if if value.is_empty() { !are_oldest } else { filter(value) } {
                    writer.push(key, value)?;
                }
                Ok(if stop.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
            writer.finish(runs.iter().map(|run| run.level + 1).max().unwrap_or(0))
        };
        let thread = std::thread::Builder::new().name("disk-map-merge".to_owned()).spawn(merge)?;
        Ok(Self { inputs, thread: Some(thread), is_abandoned })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn wait(&mut self) -> io::Result<Run> {
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        outcome.unwrap_or_else(|| Err(io::Error::other("a merge of temporary files ended early")))
    }
}

impl Drop for Merge {
    fn drop(&mut self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }
}
