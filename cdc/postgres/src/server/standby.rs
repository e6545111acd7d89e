//! Reading a standby. Nothing can be written there, and its log ends where it has been replayed.

use capture::Problem;
use serde::Deserialize;

use super::Server;
use super::publication::LEAST_PRIVILEGE;
use crate::client::{Client, Error, TARGET_SESSION_ATTRS};
use crate::{Options, PublicationMode};

const DECODES_SINCE: u32 = 160_000;

/// An expression for how far the server could send its log.
pub(crate) const LOG_END: &str =
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";
/// The same with all that a query can have seen. A standby shows a commit just before it counts it as replayed.
pub(crate) const VISIBLE_END: &str =
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() + 1 ELSE pg_current_wal_insert_lsn() END";

/// A slot on a standby is on no other server, so among several hosts only the primary is read.
pub(super) fn is_allowed(options: &Options) -> bool {
    options.url.hosts.len() == 1
        && !matches!(options.url.parameter(TARGET_SESSION_ATTRS), Some("read-write" | "primary"))
}

/// What stops capture from a standby, and what puts it at risk.
pub(super) async fn judge(server: &Server, client: &mut Client) -> Result<[Vec<Problem>; 2], Error> {
    #[derive(Deserialize)]
    struct Feedback {
        is_sent: bool,
        is_kept: bool,
    }
    const SQL: &str = "SELECT current_setting('hot_standby_feedback')::bool AS is_sent, \
        current_setting('primary_slot_name') <> '' AS is_kept";
    let host = &server.endpoint.host;
    let options = &server.endpoint.options;
    let feedback: Feedback = client.select_one(SQL, &[]).await?;
    let problem = |holds: bool, cause: &str, remedy: &str| {
        holds.then(|| {
            Problem::new(format!("{host} is a standby, {cause}"), format!("name the primary in the URL, or {remedy}"))
        })
    };
    let obstacles = [
        problem(server.version < DECODES_SINCE, "which can be read from PostgreSQL 16 on", "upgrade"),
        problem(
            options.records.publication.mode != PublicationMode::Existing,
            "where no publication can be created or changed",
            &format!("on the primary {LEAST_PRIVILEGE}"),
        ),
        problem(
            !feedback.is_sent,
            "and without hot_standby_feedback the primary's next vacuum would invalidate the slot",
            "set hot_standby_feedback = on there",
        ),
        problem(
            options.source.reading.heartbeat_query.is_some(),
            "where `heartbeat_query` cannot write",
            "remove that key, which a slot does not need",
        ),
    ];
    let risk = problem(
        !feedback.is_kept,
        "and has no slot on its primary, so a vacuum while the two are apart can invalidate the source's slot",
        "set primary_slot_name there",
    );
    Ok([obstacles.into_iter().flatten().collect(), risk.into_iter().collect()])
}
