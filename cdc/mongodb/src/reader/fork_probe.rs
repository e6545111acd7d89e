//! Finds out whether a server's oplog continues the one that was read.
//!
//! The server resumes from a token that names only a time without looking at what came before. So after a restore from
//! a backup, or on another cluster, it would go on in silence. The last event that was read is looked for instead.

use capture::SourceError;

use super::checkpoint::LastEvent;
use crate::change_stream::{self, Extras, Start, Watch};
use crate::client::{Connection, Error, codes};

use crate::event::Event;

const WAIT_MS: i64 = 200;
/// A quiet shard holds a cluster's stream back for about ten seconds.
const ATTEMPTS_MAX: usize = 200;

pub(super) async fn require_event(
    connection: &mut Connection,
    last: &LastEvent,
    source: &str,
) -> Result<(), SourceError> {
    match has_event(connection, last).await {
        // The oplog has rolled past it, or the source now reads another database.
        Err(error) if matches!(error.code(), Some(codes::CHANGE_STREAM_HISTORY_LOST | codes::UNAUTHORIZED)) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(Some(true)) => Ok(()),
        Ok(Some(false)) => Err(SourceError::fork(
            source,
            format!(
                "the server's oplog lacks the change at {}, which was read: it was restored, or is another cluster",
                last.time
            ),
        )),
        Ok(None) => Err(SourceError::environment(
            format!("the server has not got as far as {}, which was read", last.time),
            "wait for it to catch up, and check its clock",
        )),
    }
}

/// `None` if the oplog does not reach its time.
async fn has_event(connection: &mut Connection, last: &LastEvent) -> Result<Option<bool>, Error> {
    let watch = Watch::all_of(Some(last.database.clone()));
    let mut batch = watch.open(connection, Start::At(last.time), Extras::default()).await?;
    let mut found = None;
    for _ in 0..ATTEMPTS_MAX {
        batch = change_stream::get_more(connection, &batch, 1, WAIT_MS).await?;
        found = match batch.documents().next() {
            Some((_, event)) => Some(Event::read(event)?.token.time()? == last.time),
            None => (change_stream::token_after(&batch)?.1 > last.time).then_some(false),
        };
        if found.is_some() {
            break;
        }
    }
    connection.close_cursor(&batch).await.map(|()| found)
}
