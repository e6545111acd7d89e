//! Reads a long backlog through SQL, which is several times faster than the walsender: that sends each row by itself.
//!
//! Invariant: a step gives exactly the messages that streaming from the same place would. It only peeks at the slot,
//! which is first moved to where the journal is committed, so the server never discards log that a crash would need.
//!
//! The server gathers a whole step before it sends any, in temporary files. Whatever goes wrong with one, the same log
//! is then streamed, and streaming gives the verdict.

use bytes::Bytes;
use capture::SourceError;
use postgres_protocol::escape::escape_literal;

use super::Lsn;
use super::client::{Client, Mode, values};
use super::pgoutput::Malformed;
use super::server::Server;
use crate::Options;

const STEP_BYTES: u64 = 1 << 30;
/// A backlog below one part in this many of a step is streamed: every step decodes some log a second time.
const BACKLOGS_PER_STEP: u64 = 16;
/// A step that gives less than one part in this many of its log was mostly of other tables, or inside one transaction.
const SPARSE_SHARE: u64 = 8;
/// What opens binary `COPY` data: the signature, no flags and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";

/// Decides when to catch up. It outlasts connections, since each step has its own.
#[derive(Default)]
pub(super) struct CatchUp {
    /// After a step that failed or did not pay, the log that there was by then is streamed.
    streams_until: Lsn,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub from: Lsn,
    pub to: Lsn,
    log_end: Lsn,
}

impl CatchUp {
    pub fn next_step(&self, options: &Options, from: Lsn, log_end: Lsn) -> Option<Step> {
        let step_bytes = options.records.slot.catch_up_bytes.map_or(STEP_BYTES, |size| size.as_u64());
        let behind = log_end.0.saturating_sub(from.0);
        let pays = step_bytes > 0 && behind > step_bytes / BACKLOGS_PER_STEP && from >= self.streams_until;
        pays.then(|| Step { from, to: Lsn(from.0 + behind.min(step_bytes)), log_end })
    }

    /// Until it is finished, a step counts as failed.
    pub fn begin(&mut self, step: Step) {
        self.streams_until = step.log_end;
    }

    pub fn finish(&mut self, step: Step, received_bytes: u64) {
        if received_bytes >= (step.to.0 - step.from.0) / SPARSE_SHARE {
            self.streams_until = step.to;
        }
    }
}

impl Step {
    /// A connection on which the step's rows will arrive. `from` must be committed in the journal.
    pub async fn start(self, server: &Server, publications: &str) -> Result<Client, SourceError> {
        let Self { from, to, .. } = self;
        let slot = escape_literal(&server.endpoint.options.records.slot_name());
        let publications = escape_literal(publications);
        let mut client = server.endpoint.connect(Mode::Queries).await?;
        // A step holds a snapshot, so the server ends it when the reader stalls or has gone.
        let sql = format!(
            "SET tcp_user_timeout = '10s'; SET client_connection_check_interval = '1s'; \
             DO $$ BEGIN PERFORM pg_catalog.pg_replication_slot_advance({slot}, '{from}'); END $$; \
             COPY (SELECT lsn, data FROM pg_catalog.pg_logical_slot_peek_binary_changes({slot}, '{to}', NULL, \
             'proto_version', '1', 'publication_names', {publications}, 'messages', 'true')) TO STDOUT (FORMAT binary)"
        );
        client.start_command(&sql).await?;
        Ok(client)
    }
}

/// The place and the message in one row of a step, or `None` after the last.
pub(super) fn message(copied: &Bytes) -> Result<Option<(Lsn, Bytes)>, Malformed> {
    let row = copied.strip_prefix(COPY_HEADER).unwrap_or(copied);
    if row == COPY_TRAILER {
        return Ok(None);
    }
    let mut values = values(row);
    let mut next = || values.next().transpose()?.flatten().ok_or(Malformed("a change without its place or its data"));
    let place = next()?.try_into().map_err(|_| Malformed("a change whose place is no LSN"))?;
    Ok(Some((Lsn(u64::from_be_bytes(place)), copied.slice_ref(next()?))))
}
