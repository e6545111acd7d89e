//! Literals, and the defaults of columns.

use super::lexer::Token;
use super::parser::{Parsed, Parser};
use super::query::Mode;
use super::syntax::Literal;
use crate::catalog::charset;

const NOW: &[&str] = &["CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP"];

impl Parser<'_> {
    /// `altering` is for `SET DEFAULT`, the one place where MySQL too sees through parentheses around a constant.
    pub(super) fn default_value(&mut self, altering: bool) -> Parsed<Literal> {
        if self.at(b'(') {
            let folded = self.clone().bracketed_constant().filter(|literal| match literal {
                _ if self.session.is_mariadb() => true,
                Literal::Now => false,
                Literal::Number(digits) => altering && !digits.starts_with('-'),
                _ => altering,
            });
            self.skip();
            return Ok(folded.unwrap_or(Literal::Expression));
        }
        match self.constant() {
            Some(literal) => Ok(literal),
            None if self.session.is_mariadb() => self.bare_expression().map(|()| Literal::Expression),
            None => self.unexpected("a default"),
        }
    }

    fn bracketed_constant(&mut self) -> Option<Literal> {
        let depth = std::iter::from_fn(|| self.eat_symbol(b'(').then_some(())).count();
        let literal = self.constant()?;
        (0..depth).all(|_| self.eat_symbol(b')')).then_some(literal)
    }

    /// What MariaDB allows without parentheses: a call, a column, a variable, a sequence's value or a `CASE`.
    fn bare_expression(&mut self) -> Parsed<()> {
        let mut open_cases = usize::from(self.eat("CASE"));
        if open_cases > 0 {
            while open_cases > 0 && !self.at_end() {
                open_cases = open_cases + usize::from(self.token.is("CASE")) - usize::from(self.token.is("END"));
                self.skip();
            }
            return Ok(());
        }
        self.eat_any(&["NEXT VALUE FOR", "PREVIOUS VALUE FOR"]);
        while self.eat_symbol(b'@') {}
        self.column_name()?;
        if self.at(b'(') {
            self.skip();
        }
        Ok(())
    }

    pub(super) fn constant(&mut self) -> Option<Literal> {
        if self.eat_any(NOW) {
            if self.at(b'(') {
                self.skip();
            }
            return Some(Literal::Now);
        }
        // ODBC's form, as in `{d '2020-01-01'}`.
        if self.eat_symbol(b'{') {
            self.advance();
            return self.string().filter(|_| self.eat_symbol(b'}'));
        }
        if self.eat("NULL") {
            return Some(Literal::Null);
        }
        if self.token.is_any(&["TRUE", "FALSE"]) {
            return Some(Literal::Boolean(self.advance().is("TRUE")));
        }
        if self.token.is_any(&["DATE", "TIME", "TIMESTAMP"]) && matches!(self.peek(), Token::Text(_)) {
            self.advance();
        }
        self.number().or_else(|| self.string())
    }

    fn number(&mut self) -> Option<Literal> {
        let sign = if self.at(b'-') { "-" } else { "" };
        if (self.at(b'-') || self.at(b'+')) && matches!(self.peek(), Token::Number(_)) {
            self.advance();
        }
        let Token::Number(digits) = self.token else { return None };
        self.advance();
        Some(Literal::Number(format!("{sign}{}", digits.escape_ascii())))
    }

    pub(super) fn string(&mut self) -> Option<Literal> {
        let introduced = self.introducer();
        let bytes = match self.token {
            Token::HexNumber(digits) | Token::HexText(digits) => pack(digits, 4),
            Token::Bits(digits) => pack(digits, 1),
            Token::Text(_) => {
                let mut bytes = Vec::new();
                while matches!(self.token, Token::Text(_)) {
                    bytes.extend(self.unquote());
                }
                let charset = introduced.unwrap_or_else(|| self.session.client_charset.to_owned());
                let is_null = bytes.is_empty() && self.session.has(Mode::EmptyStringIsNull);
                return Some(if is_null { Literal::Null } else { Literal::Text { bytes, charset } });
            }
            _ => return None,
        };
        let never_a_number = matches!(self.advance(), Token::HexText(_)) && self.session.is_mariadb();
        Some(match introduced.or_else(|| never_a_number.then(|| charset::BINARY.to_owned())) {
            Some(charset) => Literal::Text { bytes, charset },
            None => Literal::Bytes(bytes),
        })
    }

    /// The `_latin1` or `N` before a string.
    fn introducer(&mut self) -> Option<String> {
        let name = match self.token {
            Token::Word(b"N" | b"n") => "utf8mb3".to_owned(),
            Token::Word([b'_', name @ ..]) => self.dialect.charset_name(&String::from_utf8_lossy(name)),
            _ => return None,
        };
        let is_literal =
            matches!(self.peek(), Token::Text(_) | Token::HexText(_) | Token::HexNumber(_) | Token::Bits(_));
        is_literal.then(|| {
            self.advance();
            name
        })
    }
}

/// Digits of `bits` bits each as big-endian bytes, padded on the left.
fn pack(digits: &[u8], bits: usize) -> Vec<u8> {
    let value = |digit: &u8| char::from(*digit).to_digit(1 << bits).unwrap_or(0) as u8;
    digits
        .rchunks(8 / bits)
        .rev()
        .map(|chunk| chunk.iter().fold(0, |byte, digit| byte << bits | value(digit)))
        .collect()
}
