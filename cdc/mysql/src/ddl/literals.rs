//! Finds the literals of a statement, with the names that they stand beside, so that those of a column can be left out.

use std::ops::Range;

use super::Query;
use super::lexer::{Lexer, Token};

/// After one of these, a number is a value and no longer part of a type.
const BEFORE_VALUES: &[&str] = &["DEFAULT", "CHECK", "AS", "VALUES"];

/// One item of a statement's list: a column, a key, a check or an alteration.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item {
    /// Its names and keywords.
    pub words: Vec<String>,
    pub literals: Vec<Range<usize>>,
}

impl Query<'_> {
    /// The items of `text` that have literals. It is [`Self::publishable_text`] of this statement.
    pub(crate) fn items_of(&self, text: &str) -> Vec<Item> {
        let mut session = self.session;
        session.client_charset = "utf8mb4";
        let mut lexer = Lexer::new(text.as_bytes(), session);
        let mut items = Vec::new();
        let mut item = Item::default();
        let mut depth = 0_usize;
        let mut has_values = false;
        // `CREATE TABLE` has its list in its first parentheses. What follows them is one item.
        let mut list_depth = Some(usize::from(lexer.clone().next().0.is("CREATE")));
        loop {
            let (token, span) = lexer.next();
            let mut ends_item = token == Token::End;
            match token {
                Token::Symbol(b'(') => {
                    depth += 1;
                    ends_item = list_depth == Some(depth);
                }
                Token::Symbol(b')') => {
                    ends_item = list_depth.take_if(|list| *list == depth && depth > 0).is_some();
                    depth = depth.saturating_sub(1);
                }
                Token::Symbol(b',') => ends_item = list_depth == Some(depth),
                Token::Text(_) | Token::HexNumber(_) | Token::HexText(_) | Token::Bits(_) => item.literals.push(span),
                Token::Number(_) => item.literals.extend(has_values.then_some(span)),
                Token::Word(_) if token.is_any(&["TRUE", "FALSE"]) => item.literals.push(span),
                Token::Word(word) => {
                    has_values |= token.is_any(BEFORE_VALUES);
                    item.words.push(String::from_utf8_lossy(word).into_owned());
                }
                Token::Quoted(_) => item.words.push(String::from_utf8_lossy(&lexer.unquote(token)).into_owned()),
                Token::Symbol(_) | Token::End => {}
            }
            if ends_item {
                items.extend(Some(std::mem::take(&mut item)).filter(|item| !item.literals.is_empty()));
                has_values = false;
            }
            if token == Token::End {
                return items;
            }
        }
    }
}
