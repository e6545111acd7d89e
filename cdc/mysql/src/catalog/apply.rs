//! Applies a statement of the log to the catalog.

use std::ops::Range;
use std::sync::Arc;

use change::TableName;

use super::column::Context;
use super::notice::Change;
use super::rewind::{CHANGED_LATER, UNKNOWN_CHARSET};
use super::rewrites::Rewrite;
use super::show::quoted_table;
use super::store::Entry;
use super::{DefinitionCatalog, SchemaNotice, SqlDialect, TableDef, Tracks, unprintable};
use crate::ddl::syntax::{Action, Body, Clause, DEFAULT_CHARSET, Existing, Rename};
use crate::ddl::{Ddl, Query};

/// What a statement did, in tracked databases.
#[derive(Debug, Default)]
pub struct Applied {
    /// Created, altered or dropped, with both names of a rename. Each is listed once.
    pub changed: Vec<TableName>,
    /// Tables whose rows changed with no row events.
    pub rows_moved: Vec<TableName>,
    /// Those that it has made, which are empty.
    pub created: Vec<TableName>,
    /// The names that tables have come to have.
    pub renamed: Vec<TableName>,
    pub rewrites: Vec<Rewrite>,
    pub notices: Vec<SchemaNotice>,
}

impl DefinitionCatalog {
    pub fn apply(&mut self, ddl: &Ddl, query: &Query<'_>, dialect: &SqlDialect, tracks: Tracks<'_>) -> Applied {
        let mut step = Step { catalog: self, query, dialect, tracks, applied: Applied::default() };
        match &*ddl.0 {
            Action::CreateDatabase { name, .. }
            | Action::AlterDatabase { name, .. }
            | Action::DropDatabase { name }
                if !tracks(name) => {}
            Action::CreateDatabase { name, existing, charset, collation } => {
                step.create_database(name, *existing, charset.as_deref(), collation.clone())
            }
            Action::AlterDatabase { name, charset, collation } => {
                step.alter_database(name, charset.as_deref(), collation.clone())
            }
            Action::DropDatabase { name } => {
                step.drop_database(name);
                step.note_database(name);
            }
            Action::CreateTable { name, temporary, existing, body } => {
                step.create_table(name, *temporary, *existing, body)
            }
            Action::AlterTable { name, clauses, index_only } => step.alter_table(name, clauses, *index_only),
            Action::RenameTables { opening, renames } => {
                renames.iter().for_each(|rename| step.rename_table(opening, rename))
            }
            Action::DropTables { opening, names, temporary } => {
                names.iter().for_each(|name| step.drop_table(opening, name, *temporary));
            }
        }
        let mut applied = step.applied;
        applied.changed.sort();
        applied.changed.dedup();
        SchemaNotice::name_all_tables(&mut applied.notices);
        applied
    }

    pub(super) fn context<'a>(&'a self, name: &TableName, query: &Query<'a>, dialect: &'a SqlDialect) -> Context<'a> {
        let session = query.session;
        let database_charset = self.database_charset(&name.namespace).unwrap_or(session.server_charset);
        Context { session, dialect, database_charset, database_collation: self.database_collation(&name.namespace) }
    }
}

struct Step<'a> {
    catalog: &'a mut DefinitionCatalog,
    query: &'a Query<'a>,
    dialect: &'a SqlDialect,
    tracks: Tracks<'a>,
    applied: Applied,
}

impl Step<'_> {
    fn text(&self) -> String {
        self.query.publishable_text(0..self.query.sql.len())
    }

    fn context(&self, name: &TableName) -> Context<'_> {
        self.catalog.context(name, self.query, self.dialect)
    }

    /// The statement's session, if `name` is one of its temporary tables.
    fn owner(&self, name: &TableName) -> Option<u32> {
        Some(self.query.thread).filter(|&thread| self.catalog.is_temporary(thread, name))
    }

    fn set(&mut self, owner: Option<u32>, name: &TableName, entry: Option<Entry>) {
        if (self.tracks)(&name.namespace) && (entry.is_some() || self.catalog.entry(owner, name).is_some()) {
            let entry = entry.map(|entry| self.catalog.identified(entry));
            self.catalog.set_entry(owner, name, entry);
            self.applied.changed.extend(owner.is_none().then(|| name.clone()));
        }
    }

    /// The definition that a statement copies or moves. `None` for a view, or a table that does not exist.
    fn source(&self, name: &TableName) -> Option<Entry> {
        if !(self.tracks)(&name.namespace) {
            return Some(Err(format!("it was made from {name}, whose database is not captured")));
        }
        self.catalog.entry(self.owner(name), name).cloned()
    }

    /// Puts the statement into the reason why a definition is unknown.
    fn outcome(&self, statement: &str, table: Result<TableDef, String>) -> Entry {
        match (table, self.query.error_code) {
            (Ok(table), 0) if table.charset == UNKNOWN_CHARSET => Err(CHANGED_LATER.to_owned()),
            (Ok(table), 0) => Ok(Arc::new(table)),
            (Ok(_), code) => Err(format!("its {statement} failed part-way, with error {code}")),
            (Err(reason), _) => Err(format!("its {statement} was not understood: {reason}")),
        }
    }

    fn note_database(&mut self, name: &str) {
        self.applied.notices.push(SchemaNotice::about_database(name, self.text()));
    }

    fn note_table(&mut self, owner: Option<u32>, name: &TableName, change: Change, text: String) {
        if owner.is_none() && (self.tracks)(&name.namespace) {
            let table = self.catalog.entry(None, name).and_then(|entry| entry.as_ref().ok());
            self.applied.notices.push(SchemaNotice::about_table(name, change, table, self.query, text));
        }
    }

    fn create_database(&mut self, name: &str, existing: Existing, charset: Option<&str>, collation: Option<String>) {
        if existing == Existing::Keep && self.catalog.database_charset(name).is_some() {
            return self.note_database(name);
        }
        self.drop_database(name);
        self.alter_database(name, charset.or(Some(DEFAULT_CHARSET)), collation);
    }

    fn alter_database(&mut self, name: &str, charset: Option<&str>, collation: Option<String>) {
        let session = self.query.session;
        let kept = collation.as_ref().and_then(|_| self.catalog.database_charset(name)).map(str::to_owned);
        if let Some(charset) = charset.or(kept.as_deref()) {
            let (charset, default) = match charset {
                DEFAULT_CHARSET => (session.server_charset, self.dialect.rules_of(session.server_collation)),
                named => (named, self.dialect.default_collation(named)),
            };
            self.catalog.set_database(name, Some(charset), collation.or(default));
        }
        self.note_database(name);
    }

    fn drop_database(&mut self, name: &str) {
        for table in self.catalog.tables_of(name) {
            self.set(None, &table, None);
        }
        self.catalog.set_database(name, None, None);
    }

    fn create_table(&mut self, name: &TableName, temporary: bool, existing: Existing, body: &Result<Body, String>) {
        let owner = temporary.then_some(self.query.thread);
        if !(self.tracks)(&name.namespace) || (existing == Existing::Keep && self.catalog.entry(owner, name).is_some())
        {
            return;
        }
        if self.query.error_code != 0 {
            // MariaDB logs a `CREATE OR REPLACE` that failed after it had dropped the old table.
            return self.set(owner, name, None);
        }
        let outcome = |table| self.outcome("CREATE TABLE", table);
        let entry = match body {
            Ok(Body::Clauses(clauses)) => {
                let created = TableDef::created(&name.table, clauses, &self.context(name));
                outcome(created.map(|table| table.doubting_labels(unprintable::is_printed(self.query.sql))))
            }
            Ok(Body::Sequence) => outcome(TableDef::sequence(&self.context(name))),
            Ok(Body::Like(source)) => self.copy_of(source),
            Err(reason) => outcome(Err(reason.clone())),
        };
        self.set(owner, name, Some(entry));
        self.applied.created.extend(owner.is_none().then(|| name.clone()));
        self.note_table(owner, name, Change::Create, self.text());
    }

    fn copy_of(&self, source: &TableName) -> Entry {
        let table =
            self.source(source).unwrap_or_else(|| Err(format!("it was made from {source}, which is not known")))?;
        // The server makes the copy as it makes an altered table, so it can lose hashes too.
        let mut context = self.context(source);
        context.session.explicit_timestamp_defaults = true;
        let copy = TableDef { foreign_keys: Vec::new(), ..table.altered(&source.table, &[], &context)? };
        Ok(Arc::new(copy.into_copy_of(source)))
    }

    fn alter_table(&mut self, name: &TableName, clauses: &[Clause], index_only: bool) {
        let owner = self.owner(name);
        let mut final_name = name;
        let before = self.catalog.entry(owner, name).and_then(|entry| entry.clone().ok());
        if let Some(table) = before.as_ref().filter(|_| !matches!(clauses, [Clause::RenameTo(_)])) {
            let altered = table.altered(&name.table, clauses, &self.context(name));
            let altered = altered.map(|table| table.doubting_labels(false));
            self.set(owner, name, Some(self.outcome("ALTER TABLE", altered)));
        }
        for clause in clauses {
            match clause {
                Clause::RenameTo(to) => final_name = to,
                Clause::MoveRows(other) => self.note_rows_moved([name].into_iter().chain(other)),
                Clause::PartitionToTable(new) => {
                    self.set(None, new, Some(self.copy_of(name)));
                    self.note_rows_moved([name, new]);
                }
                Clause::TableToPartition(gone) => {
                    self.set(None, gone, None);
                    self.note_rows_moved([name]);
                }
                _ => {}
            }
        }
        if final_name != name {
            self.move_table(name, final_name);
        }
        let after = self.catalog.entry(None, final_name).and_then(|entry| entry.clone().ok());
        let versions = before.zip(after).filter(|_| owner.is_none());
        if let Some((before, after)) = &versions {
            self.catalog.follow_column_renames(final_name, before, after);
            self.applied.rewrites.push(Rewrite::of(final_name, before, after, clauses));
        }
        let rekeyed = versions.is_some_and(|(before, after)| before.event_key() != after.event_key());
        self.note_table(
            owner,
            final_name,
            if index_only && !rekeyed { Change::Index } else { Change::Alter },
            self.text(),
        );
    }

    fn note_rows_moved<'n>(&mut self, names: impl IntoIterator<Item = &'n TableName>) {
        self.applied.rows_moved.extend(names.into_iter().filter(|name| (self.tracks)(&name.namespace)).cloned());
    }

    /// Says whether `from` was a table.
    fn move_table(&mut self, from: &TableName, to: &TableName) -> bool {
        let owner = self.owner(from);
        if owner.is_none() {
            self.catalog.follow_parent_rename(from, to);
        }
        let Some(entry) = self.source(from) else { return false };
        self.applied.renamed.extend(owner.is_none().then(|| to.clone()));
        self.set(owner, from, None);
        let moved = entry.map(|table| {
            let mut moved = table.renamed(&from.table, &to.table);
            moved.note_name(from);
            moved.qualify_references(from);
            Arc::new(moved)
        });
        self.set(owner, to, Some(moved));
        true
    }

    fn rename_table(&mut self, opening: &Range<usize>, Rename { from, to, span }: &Rename) {
        let owner = self.owner(from);
        if self.move_table(from, to) {
            let [opening, pair] = [opening, span].map(|range| self.query.publishable_text(range.clone()));
            self.note_table(owner, to, Change::Alter, format!("{opening} {pair}"));
        }
    }

    /// Servers log the drop of a temporary table apart, and always with `TEMPORARY`.
    fn drop_table(&mut self, opening: &Range<usize>, name: &TableName, temporary: bool) {
        let owner = temporary.then_some(self.query.thread);
        self.set(owner, name, None);
        let text = format!("{} {}", self.query.publishable_text(opening.clone()), quoted_table(name));
        self.note_table(owner, name, Change::Drop, text);
    }
}
