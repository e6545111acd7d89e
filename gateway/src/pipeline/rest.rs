//! What a journal's state says of a source that is not being read.
//!
//! Invariant: while the last commit has the idle mark, no row past that commit was served. The mark is set only on a
//! settled journal, and its removal is committed before reading starts. So a crash during a pause needs no replay.

use bytes::Bytes;
use tiered_storage::{Append, Result, Writer};

const PAUSED_KEY: &str = "gateway/paused";
const IDLE_KEY: &str = "gateway/idle";

pub(super) struct Rest {
    pub is_paused: bool,
    is_idle: bool,
}

impl Rest {
    pub fn restore(writer: &mut Writer) -> Self {
        let state = writer.state();
        let rest = Self { is_paused: state.contains_key(PAUSED_KEY), is_idle: state.contains_key(IDLE_KEY) };
        if rest.is_idle {
            writer.pass_horizon();
        }
        rest
    }

    pub async fn set_paused(&mut self, writer: &mut Writer, is_paused: bool) -> Result<()> {
        self.is_paused = is_paused;
        self.is_idle = is_paused && writer.is_settled();
        self.store(writer).await
    }

    /// Call before the source is read, and before it is left alone.
    pub async fn set_reading(&mut self, writer: &mut Writer, is_reading: bool) -> Result<()> {
        let is_idle = !is_reading && writer.is_settled();
        if std::mem::replace(&mut self.is_idle, is_idle) == is_idle { Ok(()) } else { self.store(writer).await }
    }

    async fn store(&self, writer: &mut Writer) -> Result<()> {
        let marks = [(PAUSED_KEY, self.is_paused), (IDLE_KEY, self.is_idle)];
        let state = marks.map(|(key, is_set)| (key.to_owned(), is_set.then(|| Bytes::from_static(b"true")))).into();
        writer.append(Append { state, decision: true, ..Append::default() }).await?;
        writer.committed().await
    }
}
