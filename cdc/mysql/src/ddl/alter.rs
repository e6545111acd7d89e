//! The clauses of `ALTER TABLE`.

use super::lexer::Token;
use super::parser::{Parsed, Parser};
use super::syntax::{Clause, DEFAULT_CHARSET, Literal};
use crate::catalog::PRIMARY;

/// Options that take one value and leave columns alone.
#[rustfmt::skip]
const IDLE_OPTIONS: &[&str] = &[
    "ALGORITHM", "AUTOEXTEND_SIZE", "AUTO_INCREMENT", "AVG_ROW_LENGTH", "CHECKSUM", "COMMENT", "COMPRESSION",
    "CONNECTION", "DATA DIRECTORY", "DELAY_KEY_WRITE", "ENCRYPTION", "ENGINE_ATTRIBUTE", "INDEX DIRECTORY",
    "INSERT_METHOD", "KEY_BLOCK_SIZE", "LOCK", "MAX_ROWS", "MIN_ROWS", "PACK_KEYS", "PAGE_CHECKSUM", "PASSWORD",
    "ROW_FORMAT", "SECONDARY_ENGINE", "SECONDARY_ENGINE_ATTRIBUTE", "STATS_AUTO_RECALC", "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES", "STORAGE", "TABLESPACE", "TABLE_CHECKSUM", "TRANSACTIONAL", "UNION",
];
#[rustfmt::skip]
const IDLE_FLAGS: &[&str] = &["DEFAULT", "DISABLE KEYS", "ENABLE KEYS", "FORCE", "WITH VALIDATION", "WITHOUT VALIDATION"];
/// Clauses that keep columns and rows, and run to the end of the statement.
#[rustfmt::skip]
const IDLE_ENDINGS: &[&str] = &[
    "ADD PARTITION", "ANALYZE PARTITION", "CHECK PARTITION", "COALESCE PARTITION", "OPTIMIZE PARTITION", "PARTITION BY",
    "REBUILD PARTITION", "REMOVE PARTITIONING", "REORGANIZE PARTITION", "REPAIR PARTITION", "SECONDARY_LOAD",
    "SECONDARY_UNLOAD", "UPGRADE PARTITIONING",
];

impl Parser<'_> {
    /// A clause that is not understood becomes [`Clause::Unknown`], and the others are still read: one may rename.
    pub(super) fn alter_clauses(&mut self) -> Vec<Clause> {
        let mut clauses = Vec::new();
        while !self.at_end() {
            if self.eat_symbol(b',') {
                continue;
            }
            let start = self.clone();
            if let Err(reason) = self.alter_clause(&mut clauses) {
                clauses.retain(|clause| matches!(clause, Clause::RenameTo(_)));
                clauses.drain(..clauses.len().saturating_sub(1));
                clauses.push(Clause::Unknown(reason));
                *self = start;
                self.skip();
                self.skip_item();
            }
        }
        clauses
    }

    fn alter_clause(&mut self, clauses: &mut Vec<Clause>) -> Parsed<()> {
        if self.table_option(clauses)? || self.eat_any(IDLE_FLAGS) {
        } else if self.ending_clause(clauses)? {
            while !self.at_end() {
                self.skip();
            }
        } else if self.eat("ADD") {
            self.add_clause(clauses)?;
        } else if self.eat("DROP") {
            clauses.extend(self.drop_clause()?);
        } else if self.token.is_any(&["CHANGE", "MODIFY"]) {
            clauses.push(self.change_clause()?);
        } else if self.eat("ALTER") {
            clauses.extend(self.alter_part_clause()?);
        } else if self.eat("RENAME") {
            clauses.push(self.rename_clause()?);
        } else if self.eat("CONVERT TO") {
            let mut charset = None;
            let mut collation = None;
            while self.charset_clause(&mut charset, &mut collation)? {}
            clauses.push(Clause::ConvertTo(charset.unwrap_or_else(|| DEFAULT_CHARSET.to_owned()), collation));
        } else if self.eat("ORDER BY") {
            self.skip_order();
        } else if self.eat_any(IDLE_OPTIONS) || self.eat_engine_option() {
            self.eat_symbol(b'=');
            self.skip();
        } else {
            return self.unexpected("a clause of ALTER TABLE");
        }
        Ok(())
    }

    /// MariaDB's engines define options of their own, as `name=value`.
    fn eat_engine_option(&mut self) -> bool {
        self.at_name() && self.peek() == Token::Symbol(b'=') && self.name().is_ok()
    }

    /// `ORDER BY` takes every following item as a column.
    fn skip_order(&mut self) {
        self.skip_item();
        while self.eat_symbol(b',') {
            self.skip_item();
        }
    }

    /// Starts on a clause about partitions or tablespaces, after which nothing else can come.
    fn ending_clause(&mut self, clauses: &mut Vec<Clause>) -> Parsed<bool> {
        if self.eat_any(&["DROP PARTITION", "TRUNCATE PARTITION", "DISCARD", "IMPORT"]) {
            clauses.push(Clause::MoveRows(None));
        } else if self.eat("EXCHANGE PARTITION") {
            self.name()?;
            self.expect("WITH TABLE")?;
            clauses.push(Clause::MoveRows(Some(self.table_name()?)));
        } else if self.eat("CONVERT PARTITION") {
            self.name()?;
            self.expect("TO TABLE")?;
            clauses.push(Clause::PartitionToTable(self.table_name()?));
        } else if self.eat("CONVERT TABLE") {
            clauses.push(Clause::TableToPartition(self.table_name()?));
        } else {
            return Ok(self.eat_any(IDLE_ENDINGS));
        }
        Ok(true)
    }

    fn add_clause(&mut self, clauses: &mut Vec<Clause>) -> Parsed<()> {
        if self.eat("SYSTEM VERSIONING") {
            clauses.push(Clause::Versioning(true));
            return Ok(());
        }
        self.eat("COLUMN");
        let if_missing = self.eat("IF NOT EXISTS");
        if self.at(b'(') {
            clauses.extend(self.elements(if_missing)?);
        } else {
            clauses.extend(self.element(if_missing)?);
        }
        Ok(())
    }

    /// Dropping what is not there changes nothing, so `IF EXISTS` needs no mark.
    fn name_if_exists(&mut self) -> Parsed<String> {
        self.eat("IF EXISTS");
        self.column_name()
    }

    fn drop_clause(&mut self) -> Parsed<Option<Clause>> {
        Ok(Some(if self.eat("PRIMARY KEY") {
            Clause::DropIndex(PRIMARY.to_owned())
        } else if self.eat_any(&["INDEX", "KEY"]) {
            Clause::DropIndex(self.name_if_exists()?)
        } else if self.eat("FOREIGN KEY") {
            Clause::DropForeignKey(self.name_if_exists()?)
        } else if self.eat("CONSTRAINT") {
            Clause::DropConstraint(self.name_if_exists()?)
        } else if self.eat("SYSTEM VERSIONING") {
            Clause::Versioning(false)
        } else if self.eat_any(&["CHECK", "PERIOD FOR SYSTEM_TIME"]) {
            self.skip_item();
            return Ok(None);
        } else if self.eat_any(&["PERIOD FOR", "PERIOD IF EXISTS FOR"]) {
            self.name()?;
            Clause::Period(None)
        } else {
            self.eat("COLUMN");
            let name = self.name_if_exists()?;
            self.eat_any(&["RESTRICT", "CASCADE"]);
            Clause::DropColumn(name)
        }))
    }

    fn change_clause(&mut self) -> Parsed<Clause> {
        let renames = self.advance().is("CHANGE");
        self.eat("COLUMN");
        let if_exists = self.eat("IF EXISTS");
        let old_name = renames.then(|| self.column_name()).transpose()?;
        let column = self.column()?;
        Ok(Clause::ChangeColumn { name: old_name.unwrap_or_else(|| column.name.clone()), column, if_exists })
    }

    fn alter_part_clause(&mut self) -> Parsed<Option<Clause>> {
        if self.eat_any(&["INDEX", "KEY"]) {
            let name = self.name_if_exists()?;
            let visible = self.eat_any(&["VISIBLE", "NOT IGNORED"]);
            self.skip_item();
            return Ok(Some(Clause::ShowIndex { name, visible }));
        }
        if self.eat_any(&["CHECK", "CONSTRAINT"]) {
            self.skip_item();
            return Ok(None);
        }
        self.eat("COLUMN");
        let column = self.name_if_exists()?;
        if self.eat("SET DEFAULT") {
            Ok(Some(Clause::SetDefault { column, default: self.default_value(true)? }))
        } else if self.eat("DROP DEFAULT") {
            Ok(Some(Clause::SetDefault { column, default: Literal::Null }))
        } else if self.eat("SET") {
            Ok(Some(Clause::ShowColumn { column, visible: self.advance().is("VISIBLE") }))
        } else {
            self.unexpected("SET or DROP")
        }
    }

    fn rename_clause(&mut self) -> Parsed<Clause> {
        if !self.token.is_any(&["COLUMN", "INDEX", "KEY"]) {
            let _ = self.eat_any(&["TO", "AS"]) || self.eat_symbol(b'=');
            return self.table_name().map(Clause::RenameTo);
        }
        let is_column = self.advance().is("COLUMN");
        let from = self.name_if_exists()?;
        self.expect("TO")?;
        let to = self.name()?;
        Ok(if is_column { Clause::RenameColumn { from, to } } else { Clause::RenameIndex { from, to } })
    }
}
