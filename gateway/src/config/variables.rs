//! `${VAR}`, `${VAR:-default}`, `${secret:NAME}` and `$${` within one value.
//!
//! Replacement happens after the YAML is parsed and is never repeated on its own result, so a variable is only text.

use std::env::VarError;
use std::path::PathBuf;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Looks up a reference by what stands between its braces.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Result<String, VarError>;

/// Starts the reference to a file in the folder of secrets.
pub(super) const SECRET: &str = "secret:";
/// Starts the reference that stands in the bucket for a secret that was written out.
pub(super) const WITHHELD: &str = "withheld:";
const SECRETS_FOLDER_VARIABLE: &str = "LOGWEIR_SECRETS_DIR";
const SECRETS_FOLDER: &str = "/run/secrets";

const FORM: &str = "write a variable as ${NAME}, ${NAME:-default} or ${secret:NAME}, and a literal `${` as `$${`";

enum Piece<'a> {
    Literal(&'a str),
    Variable { name: &'a str, default: Option<&'a str> },
}

/// This process's variables and secrets.
pub(super) fn look_up(name: &str) -> Result<String, VarError> {
    let Some(file) = name.strip_prefix(SECRET) else { return std::env::var(name) };
    let text = super::read_text(&secrets_folder().join(file)).map_err(|_| VarError::NotPresent)?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

pub(super) fn secrets_folder() -> PathBuf {
    std::env::var_os(SECRETS_FOLDER_VARIABLE).map_or_else(|| SECRETS_FOLDER.into(), PathBuf::from)
}

/// What `template` itself gives away: its text and its defaults, with `mark` for each other reference.
pub(super) fn literal_text(template: &str, mark: &str) -> String {
    let text = |piece| match piece {
        Piece::Literal(text) | Piece::Variable { default: Some(text), .. } if !text.is_empty() => text,
        Piece::Literal(_) => "",
        Piece::Variable { .. } => mark,
    };
    split(template).map_or_else(|_| template.to_owned(), |pieces| pieces.into_iter().map(text).collect())
}

/// Replaces the variables in `template`, as long as the result stays within `max_bytes`. One that is not set is an
/// error, unless there is a `stand_in`.
pub(super) fn expand(
    template: &str,
    environment: Environment<'_>,
    stand_in: Option<&str>,
    max_bytes: usize,
) -> Result<String, String> {
    let pieces = split(template)?;
    let last_at_sign = pieces.iter().rposition(|piece| matches!(piece, Piece::Literal(text) if text.contains('@')));
    let mut text = String::new();
    for (index, piece) in pieces.iter().enumerate() {
        match *piece {
            Piece::Literal(literal) => text.push_str(literal),
            Piece::Variable { name, default } => {
                let value = value_of(name, default.or(stand_in.filter(|_| environment(name).is_err())), environment)?;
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
    if let Some(file) = name.strip_prefix(SECRET) {
        return file.starts_with(|c| c != '.') && file.chars().all(super::is_name_char);
    }
    if let Some(id) = name.strip_prefix(WITHHELD) {
        return id.chars().all(|c| super::is_name_char(c) || matches!(c, '%' | '+'));
    }
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// As in the shell, the default also stands in for an empty variable.
fn value_of(name: &str, default: Option<&str>, environment: Environment<'_>) -> Result<String, String> {
    use VarError::{NotPresent, NotUnicode};
    match (environment(name), default) {
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Ok(value), _) => Ok(value),
        (Err(NotPresent), Some(default)) => Ok(default.to_owned()),
        (Err(_), None) if name.starts_with(SECRET) => Err(format!(
            "{} cannot be read as text; create it, or name the folder of secrets in {SECRETS_FOLDER_VARIABLE}",
            secrets_folder().join(name.trim_start_matches(SECRET)).display()
        )),
        (Err(_), None) if name.starts_with(WITHHELD) => Err(format!(
            "the secret at {} was written out, so the bucket lacks it, and this node has not seen it since it started",
            name.trim_start_matches(WITHHELD).split('+').next().unwrap_or_default()
        )),
        (Err(NotPresent), None) => Err(format!(
            "the environment variable {name} is not set; set it, give a default as ${{{name}:-default}}, or write \
             $${{{name}}} to keep the text as it is"
        )),
        (Err(NotUnicode(_)), _) => Err(format!("the environment variable {name} is not UTF-8")),
    }
}
