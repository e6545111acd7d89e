//! `${VAR}`, `${VAR:-default}` and `$${` within one value.
//!
//! Replacement happens after the YAML is parsed and is never repeated on its own result, so a variable is only text.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Looks up an environment variable.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Result<String, std::env::VarError>;

const FORM: &str = "write a variable as ${NAME} or ${NAME:-default}, and a literal `${` as `$${`";

enum Piece<'a> {
    Literal(&'a str),
    Variable { name: &'a str, default: Option<&'a str> },
}

/// Replaces the variables in `template`, as long as the result stays within `max_bytes`.
pub(super) fn expand(template: &str, environment: Environment<'_>, max_bytes: usize) -> Result<String, String> {
    let pieces = split(template)?;
    let last_at_sign = pieces.iter().rposition(|piece| matches!(piece, Piece::Literal(text) if text.contains('@')));
    let mut text = String::new();
    for (index, piece) in pieces.iter().enumerate() {
        match *piece {
            Piece::Literal(literal) => text.push_str(literal),
            Piece::Variable { name, default } => {
                let value = look_up(name, default, environment)?;
                if last_at_sign.is_some_and(|at_sign| index < at_sign) && starts_with_scheme(&text) {
                    text.extend(utf8_percent_encode(&value, NON_ALPHANUMERIC));
                } else {
                    text.push_str(&value);
                }
            }
        }
        if text.len() > max_bytes {
            return Err("the variables make the configuration too large".into());
        }
    }
    Ok(text)
}

fn starts_with_scheme(text: &str) -> bool {
    text.trim_start().trim_start_matches(|c: char| c.is_ascii_alphanumeric()).starts_with("://")
}

fn split(mut rest: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Literal(before), Piece::Literal("${")]);
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or_else(|| format!("a `${{` is not closed; {FORM}"))?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if !is_variable_name(name) || inside.contains("${") {
            return Err(format!("what follows `${{` is not a variable; {FORM}"));
        }
        pieces.extend([Piece::Literal(before), Piece::Variable { name, default }]);
        rest = after;
    }
    pieces.push(Piece::Literal(rest));
    Ok(pieces)
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// As in the shell, the default also stands in for an empty variable.
fn look_up(name: &str, default: Option<&str>, environment: Environment<'_>) -> Result<String, String> {
    use std::env::VarError::{NotPresent, NotUnicode};
    match (environment(name), default) {
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Ok(value), _) => Ok(value),
        (Err(NotPresent), Some(default)) => Ok(default.to_owned()),
        (Err(NotPresent), None) => Err(format!(
            "the environment variable {name} is not set; set it, give a default as ${{{name}:-default}}, or write \
             $${{{name}}} to keep the text as it is"
        )),
        (Err(NotUnicode(_)), _) => Err(format!("the environment variable {name} is not UTF-8")),
    }
}
