//! The settings of every connection, so that no default of the server, the database or the role changes what is read.

use super::{Client, Error};

/// An older server refuses the login for this setting.
pub(super) const NEW_IN_14: &str = "idle_session_timeout";

/// Asked for at login. `types::SESSION` has those that decide how values are spelt.
pub(super) const AT_LOGIN: &[(&str, &str)] = &[
    // Creating a slot and reading a snapshot can wait, or be kept waiting, for any time.
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    (NEW_IN_14, "0"),
    ("tcp_user_timeout", "0"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("default_transaction_deferrable", "off"),
    ("exit_on_error", "off"),
    // From version 18, only a warning says that changes are left out for a missing publication.
    ("client_min_messages", "warning"),
    // Row security must fail a snapshot instead of hiding rows, and a condition must find all of its rows.
    ("row_security", "off"),
    ("gin_fuzzy_search_limit", "0"),
    ("transform_null_equals", "off"),
    // A chunk is read by its index, and a table without a key in the same order each time.
    ("enable_indexscan", "on"),
    ("enable_seqscan", "on"),
    ("synchronize_seqscans", "off"),
    ("max_parallel_workers_per_gather", "0"),
    ("jit", "off"),
];

/// The server's own default. A value of `regclass` and its like is spelt by the path.
pub(crate) const VALUES_PATH: &str = r#"SET search_path = "$user", public"#;
/// For a connection that reads no rows, so that nobody's function or operator stands in for the system's.
pub(crate) const CATALOG_PATH: &str = "SET search_path = pg_catalog, pg_temp";
/// For SQL that an operator wrote.
pub(crate) const ROLES_PATH: &str = "RESET search_path";

impl Client {
    /// Sets what older servers lack, what depends on its value, and what must be able to go back to the role's.
    pub(super) async fn finish_settings(&mut self, major_version: u32, is_unencoded: bool) -> Result<(), Error> {
        // The reader reports four times a second.
        const SENDER: &str = "SELECT pg_catalog.set_config('wal_sender_timeout', '1s', false) \
            WHERE pg_catalog.current_setting('wal_sender_timeout')::interval BETWEEN '1 ms' AND '1 s'";
        let timeout = if major_version >= 17 { "SET transaction_timeout = 0;" } else { "" };
        // A `SQL_ASCII` server converts nothing, but would refuse to send bytes that are not UTF-8, in any table.
        let encoding = if is_unencoded { "SET client_encoding = 'SQL_ASCII';" } else { "" };
        self.command(&format!("{timeout} {encoding} {VALUES_PATH}; {SENDER}")).await.map(drop)
    }
}
