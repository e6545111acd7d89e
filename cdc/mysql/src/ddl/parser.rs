//! The steps that every part of the grammar is built from.

use std::ops::Range;

use change::TableName;

use super::lexer::{Lexer, Token};
use super::query::{Query, Session};
use super::text::decode;
use crate::catalog::{SqlDialect, charset};

/// The error says why a table's definition is no longer known.
pub type Parsed<T> = Result<T, String>;

/// The most columns, keys or clauses in one statement. Servers allow 4,096 columns and 64 keys.
pub const MAX_ELEMENTS: usize = 10_000;
/// The most labels of an `ENUM`, which is the servers' own limit.
pub const MAX_LABELS: usize = 65_535;
/// The most tables that one statement names.
pub const MAX_TABLES: usize = 1_000_000;
const MAX_QUOTED_WORD_BYTES: usize = 64;

/// Cloning it is cheap, and is how the grammar looks ahead.
#[derive(Clone)]
pub struct Parser<'a> {
    lexer: Lexer<'a>,
    pub token: Token<'a>,
    pub span: Range<usize>,
    /// Where the token before this one ended.
    pub previous_end: usize,
    pub session: Session<'a>,
    pub dialect: &'a SqlDialect,
    database: &'a str,
}

impl<'a> Parser<'a> {
    pub fn new(query: &'a Query<'a>, dialect: &'a SqlDialect) -> Self {
        let mut lexer = Lexer::new(query.sql, query.session);
        let (token, span) = lexer.next();
        Self { lexer, token, span, previous_end: 0, session: query.session, dialect, database: &query.database }
    }

    pub fn advance(&mut self) -> Token<'a> {
        let token = self.token;
        self.previous_end = self.span.end;
        (self.token, self.span) = self.lexer.next();
        token
    }

    /// The token after the current one.
    pub fn peek(&self) -> Token<'a> {
        self.lexer.clone().next().0
    }

    /// Takes `phrase`, which is keywords with spaces between them, if all of it comes next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let mut keywords = phrase.split(' ');
        if !keywords.next().is_some_and(|first| self.token.is(first)) {
            return false;
        }
        let mut ahead = self.clone();
        ahead.advance();
        let found = keywords.all(|keyword| ahead.advance().is(keyword));
        if found {
            *self = ahead;
        }
        found
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub fn at(&self, symbol: u8) -> bool {
        self.token == Token::Symbol(symbol)
    }

    pub fn eat_symbol(&mut self, symbol: u8) -> bool {
        let found = self.at(symbol);
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, phrase: &str) -> Parsed<()> {
        if self.eat(phrase) { Ok(()) } else { self.unexpected(phrase) }
    }

    pub fn expect_symbol(&mut self, symbol: u8) -> Parsed<()> {
        if self.eat_symbol(symbol) { Ok(()) } else { self.unexpected(&format!("`{}`", char::from(symbol))) }
    }

    pub fn unexpected<T>(&self, wanted: &str) -> Parsed<T> {
        let found = match self.token {
            Token::Word(word) => format!("`{}`", word[..word.len().min(MAX_QUOTED_WORD_BYTES)].escape_ascii()),
            Token::Symbol(symbol) => format!("`{}`", symbol.escape_ascii()),
            Token::Quoted(_) => "a quoted name".to_owned(),
            Token::End => "the end".to_owned(),
            _ => "a literal".to_owned(),
        };
        Err(format!("expected {wanted} at byte {} and found {found}", self.span.start))
    }

    pub fn at_end(&self) -> bool {
        matches!(self.token, Token::End | Token::Symbol(b';'))
    }

    pub fn at_item_end(&self) -> bool {
        self.at_end() || self.at(b',') || self.at(b')')
    }

    /// Steps over one token, or over a whole group in parentheses.
    pub fn skip(&mut self) {
        let mut depth = 0_usize;
        loop {
            match self.advance() {
                Token::Symbol(b'(') => depth += 1,
                Token::Symbol(b')') => depth = depth.saturating_sub(1),
                Token::End => return,
                _ => {}
            }
            if depth == 0 {
                return;
            }
        }
    }

    pub fn skip_item(&mut self) {
        while !self.at_item_end() {
            self.skip();
        }
    }

    /// Steps over MariaDB's limit on waiting for a lock.
    pub fn skip_wait(&mut self) {
        if self.token.is("WAIT") && matches!(self.peek(), Token::Number(_)) {
            self.advance();
            self.advance();
        }
        self.eat("NOWAIT");
    }

    /// Items with commas between them.
    pub fn list<T>(&mut self, limit: usize, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_symbol(b',') {
            if items.len() == limit {
                return Err(format!("a list has more than {limit} items"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn group<T>(&mut self, limit: usize, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect_symbol(b'(')?;
        let items = self.list(limit, item)?;
        self.expect_symbol(b')')?;
        Ok(items)
    }

    /// Takes a quoted token, and gives its content.
    pub fn unquote(&mut self) -> Vec<u8> {
        let token = self.advance();
        self.lexer.unquote(token)
    }

    pub fn at_name(&self) -> bool {
        matches!(self.token, Token::Word(_) | Token::Quoted(_))
    }

    pub fn name(&mut self) -> Parsed<String> {
        let charset = self.session.client_charset;
        match self.token {
            Token::Word(word) => {
                self.advance();
                Ok(decode(charset, word))
            }
            Token::Quoted(_) => Ok(decode(charset, &self.unquote())),
            _ => self.unexpected("a name"),
        }
    }

    /// MariaDB lets a column's name be qualified by its table's.
    pub fn column_name(&mut self) -> Parsed<String> {
        self.eat_symbol(b'.');
        let mut name = self.name()?;
        while self.eat_symbol(b'.') {
            name = self.name()?;
        }
        Ok(name)
    }

    pub fn database_name(&mut self) -> Parsed<String> {
        Ok(self.dialect.fold(&self.name()?))
    }

    pub fn default_database(&self) -> String {
        self.dialect.fold(self.database)
    }

    pub fn table_name(&mut self) -> Parsed<TableName> {
        self.eat_symbol(b'.');
        let first = self.database_name()?;
        if self.at(b'.') && self.peek() != Token::Symbol(b'*') {
            self.advance();
            return Ok(TableName::new(first, self.database_name()?));
        }
        Ok(TableName::new(self.default_database(), first))
    }

    /// An option's value in lower case, such as an engine or a character set.
    pub fn option_value(&mut self) -> Parsed<String> {
        self.eat_symbol(b'=');
        let value = match self.token {
            Token::Text(_) => String::from_utf8_lossy(&self.unquote()).into_owned(),
            _ => self.name()?,
        };
        Ok(value.to_ascii_lowercase())
    }

    /// The whole part of a number, as servers read a length.
    pub fn integer(&mut self) -> Parsed<u32> {
        let Token::Number(digits) = self.token else { return self.unexpected("a number") };
        self.advance();
        let whole = digits.iter().take_while(|byte| byte.is_ascii_digit());
        Ok(whole.fold(0_u32, |sum, digit| sum.saturating_mul(10).saturating_add(u32::from(digit - b'0'))))
    }

    /// Takes a `CHARACTER SET` or `COLLATE` clause, if one comes next, and notes what it names.
    pub fn charset_clause(&mut self, charset: &mut Option<String>, rules: &mut Option<String>) -> Parsed<bool> {
        if self.eat_any(&["CHARACTER SET", "CHAR SET", "CHARSET"]) {
            *charset = Some(self.dialect.charset_name(&self.option_value()?));
        } else if self.eat("COLLATE") {
            // A collation starts with its character set's name, except those of MariaDB that suit several.
            let collation = self.option_value()?;
            *rules = charset::rules(&collation);
            let prefix = collation.split('_').next().unwrap_or_default();
            if !matches!(prefix, "default" | "uca1400") {
                *charset = Some(self.dialect.charset_name(prefix));
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}
