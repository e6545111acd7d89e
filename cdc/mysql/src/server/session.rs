//! The session's settings. A server's defaults and its `init_connect` must not change what is read.

/// The `wait_timeout` of [`PIN`].
pub(super) const IDLE_MAX_SECONDS: usize = 86_400;

/// Every connection runs this first. Each server passes over the other's executable comment.
pub(super) const PIN: &str = concat!(
    // How statements are read, and what they mean.
    "SET NAMES utf8mb4, sql_mode = '', time_zone = '+00:00', sql_auto_is_null = 0, ",
    // The other kinds of completion start a transaction, or end the connection.
    "autocommit = 1, completion_type = 'NO_CHAIN', ",
    // These cut a result short, refuse it for `max_join_size`, or copy it to a temporary table.
    "sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_buffer_result = 0, ",
    // A sort that compared only the start of a key would make chunks miss rows.
    "max_sort_length = 65536, sort_buffer_size = 2097152, ",
    // A full tail or a snapshot can leave a connection unread for a long time.
    "net_write_timeout = 86400, wait_timeout = 86400",
    // MySQL. A secondary engine holds a copy that is behind the log.
    "/*!80013 , max_execution_time = 0, cte_max_recursion_depth = 1000, use_secondary_engine = 'OFF' */",
    // MariaDB's limits.
    "/*M! , max_statement_time = 0, max_recursive_iterations = 1000, max_session_mem_used = 9223372036854775807, ",
    "idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0, ",
    // With these it would read a table's past, leave events out of the log, or evict the application's cached results.
    "system_versioning_asof = DEFAULT, skip_replication = 0, query_cache_type = 'OFF' */",
);

/// After [`PIN`], for a statement that the operator wrote for the server's own defaults.
pub(crate) const OPERATORS_SESSION: &str = "SET sql_mode = DEFAULT, time_zone = DEFAULT";
