//! `CREATE TABLE`, and the options of a table.

use super::lexer::Token;
use super::parser::{MAX_ELEMENTS, Parsed, Parser};
use super::syntax::{Body, Clause};

impl Parser<'_> {
    /// Whether the rest of a `CREATE TABLE` fills the table from a query. Row-based logging rewrites that away.
    pub(super) fn has_query(mut self) -> bool {
        let mut depth = 0_usize;
        while !self.at_end() {
            match self.advance() {
                Token::Symbol(b'(') => depth += 1,
                Token::Symbol(b')') => depth = depth.saturating_sub(1),
                // After a dot, a reserved word is a name.
                Token::Symbol(b'.') => drop(self.advance()),
                token if token.is("SELECT") || (depth == 0 && token.is_any(&["TABLE", "VALUES"])) => return true,
                _ => {}
            }
        }
        false
    }

    pub(super) fn table_body(&mut self) -> Parsed<Body> {
        if self.at(b'(') && self.peek().is("LIKE") {
            self.advance();
        }
        if self.eat("LIKE") {
            return self.table_name().map(Body::Like);
        }
        let mut clauses = self.elements(false)?;
        while !self.at_end() {
            if !self.table_option(&mut clauses)? {
                self.skip();
            }
        }
        Ok(Body::Clauses(clauses))
    }

    /// Columns and keys in parentheses.
    pub(super) fn elements(&mut self, if_missing: bool) -> Parsed<Vec<Clause>> {
        Ok(self.group(MAX_ELEMENTS, |parser| parser.element(if_missing))?.into_iter().flatten().collect())
    }

    pub(super) fn element(&mut self, if_missing: bool) -> Parsed<Option<Clause>> {
        if self.at_key() { self.key() } else { Ok(Some(Clause::AddColumn { column: self.column()?, if_missing })) }
    }

    /// Takes an option that bears on the table's definition, if one comes next.
    pub(super) fn table_option(&mut self, clauses: &mut Vec<Clause>) -> Parsed<bool> {
        if clauses.len() > MAX_ELEMENTS {
            return Err(format!("it has more than {MAX_ELEMENTS} clauses"));
        }
        let mut charset = None;
        let mut collation = None;
        if self.charset_clause(&mut charset, &mut collation)? {
            clauses.extend(charset.map(Clause::Charset).into_iter().chain(collation.map(Clause::Collation)));
        } else if self.eat_any(&["ENGINE", "STORAGE ENGINE"]) {
            clauses.push(Clause::Engine(self.option_value()?));
        } else if self.eat("WITH SYSTEM VERSIONING") {
            clauses.push(Clause::Versioning(true));
        } else if self.token.is("SEQUENCE") && matches!(self.peek(), Token::Symbol(b'=') | Token::Number(_)) {
            self.advance();
            self.eat_symbol(b'=');
            clauses.push(Clause::Sequence(self.advance() == Token::Number(b"1")));
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}
