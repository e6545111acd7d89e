//! What a journal's state says of a source that is not being read.
//!
//! Invariant: while the last commit has the idle mark, no row past that commit was served. The mark is set only on a
//! settled journal, and is removed by a decision once a reader has bound its settings. So a crash during a pause, or
//! between two settings, needs neither a replay nor a jump.

use bytes::Bytes;
use tiered_storage::{Append, Result, Writer};

const PAUSED_KEY: &str = "gateway/paused";
const IDLE_KEY: &str = "gateway/idle";

fn mark(key: &str, is_set: bool) -> (String, Option<Bytes>) {
    (key.to_owned(), is_set.then(|| Bytes::from_static(b"true")))
}

/// For a journal that is filled before it has a reader.
pub(super) fn set() -> (String, Option<Bytes>) {
    mark(IDLE_KEY, true)
}

/// Call on a new writer. Returns whether the source is paused.
pub(super) fn restore(writer: &mut Writer) -> bool {
    let state = writer.state();
    if state.contains_key(IDLE_KEY) {
        writer.pass_horizon();
    }
    state.contains_key(PAUSED_KEY)
}

/// Call when no reader is running.
pub(super) async fn begin(writer: &mut Writer, is_paused: bool) -> Result<()> {
    let state = vec![mark(PAUSED_KEY, is_paused), mark(IDLE_KEY, writer.is_settled())];
    writer.append(Append { state, ..Append::default() }).await?;
    writer.committed().await
}

/// Call before a reader's first row.
pub(super) async fn end(writer: &mut Writer) -> Result<()> {
    if writer.journal().committed_state(IDLE_KEY).is_none() {
        return Ok(());
    }
    writer.append(Append { state: vec![mark(IDLE_KEY, false)], decision: true, ..Append::default() }).await
}
