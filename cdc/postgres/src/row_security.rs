//! Row security, which hides rows from a snapshot and not from the log.
//!
//! Connections have it off, so that the server refuses a table instead of hiding rows. It is turned on only for a table
//! whose policies are seen to show the role every row.

use capture::SourceError;
use change::TableName;

use crate::Options;
use crate::client::{Client, identifier, qualified};

pub(crate) const APPLY: &str = "SET row_security = on";
pub(crate) const REFUSE: &str = "SET row_security = off";

/// One permissive policy must pass every row, and no restrictive one may have a condition.
const SHOWS_ALL_ROWS: &str = "SELECT NOT pg_catalog.row_security_active($1::oid) OR (
    SELECT bool_or(polpermissive AND passes_all) AND bool_and(polpermissive OR passes_all) FROM (
      SELECT polpermissive, pg_catalog.pg_get_expr(polqual, polrelid) = 'true' AS passes_all FROM pg_catalog.pg_policy
      WHERE polrelid = $1::oid AND polcmd IN ('r', '*') AND polqual IS NOT NULL AND EXISTS (
        SELECT FROM unnest(polroles) id WHERE CASE id WHEN 0 THEN true ELSE pg_catalog.pg_has_role(id, 'USAGE') END)) policies)";

/// `client` must not be in a consistent read, whose catalog is older than the policies that its queries get.
pub(crate) async fn require_all_rows(
    client: &mut Client,
    options: &Options,
    oid: u32,
    table: &TableName,
) -> Result<(), SourceError> {
    if client.holds(SHOWS_ALL_ROWS, &[&oid.to_string()]).await? {
        return Ok(());
    }
    let role = identifier(&options.url.user);
    Err(SourceError::environment(
        format!("row security may hide rows of {table} from the user, so its snapshot would be partial"),
        format!(
            "ALTER ROLE {role} BYPASSRLS; or, if no restrictive policy applies to it, CREATE POLICY logweir ON {} FOR SELECT \
             TO {role} USING (true)",
            qualified(table)
        ),
    ))
}
