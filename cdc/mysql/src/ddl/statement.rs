//! Tells what kind of statement a query event holds.

use std::fmt;

use change::TableName;
use serde::{Deserialize, Serialize};

use super::lexer::Token;
use super::parser::{MAX_TABLES, Parsed, Parser};
use super::query::Query;
use super::syntax::{Action, Body, Clause, Ddl, Existing, Literal, Rename};
use crate::catalog::SqlDialect;

pub enum Statement {
    Begin,
    Commit,
    Rollback,
    /// The name is in lower case, since servers ignore its case.
    Savepoint(String),
    RollbackTo(String),
    XaStart,
    XaEnd,
    XaCommit {
        xid: Xid,
        one_phase: bool,
    },
    XaRollback(Xid),
    Truncate(TableName),
    /// A change of rows that was logged as a statement. `tables` is `None` where it could be any.
    Write {
        tables: Option<Vec<TableName>>,
    },
    Ddl(Ddl),
    /// Accounts, routines, views, `FLUSH` and the like. Its text must never be logged or stored.
    Other,
}

/// The name of an XA transaction.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Xid {
    pub gtrid: Vec<u8>,
    pub bqual: Vec<u8>,
    pub format: u32,
}

impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in [&self.gtrid, &self.bqual] {
            f.write_str("X'")?;
            part.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
            f.write_str("',")?;
        }
        write!(f, "{}", self.format)
    }
}

const WRITES: &[&str] = &["INSERT", "REPLACE", "UPDATE", "DELETE", "WITH", "SELECT", "DO", "CALL"];
const DATABASE: &[&str] = &["DATABASE", "SCHEMA"];

impl Statement {
    pub fn parse(query: &Query<'_>, dialect: &SqlDialect) -> Self {
        match query.sql {
            b"BEGIN" => Self::Begin,
            b"COMMIT" => Self::Commit,
            _ if !query.takes_effect => Self::Other,
            // What fails here has no readable name to pin the failure on. Table maps are still checked.
            _ => Parser::new(query, dialect).statement().unwrap_or(Self::Other),
        }
    }
}

fn ddl(action: Action) -> Statement {
    Statement::Ddl(Ddl(Box::new(action)))
}

impl Parser<'_> {
    fn statement(&mut self) -> Parsed<Statement> {
        while self.eat("SET STATEMENT") {
            while !self.at_end() && !self.eat("FOR") {
                self.skip();
            }
        }
        // MariaDB's `ANALYZE` runs the statement that it explains.
        if self.eat("ANALYZE") && self.eat("FORMAT") {
            self.option_value()?;
        }
        if self.token.is_any(WRITES) || (self.token.is("LOAD") && self.peek().is_any(&["DATA", "XML"])) {
            Ok(Statement::Write { tables: self.written_tables() })
        } else if self.eat("CREATE") {
            self.create()
        } else if self.eat("ALTER") {
            self.alter()
        } else if self.token.is("DROP") {
            self.drop()
        } else if self.token.is("RENAME") && self.peek().is_any(&["TABLE", "TABLES"]) {
            self.rename()
        } else if self.eat_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
            self.table_name().map(Statement::Truncate)
        } else {
            self.transaction_control()
        }
    }

    fn transaction_control(&mut self) -> Parsed<Statement> {
        Ok(if self.eat_any(&["BEGIN", "START TRANSACTION"]) {
            Statement::Begin
        } else if self.eat("COMMIT") {
            Statement::Commit
        } else if self.eat("SAVEPOINT") {
            Statement::Savepoint(self.name()?.to_lowercase())
        } else if self.eat_any(&["ROLLBACK TO", "ROLLBACK WORK TO"]) {
            if self.peek() != Token::End {
                self.eat("SAVEPOINT");
            }
            Statement::RollbackTo(self.name()?.to_lowercase())
        } else if self.eat("ROLLBACK") {
            Statement::Rollback
        } else if self.eat_any(&["XA START", "XA BEGIN"]) {
            self.xid().map(|_| Statement::XaStart)?
        } else if self.eat("XA END") {
            Statement::XaEnd
        } else if self.eat("XA COMMIT") {
            Statement::XaCommit { xid: self.xid()?, one_phase: self.eat("ONE PHASE") }
        } else if self.eat("XA ROLLBACK") {
            Statement::XaRollback(self.xid()?)
        } else {
            Statement::Other
        })
    }

    fn xid(&mut self) -> Parsed<Xid> {
        let part = |parser: &mut Self| match parser.string() {
            Some(Literal::Text { bytes, .. } | Literal::Bytes(bytes)) => Ok(bytes),
            _ => parser.unexpected("an XID"),
        };
        let gtrid = part(self)?;
        let bqual = if self.eat_symbol(b',') { part(self)? } else { Vec::new() };
        let format = if self.eat_symbol(b',') { self.integer()? } else { 1 };
        Ok(Xid { gtrid, bqual, format })
    }

    fn create(&mut self) -> Parsed<Statement> {
        let or_replace = self.eat("OR REPLACE");
        let temporary = self.eat("TEMPORARY");
        if self.token.is_any(&["UNIQUE", "FULLTEXT", "SPATIAL", "VECTOR", "INDEX"]) {
            return self.create_index(or_replace);
        }
        let object = self.advance();
        let existing = if self.eat("IF NOT EXISTS") { Existing::Keep } else { Existing::Replace };
        if object.is_any(DATABASE) {
            let name = self.database_name()?;
            let (charset, collation) = self.database_charset()?;
            return Ok(ddl(Action::CreateDatabase { name, existing, charset, collation }));
        }
        if !object.is_any(&["TABLE", "SEQUENCE"]) {
            return Ok(Statement::Other);
        }
        let name = self.table_name()?;
        let body = if object.is("SEQUENCE") {
            Ok(Body::Sequence)
        } else if !self.clone().has_query() {
            self.table_body()
        } else if temporary {
            Err("it was made from a query".to_owned())
        } else {
            return Ok(Statement::Write { tables: Some(vec![name]) });
        };
        Ok(ddl(Action::CreateTable { name, temporary, existing, body }))
    }

    fn create_index(&mut self, or_replace: bool) -> Parsed<Statement> {
        let (mut index, if_missing) = self.index_opening()?;
        self.expect("ON")?;
        let name = self.table_name()?;
        let mut clauses = Vec::from_iter(or_replace.then(|| Clause::DropIndex(index.name.clone())));
        clauses.push(
            self.index_parts(&mut index).map_or_else(Clause::Unknown, |()| Clause::AddIndex { index, if_missing }),
        );
        Ok(ddl(Action::AlterTable { name, clauses, index_only: true }))
    }

    /// With its collation.
    fn database_charset(&mut self) -> Parsed<(Option<String>, Option<String>)> {
        let mut charset = None;
        let mut collation = None;
        while !self.at_end() {
            if !self.charset_clause(&mut charset, &mut collation)? {
                self.skip();
            }
        }
        Ok((charset, collation))
    }

    fn alter(&mut self) -> Parsed<Statement> {
        if self.eat_any(DATABASE) {
            let has_value = matches!(self.peek(), Token::Text(_) | Token::Symbol(b'='));
            let is_unnamed = self.token.is_any(&["DEFAULT", "CHARACTER", "CHAR", "CHARSET", "COLLATE", "READ"]);
            let name = if has_value || is_unnamed { self.default_database() } else { self.database_name()? };
            let (charset, collation) = self.database_charset()?;
            return Ok(ddl(Action::AlterDatabase { name, charset, collation }));
        }
        self.eat("ONLINE");
        let drops_duplicates = self.eat("IGNORE");
        self.eat("ONLINE");
        if !self.eat("TABLE") {
            return Ok(Statement::Other);
        }
        self.eat("IF EXISTS");
        let name = self.table_name()?;
        self.skip_wait();
        let mut clauses = self.alter_clauses();
        clauses.extend(drops_duplicates.then_some(Clause::MoveRows(None)));
        Ok(ddl(Action::AlterTable { name, clauses, index_only: false }))
    }

    fn drop(&mut self) -> Parsed<Statement> {
        self.advance();
        let temporary = self.eat("TEMPORARY");
        let object = self.advance();
        self.eat("IF EXISTS");
        Ok(if object.is_any(DATABASE) {
            ddl(Action::DropDatabase { name: self.database_name()? })
        } else if object.is_any(&["TABLE", "TABLES", "SEQUENCE"]) {
            let opening = 0..self.span.start;
            ddl(Action::DropTables { opening, names: self.list(MAX_TABLES, Self::table_name)?, temporary })
        } else if object.is("INDEX") {
            let clauses = vec![Clause::DropIndex(self.name()?)];
            self.expect("ON")?;
            ddl(Action::AlterTable { name: self.table_name()?, clauses, index_only: true })
        } else {
            Statement::Other
        })
    }

    fn rename(&mut self) -> Parsed<Statement> {
        self.advance();
        self.advance();
        self.eat("IF EXISTS");
        let opening = 0..self.span.start;
        let renames = self.list(MAX_TABLES, |parser| {
            let start = parser.span.start;
            let from = parser.table_name()?;
            parser.skip_wait();
            parser.expect("TO")?;
            Ok(Rename { from, to: parser.table_name()?, span: start..parser.previous_end })
        })?;
        Ok(ddl(Action::RenameTables { opening, renames }))
    }
}
