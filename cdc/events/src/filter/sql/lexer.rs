//! Splits a filter into tokens.

use super::error::ErrorAt;
use super::tree::Literal;

/// Longer ones first, so that each is taken whole.
const SYMBOLS: [&str; 13] = ["<=>", "<=", ">=", "<>", "!=", "=", "<", ">", "(", ")", ",", "-", "+"];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// A keyword or a name.
    Word(String),
    QuotedName(String),
    Literal(Literal),
    Symbol(&'static str),
    End,
}

/// Each token with the byte at which it starts. The last is [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(Token, usize)>, ErrorAt> {
    let mut rest = text;
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_start();
        let at = text.len() - rest.len();
        if rest.is_empty() {
            tokens.push((Token::End, at));
            return Ok(tokens);
        } else if rest.starts_with("--") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").ok_or_else(|| ErrorAt::new(at, "this comment has no end: add `*/`"))?.1;
        } else {
            tokens.push((token(&mut rest).map_err(|message| ErrorAt::new(at, message))?, at));
        }
    }
}

fn token(rest: &mut &str) -> Result<Token, &'static str> {
    if let Some((symbol, after)) = SYMBOLS.iter().find_map(|symbol| Some((symbol, rest.strip_prefix(symbol)?))) {
        *rest = after;
        return Ok(Token::Symbol(symbol));
    }
    let literal = match rest.as_bytes() {
        [quote @ (b'"' | b'`'), ..] => return quoted(rest, char::from(*quote)).map(Token::QuotedName),
        [b'\'', ..] => Literal::Text(quoted(rest, '\'')?),
        [b'x' | b'X', b'\'', ..] | [b'0', b'x', ..] => Literal::Hex(digits(rest, 16)?),
        [b'b' | b'B', b'\'', ..] | [b'0', b'b', ..] => Literal::Bits(digits(rest, 2)?),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => Literal::Number(number(rest)),
        [b'&', b'&', ..] | [b'|', b'|', ..] | [b'!', ..] => return Err("write AND, OR and NOT as words"),
        [b'*' | b'/' | b'%', ..] => return Err("a filter has no arithmetic: compare a column with a value"),
        [b':', b':', ..] => return Err("a value takes the type of its column: remove the cast"),
        [b'.', ..] => return Err("put the whole of a name that has a dot in double quotes"),
        _ => match take_while(rest, |c| is_word_char(c) || c == '.') {
            "" => return Err("this character has no meaning in a filter"),
            word => return Ok(Token::Word(word.to_owned())),
        },
    };
    Ok(Token::Literal(literal))
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '$')
}

fn take_while<'a>(rest: &mut &'a str, mut is_part: impl FnMut(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|c| !is_part(c)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

/// The text between quotes, in which a doubled quote stands for one.
fn quoted(rest: &mut &str, quote: char) -> Result<String, &'static str> {
    let mut parts = Vec::new();
    while let Some(inside) = rest.strip_prefix(quote) {
        let (part, after) = inside.split_once(quote).ok_or("this quote is never closed; a quote inside is doubled")?;
        parts.push(part);
        *rest = after;
    }
    Ok(parts.join(quote.encode_utf8(&mut [0; 4])))
}

fn digits(rest: &mut &str, radix: u32) -> Result<String, &'static str> {
    let word = take_while(rest, is_word_char);
    let digits = match word.get(2..) {
        Some(digits) => digits.to_owned(),
        None => quoted(rest, '\'')?,
    };
    digits.chars().all(|c| c.is_digit(radix)).then_some(digits).ok_or("this has digits that its base does not have")
}

/// Takes the letters that follow too, so that `12abc` is a bad number and not two tokens.
fn number(rest: &mut &str) -> String {
    let mut previous = ' ';
    let is_part = |c: char| {
        let is_exponents_sign = matches!(c, '+' | '-') && matches!(previous, 'e' | 'E');
        previous = c;
        is_word_char(c) || c == '.' || is_exponents_sign
    };
    take_while(rest, is_part).to_owned()
}
