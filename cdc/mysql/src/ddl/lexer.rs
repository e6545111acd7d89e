//! Splits a statement into tokens, as the session that ran it did.
//!
//! It works on the client's bytes and not on decoded text: a literal can hold any bytes, and in some character sets
//! the second byte of a character looks like a backslash or a backtick.

use std::ops::Range;

use super::query::{Mode, Session};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Token<'a> {
    /// A keyword or a bare name.
    Word(&'a [u8]),
    /// A name with its quotes.
    Quoted(&'a [u8]),
    /// A string with its quotes.
    Text(&'a [u8]),
    Number(&'a [u8]),
    /// The digits of `0x1F`.
    HexNumber(&'a [u8]),
    /// The digits of `x'1F'`.
    HexText(&'a [u8]),
    /// The digits of `0b01` or `b'01'`.
    Bits(&'a [u8]),
    Symbol(u8),
    End,
}

impl Token<'_> {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Token::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }

    pub fn is_any(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }
}

/// MariaDB ignores comments meant for these versions, which are MySQL's.
const MYSQL_ONLY_VERSIONS: Range<u32> = 50_700..100_000;

#[derive(Clone)]
pub struct Lexer<'a> {
    sql: &'a [u8],
    session: Session<'a>,
    at: usize,
    in_versioned_comment: bool,
    /// Where the last name or qualifying dot ended: in `db.1e3`, neither `.1e3` nor `1e3` is a number.
    name_end: Option<usize>,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a [u8], session: Session<'a>) -> Self {
        Self { sql, session, at: 0, in_versioned_comment: false, name_end: None }
    }

    pub fn next(&mut self) -> (Token<'a>, Range<usize>) {
        self.skip_blanks();
        let start = self.at;
        let follows_name = self.name_end == Some(start);
        let token = match self.rest() {
            [] => Token::End,
            [b'`', ..] => Token::Quoted(self.quoted(b'`', false)),
            [b'"', ..] if self.session.has(Mode::AnsiQuotes) => Token::Quoted(self.quoted(b'"', false)),
            [b'[', ..] if self.session.has(Mode::Mssql) => Token::Quoted(self.quoted(b']', false)),
            [quote @ (b'\'' | b'"'), ..] => {
                Token::Text(self.quoted(*quote, !self.session.has(Mode::NoBackslashEscapes)))
            }
            [b'x' | b'X', b'\'', ..] => Token::HexText(self.quoted_digits()),
            [b'b' | b'B', b'\'', ..] => Token::Bits(self.quoted_digits()),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] if !follows_name => self.number_or_word(),
            [byte, ..] if is_word_byte(*byte) => Token::Word(self.word()),
            [byte, ..] => {
                self.at += 1;
                Token::Symbol(*byte)
            }
        };
        if matches!(token, Token::Word(_) | Token::Quoted(_)) || (follows_name && token == Token::Symbol(b'.')) {
            self.name_end = Some(self.at);
        }
        (token, start..self.at)
    }

    /// The content of a `Quoted` or `Text` token.
    pub fn unquote(&self, token: Token<'_>) -> Vec<u8> {
        let (raw, escapes) = match token {
            Token::Text(raw) => (raw, !self.session.has(Mode::NoBackslashEscapes)),
            Token::Quoted(raw) => (raw, false),
            _ => return Vec::new(),
        };
        let [_, inner @ .., quote] = raw else { return Vec::new() };
        let mut rest = inner;
        let mut content = Vec::with_capacity(inner.len());
        while !rest.is_empty() {
            let width = self.character_width(rest);
            let (bytes, used): (&[u8], _) = match rest {
                [b'\\', b'0', ..] if escapes => (b"\0", 2),
                [b'\\', b'b', ..] if escapes => (b"\x08", 2),
                [b'\\', b'n', ..] if escapes => (b"\n", 2),
                [b'\\', b'r', ..] if escapes => (b"\r", 2),
                [b'\\', b't', ..] if escapes => (b"\t", 2),
                [b'\\', b'Z', ..] if escapes => (b"\x1a", 2),
                [b'\\', b'%' | b'_', ..] if escapes => (&rest[..2], 2),
                [b'\\', _, ..] if escapes => (&rest[1..2], 2),
                [first, second, ..] if first == quote && second == quote => (&rest[..1], 2),
                _ => (&rest[..width], width),
            };
            content.extend_from_slice(bytes);
            rest = &rest[used..];
        }
        content
    }

    fn rest(&self) -> &'a [u8] {
        self.sql.get(self.at..).unwrap_or_default()
    }

    fn since(&self, start: usize) -> &'a [u8] {
        self.sql.get(start..self.at).unwrap_or_default()
    }

    /// Two for a character whose second byte can be ASCII, else one.
    fn character_width(&self, bytes: &[u8]) -> usize {
        let &[lead @ 0x81..=0xFE, 0x40..=0x7E | 0x80..=0xFE, ..] = bytes else { return 1 };
        let is_pair = match self.session.client_charset {
            "sjis" | "cp932" => matches!(lead, 0x81..=0x9F | 0xE0..=0xFC),
            "big5" => matches!(lead, 0xA1..=0xF9),
            "gbk" | "gb18030" => true,
            _ => false,
        };
        1 + usize::from(is_pair)
    }

    fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) {
        self.at += self.rest().iter().take_while(|&&byte| wanted(byte)).count();
    }

    fn skip_blanks(&mut self) {
        loop {
            match self.rest() {
                [0..=b' ', ..] => self.at += 1,
                [b'#', ..] | [b'-', b'-'] | [b'-', b'-', 0..=b' ', ..] => self.skip_while(|byte| byte != b'\n'),
                [b'/', b'*', b'!', ..] => self.enter_versioned_comment(false),
                [b'/', b'*', b'M', b'!', ..] if self.session.is_mariadb() => self.enter_versioned_comment(true),
                [b'/', b'*', ..] => {
                    self.at += 2;
                    self.skip_comment();
                }
                [b'*', b'/', ..] if self.in_versioned_comment => {
                    self.at += 2;
                    self.in_versioned_comment = false;
                }
                _ => return,
            }
        }
    }

    fn skip_comment(&mut self) {
        let rest = self.rest();
        self.at += rest.windows(2).position(|pair| pair == b"*/").map_or(rest.len(), |end| end + 2);
    }

    fn enter_versioned_comment(&mut self, mariadb_only: bool) {
        self.at += 3 + usize::from(mariadb_only);
        let digits = self.rest().iter().take(6).take_while(|byte| byte.is_ascii_digit());
        let (count, version) =
            digits.fold((0, 0), |(count, sum), digit| (count + 1, sum * 10 + u32::from(digit - b'0')));
        if count >= 5 {
            self.at += count;
            let is_foreign = self.session.is_mariadb() && !mariadb_only && MYSQL_ONLY_VERSIONS.contains(&version);
            if is_foreign || version > self.session.version {
                return self.skip_comment();
            }
        }
        self.in_versioned_comment = true;
    }

    fn quoted(&mut self, close: u8, escapes: bool) -> &'a [u8] {
        let start = self.at;
        self.at += 1;
        loop {
            self.at += match self.rest() {
                [] => return self.since(start),
                [b'\\', _, ..] if escapes => 2,
                [first, second, ..] if *first == close && *second == close => 2,
                [first, ..] if *first == close => break,
                rest => self.character_width(rest),
            };
        }
        self.at += 1;
        self.since(start)
    }

    fn quoted_digits(&mut self) -> &'a [u8] {
        self.at += 1;
        match self.quoted(b'\'', false) {
            [_, digits @ .., _] => digits,
            _ => &[],
        }
    }

    fn word(&mut self) -> &'a [u8] {
        let start = self.at;
        while self.rest().first().is_some_and(|&byte| is_word_byte(byte)) {
            self.at += self.character_width(self.rest());
        }
        self.since(start)
    }

    /// A name may start with digits, as in `1st`.
    fn number_or_word(&mut self) -> Token<'a> {
        let start = self.at;
        self.skip_while(|byte| byte.is_ascii_digit());
        let has_point = self.rest().first() == Some(&b'.');
        if has_point {
            self.at += 1;
            self.skip_while(|byte| byte.is_ascii_digit());
        }
        match self.rest() {
            [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
                self.at += 2;
                self.skip_while(|byte| byte.is_ascii_digit());
            }
            [byte, ..] if !has_point && is_word_byte(*byte) => {
                self.at = start;
                return match self.word() {
                    [b'0', b'x', digits @ ..] if are_digits(digits, 16) => Token::HexNumber(digits),
                    [b'0', b'b', digits @ ..] if are_digits(digits, 2) => Token::Bits(digits),
                    word => Token::Word(word),
                };
            }
            _ => {}
        }
        Token::Number(self.since(start))
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn are_digits(bytes: &[u8], radix: u32) -> bool {
    !bytes.is_empty() && bytes.iter().all(|&byte| char::from(byte).is_digit(radix))
}
