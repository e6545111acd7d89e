//! Finds the tables that a write logged as a statement can change.

use change::TableName;

use super::lexer::Token;
use super::parser::{MAX_TABLES, Parsed, Parser};

const MODIFIERS: &[&str] = &["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE"];

impl Parser<'_> {
    /// The tables written, or `None` where the statement calls code that can write anywhere.
    pub(super) fn written_tables(&mut self) -> Option<Vec<TableName>> {
        if self.token.is("WITH") {
            self.skip_to(&["UPDATE", "DELETE", "SELECT"]);
        }
        let verb = self.advance();
        while self.eat_any(MODIFIERS) {}
        let tables = if verb.is_any(&["INSERT", "REPLACE"]) {
            self.eat("INTO");
            self.table_name().map(|name| vec![name])
        } else if verb.is("LOAD") {
            self.skip_to(&["TABLE"]);
            self.expect("TABLE").and_then(|()| self.table_name()).map(|name| vec![name])
        } else if verb.is("UPDATE") {
            self.joined_tables()
        } else if verb.is("DELETE") {
            self.skip_to(&["FROM"]);
            self.expect("FROM").and_then(|()| self.joined_tables())
        } else {
            return None;
        };
        tables.ok()
    }

    fn skip_to(&mut self, keywords: &[&str]) {
        while !self.at_end() && !self.token.is_any(keywords) {
            self.skip();
        }
    }

    /// Every table of a join. Which of them are assigned to cannot be told without their columns.
    fn joined_tables(&mut self) -> Parsed<Vec<TableName>> {
        let mut tables = Vec::new();
        let mut table_follows = true;
        while !self.at_end() && !self.token.is_any(&["SET", "WHERE", "LIMIT", "RETURNING"]) {
            if tables.len() == MAX_TABLES {
                return self.unexpected("fewer tables");
            }
            if !table_follows {
                if self.eat_any(&["FOR JOIN", "FOR ORDER BY"]) {
                    continue;
                }
                if self.token.is("ORDER") {
                    break;
                }
                // `USING (a, b)` names columns, and `DELETE FROM t USING a, b` names tables.
                table_follows = self.at(b',')
                    || self.token.is_any(&["JOIN", "STRAIGHT_JOIN"])
                    || (self.token.is("USING") && self.peek() != Token::Symbol(b'('));
                self.skip();
            } else if self.at(b'(') && self.peek().is_any(&["SELECT", "WITH", "VALUES", "TABLE"]) {
                self.skip();
                table_follows = false;
            } else if !self.eat_symbol(b'(') && !self.eat("LATERAL") {
                tables.push(self.table_name()?);
                table_follows = false;
            }
        }
        Ok(tables)
    }
}
