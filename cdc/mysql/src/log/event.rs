//! What each type of event means to the reader, and the small events that only frame a transaction.

use std::borrow::Cow;

use crate::ddl::Xid;
use crate::position::MariadbGtid;
use crate::rows;

const EXECUTE_LOAD: u8 = 18;
const MARIADB_COMPRESSED_QUERY: u8 = 165;
const QUERY_HEADER_BYTES: usize = 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Rotate,
    FormatDescription,
    Heartbeat,
    MysqlGtid,
    AnonymousGtid,
    MariadbGtid,
    /// A compressed transaction. The driver gives its events next.
    Payload,
    Query,
    TableMap,
    Rows,
    /// The statement that the next rows came from.
    RowsQuery,
    Commit,
    XaPrepare,
    /// The server says that it could not log some changes.
    Incident,
    /// Bookkeeping, or the context of a statement, which is judged by the statement itself.
    Passive,
    Unknown,
}

impl Kind {
    pub fn of(event_type: u8) -> Self {
        match event_type {
            2 | EXECUTE_LOAD | MARIADB_COMPRESSED_QUERY => Self::Query,
            4 => Self::Rotate,
            15 => Self::FormatDescription,
            16 => Self::Commit,
            19 => Self::TableMap,
            23..=25 | 30..=32 | 39 | 166..=171 => Self::Rows,
            26 => Self::Incident,
            27 => Self::Heartbeat,
            29 => Self::RowsQuery,
            33 | 42 => Self::MysqlGtid,
            34 => Self::AnonymousGtid,
            38 => Self::XaPrepare,
            40 => Self::Payload,
            162 => Self::MariadbGtid,
            3 | 5 | 9 | 11 | 13 | 14 | 17 | 28 | 35..=37 | 41 | 160 | 161 | 163 | 164 => Self::Passive,
            _ => Self::Unknown,
        }
    }
}

/// The body of any kind of query event, in the plain kind's layout.
pub(crate) fn query_body(event_type: u8, body: &[u8]) -> Option<Cow<'_, [u8]>> {
    let (header, rest) = body.split_first_chunk::<QUERY_HEADER_BYTES>()?;
    match event_type {
        // LOAD DATA has a second header, as long as the first, about its file.
        EXECUTE_LOAD => Some([header, rest.get(QUERY_HEADER_BYTES..)?].concat().into()),
        MARIADB_COMPRESSED_QUERY => {
            let database_bytes = header[8];
            let status_bytes = u16::from_le_bytes([header[11], header[12]]);
            let (context, text) = rest.split_at_checked(usize::from(status_bytes) + usize::from(database_bytes) + 1)?;
            let mut inflated = Vec::new();
            rows::inflate(text, &mut inflated).ok()?;
            Some([header, context, &inflated].concat().into())
        }
        _ => Some(body.into()),
    }
}

/// The GTID, and whether its transaction is one statement with no commit event after it.
pub(super) fn mariadb_gtid(body: &[u8], server: u32) -> Option<(MariadbGtid, bool)> {
    const STANDALONE: u8 = 1;
    let (number, rest) = body.split_first_chunk()?;
    let (domain, rest) = rest.split_first_chunk()?;
    let gtid = MariadbGtid { domain: u32::from_le_bytes(*domain), server, number: u64::from_le_bytes(*number) };
    Some((gtid, rest.first()? & STANDALONE != 0))
}

/// Whether the event is a one-phase commit, and the transaction's name.
pub(super) fn xa_prepare(body: &[u8]) -> Option<(bool, Xid)> {
    let (one_phase, rest) = body.split_first()?;
    let (format, rest) = rest.split_first_chunk()?;
    let (gtrid_bytes, rest) = rest.split_first_chunk()?;
    let (bqual_bytes, rest) = rest.split_first_chunk()?;
    let (gtrid, rest) = rest.split_at_checked(u32::from_le_bytes(*gtrid_bytes) as usize)?;
    let bqual = rest.get(..u32::from_le_bytes(*bqual_bytes) as usize)?;
    Some((*one_phase != 0, Xid { gtrid: gtrid.to_vec(), bqual: bqual.to_vec(), format: u32::from_le_bytes(*format) }))
}
