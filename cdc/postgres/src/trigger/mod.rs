//! The event trigger, which keeps publications and replica identities right inside the DDL's own transaction, and logs
//! each table's structure.
//!
//! There is one for each database role, so an admin installs it once, before any publication has a name. It belongs to
//! the admin and runs with the admin's permissions. So it calls only what the admin owns, takes only data from the
//! role, and changes only tables that the role could change itself.

mod announcement;
mod selection;

pub(super) use announcement::{Announcement, SigningKey};
use capture::Problem;
pub(super) use selection::SELECTION;
use serde::Deserialize;

use super::PublicationMode;
use super::client::{Client, Error, identifier};
use super::server::Server;
use super::structure::Structure;
use crate::Options;

/// Starts the name of the trigger, of its schema and its publication, and the prefix of its messages.
pub(super) const PREFIX: &str = "logweir_ddl_";
/// Names a table's row in a publication, `r`, under that publication's present settings, `p`.
pub(super) const ENTRY: &str = "concat(p.xmin, ':', r.oid)";

#[derive(Deserialize)]
pub(super) struct Trigger {
    name: String,
    role: String,
    is_installed: bool,
    /// `None` unless it is working. While this stays the same, no DDL has escaped it.
    pub stamp: Option<String>,
    /// The admins of managed services are no superusers, but all of them may create roles.
    may_be_admin: bool,
}

/// An expression for the name of a role's trigger.
fn name_sql(role: &str) -> String {
    format!("('{PREFIX}' || left(encode(sha256(convert_to({role}, 'UTF8')), 'hex'), 12))")
}

fn stamp_sql(name: &str) -> String {
    format!(
        "(SELECT string_agg(concat(e.xmin, ':', s.relfilenode), ':' ORDER BY evtname) FROM pg_event_trigger e
      JOIN pg_proc f ON f.oid = evtfoid JOIN pg_class s ON s.relnamespace = f.pronamespace AND s.relname = 'secret'
      WHERE evtname IN ({name}, {name} || '_drop') AND evtenabled IN ('A', 'O') AND s.relispopulated
        AND has_table_privilege(s.oid, 'SELECT') AND has_schema_privilege(s.relnamespace, 'USAGE')
        AND current_setting('event_triggers', true) IS DISTINCT FROM 'off' HAVING count(*) = 2)"
    )
}

impl Trigger {
    /// An expression for the stamp of the present role's trigger.
    pub fn stamp_sql() -> String {
        stamp_sql(&name_sql("current_user"))
    }

    pub async fn find(client: &mut Client) -> Result<Self, Error> {
        let sql = format!(
            "SELECT name, rolname AS role, rolsuper OR rolcreaterole AS may_be_admin, {} AS stamp,
               (SELECT count(*) = 2 FROM pg_event_trigger WHERE evtname IN (name, name || '_drop')) AS is_installed
             FROM pg_roles, LATERAL (SELECT {} AS name) own WHERE rolname = current_user",
            stamp_sql("name"),
            name_sql("rolname"),
        );
        client.select_one(&sql, &[]).await
    }

    fn statements(&self) -> String {
        let statements = include_str!("install.sql")
            .replace("{structure}", &Structure::sql())
            .replace("{stamp}", &stamp_sql("'{name}'"))
            .replace("{entry}", ENTRY)
            .replace("{selection}", SELECTION)
            .replace("{owners_trigger}", &name_sql("pg_get_userbyid(p.pubowner)"))
            .replace("{name}", &self.name)
            .replace("{role}", &identifier(&self.role));
        format!("SET LOCAL search_path = pg_catalog, pg_temp;\nSET LOCAL client_min_messages = warning;\n{statements}")
    }

    fn is_for_source_to_install(&self, options: &Options) -> bool {
        let publication = &options.records.publication;
        !self.is_installed
            && self.may_be_admin
            && publication.mode != PublicationMode::Existing
            && publication.trigger != Some(false)
    }

    /// Returns whether the server took it. `end` is `COMMIT`, or `ROLLBACK` for a trial.
    async fn install(&self, client: &mut Client, end: &str) -> Result<bool, Error> {
        let attempt = async {
            // Sources that share a role start together.
            client.command(&format!("BEGIN; SELECT pg_advisory_xact_lock(hashtext('{}'))", self.name)).await?;
            if !Self::find(client).await?.is_installed {
                client.command(&self.statements()).await?;
            }
            client.command(end).await
        };
        match attempt.await {
            Ok(_) => Ok(true),
            Err(Error::Server(error)) => {
                tracing::info!("the event trigger cannot be installed: {error}");
                client.command("ROLLBACK").await.map(|_| false)
            }
            Err(error) => Err(error),
        }
    }

    /// Installs it if the role may, and tells it which tables the source selects.
    pub async fn prepare(server: &Server, client: &mut Client) -> Result<(), Error> {
        let trigger = Self::find(client).await?;
        if trigger.is_for_source_to_install(&server.endpoint.options) && trigger.install(client, "COMMIT").await? {
            tracing::info!("installed the event trigger {}", trigger.name);
        }
        selection::register(server, client).await
    }

    /// For `check`: what is lost while there is no trigger, with the SQL for an admin.
    pub async fn problems(server: &Server, client: &mut Client) -> Result<Vec<Problem>, Error> {
        let (options, trigger) = (&server.endpoint.options, Self::find(client).await?);
        if options.records.publication.trigger == Some(false) {
            return Ok(Vec::new());
        }
        let mut problems = selection::problems(options);
        if trigger.stamp.is_some()
            || trigger.is_for_source_to_install(options) && trigger.install(client, "ROLLBACK").await?
        {
            return Ok(problems);
        }
        let risks = match options.records.publication.mode {
            PublicationMode::Managed => {
                "a new table's first changes can be missed, a migration that replaces a primary key can fail, and DDL \
                 can stop a source that is behind"
            }
            PublicationMode::AllTables | PublicationMode::Existing => "DDL can stop a source that is behind",
        };
        let state = if trigger.is_installed { "disabled" } else { "not installed" };
        // The published tables are logged at once, since the source may not be there to see them.
        let remedy = format!(
            "have an admin run this once in the database {}, or set `publication.trigger: false`\nBEGIN;\n{}\
             SELECT {}.describe(ARRAY(SELECT prrelid FROM pg_publication_rel));\nCOMMIT;",
            options.url.database_or_user(),
            trigger.statements(),
            trigger.name,
        );
        problems.push(Problem::new(format!("logweir's event trigger is {state}, so {risks}"), remedy));
        Ok(problems)
    }

    /// Removes it, unless another source of the role has a publication or is reading. Returns its name if it goes.
    /// `leaving` names the source's own publication and slot, which a dry run has not removed.
    pub async fn remove(client: &mut Client, leaving: [&str; 2], is_dry_run: bool) -> Result<Option<String>, Error> {
        const IS_NEEDED: &str = "SELECT EXISTS (SELECT FROM pg_publication WHERE pg_get_userbyid(pubowner) = current_user \
              AND obj_description(oid, 'pg_publication') ~ ('(?n)^' || $1) AND pubname <> $2) \
            OR EXISTS (SELECT FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid WHERE slot_name <> $3 \
              AND database = current_database() AND usename = session_user AND application_name LIKE 'logweir%')";
        let trigger = Self::find(client).await?;
        if !trigger.is_installed || client.holds(IS_NEEDED, &[SELECTION, leaving[0], leaving[1]]).await? {
            return Ok(None);
        }
        if !is_dry_run {
            client.command(&format!("SELECT {}.remove()", trigger.name)).await?;
        }
        Ok(Some(trigger.name))
    }
}
