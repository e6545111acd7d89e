//! Indexes, constraints and periods.

use change::TableName;

use super::parser::{MAX_ELEMENTS, Parsed, Parser};
use super::syntax::{Clause, ForeignKeySpec};
use crate::catalog::{Index, IndexKind, KeyPart, Period, Reference, ReferentialAction};

const CONSTRAINTS: &[&str] = &["PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "REFERENCES"];
const INDEXES: &[&str] = &["CONSTRAINT", "KEY", "INDEX", "FULLTEXT", "SPATIAL"];

impl Parser<'_> {
    /// Whether a key, a check or a period comes next, and not a column.
    pub(super) fn at_key(&self) -> bool {
        self.token.is_any(CONSTRAINTS)
            || self.token.is_any(INDEXES)
            || (self.token.is("PERIOD") && self.peek().is_any(&["FOR", "IF"]))
            || (self.token.is("VECTOR") && self.peek().is_any(&["INDEX", "KEY"]))
    }

    pub(super) fn constraint_name(&mut self) -> Parsed<Option<String>> {
        if !self.eat("CONSTRAINT") {
            return Ok(None);
        }
        self.eat("IF NOT EXISTS");
        if self.token.is_any(CONSTRAINTS) { Ok(None) } else { self.name().map(Some) }
    }

    /// Gives nothing for a check, or for the period of system versioning, whose columns name their own roles.
    pub(super) fn key(&mut self) -> Parsed<Option<Clause>> {
        let constraint = self.constraint_name()?;
        if self.eat_any(&["CHECK", "PERIOD FOR SYSTEM_TIME"]) {
            self.skip_item();
            return Ok(None);
        }
        if self.eat_any(&["PERIOD FOR", "PERIOD IF NOT EXISTS FOR"]) {
            let (name, columns) = (self.name()?, self.group(2, Self::name)?);
            return Ok(Some(Clause::Period(Some(Period { name, columns }))));
        }
        if self.eat("FOREIGN KEY") {
            let if_missing = self.eat("IF NOT EXISTS");
            let index_name = self.at_name().then(|| self.name()).transpose()?;
            let columns = self.group(MAX_ELEMENTS, Self::key_part)?.into_iter().filter_map(|part| part.column);
            let key = self.references(constraint, index_name, columns.collect())?;
            return Ok(Some(Clause::AddForeignKey { key, if_missing }));
        }
        let (mut index, if_missing) = self.index_opening()?;
        if index.name.is_empty() {
            index.name = constraint.unwrap_or_default();
        }
        self.index_parts(&mut index)?;
        Ok(Some(Clause::AddIndex { index, if_missing }))
    }

    /// An index's kind, name and method, and whether it has `IF NOT EXISTS`.
    pub(super) fn index_opening(&mut self) -> Parsed<(Index, bool)> {
        let kinds = [("PRIMARY", IndexKind::Primary), ("UNIQUE", IndexKind::Unique)];
        let kind = kinds.into_iter().find(|(word, _)| self.eat(word)).map_or(IndexKind::Plain, |(_, kind)| kind);
        self.eat_any(&["FULLTEXT", "SPATIAL", "VECTOR"]);
        self.eat_any(&["KEY", "INDEX"]);
        let if_missing = self.eat("IF NOT EXISTS");
        let name = if self.at_name() && !self.token.is("USING") { self.name()? } else { String::new() };
        let mut index = Index::new(name, kind, Vec::new());
        if self.eat_any(&["USING", "TYPE"]) {
            index.hashed = self.advance().is("HASH");
        }
        Ok((index, if_missing))
    }

    pub(super) fn index_parts(&mut self, index: &mut Index) -> Parsed<()> {
        index.parts = self.group(MAX_ELEMENTS, Self::key_part)?;
        while !self.at_definition_end() {
            if self.eat_any(&["USING", "TYPE"]) {
                index.hashed = self.advance().is("HASH");
            } else if self.eat_any(&["INVISIBLE", "IGNORED"]) {
                index.invisible = true;
            } else if !self.eat("NOT IGNORED") {
                self.skip();
            }
        }
        Ok(())
    }

    /// In `ALTER TABLE`, partitioning follows the last definition without a comma.
    pub(super) fn at_definition_end(&self) -> bool {
        self.at_item_end() || self.token.is_any(&["PARTITION", "REMOVE"])
    }

    fn key_part(&mut self) -> Parsed<KeyPart> {
        let mut part = KeyPart { column: None, prefix: None, descending: false };
        if !self.at(b'(') {
            part.column = Some(self.name()?);
            if self.at(b'(') {
                part.prefix = self.group(1, Self::integer)?.pop();
            }
        }
        part.descending = self.eat("DESC");
        self.skip_item();
        Ok(part)
    }

    pub(super) fn references(
        &mut self,
        name: Option<String>,
        index_name: Option<String>,
        columns: Vec<String>,
    ) -> Parsed<ForeignKeySpec> {
        self.expect("REFERENCES")?;
        let mut parent = TableName::new("", self.database_name()?);
        if self.eat_symbol(b'.') {
            parent = TableName::new(parent.table, self.database_name()?);
        }
        let parts = if self.at(b'(') { self.group(MAX_ELEMENTS, Self::key_part)? } else { Vec::new() };
        let parent_columns = parts.into_iter().filter_map(|part| part.column).collect();
        self.eat_any(&["MATCH FULL", "MATCH PARTIAL", "MATCH SIMPLE"]);
        let mut reference = Reference { columns, parent, parent_columns, on_delete: None, on_update: None };
        loop {
            if self.eat("ON DELETE") {
                reference.on_delete = self.referential_action();
            } else if self.eat("ON UPDATE") {
                reference.on_update = self.referential_action();
            } else {
                return Ok(ForeignKeySpec { name, index_name, reference });
            }
        }
    }

    fn referential_action(&mut self) -> Option<ReferentialAction> {
        self.eat_any(&["RESTRICT", "NO ACTION", "SET DEFAULT"]);
        let actions = [("CASCADE", ReferentialAction::Cascade), ("SET NULL", ReferentialAction::SetNull)];
        actions.into_iter().find(|(words, _)| self.eat(words)).map(|(_, action)| action)
    }
}
