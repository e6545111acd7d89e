//! A column's definition.

use super::lexer::Token;
use super::parser::{Parsed, Parser};
use super::syntax::{ColumnSpec, Place};
use crate::catalog::Hidden;

/// Attributes that change neither the row image nor the event.
const IDLE_FLAGS: &[&str] = &[
    "VISIBLE",
    "VIRTUAL",
    "STORED",
    "PERSISTENT",
    "GENERATED ALWAYS",
    "NOT SECONDARY",
    "NOT ENFORCED",
    "ENFORCED",
    "ENABLE",
    "WITHOUT SYSTEM VERSIONING",
];
const IDLE_WITH_VALUE: &[&str] =
    &["COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID", "CHECK", "ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE"];
/// Before this version, MySQL parses a column's `REFERENCES` and ignores it.
const MYSQL_INLINE_REFERENCES_SINCE: u32 = 90_000;

impl Parser<'_> {
    pub(super) fn column(&mut self) -> Parsed<ColumnSpec> {
        let mut column = ColumnSpec {
            name: self.column_name()?,
            data_type: self.data_type()?,
            nullable: None,
            default: None,
            auto_increment: false,
            on_update: false,
            generated: false,
            invisible: false,
            compressed: false,
            period_role: None,
            primary: false,
            unique: false,
            versioned: false,
            references: None,
            place: None,
        };
        if column.data_type.keyword == "SERIAL" {
            column.data_type.figures.unsigned = true;
            make_serial(&mut column);
        }
        while !self.at_definition_end() {
            let known = self.type_attribute(&mut column.data_type)?
                || self.value_attribute(&mut column)?
                || self.table_attribute(&mut column)?
                || self.idle_attribute();
            if !known {
                return self.unexpected("a column's attribute");
            }
        }
        Ok(column)
    }

    /// Takes an attribute that says what the column holds.
    fn value_attribute(&mut self, column: &mut ColumnSpec) -> Parsed<bool> {
        if self.eat("NOT NULL") {
            column.nullable = Some(false);
        } else if self.eat("NULL") {
            column.nullable = Some(true);
        } else if self.eat("DEFAULT") {
            column.default = Some(self.default_value(false)?);
        } else if self.eat("ON UPDATE") {
            self.default_value(false)?;
            column.on_update = true;
        } else if self.eat("COMPRESSED") {
            column.compressed = true;
            if self.eat_symbol(b'=') {
                self.advance();
            }
        } else if self.eat("AUTO_INCREMENT") {
            column.auto_increment = true;
            // Typed, it implies `NOT NULL`. The server prints that itself where it holds.
            column.nullable = if self.session.is_printed { column.nullable } else { Some(false) };
        } else if self.eat("SERIAL DEFAULT VALUE") {
            make_serial(column);
        } else if self.eat("AS ROW START") {
            column.period_role = Some(Hidden::RowStart);
        } else if self.eat("AS ROW END") {
            column.period_role = Some(Hidden::RowEnd);
        } else if self.eat("AS") {
            self.skip();
            column.generated = true;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Takes an attribute that says what the column is to its table.
    fn table_attribute(&mut self, column: &mut ColumnSpec) -> Parsed<bool> {
        let constraint = self.constraint_name()?;
        if self.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
            column.unique = true;
        } else if self.eat_any(&["PRIMARY KEY", "KEY"]) {
            column.primary = true;
        } else if self.token.is("REFERENCES") {
            let key = self.references(constraint, None, vec![column.name.clone()])?;
            let is_honoured = self.session.is_mariadb() || self.session.version >= MYSQL_INLINE_REFERENCES_SINCE;
            column.references = is_honoured.then_some(key);
        } else if self.eat("WITH SYSTEM VERSIONING") {
            column.versioned = true;
        } else if self.eat("INVISIBLE") {
            column.invisible = true;
        } else if self.eat("FIRST") {
            column.place = Some(Place::First);
        } else if self.eat("AFTER") {
            column.place = Some(Place::After(self.name()?));
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn idle_attribute(&mut self) -> bool {
        // MariaDB's engines define attributes of their own, as `name=value`.
        if self.token.is_any(IDLE_WITH_VALUE) || (self.at_name() && self.peek() == Token::Symbol(b'=')) {
            self.advance();
            self.eat_symbol(b'=');
            self.skip();
            return true;
        }
        self.eat_any(IDLE_FLAGS)
    }
}

fn make_serial(column: &mut ColumnSpec) {
    column.auto_increment = true;
    column.unique = true;
    column.nullable = Some(false);
}
