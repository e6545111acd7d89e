//! Parses a filter by recursive descent. `BETWEEN`, `<>` and the like become the few forms of [`Expression`].

use super::error::ErrorAt;
use super::lexer::{Token, tokens};
use super::tree::{Expression, Literal, Operand, Term};
use crate::comparison::Case;

/// Room for a list of some ten thousand ids.
const TEXT_MAX_BYTES: usize = 128 << 10;
/// Of parentheses and `NOT`, which bounds every recursion over the tree.
const DEPTH_MAX: usize = 64;
const RESERVED: [&str; 9] = ["AND", "OR", "NOT", "IN", "IS", "LIKE", "BETWEEN", "SELECT", "WHERE"];
/// These may stand before a string, which takes the type of its column anyway.
const TYPE_WORDS: [&str; 7] = ["DATE", "TIME", "TIMETZ", "TIMESTAMP", "TIMESTAMPTZ", "INTERVAL", "UUID"];

type Parsed<T = Expression> = Result<T, ErrorAt>;

pub(crate) fn parse(text: &str) -> Parsed {
    if text.len() > TEXT_MAX_BYTES {
        return Err(ErrorAt::new(0, format!("a filter may have at most {} KiB: split the view", TEXT_MAX_BYTES >> 10)));
    }
    let mut parser = Parser { tokens: tokens(text)?, next: 0, depth: 0 };
    let expression = parser.disjunction()?;
    match parser.peek() {
        Token::End => Ok(expression),
        Token::Symbol(")") => Err(parser.error("this parenthesis closes none")),
        _ => Err(parser.error("expected a comparison, AND, OR or the end of the filter")),
    }
}

struct Parser {
    tokens: Vec<(Token, usize)>,
    next: usize,
    depth: usize,
}

impl Parser {
    fn peek(&self) -> &Token {
        self.tokens.get(self.next).map_or(&Token::End, |(token, _)| token)
    }

    fn at(&self) -> usize {
        self.tokens.get(self.next).or(self.tokens.last()).map_or(0, |(_, at)| *at)
    }

    fn error(&self, message: impl Into<String>) -> ErrorAt {
        ErrorAt::new(self.at(), message)
    }

    /// Passes a keyword or a symbol, if it is next.
    fn take(&mut self, wanted: &str) -> bool {
        let is_next = match self.peek() {
            Token::Word(word) => word.eq_ignore_ascii_case(wanted),
            Token::Symbol(symbol) => *symbol == wanted,
            _ => false,
        };
        self.next += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, wanted: &str) -> Parsed<()> {
        if self.take(wanted) { Ok(()) } else { Err(self.error(format!("expected `{wanted}`"))) }
    }

    fn nested<T>(&mut self, inner: fn(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == DEPTH_MAX {
            return Err(self.error(format!("a filter may nest at most {DEPTH_MAX} deep: remove some parentheses")));
        }
        self.depth += 1;
        let parsed = inner(self);
        self.depth -= 1;
        parsed
    }

    fn separated<T>(&mut self, separator: &str, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn disjunction(&mut self) -> Parsed {
        let terms = self.separated("OR", Self::conjunction)?;
        Ok(<[_; 1]>::try_from(terms).map_or_else(Expression::Or, |[only]| only))
    }

    fn conjunction(&mut self) -> Parsed {
        let terms = self.separated("AND", Self::negation)?;
        Ok(<[_; 1]>::try_from(terms).map_or_else(Expression::And, |[only]| only))
    }

    fn negation(&mut self) -> Parsed {
        if self.take("NOT") {
            return Ok(self.nested(Self::negation)?.negated_if(true));
        }
        let first = if self.take("(") {
            let inner = self.nested(Self::disjunction)?;
            self.expect(")").map(|()| inner)?
        } else {
            Expression::Holds(self.operand()?)
        };
        let tested = match first {
            Expression::Holds(subject) => self.predicate(subject)?,
            other => other,
        };
        if self.take("IS") { self.is(tested) } else { Ok(tested) }
    }

    /// What follows an operand, if anything does.
    fn predicate(&mut self, subject: Operand) -> Parsed {
        if let Token::Symbol(symbol @ ("=" | "<>" | "!=" | "<=>" | "<" | "<=" | ">" | ">=")) = *self.peek() {
            self.next += 1;
            let other = self.operand()?;
            let or_equal = symbol.ends_with('=');
            return Ok(match symbol {
                "<=>" => same(subject, other),
                "<" | "<=" => Expression::Less { left: subject, right: other, or_equal },
                ">" | ">=" => Expression::Less { left: other, right: subject, or_equal },
                _ => Expression::In(subject, vec![other]).negated_if(symbol != "="),
            });
        }
        let is_negated = self.take("NOT");
        let tested = if self.take("IN") {
            self.expect("(")?;
            let candidates = self.separated(",", Self::operand)?;
            self.expect(")").map(|()| Expression::In(subject, candidates))?
        } else if self.take("BETWEEN") {
            let low = self.operand()?;
            let high = self.expect("AND").and_then(|()| self.operand())?;
            let at_most = |left, right| Expression::Less { left, right, or_equal: true };
            Expression::And(vec![at_most(low, subject.clone()), at_most(subject, high)])
        } else if self.take("LIKE") {
            self.like(subject, false)?
        } else if self.take("ILIKE") {
            self.like(subject, true)?
        } else if is_negated {
            return Err(self.error("expected IN, BETWEEN or LIKE after NOT"));
        } else {
            Expression::Holds(subject)
        };
        Ok(tested.negated_if(is_negated))
    }

    fn like(&mut self, subject: Operand, ignores_case: bool) -> Parsed {
        let pattern = self.operand()?;
        let mut escape = Some('\\');
        if self.take("ESCAPE") {
            escape = match self.peek() {
                Token::Literal(Literal::Text(text)) if text.chars().count() <= 1 => text.chars().next(),
                _ => return Err(self.error("expected one character in quotes")),
            };
            self.next += 1;
        }
        Ok(Expression::Like { subject, pattern, escape, ignores_case })
    }

    /// What follows `IS`.
    fn is(&mut self, tested: Expression) -> Parsed {
        let is_true = |inner: Expression| Expression::IsTrue(Box::new(inner));
        let is_negated = self.take("NOT");
        let outcome = match tested {
            tested if self.take("TRUE") => is_true(tested),
            tested if self.take("FALSE") => is_true(tested.negated_if(true)),
            Expression::Holds(subject) if self.take("NULL") => Expression::IsNull(subject),
            Expression::Holds(subject) if self.take("DISTINCT") => {
                self.expect("FROM")?;
                same(subject, self.operand()?).negated_if(true)
            }
            Expression::Holds(_) => return Err(self.error("expected NULL, TRUE, FALSE or DISTINCT FROM")),
            _ => return Err(self.error("expected TRUE or FALSE")),
        };
        Ok(outcome.negated_if(is_negated))
    }

    fn operand(&mut self) -> Parsed<Operand> {
        let at = self.at();
        let term = self.term()?;
        let by_code_points = self.collate()?;
        match self.peek() {
            Token::Symbol("+" | "-") => Err(self.error("a filter has no arithmetic: compare a column with a value")),
            _ => Ok(Operand { term, at, by_code_points }),
        }
    }

    fn collate(&mut self) -> Parsed<bool> {
        if !self.take("COLLATE") {
            return Ok(false);
        }
        match self.peek() {
            Token::Word(name) | Token::QuotedName(name) if name.eq_ignore_ascii_case("C") => self.next += 1,
            _ => return Err(self.error("the only collation of a filter is \"C\", the order of code points")),
        }
        Ok(true)
    }

    fn term(&mut self) -> Parsed<Term> {
        let token = self.peek().clone();
        let at = self.at();
        self.next += 1;
        let is_among = |word: &str, words: &[&str]| words.iter().any(|each| each.eq_ignore_ascii_case(word));
        Ok(match (token, self.peek().clone()) {
            (Token::Literal(literal), _) => Term::Literal(literal),
            (Token::QuotedName(name), _) => Term::Column { name, case: None },
            (Token::Symbol(sign @ ("-" | "+")), Token::Literal(Literal::Number(digits))) => {
                self.next += 1;
                Term::Literal(Literal::Number(format!("{sign}{digits}")))
            }
            (Token::Symbol("("), _) => {
                let inner = self.nested(Self::term)?;
                self.expect(")").map(|()| inner)?
            }
            (Token::Word(word), Token::Literal(text @ Literal::Text(_))) if is_among(&word, &TYPE_WORDS) => {
                self.next += 1;
                Term::Literal(text)
            }
            (Token::Word(word), following) if !is_among(&word, &RESERVED) => match word.to_ascii_uppercase().as_str() {
                "NULL" => Term::Null,
                "TRUE" => Term::Literal(Literal::Boolean(true)),
                "FALSE" => Term::Literal(Literal::Boolean(false)),
                function if following == Token::Symbol("(") => self.call(function, at)?,
                _ => Term::Column { name: word, case: None },
            },
            _ => return Err(ErrorAt::new(at, "expected a column or a value")),
        })
    }

    fn call(&mut self, function: &str, at: usize) -> Parsed<Term> {
        let case = match function {
            "LOWER" => Case::Lower,
            "UPPER" => Case::Upper,
            _ => return Err(ErrorAt::new(at, "the only functions of a filter are LOWER and UPPER")),
        };
        match self.term()? {
            Term::Column { name, .. } => Ok(Term::Column { name, case: Some(case) }),
            Term::Literal(Literal::Text(text)) => Ok(Term::Literal(Literal::Text(case.apply(&text)))),
            _ => Err(ErrorAt::new(at, "this function takes a column or a string")),
        }
    }
}

/// `IS NOT DISTINCT FROM`.
fn same(left: Operand, right: Operand) -> Expression {
    let both_null = Expression::And(vec![Expression::IsNull(left.clone()), Expression::IsNull(right.clone())]);
    Expression::Or(vec![Expression::IsTrue(Box::new(Expression::In(left, vec![right]))), both_null])
}
